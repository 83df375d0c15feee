"""The mean in raw units of a normal prediction, by numerical integration."""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._compat import is_exporting, is_inside_func_transform, is_jit_tracing
from .._registry.checks import compute_dtype
from .._registry.numbers import as_parameter
from .._registry.records import beside
from .bijections import unless_missing
from .operator import forward, inverse
from .state import State

# The line is cut at these standard scores. They reach far out, because an exponential inverse moves
# the integrand's peak outwards. A mean whose peak lay beyond 16 would overflow float32.
_CUTS = (-16.0, -7.0, -3.0, 0.0, 3.0, 7.0, 16.0)
_KINKS = 3
_INTERVALS = len(_CUTS) + _KINKS - 1

# Each interval gets a tanh-sinh rule on [0, 1]. Its points crowd at the ends, where the inverse can
# be steep within a millionth of a standard deviation.
_POINTS, _STEP = 16, 0.28
_TIMES = [_STEP * (i - (_POINTS - 1) / 2) for i in range(_POINTS)]
_NODES = [(1 + math.tanh(math.pi / 2 * math.sinh(t))) / 2 for t in _TIMES]
_WEIGHTS = [math.cosh(t) / math.cosh(math.pi / 2 * math.sinh(t)) ** 2 for t in _TIMES]


def _edges(state: State, loc: Tensor, scale: Tensor) -> Tensor:
    """The sorted standard scores of the cuts and of the inverse's kinks, along a new first dim.

    The kinks are the outputs of the two knots and of x = 0. Without tails, Box-Cox's floor takes
    the place of the lower knot.
    """
    offset = state.offset.to(loc.dtype)
    low = torch.where(state.has_tails > 0, state.low_knot, state.floor * state.scale)
    places = torch.stack([offset + low, offset + state.high_knot, torch.zeros_like(offset)])
    levels = forward(state, places).reshape(_KINKS, *[1] * (loc.ndim - offset.ndim), *offset.shape)
    kinks = ((levels - loc) / scale.masked_fill(scale == 0, 1)).clamp(_CUTS[0], _CUTS[-1])
    cuts = _leading(_CUTS, loc).expand(-1, *loc.shape)
    return torch.cat([cuts, kinks]).sort(dim=0).values


def _leading(values: tuple[float, ...] | list[float], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, *[1] * like.ndim)


def _sums(
    state: State, loc: Tensor, scale: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """One interval's sums of the weighted inverse and of the weights, per unit of its length."""
    z = start.addcmul(end - start, _leading(_NODES, loc))
    weights = (
        _leading([math.log(w / sum(_WEIGHTS)) for w in _WEIGHTS], loc)
        .addcmul(z, z, value=-0.5)
        .exp_()
    )
    raw = inverse(state, loc.addcmul(scale, z))
    return (raw * weights).sum(0), weights.sum(0)


def _sums_without_saving(state: State, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    """`_sums`, recomputed in backward, so that only one interval's points are held at a time."""
    is_followed = any(t.requires_grad for t in (*tensors, *state._tensors()))
    # torch.func cannot recompute, and an exported or traced graph does not say what to save.
    can_recompute = not (is_inside_func_transform() or is_exporting() or is_jit_tracing())
    if is_followed and torch.is_grad_enabled() and can_recompute:
        return checkpoint(_sums, state, *tensors, use_reentrant=False, preserve_rng_state=False)
    return _sums(state, *tensors)


def mean_of_inverse(state: State, loc: Tensor, scale: Tensor | float) -> Tensor:
    """The mean of `inverse(state, loc + scale * z)` for a standard normal z."""
    dtype = torch.result_type(loc, scale) if isinstance(scale, Tensor) else loc.dtype
    dtype = compute_dtype(dtype if dtype.is_floating_point else state.offset.dtype)
    wide = torch.float32 if loc.is_mps else torch.float64
    std = beside(loc, as_parameter(scale).to(wide))
    loc, std, _ = torch.broadcast_tensors(loc.to(wide), std, state.offset)
    missing = loc.isnan() | std.isnan()
    loc, std = loc.masked_fill(missing, 0), std.masked_fill(missing, 0)

    # The inverse is continuous, so the integral does not depend on the edges: they need no gradient.
    edges = _edges(state._map(Tensor.detach), loc.detach(), std.detach())
    total = weight = torch.zeros_like(loc)
    for i in range(_INTERVALS):
        # Far out past the last kink, float32 could hold neither the inverse nor the density.
        own = wide if i in (0, _INTERVALS - 1) else dtype
        start, end = edges[i], edges[i + 1]
        sums = _sums_without_saving(state, *(t.to(own) for t in (loc, std, start, end)))
        total, weight = total + sums[0] * (end - start), weight + sums[1] * (end - start)
    mean, greatest = total / weight, torch.finfo(dtype).max
    # A finite mean must stay finite in the cast.
    mean = mean.where(mean.isinf(), mean.clamp(-greatest, greatest))
    return unless_missing(mean, missing).to(dtype)
