"""The layers' bare curves, as csrc/math/layer_curves.h has them, in differentiable operations.

A branch that is not taken gets harmless arguments, since its derivative would otherwise be NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._support.arithmetic import expm1, sign_where, spread

_myops = torch.ops.myops

Power = Callable[[Tensor, Tensor, Tensor], Tensor]
"""box_cox(self, lambda1, lambda2), with no clamp."""


class State(NamedTuple):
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
    nonnegative: Tensor


class Reach(NamedTuple):
    """From an end of the data to its knot. By lambda, the distance changes by lever * rate."""

    distance: Tensor
    lever: Tensor
    rate: Tensor


def exact_power(s: Tensor, power: Tensor, shift: Tensor) -> Tensor:
    return _myops.box_cox.default(s, power, shift, eps=0.0)


def short_power(s: Tensor, power: Tensor, shift: Tensor) -> Tensor:
    """Within 1e-5 for results up to 1e17. Its own derivative by the power cancels near 0."""
    tiny = torch.finfo(s.dtype).eps ** 3
    power = torch.where(power.abs() < tiny, tiny, power)
    t = s + shift
    # Fast2Sum's error matters only where t is near the shift, and there it is exact.
    return expm1((t.log() + (s - (t - shift)) / t) * power) / power


def _partials(s: Tensor, power: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    one, mask = s.new_ones(()), [True, True, False]
    return _myops._box_cox_backward.default(one, s, spread(power, s), shift, 0.0, mask)[:2]


def _root(f: Tensor, power: Tensor, shift: Tensor) -> Tensor:
    return _myops.inv_box_cox.default(f, power, shift, eps=0.0)


def _growth(lambda1: Tensor, start: float, stop: float, least_gap: float) -> tuple[Tensor, Tensor]:
    """The factor, which is the greatest float in place of an overflow, and the exponent's rate."""
    greatest = torch.finfo(lambda1.dtype).max
    excess = lambda1 - lambda1.clamp(start, stop)
    least = max(least_gap, math.log(2) / (math.log(greatest) - 0.01))
    moves = excess.abs() > least
    excess = torch.where(moves, excess, least)
    factor = expm1(math.log(2) / excess.abs())
    rate = torch.where(moves, -math.log(2) / (excess.abs() * excess), 0.0)
    return factor if least_gap else torch.where(moves, factor, greatest), rate


class BoxCoxCurve:
    def __init__(self, state: State) -> None:
        self.state = state

    def value(self, d: Tensor, power: Power) -> Tensor:
        s = self.state
        return power((d / s.scale).clamp(min=s.floor), s.lambda1, s.lambda2)

    def slopes(self, d: Tensor) -> tuple[Tensor, Tensor]:
        s = self.state
        scaled = d / s.scale
        by_scaled, by_lambda = _partials(scaled.clamp(min=s.floor), s.lambda1, s.lambda2)
        return torch.where(scaled < s.floor, 0.0, by_scaled / s.scale), by_lambda

    def inverse(self, f: Tensor, limit: float = math.inf) -> Tensor:
        s = self.state
        return _root(f, s.lambda1, s.lambda2).clamp(min=s.floor).clamp(max=limit) * s.scale

    def is_at_floor(self, d: Tensor) -> Tensor:
        return d == self.state.floor * self.state.scale

    def reach(self, up: bool) -> Reach:
        s = self.state
        t = s.lambda2 * s.scale + (s.high if up else s.low)
        if up:
            factor, rate = _growth(s.lambda1, 0, 1, 0)
            unlimited = factor == torch.finfo(t.dtype).max
            return Reach(torch.where(unlimited, factor, t * factor), t * (1 + factor), rate)
        factor, rate = _growth(s.lambda1, 1, 1, least_gap=1.25)
        lever, quarter = t / (1 + factor), (s.high - s.low) * 0.25
        held = lever * factor > quarter
        return Reach(
            torch.where(held, quarter, lever * factor), lever, torch.where(held, 0.0, rate)
        )


class YeoJohnsonCurve:
    def __init__(self, state: State) -> None:
        s = self.state = state
        self.home = sign_where(s.lambda2 < 0, s.scale.dtype)
        self.power = torch.where(s.lambda2 < 0, 2 - s.lambda1, s.lambda1)
        self.other_power = torch.where(s.lambda2 < 0, s.lambda1, 2 - s.lambda1)

        # The far side is at_zero - factor * box_cox(|x|, other_power, 1).
        self.one = s.scale.new_full((), 1.0, dtype=s.scale.dtype)
        self.anchor = torch.where(s.offset == 0, s.scale - 1, s.offset.abs())
        self.log_t0 = exact_power(self.anchor, self.one * 0, self.one)
        reach = 0.7 * math.log(torch.finfo(s.scale.dtype).max)  # far beyond every knot
        self.to_zero = (-self.power).clamp(max=reach / self.log_t0.clamp(min=1e-9))
        self.at_zero = -exact_power(self.anchor, self.to_zero, self.one)
        self.log_factor = (self.to_zero * self.log_t0).clamp(min=-reach)

    def _side(self, d: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Whether d is on the far side, and the arguments for Box-Cox there."""
        s = self.state
        x = self.home * (d + s.offset)
        away = x < 0
        scaled = torch.where(away, -x, (d / (self.home * s.scale)).clamp(min=s.floor))
        power = torch.where(away, self.other_power, self.power)
        return away, scaled, power, torch.where(away, 1.0, s.lambda2.abs())

    def value(self, d: Tensor, power: Power) -> Tensor:
        away, *arguments = self._side(d)
        f = power(*arguments)
        return self.home * torch.where(away, self.at_zero - self.log_factor.exp() * f, f)

    def slopes(self, d: Tensor) -> tuple[Tensor, Tensor]:
        away, *arguments = self._side(d)
        by_scaled, by_lambda = _partials(*arguments)
        factor, f = self.log_factor.exp(), torch.where(away, exact_power(*arguments), 0.0)
        far = _partials(self.anchor, self.to_zero, self.one)[1]
        far = far + factor * (self.log_t0 * f + by_lambda)
        by_d = by_scaled * torch.where(away, factor, 1 / self.state.scale)
        return by_d, torch.where(away, far, by_lambda)

    def inverse(self, f: Tensor, limit: float = math.inf) -> Tensor:
        s, g = self.state, self.home * f
        away = g < self.at_zero
        root = _root(
            torch.where(away, (self.at_zero - g) * (-self.log_factor).exp(), g),
            torch.where(away, self.other_power, self.power),
            torch.where(away, 1.0, s.lambda2.abs()),
        ).clamp(max=limit)
        at_home = root.clamp(min=s.floor) * (self.home * s.scale)
        return torch.where(away, -self.home * root - s.offset, at_home)

    def is_at_floor(self, d: Tensor) -> Tensor:
        return torch.zeros_like(d, dtype=torch.bool)

    def reach(self, up: bool) -> Reach:
        s = self.state
        factor, rate = _growth(s.lambda1, 0, 1, 0) if up else _growth(s.lambda1, 1, 2, 0)
        end = s.high + s.offset if up else -(s.low + s.offset)  # negative if 0 lies ahead
        size = end.abs()
        crossing, before = size + (factor - size) / (1 + size), factor.clamp(max=size)
        towards_zero = torch.where(factor > size, crossing, (1 + size) * (before / (1 + before)))
        distance = torch.where(end < 0, towards_zero, (1 + size) * factor)
        distance = torch.where(factor == torch.finfo(end.dtype).max, factor, distance)
        return Reach(distance, 1 + (end + distance).abs(), rate)


Curve = BoxCoxCurve | YeoJohnsonCurve
