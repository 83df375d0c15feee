"""The public fits, which give the lambdas alone."""

import math

import torch
from torch import Tensor

from .._support import symbolic
from .._support.checks import brief, compute_dtype
from .likelihood import search, signed_log
from .reading import Data
from .table import Group, Table

Bounds = tuple[float, float] | None


def fit_box_cox(
    data: Data,
    lambda2: Tensor | float | None = None,
    *,
    bounds: tuple[float, float] | None = None,
    process_group: Group = None,
) -> Tensor:
    """Each feature's maximum-likelihood `lambda1` for `box_cox`.

    Args:
        data: a tensor, array or frame with features along its last dimension (1-D is one feature),
            a `Dataset` of rows, or a re-iterable of batches, such as a `DataLoader`. NaN, null and
            masked values are skipped.
        lambda2: the shift, for all features or for each. `data + lambda2` must be positive.
        bounds: `(low, high)`, to confine the result.
        process_group: with one, each rank passes its own rows and all get the result of the whole.

    Returns:
        A tensor of shape `[features]`: float64 for float64 data, and otherwise float32.
    """
    if symbolic.has_proxy(data, lambda2):
        return symbolic.record(
            fit_box_cox, data, lambda2, bounds=bounds, process_group=process_group
        )
    limits, table = parse_bounds(bounds), Table(data, process_group)
    shift = torch.as_tensor(0 if lambda2 is None else lambda2, device="cpu", dtype=torch.float64)
    if shift.numel() not in (1, len(table.low)) or not shift.isfinite().all():
        raise ValueError(
            f"lambda2 must be finite, with one value or one for each of {len(table.low)} features; "
            f"got shape {brief(shift.shape)}"
        )
    return _fit(data, table, shift.detach().flatten().expand_as(table.low), limits)


def fit_yeo_johnson(
    data: Data, *, bounds: tuple[float, float] | None = None, process_group: Group = None
) -> Tensor:
    """Each feature's maximum-likelihood `lambda1` for `yeo_johnson`. See `fit_box_cox`."""
    if symbolic.has_proxy(data):
        return symbolic.record(fit_yeo_johnson, data, bounds=bounds, process_group=process_group)
    limits = parse_bounds(bounds)
    return _fit(data, Table(data, process_group), None, limits)


def parse_bounds(bounds: Bounds) -> tuple[float, float]:
    low, high = (-math.inf, math.inf) if bounds is None else map(float, bounds)
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"bounds must be (low, high) with low <= high, got {bounds}")
    return low, high


def is_lossy(
    table: Table, lambda1: Tensor, shift: Tensor | None, two_valued: Tensor, dtype: torch.dtype
) -> Tensor:
    """Whether the plain transform of each column overflows `dtype`, or merges values in it."""
    ends = torch.stack([table.low, table.high])
    if shift is None:
        exponents = lambda1.where(ends >= 0, 2 - lambda1) * signed_log(ends).abs()
    else:
        exponents = lambda1 * (ends + shift).log()
    overflows = exponents.amax(0) - lambda1.abs().clamp(min=1).log() > math.log(
        torch.finfo(dtype).max
    )
    # Where t^lambda is this small, less than six bits of it are left beside the 1.
    flattest = exponents.amax(0).where(two_valued, exponents.amin(0))
    merges = flattest < math.log(64 * torch.finfo(compute_dtype(dtype)).eps)
    return overflows | (merges & (table.low < table.high))


def _fit(data: Data, table: Table, shift: Tensor | None, limits: tuple[float, float]) -> Tensor:
    dtype = table.dtype if table.dtype.is_floating_point else torch.float32
    lambda1, two_valued = torch.empty_like(table.low), torch.empty_like(table.low, dtype=torch.bool)
    for columns, block in table.blocks():
        own = None if shift is None else shift[columns]
        lambda1[columns], logs = search(block, own, limits, block.is_constant(dtype))
        two_valued[columns] = logs.two_valued
    name, layer = ("yeo_johnson", "YeoJohnson") if shift is None else ("box_cox", "BoxCox")
    table.warn(
        is_lossy(table, lambda1, shift, two_valued, dtype),
        f"has a lambda at which {name} overflows or merges values in {dtype}; use nn.{layer}, "
        "which rescales first, or pass bounds",
    )
    return lambda1.to(data.device if isinstance(data, Tensor) else "cpu", compute_dtype(dtype))
