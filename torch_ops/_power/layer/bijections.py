"""What our transforms need from `torch.distributions`, and do not find there."""

import copy
import math
from collections.abc import Sequence
from operator import methodcaller
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to

from ..._compat import InverseTransform

_Self = TypeVar("_Self", bound="Increasing")


class Increasing(Transform):
    """An increasing map of each element, whose inverse survives being copied or pickled."""

    bijective = True
    sign = 1

    @property
    def inv(self) -> Transform:
        """The inverse transform, which maps the normal side back to the data's units."""
        return _Inverse(self)

    def with_cache(self: _Self, cache_size: int = 1) -> _Self:
        """This transform if its cache has that size, or else a copy that shares its tensors."""
        if self._cache_size == cache_size:
            return self
        other = copy.copy(self)
        Transform.__init__(other, cache_size)
        return other


class _Inverse(InverseTransform):
    def __reduce__(self) -> tuple[Any, ...]:
        # Torch would leave out the transform that this one inverts, and name this private class.
        return getattr, (self.inv, "inv")


def unless_missing(value: Tensor, missing: Tensor) -> Tensor:
    """The value, with NaN where `missing` holds. Those elements pass back a gradient of 0."""
    return torch.where(missing, math.nan, value)


def equal(a: Tensor, b: Tensor) -> bool:
    """Whether the tensors have the same shape and values, whatever their dtypes and devices."""
    return a is b or (a.shape == b.shape and bool((a.cpu() == b.cpu()).all()))


class Range(constraints.interval):
    """The constraint of a closed half-line or the whole line, element by element."""

    def check(self, value: Tensor) -> Tensor:
        # The operators round their parameters to the value's dtype. The bounds are rounded in the
        # same way, so that a result at an end of the range passes the check.
        dtype = value.dtype if value.is_floating_point() else self.lower_bound.dtype
        return (self.lower_bound.to(dtype) <= value) & (value <= self.upper_bound.to(dtype))

    def bijection(self) -> Transform:
        """The map from the real line onto this range, which `biject_to` and `transform_to` give."""
        return _OntoRange(self)


class _OntoRange(Increasing):
    """Maps the real line onto a `Range`.

    The map is `end + exp(x)` above a lower end, `end - exp(-x)` below an upper end, and the
    identity where there is no end. `_side` is 1, -1 and 0 in those cases.
    """

    domain = constraints.real

    def __init__(self, codomain: Range) -> None:
        super().__init__()
        self.codomain = codomain
        low, high = torch.broadcast_tensors(codomain.lower_bound, codomain.upper_bound)
        self._side = low.isfinite().to(torch.int8) - high.isfinite().to(torch.int8)
        self._end = low.where(low.isfinite(), high).where(self._side != 0, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("bijection"), (self.codomain,), self.__getstate__()  # public names

    def _end_beside(self, value: Tensor) -> Tensor:
        """The end in the value's dtype, so that a float64 end does not promote the result."""
        return self._end.to(value.dtype) if value.is_floating_point() else self._end

    def _call(self, x: Tensor) -> Tensor:
        bounded = self._end_beside(x) + self._side * (self._side * x).exp()
        return torch.where(self._side == 0, x, bounded)

    def _inverse(self, y: Tensor) -> Tensor:
        distance = torch.where(self._side == 0, 1, self._side * (y - self._end_beside(y)))
        return torch.where(self._side == 0, y, self._side * distance.log())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._side * x

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(shape, self._side.shape)

    inverse_shape = forward_shape


biject_to.register(Range, Range.bijection)
transform_to.register(Range, Range.bijection)
