"""The Box-Cox transform."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._support.arithmetic import exact_sum, expm1_ratio, finite_or_zero, series
from .._support.checks import compute_dtype
from .._support.curves import at_compute_dtype, register_curve, result_dtype
from .._support.numbers import as_parameter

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
    return call(_OP, self, lambda1, lambda2, eps)


def call(op: Any, self: Tensor, lambda1: Any, lambda2: Any, eps: float | None) -> Tensor:
    lambda1, lambda2 = as_parameter(lambda1), as_parameter(lambda2)
    if eps == DEFAULT_EPS:  # a keyword costs a quarter of a small call
        return op(self, lambda1, lambda2)
    return op(self, lambda1, lambda2, eps=eps)


def batch_box_cox(data: Tensor, lambda1: Tensor | float, lambda2: Tensor | float) -> Tensor:
    """`box_cox` with Caffe2's signature.

    `data` is `[N, ...]`. Each lambda is a number, or has one element for each element of a row,
    in any shape.
    """
    row = data.shape[1:]
    lambdas = [
        value
        if isinstance(value, Tensor)
        else as_parameter(value).to(compute_dtype(result_dtype(data))).to(data.device).expand(row)
        for value in (lambda1, lambda2)
    ]
    return torch.ops.myops.batch_box_cox.default(data, *lambdas)


def check_eps(op: str, eps: float | None = DEFAULT_EPS) -> None:
    if eps is not None and not eps >= 0:
        raise RuntimeError(f"{op}: eps must be None or at least 0, got {eps:g}")


def operands(self: Tensor, lambda1: Tensor, lambda2: Tensor | None) -> list[Tensor]:
    shift = self.new_full((), 0.0, dtype=torch.float32) if lambda2 is None else lambda2
    return at_compute_dtype(self, lambda1, shift)


class _Base:
    """t = max(x + shift, eps), as a float and the logarithm of what that falls short by."""

    def __init__(self, x: Tensor, shift: Tensor, eps: float | None) -> None:
        scale = torch.where(x + shift == math.inf, 0.5, x.new_full((), 1.0, dtype=x.dtype))
        t, error = exact_sum(x * scale, shift * scale)
        floor = -math.inf if eps is None else eps
        self.clamped = floor - t > error
        t = torch.where(self.clamped, floor, t)
        self.t = torch.where(t < 0, math.nan, t.abs())  # pow takes negatives, and minds a -0
        self.error = torch.where(self.clamped, 0.0, finite_or_zero(error / t) - scale.log())
        self.log = self.t.log() + self.error

    def exponent(self, power: Tensor) -> Tensor:
        return torch.where(power == 0, 0.0, power * self.log)

    def pow(self, power: Tensor) -> Tensor:
        # exp(power * log) would multiply the logarithm's rounding error by the exponent.
        return self.t.pow(power) * (power * self.error).exp()


def _definition(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None, eps: float | None = DEFAULT_EPS
) -> Tensor:
    x, lambda1, shift = operands(self, lambda1, lambda2)
    base = _Base(x, shift, eps)
    z, root = base.exponent(lambda1), base.pow(lambda1 * 0.5)
    # Dividing between the two roots keeps t^lambda from overflowing before the result does.
    far = root * (root / lambda1) - 1 / lambda1
    return torch.where(z.abs() < 0.5, base.log * expm1_ratio(z), far)


def _partials(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    x, lambda1, shift = operands(self, lambda1, lambda2)
    base = _Base(x, shift, eps)
    by_x = torch.where(base.t.isnan(), math.nan, base.pow((lambda1 - 1) * 0.5).square())
    by_x = torch.where(base.clamped, 0.0, by_x)
    z, root = base.exponent(lambda1), base.pow(lambda1 * 0.5) / lambda1
    near = base.log.square() * series(z, lambda k: (k + 1) / math.factorial(k + 2), 1)
    far = root * (z.clamp(min=-1e4) - 1) * root + lambda1.reciprocal().square()
    return by_x, torch.where(z.abs() < 1, near, far), by_x


register_curve("box_cox", _definition, _partials, partial(check_eps, "box_cox"))
