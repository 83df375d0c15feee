"""The second step of a layer, as in csrc/math/layer.h: each element evaluates its piece."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..._registry.arithmetic import expm1
from ..kind import Kind
from .dual import Number, at_least, at_most, positive_part, value_of, where, within
from .formulas import exp_less, greatest_exponent, log_of_sum
from .pieces import ABOVE, BELOW, Middle, Piece, State, Tail, last_input, pieces_of

MiddleFormula = Callable[[Middle, Number], Number]
"""`Middle.at` or `middle_for_inference`."""


def middle_for_inference(middle: Middle, d: Number) -> Number:
    """`Middle.at` in fewer operations, for an ONNX graph that will not be differentiated."""
    tiny = torch.finfo(d.dtype).eps ** 2
    negative, positive = (
        piece._replace(power=where(value_of(piece.power).abs() < tiny, tiny, piece.power))
        for piece in (middle.negative, middle.positive)
    )
    if middle.negative is middle.positive:  # This is Box-Cox, whose origin is 0.
        p = positive
    else:
        # The constants are finite, so this picks them exactly. A Where would be slower.
        is_negative = (value_of(d) < middle.zero).to(d.dtype)
        is_positive = 1 - is_negative
        pairs = zip(negative, positive, strict=True)
        p = Piece._make(a * is_negative + b * is_positive for a, b in pairs)
        d = d - p.origin
    log = log_of_sum(at_least(d / p.scale, middle.floor), p.shift)
    return p.level + p.gain * (expm1(value_of(log * p.power)) / p.power)


class Curves:
    """Every feature's whole curve, with its constants in the dtype of the elements.

    Args:
        kind: The transform.
        state: The state, in the dtype in which the constants are worked out.
        has_tails: A mask of the features that have tails.
        greatest: The greatest float of the dtype in which the kernel would compute the elements.
        dtype: The dtype of the elements.
    """

    def __init__(
        self, kind: Kind, state: State, has_tails: Tensor, greatest: float, dtype: torch.dtype
    ) -> None:
        self._has_tails, self._dtype, self._greatest = has_tails, dtype, greatest
        middle, below, above, height = pieces_of(kind, state, greatest)
        # An input of exactly 0 takes the piece on the anchor's side, as it did in the fit.
        info = torch.finfo(dtype)
        just_above = middle.zero + (middle.zero.abs() * info.eps).clamp(min=info.tiny)
        split = torch.where(state.lambda2 < 0, just_above, middle.zero)
        self._middle = self._narrowed_middle(middle._replace(zero=split))
        self._last = last_input(state, greatest)
        self._below, self._above = self._tail(below, BELOW), self._tail(above, ABOVE)
        self._height = torch.where(has_tails, height, 0.0).to(dtype)
        # The unit is at most 1 and at most either tail's width, as `_tail_log` needs.
        quarter = (state.high - state.low) * 0.25
        self._unit = torch.where(has_tails, quarter.clamp(max=1.0), 1.0)

    def output(self, d: Number, middle_at: MiddleFormula) -> Number:
        """The output for the input d = x - offset."""
        d = within(d, self._greatest)
        knots = [self._narrowed(tail.knot) for tail in (self._below, self._above)]
        inside = at_most(at_least(d, knots[0]), knots[1])
        y = middle_at(self._middle, inside)
        above = self._tail_log(d - knots[1], self._above)
        below = self._tail_log(knots[0] - d, self._below)
        return y + self._height * (above - below)

    def root(self, y: Number) -> Number:
        """The d whose output is y."""
        lowest, highest = self._narrowed(self._below.level), self._narrowed(self._above.level)
        inside = at_most(at_least(y, lowest), highest)
        knots = [self._narrowed(tail.knot) for tail in (self._below, self._above)]
        d = self._middle.root(inside)
        d = where(self._has_tails, at_most(at_least(d, knots[0]), knots[1]), d)

        is_below, is_above = value_of(y) < value_of(lowest), value_of(y) > value_of(highest)
        rise = where(is_above, y - inside, inside - y)
        rise = rise / torch.where(self._has_tails, self._height, 1.0)
        width = where(is_above, *(self._narrowed(t.width) for t in (self._above, self._below)))
        # The excess is width * (e^rise - 1), where e^rise alone may overflow.
        half = exp_less(at_most(rise * 0.5, greatest_exponent(rise) - 1), 1.0)
        excess = at_most(at_most(width * half, self._greatest) * (half + 2), self._greatest)
        return where(is_above, knots[1] + excess, where(is_below, knots[0] - excess, d))

    def _tail_log(self, excess: Number, tail: Tail) -> Number:
        """log(1 + max(excess, 0) / width) + log(unit), for an input `excess` past the knot.

        Since unit <= width, the product excess * (unit / width) cannot overflow. The term log(unit)
        cancels when `output` subtracts one tail from the other.
        """
        slope = self._narrowed(self._unit / tail.width)
        return (positive_part(excess) * slope + self._unit.to(self._dtype)).log()

    def _tail(self, tail: Tail, side: int) -> Tail:
        """A feature without tails gets a knot at the end of the format, which no element passes."""
        return Tail(
            where(self._has_tails, tail.knot, side * self._last),
            where(self._has_tails, tail.level, side * math.inf),
            where(self._has_tails, tail.width, 1.0),
        )

    def _narrowed(self, constant: Number) -> Number:
        """The constant in the dtype of the elements, clamped so that it stays finite."""
        return within(constant, self._greatest).to(self._dtype)

    def _narrowed_middle(self, middle: Middle) -> Middle:
        positive = Piece._make(map(self._narrowed, middle.positive))
        has_one_piece = middle.negative is middle.positive
        negative = positive if has_one_piece else Piece._make(map(self._narrowed, middle.negative))
        rest = (middle.floor, middle.zero, middle.zero_level)
        return Middle(negative, positive, *(value_of(self._narrowed(tensor)) for tensor in rest))
