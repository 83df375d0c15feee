"""Checking the columns of a profile, and estimating lambda for each.

The records are dicts of plain values, so that a pickled profile names no private class.
"""

import math
from collections.abc import Iterable, Iterator
from typing import TypedDict

import torch
from torch import Tensor

from .design import LinearModel
from .likelihood import Likelihood
from .search import find_interval, find_maximum

# With a single residual degree of freedom, some lambda usually fits the data exactly.
_SPARE_ROWS = 2
# Residuals this small beside the column itself are too close to its rounding errors to search.
_LEAST_UNEXPLAINED = 1e-9


class Column(TypedDict):
    """What a likelihood is made from. Columns share the tensors of their design."""

    name: str
    values: Tensor  # NaN where missing
    shift: float | None  # Box-Cox's, and None for Yeo-Johnson
    predictors: Tensor
    groups: Tensor


class Estimate(Column):
    """A column with its results."""

    lambda1: float
    interval: tuple[float, float]
    skewness: tuple[float, float]  # before and after


class Summary(TypedDict):
    """All that the table and the plot show."""

    columns: list[Estimate]
    level: float
    has_design: bool
    dropped_rows: int  # those that lack a predictor


def likelihoods_of(columns: Iterable[Column]) -> Iterator[Likelihood]:
    """Each column's likelihood. A model is as large as the design, so only the latest is kept."""
    modelled: tuple[Tensor, Tensor] | None = None
    for column in columns:
        predictors, present = column["predictors"], ~column["values"].isnan()
        if modelled is None or modelled[0] is not predictors or not modelled[1].equal(present):
            model = LinearModel(predictors[present], column["groups"][present])
            modelled = predictors, present
        values = column["values"][present]
        _check_values(column, values, model)
        yield Likelihood(values, model, column["shift"])


def estimate(column: Column, likelihood: Likelihood, level: float) -> Estimate:
    """Search one column's likelihood."""
    values = column["values"][:, None]
    if ((column["predictors"] == values) | values.isnan()).all(0).any():
        raise _refusal(column, "is also one of the predictors; drop it from the design")
    lambda1 = find_maximum(likelihood)
    if not math.isfinite(lambda1):
        raise _refusal(column, "has a lambda beyond the range of float64; rescale it")
    # An exact fit at one lambda is a sharp peak. An exact fit all around it is no peak at all.
    step = likelihood.unit / 10
    if max(map(likelihood.unexplained, (lambda1 - step, lambda1 + step))) < _LEAST_UNEXPLAINED:
        raise _refusal(
            column,
            "is fitted exactly by the design over a range of lambdas, so the likelihood has no "
            "maximum; use fewer predictors or more rows",
        )
    return {
        **column,
        "lambda1": lambda1,
        "interval": find_interval(likelihood, lambda1, level),
        "skewness": (likelihood.skewness(1.0), likelihood.skewness(lambda1)),
    }


def _check_values(column: Column, values: Tensor, model: LinearModel) -> None:
    if values.isinf().any():
        raise _refusal(column, "holds an infinity; replace that with NaN, which is skipped")
    needed = model.coefficients + _SPARE_ROWS
    if len(values) < needed:
        raise _refusal(
            column,
            f"has too few rows: {len(values)} without a missing value, and a model with "
            f"{model.coefficients} coefficient(s) needs {needed}",
        )
    least, greatest = map(float, torch.aminmax(values))
    if least == greatest:
        raise _refusal(column, "is constant, so every lambda suits it equally; drop it")
    if column["shift"] is not None and least + column["shift"] <= 0:
        raise _refusal(
            column,
            f"is not positive: its least value is {least:g}; pass a lambda2 above {0 - least:g}, "
            'or method="yeo-johnson"',
        )


def _refusal(column: Column, problem: str) -> ValueError:
    name = column["name"]
    return ValueError(f"column {name if name.isdigit() else repr(name):.99} {problem}")
