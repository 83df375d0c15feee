"""The Box-Cox transform."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._support import symbolic
from .._support.arithmetic import finite_or_zero, series, two_sum
from .._support.curves import at_compute_dtype, compute_dtype, register_curve, result_dtype
from .._support.numbers import as_parameter, plain

DEFAULT_EPS = 1e-6

_OP = torch.ops.myops.box_cox.default


def box_cox(
    self: Tensor,
    lambda1: Tensor | float,
    lambda2: Tensor | float | None = None,
    *,
    eps: float | None = DEFAULT_EPS,
) -> Tensor:
    """`(t**lambda1 - 1) / lambda1`, or `log(t)` at 0, with `t = max(self + lambda2, eps)`.

    The lambdas broadcast to `self`, whose shape and dtype the result has. It is within 4 ULP for
    every `lambda1`, and differentiable through 0. `eps=None` turns the clamp off, as in SciPy.
    """
    return call(box_cox, _OP, self, lambda1, lambda2, eps)


def call(function: Any, op: Any, self: Tensor, lambda1: Any, lambda2: Any, eps: Any) -> Tensor:
    if symbolic.has_proxy(lambda1, lambda2, eps):
        return symbolic.record(function, self, lambda1, lambda2, eps=eps)
    lambda1, lambda2 = as_parameter(lambda1), as_parameter(lambda2)
    if type(eps) is float and eps == DEFAULT_EPS:  # a keyword costs a quarter of a small call
        return op(self, lambda1, lambda2)
    return op(self, lambda1, lambda2, eps=plain(eps))


def batch_box_cox(data: Tensor, lambda1: Tensor | float, lambda2: Tensor | float) -> Tensor:
    """`box_cox` with Caffe2's signature.

    `data` is `[N, ...]`. Each lambda is a number, or has one element for each element of a row,
    in any shape.
    """
    if symbolic.has_proxy(data, lambda1, lambda2):
        return symbolic.record(batch_box_cox, data, lambda1, lambda2)
    row = data.shape[1:]
    lambdas = [
        value if isinstance(value, Tensor) else _on_device(value, data).expand(row)
        for value in (lambda1, lambda2)
    ]
    return torch.ops.myops.batch_box_cox.default(data, *lambdas)


def _on_device(number: float, data: Tensor) -> Tensor:
    dtype = compute_dtype(data, result_dtype(data))
    return data.new_ones((), dtype=dtype) * as_parameter(number).to(dtype)


def check_eps(op: str, eps: float | None = DEFAULT_EPS) -> None:
    if eps is not None and not eps >= 0:
        raise RuntimeError(f"{op}: eps must be None or at least 0, got {eps:g}")


class _Base:
    """t = max(self + lambda2, eps), as a float and the logarithm of what that falls short by."""

    def __init__(self, self_: Tensor, lambda2: Tensor | None, eps: float | None) -> None:
        floor = -math.inf if eps is None else eps
        self.rest: Tensor | None = None
        if lambda2 is None:
            (x,) = at_compute_dtype(self_)
            self.t, self.clamped = x if eps is None else x.clamp(min=eps), lambda: x < floor
            self.log = self.t.log()
            return
        x, shift = at_compute_dtype(self_, lambda2)
        # Only a huge shift makes the sum overflow, and beside one nothing is lost by halving.
        scale = 1 - 0.5 * (shift > math.sqrt(torch.finfo(x.dtype).max)).to(x.dtype)
        total, error = two_sum(x * scale, shift * scale)
        least = floor * scale
        self.t, self.clamped = total.clamp(min=least), lambda: least - total > error.nan_to_num()
        # The second clamp is that of the exact sum.
        error = (error * (total >= least).to(x.dtype)).clamp(min=least - self.t)
        self.rest = finite_or_zero(error / self.t) - scale.log()
        self.log = self.t.log() + self.rest

    def pow(self, power: Tensor) -> Tensor:
        """exp(power * log) would multiply the logarithm's rounding error by the exponent."""
        if self.rest is None:
            return self.t.pow(power)
        # At a huge power the factors pull apart. In halves, neither overflows before the result.
        half, reach = power * 0.5, 0.9 * math.log(torch.finfo(power.dtype).max)
        root = self.t.pow(half) * (half * self.rest).clamp(-reach, reach).exp()
        return root * root


def _definition(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None, eps: float | None = DEFAULT_EPS
) -> Tensor:
    base = _Base(self, lambda2, eps)
    lambda1 = lambda1.to(base.t.dtype)
    half, inverse = lambda1 * 0.5, 1 / lambda1
    z, root = base.log * half, base.pow(half)
    # t^lambda - 1 = tanh(z) (t^lambda + 1). Dividing between the two roots keeps t^lambda from
    # overflowing before the result does.
    result = z.tanh() * (root * (root * inverse) + inverse)
    # The logarithm stands for a tiny z, and for the NaN of 0 times an infinity.
    return torch.where(z.abs() > torch.finfo(z.dtype).eps, result, base.log + (half - half))


def _partials(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    base = _Base(self, lambda2, eps)
    lambda1 = lambda1.to(base.t.dtype)
    by_x = torch.where(base.log.isnan(), math.nan, base.pow((lambda1 - 1) * 0.5).square())
    by_x = torch.where(base.clamped(), 0.0, by_x)
    z, root = torch.where(lambda1 == 0, 0.0, lambda1 * base.log), base.pow(lambda1 * 0.5) / lambda1
    near = base.log.square() * series(z, lambda k: (k + 1) / math.factorial(k + 2), 1)
    # Where z is -inf the root is 0, and the product must be too.
    far = root * (z.clamp(min=torch.finfo(z.dtype).min) - 1) * root + lambda1.reciprocal().square()
    return by_x, torch.where(z.abs() < 1, near, far), by_x


register_curve("box_cox", _definition, _partials, check_keywords=partial(check_eps, "box_cox"))
