"""Transforms for `torch.distributions`.

Each maps data to the normal side, so a distribution of the data takes the inverse:
`TransformedDistribution(Normal(loc, scale), BoxCoxTransform(lambda1).inv)`.
"""

import copy
import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.distributions import constraints

from ._ops.box_cox import box_cox
from ._ops.inv_box_cox import inv_box_cox
from ._ops.yeo_johnson import inv_yeo_johnson, yeo_johnson
from ._support.bijections import Increasing, Range, equal, unless_missing
from ._support.numbers import as_parameter

__all__ = ["BoxCoxTransform", "YeoJohnsonTransform"]

_Self = TypeVar("_Self", bound="_PowerTransform")


class _PowerTransform(Increasing):
    """Its slope is the exponential of `(lambda1 - 1) * _log(x)`."""

    lambda1: Tensor

    def _parameters(self) -> list[Tensor]:
        raise NotImplementedError

    def _log(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            map(equal, self._parameters(), other._parameters())
        )

    def with_cache(self: _Self, cache_size: int = 1) -> _Self:
        if self._cache_size == cache_size:
            return self
        other = copy.copy(self)
        Increasing.__init__(other, cache_size)
        return other

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(shape, *(tensor.shape for tensor in self._parameters()))

    inverse_shape = forward_shape

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log = self._log(self._expanded(x))
        # A sample at an end of the support is scored as the last float before it would be.
        last = math.log(torch.finfo(log.dtype).max)
        finite = log.nan_to_num(0.0, last, -last)
        return unless_missing((self.lambda1 - 1) * finite, log.isnan()).to(log.dtype)

    def _expanded(self, x: Tensor) -> Tensor:
        return x.expand(self.forward_shape(x.shape))


class BoxCoxTransform(_PowerTransform):
    """`y = box_cox(x, lambda1, lambda2)`, with no clamp.

    At `lambda1 = 0` its inverse makes a normal log-normal. Elsewhere the range is a half-line, and
    a sample beyond it becomes the end of the support: `-lambda2` or infinity.
    """

    def __init__(
        self, lambda1: Tensor | float, lambda2: Tensor | float | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size=cache_size)
        self.lambda1 = as_parameter(lambda1)
        self.lambda2: Tensor = as_parameter(0.0 if lambda2 is None else lambda2)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def domain(self) -> constraints.Constraint:
        return Range(-self.lambda2, torch.tensor(math.inf))

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def codomain(self) -> constraints.Constraint:
        end = -1 / self.lambda1.detach()
        return Range(end.where(self.lambda1 > 0, -math.inf), end.where(self.lambda1 < 0, math.inf))

    def _parameters(self) -> list[Tensor]:
        return [self.lambda1, self.lambda2]

    def _log(self, x: Tensor) -> Tensor:
        return box_cox(x, 0.0, self.lambda2, eps=None)

    def _call(self, x: Tensor) -> Tensor:
        y = box_cox(self._expanded(x), self.lambda1, self.lambda2, eps=None)
        return unless_missing(y, y.isnan())

    def _inverse(self, y: Tensor) -> Tensor:
        x = inv_box_cox(self._expanded(y), self.lambda1, self.lambda2, eps=0.0)
        return unless_missing(x, x.isnan())


class YeoJohnsonTransform(_PowerTransform):
    """`y = yeo_johnson(x, lambda1)`.

    With `lambda1` from 0 to 2 it is a bijection of the real line. Elsewhere the range is a
    half-line, and a sample beyond it becomes an infinity.
    """

    domain = constraints.real

    def __init__(self, lambda1: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size=cache_size)
        self.lambda1 = as_parameter(lambda1)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def codomain(self) -> constraints.Constraint:
        k = self.lambda1.detach()
        return Range((1 / (2 - k)).where(k > 2, -math.inf), (-1 / k).where(k < 0, math.inf))

    def _parameters(self) -> list[Tensor]:
        return [self.lambda1]

    def _log(self, x: Tensor) -> Tensor:
        return yeo_johnson(x, 2 * (x < 0))

    def _call(self, x: Tensor) -> Tensor:
        y = yeo_johnson(self._expanded(x), self.lambda1)
        return unless_missing(y, y.isnan())

    def _inverse(self, y: Tensor) -> Tensor:
        x = inv_yeo_johnson(self._expanded(y), self.lambda1)
        return unless_missing(x, x.isnan())
