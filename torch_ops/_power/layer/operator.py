"""The layers' operator `_fitted_curve`: its callers, its fake and its definition."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._compat import assert_on_device
from ..._registry import checks
from ..._registry.curves import element_dtype, is_wide_integer, register_backward, register_curve
from ..._registry.layout import empty_result
from ..._registry.packets import make_quick
from ..._registry.records import register_expansion
from .curve import Curve
from .formulas import quick_exprel
from .state import ENTRIES, VERSION, Direction, State

FITTED_CURVE, BACKWARD = torch.ops.myops._fitted_curve, torch.ops.myops._fitted_curve_backward

NOT_LOADED = (
    "the layer's state is of another version or kind, or has been cast from float64, and has not "
    "been loaded. Pass it to load_state_dict, as in model.load_state_dict(model.state_dict())"
)

_FORWARD, _INVERSE = int(Direction.FORWARD), int(Direction.INVERSE)


def forward(
    state: State, x: Tensor, nan: float | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    return FITTED_CURVE(x, *state._fields(), _FORWARD, nan, dtype)


def inverse(state: State, y: Tensor) -> Tensor:
    return FITTED_CURVE(y, *state._fields(), _INVERSE, None, None)


def slope(state: State, x: Tensor) -> Tensor:
    """The derivative of `forward` at floating inputs."""
    return BACKWARD(x.new_ones(()), x, *state._fields(), _FORWARD, None, None, [True, False])[0]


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

    def arguments(self) -> list[Any]:
        return [self.input, *self.state._fields(), self.direction, self.nan, self.dtype]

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

    def needs_loading(self) -> Tensor | None:
        """Where a layer's state is not as `load_state_dict` leaves one. Others are not checked."""
        state = self.state
        if state.version is None or state.stored_kind is None or state.offset_rest is None:
            return None
        # A kind is 0 or 1, so one number holds both. Averaging a model may blur it.
        found, wanted = state.stored_kind.add(state.version, alpha=2), state.kind + 2 * VERSION
        # scale / scale is 1, unless a cast has made the scale 0 or infinite.
        difference = found.addcdiv(state.scale, state.scale, value=-wanted).round()
        if state.offset.dtype == torch.float64:
            return difference != 0
        return difference.logical_or(state.offset_rest)

    def _natural_dtype(self) -> torch.dtype:
        return self.input.dtype if self.input.is_floating_point() else self.state.offset.dtype


def _fake(*arguments: Any) -> Tensor:
    call = Call.parse(*arguments)
    entries = dict(zip(ENTRIES, call.state._tensors(), strict=True))
    device = checks.common_device("_fitted_curve", self=call.input, **entries)
    checks.check_real("_fitted_curve", "self", call.input)
    state_shape: list[int] = []
    for name, tensor in entries.items():
        checks.check_real("_fitted_curve", name, tensor)
        checks.check_broadcasts_to_self("_fitted_curve", name, tensor, call.input)
        if name != "lambda1" and tensor.dtype in checks.SHORT:
            raise RuntimeError(
                f"_fitted_curve: the buffer {name} is {tensor.dtype}, which cannot describe raw "
                "data. Exempt the layer from the tool that cast its buffers, and fit or load it "
                "again; layer.to(dtype) sets the output's dtype safely"
            )
        state_shape = checks.broadcast("_fitted_curve", "state", state_shape, "state", tensor.shape)
    if not call.state.offset.is_floating_point():
        raise RuntimeError(f"_fitted_curve: offset must be floating, got {call.state.offset.dtype}")
    # For the result's layout, the kernel sees the whole state as one contiguous operand.
    operands = [call.input, torch.empty(state_shape, device="meta")]
    return empty_result(call.input.shape, operands, call.result_dtype(), device)


def _rounded_to_stop_gradient(x: Tensor) -> Tensor:
    """Stands for `x.detach()`, which lowering a program would remove.

    Rounding passes no gradient, and rounding to a multiple of this step changes no lambda visibly.
    """
    step = 2.0**-60
    return (x / step).round() * step


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)` takes a microsecond even if it converts nothing, and there are many."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _state(call: Call) -> State:
    """The state in the dtype of the elements, once it is asserted that no load is due."""
    if (needs_loading := call.needs_loading()) is not None:
        assert_on_device(~needs_loading.any(), NOT_LOADED)
    return call.state._map(partial(_cast, dtype=call.element_dtype()))


def differentiable_curve(call: Call) -> Curve:
    """Autograd can follow this curve, and multiplies a gradient through lambda1 by the damping."""
    state = _state(call)
    damped = torch.lerp(_rounded_to_stop_gradient(state.lambda1), state.lambda1, state.damping)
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
    if curve.state.cuts_at_zero:
        finite = torch.where(curve.state.nonnegative > 0, finite.clamp(min=0), finite)
    return torch.where(curve.lacks_tails, x, finite)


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
register_curve(FITTED_CURVE.default, _fake, _definition, eager=partial(_values, _quick_curve))
register_backward(
    BACKWARD.default, partial(partials, differentiable_curve), eager=partial(partials, _quick_curve)
)
register_expansion(FITTED_CURVE.default, _definition)  # This gives the derivatives by the buffers.
make_quick(FITTED_CURVE)
