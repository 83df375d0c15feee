"""Linear interpolation."""

import ctypes
import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from .._compat import inductor_fma
from .._loader import cpu_capability
from .._registry import batching, checks, numbers, sharding, symbolic
from .._registry.arithmetic import summed_to
from .._registry.checks import Shape
from .._registry.layout import empty_result
from .._registry.packets import publish
from .._registry.records import (
    Fusion,
    Record,
    lowered,
    on_one_device,
    register,
    register_expansion,
)

_LERP = torch.ops.myops.lerp
_BACKWARD = torch.ops.myops._lerp_backward.default
_END_DTYPES = (*checks.FLOATS, torch.complex64, torch.complex128)

_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat)

Weight = Tensor | complex
_Argument = TypeVar("_Argument", bound=Weight)


def lerp(self: Tensor, end: Tensor, weight: Tensor | numbers.Number) -> Tensor:
    """Interpolate linearly between two tensors: `self + weight * (end - self)`.

    Unlike `torch.lerp`, it takes mixed dtypes. For real dtypes, a weight of 0 gives `self` and a
    weight of 1 gives `end`, even where the other one is NaN or infinite.

    Args:
        self: The values at weight 0. A floating or complex tensor of any shape.
        end: The values at weight 1. A floating or complex tensor that broadcasts with `self`.
        weight: How far to go from `self` towards `end`. A number, or a tensor that broadcasts with
            both. It may lie outside [0, 1].

    Returns:
        A new tensor with the broadcast shape and the promoted dtype of the arguments.

    Raises:
        RuntimeError: If the shapes do not broadcast, if `self` or `end` is neither floating nor
            complex, or if the tensors are on different devices.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.lerp(torch.tensor([0.0, 10.0]), torch.tensor([4.0, 20.0]), 0.25)
        tensor([ 1.0000, 12.5000])
    """
    checks.check_tensors("lerp", self=self, end=end)
    if symbolic.has_proxy(weight):
        return symbolic.record(lerp, self, end, weight)
    if numbers.is_traced_numpy(weight):
        dtype = result_dtype("lerp", self, end, numbers.kind_of(weight))
        return _LERP(self, end, numbers.as_tensor(weight)).to(dtype)
    return _LERP(self, end, numbers.as_operand("lerp", "weight", weight))


def result_dtype(op: str, self: Tensor, end: Tensor, weight: Weight) -> torch.dtype:
    """Check the arguments' dtypes, and return the promoted one. Errors name `op`."""
    for name, tensor in (("self", self), ("end", end)):
        if tensor.dtype not in _END_DTYPES:
            raise RuntimeError(f"{op}: {name} must be floating or complex, got {tensor.dtype}")
    tensors = [self, end]
    if not isinstance(weight, _NUMBERS):
        if weight.dtype in _END_DTYPES:
            tensors.append(weight)
        elif weight.dtype not in checks.INTEGERS:
            raise RuntimeError(f"{op}: weight has the unsupported dtype {weight.dtype}")
    # As in torch, 0-dim tensors set the precision only when there is no other kind.
    leading = [t.dtype for t in tensors if t.ndim > 0] or [t.dtype for t in tensors]
    dtype = leading[0]
    for other in leading[1:]:
        dtype = dtype if other == dtype else torch.promote_types(dtype, other)
    if isinstance(weight, complex) or any(t.dtype.is_complex for t in tensors):
        return torch.promote_types(dtype, torch.complex64)
    return dtype


def _check(self: Tensor, end: Tensor, weight: Weight) -> tuple[Shape, torch.dtype, torch.device]:
    """Check the arguments, and return the result's shape, dtype and device."""
    device = checks.common_device("lerp", self=self, end=end, weight=weight)
    dtype = result_dtype("lerp", self, end, weight)
    shape = checks.broadcast("lerp", "self", self.shape, "end", end.shape)
    if isinstance(weight, Tensor):
        shape = checks.broadcast("lerp", "weight", weight.shape, "the ends", shape)
    return shape, dtype, device


def _fake(self: Tensor, end: Tensor, weight: Weight) -> Tensor:
    shape, dtype, device = _check(self, end, weight)
    operands = [self, end, weight] if isinstance(weight, Tensor) else [self, end]
    return empty_result(shape, operands, dtype, device)


def _terms(self: Tensor, end: Tensor, weight: Weight) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments as tensors on one device, in the dtype of the computation."""
    dtype = checks.compute_dtype(result_dtype("lerp", self, end, weight))
    if isinstance(weight, _NUMBERS):
        weight = self.new_full((), weight, dtype=dtype)
    self, end, weight = on_one_device(self.to(dtype), end.to(dtype), weight.to(dtype))
    return self, end, weight


def _from_nearer_end(self: Tensor, end: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The step, and the end from which it is taken."""
    near_self = weight.abs() < 0.5
    return torch.where(near_self, weight, weight - 1), torch.where(near_self, self, end)


def definition(self: Tensor, end: Tensor, weight: Weight) -> Tensor:
    """The formula of csrc/math/lerp.h, which explains it, in torch operations."""
    self, end, weight = _terms(self, end, weight)
    span, (step, base) = end - self, _from_nearer_end(self, end, weight)
    if span.is_complex():
        return step * span + base
    weighted_sum = torch.where(step == 0, base, weight * end + (1 - weight) * self)
    return torch.where(span.abs() < math.inf, step * span + base, weighted_sum)


def _fused(self: Tensor, end: Tensor, weight: Weight) -> Tensor:
    """As `definition`, for Inductor, which never differentiates it.

    It rounds as the kernel does, which fuses the multiply and the add on every instruction set but
    the x86 baseline. The outer `where` tests the step, so Inductor computes the weight before the
    ends. That is faster when the weight is itself computed, as in a gate.
    """
    fma = (lambda a, b, c: a * b + c) if cpu_capability() == "DEFAULT" else inductor_fma
    self, end, weight = _terms(self, end, weight)
    span, (step, base) = end - self, _from_nearer_end(self, end, weight)
    weighted_sum = fma(weight, end, (1 - weight) * self)
    moved = torch.where(span.abs() < math.inf, fma(step, span, base), weighted_sum)
    return torch.where(step == 0, base, moved)


def in_few_launches(self: Tensor, end: Tensor, weight: Weight) -> Tensor:
    """As `definition`, for eager mode. With a real number as the weight, the host makes choices."""
    dtype = checks.compute_dtype(result_dtype("lerp", self, end, weight))
    if not isinstance(weight, int | float) or dtype.is_complex:
        return definition(self, end, weight)
    if dtype == torch.float32:
        weight = ctypes.c_float(weight).value  # It may round to 0, 1 or infinity.
    self, end = on_one_device(self.to(dtype), end.to(dtype))
    # torch.lerp will not do, since on MPS it steps from `self` for every weight. One end adds and
    # the other subtracts, because the lazy device confuses graphs that differ only in an operand.
    gap, weight = self - end, float(weight)  # With self first, the result has the kernel's layout.
    result = self.sub(gap, alpha=weight) if abs(weight) < 0.5 else end.add(gap, alpha=1 - weight)
    if weight in (0, 1):
        weighted_sum = end if weight == 1 else self
    else:
        weighted_sum = torch.add(self * (1 - weight), end, alpha=weight)
    return torch.where(gap.abs() < math.inf, result, weighted_sum)


def _kernel_for_number(self: Tensor, end: Tensor, weight: complex) -> Tensor:
    _, dtype, _ = _check(self, end, weight)
    if dtype.is_complex:
        return lowered(_fake, definition, self, end, weight)
    return in_few_launches(self, end, weight).to(dtype)


def batch_argument(
    argument: _Argument, dim: batching.Dim, dtype: torch.dtype, rank: int
) -> _Argument:
    """Put the batch dimension first, for a call whose samples have the given dtype and rank."""
    if not isinstance(argument, Tensor) or dim is None:
        return argument
    # A 0-dim sample does not raise the result's precision, so a batch of them must not either.
    tensor = argument.to(checks.compute_dtype(dtype)) if argument.ndim == 1 else argument
    return batching.batch_first(tensor, dim, rank)


def _vmap(
    info: batching.VmapInfo, dims: Sequence[batching.Dim], self: Tensor, end: Tensor, weight: Weight
) -> tuple[Tensor, int]:
    like = _fake(*batching.samples((self, end, weight), dims))
    self = batch_argument(self, dims[0], like.dtype, like.ndim)
    end = batch_argument(end, dims[1], like.dtype, like.ndim)
    weight = batch_argument(weight, dims[2], like.dtype, like.ndim)
    return lerp(self, end, weight).to(like.dtype), 0


def _backward_fake(
    grad: Tensor, self: Tensor, end: Tensor, weight: Tensor, mask: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    def gradient(of: Tensor) -> Tensor:
        if checks.are_equal(of.shape, grad.shape):
            return torch.empty_like(grad, dtype=of.dtype)
        return grad.new_empty(of.shape, dtype=of.dtype)

    tensors = self, end, weight
    return tuple(gradient(t) if wanted else None for t, wanted in zip(tensors, mask, strict=True))


def _gradients(
    grad: Tensor, self: Tensor, end: Tensor, weight: Tensor, mask: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    dtype = checks.compute_dtype(grad.dtype)
    grad = grad.to(dtype)
    # Rounding a float64 weight near 1 would spoil 1 - weight, so the subtraction comes first.
    wide = torch.promote_types(weight.dtype, dtype)
    return (
        summed_to(grad * (1 - weight.to(wide)).to(dtype), self) if mask[0] else None,
        summed_to(grad * weight.to(dtype), end) if mask[1] else None,
        summed_to(grad * (end.to(dtype) - self.to(dtype)), weight) if mask[2] else None,
    )


_RECORD = Record(
    fake=_fake,
    vmap=_vmap,
    definition=definition,
    sharding=sharding.elementwise,
    fusion=Fusion(_fused),
)
register(_RECORD, _LERP.default)
register(_RECORD, _LERP.Scalar, kernel=_kernel_for_number)
register(
    Record(
        fake=_backward_fake,
        vmap=batching.fused_backward_rule(_BACKWARD),
        definition=_gradients,
        sharding=sharding.fused_backward,
        fusion=Fusion(_gradients),
    ),
    _BACKWARD,
)
register_expansion(_BACKWARD, _gradients)
publish(_LERP, lerp)
