"""The likelihood of lambda for one column, with the linear model fitted anew at each lambda.

The bare transform overflows on large values, and merges narrow ones. The likelihood needs it only
up to an added constant and a known factor, and that leaves room to avoid both.
"""

import math
import sys
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .._ops.box_cox import box_cox
from .design import LinearModel


class Likelihood(ABC):
    """The likelihood that the residuals of a transformed column are normal.

    For `n` rows its logarithm is `sum(log(slopes)) - n / 2 * log(variance of the residuals)`.
    Dividing the transformed column by the geometric mean of the slopes absorbs the first term.

    Attributes:
        origin: the lambda at which the transform is least extreme, from which a search starts.
        unit: a change of lambda that alters the column's shape noticeably.
    """

    values: Tensor
    origin: float
    unit: float
    _model: LinearModel
    _log_factor: float

    @abstractmethod
    def _transformed(self, lambda1: float) -> tuple[Tensor, float]:
        """The column over the geometric mean of the slopes, as `(values, log_scale)`.

        Up to an added constant, that is `values * exp(log_scale + _log_factor)`.
        """

    def log_likelihood(self, lambda1: float) -> float:
        """The log-likelihood, with the constant term that SciPy uses."""
        return self.score(lambda1) - len(self.values) * self._log_factor

    def score(self, lambda1: float) -> float:
        """The log-likelihood without a constant term, whose rounding would blur the maximum."""
        values, log_scale = self._transformed(lambda1)
        rounding = sys.float_info.epsilon * float(values.abs().max())
        deviation = max(_root_mean_square(self._model.residuals(values)), rounding)
        return -len(values) * (log_scale + math.log(deviation))

    def standard_residuals(self, lambda1: float) -> Tensor:
        """The residuals at this lambda, with a mean of 0 and a variance of 1."""
        residuals = self._model.residuals(self._transformed(lambda1)[0])
        return residuals / (_root_mean_square(residuals) or 1.0)

    def skewness(self, lambda1: float) -> float:
        """The skewness of the residuals. A lambda of 1 leaves the column's shape as it was."""
        return float(self.standard_residuals(lambda1).pow(3).mean())

    def unexplained(self, lambda1: float) -> float:
        """The residuals' standard deviation as a share of the transformed column's."""
        values, _ = self._transformed(lambda1)
        residuals = self._model.residuals(values)
        return _root_mean_square(residuals) / _root_mean_square(values - values.mean())


class OneSided(Likelihood):
    """Of `box_cox(x, lambda1, shift)`, which with a shift of 1 is Yeo-Johnson above 0.

    A `sign` of -1 mirrors it into `-box_cox(-x, 2 - lambda1, shift)`, for Yeo-Johnson below 0.
    """

    def __init__(self, values: Tensor, model: LinearModel, shift: float, sign: int = 1) -> None:
        self.values, self._model, self._sign = values, model, sign
        # Logarithms relative to the median keep the digits of a narrow column.
        x = sign * values
        median = float(x.median())
        log_median = math.log(median + shift)
        change = (x - median) / (median + shift)
        logs = torch.where(change.abs() < 0.5, change.log1p(), (x + shift).log() - log_median)

        self._logs = logs - logs.mean()
        self._least, self._greatest = float(self._logs.min()), float(self._logs.max())
        self._log_factor = log_median + float(logs.mean())
        self.origin, self.unit = 1.0 - sign, 1 / _root_mean_square(self._logs)

    def _transformed(self, lambda1: float) -> tuple[Tensor, float]:
        power = self._sign * (lambda1 - self.origin)
        # Relative to the value with the greatest power, no power exceeds 1.
        anchor = self._greatest if power > 0 else self._least
        return self._sign * _box_cox_of_exp(self._logs - anchor, power), power * anchor


class TwoSided(Likelihood):
    """Of Yeo-Johnson, for a column with both signs. It spans 0, so only overflow needs care."""

    origin, _log_factor = 1.0, 0.0

    def __init__(self, values: Tensor, model: LinearModel) -> None:
        self.values, self._model = values, model
        self._signs, self._logs = values.sign(), values.abs().log1p()
        signed_logs = self._signs * self._logs
        self._mean_log = float(signed_logs.mean())
        self.unit = 1 / _root_mean_square(signed_logs - self._mean_log)

    def _transformed(self, lambda1: float) -> tuple[Tensor, float]:
        powers = torch.where(self._signs < 0, 2 - lambda1, torch.full_like(self._logs, lambda1))
        # For a positive z, expm1(z) is exp(z) * -expm1(-z). That splits off all the growth.
        growth = (powers * self._logs).clamp(min=0)
        bounded = _box_cox_of_exp(self._logs, -powers.abs())
        greatest = float(growth.max())
        values = self._signs * bounded * (growth - greatest).exp()
        return values, greatest - (lambda1 - 1) * self._mean_log


def _root_mean_square(values: Tensor) -> float:
    """The root mean square, scaled so that the squares neither overflow nor underflow."""
    largest = float(values.abs().max())
    return largest * math.sqrt((values / largest).square().mean()) if largest else 0.0


def _box_cox_of_exp(logs: Tensor, power: Tensor | float) -> Tensor:
    """`box_cox(exp(logs), power)`, without the exponential, which would round a narrow column."""
    return logs * box_cox(torch.full_like(logs, math.e), power * logs)
