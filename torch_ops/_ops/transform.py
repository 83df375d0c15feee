"""What box_cox and inv_box_cox share: fakes, vmap rules and the frame of their definitions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import batching, checks, numbers, registry
from .layout import empty_result

DEFAULT_EPS = 1e-6

# Both take self, lambda1 and lambda2 at the compute dtype, and eps.
Formula = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]
Partials = Callable[[Tensor, Tensor, Tensor, float | None], tuple[Tensor, Tensor, Tensor]]


def as_lambda(value: Any) -> Any:
    return value if value is None or isinstance(value, Tensor) else numbers.as_tensor(value)


def result_dtype(self: Tensor) -> torch.dtype:
    return self.dtype if self.dtype.is_floating_point else torch.get_default_dtype()


class Transform:
    """An operator `name` with its fused backward, and the portable definitions of both."""

    def __init__(self, name: str, formula: Formula, partials: Partials) -> None:
        self.name, self._formula, self._partials = name, formula, partials
        self.op = getattr(torch.ops.myops, name).default
        self.backward_op = getattr(torch.ops.myops, f"_{name}_backward").default
        for op, fake, vmap, definition in (
            (self.op, self._fake, self._vmap, self.definition),
            (self.backward_op, self._backward_fake, self._backward_vmap, self._backward),
        ):
            torch.library.register_fake(op, fake)
            torch.library.register_vmap(op, vmap)
            registry.register_portable(op, fake, definition)

    def __call__(self, x: Tensor, lambda1: Any, lambda2: Any, eps: float | None) -> Tensor:
        lambda1, lambda2 = as_lambda(lambda1), as_lambda(lambda2)
        if eps == DEFAULT_EPS:  # a keyword costs a quarter of a small call
            return self.op(x, lambda1, lambda2)
        return self.op(x, lambda1, lambda2, eps=eps)

    def _fake(
        self,
        x: Tensor,
        lambda1: Tensor,
        lambda2: Tensor | None = None,
        *,
        eps: float | None = DEFAULT_EPS,
    ) -> Tensor:
        lambdas = {"lambda1": lambda1} | ({} if lambda2 is None else {"lambda2": lambda2})
        device = checks.common_device(self.name, self=x, **lambdas)
        checks.check_real(self.name, "self", x)
        for name, tensor in lambdas.items():
            checks.check_real(self.name, name, tensor)
            checks.check_broadcasts_to_self(self.name, name, tensor, x)
        if eps is not None and not eps >= 0:
            raise RuntimeError(f"{self.name}: eps must be None or at least 0, got {eps:g}")
        return empty_result(x.shape, [x, *lambdas.values()], result_dtype(x), device)

    def _backward_fake(
        self,
        grad: Tensor,
        x: Tensor,
        lambda1: Tensor,
        lambda2: Any,
        eps: float | None,
        mask: Sequence[bool],
    ) -> tuple[Tensor | None, ...]:
        return (
            torch.empty_like(x) if mask[0] else None,
            lambda1.new_empty(lambda1.shape) if mask[1] else None,
            lambda2.new_empty(lambda2.shape) if mask[2] else None,
        )

    @staticmethod
    def _at_compute_dtype(
        x: Tensor, lambda1: Tensor, lambda2: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        dtype = checks.compute_dtype(result_dtype(x))
        shift = x.new_full((), 0.0, dtype=dtype) if lambda2 is None else lambda2.to(dtype)
        return x.to(dtype), lambda1.to(dtype), shift

    def definition(
        self,
        x: Tensor,
        lambda1: Tensor,
        lambda2: Tensor | None = None,
        *,
        eps: float | None = DEFAULT_EPS,
    ) -> Tensor:
        return self._formula(*self._at_compute_dtype(x, lambda1, lambda2), eps)

    def _backward(
        self,
        grad: Tensor,
        x: Tensor,
        lambda1: Tensor,
        lambda2: Any,
        eps: float | None,
        mask: Sequence[bool],
    ) -> list[Tensor | None]:
        partials = self._partials(*self._at_compute_dtype(x, lambda1, lambda2), eps)
        return [
            torch.where(grad == 0, 0.0, grad * partial).expand_as(x).sum_to_size(like.shape)
            if wanted
            else None
            for partial, like, wanted in zip(partials, (x, lambda1, lambda2), mask, strict=True)
        ]

    def _vmap(
        self, info: Any, dims: Sequence[batching.Dim], x: Tensor, *lambdas: Any, **eps: Any
    ) -> tuple[Tensor, int]:
        rank = self._fake(*batching.samples((x, *lambdas), dims), **eps).ndim
        batched = [
            batching.batch_first(t, dim, rank) for t, dim in zip(lambdas, dims[1:], strict=True)
        ]
        return self.op(batching.full_batch(x, dims[0], rank, info.batch_size), *batched, **eps), 0

    def _backward_vmap(self, info: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        *tensors, eps, mask = arguments
        samples = batching.samples(tensors, dims[:4])
        # Each sample has a gradient of its own, so even a shared lambda gets the batch dimension.
        batched = [
            None if t is None else batching.full_batch(t, dim, samples[1].ndim, info.batch_size)
            for t, dim in zip(tensors, dims[:4], strict=True)
        ]
        grads = tuple(
            None if grad is None else grad.reshape(info.batch_size, *sample.shape)
            for grad, sample in zip(self.backward_op(*batched, eps, mask), samples[1:], strict=True)
        )
        return grads, tuple(None if grad is None else 0 for grad in grads)
