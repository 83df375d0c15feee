"""The fit of a layer, which also checks that values stay apart and damps lambda's gradient."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..data import Source
from ..layer.scaler import Scaler
from ..layer.typical import damping_for
from .driver import fit, refuse_out_of_range, warn_if_bare_loses_data
from .extent import Extent
from .request import Request, Results
from .table import Group, Table


def fit_layer(source: Source, request: Request, group: Group) -> tuple[Scaler, Extent]:
    entries, extent = fit(source, request, partial(_entries, request), group)
    return Scaler._of(entries.unbind(), request.kind, standardize=request.standardize), extent


def _entries(request: Request, table: Table, results: Results) -> Tensor:
    warn_if_bare_loses_data(table, request, results, "use standardize=True")
    refuse_out_of_range(table, results)
    scaler = results.scaler
    if request.standardize:
        _warn_if_values_merge(table, results)
        scaler = scaler._replace(damping=damping_for(scaler))
    return torch.stack(scaler._tensors())


def _warn_if_values_merge(table: Table, results: Results) -> None:
    """Warn where a tenth of a sample of the distinct values share an output with a neighbour.

    No lambda can prevent that beside an outlier that is millions of standard deviations away.
    """
    # NumPy sorts short rows ten times as fast as torch. It puts the NaNs last.
    values = torch.from_numpy(np.sort(table.distinct_values().numpy()).T).contiguous()
    dtype = results.scaler.offset.dtype
    merges = _merges(results.scaler, values.to(dtype))
    if dtype == torch.float32 and {torch.float64, torch.int64} & set(table.extent.dtypes):
        merges |= _merges(results.scaler, values)  # The layer computes such input in float64.
    table.warn(
        merges & ~results.is_constant,  # A column that varies only by rounding is meant to merge.
        f"has values that the layer merges in {dtype}; replace sentinels with NaN",
    )


def _merges(scaler: Scaler, x: Tensor) -> Tensor:
    y = scaler.transform(x, dtype=scaler.offset.dtype)
    # Smaller steps are rounding noise in the data.
    steps = x.diff(dim=0) > max(1e-9, 16 * torch.finfo(x.dtype).eps) * x[1:].abs()
    lost = (steps & (y[1:] == y[:-1])).sum(0)
    return (lost >= 3) & (10 * lost >= steps.sum(0))
