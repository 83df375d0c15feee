"""Fits the columns of a table, and turns the results into a `Scaler`."""

import numpy as np
import torch

from .._layer.kind import Kind
from .._layer.scaler import Scaler
from .._ops.box_cox import DEFAULT_EPS
from .bounds import Bounds, scipys_yeo_johnson_bounds
from .columns import Limit, Request, Results, fit_columns
from .lambdas import warn_if_bare_loses_data
from .table import Table

_ROWS_CHECKED = 256


def unfitted_entries(kind: Kind) -> dict[str, float]:
    """The state in which a layer computes `box_cox(x, 1)` or `yeo_johnson(x, 1)`."""
    is_box_cox = kind is Kind.BOX_COX
    return {
        "lambda1": 1,
        "offset": 0,
        "scale": 1,
        "lambda2": 0 if is_box_cox else 1,
        "floor": DEFAULT_EPS if is_box_cox else 0,
        "mean": 0,
        "std": 1,
        "low": 0,
        "high": 0,
        "span": 0,
        "has_tails": 0,
        "nonnegative": 0,
        "damping": 1,
    }


def scaler_of(table: Table, request: Request, results: Results, tails: bool) -> Scaler:
    """The results of a fit as a scaler of `request.dtype`, with no damping."""
    ones = torch.ones_like(results.lambda1)
    scaler = Scaler(
        lambda1=results.lambda1,
        offset=results.offset,
        scale=results.scale,
        lambda2=results.lambda2,
        floor=results.floor,
        mean=results.mean,
        std=results.std,
        low=results.low,
        high=results.high,
        span=results.span,
        has_tails=ones * (tails and request.standardize),
        nonnegative=table.extent.low >= 0,
        damping=ones,
        kind=request.kind,
        standardize=request.standardize,
    )
    entries = torch.stack(scaler._tensors()).to(request.dtype)
    scaler = scaler._holding(entries.unbind())
    table.refuse(
        ~(entries.isfinite().all(0) & (scaler.std > 0)),
        f"is out of range for a layer of {request.dtype}; use a wider dtype or other bounds",
    )
    return scaler


def fit_as_layer(
    table: Table, kind: Kind, bounds: Bounds, *, standardize: bool, tails: bool, dtype: torch.dtype
) -> Scaler:
    """Fit the table as a layer of `dtype` does. The damping is left at 1."""
    request = Request(
        kind=kind,
        limit=Limit.KEEP_AMOUNTS,
        standardize=standardize,
        dtype=dtype,
        # A layer's output has the dtype of its input, if that is floating.
        output_dtype=lambda own: (
            torch.float32 if own.is_floating_point and own.itemsize < 8 else dtype
        ),
        chooses_shift=kind is Kind.BOX_COX,
    )
    if kind is Kind.YEO_JOHNSON:
        bounds = scipys_yeo_johnson_bounds(table, torch.float64).within(bounds)
    results = fit_columns(table, request, bounds)
    warn_if_bare_loses_data(table, request, results, "use standardize=True")
    return scaler_of(table, request, results, tails)


def warn_if_values_merge(table: Table, scaler: Scaler) -> None:
    """Warn where a tenth of the distinct values in the first rows share an output.

    No lambda can prevent that beside an outlier that is millions of standard deviations away.
    """
    rows = table.first_rows(_ROWS_CHECKED).double().numpy()
    x = torch.from_numpy(np.sort(rows, axis=0))  # NumPy sorts short columns ten times as fast.
    y = scaler.transform(x, dtype=scaler.offset.dtype)
    steps = x.diff(dim=0) > 1e-9 * x[1:].abs()  # Smaller steps are rounding noise in the data.
    lost = (steps & (y[1:] == y[:-1])).sum(0)
    # A column that varies only by rounding is meant to merge. The fit gives it a range far wider
    # than that of its data, which is how it is recognized here.
    is_constant = scaler.high - scaler.low > 2 * (table.extent.high - table.extent.low)
    table.warn(
        (lost >= 3) & (10 * lost >= steps.sum(0)) & ~is_constant,
        f"has values that the layer merges in {y.dtype}; replace sentinels with NaN",
    )
