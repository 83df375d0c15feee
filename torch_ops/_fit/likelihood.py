"""The search for each column's lambda.

Once a column's transform is divided by the geometric mean of its slopes, the likelihood is greatest
where the variance is least, and the logarithm of that variance is convex in lambda.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.select import select
from .table import Moments, Table

Limits = tuple[Tensor | float, Tensor | float]

_MAX_PASSES = 60
# Convergence is quadratic, so a step this small leaves an error of about its square.
_TOLERANCE = 1e-5
# The square of e to this power still fits float64.
_GREATEST_EXPONENT = 340.0


class Logs(NamedTuple):
    """Where each column's logarithms lie."""

    mean: Tensor
    below: Tensor  # from the least to the mean
    above: Tensor  # from the mean to the greatest
    two_valued: Tensor


def signed_log(x: Tensor) -> Tensor:
    """Yeo-Johnson's logarithm: the slope at x is the exponential of lambda - 1 times this."""
    return x.abs().log1p().copysign(x)


def has_both_signs(table: Table) -> Tensor:
    return (table.low < 0) & (table.high > 0)


def bimodality(moments: Moments, least: Moments, greatest: Moments) -> Tensor:
    """The variance as a share of the most that the range and mean allow. Two values give 1."""
    return moments.variance / ((moments.y - least.y) * (greatest.y - moments.y))


def _newton_step(moments: Moments, logs: Logs) -> tuple[Tensor, Tensor]:
    """The slope of log(variance) / 2, and the step towards its zero."""
    m = moments
    variance = m.variance
    ratio = m.y_y1.addcmul(m.y, m.y1, value=-1).div_(variance)
    slope = ratio - m.c
    curvature = m.y_y2_plus_y1_y1.addcmul(m.y1, m.y1, value=-1).addcmul_(m.y, m.y2, value=-1)
    curvature.div_(variance).addcmul_(ratio, ratio, value=-2)
    # The slope nears `above - 1 / lambda` and `-below - 1 / lambda` at the far ends, where a plain
    # step would only double lambda. This function of the slope is linear there.
    up, down = (logs.above - slope).reciprocal_(), (logs.below + slope).reciprocal_()
    residual = (up / logs.above).addcdiv_(down, logs.below).mul_(slope)
    return slope, residual.div_(curvature.mul_((up * up).addcmul_(down, down))).neg_()


def search(
    table: Table, shift: Tensor | None, limits: Limits, constant: Tensor
) -> tuple[Tensor, Logs]:
    """Newton's method inside a shrinking bracket, with one pass over the data for each step.

    Without a shift, the transform is Yeo-Johnson.
    """
    # The search starts where the transform is the logarithm, or the identity if there is none.
    if shift is None:
        mixed = has_both_signs(table)
        start = (2.0 * (table.low < 0) - 1.0 * mixed).double()
        center = signed_log(torch.zeros_like(start).clamp(table.low, table.high))
    else:
        table.refuse(
            table.low + shift <= 0,
            "is not positive after the shift; pass a larger lambda2, or use Yeo-Johnson",
        )
        mixed, start = torch.zeros_like(constant), torch.zeros_like(table.low)
        center = (table.low + shift).log()
    moments = first = table.moments(start, shift, center)
    least, greatest = table.ends(start, shift, center)
    two_valued = bimodality(first, least, greatest) > 1 - 1e-6
    logs = Logs(center + first.c, first.c - least.c, greatest.c - first.c, two_valued)
    constant = constant | ~((logs.below > 0) & (logs.above > 0))
    unit = first.variance.rsqrt()  # the change of lambda that alters the shape noticeably

    # Further out, the extreme value alone makes the variance greater than it is at the start.
    reach = 2 * first.rows.log() + 10 + 2 * mixed * greatest.c.maximum(-least.c)
    low, high = start - reach / logs.below, start + reach / logs.above
    # With both signs there is no centering, so the sums could overflow.
    safe = (
        (2 + _GREATEST_EXPONENT / least.c).where(mixed, -math.inf),
        (_GREATEST_EXPONENT / greatest.c).where(mixed, math.inf),
    )
    lowest, highest = (torch.zeros_like(start).add(limit).clamp(*safe) for limit in limits)
    lambda1, center = start, logs.mean.where(~mixed, 0)
    done, last_step = constant.clone(), torch.full_like(start, math.inf)
    noise = torch.zeros_like(start)
    for _ in range(_MAX_PASSES):
        slope, step = _newton_step(moments, logs)
        low, high = select(slope < 0, lambda1, low), select(slope > 0, lambda1, high)
        size, tolerance = step.abs(), _TOLERANCE * lambda1.abs().maximum(unit)
        converged = size <= tolerance.maximum(noise)
        moved = lambda1 + step
        sound = (low < moved) & (moved < high) & (size < last_step)
        last_step = size.where(sound, math.inf)
        if not (steps := sound | converged | done).all():
            middle = unit * (((low / unit).asinh() + (high / unit).asinh()) / 2).sinh()
            moved = moved.where(steps, middle)
        lambda1 = select(done, lambda1, moved.clamp(lowest, highest))
        narrow = high - low <= (_TOLERANCE * tolerance).maximum(noise)
        done |= converged | narrow | (high <= lowest) | (low >= highest)
        if done.all():
            break
        moments = table.moments(select(done, start, lambda1), shift, center, wanted=~done)
        if not table.is_fixed:
            # Where other rows came this time, nothing is gained below the standard error.
            drift = (center + moments.c - logs.mean).abs()
            others = drift > 1e-9 * (logs.below + logs.above) + 1e-14 * center.abs()
            noise = (first.rows.rsqrt() * 4 / (logs.below + logs.above)).where(others, noise)
    table.warn(
        ~done, f"did not converge in {_MAX_PASSES} passes; check that the data stays the same"
    )
    return lambda1.where(~constant, 1).clamp(*(start * 0 + limit for limit in limits)), logs
