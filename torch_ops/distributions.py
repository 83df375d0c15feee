"""Transforms for `torch.distributions`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

from ._ops.box_cox import box_cox
from ._ops.inv_box_cox import inv_box_cox
from ._support.numbers import as_parameter

__all__ = ["BoxCoxTransform"]


class BoxCoxTransform(Transform):
    """`y = box_cox(x, lambda1, lambda2)`, with no clamp.

    For data whose transform is normal, use the inverse:
    `TransformedDistribution(Normal(loc, scale), BoxCoxTransform(lambda1).inv)`. At `lambda1 = 0`
    that is the log-normal. Elsewhere the transform's range is a half-line, and a sample beyond it
    becomes the end of the support: `-lambda2` or infinity.
    """

    bijective = True
    sign = 1

    def __init__(
        self, lambda1: Tensor | float, lambda2: Tensor | float | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size=cache_size)
        self.lambda1: Tensor = as_parameter(lambda1)
        self.lambda2: Tensor = as_parameter(0.0 if lambda2 is None else lambda2)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def domain(self) -> constraints.Constraint:
        return constraints.greater_than(-self.lambda2)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def codomain(self) -> constraints.Constraint:
        end = -1 / self.lambda1.detach()
        return constraints.interval(
            end.where(self.lambda1 > 0, -math.inf), end.where(self.lambda1 < 0, math.inf)
        )

    def with_cache(self, cache_size: int = 1) -> "BoxCoxTransform":
        return (
            self
            if self._cache_size == cache_size
            else type(self)(self.lambda1, self.lambda2, cache_size)
        )

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(shape, self.lambda1.shape, self.lambda2.shape)

    inverse_shape = forward_shape

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log = box_cox(self._expanded(x), 0.0, self.lambda2, eps=None)
        return ((self.lambda1 - 1) * log).to(log.dtype)

    def _call(self, x: Tensor) -> Tensor:
        return box_cox(self._expanded(x), self.lambda1, self.lambda2, eps=None)

    def _inverse(self, y: Tensor) -> Tensor:
        return inv_box_cox(self._expanded(y), self.lambda1, self.lambda2, eps=0.0)

    def _expanded(self, x: Tensor) -> Tensor:
        return x.expand(self.forward_shape(x.shape))
