"""What a fit finds. csrc/layer/state.h lists the same entries, in the same order."""

import dataclasses
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TypeVar

from torch import Tensor

_Self = TypeVar("_Self", bound="State")


class Direction(IntEnum):
    """Exported programs store these numbers."""

    FORWARD = 0
    INVERSE = 1


@dataclasses.dataclass(eq=False)
class State:
    """The leading arguments of the layers' operator. docs/numerics.md has the curve that they give.

    The tensors are called the entries. They broadcast together, with an element for each feature.
    """

    lambda1: Tensor
    """The exponent."""
    offset: Tensor
    """Subtracted from the input first, which keeps the digits of a narrow column."""
    scale: Tensor
    """Divides the input next."""
    lambda2: Tensor
    """Added to the input last."""
    floor: Tensor
    """The least value of `(x - offset) / scale` that the power is applied to."""
    mean: Tensor
    """The mean of the transformed data."""
    std: Tensor
    """Its standard deviation."""
    low: Tensor
    """The least fitted value, less the offset."""
    high: Tensor
    """The greatest fitted value, less the offset."""
    span: Tensor
    """The greatest fitted output less the least, which sets the height of the tails."""
    has_tails: Tensor
    """1 where tails take over at the knots, and 0 where the power transform goes on for ever."""
    nonnegative: Tensor
    """1 where the inverse is cut at 0."""
    damping: Tensor
    """A factor of at most 1 on the gradient of `lambda1`, which keeps training stable."""
    anchor: Tensor
    """The input from which Yeo-Johnson is measured. It is 0 for Box-Cox."""
    low_knot: Tensor
    """Where the lower tail begins, less the offset."""
    high_knot: Tensor
    """Where the upper tail begins, less the offset."""
    is_clipped: Tensor
    """1 where the tails are flat, and 0 where they are logarithmic."""

    kind: int
    """A `Kind`, as a plain number so that a pickle names no private class."""
    standardize: bool
    """If false, the output is that of `box_cox` or `yeo_johnson`, to the last bit."""

    @classmethod
    def _of(cls: type[_Self], entries: Sequence[Tensor], kind: int, standardize: bool) -> _Self:
        return cls(*entries, int(kind), standardize)  # type: ignore[call-arg, arg-type]

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in ENTRIES]

    def _map(self: _Self, function: Callable[[Tensor], Tensor]) -> _Self:
        return self._of([function(t) for t in self._tensors()], self.kind, self.standardize)

    def _replace(self: _Self, **entries: Tensor) -> _Self:
        tensors = [entries.get(name, getattr(self, name)) for name in ENTRIES]
        return self._of(tensors, self.kind, self.standardize)


ENTRIES = tuple(field.name for field in dataclasses.fields(State) if field.type is Tensor)
"""The names of the tensors, which are also those of a layer's parameter and buffers."""
