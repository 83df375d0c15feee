"""The first step of a layer: from each feature's state to the pieces of its curve.

A curve has a middle, which is the standardized power transform, and a logarithmic tail on either
side. A knot is the input at which the middle hands over to a tail. Inputs are given as
d = x - offset.

This is csrc/math/layer_pieces.h in torch operations, function for function. docs/numerics.md
explains the rules.
"""

import math
from typing import NamedTuple

from torch import Tensor

from ..._registry.arithmetic import sign_where
from ..kind import Kind
from .dual import Number, at_least, at_most, value_of, where
from .formulas import box_cox, exp_less, greatest_exponent, inv_box_cox, log_of_sum

# A knot stands no further out than where |output| reaches span + GREATEST_OUTPUT.
GREATEST_OUTPUT = 1000.0
# A tail's logarithm is below 1455 even in float64, so at this height the output fits float16.
GREATEST_HEIGHT = 32.0
# With a gap (see `tail`) of at least this, t at Box-Cox's lower knot is at least 2^(-1 / 1.25) =
# 0.57 times its least fitted value, and so clear of the floor.
LEAST_LOWER_GAP = 1.25

BELOW, ABOVE = -1, 1


class State(NamedTuple):
    """The entries of a `Scaler` that shape the curve."""

    lambda1: Number
    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor


class Piece(NamedTuple):
    """y = level + gain * box_cox(max((d - origin) / scale, floor), power, shift)"""

    origin: Tensor
    scale: Tensor
    shift: Tensor
    power: Number
    gain: Number
    level: Number


def either(mask: Tensor, a: Piece, b: Piece) -> Piece:
    return Piece._make(where(mask, *pair) for pair in zip(a, b, strict=True))


class Middle(NamedTuple):
    """The curve between the knots: one piece for a negative x, and one for the rest."""

    negative: Piece
    positive: Piece
    floor: Tensor
    zero: Tensor  # d where the pieces meet
    zero_level: Tensor  # y there

    def at(self, d: Number) -> Number:
        p = self._piece(d, self.zero)
        s = at_least((d - p.origin) / p.scale, self.floor)
        return p.level + p.gain * box_cox(s, p.power, p.shift)

    def root(self, y: Number) -> Number:
        """The d at which the output is y. It is infinite if the curve flattens out before that."""
        p = self._piece(y, self.zero_level)
        s = inv_box_cox((y - p.level) / p.gain, p.power, p.shift)
        return p.origin + p.scale * at_least(s, self.floor)

    def _piece(self, number: Number, split: Tensor) -> Piece:
        if self.negative is self.positive:
            return self.positive
        return either(value_of(number) < split, self.negative, self.positive)


def box_cox_middle(s: State) -> Middle:
    """Box-Cox has the same piece on both sides of 0."""
    gain, zero = 1 / s.std, s.offset * 0
    piece = Piece(zero, s.scale, s.lambda2, s.lambda1, gain, -s.mean * gain)
    return Middle(piece, piece, s.floor, zero, zero)


def yeo_johnson_middle(s: State) -> Middle:
    """Yeo-Johnson, measured from an anchor among the data so that float32 keeps the digits.

    With t0 = 1 + |anchor|, the curve is (yeo_johnson(x) - yeo_johnson(anchor)) / t0^power. The
    piece on the anchor's side of 0, `near`, is then Box-Cox of (1 + |x|) / t0. The piece on the
    other side, `far`, joins it at x = 0. lambda2 has the anchor's sign.
    """
    anchor_is_negative = s.lambda2 < 0
    side = sign_where(anchor_is_negative, s.scale.dtype)
    power = where(anchor_is_negative, 2 - s.lambda1, s.lambda1)
    other_power = where(anchor_is_negative, s.lambda1, 2 - s.lambda1)
    gain, level = side / s.std, -s.mean / s.std
    near = Piece(side * 0, side * s.scale, s.lambda2.abs(), power, gain, level)

    anchor = where(s.offset == 0, s.scale - 1, s.offset.abs())  # its distance from 0
    log_t0 = value_of(log_of_sum(anchor, 1.0))
    # Autograd would turn an overflow of t0^-power into NaN, so the exponent is limited. That
    # changes the curve only far beyond the knots.
    limit = 0.7 * greatest_exponent(anchor)
    to_zero = at_most(-power, limit / log_t0.clamp(min=1e-30))
    shrinkage = at_least(to_zero * log_t0, -limit).exp()  # t0^-power
    zero_level = level - gain * box_cox(anchor, to_zero, 1.0)
    far = Piece(-s.offset, -side, side * side, other_power, -gain * shrinkage, zero_level)
    negative, positive = (
        either(anchor_is_negative, near, far),
        either(anchor_is_negative, far, near),
    )
    return Middle(negative, positive, s.floor, -s.offset, value_of(zero_level))


class Tail(NamedTuple):
    """Beyond its knot, y = level + side * height * log(1 + |d - knot| / width)."""

    knot: Number
    level: Number
    width: Number


def last_input(s: State, greatest: float) -> Tensor:
    """Up to this d, the quotient d / scale does not overflow."""
    return (s.scale * 0.999).clamp(max=1.0) * greatest


def tail(kind: Kind, side: int, s: State, middle: Middle, greatest: float) -> Tail:
    """Place the tail on one side, with its knot log(2) / gap beyond the data in v = log t.

    The gap is lambda's distance from the lambdas that need no tail. A power from 0 to 1 needs none,
    since it neither levels off nor grows faster than a line. That is a lambda in [0, 1] above, and
    in [1, 2] below for Yeo-Johnson. Box-Cox always has a lower knot, because t must stay positive.

    `greatest` is the greatest float of the dtype in which the elements are computed.
    """
    extent = s.high - s.low
    end, far_end = (s.high, s.low) if side == ABOVE else (s.low, s.high)

    if side == ABOVE:
        gap = at_least(-s.lambda1, s.lambda1 - 1)
    elif kind is Kind.BOX_COX:
        gap = at_least(at_least(s.lambda1 - 1, 1 - s.lambda1), LEAST_LOWER_GAP)
    else:
        gap = at_least(1 - s.lambda1, s.lambda1 - 2)
    # A step this long passes every float, so it stands for no knot at all.
    longest_step = 2 * math.log(greatest)
    step = side * math.log(2) / at_least(gap, math.log(2) / longest_step)

    if kind is Kind.BOX_COX:
        knot = end + (end + s.lambda2 * s.scale) * exp_less(step, 1.0)
        knot = at_least(knot, s.low - extent * 0.25)
    else:
        x = end + s.offset
        x_sign = sign_where(x < 0, x.dtype)
        v = x_sign * log_of_sum(x_sign * x, 1.0) + step
        v_sign = sign_where(value_of(v) < 0, x.dtype)
        knot = v_sign * exp_less(v_sign * v, 1.0) - s.offset

    capped = middle.root(side * (s.span + GREATEST_OUTPUT))
    knot = side * at_most(at_most(side * knot, last_input(s, greatest)), side * capped)
    width = at_least(side * (knot * 0.25 - far_end * 0.25), extent * 0.25)
    return Tail(knot, middle.at(knot), width)


class Pieces(NamedTuple):
    middle: Middle
    below: Tail
    above: Tail
    height: Tensor


def pieces_of(kind: Kind, s: State, greatest: float) -> Pieces:
    middle = box_cox_middle(s) if kind is Kind.BOX_COX else yeo_johnson_middle(s)
    below, above = (tail(kind, side, s, middle, greatest) for side in (BELOW, ABOVE))
    return Pieces(middle, below, above, (s.span * 0.25).clamp(max=GREATEST_HEIGHT))
