"""What our transforms need from `torch.distributions`, and do not find there."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to

from .._compat import InverseTransform


class Increasing(Transform):
    """An increasing map of each element, whose inverse survives being copied or pickled."""

    bijective = True
    sign = 1

    @property
    def inv(self) -> Transform:
        return _Inverse(self)


class _Inverse(InverseTransform):
    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__.copy()  # torch's would drop the transform that this inverts


def unless_missing(value: Tensor, missing: Tensor) -> Tensor:
    """NaN where it is missing. No gradient comes back from there, not even a NaN."""
    return torch.where(missing, math.nan, value)


def equal(a: Tensor, b: Tensor) -> bool:
    """By value, whatever the dtypes and devices."""
    return a is b or (a.shape == b.shape and bool((a.cpu() == b.cpu()).all()))


class Range(constraints.interval):
    """A closed half-line or the whole line, element by element."""

    def check(self, value: Tensor) -> Tensor:
        # The operators round their parameters so, and an end of the range must pass.
        dtype = value.dtype if value.is_floating_point() else self.lower_bound.dtype
        return (self.lower_bound.to(dtype) <= value) & (value <= self.upper_bound.to(dtype))


class _OntoRange(Increasing):
    """An exponential from the finite end, or the identity where there is none."""

    domain = constraints.real

    def __init__(self, codomain: Range) -> None:
        super().__init__()
        self.codomain = codomain
        low, high = torch.broadcast_tensors(codomain.lower_bound, codomain.upper_bound)
        self._side = low.isfinite().to(torch.int8) - high.isfinite().to(torch.int8)
        self._end = low.where(low.isfinite(), high).where(self._side != 0, 0)

    def _call(self, x: Tensor) -> Tensor:
        return torch.where(self._side == 0, x, self._end + self._side * (self._side * x).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        distance = torch.where(self._side == 0, 1, self._side * (y - self._end))
        return torch.where(self._side == 0, y, self._side * distance.log())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._side * x


biject_to.register(Range, _OntoRange)
transform_to.register(Range, _OntoRange)
