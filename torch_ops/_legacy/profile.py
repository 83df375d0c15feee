"""The classes that a profile's pickle of 0.2.0 names. Most serve only to hold old attributes."""

import math
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

from .._power.profile import estimates

ColumnProfile = namedtuple("ColumnProfile", "name likelihood lambda1 interval before after")
BoxCox = NegativeYeoJohnson = SignedYeoJohnson = Likelihood = LinearModel = SimpleNamespace


class Summary:
    """Makes today's summary from the fields of the named tuple that it was."""

    def __new__(
        cls, kind: Any, level: float, has_design: bool, columns: list[Any], dropped_rows: int
    ) -> Any:
        return estimates.Summary(
            columns=[_estimate(column, kind.name == "BOX_COX") for column in columns],
            level=level,
            has_design=has_design,
            dropped_rows=dropped_rows,
        )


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
