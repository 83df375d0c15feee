"""The state that makes a raw table safe for a layer in float32."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._ops import power_layer
from .._ops.box_cox import DEFAULT_EPS
from .._ops.yeo_johnson import yeo_johnson
from .._support.checks import compute_dtype
from .lambdas import is_lossy
from .likelihood import Logs, bimodality, has_both_signs, search, signed_log
from .table import Table

StateDict = dict[str, Tensor]
Rounding = Callable[[Tensor], Tensor]

UNFITTED = {"offset": 0, "scale": 1, "lambda2": 0, "floor": DEFAULT_EPS, "mean": 0, "std": 1}
NO_TAILS = {"low": 0, "high": 0, "span": 0, "nonnegative": 0}

# At the flat end of the transform, t^lambda falls to e^-depth, and inverting it multiplies the
# rounding error by e^depth. A positive column keeps its Box-Cox lambda up to the first depth.
# Beyond it, and in a shifted column, that lambda is an artefact and is held to the second.
_TOLERATED_DEPTH, _SAFE_DEPTH = 10.0, 6.0
# Within this factor of the geometric mean, subtracting that is exact.
_NARROW = 2.0
# A shifted column's least t is at least this share of the shift, so that its rounding leaves t
# several bits. The floor is lower still, and clear of the rounding of the sum.
_LEAST_MARGIN, _LEAST_FLOOR = 2.0**-16, 2.0**-20
# Yeo-Johnson of a column with both signs needs no anchor until it nears overflow in float32.
_GREATEST_PLAIN_EXPONENT = 30.0


def unfitted(is_yeo_johnson: bool) -> dict[str, float]:
    own = {"lambda2": 1, "floor": 0} if is_yeo_johnson else {}
    return {"lambda1": 1, **UNFITTED, **NO_TAILS, **own}


def scipys_limits(table: Table, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The Yeo-Johnson lambdas that scikit-learn considers, which cannot overflow `dtype`."""
    info, log = torch.finfo(dtype), signed_log(20 * table.low.abs().maximum(table.high.abs()))
    low, high = math.log(info.tiny / info.eps) / 2 / log, math.log(info.max * info.eps) / 2 / log
    return (
        (2 - high).where(table.high < 0, low.where(table.low >= 0, low.maximum(2 - high))),
        (2 - low).where(table.high < 0, high.where(table.low >= 0, high.minimum(2 - low))),
    )


def _choose_shift(table: Table, constant: Tensor) -> Tensor:
    """For a column with zeros or negatives, a shift in proportion to its own values."""
    zeros = torch.zeros_like(table.low)
    if (table.low > 0).all():
        return zeros
    # The geometric mean of the distances from the least value. Ties with it have no logarithm.
    margin = (table.moments(zeros, -table.low, zeros).c.exp() / 4).where(~constant, 1)
    return zeros.where(table.low > 0, margin.maximum(table.low.abs() * _LEAST_MARGIN) - table.low)


def _depth(power: Tensor, logs: Logs) -> Tensor:
    return power.abs() * logs.below.where(power > 0, logs.above)


def _box_cox_lambda(table: Table, constant: Tensor) -> tuple[Tensor, Tensor, Logs]:
    shift = _choose_shift(table, constant)
    lambda1, logs = search(table, shift, (-math.inf, math.inf), constant)
    depth = _depth(lambda1, logs)
    held = depth > torch.where(shift > 0, _SAFE_DEPTH, _TOLERATED_DEPTH)
    return (lambda1 * _SAFE_DEPTH / depth).where(held, lambda1), shift, logs


def _yeo_johnson_lambda(table: Table, constant: Tensor, dtype: torch.dtype) -> tuple[Tensor, Logs]:
    """That of scikit-learn, unless it squeezes a column into two outputs that cannot be inverted.

    That is so for flags and for counts that are nearly all 0. A lesser power hardly changes them.
    """
    lambda1, logs = search(table, None, scipys_limits(table, torch.float64), constant)
    mirror = 2 * (table.high <= 0)
    depth = _depth(lambda1 - mirror, logs).where(~(has_both_signs(table) | constant), 0)
    target = torch.where(logs.two_valued, _SAFE_DEPTH, _TOLERATED_DEPTH)
    held = depth > target.where(logs.two_valued, -math.log(16 * torch.finfo(dtype).eps))
    if (held & ~logs.two_valued).any():
        point = lambda1.where(held, 1), None, logs.mean.where(held, 0)
        held &= bimodality(table.moments(*point), *table.ends(*point)) > 0.999
    return ((lambda1 - mirror) * target / depth + mirror).where(held, lambda1), logs


def _rescale_box_cox(
    table: Table, lambda1: Tensor, shift: Tensor, logs: Logs, stored: Rounding
) -> StateDict:
    scale = stored(logs.mean.exp())
    # Dividing rounds. Subtracting first keeps close values apart: the geometric mean from a narrow
    # column, and the least value from a shifted one.
    narrow = logs.below < math.log(_NARROW)
    offset = stored((scale - shift).where(narrow, table.low.clamp(max=0)))
    lambda2 = stored((offset + shift) / scale)
    moments = table.moments(lambda1, lambda2 * scale - offset, scale.log())
    state = {"offset": offset, "scale": scale, "lambda2": lambda2}
    return state | {"mean": moments.y, "std": moments.variance.sqrt()}


def _rescale_yeo_johnson(table: Table, lambda1: Tensor, logs: Logs, stored: Rounding) -> StateDict:
    """The anchor is where the logarithms have their mean."""
    mixed, home = has_both_signs(table), torch.ones_like(lambda1).copysign(logs.mean)
    power = lambda1.where(home > 0, 2 - lambda1)
    exponent = power * (home * logs.mean + logs.above.where(home > 0, logs.below))
    plain = mixed & (exponent < _GREATEST_PLAIN_EXPONENT)
    anchor, home = logs.mean.abs().expm1().where(~plain, 0), home.where(~plain, 1)
    narrow = ~mixed & (logs.below.where(home > 0, logs.above) < math.log(_NARROW))
    offset, scale = stored(home * anchor).where(narrow, 0), stored(1 + anchor)
    anchor = offset.where(narrow, home * (scale - 1))

    moments = table.moments(lambda1, None, signed_log(anchor).where(~mixed, 0))
    # With both signs those are the moments of the plain transform.
    factor = scale.pow(-power).where(mixed, 1)
    mean = (moments.y - yeo_johnson(anchor, lambda1).where(mixed, 0)) * factor
    state = {"offset": offset, "scale": scale, "lambda2": home.where(narrow, stored(home / scale))}
    return state | {"mean": mean, "std": moments.variance.sqrt() * factor}


def _apply(state: StateDict, x: Tensor, is_yeo_johnson: bool) -> Tensor:
    tensors = [state[name] for name in power_layer.State._fields]
    return power_layer.OP(x, *tensors, is_yeo_johnson, False, False, None)


def state_for(
    table: Table,
    lambda1: Tensor,
    shift: Tensor | None,
    logs: Logs,
    *,
    standardize: bool,
    tails: bool,
    dtype: torch.dtype,
) -> StateDict:
    """A layer's tensors. Each is rounded to `dtype` before the next is derived from it."""

    def stored(value: Tensor) -> Tensor:
        return value.to(dtype).double()

    lambda1, constant = stored(lambda1), table.is_constant(dtype)
    state = {name: torch.full_like(lambda1, v) for name, v in unfitted(shift is None).items()}
    state["lambda1"] = lambda1
    if standardize and shift is None:
        state |= _rescale_yeo_johnson(table, lambda1, logs, stored)
    elif standardize and shift is not None:
        state |= _rescale_box_cox(table, lambda1, shift, logs, stored)
    elif shift is not None:
        state["lambda2"] = stored(shift)
    state["std"] = state["std"].where(~constant, 1)

    low, high = table.low - state["offset"], table.high - state["offset"]
    size = state["lambda2"].abs()
    if shift is None:  # only rounding could take t to 0
        state["floor"] = -size * (1 - torch.finfo(dtype).eps)
    else:
        least = low / state["scale"] + size
        state["floor"] = (least / 2).clamp(max=DEFAULT_EPS).maximum(size * _LEAST_FLOOR) - size

    if standardize and tails:
        # A constant column has no range to measure by, so it is given one in proportion to t.
        padding = state["scale"] / 4 * constant
        ends = _apply(
            state, torch.stack([table.low - padding, table.high + padding]), shift is None
        )
        state |= {"low": low - padding, "high": high + padding, "span": ends[1] - ends[0]}
        state["nonnegative"] = (table.low >= 0).double()
    usable = stored(torch.stack(list(state.values()))).isfinite().all(0) & (
        stored(state["std"]) > 0
    )
    table.refuse(
        ~usable, f"is out of range for a layer of {dtype}; use a wider dtype or other bounds"
    )
    return {name: value.to(dtype) for name, value in state.items()}


def _merges_neighbours(table: Table, state: StateDict, is_yeo_johnson: bool) -> Tensor:
    """Whether a tenth of the steps from one row to the next are lost, in the first rows."""
    x, dtype = table.sample(), compute_dtype(state["lambda1"].dtype)
    y = _apply(state, x if x.itemsize > 2 else x.to(dtype), is_yeo_johnson).to(dtype)
    steps = x.double().diff(dim=0).abs() > 0
    lost = (steps & (y[1:] == y[:-1])).sum(0)
    return (lost >= 3) & (10 * lost >= steps.sum(0)) & ~table.is_constant(dtype)


def fit_state(
    table: Table,
    limits: tuple[float, float],
    *,
    is_yeo_johnson: bool,
    standardize: bool,
    tails: bool,
    dtype: torch.dtype,
) -> StateDict:
    state = {name: table.low.new_empty(len(table.low), dtype=dtype) for name in unfitted(False)}
    lossy, wide = torch.empty_like(table.low, dtype=torch.bool), compute_dtype(dtype)
    for columns, block in table.blocks():
        constant, shift = block.is_constant(dtype), None
        if is_yeo_johnson:
            lambda1, logs = _yeo_johnson_lambda(block, constant, wide)
        else:
            lambda1, shift, logs = _box_cox_lambda(block, constant)
        lambda1 = lambda1.clamp(*limits)
        part = state_for(
            block, lambda1, shift, logs, standardize=standardize, tails=tails, dtype=dtype
        )
        for name, value in part.items():
            state[name][columns] = value
        if standardize:
            lossy[columns] = _merges_neighbours(block, part, is_yeo_johnson)
            # Beyond this depth, even values that lie far apart are merged.
            depth = _depth(lambda1 - 2 * (block.high <= 0), logs) * ~has_both_signs(block)
            lossy[columns] |= (depth > -2 * math.log(torch.finfo(wide).eps)) & is_yeo_johnson
        else:
            lossy[columns] = is_lossy(block, lambda1, shift, logs.two_valued, wide)
    cure = (
        "replace sentinels with NaN, or pass bounds"
        if standardize
        else "standardize=True rescales it first"
    )
    table.warn(lossy, f"overflows or has values that the layer merges in {wide}; {cure}")
    return state
