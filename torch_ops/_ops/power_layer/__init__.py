"""`_power_layer`: all that nn.BoxCox and nn.YeoJohnson compute, in either direction."""

import math
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ..._support.arithmetic import is_same_shape, spread
from ..._support.curves import compute_dtype, register_curve
from ..._support.registry import register_expansion
from .curves import BoxCoxCurve, Power, State, YeoJohnsonCurve, exact_power, short_power
from .tails import Layer

__all__ = ["BACKWARD", "OP", "State"]

OP, BACKWARD = torch.ops.myops._power_layer.default, torch.ops.myops._power_layer_backward.default


def _result_dtype(self: Tensor, lambda1: Tensor, *_: Any) -> torch.dtype:
    if not lambda1.dtype.is_floating_point:
        raise RuntimeError(f"_power_layer: lambda1 must be floating, got {lambda1.dtype}")
    return self.dtype if self.dtype.is_floating_point else lambda1.dtype


def _of_one_shape(tensors: list[Tensor]) -> list[Tensor]:
    whole = reduce(lambda a, b: a if is_same_shape(a, b) else a + b, tensors)
    return [spread(tensor, whole) for tensor in tensors]


class _Call:
    def __init__(self, self_: Tensor, *arguments: Any) -> None:
        *tensors, yeo_johnson, self.inverse, tails, self.nan = arguments
        result = _result_dtype(self_, *tensors)
        dtype = compute_dtype(self_, torch.promote_types(result, tensors[0].dtype))
        self.x, self.greatest = self_.to(dtype), torch.finfo(result).max
        self.state = State(*_of_one_shape([tensor.to(dtype) for tensor in tensors]))
        self.layer = Layer((YeoJohnsonCurve if yeo_johnson else BoxCoxCurve)(self.state), tails)

    def within_domain(self, x: Tensor) -> Tensor:
        """With tails the inverse is finite, and not negative for a feature that never was."""
        if not self.layer.knots:
            return x
        least = (self.state.nonnegative > 0).to(x.dtype) * self.greatest - self.greatest
        return torch.where(self.state.span > 0, x.clamp(min=least).clamp(max=self.greatest), x)


def _definition(power: Power, *arguments: Any) -> Tensor:
    call = _Call(*arguments)
    if call.inverse:
        return call.within_domain(call.layer.inverse(call.x) + call.state.offset)
    d = call.x - call.state.offset
    if call.nan is None:
        return call.layer.forward(d, power)
    missing = d.isnan()
    return torch.where(missing, call.nan, call.layer.forward(torch.where(missing, 0.0, d), power))


def _partials(*arguments: Any) -> list[Tensor]:
    call = _Call(*arguments)
    state, missing = call.state, call.x.isnan()
    if call.inverse:
        d = call.layer.inverse(torch.where(missing, 0.0, call.x))
        x = d + state.offset
        flat = (call.within_domain(x) != x) | d.isinf() | call.layer.curve.is_at_floor(d)
        by_d, by_lambda = call.layer.slopes(torch.where(flat, state.high, d))
        by_y = 1 / torch.where(flat, 1.0, by_d)
        partials = [torch.where(flat, 0.0, p) for p in (by_y, -by_lambda * by_y)]
    else:
        partials = [*call.layer.slopes(torch.where(missing, state.high, call.x - state.offset))]
    fill = math.nan if call.nan is None or call.inverse or math.isnan(call.nan) else 0.0
    return [torch.where(missing, fill, p) for p in partials]


register_curve(
    "_power_layer",
    partial(_definition, short_power),
    _partials,
    dtype_of=_result_dtype,
    differentiable_partials=True,
)
# For derivatives by the buffers.
register_expansion(OP, lambda *args: _definition(exact_power, *args).to(_result_dtype(*args)))
