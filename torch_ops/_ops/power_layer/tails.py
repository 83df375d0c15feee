"""A standardized curve with its tails, as csrc/math/layer.h has it, in differentiable operations.

The knots are worked out once for each feature, so an exporter folds them into constants.
"""

import math

import torch
from torch import Tensor

from .curves import Curve, Power, exact_power

GREATEST_OUTPUT, GREATEST_HEIGHT = 1000.0, 32.0


class _Knot:
    """A feature without tails has one too, at the end of the format."""

    def __init__(self, curve: Curve, up: bool) -> None:
        s, self.sign = curve.state, 1 if up else -1
        greatest, end = torch.finfo(s.scale.dtype).max, s.high if up else s.low
        last = (s.scale * 0.999).clamp(max=1.0) * greatest  # up to here, d / scale fits
        distance, lever, rate = curve.reach(up)
        reached = self.sign * end + distance
        cap = self.sign * (s.span + GREATEST_OUTPUT)
        capped_at = self.sign * curve.inverse(cap * s.std + s.mean, greatest)

        self.capped = capped_at < reached.clamp(max=last)
        self.on_curve = self.sign * torch.where(self.capped, capped_at, reached.clamp(max=last))
        self.lever, self.rate = lever.clamp(max=greatest), torch.where(reached < last, rate, 0.0)
        y = (curve.value(self.on_curve, exact_power) - s.mean) / s.std
        self.margin = self.sign * (self.on_curve - end)
        width = self.margin.clamp(min=0.0) * 0.25 + (s.high * 0.25 - s.low * 0.25)

        self.d = torch.where(s.span > 0, self.on_curve, self.sign * last)
        self.y = torch.where(s.span > 0, torch.where(self.capped, cap, y), 0.0)
        self.width = torch.where(s.span > 0, width.clamp(max=greatest), 1.0)


class Layer:
    """Maps d = x - offset to the output."""

    def __init__(self, curve: Curve, tails: bool) -> None:
        self.curve, self.state = curve, curve.state
        self.knots = [_Knot(curve, up) for up in (False, True)] if tails else []
        self.height = (self.state.span * 0.25).clamp(0.0, GREATEST_HEIGHT)
        self.greatest = torch.finfo(self.height.dtype).max

    def _within_knots(self, d: Tensor) -> Tensor:
        if not self.knots:
            last = (self.state.scale * 0.999).clamp(max=1.0) * self.greatest
            return d.clamp(-last, last)
        return d.clamp(self.knots[0].d, self.knots[1].d)

    def forward(self, d: Tensor, power: Power) -> Tensor:
        y = (self.curve.value(self._within_knots(d), power) - self.state.mean) / self.state.std
        if not self.knots:
            return y
        # One logarithm serves both tails. Under the roots nothing overflows, and between the knots
        # the ratio is exactly 1.
        (low, high), d = self.knots, d.clamp(-self.greatest, self.greatest)
        above = (d - (high.d - high.width)).clamp(min=high.width).sqrt()
        below = ((low.d + low.width) - d).clamp(min=low.width).sqrt()
        ratio = above / below / (high.width.sqrt() / low.width.sqrt())
        return y + ratio.log() * (2 * self.height)

    def inverse(self, y: Tensor) -> Tensor:
        s = self.state
        if not self.knots:
            return self.curve.inverse(y * s.std + s.mean)
        has_tails = s.span > 0
        cap = torch.where(has_tails, s.span + GREATEST_OUTPUT, math.inf)
        bare = self.curve.inverse(y.clamp(-cap, cap) * s.std + s.mean)
        d = self._within_knots(bare)
        for knot in self.knots:
            rise = (knot.sign * (y - knot.y)).clamp(min=0.0) / torch.where(
                has_tails, self.height, 1.0
            )
            # width * (e^rise - 1), where e^rise alone may overflow
            half = (rise * 0.5).clamp(max=math.log(self.greatest) - 1)
            excess = (knot.width * half.exp()).clamp(max=self.greatest) * half.exp() + knot.width
            d = d + knot.sign * excess.clamp(max=self.greatest) * half.tanh()
        return torch.where(has_tails, d, bare)

    def slopes(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """The output's derivatives by d and by lambda."""
        by_d, by_lambda = self._slopes_on_curve(self._within_knots(d))
        for knot in self.knots:
            knot_by_d, knot_by_lambda = self._slopes_on_curve(knot.on_curve)
            # The knot moves outwards by lever * rate. A capped one does so that its output stays.
            lever = torch.where(
                knot.capped, 1 / torch.where(knot.capped, knot_by_d, 1.0), knot.lever
            )
            rate = torch.where(knot.capped, -knot.sign * knot_by_lambda, knot.rate)
            excess = (knot.sign * (d - knot.d)).clamp(0.0, self.greatest)
            far, widening = excess * 0.5 + knot.width * 0.5, 0.25 * (knot.margin > 0).to(d.dtype)
            lever = torch.where(rate == 0, 0.0, lever)
            of_log = (widening - 1) * 0.5 * (lever / far) - widening * (lever / knot.width)
            outwards = rate * (self.height * of_log + knot_by_d * lever)
            in_tail = (excess > 0) & (self.state.span > 0)
            by_d = torch.where(in_tail, self.height * 0.5 / far, by_d)
            by_lambda = torch.where(in_tail, knot_by_lambda + knot.sign * outwards, by_lambda)
        return by_d, by_lambda

    def _slopes_on_curve(self, d: Tensor) -> tuple[Tensor, Tensor]:
        by_d, by_lambda = self.curve.slopes(d)
        return by_d / self.state.std, by_lambda / self.state.std
