"""The likelihood of lambda for one column, with the linear model fitted anew at each lambda."""

import math
import sys

from torch import Tensor

from .design import LinearModel
from .transforms import Transform, root_mean_square


class Likelihood:
    """The likelihood that the residuals of a transformed column are normal.

    For `n` rows its logarithm is `sum(log(slopes)) - n / 2 * log(variance of the residuals)`. A
    `Scaled` column is divided by the geometric mean of the slopes, which absorbs the first term.
    """

    def __init__(self, values: Tensor, transform: Transform, model: LinearModel) -> None:
        self.values, self.transform, self._model = values, transform, model

    def log_likelihood(self, lambda1: float) -> float:
        """The log-likelihood, with the constant term that SciPy uses."""
        return self.score(lambda1) - len(self.values) * self.transform.log_factor

    def score(self, lambda1: float) -> float:
        """The log-likelihood without a constant term, whose rounding would blur the maximum."""
        values, log_scale = self.transform.at(lambda1)
        rounding = sys.float_info.epsilon * float(values.abs().max())
        deviation = max(root_mean_square(self._model.residuals(values)), rounding)
        return -len(values) * (log_scale + math.log(deviation))

    def standard_residuals(self, lambda1: float) -> Tensor:
        """The residuals at this lambda, with a mean of 0 and a variance of 1."""
        residuals = self._model.residuals(self.transform.at(lambda1).values)
        return residuals / (root_mean_square(residuals) or 1.0)

    def skewness(self, lambda1: float) -> float:
        """The skewness of the residuals. A lambda of 1 leaves the column's shape as it was."""
        return float(self.standard_residuals(lambda1).pow(3).mean())

    def unexplained(self, lambda1: float) -> float:
        """The residuals' standard deviation as a share of the transformed column's."""
        values = self.transform.at(lambda1).values
        residuals = self._model.residuals(values)
        return root_mean_square(residuals) / root_mean_square(values - values.mean())
