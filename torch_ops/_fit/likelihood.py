"""The search for each column's lambda.

Once a column is divided by its geometric mean, the likelihood is greatest where the variance of
its transform is least, and the logarithm of that variance is convex in lambda.
"""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from .table import Data, Group, Moments, Table, refuse_columns

Bounds = tuple[float, float] | None

_MAX_PASSES = 60
# Convergence is quadratic, so a step this small leaves an error of about its square.
_TOLERANCE = 1e-5


class Logs(NamedTuple):
    """Where each column's `log(x + shift)` lies."""

    mean: Tensor
    below: Tensor  # from the least to the mean
    above: Tensor  # from the mean to the greatest


def fit_box_cox(
    data: Data,
    lambda2: Tensor | float | None = None,
    *,
    bounds: tuple[float, float] | None = None,
    process_group: Group = None,
) -> Tensor:
    """Each feature's maximum-likelihood `lambda1`, as scikit-learn's `PowerTransformer` has it.

    Args:
        data: a tensor or NumPy array with features along its last dimension (1-D is one feature),
            or a re-iterable of such batches, such as a `DataLoader`. NaNs are skipped.
        lambda2: the shift, for all features or for each. `data + lambda2` must be positive.
        bounds: `(low, high)`, to confine the result.
        process_group: with one, each rank passes its own rows and all get the result of the whole.

    Returns:
        A tensor of shape `[features]`: float64 for float64 data, and otherwise float32.
    """
    limits = parse_bounds(bounds)
    table = Table(data, process_group)
    shift = torch.as_tensor(
        0 if lambda2 is None else lambda2, device="cpu", dtype=torch.float64
    ).detach()
    if shift.numel() not in (1, len(table.low)) or not shift.isfinite().all():
        raise ValueError(
            f"lambda2 must be finite, with one value or one for each of {len(table.low)} features; "
            f"got shape {list(shift.shape)}"
        )
    lambda1, _ = search(table, shift.flatten().expand_as(table.low), limits)
    return lambda1.to(data.device if isinstance(data, Tensor) else "cpu", table.dtype)


def parse_bounds(bounds: Bounds) -> tuple[float, float]:
    low, high = (-math.inf, math.inf) if bounds is None else map(float, bounds)
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"bounds must be (low, high) with low <= high, got {bounds}")
    return low, high


def _newton_step(moments: Moments, logs: Logs) -> tuple[Tensor, Tensor]:
    """The slope of log(variance) / 2, and the step towards its zero."""
    m = moments
    ratio = (m.y_y1 - m.y * m.y1) / m.variance
    slope = ratio - m.c
    curvature = (m.y_y2_plus_y1_y1 - m.y1.square() - m.y * m.y2) / m.variance - 2 * ratio.square()
    # The slope nears `above - 1 / lambda` and `-below - 1 / lambda` at the far ends, where a plain
    # step would only double lambda. This function of the slope is linear there.
    up, down = 1 / (logs.above - slope), 1 / (logs.below + slope)
    residual = slope * (up / logs.above + down / logs.below)
    return slope, -residual / (curvature * (up.square() + down.square()))


def search(table: Table, shift: Tensor, limits: tuple[float, float]) -> tuple[Tensor, Logs]:
    """Newton's method inside a shrinking bracket, with one pass over the data for each step."""
    refuse_columns(
        table.low + shift <= 0,
        "is not positive after the shift; pass a larger lambda2, or let nn.BoxCox choose one",
    )
    lambda1 = torch.zeros_like(table.low)
    center = (table.low + shift).log()
    moments = table.moments(lambda1, shift, center)
    least, greatest = (
        Table(end[None], None).moments(lambda1, shift, center).c for end in (table.low, table.high)
    )
    logs = Logs(center + moments.c, moments.c - least, greatest - moments.c)
    constant = ~((logs.below > 0) & (logs.above > 0))
    unit = moments.variance.rsqrt()  # the change of lambda that alters the shape noticeably

    # Further out, the extreme value alone makes the variance greater than it is at 0.
    reach = 2 * moments.rows.log() + 10
    low, high = -reach / logs.below, reach / logs.above
    done, last_step = constant.clone(), torch.full_like(lambda1, math.inf)
    for _ in range(_MAX_PASSES):
        slope, step = _newton_step(moments, logs)
        low, high = lambda1.where(slope < 0, low), lambda1.where(slope > 0, high)
        tolerance = _TOLERANCE * lambda1.abs().maximum(unit)
        converged = step.abs() <= tolerance
        sound = (low < lambda1 + step) & (lambda1 + step < high) & (step.abs() < last_step)
        middle = unit * (((low / unit).asinh() + (high / unit).asinh()) / 2).sinh()
        step = step.where(sound | converged, middle - lambda1)
        lambda1, last_step = lambda1.where(done, lambda1 + step), step.abs().where(sound, math.inf)
        done |= (
            converged
            | (high - low <= _TOLERANCE * tolerance)
            | (high <= limits[0])
            | (low >= limits[1])
        )
        if done.all():
            break
        moments = table.moments(lambda1.where(~done, 0), shift, logs.mean)
    else:
        warnings.warn(
            f"the Box-Cox fit did not converge in {_MAX_PASSES} passes for columns "
            f"{(~done).nonzero().flatten().tolist()}; does the data change from pass to pass?",
            RuntimeWarning,
            stacklevel=3,
        )
    return lambda1.where(~constant, 1).clamp(*limits), logs
