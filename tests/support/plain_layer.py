"""The layers as docs/numerics.md describes them, one number at a time, in mpmath."""

import exact
import mpmath
from mpmath import mpf

from torch_ops._power.layer.state import ENTRIES, Tails


def signed_log(x):
    return mpmath.sign(x) * mpmath.log1p(abs(x))


def signed_exp(v):
    return mpmath.sign(v) * mpmath.expm1(abs(v))


class PlainLayer:
    def __init__(self, entries, is_yeo_johnson, tails=Tails.LOGARITHMIC, cuts_at_zero=True):
        self.__dict__ |= {name: mpf(value) for name, value in zip(ENTRIES, entries, strict=True)}
        self.is_yeo_johnson = is_yeo_johnson
        self.is_tangent = tails == Tails.TANGENT
        self.has_tails = self.has_tails and tails != Tails.NONE
        self.nonnegative = self.nonnegative and cuts_at_zero
        if tails == Tails.FLAT and not self.is_clipped:
            self.low_knot, self.high_knot, self.is_clipped = self.low, self.high, True
        self.height = 0 if self.is_clipped else 32 if self.is_tangent else min(self.span / 4, 32)
        self.saturation = self.span + 10000 if self.has_tails else mpmath.inf
        power = 2 - self.lambda1 if self.anchor < 0 else self.lambda1
        self.factor = (1 + abs(self.anchor)) ** power

    def curve(self, x):
        k = self.lambda1
        if self.is_yeo_johnson:
            f = (exact.yeo_johnson(x, k) - exact.yeo_johnson(self.anchor, k)) / self.factor
        else:
            f = exact.box_cox(max((mpf(x) - self.offset) / self.scale, self.floor), k, self.lambda2)
        return max(-self.saturation, min((f - self.mean) / self.std, self.saturation))

    def root(self, y):
        f, k = mpf(y) * self.std + self.mean, self.lambda1
        if self.is_yeo_johnson:
            return exact.inv_yeo_johnson(f * self.factor + exact.yeo_johnson(self.anchor, k), k)
        if 1 + k * f <= 0:
            return mpmath.inf if k < 0 else self.floor * self.scale + self.offset
        return max(exact.inv_box_cox(f, k, self.lambda2), self.floor) * self.scale + self.offset

    def ends(self, side):
        """The data's end on that side, and its other end."""
        return (self.high + self.offset, self.low + self.offset)[::side]

    def unlimited_knot(self, side):
        """Where the rules put a knot, before the limit of one range."""
        end, far = self.ends(side)
        harmless = (0, 1) if side > 0 else (1, 2) if self.is_yeo_johnson else (1, 1)
        gap = max(harmless[0] - self.lambda1, self.lambda1 - harmless[1], 0)
        gap = gap if side > 0 or self.is_yeo_johnson else max(gap, 1.25)
        step = side * min(mpmath.ln2 / max(gap, 1e-9), 1000)
        if self.is_yeo_johnson:
            x = signed_exp(signed_log(end) + step)
        else:
            zero = self.offset - self.lambda2 * self.scale
            x = max(zero + (end - zero) * mpmath.exp(step), end - abs(far - end) / 4)
        return side * min(side * x, side * self.root(side * (1000 + self.span)))

    def tails(self):
        """Each tail's side, its knot, the output there, and its width."""
        knots = (-1, self.low_knot + self.offset), (1, self.high_knot + self.offset)
        for side, x in knots if self.has_tails else ():
            width = max(side * (x - self.ends(side)[1]), self.high - self.low) / 4
            if self.is_tangent:
                step = mpf(10) ** -9
                width = 32 * 2 * step / (self.curve(x + step) - self.curve(x - step))
            yield side, x, self.curve(x), width

    def forward(self, x):
        for side, at, y, width in self.tails():
            if side * (x - at) > 0:
                return y + side * self.height * mpmath.log1p(abs(x - at) / width)
        return self.curve(x)

    def inverse(self, y):
        x = self.root(y)
        for side, at, knot_y, width in self.tails():
            if side * (y - knot_y) > 0:
                x = at + side * width * mpmath.expm1(abs(y - knot_y) / (self.height or mpmath.inf))
        return max(x, 0) if self.has_tails and self.nonnegative else x
