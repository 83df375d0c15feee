"""Makes the passes that each column's fit asks for. See csrc/power/fit/column.h."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..._registry.checks import compute_dtype
from ..data import Source
from ..layer.scaler import Scaler
from ..layer.state import ENTRIES, Kind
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
        scipy_bounds_dtype=request.scipy_bounds_dtype,
    )
    pilot = None
    if extent.rows >= _LEAST_ROWS_FOR_PILOT and len(extent.sample) > 0:
        pilot = start(None, is_pilot=True, standardize=False)
        _make_passes(pilot, partial(sums_over, extent.sample))
    fits = start(pilot, is_pilot=False, standardize=request.standardize)
    _make_passes(fits, table.sums)

    rows = _ops._fit_results.default(fits)
    scaler = Scaler._of(
        rows[: len(ENTRIES)].to(dtype).unbind(), request.kind, standardize=request.standardize
    )
    results = Results(scaler, *(rows[len(ENTRIES) :] > 0))
    table.refuse(
        results.has_changed,
        "changed from one pass over the data to the next; read the same rows each time, as with "
        "drop_last=False and no random sampling",
    )
    return results


def _facts(table: Table, request: Request, width: int) -> Tensor:
    """The rows of `Facts` in csrc/power/fit/column.h."""

    def for_each_column(value_of: Callable[[torch.dtype], float]) -> Tensor:
        values = [value_of(dtype) for dtype in table.extent.dtypes]
        return torch.tensor(values, dtype=torch.float64, device="cpu").expand(table.width)

    def share_of(name: str, values: Tensor) -> Tensor:
        """The table's part of an argument that is 0-dim, or has a value for every feature."""
        if values.ndim > 0 and len(values) != width:
            raise ValueError(
                f"{name} must have one value, or one for each of {width} features, got "
                f"{len(values)}"
            )
        return values.expand(width)[table.first : table.first + table.width]

    low, high = table.extent.low, table.extent.high
    table.refuse(low > high, "is all NaN; drop it or fill it in")
    shift = torch.zeros_like(low)
    if request.shift is not None:
        shift = share_of("lambda2", request.shift)
        table.refuse(
            low + shift <= 0,
            "is not positive after the shift; pass a larger lambda2, or use Yeo-Johnson",
        )
    bounds = [share_of("bounds", end) for end in request.bounds]
    noise = for_each_column(_rounding_of)
    epsilon = for_each_column(lambda own: torch.finfo(request.output_dtype(own)).eps)
    greatest = for_each_column(lambda own: torch.finfo(request.output_dtype(own)).max)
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
