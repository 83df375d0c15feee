"""The likelihood of lambda for one column, with the linear model fitted anew at each lambda.

The bare transform overflows on large values, and merges narrow ones. The likelihood needs it only
up to an added constant and a known factor, and that leaves room to avoid both.
"""

import math
import sys

import torch
from torch import Tensor

from .design import LinearModel


class Likelihood:
    """The likelihood that the residuals of a transformed column are normal.

    For `n` rows its logarithm is `sum(log(slopes)) - n / 2 * log(variance of the residuals)`.
    Dividing the transformed column by the geometric mean of the slopes absorbs the first term.

    Both transforms are `box_cox(exp(logs), lambda1 - pivot)`, for logarithms that take the sign of
    their base. The pivot is 2 for Yeo-Johnson's negative values, and otherwise 0.

    Args:
        values: the column, with nothing missing.
        model: the model for its rows.
        shift: Box-Cox's shift, or None for Yeo-Johnson.

    Attributes:
        origin: the lambda at which the transform is least extreme, from which a search starts.
        unit: a change of lambda that alters the column's shape noticeably.
    """

    def __init__(self, values: Tensor, model: LinearModel, shift: float | None) -> None:
        self.values, self._model = values, model
        self._pivot: Tensor | float
        if shift is not None or values.min() >= 0:
            self._logs, self._log_factor = _centered_logs(values, 1.0 if shift is None else shift)
            self.origin = self._pivot = 0.0
        elif values.max() <= 0:
            logs, self._log_factor = _centered_logs(-values, 1.0)
            self._logs = -logs
            self.origin = self._pivot = 2.0
        else:  # The two sides meet at 0, so their logarithms cannot be centered.
            self._logs, self._log_factor = values.sign() * values.abs().log1p(), 0.0
            self.origin, self._pivot = 1.0, 2 * (values < 0).double()
        self._mean_log = float(self._logs.mean())
        self.unit = 1 / _root_mean_square(self._logs - self._mean_log)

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

    def _transformed(self, lambda1: float) -> tuple[Tensor, float]:
        """The column over the geometric mean of the slopes, as `(values, log_scale)`.

        Up to an added constant, that is `values * exp(log_scale + _log_factor)`.
        """
        exponents = (lambda1 - self._pivot) * self._logs
        # The transform is logs * expm1(z) / z at these exponents. For a positive z, expm1(z) is
        # exp(z) * -expm1(-z), which splits off all the growth.
        decay = exponents.abs().clamp_(min=sys.float_info.min).neg_()
        growth = exponents.clamp_(min=0)
        greatest = float(growth.max())
        bounded = decay.expm1().div_(decay).mul_(self._logs)
        values = bounded.mul_(growth.sub_(greatest).exp_())
        return values, greatest - (lambda1 - self.origin) * self._mean_log


def _centered_logs(x: Tensor, shift: float) -> tuple[Tensor, float]:
    """The logarithms of `x + shift` less their mean, and that mean."""
    # Logarithms relative to the median keep the digits of a narrow column.
    median = float(x.median())
    log_median = math.log(median + shift)
    change = (x - median) / (median + shift)
    logs = torch.where(change.abs() < 0.5, change.log1p(), (x + shift).log() - log_median)
    return logs - logs.mean(), log_median + float(logs.mean())


def _root_mean_square(values: Tensor) -> float:
    """The root mean square, scaled so that the squares neither overflow nor underflow."""
    largest = float(values.abs().max())
    return largest * math.sqrt((values / largest).square().mean()) if largest else 0.0
