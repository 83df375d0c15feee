"""The layers' operator `_scaler`: its callers, its fake, and its definition in torch operations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._registry import checks
from .._registry.curves import element_dtype, is_wide_integer, register_backward, register_curve
from .._registry.layout import empty_result
from .._registry.records import register_expansion
from .definition.curve import Curve
from .definition.formulas import quick_exprel
from .state import ENTRIES, Direction, State

SCALER = torch.ops.myops._scaler.default
SCALER_BACKWARD = torch.ops.myops._scaler_backward.default

_FORWARD, _INVERSE = int(Direction.FORWARD), int(Direction.INVERSE)


def forward(
    state: State, x: Tensor, nan: float | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    return SCALER(x, *state._tensors(), state.kind, state.standardize, _FORWARD, nan, dtype)


def inverse(state: State, y: Tensor) -> Tensor:
    return SCALER(y, *state._tensors(), state.kind, state.standardize, _INVERSE, None, None)


def slope(state: State, x: Tensor) -> Tensor:
    """The derivative of `forward` at floating inputs."""
    arguments = x, *state._tensors(), state.kind, state.standardize, _FORWARD, None, None
    return SCALER_BACKWARD(x.new_ones(()), *arguments, [True, False])[0]


class Call(NamedTuple):
    """The operator's arguments."""

    input: Tensor
    state: State
    direction: int
    nan: float | None
    dtype: torch.dtype | None

    @classmethod
    def parse(cls, *arguments: Any) -> "Call":
        return cls(arguments[0], State(*arguments[1:-3]), *arguments[-3:])

    def result_dtype(self) -> torch.dtype:
        if self.dtype is not None:
            return self.dtype
        # The inverse gives raw data, which 16 bits cannot hold.
        natural = self._natural_dtype()
        return checks.compute_dtype(natural) if self.direction == _INVERSE else natural

    def element_dtype(self) -> torch.dtype:
        is_double = self.state.offset.dtype == torch.float64
        return element_dtype(self.input, torch.float64 if is_double else self._natural_dtype())

    def output_if_missing(self) -> float:
        return self.nan if self.direction == _FORWARD and self.nan is not None else math.nan

    def _natural_dtype(self) -> torch.dtype:
        return self.input.dtype if self.input.is_floating_point() else self.state.offset.dtype


def _fake(*arguments: Any) -> Tensor:
    call = Call.parse(*arguments)
    entries = dict(zip(ENTRIES, call.state._tensors(), strict=True))
    device = checks.common_device("_scaler", self=call.input, **entries)
    checks.check_real("_scaler", "self", call.input)
    state_shape: list[int] = []
    for name, tensor in entries.items():
        checks.check_real("_scaler", name, tensor)
        checks.check_broadcasts_to_self("_scaler", name, tensor, call.input)
        if name != "lambda1" and tensor.dtype in checks.SHORT:
            raise RuntimeError(
                f"_scaler: the buffer {name} is {tensor.dtype}, which cannot describe raw data. "
                "Exempt the layer from the tool that cast its buffers, and fit or load it again; "
                "layer.to(dtype) sets the output's dtype safely"
            )
        state_shape = checks.broadcast("_scaler", "state", state_shape, "state", tensor.shape)
    if not call.state.offset.is_floating_point():
        raise RuntimeError(f"_scaler: offset must be floating, got {call.state.offset.dtype}")
    # For the result's layout, the kernel sees the whole state as one contiguous operand.
    operands = [call.input, torch.empty(state_shape, device="meta")]
    return empty_result(call.input.shape, operands, call.result_dtype(), device)


def _detached(x: Tensor) -> Tensor:
    """A copy without a gradient, for a lowered program. Lowering would remove `x.detach()`.

    Rounding passes no gradient, and rounding to a multiple of this step changes no lambda visibly.
    """
    step = 2.0**-60
    return (x / step).round() * step


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)` takes a microsecond even if it converts nothing, and there are many."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _state(call: Call) -> State:
    return call.state._map(partial(_cast, dtype=call.element_dtype()))


def differentiable_curve(call: Call) -> Curve:
    """Autograd can follow this curve, and multiplies a gradient through lambda1 by the damping."""
    state = _state(call)
    damped = torch.lerp(_detached(state.lambda1), state.lambda1, state.damping)
    return Curve(state._replace(lambda1=damped))


def _quick_curve(call: Call) -> Curve:
    """The same values in fewer operations, for eager mode on other devices."""
    return Curve(_state(call), quick_exprel)


def _input(call: Call, offset: Tensor) -> tuple[Tensor, Tensor]:
    """The curve's d or y, with 0 in place of each NaN, and the mask of those."""
    x = call.input
    if call.direction == _INVERSE:
        x = x.to(offset.dtype)
    elif is_wide_integer(x) and offset.dtype != torch.float64:
        # This device has no float64, and float32 would round the integers before their shift.
        whole = offset.clamp(-(2.0**62), 2.0**62).to(torch.int64)
        x = (x - whole).to(offset.dtype) - (offset - whole.to(offset.dtype))
    else:
        x = _cast(x, offset.dtype) - offset
    missing = x.isnan()
    return x.masked_fill(missing, 0), missing


def _within_domain(call: Call, curve: Curve, x: Tensor) -> Tensor:
    """With tails the inverse is finite, and may be cut at 0."""
    greatest = min(curve.greatest, torch.finfo(call.result_dtype()).max)
    finite = x.clamp(-greatest, greatest)
    kept = torch.where(curve.state.nonnegative > 0, finite.clamp(min=0), finite)
    return torch.where(curve.lacks_tails, x, kept)


def _values(curve_of: Callable[[Call], Curve], *arguments: Any) -> Tensor:
    call = Call.parse(*arguments)
    curve = curve_of(call)
    x, missing = _input(call, curve.state.offset)
    if call.direction == _FORWARD:
        result = curve.output(x)
    else:
        result = _within_domain(call, curve, curve.root(x)[0] + curve.state.offset)
    result = result.masked_fill(missing, call.output_if_missing())
    return _cast(result, call.result_dtype())


def _inverse_slopes(call: Call, curve: Curve, y: Tensor, wanted: list[bool]) -> list[Tensor | None]:
    """These follow from the forward slopes at the root, by the implicit function theorem."""
    d, is_fixed = curve.root(y)
    x = d + curve.state.offset
    is_fixed = is_fixed | (_within_domain(call, curve, x) != x) | (x.abs() == math.inf)
    by_input, by_lambda = curve.slopes(d.masked_fill(is_fixed, 0), [True, wanted[1]])
    assert by_input is not None
    by_output = by_input.masked_fill(is_fixed, 1).reciprocal().masked_fill(is_fixed, 0)
    return [by_output, None if by_lambda is None else -by_lambda * by_output]


def partials(curve_of: Callable[[Call], Curve], *arguments: Any) -> list[Tensor | None]:
    """The derivatives by the input and by lambda1. The last argument says which are wanted."""
    call, wanted = Call.parse(*arguments[:-1]), arguments[-1]
    curve = curve_of(call)
    x, missing = _input(call, curve.state.offset)
    is_forward = call.direction == _FORWARD
    slopes = curve.slopes(x, wanted) if is_forward else _inverse_slopes(call, curve, x, wanted)
    if_missing = math.nan if math.isnan(call.output_if_missing()) else 0.0
    return [None if each is None else each.masked_fill(missing, if_missing) for each in slopes]


_definition = partial(_values, differentiable_curve)
register_curve(SCALER, _fake, _definition, eager=partial(_values, _quick_curve))
register_backward(
    SCALER_BACKWARD, partial(partials, differentiable_curve), eager=partial(partials, _quick_curve)
)
register_expansion(SCALER, _definition)  # This gives the derivatives by the buffers.
