"""A scaler in a probabilistic forecast: the mean in raw units, and the scaler as a `Transform`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.utils.checkpoint import checkpoint

from .._compat import is_exporting, is_inside_func_transform, is_jit_tracing
from .._registry.checks import compute_dtype
from .._registry.numbers import as_parameter
from .._registry.records import beside
from .bijections import Increasing, equal, unless_missing

if TYPE_CHECKING:
    from ..nn._features import Index
    from ..nn._layers import PowerLayer
    from .scaler import Scaler

# The integral runs over this many standard deviations on either side. It is wide because an
# exponential inverse moves the integrand's peak outwards. One that moved it further than this would
# overflow float32.
_REACH = 16.0
_INTERVALS, _ROUNDS = 256, 3
_ELEMENTS_AT_ONCE = 1 << 10


def _search_sorted(rows: Tensor, values: Tensor) -> Tensor:
    """The index of the first element in each row that reaches a value, or else of the last."""
    if not is_exporting():
        return torch.searchsorted(rows, values).clamp(max=_INTERVALS - 1)
    # ONNX has no searchsorted, so an exported graph spells the bisection out.
    index, step = torch.zeros_like(values, dtype=torch.int64), _INTERVALS // 2
    while step > 0:
        index = torch.where(rows.gather(1, index + step - 1) < values, index + step, index)
        step //= 2
    return index


def _choose_edges(increasing: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """Cut the line into intervals for integrating increasing(z) over a standard normal z.

    An inverse has kinks, and can be steep within a millionth of a standard deviation, so no fixed
    rule will do. But as it is increasing, an interval's error is at most its rise times its
    probability. Each round moves the edges so that those products are equal. The result has a row
    of edges for each row of `like`.
    """
    even = torch.linspace(0, 1, _INTERVALS + 1, dtype=like.dtype, device=like.device)
    even = even.repeat(like.shape[0], 1)
    edges, info = _REACH * (2 * even - 1), torch.finfo(like.dtype)
    for _ in range(_ROUNDS):
        left, width = edges[:, :-1], edges.diff()
        nearest_to_zero = torch.zeros_like(left).clamp(left, edges[:, 1:])
        rise = increasing(edges).clamp(-info.max / 64, info.max / 64).diff().abs()
        error = rise * width * (-nearest_to_zero.square() / 2).exp()
        # Cutting an interval into n parts divides each part's error by n squared.
        parts = (error / (error.amax(1, keepdim=True) + info.tiny**0.5) + info.eps**2).sqrt()
        # Half the edges stay evenly spread, so that no interval grows too wide for the density.
        share = (parts / parts.sum(1, keepdim=True) + width / (2 * _REACH)) / 2
        # The new edges lie at equal steps of the cumulative share.
        total = share.cumsum(1)
        index = _search_sorted(total, even)
        within = 1 - (total.gather(1, index) - even) / share.gather(1, index)
        edges = left.gather(1, index) + width.gather(1, index) * within
    return edges


def _mean_of_rows(scaler: "Scaler", loc: Tensor, scale: Tensor) -> Tensor:
    """Integrate each prediction's mean. Every tensor has the shape `[predictions, 1]`."""

    def raw_at(z: Tensor) -> Tensor:
        return scaler.inverse(loc + scale * z)

    edges = _choose_edges(raw_at, loc)
    # This is Gauss's rule with two points in each interval.
    width = edges.diff()
    z = torch.cat([edges[:, :-1] + width * (0.5 + side / 12**0.5) for side in (-1, 1)], 1)
    weights = width.repeat(1, 2) * (-z.square() / 2).exp()
    return (raw_at(z) * (weights / weights.sum(1, keepdim=True))).sum(1)


def _mean_without_saving(scaler: "Scaler", loc: Tensor, scale: Tensor) -> Tensor:
    """`_mean_of_rows`, recomputed in backward, since its temporaries take 160 kB for each row."""
    tensors = [loc, scale, *scaler._tensors()]
    needs_backward = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    # torch.func cannot recompute, and an exported or traced graph does not say what to save.
    can_recompute = not (is_inside_func_transform() or is_exporting() or is_jit_tracing())
    if needs_backward and can_recompute:
        return checkpoint(
            _mean_of_rows, scaler, loc, scale, use_reentrant=False, preserve_rng_state=False
        )
    return _mean_of_rows(scaler, loc, scale)


def mean_of_inverse(scaler: "Scaler", loc: Tensor, scale: Tensor | float) -> Tensor:
    """The mean of `scaler.inverse(loc + scale * z)` for a standard normal z."""
    dtype = torch.result_type(loc, scale) if isinstance(scale, Tensor) else loc.dtype
    dtype = compute_dtype(dtype if dtype.is_floating_point else scaler.offset.dtype)
    wide = torch.float32 if loc.is_mps else torch.float64
    std = beside(loc, as_parameter(scale)).to(wide)
    loc, std = torch.broadcast_tensors(loc.to(wide), std)
    missing = loc.isnan() | std.isnan()

    def as_column(tensor: Tensor) -> Tensor:
        return tensor.expand_as(missing).reshape(-1, 1)

    scaler = scaler._map(as_column)
    loc, std = (as_column(torch.where(missing, 0.0, tensor)) for tensor in (loc, std))
    if torch.compiler.is_compiling() or is_jit_tracing():  # A trace would fix the number of parts.
        mean = _mean_without_saving(scaler, loc, std)
    else:
        columns = (tensor.split(_ELEMENTS_AT_ONCE) for tensor in (loc, std, *scaler._tensors()))
        parts = [
            _mean_without_saving(scaler._holding(tensors), locs, stds)
            for locs, stds, *tensors in zip(*columns, strict=True)
        ]
        mean = torch.cat(parts)
    greatest = torch.finfo(dtype).max
    mean = mean.where(mean.isinf(), mean.clamp(-greatest, greatest))
    return unless_missing(mean.view(missing.shape), missing).to(dtype)


class _Bijection(Increasing):
    """A scaler as a `Transform`. A subclass says where the scaler comes from."""

    domain = codomain = constraints.real

    def _scaler_for(self, shape: Sequence[int]) -> "Scaler":
        """The scaler, with tensors that broadcast with a value of this shape."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        a, b = self._scaler_for(()), other._scaler_for(())
        return a.kind == b.kind and all(map(equal, a._tensors(), b._tensors()))

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(shape, self._scaler_for(shape).offset.shape)

    inverse_shape = forward_shape

    def _prepare(self, value: Tensor) -> tuple["Scaler", Tensor]:
        scaler = self._scaler_for(value.shape)
        # A bijection must not cut its inverse at 0.
        scaler = scaler._replace(nonnegative=torch.zeros_like(scaler.nonnegative))
        return scaler, value.expand(torch.broadcast_shapes(value.shape, scaler.offset.shape))

    def _call(self, x: Tensor) -> Tensor:
        scaler, x = self._prepare(x)
        return unless_missing(scaler.transform(x), x.isnan())

    def _inverse(self, y: Tensor) -> Tensor:
        scaler, y = self._prepare(y)
        return unless_missing(scaler.inverse(y), y.isnan())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scaler, x = self._prepare(x)
        return scaler._log_slope(x).to(x.dtype if x.is_floating_point() else y.dtype)


class ScalerTransform(_Bijection):
    """The `Transform` that `Scaler.as_transform` returns."""

    def __init__(self, scaler: "Scaler", cache_size: int = 0) -> None:
        super().__init__(cache_size=cache_size)
        self.scaler = scaler

    def with_cache(self, cache_size: int = 1) -> "ScalerTransform":
        return self if self._cache_size == cache_size else ScalerTransform(self.scaler, cache_size)

    def _scaler_for(self, shape: Sequence[int]) -> "Scaler":
        return self.scaler


class LayerTransform(_Bijection):
    """A layer's `Transform`. It reads the layer at each call, so it follows training and loads."""

    index: "Index" = None  # A transform that was pickled without an index has this one.

    def __init__(self, layer: "PowerLayer", index: "Index" = None, cache_size: int = 0) -> None:
        super().__init__(cache_size=cache_size)
        self.layer, self.index = layer, index

    def with_cache(self, cache_size: int = 1) -> "LayerTransform":
        if self._cache_size == cache_size:
            return self
        return LayerTransform(self.layer, self.index, cache_size)

    def _scaler_for(self, shape: Sequence[int]) -> "Scaler":
        return self.layer._scaler_for_shape(shape, self.index)
