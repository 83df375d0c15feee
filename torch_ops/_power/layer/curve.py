"""A layer's curve in torch operations. csrc/power/layer/table.h defines the terms.

The constants follow kernels/table.cpp there, and the elements kernels/curve.h. Off the CPU each
operation is a kernel launch, so a constant is computed only if it is used. Inputs are
given as d = x - offset.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .formulas import (
    clamped,
    exp_less,
    exprel,
    exprel_slope,
    greatest_exponent,
    log_of_power,
    log_of_sum,
)
from .state import Kind, State, Tails

# The middle saturates this far beyond the span. With at most this height, outputs then fit float16.
_HEADROOM, _GREATEST_HEIGHT = 10000.0, 32.0
# The std and the span of a constant column, whose range is widened by that much of its scale.
_CONSTANT_SPREAD, _CONSTANT_SPAN = 0.25, 8.0


class Piece(NamedTuple):
    """y = level + gain * box_cox(max(d / scale, floor), power, shift)"""

    scale: Tensor
    shift: Tensor
    power: Tensor
    gain: Tensor
    level: Tensor


class Point(NamedTuple):
    """The steps by which the middle reaches its output at some inputs."""

    is_far: Tensor | None  # where Yeo-Johnson's far piece serves
    piece: Piece
    scaled: Tensor
    log: Tensor
    exponent: Tensor
    exprel: Tensor
    box_cox: Tensor
    unsaturated: Tensor

    def slope(self) -> Tensor:
        exponent = (self.exponent - self.log).clamp(max=greatest_exponent(self.log))
        return self.piece.gain * exponent.exp() / self.piece.scale


def with_its_tails(s: State) -> State:
    """The state as a fit with the tails that it asks for would have left it."""
    if s.tails == Tails.NONE:
        return s._replace(has_tails=torch.zeros_like(s.has_tails))
    if s.tails != Tails.FLAT:
        return s
    # A state that has not been fitted has no range.
    lacks_ends = (s.is_clipped == 0) & (s.low < s.high)
    is_constant = (s.std == _CONSTANT_SPREAD) & (s.span == _CONSTANT_SPAN)
    padding = torch.where(is_constant, s.scale * _CONSTANT_SPREAD, 0.0)
    return s._replace(
        low_knot=torch.where(lacks_ends, s.low + padding, s.low_knot),
        high_knot=torch.where(lacks_ends, s.high - padding, s.high_knot),
        has_tails=s.has_tails.masked_fill(lacks_ends, 1),
        is_clipped=torch.ones_like(s.is_clipped),
    )


class Curve:
    """Every feature's curve, from a state whose tensors have the dtype of the elements."""

    def __init__(self, state: State, exprel: Callable[[Tensor], Tensor] = exprel) -> None:
        self.state = s = with_its_tails(state)
        self._exprel = exprel
        self.greatest = torch.finfo(s.offset.dtype).max
        # A feature without tails gets knots where d / scale is about to overflow.
        self.lacks_tails = s.has_tails <= 0
        last = s.scale.clamp(max=1.0) * (0.999 * self.greatest)
        self.low_knot = torch.where(self.lacks_tails, -last, s.low_knot)
        self.high_knot = torch.where(self.lacks_tails, last, s.high_knot)
        self.saturation = (s.span + _HEADROOM).masked_fill(self.lacks_tails, math.inf)
        is_flat = s.is_clipped.logical_or(self.lacks_tails)
        if s.tails == Tails.TANGENT:
            height = torch.full_like(s.span, _GREATEST_HEIGHT)
        else:
            height = (s.span * 0.25).clamp(max=_GREATEST_HEIGHT)
        self.height = height.masked_fill(is_flat, 0)

        level = -s.mean / s.std
        self.far: Piece | None = None
        if s.kind == Kind.BOX_COX:
            self.near = Piece(s.scale, s.lambda2, s.lambda1, s.std.reciprocal(), level)
        else:
            self.near, self.far = self._yeo_johnson_pieces(level)

    def _yeo_johnson_pieces(self, level: Tensor) -> tuple[Piece, Piece]:
        """With t0 = 1 + |anchor|, the curve is (yeo_johnson(x) - yeo_johnson(anchor)) / t0^power.

        On the anchor's side of 0 that is Box-Cox of (1 + |x|) / t0, up to its sign. The far piece
        takes x in place of d, and joins the near one at x = 0.
        """
        s, ones = self.state, torch.ones_like(self.state.scale)
        is_mirrored, mirrored = s.anchor < 0, 2 - s.lambda1
        side = ones.masked_fill(is_mirrored, -1)
        power = torch.where(is_mirrored, mirrored, s.lambda1)
        near = Piece(side * s.scale, s.lambda2, power, side / s.std, level)

        self._log_at_zero = -s.anchor.abs().log1p()
        # Autograd would turn an overflow into NaN. The curve saturates long before this limit.
        limit = 0.7 * greatest_exponent(power)
        self._exponent_at_zero = (power * self._log_at_zero).clamp(max=limit)
        self._exprel_at_zero = self._exprel(self._exponent_at_zero)
        level = level.addcmul(near.gain, self._log_at_zero * self._exprel_at_zero)
        gain = -near.gain * self._exponent_at_zero.exp()
        return near, Piece(-side, ones, torch.where(is_mirrored, s.lambda1, mirrored), gain, level)

    def output(self, d: Tensor) -> Tensor:
        inside = clamped(d, self.low_knot, self.high_knot)
        beyond = d - inside
        width = self.width(beyond > 0, inside)
        # This is log(1 + excess / width), where the quotient alone may overflow.
        unit = width.clamp(max=1.0)
        log = unit.addcmul(self._excess(beyond), unit / width).log() - unit.log()
        return self._middle(inside).addcmul(self.height, log * beyond.sign())

    def slopes(self, d: Tensor, wanted: list[bool]) -> list[Tensor | None]:
        """The output's derivatives by the input and by lambda1, where those are wanted."""
        inside = d.clamp(self.low_knot, self.high_knot)
        point = self._point(inside)
        is_saturated = point.unsaturated.abs() > self.saturation
        by_input = by_lambda = None
        if wanted[0]:
            is_flat = is_saturated
            if self.far is None:  # Yeo-Johnson's floor only guards against rounding.
                is_flat = is_flat | (point.scaled < self.state.floor)
            beyond = d - inside
            tail = self.height / (self._excess(beyond) + self.width(beyond > 0, inside))
            by_input = torch.where(beyond == 0, point.slope().masked_fill(is_flat, 0), tail)
        if wanted[1]:
            by_lambda = self._by_lambda(point).masked_fill(is_saturated, 0) * self.state.damping
        return [by_input, by_lambda]

    def root(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The d whose output is y, and a mask of where that does not move with y."""
        lowest = self._middle(self.low_knot).masked_fill(self.lacks_tails, -self.greatest)
        highest = self._middle(self.high_knot).masked_fill(self.lacks_tails, self.greatest)
        inside = clamped(y, lowest, highest)
        is_far = None if self.far is None else (inside - self.far.level) * self.far.scale > 0
        piece = self._piece(is_far)
        f = ((inside - piece.level) / piece.gain).clamp(-self.greatest, self.greatest)
        scaled = exp_less(log_of_power(f, piece.power), piece.shift)
        d = scaled.clamp(min=self.state.floor) * piece.scale
        if is_far is not None:
            d = torch.where(is_far, d - self.state.offset, d)
        d = torch.where(self.lacks_tails, d, clamped(d, self.low_knot, self.high_knot))

        rise = (y - inside).masked_fill(self.lacks_tails, 0)
        knot, is_flat = torch.where(rise > 0, self.high_knot, self.low_knot), self.height == 0
        # The excess is width * (e^z - 1), where e^z alone may overflow.
        z = (rise.abs() / self.height.masked_fill(is_flat, 1)).masked_fill(is_flat, 0)
        half = exp_less((z * 0.5).clamp(max=greatest_exponent(z) - 1), 1.0)
        excess = self._excess(self._excess(self.width(rise > 0, knot) * half) * (half + 2))
        in_middle = rise == 0
        is_fixed = (in_middle & (scaled <= self.state.floor)) | (~in_middle & is_flat)
        return torch.where(in_middle, d, knot + rise.sign() * excess), is_fixed

    def width(self, is_above: Tensor, knot: Tensor) -> Tensor:
        """The width of the tail that begins at this knot."""
        low, high = self.state.low, self.state.high
        if self.state.tails == Tails.TANGENT:
            width = _GREATEST_HEIGHT / self._point(knot).slope()
        else:
            width = (knot - torch.where(is_above, low, high)).abs().clamp(min=high - low) * 0.25
        return width.clamp(torch.finfo(low.dtype).tiny, self.greatest)

    def _excess(self, beyond: Tensor) -> Tensor:
        """An infinite distance counts as the greatest float."""
        return beyond.abs().clamp(max=self.greatest)

    def _piece(self, is_far: Tensor | None) -> Piece:
        if is_far is None or self.far is None:
            return self.near
        return Piece(
            *(torch.where(is_far, *pair) for pair in zip(self.far, self.near, strict=True))
        )

    def _point(self, d: Tensor) -> Point:
        is_far = None
        if self.far is not None:
            x = d + self.state.offset
            is_far = x * self.far.scale > 0
            d = torch.where(is_far, x, d)
        piece = self._piece(is_far)
        scaled = d / piece.scale
        log = log_of_sum(scaled.clamp(min=self.state.floor), piece.shift)
        exponent = (log * piece.power).clamp(max=greatest_exponent(log))
        ratio = self._exprel(exponent)
        box_cox = log * ratio
        y = piece.level.addcmul(piece.gain, box_cox)
        return Point(is_far, piece, scaled, log, exponent, ratio, box_cox, y)

    def _middle(self, d: Tensor) -> Tensor:
        return self._point(d).unsaturated.clamp(-self.saturation, self.saturation)

    def _by_lambda(self, point: Point) -> Tensor:
        """A piece's power rises with lambda exactly where its gain is positive."""
        gain = point.piece.gain.abs()
        by_power = point.log.square() * exprel_slope(point.exponent, point.exprel)
        if point.is_far is None:
            return gain * by_power
        # The far piece's gain and level also vary with lambda.
        slope_at_zero = exprel_slope(self._exponent_at_zero, self._exprel_at_zero)
        level_rate = self._log_at_zero.square() * slope_at_zero / self.state.std
        far = level_rate.addcmul(gain, by_power.addcmul(self._log_at_zero, point.box_cox, value=-1))
        return torch.where(point.is_far, far, gain * by_power)
