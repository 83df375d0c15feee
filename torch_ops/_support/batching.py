"""Helpers for vmap rules, which put the batch dimension first and call the operator once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Dim = int | None


def sample(argument: Any, dim: Dim) -> Any:
    """A meta tensor like one sample. Running the fake on samples gives errors in their terms."""
    if not isinstance(argument, Tensor):
        return argument
    shape = [size for index, size in enumerate(argument.shape) if index != dim]
    return torch.empty(shape, dtype=argument.dtype, device="meta")


def samples(arguments: Sequence[Any], dims: Sequence[Dim]) -> list[Any]:
    return [sample(argument, dim) for argument, dim in zip(arguments, dims, strict=True)]


def nth_sample(arguments: Sequence[Any], dims: Sequence[Any], index: int) -> list[Any]:
    """Views of one sample, through lists too."""
    return [
        nth_sample(a, dim, index)
        if isinstance(a, list)
        else a
        if dim is None
        else a.select(dim, index)
        for a, dim in zip(arguments, dims, strict=True)
    ]


def batch_first(argument: Any, dim: Dim, rank: int) -> Any:
    """A batched argument as [batch, 1, ..., sample], with `rank` dimensions after the batch."""
    if dim is None:
        return argument
    return argument.movedim(dim, 0)[(slice(None),) + (None,) * (rank + 1 - argument.ndim)]


def full_batch(tensor: Tensor, dim: Dim, rank: int, size: int) -> Tensor:
    """As batch_first, for an argument that must have the batch dimension."""
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return batch_first(tensor, dim, rank)


def fused_backward_rule(op: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for `op(grad, *arguments, output_mask)`."""

    def rule(info: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        *operands, mask = arguments
        each = samples(operands, dims[:-1])
        rank = max(t.ndim for t in each if isinstance(t, Tensor))
        # Each sample has a gradient of its own, so even a shared argument gets the batch dimension.
        batched = [
            full_batch(t, dim, rank, info.batch_size) if isinstance(t, Tensor) else t
            for t, dim in zip(operands, dims, strict=False)
        ]
        grads = tuple(
            None if grad is None else grad.reshape(info.batch_size, *like.shape)
            for grad, like in zip(op(*batched, mask), each[1:], strict=False)
        )
        return grads, tuple(None if grad is None else 0 for grad in grads)

    return rule


def refuse_batched_shape(op: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: vmap over a shape tensor is not supported, since each sample could have another "
        "shape; pass it with in_dims=None"
    )
