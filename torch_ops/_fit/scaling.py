"""The state that makes a raw table safe for the Box-Cox layer in float32."""

import math
import warnings

import torch
from torch import Tensor

from .._ops.box_cox import DEFAULT_EPS
from .likelihood import Logs, search
from .table import Table, refuse_columns

# At the flat end of the transform, t^lambda falls to e^-depth, and inverting it multiplies the
# rounding error by e^depth. A positive column keeps its maximum-likelihood lambda up to the first
# depth. Beyond it, and in a shifted column, that lambda is an artefact and is held to the second.
_TOLERATED_DEPTH, _SAFE_DEPTH = 10.0, 6.0


def _choose_shift(table: Table) -> Tensor:
    """For a column with zeros or negatives, a shift in proportion to its own values."""
    zeros = torch.zeros_like(table.low)
    if (table.low > 0).all():
        return zeros
    # The geometric mean of the distances from the least value. Ties with it have no logarithm.
    margin = (table.moments(zeros, -table.low, zeros).c.exp() / 4).nan_to_num(1)
    return zeros.where(table.low > 0, margin.maximum(table.low.abs() * 2**-16) - table.low)


def _invertible(lambda1: Tensor, logs: Logs, shifted: Tensor) -> Tensor:
    depth = lambda1.abs() * logs.below.where(lambda1 > 0, logs.above)
    held = (depth > _TOLERATED_DEPTH) | (shifted & (depth > _SAFE_DEPTH))
    return (lambda1 * _SAFE_DEPTH / depth).where(held, lambda1)


def _warn_if_lossy(lambda1: Tensor, least: Tensor, greatest: Tensor, dtype: torch.dtype) -> None:
    exponents, info = lambda1 * torch.stack([least, greatest]).log(), torch.finfo(dtype)
    lossy = (exponents.amin(0) < math.log(info.eps * 64)) | (exponents.amax(0) > math.log(info.max))
    if (lossy := lossy & (least < greatest)).any():
        warnings.warn(
            f"the plain transform of columns {lossy.nonzero().flatten().tolist()} overflows or "
            f"merges values in {dtype}; standardize=True rescales them first",
            RuntimeWarning,
            stacklevel=4,
        )


def fit_state(
    table: Table, limits: tuple[float, float], standardize: bool, dtype: torch.dtype
) -> dict[str, Tensor]:
    """The layer's tensors. Each is rounded to `dtype` before the next is derived from it."""

    def stored(value: Tensor) -> Tensor:
        return value.to(dtype).double()

    shift = _choose_shift(table)
    lambda1, logs = search(table, shift, (-math.inf, math.inf))
    lambda1 = stored(_invertible(lambda1, logs, shift > 0).clamp(*limits))
    offset, scale = torch.zeros_like(shift), torch.ones_like(shift)
    if standardize:
        scale = stored(logs.mean.exp())
        # Dividing rounds. Subtracting first keeps close values apart: the geometric mean from a
        # narrow column, and the least value from a shifted one.
        narrow = logs.below < math.log(2)
        offset = stored((scale - shift).where(narrow, table.low.clamp(max=0)))
    lambda2 = stored((offset + shift) / scale)

    least, greatest = ((end - offset) / scale + lambda2 for end in (table.low, table.high))
    clamp = (least / 2).clamp(max=DEFAULT_EPS).maximum(lambda2 * 2**-20)
    mean, std = torch.zeros_like(shift), torch.ones_like(shift)
    if standardize:
        moments = table.moments(lambda1, lambda2 * scale - offset, scale.log())
        mean, std = moments.y, moments.variance.sqrt().where(table.low < table.high, 1)
    else:
        _warn_if_lossy(lambda1, least, greatest, torch.promote_types(dtype, torch.float32))
    state = {"lambda1": lambda1, "offset": offset, "scale": scale, "lambda2": lambda2}
    state |= {"floor": clamp - lambda2, "mean": mean, "std": std}
    usable = stored(torch.stack(list(state.values()))).isfinite().all(0) & (stored(std) > 0)
    refuse_columns(
        ~usable, f"is out of range for a layer of {dtype}; use a wider dtype or other bounds"
    )
    return state
