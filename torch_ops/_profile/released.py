"""The classes that a profile's pickle of 0.2.0 names, and the summary that they amount to.

It also names `Likelihood` and `LinearModel`, which serve only to hold their old attributes.
"""

import math
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

from . import estimates

Summary = namedtuple("Summary", "kind level has_design columns dropped_rows")
ColumnProfile = namedtuple("ColumnProfile", "name likelihood lambda1 interval before after")
BoxCox = NegativeYeoJohnson = SignedYeoJohnson = SimpleNamespace


def migrated(summary: Summary) -> estimates.Summary:
    """The same profile, as it is held today."""
    is_box_cox = summary.kind.name == "BOX_COX"
    return {
        "columns": [_estimate(column, is_box_cox) for column in summary.columns],
        "level": summary.level,
        "has_design": summary.has_design,
        "dropped_rows": summary.dropped_rows,
    }


def _estimate(column: Any, is_box_cox: bool) -> estimates.Estimate:
    values, transform = column.likelihood.values, column.likelihood.transform
    shift = None
    if is_box_cox:  # It was stored only within the logarithms of the shifted values.
        shift = math.exp(transform._least + transform.log_factor) - float(values.min())
    return {
        "name": column.name,
        "values": values,
        "shift": shift,
        "predictors": column.likelihood._model._basis,
        "groups": values.new_zeros(len(values)),
        "lambda1": column.lambda1,
        "interval": column.interval,
        "skewness": (column.before, column.after),
    }
