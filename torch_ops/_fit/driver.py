"""Runs each column's fit, which csrc/fit/column.h describes, over the passes that it asks for."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .._data import Source
from .._layer.kind import Kind
from .._layer.scaler import Scaler
from .._layer.state import ENTRIES
from .._registry.checks import compute_dtype
from .bounds import columns_of
from .extent import Extent
from .progress import Progress
from .request import Limit, Request, Results
from .table import Group, Table, read_tables, sums_over

_ops = torch.ops.myops

# On a table this long, a rough fit of a sample of the rows gives the search its start.
_LEAST_ROWS_FOR_PILOT = 1 << 15


def fit(
    source: Source,
    request: Request,
    finish: Callable[[Table, Results], Tensor],
    group: Group = None,
) -> tuple[Tensor, Extent]:
    """Fit every column of the data.

    A wide array is fitted as several tables. `finish` takes from each one's results what the caller
    keeps, with the columns along the last dimension.

    Returns:
        Those tensors joined, and the extent of the first table, which has the names and dtypes.
    """
    with Progress() as progress:
        tables = read_tables(source, group, progress)
        width = sum(table.width for table in tables)
        if request.num_features not in (None, width):
            raise ValueError(
                f"{request.kind.layer_name}: expected {request.num_features} features, got {width}"
            )
        parts = [finish(table, _fit_table(table, request, width)) for table in tables]
    return torch.cat(parts, dim=-1), tables[0].extent


def _fit_table(table: Table, request: Request, width: int) -> Results:
    extent = table.extent
    dtype = request.dtype or (torch.float64 if torch.float64 in extent.dtypes else torch.float32)
    start = partial(
        _ops._fit_start.default,
        _facts(table, request, width),
        kind=int(request.kind),
        chooses_shift=request.kind is Kind.BOX_COX and request.shift is None,
        limit=int(request.limit),
        tails=int(request.tails),
        nonnegative=request.nonnegative,
        dtype=dtype,
        scipys=request.scipys_dtype,
    )
    pilot = None
    if extent.rows >= _LEAST_ROWS_FOR_PILOT and len(extent.sample) > 0:
        pilot = start(None, is_pilot=True, standardize=False)
        _make_passes(pilot, partial(sums_over, extent.sample))
    fits = start(pilot, is_pilot=False, standardize=request.standardize)
    _make_passes(fits, table.sums)

    rows = _ops._fit_results.default(fits)
    scaler = Scaler._of(rows[: len(ENTRIES)].to(dtype).unbind(), request.kind, request.standardize)
    results = Results(scaler, *(rows[len(ENTRIES) :] > 0))
    table.refuse(
        results.has_changed,
        "changed from one pass over the data to the next; read the same rows each time, as with "
        "drop_last=False and no random sampling",
    )
    return results


def _facts(table: Table, request: Request, width: int) -> Tensor:
    """The rows of `Facts` in csrc/fit/column.h."""
    low, high = table.extent.low, table.extent.high
    table.refuse(low > high, "is all NaN; drop it or fill it in")
    shift = torch.zeros_like(low)
    if request.shift is not None:
        shift = columns_of("lambda2", request.shift, table, width)
        table.refuse(
            low + shift <= 0,
            "is not positive after the shift; pass a larger lambda2, or use Yeo-Johnson",
        )
    bounds = [columns_of("bounds", end, table, width) for end in request.bounds]
    noise = table.for_each_column(_rounding_of)
    epsilon = table.for_each_column(lambda own: torch.finfo(request.output_dtype(own)).eps)
    greatest = table.for_each_column(lambda own: torch.finfo(request.output_dtype(own)).max)
    return torch.stack([low, high, shift, *bounds, noise, epsilon, greatest])


def _make_passes(fits: Tensor, make_pass: Callable[[Tensor, Tensor], Tensor]) -> None:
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


def refuse_out_of_range(table: Table, results: Results) -> None:
    dtype = results.scaler.offset.dtype
    problem = f"is out of range for a layer of {dtype}; use a wider dtype or other bounds"
    table.refuse(results.is_out_of_range, problem)


def warn_if_bare_loses_data(table: Table, request: Request, results: Results, cure: str) -> None:
    """Warn of the columns whose most likely lambda makes the operator overflow or merge values.

    `cure` tells the user how to get a transform that rescales its input.
    """
    outcome = "" if request.limit is Limit.NONE else ", so the fit returns a milder one"
    table.warn(
        results.bare_loses_data,
        f"has a lambda at which {request.kind.operator_name} overflows or merges values{outcome}; "
        f"{cure}, which rescales first",
    )
