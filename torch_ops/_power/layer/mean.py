"""The mean in raw units of a normal prediction, by numerical integration."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..._compat import is_exporting, is_inside_func_transform, is_jit_tracing
from ..._registry.checks import compute_dtype
from ..._registry.layout import has_strides, widest_float
from ..._registry.numbers import Real, as_parameter
from ..._registry.records import moved_to
from .bijections import unless_missing
from .curve import with_its_tails
from .operator import forward, inverse
from .state import State

# The line is cut at these standard scores. They reach far out, because an exponential inverse moves
# the integrand's peak outwards. A mean whose peak lay beyond 16 would overflow float32.
_CUTS = (-16, -7, -3, 0, 3, 7, 16)
_KINKS = 3
_INTERVALS = len(_CUTS) + _KINKS - 1


def _rule(like: Tensor) -> tuple[Tensor, Tensor]:
    """A tanh-sinh rule on [0, 1], as its nodes and log2 of its weights, along a new first dim.

    Its points crowd at the ends, where the inverse can be steep within a millionth of a standard
    deviation.
    """
    points, step = 16, 0.28
    index = torch.arange(points, dtype=like.dtype, device=like.device)
    growth = ((index - (points - 1) / 2) * step).exp().reshape(-1, *[1] * like.ndim)
    nodes = 1 / (1 + (math.pi / 2 * (1 / growth - growth)).exp())
    return nodes, ((growth + 1 / growth) * nodes * (1 - nodes)).log2()


def _edges(state: State, loc: Tensor, scale: Tensor) -> Tensor:
    """The sorted standard scores of the cuts and of the inverse's kinks, along a new first dim.

    The kinks are the outputs of the two knots and of x = 0. Without tails, Box-Cox's floor takes
    the place of the lower knot.
    """
    offset = state.offset.to(loc.dtype)
    knots = with_its_tails(state)
    has_tails = knots.has_tails > 0
    low = torch.where(has_tails, knots.low_knot, state.floor * state.scale)
    places = torch.stack([offset + low, offset + knots.high_knot, torch.zeros_like(offset)])
    levels = forward(state, places).reshape(_KINKS, *[1] * (loc.ndim - offset.ndim), *offset.shape)
    kinks = ((levels - loc) / scale.masked_fill(scale == 0, 1)).clamp(_CUTS[0], _CUTS[-1])
    cuts = torch.stack([torch.full_like(loc, cut) for cut in _CUTS])
    return torch.cat([cuts, kinks]).sort(dim=0).values


def _sums(*arguments: Any) -> tuple[Tensor, Tensor]:
    """One interval's sums of the weighted inverse and of the weights, per unit of its length.

    The state comes as plain arguments, so that a checkpoint notices if they change in place.
    """
    loc, scale, start, length, nodes, log2_weights, *fields = arguments
    z = start.addcmul(length, nodes)
    weights = log2_weights.addcmul(z, z, value=-0.5 / math.log(2)).exp2_()
    weights.clamp_min_(torch.finfo(z.dtype).tiny)  # An infinity times 0 would be NaN.
    weight = weights.sum(0)
    # Reusing the two buffers halves the time, much of which goes to page faults.
    raw = inverse(State(*fields), z.mul_(scale).add_(loc))
    return weights.mul_(raw).sum(0), weight


def _sums_without_saving(state: State, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    """`_sums`, recomputed in backward, so that only one interval's points are held at a time."""
    arguments = *tensors, *state._fields()
    inputs = *tensors, *state._tensors()
    is_followed = torch.is_grad_enabled() and any(t.requires_grad for t in inputs)
    # torch.func cannot recompute, and a graph that is being recorded does not say what to save.
    is_recorded = is_exporting() or is_jit_tracing() or not has_strides(tensors[0].device)
    if is_followed and not (is_recorded or is_inside_func_transform()):
        return checkpoint(_sums, *arguments, use_reentrant=False, preserve_rng_state=False)
    return _sums(*arguments)


def mean_of_inverse(state: State, loc: Tensor, scale: Tensor | Real) -> Tensor:
    """The mean of `inverse(state, loc + scale * z)` for a standard normal z."""
    dtype = (loc * scale).dtype if isinstance(scale, Tensor) else loc.dtype
    dtype = compute_dtype(dtype if dtype.is_floating_point else state.offset.dtype)
    wide = torch.promote_types(dtype, widest_float(loc.device))
    std = moved_to(loc, as_parameter(scale).to(wide))
    loc, std, _ = torch.broadcast_tensors(loc.to(wide), std, state.offset)
    missing = loc.isnan() | std.isnan()
    loc, std = loc.masked_fill(missing, 0), std.masked_fill(missing, 0)

    # The integral does not depend on the edges, so they need no gradient.
    edges, rule = _edges(state._map(Tensor.detach), loc.detach(), std.detach()), _rule(loc)
    total = weight = torch.zeros_like(loc)
    for i in range(_INTERVALS):
        # Far out past the last kink, float32 could hold neither the inverse nor the density.
        own = wide if i in (0, _INTERVALS - 1) else dtype
        length = edges[i + 1] - edges[i]
        sums = _sums_without_saving(
            state, *(t.to(own) for t in (loc, std, edges[i], length, *rule))
        )
        total = total + sums[0].masked_fill(length == 0, 0) * length
        weight = weight + sums[1] * length
    mean, greatest = total / weight, torch.finfo(dtype).max
    # A finite mean must stay finite in the cast.
    mean = mean.where(mean.isinf(), mean.clamp(-greatest, greatest))
    return unless_missing(mean, missing).to(dtype)
