"""Runs each column's fit, which csrc/fit/column.h describes, over the passes that it asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .._layer.kind import Kind
from .._registry.checks import compute_dtype
from .bounds import Bounds
from .table import Table, sums_over

_ops = torch.ops.myops

# The search ends at a relative step of this size, which leaves an error of about its square.
_TOLERANCE = 1e-5
# On a long table a pilot, which is a rough fit of a sample of the rows, gives the search its start,
# and the search ends at a larger step. That leaves an error of 1e-5 or less, far below
# lambda's standard error.
_LEAST_ROWS_FOR_PILOT, _LONG_TOLERANCE, _PILOT_TOLERANCE = 1 << 15, 2e-3, 5e-2


class Limit(IntEnum):
    """What to do about a lambda that would lose data. csrc/fit/column.h has the same numbers."""

    NONE = 0
    KEEP_VALUES = 1  # The output's floats must keep the values apart.
    KEEP_AMOUNTS = 2  # Also, a column that is mostly one value must not become nearly binary.


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of a fit, which all its columns share."""

    kind: Kind
    limit: Limit
    standardize: bool
    dtype: torch.dtype
    """The dtype in which the results will be stored: float32 or float64."""
    output_dtype: Callable[[torch.dtype], torch.dtype]
    """Gives the dtype that must hold the transform of a column, from the column's own."""
    chooses_shift: bool = False
    """Whether Box-Cox shifts a column that is not positive."""


class Results(NamedTuple):
    """A float64 value for each column, in the order of `Result` in csrc/fit/column.h."""

    lambda1: Tensor
    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor
    is_constant: Tensor
    has_changed: Tensor
    is_unconverged: Tensor
    bare_loses_data: Tensor


def fit_columns(
    table: Table, request: Request, bounds: Bounds, shift: Tensor | None = None
) -> Results:
    """Fit every column of the table. `shift` is Box-Cox's `lambda2`, which is 0 by default."""
    extent = table.extent
    # These are the rows of `Facts` in csrc/fit/column.h.
    facts = [
        extent.low,
        extent.high,
        torch.zeros_like(extent.low) if shift is None else shift,
        bounds.low,
        bounds.high,
        table.for_each_column(_rounding_of),
        table.for_each_column(lambda own: torch.finfo(request.output_dtype(own)).eps),
        table.for_each_column(lambda own: torch.finfo(request.output_dtype(own)).max),
    ]
    start = partial(
        _ops._fit_start.default,
        torch.stack(facts),
        kind=int(request.kind),
        chooses_shift=request.chooses_shift,
        limit=int(request.limit),
        is_double=request.dtype == torch.float64,
    )
    if extent.rows < _LEAST_ROWS_FOR_PILOT or len(extent.sample) == 0:
        fits = start(None, standardize=request.standardize, tolerance=_TOLERANCE)
    else:
        pilot = start(None, standardize=False, tolerance=_PILOT_TOLERANCE)
        _finish(pilot, partial(sums_over, extent.sample))
        fits = start(pilot, standardize=request.standardize, tolerance=_LONG_TOLERANCE)
    _finish(fits, table.sums)

    results = Results(*_ops._fit_results.default(fits).unbind())
    table.refuse(
        results.has_changed,
        "changed from one pass over the data to the next; read the same rows each time, as with "
        "drop_last=False and no random sampling",
    )
    table.warn(results.is_unconverged, "did not converge; check that the data stays the same")
    return results


def _finish(fits: Tensor, make_pass: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Make passes until every column is done. `make_pass(probes, wanted)` returns the sums."""
    while True:
        probes, wanted = _ops._fit_probes.default(fits)
        if len(wanted) == 0:
            return
        _ops._fit_advance.default(fits, make_pass(probes, wanted))


def _rounding_of(dtype: torch.dtype) -> float:
    """The relative rounding error of a dtype, which is 0 for integers.

    A 16-bit dtype gets float32's, so that its neighbouring values count as distinct data.
    """
    return torch.finfo(compute_dtype(dtype)).eps if dtype.is_floating_point else 0.0
