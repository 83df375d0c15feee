"""What the curves share. A curve maps each element of `self`, with parameters that broadcast to it.

Each has an operator `_<name>_backward(grad, *arguments, output_mask)`, which gives the gradients of
the leading arguments.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import schema_of
from . import batching, checks, sharding
from .arithmetic import spread, summed_to
from .layout import empty_result
from .records import Function, Fusion, Record, register, register_expansion


def result_dtype(self: Tensor) -> torch.dtype:
    """The dtype of `self`, or the default dtype if it holds integers."""
    return self.dtype if self.dtype.is_floating_point else torch.get_default_dtype()


def compute_dtype(self: Tensor, result: torch.dtype) -> torch.dtype:
    """The dtype in which a curve is computed, which is float32 or wider.

    Integers of 32 bits or more use float64 on any device that has it, since float32 would round
    them.
    """
    is_wide_integer = not self.dtype.is_floating_point and self.dtype.itemsize >= 4
    return torch.float64 if is_wide_integer and not self.is_mps else checks.compute_dtype(result)


def at_compute_dtype(self: Tensor, *parameters: Tensor) -> list[Tensor]:
    """Convert `self` and the parameters to the dtype in which the curve is computed."""
    dtype = compute_dtype(self, result_dtype(self))
    return [tensor.to(dtype) for tensor in (self, *parameters)]


def _chain(grad: Tensor, partial: Tensor) -> Tensor:
    """The chain rule's `grad * partial`, in which 0 times an infinity or NaN is 0.

    That keeps a masked element out of the gradients. Only the factor that is not finite is
    replaced, so an ordinary product keeps its derivative by a factor that happens to be 0.
    """
    grad = torch.where((partial == 0) & ~grad.isfinite(), 0.0, grad)
    return grad * torch.where((grad == 0) & ~partial.isfinite(), 0.0, partial)


def register_curve(
    name: str,
    definition: Function,
    partials: Function,
    *,
    check_keywords: Function = dict,
    own_fake: Function | None = None,
    differentiable_partials: bool = False,
) -> None:
    """Register the records of the operator and of its backward.

    Args:
        name: The operator's name, without the namespace.
        definition: The curve in torch operations, as `Record.definition` describes.
        partials: Takes all the operator's arguments by position, and returns the derivative at each
            element by each of the leading arguments.
        check_keywords: Takes the keyword arguments, and raises an error if one is invalid.
        own_fake: Replaces the usual fake, whose result has the dtype of `self`.
        differentiable_partials: Whether autograd may differentiate `partials`, which then supplies
            the derivatives of second and higher order.
    """
    op = getattr(torch.ops.myops, name).default
    backward_op = getattr(torch.ops.myops, f"_{name.lstrip('_')}_backward").default
    names = [argument.name for argument in schema_of(op).arguments]

    def usual_fake(*arguments: Any, **keywords: Any) -> Tensor:
        self = arguments[0]
        tensors = {n: a for n, a in zip(names, arguments, strict=False) if isinstance(a, Tensor)}
        device = checks.common_device(name, **tensors)
        for label, tensor in tensors.items():
            checks.check_real(name, label, tensor)
            checks.check_broadcasts_to_self(name, label, tensor, self)
        check_keywords(**keywords)
        return empty_result(self.shape, list(tensors.values()), result_dtype(self), device)

    fake = own_fake or usual_fake

    def vmap(
        info: batching.VmapInfo, dims: Sequence[batching.Dim], *arguments: Any, **keywords: Any
    ) -> tuple[Tensor, int]:
        rank = fake(*batching.samples(arguments, dims), **keywords).ndim
        self = batching.full_batch(arguments[0], dims[0], rank, info.batch_size)
        pairs = zip(arguments[1:], dims[1:], strict=True)
        return op(self, *(batching.batch_first(*pair, rank) for pair in pairs), **keywords), 0

    def gradients(grad: Tensor, *arguments: Any) -> list[Tensor | None]:
        *operands, mask = arguments
        results: list[Tensor | None] = [None] * len(mask)
        for index, partial in enumerate(partials(*operands)):
            if mask[index]:
                product = spread(_chain(grad, partial), operands[0])
                results[index] = summed_to(product, operands[index])
            if not any(mask[index + 1 :]):
                break  # `partials` may be a generator, which then skips the rest.
        return results

    register(
        Record(
            fake=fake,
            vmap=vmap,
            definition=definition,
            sharding=sharding.elementwise,
            fusion=Fusion(definition, on_cpu=False),
        ),
        op,
    )
    register(
        Record(
            fake=_backward_fake,
            vmap=batching.fused_backward_rule(backward_op),
            definition=gradients,
            sharding=sharding.fused_backward,
            fusion=Fusion(gradients, on_cpu=False),
        ),
        backward_op,
    )
    if differentiable_partials:
        register_expansion(backward_op, lambda *arguments: tuple(gradients(*arguments)))


def _backward_fake(grad: Tensor, self: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    *parameters, mask = arguments
    return torch.empty_like(self) if mask[0] else None, *(
        parameter.new_empty(parameter.shape) if wanted else None
        for parameter, wanted in zip(parameters, mask[1:], strict=False)
    )
