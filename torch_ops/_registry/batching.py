"""Helpers for vmap rules, which put the batch dimension first and call the operator once."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

Dim = int | None
"""The dimension along which an argument is batched, or None if all samples share it."""


class VmapInfo(Protocol):
    """The first argument that torch passes to a vmap rule."""

    @property
    def batch_size(self) -> int: ...


def sample(argument: Any, dim: Dim) -> Any:
    """A meta tensor with the shape and dtype of one sample of the argument.

    A rule runs the fake on these, so that an error names the shapes that the user's function sees.
    """
    if not isinstance(argument, Tensor):
        return argument
    shape = [size for index, size in enumerate(argument.shape) if index != dim]
    return torch.empty(shape, dtype=argument.dtype, device="meta")


def samples(arguments: Sequence[Any], dims: Sequence[Dim]) -> list[Any]:
    return [sample(argument, dim) for argument, dim in zip(arguments, dims, strict=True)]


def nth_sample(arguments: Sequence[Any], dims: Sequence[Any], index: int) -> list[Any]:
    """Views of sample `index` of each argument, and of each tensor in a list of them."""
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
    """Like `batch_first`, but an argument that is not batched is expanded to the batch's size."""
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return batch_first(tensor, dim, rank)


def fused_backward_rule(op: Callable[..., Any]) -> Callable[..., Any]:
    """Make the vmap rule of a backward operator, `op(grad, *arguments, output_mask)`."""

    def rule(info: VmapInfo, dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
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
