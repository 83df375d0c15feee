"""The public fits, which give the lambdas alone."""

import torch
from torch import Tensor

from ..._compat import untraced
from ..._ops.box_cox import DEFAULT_EPS
from ..._registry import symbolic
from ..data import Data, Key, Source
from ..layer.state import Kind
from .driver import fit, warn_if_bare_loses_data
from .request import Bounds, BoundsArgument, End, Limit, Request, Results
from .table import Group, Table


@untraced
def fit_box_cox(
    data: Data,
    lambda2: End | None = None,
    *,
    bounds: BoundsArgument = None,
    key: Key = None,
    process_group: Group = None,
) -> Tensor:
    """Find each feature's maximum-likelihood `lambda1` for `box_cox`.

    If `box_cox` would overflow or merge values at that lambda in the data's dtype, the fit warns
    and returns a milder lambda. `nn.BoxCox` rescales its input first, and so rarely needs that.

    Args:
        data: A tensor, array or frame of shape `[..., features]`, where 1-D is one feature. It may
            also be a `Dataset` of rows, or a list or `DataLoader` of batches. NaN, null and masked
            values are skipped.
        lambda2: The shift: a number, or one for each feature. `data + lambda2` must be positive.
        bounds: `(low, high)`, to confine the result. Each end is a number, which may be infinite,
            or has one number for each feature. With bounds, no milder lambda is substituted.
        key: What to pick from each batch or row: a name for a dict, or a position for a tuple.
        process_group: With one, each rank passes its own rows, and all get the fit of the whole.

    Returns:
        A tensor of shape `[features]`. It is float64 for float64 data, and otherwise float32.

    Raises:
        TypeError: If the data, or one of its columns, is not numeric.
        ValueError: If the data is empty or could be read in two ways, if a column is all NaN,
            holds an infinity or is not positive after the shift, if the data changes between
            passes, or if `lambda2`, `bounds` or `key` is invalid.

    Example:
        >>> import torch, torch_ops
        >>> z = torch.linspace(-2, 2, 101)
        >>> table = torch.stack([z.exp(), (3 + z) ** 2], dim=1)
        >>> [round(k, 1) for k in torch_ops.fit_box_cox(table, bounds=(0, 1)).tolist()]
        [0.0, 0.4]
    """
    if symbolic.has_proxy(data, lambda2):
        options = {"bounds": bounds, "key": key, "process_group": process_group}
        return symbolic.record(fit_box_cox, data, lambda2, **options)
    shift = torch.as_tensor(0 if lambda2 is None else lambda2, device="cpu", dtype=torch.float64)
    if not shift.isfinite().all():
        raise ValueError(
            f"lambda2 must be finite, and this one of shape {list(shift.shape)} is not"
        )
    shift = shift.detach().reshape(() if shift.numel() == 1 else -1)
    return _fit(Kind.BOX_COX, data, shift, bounds, key, process_group)


@untraced
def fit_yeo_johnson(
    data: Data, *, bounds: BoundsArgument = None, key: Key = None, process_group: Group = None
) -> Tensor:
    """Find each feature's maximum-likelihood `lambda1` for `yeo_johnson`.

    If `yeo_johnson` would overflow or merge values at that lambda in the data's dtype, the fit
    warns and returns a milder lambda. `nn.YeoJohnson` rescales first, and so rarely needs that.

    Args:
        data: A tensor, array or frame of shape `[..., features]`, where 1-D is one feature. It may
            also be a `Dataset` of rows, or a list or `DataLoader` of batches. NaN, null and masked
            values are skipped.
        bounds: `(low, high)`, to confine the result. Each end is a number, which may be infinite,
            or has one number for each feature. With bounds, no milder lambda is substituted.
        key: What to pick from each batch or row: a name for a dict, or a position for a tuple.
        process_group: With one, each rank passes its own rows, and all get the fit of the whole.

    Returns:
        A tensor of shape `[features]`. It is float64 for float64 data, and otherwise float32.

    Raises:
        TypeError: If the data, or one of its columns, is not numeric.
        ValueError: If the data is empty or could be read in two ways, if a column is all NaN or
            holds an infinity, if the data changes between passes, or if `bounds` or `key` is
            invalid.

    Example:
        >>> import torch, torch_ops
        >>> symmetric = torch.linspace(-2, 2, 101)
        >>> round(torch_ops.fit_yeo_johnson(symmetric).item(), 3)
        1.0
    """
    if symbolic.has_proxy(data):
        options = {"bounds": bounds, "key": key, "process_group": process_group}
        return symbolic.record(fit_yeo_johnson, data, **options)
    return _fit(Kind.YEO_JOHNSON, data, None, bounds, key, process_group)


def _fit(
    kind: Kind, data: Data, shift: Tensor | None, bounds: BoundsArgument, key: Key, group: Group
) -> Tensor:
    request = Request(
        kind=kind,
        limit=Limit.KEEP_VALUES if bounds is None else Limit.NONE,
        standardize=False,
        dtype=None,
        output_dtype=lambda own: own if own.is_floating_point else torch.float32,
        bounds=Bounds.parse(bounds),
        shift=shift,
    )

    def lambdas_of(table: Table, results: Results) -> Tensor:
        if kind is Kind.BOX_COX:
            table.warn(
                table.extent.low + results.scaler.lambda2 < DEFAULT_EPS,
                f"has values below {DEFAULT_EPS}, which box_cox clamps by default; call it with "
                "eps=None, or use nn.BoxCox",
            )
        warn_if_bare_loses_data(table, request, results, f"use nn.{kind.layer_name}")
        return results.scaler.lambda1.clone()  # A view would keep the whole state alive.

    lambdas, _ = fit(Source(data, key=key), request, lambdas_of, group)
    return lambdas.to(data.device) if isinstance(data, Tensor) else lambdas
