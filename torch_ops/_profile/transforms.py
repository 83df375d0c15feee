"""The transform of one column at any lambda, in a form that keeps its digits.

The bare transform overflows on large values, and merges narrow ones. The likelihood needs it only
up to an added constant and a known factor, and that leaves room to avoid both.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.box_cox import box_cox


class Scaled(NamedTuple):
    """A transformed column, divided by the geometric mean of the transform's slopes.

    Up to an added constant, that is `values * exp(log_scale + log_factor)`. The `log_factor` does
    not depend on lambda, and the transform holds it.
    """

    values: Tensor
    log_scale: float


class Transform(ABC):
    """A family of transforms of one column.

    Attributes:
        log_factor: the part of the scale that is the same at every lambda. See `Scaled`.
        origin: the lambda at which the transform is least extreme, from which a search starts.
        unit: a change of lambda that alters the column's shape noticeably.
    """

    log_factor: float
    origin: float
    unit: float

    @abstractmethod
    def at(self, lambda1: float) -> Scaled:
        """The column at this lambda."""


class BoxCox(Transform):
    """Box-Cox of `x + shift`, which must be positive."""

    def __init__(self, x: Tensor, shift: float) -> None:
        # Logarithms relative to the median keep the digits of a narrow column.
        median = float(x.median())
        log_median = math.log(median + shift)
        change = (x - median) / (median + shift)
        logs = torch.where(change.abs() < 0.5, change.log1p(), (x + shift).log() - log_median)

        self._logs = logs - logs.mean()
        self._least, self._greatest = float(self._logs.min()), float(self._logs.max())
        self.log_factor = log_median + float(logs.mean())
        self.origin = 0.0
        self.unit = 1 / root_mean_square(self._logs)

    def at(self, lambda1: float) -> Scaled:
        # Relative to the value with the greatest power, no power exceeds 1.
        anchor = self._greatest if lambda1 > 0 else self._least
        return Scaled(_box_cox_of_exp(self._logs - anchor, lambda1), lambda1 * anchor)


class NegativeYeoJohnson(Transform):
    """Yeo-Johnson of a column with no positive value: `-box_cox(-x, 2 - lambda1, 1)`."""

    def __init__(self, x: Tensor) -> None:
        self._mirrored = BoxCox(-x, 1.0)
        self.log_factor = self._mirrored.log_factor
        self.origin = 2.0
        self.unit = self._mirrored.unit

    def at(self, lambda1: float) -> Scaled:
        values, log_scale = self._mirrored.at(2 - lambda1)
        return Scaled(-values, log_scale)


class SignedYeoJohnson(Transform):
    """Yeo-Johnson of a column with both signs. It spans 0, so only overflow needs care."""

    def __init__(self, x: Tensor) -> None:
        self._signs, self._logs = x.sign(), x.abs().log1p()
        signed_logs = self._signs * self._logs
        self._mean_log = float(signed_logs.mean())
        self.log_factor = 0.0
        self.origin = 1.0
        self.unit = 1 / root_mean_square(signed_logs - self._mean_log)

    def at(self, lambda1: float) -> Scaled:
        powers = torch.where(self._signs < 0, 2 - lambda1, torch.full_like(self._logs, lambda1))
        # For a positive z, expm1(z) is exp(z) * -expm1(-z). That splits off all the growth.
        growth = (powers * self._logs).clamp(min=0)
        bounded = _box_cox_of_exp(self._logs, -powers.abs())
        greatest = float(growth.max())
        values = self._signs * bounded * (growth - greatest).exp()
        return Scaled(values, greatest - (lambda1 - 1) * self._mean_log)


def yeo_johnson_of(x: Tensor) -> Transform:
    """The Yeo-Johnson transform of a column of any signs."""
    if x.min() >= 0:
        return BoxCox(x, 1.0)
    return NegativeYeoJohnson(x) if x.max() <= 0 else SignedYeoJohnson(x)


def root_mean_square(values: Tensor) -> float:
    """The root mean square, scaled so that the squares neither overflow nor underflow."""
    largest = float(values.abs().max())
    return largest * math.sqrt((values / largest).square().mean()) if largest else 0.0


def _box_cox_of_exp(logs: Tensor, power: Tensor | float) -> Tensor:
    """`box_cox(exp(logs), power)`, without the exponential, which would round a narrow column."""
    return logs * box_cox(torch.full_like(logs, math.e), power * logs)
