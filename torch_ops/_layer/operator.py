"""The layers' operator `_layer`: its fake, and its definition for other devices and exporters."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from .._registry import checks
from .._registry.curves import element_dtype, register_backward, register_curve
from .._registry.layout import empty_result
from .._registry.records import register_expansion
from .definition.dual import Dual, Number, at_least, value_of, where, within
from .definition.elements import Curves, MiddleFormula, middle_for_inference
from .definition.pieces import Middle, State
from .kind import Kind

LAYER, LAYER_BACKWARD = torch.ops.myops._layer.default, torch.ops.myops._layer_backward.default


class Direction(IntEnum):
    """Exported programs store these numbers. csrc/math/layer_kind.h has them too."""

    FORWARD = 0
    INVERSE = 1


class _Call(NamedTuple):
    """The operator's arguments. `Scaler` says what the tensors mean."""

    self: Tensor
    lambda1: Tensor
    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor
    has_tails: Tensor
    nonnegative: Tensor
    damping: Tensor
    kind: int
    standardize: bool
    direction: int
    nan: float | None
    dtype: torch.dtype | None


def _natural_dtype(call: _Call) -> torch.dtype:
    return call.self.dtype if call.self.dtype.is_floating_point else call.offset.dtype


def _result_dtype(call: _Call) -> torch.dtype:
    if call.dtype is not None:
        return call.dtype
    # The inverse gives raw data, which 16 bits cannot hold.
    natural = _natural_dtype(call)
    return checks.compute_dtype(natural) if call.direction == Direction.INVERSE else natural


def _element_dtype(call: _Call) -> torch.dtype:
    return element_dtype(call.self, torch.promote_types(_natural_dtype(call), call.offset.dtype))


def _widest_dtype(call: _Call) -> torch.dtype:
    return torch.float32 if call.self.is_mps else torch.float64


def _fake(*arguments: object) -> Tensor:
    call = _Call._make(arguments)
    tensors = {name: a for name, a in zip(call._fields, call, strict=True) if isinstance(a, Tensor)}
    device = checks.common_device("_layer", **tensors)
    for name, tensor in tensors.items():
        checks.check_real("_layer", name, tensor)
        checks.check_broadcasts_to_self("_layer", name, tensor, call.self)
        if name not in ("self", "lambda1") and tensor.dtype in (torch.float16, torch.bfloat16):
            raise RuntimeError(
                f"_layer: the buffer {name} is {tensor.dtype}, which cannot describe raw data. "
                "Exempt the layer from the tool that cast its buffers, and fit or load it again; "
                "layer.to(dtype) sets the output's dtype safely"
            )
    if not call.offset.is_floating_point():
        raise RuntimeError(f"_layer: offset must be floating, got {call.offset.dtype}")
    # For the result's layout, the kernel sees the whole state as one contiguous operand.
    state_shape: list[int] = []
    for tensor in list(tensors.values())[1:]:
        state_shape = checks.broadcast("_layer", "state", state_shape, "state", tensor.shape)
    operands = [call.self, torch.empty(state_shape, device="meta")]
    return empty_result(call.self.shape, operands, _result_dtype(call), device)


def _damped_lambda(call: _Call) -> Tensor:
    """lambda1 in the widest dtype. Autograd multiplies the gradient through it by the damping."""
    lambda1 = call.lambda1.to(_widest_dtype(call))
    # `frozen` is lambda1 without its gradient, since `ceil` passes none. `detach` would not do,
    # because lowering removes it.
    frozen = (lambda1 * 2.0**60).ceil() * 2.0**-60
    return frozen + call.damping.to(lambda1.dtype) * (lambda1 - frozen)


def _evaluate(
    call: _Call, x: Number, lambda1: Number, middle_at: MiddleFormula = Middle.at
) -> Number:
    """The result for input without NaNs, in the dtype of `x`."""
    entries = (getattr(call, name).to(lambda1.dtype) for name in State._fields[1:])
    has_tails = call.has_tails.to(x.dtype) > 0
    greatest = torch.finfo(_element_dtype(call)).max
    curves = Curves(Kind(call.kind), State(lambda1, *entries), has_tails, greatest, x.dtype)
    offset = call.offset.to(x.dtype)
    if call.direction == Direction.FORWARD:
        return curves.output(x - offset, middle_at)
    # With tails the inverse is finite, and not negative if the fitted data had no negative value.
    raw = curves.root(x) + offset
    finite = within(raw, min(greatest, torch.finfo(_result_dtype(call)).max))
    kept = where(call.nonnegative.to(x.dtype) > 0, at_least(finite, 0.0), finite)
    return where(has_tails, kept, raw)


def _output_if_missing(call: _Call) -> float:
    return call.nan if call.direction == Direction.FORWARD and call.nan is not None else math.nan


def _without_missing(call: _Call, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The input with a harmless value in place of each NaN, and the mask of those."""
    x = call.self.to(dtype)
    missing = x.isnan()
    is_forward = call.direction == Direction.FORWARD
    harmless = (call.offset + call.high).to(dtype) if is_forward else 0.0
    return torch.where(missing, harmless, x), missing


def _definition(*arguments: object) -> Tensor:
    call = _Call._make(arguments)
    x, missing = _without_missing(call, _element_dtype(call))
    result = value_of(_evaluate(call, x, _damped_lambda(call)))
    return torch.where(missing, _output_if_missing(call), result).to(_result_dtype(call))


def definition_for_inference(*arguments: object) -> Tensor:
    """The same values with fewer passes over the elements, but with no care for gradients."""
    call = _Call._make(arguments)
    x, lambda1 = call.self.to(_element_dtype(call)), call.lambda1.to(_widest_dtype(call))
    result = value_of(_evaluate(call, x, lambda1, middle_for_inference))
    if math.isnan(_output_if_missing(call)):
        return result
    return torch.where(x.isnan(), _output_if_missing(call), result)


def partials(*arguments: object) -> Iterator[Tensor]:
    """Yield the derivatives by the input and by lambda1, each from one run on dual numbers.

    They are computed in the widest dtype, because those of a distant knot would overflow float32.
    """
    call = _Call._make(arguments)
    x, missing = _without_missing(call, _widest_dtype(call))
    lambda1 = _damped_lambda(call)
    if_missing = math.nan if math.isnan(_output_if_missing(call)) else 0.0
    for seeded in (
        (Dual(x, x.new_full((), 1.0, dtype=x.dtype)), lambda1),
        (x, Dual(lambda1, call.damping.to(lambda1.dtype))),
    ):
        result = _evaluate(call, *seeded)
        assert isinstance(result, Dual)
        yield torch.where(missing, if_missing, result.rate).to(_element_dtype(call))


register_curve(LAYER, _fake, _definition)
register_backward(LAYER_BACKWARD, lambda *arguments: partials(*arguments[:-1]))
register_expansion(LAYER, _definition)  # This gives the derivatives by the buffers.
