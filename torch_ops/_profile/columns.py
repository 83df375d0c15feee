"""Reading and checking the data of a profile, and estimating lambda for each of its columns."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._data import Data, Source
from .._data.frames import frame_columns, is_frame
from .._layer.kind import Kind
from .design import LinearModel
from .likelihood import Likelihood
from .search import find_interval, find_maximum
from .transforms import BoxCox, Transform, yeo_johnson_of

# With a single residual degree of freedom, some lambda usually fits the data exactly.
_SPARE_ROWS = 2
# Residuals this small beside the column itself are too close to its rounding errors to search.
_LEAST_UNEXPLAINED = 1e-9


class ColumnProfile(NamedTuple):
    """The results for one column."""

    name: str
    likelihood: Likelihood
    lambda1: float
    interval: tuple[float, float]
    skewness_before: float
    skewness_after: float


class Summary(NamedTuple):
    """All that the table and the plot show."""

    method: Kind
    level: float
    has_design: bool
    columns: list[ColumnProfile]
    dropped_rows: int
    """The number of rows that lack a predictor."""

    @property
    def title(self) -> str:
        """The transform and the model."""
        name = "Box-Cox" if self.method is Kind.BOX_COX else "Yeo-Johnson"
        model = " of a linear model's residuals" if self.has_design else ""
        dropped = f" ({self.dropped_rows} incomplete rows left out)" if self.dropped_rows else ""
        return f"{name} profile{model}{dropped}"

    @property
    def interval_title(self) -> str:
        """The interval's name, with its level."""
        return f"{100 * self.level:.10g}% interval"


def read_columns(data: Data) -> tuple[Tensor, list[str]]:
    """The data as float64 `[rows, features]`, and each column's name or else its position."""
    chunks = list(Source(data).chunks())
    if not chunks:
        raise ValueError("data is empty; pass a column of at least three values")
    table = torch.cat([chunk.rows.double() for chunk in chunks])
    if is_frame(data):
        labels = [column.label for column in frame_columns(data)]
    else:
        labels = list(chunks[0].names or range(table.shape[1]))
    names = [str(index if label in (None, "") else label) for index, label in enumerate(labels)]
    return table, names


class Estimator:
    """Estimates lambda for columns that share their predictors, of which there may be none."""

    def __init__(self, method: Kind, level: float, predictors: Tensor) -> None:
        self._method, self._level = method, level
        self._complete_rows = ~predictors.isnan().any(1)
        self._predictors = predictors[self._complete_rows]
        self._full_model = LinearModel(self._predictors)

    def profile(self, name: str, column: Tensor, shift: float) -> ColumnProfile:
        """The results for one column of shape `[rows]`."""
        column = column[self._complete_rows]
        present = ~column.isnan()
        values = column[present]
        model = self._full_model if present.all() else LinearModel(self._predictors[present])
        _check_values(name, values, model)
        if (self._predictors[present] == values[:, None]).all(0).any():
            raise _refusal(name, "is also one of the predictors; drop it from the design")

        likelihood = Likelihood(values, self._transform(name, values, shift), model)
        lambda1 = find_maximum(likelihood)
        if not math.isfinite(lambda1):
            raise _refusal(name, "has a lambda beyond the range of float64; rescale it")
        _check_residuals(name, likelihood, lambda1)
        return ColumnProfile(
            name,
            likelihood,
            lambda1,
            find_interval(likelihood, lambda1, self._level),
            skewness_before=likelihood.skewness(1.0),
            skewness_after=likelihood.skewness(lambda1),
        )

    def _transform(self, name: str, values: Tensor, shift: float) -> Transform:
        if self._method is Kind.YEO_JOHNSON:
            return yeo_johnson_of(values)
        least = float(values.min())
        if least + shift <= 0:
            raise _refusal(
                name,
                f"is not positive: its least value is {least:g}; pass a lambda2 above "
                f'{0 - least:g}, or method="yeo-johnson"',
            )
        return BoxCox(values, shift)


def _check_values(name: str, values: Tensor, model: LinearModel) -> None:
    if values.isinf().any():
        raise _refusal(name, "holds an infinity; replace that with NaN, which is skipped")
    needed = model.coefficients + _SPARE_ROWS
    if len(values) < needed:
        raise _refusal(
            name,
            f"has too few rows: {len(values)} without a missing value, and a model with "
            f"{model.coefficients} coefficient(s) needs {needed}",
        )
    if values.min() == values.max():
        raise _refusal(name, "is constant, so every lambda suits it equally; drop it")


def _check_residuals(name: str, likelihood: Likelihood, lambda1: float) -> None:
    """An exact fit at one lambda is a sharp peak. An exact fit all around it is no peak at all."""
    step = likelihood.transform.unit / 10
    if max(map(likelihood.unexplained, (lambda1 - step, lambda1 + step))) < _LEAST_UNEXPLAINED:
        raise _refusal(
            name,
            "is fitted exactly by the design over a range of lambdas, so the likelihood has no "
            "maximum; use fewer predictors or more rows",
        )


def _refusal(name: str, problem: str) -> ValueError:
    return ValueError(f"column {name if name.isdigit() else repr(name):.99} {problem}")
