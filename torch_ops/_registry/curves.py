"""What the curves share. A curve maps each element of `self`, with parameters that broadcast to it.

Each has an operator `_<name>_backward(grad, *arguments, output_mask)`, which gives the gradients of
the leading arguments.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._compat import Operator
from . import batching, checks, sharding
from .arithmetic import spread, summed_to
from .layout import empty_result, widest_float
from .records import Function, Fusion, Record, lowered, moved_to, register, register_expansion


def result_dtype(self: Tensor) -> torch.dtype:
    """The dtype of `self`, or the default dtype if it holds integers."""
    return self.dtype if self.dtype.is_floating_point else torch.get_default_dtype()


def is_wide_integer(self: Tensor) -> bool:
    """Whether the tensor holds integers that float32 may round."""
    return not self.dtype.is_floating_point and self.dtype.itemsize >= 4


def element_dtype(self: Tensor, result: torch.dtype) -> torch.dtype:
    """The dtype in which a curve is computed. Wide integers use float64 where there is one."""
    dtype = checks.compute_dtype(result)
    return torch.promote_types(dtype, widest_float(self.device)) if is_wide_integer(self) else dtype


def at_element_dtype(self: Tensor, *parameters: Tensor) -> list[Tensor]:
    """Convert `self` and the parameters to the dtype in which the curve is computed."""
    dtype = element_dtype(self, result_dtype(self))
    return [moved_to(self, tensor.to(dtype)) for tensor in (self, *parameters)]


def fake(op: str, self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None) -> Tensor:
    """The fake of a curve whose result has the dtype of `self`. Errors name `op`."""
    tensors = {"self": self, "lambda1": lambda1} | ({} if lambda2 is None else {"lambda2": lambda2})
    device = checks.common_device(op, **tensors)
    for name, tensor in tensors.items():
        checks.check_real(op, name, tensor)
        checks.check_broadcasts_to_self(op, name, tensor, self)
    return empty_result(self.shape, list(tensors.values()), result_dtype(self), device)


def _vmap_rule(op: Operator, fake: Function) -> Function:
    """Make the rule that calls a curve once, with the batch dimension first."""

    def rule(
        info: batching.VmapInfo, dims: Sequence[batching.Dim], *arguments: Any, **keywords: Any
    ) -> tuple[Tensor, int]:
        rank = fake(*batching.samples(arguments, dims), **keywords).ndim
        self = batching.full_batch(arguments[0], dims[0], rank, info.batch_size)
        pairs = zip(arguments[1:], dims[1:], strict=True)
        return op(self, *(batching.batch_first(*pair, rank) for pair in pairs), **keywords), 0

    return rule


def register_curve(
    op: Operator, fake: Function, definition: Function, eager: Function | None = None
) -> None:
    """Register a curve's record. On other devices, `eager` may replace the definition."""
    record = Record(
        fake=fake,
        vmap=_vmap_rule(op, fake),
        definition=definition,
        sharding=sharding.elementwise,
        fusion=Fusion(definition, on_cpu=False),
    )
    register(record, op, kernel=partial(lowered, fake, eager or definition))


def _backward_fake(grad: Tensor, self: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    """The gradient of `self` has its layout, and that of a parameter is contiguous."""
    *parameters, mask = arguments
    return torch.empty_like(self) if mask[0] else None, *(
        parameter.new_empty(parameter.shape) if wanted else None
        for parameter, wanted in zip(parameters, mask[1:], strict=False)
    )


def _chain(grad: Tensor, slope: Tensor) -> Tensor:
    """The chain rule's `grad * slope`, in which 0 times an infinity or NaN is 0.

    That keeps a masked element out of the gradients. Only the factor that is not finite is
    replaced, so an ordinary product keeps its derivative by a factor that happens to be 0.
    """
    grad = torch.where(slope == 0, grad.nan_to_num(0, 0, 0), grad)
    return grad * torch.where(grad == 0, slope.nan_to_num(0, 0, 0), slope)


def _gradients(partials: Function, grad: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    self, mask = arguments[0], arguments[-1]
    return tuple(
        summed_to(spread(_chain(grad, slope), self), argument) if wanted else None
        for wanted, argument, slope in zip(mask, arguments, partials(*arguments), strict=False)
    )


def register_backward(op: Operator, partials: Function, eager: Function | None = None) -> None:
    """Register the record of a curve's backward operator.

    Args:
        op: The backward operator.
        partials: Takes the curve's arguments and then the mask, all by position. It returns the
            derivative at each element by each leading argument, and may give None for one that the
            mask does not ask for. Autograd differentiates it for the higher orders.
        eager: Replaces `partials` on other devices, where autograd does not follow it.
    """
    gradients = partial(_gradients, partials)
    record = Record(
        fake=_backward_fake,
        vmap=batching.fused_backward_rule(op),
        definition=gradients,
        sharding=sharding.fused_backward,
        fusion=Fusion(gradients, on_cpu=False),
    )
    kernel = partial(lowered, _backward_fake, partial(_gradients, eager or partials))
    register(record, op, kernel=kernel)
    register_expansion(op, gradients)
