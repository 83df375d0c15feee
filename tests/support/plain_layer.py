"""The layers as docs/numerics.md describes them, one number at a time, in mpmath."""

import exact
import mpmath
from mpmath import mpf


def signed_log(x):
    return mpmath.sign(x) * mpmath.log1p(abs(x))


def signed_exp(v):
    return mpmath.sign(v) * mpmath.expm1(abs(v))


class PlainLayer:
    def __init__(self, state, is_yeo_johnson):
        (self.k, self.offset, self.scale, self.shift, self.floor, self.mean, self.std) = state[:7]
        self.low, self.high = (mpf(end) + self.offset for end in state[7:9])
        self.span, self.nonnegative = state[9] * state[10], state[11]
        self.is_yeo_johnson, self.height = is_yeo_johnson, min(self.span / 4, 32)
        self.anchor = mpf(self.offset) or mpmath.sign(self.shift) * (mpf(self.scale) - 1)
        if is_yeo_johnson:
            self.factor = (1 + abs(self.anchor)) ** (self.k if self.shift > 0 else 2 - mpf(self.k))

    def curve(self, x):
        if self.is_yeo_johnson:
            f = (
                exact.yeo_johnson(x, self.k) - exact.yeo_johnson(self.anchor, self.k)
            ) / self.factor
        else:
            f = exact.box_cox(
                max((mpf(x) - self.offset) / self.scale, self.floor), self.k, self.shift
            )
        return (f - self.mean) / self.std

    def root(self, y):
        f = mpf(y) * self.std + self.mean
        if self.is_yeo_johnson:
            return exact.inv_yeo_johnson(
                f * self.factor + exact.yeo_johnson(self.anchor, self.k), self.k
            )
        if 1 + self.k * f <= 0:
            return mpmath.inf if self.k < 0 else self.floor * self.scale + self.offset
        return max(exact.inv_box_cox(f, self.k, self.shift), self.floor) * self.scale + self.offset

    def knot(self, side):
        """Its input, its output and the tail's width."""
        end, far = (self.high, self.low)[::side]
        harmless = (0, 1) if side > 0 else (1, 2) if self.is_yeo_johnson else (1, 1)
        gap = max(harmless[0] - self.k, self.k - harmless[1], 0)
        gap = gap if side > 0 or self.is_yeo_johnson else max(gap, 1.25)
        step = side * min(mpmath.ln2 / max(gap, 1e-9), 1000)
        if self.is_yeo_johnson:
            x = signed_exp(signed_log(end) + step)
        else:
            zero = self.offset - self.shift * self.scale
            x = max(zero + (end - zero) * mpmath.exp(step), end - abs(far - end) / 4)
        x = side * min(side * x, side * self.root(side * (1000 + self.span)))
        return x, self.curve(x), max(abs(x - far), self.high - self.low) / 4

    def forward(self, x):
        for side in (-1, 1) if self.span else ():
            at, y, width = self.knot(side)
            if side * (x - at) > 0:
                return y + side * self.height * mpmath.log1p(abs(x - at) / width)
        return self.curve(x)

    def inverse(self, y):
        x = self.root(y)
        for side in (-1, 1) if self.span else ():
            at, knot_y, width = self.knot(side)
            if side * (y - knot_y) > 0:
                x = at + side * width * mpmath.expm1(abs(y - knot_y) / self.height)
        return max(x, 0) if self.span and self.nonnegative else x
