"""A layer at the end of a probabilistic forecast: its mean, and the layer as a bijection."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from ._compat import is_jit_tracing
from ._ops import power_layer
from ._ops.power_layer.features import Options, lined_up
from ._support.bijections import Increasing, equal, unless_missing
from ._support.numbers import as_parameter
from ._support.registry import beside

# An exponential tail moves the bulk of the integral outwards. By here the mean overflows float32.
_REACH = 16.0
_INTERVALS, _ROUNDS = 256, 3
_ELEMENTS_AT_ONCE = 1 << 10


def _expectation(increasing: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """The mean of increasing(z) for a standard normal z, in each row of the column `like`.

    An inverse has kinks, and can be steep within a millionth of a standard deviation, so no fixed
    rule will do. But as it is increasing, an interval's error is at most its rise times its
    probability. Each round moves the edges so that those products are equal.
    """
    even = torch.linspace(0, 1, _INTERVALS + 1, dtype=like.dtype, device=like.device)
    even = even.repeat(like.shape[0], 1)
    edges, info = _REACH * (2 * even - 1), torch.finfo(like.dtype)
    for _ in range(_ROUNDS):
        left, width = edges[:, :-1], edges.diff()
        nearest = torch.zeros_like(left).clamp(left, edges[:, 1:])
        rise = increasing(edges).clamp(-info.max / 64, info.max / 64).diff().abs()
        error = rise * width * (-nearest.square() / 2).exp()
        wanted = (error / (error.amax(1, keepdim=True) + info.tiny**0.5) + info.eps**2).sqrt()
        # Half the edges stay evenly spread, so that no interval grows too wide for the density.
        share = (wanted / wanted.sum(1, keepdim=True) + width / (2 * _REACH)) / 2
        total = share.cumsum(1)
        index = torch.searchsorted(total, even).clamp(max=_INTERVALS - 1)
        within = 1 - (total.gather(1, index) - even) / share.gather(1, index)
        edges = left.gather(1, index) + width.gather(1, index) * within
    # Gauss's rule of two points in each interval.
    width = edges.diff()
    z = torch.cat([edges[:, :-1] + width * (0.5 + side / 12**0.5) for side in (-1, 1)], 1)
    weights = width.repeat(1, 2) * (-z.square() / 2).exp()
    return (increasing(z) * (weights / weights.sum(1, keepdim=True))).sum(1)


def mean_of_inverse(
    loc: Tensor, scale: Tensor | float, state: list[Tensor], index: Any, dim: int, options: Options
) -> Tensor:
    dtype = torch.result_type(loc, scale) if isinstance(scale, Tensor) else loc.dtype
    dtype = dtype if dtype.is_floating_point else state[0].dtype
    wide = torch.float32 if loc.is_mps else torch.float64
    std = beside(loc, as_parameter(scale)).to(wide)
    loc, std = torch.broadcast_tensors(loc.to(wide), std)
    state = lined_up(loc, state, index, dim, options)
    columns = [tensor.expand_as(loc).reshape(-1, 1) for tensor in (loc, std, *state)]

    def mean_of_rows(loc: Tensor, scale: Tensor, *state: Tensor) -> Tensor:
        return _expectation(lambda z: power_layer.OP(loc + scale * z, *state, *options), loc)

    parts: Any = [columns]
    if not (torch.compiler.is_compiling() or is_jit_tracing()):  # a trace would fix their number
        parts = zip(*(column.split(_ELEMENTS_AT_ONCE) for column in columns), strict=True)
    mean, greatest = torch.cat([mean_of_rows(*part) for part in parts]), torch.finfo(dtype).max
    return mean.where(mean.isinf(), mean.clamp(-greatest, greatest)).view(loc.shape).to(dtype)


class LayerTransform(Increasing):
    """It reads the layer at each call, so it follows training, fitting and loading."""

    domain = codomain = constraints.real

    def __init__(self, layer: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size=cache_size)
        self.layer = layer

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LayerTransform):
            return False
        a, b = self.layer, other.layer
        same_kind = (type(a), a.tails, a.dim) == (type(b), b.tails, b.dim)
        return same_kind and all(map(equal, a.state_dict().values(), b.state_dict().values()))

    def with_cache(self, cache_size: int = 1) -> "LayerTransform":
        return self if self._cache_size == cache_size else LayerTransform(self.layer, cache_size)

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        count, dim = self.layer.num_features, self.layer.dim
        trailing = max(len(shape) - 1 - dim, 0) if dim >= 0 else -1 - dim
        return torch.broadcast_shapes(shape, [count, *[1] * trailing] if count > 1 else [])

    inverse_shape = forward_shape

    def _arguments(self, x: Tensor, inverse: bool) -> tuple[Any, ...]:
        layer, x = self.layer, x.expand(self.forward_shape(x.shape))
        options = layer._IS_YEO_JOHNSON, inverse, layer.tails, None
        if layer.num_features == 1:  # which any shape may hold
            state = [tensor.squeeze() for tensor in layer._state()]
        else:
            state = lined_up(x, layer._state(), None, layer.dim, options)
        state[-1] = torch.zeros_like(state[-1])  # `nonnegative`: a bijection must not cut at 0
        return x, *state, *options

    def _call(self, x: Tensor) -> Tensor:
        return unless_missing(power_layer.OP(*self._arguments(x, False)), x.isnan())

    def _inverse(self, y: Tensor) -> Tensor:
        return unless_missing(power_layer.OP(*self._arguments(y, True)), y.isnan())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # A float16 slope would underflow.
        wide = x.to(
            torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.float64
        )
        slope, _ = power_layer.BACKWARD(
            wide.new_ones(()), *self._arguments(wide, False), [True, False]
        )
        log = torch.where(x.isnan(), 1.0, slope).log()
        return unless_missing(log, x.isnan()).to(x.dtype if x.is_floating_point() else y.dtype)
