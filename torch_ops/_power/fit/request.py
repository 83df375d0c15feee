"""What a fit is asked for, and what it finds. csrc/power/fit/column.h has the same orders."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..._registry.numbers import Parameter, Real
from ..layer.scaler import Scaler
from ..layer.state import Kind, Tails

End: TypeAlias = Parameter | Sequence[Real]
BoundsArgument: TypeAlias = tuple[End, End] | None


class Bounds(NamedTuple):
    """Each end is a float64 tensor: 0-dim for all columns, or with a value for each."""

    low: Tensor
    high: Tensor

    @classmethod
    def parse(cls, bounds: BoundsArgument) -> "Bounds":
        ends = (-math.inf, math.inf) if bounds is None else bounds
        tensors = [torch.as_tensor(end, dtype=torch.float64, device="cpu") for end in ends]
        lengths = {end.shape for end in tensors if end.ndim > 0}
        if len(tensors) != 2 or len(lengths) > 1 or any(end.ndim > 1 for end in tensors):
            raise ValueError(
                "bounds must be (low, high), where each is a number or has one for each feature, "
                f"got {bounds!r:.200}"
            )
        low, high = (end.detach() for end in tensors)
        if bounds is not None and not ((low <= high) & (low < math.inf) & (high > -math.inf)).all():
            raise ValueError(f"bounds must be (low, high) with low <= high, got {bounds!r:.200}")
        return cls(low, high)


class Limit(IntEnum):
    """What to do about a lambda that would lose data."""

    NONE = 0
    KEEP_VALUES = 1  # The output's floats must keep the values apart.
    KEEP_AMOUNTS = 2  # Also, a column that is mostly one value must not become nearly binary.


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of a fit."""

    kind: Kind
    limit: Limit
    standardize: bool
    dtype: torch.dtype | None
    """The dtype of the results: float32, float64, or None for float64 only if the data has it."""
    output_dtype: Callable[[torch.dtype], torch.dtype]
    """Gives the dtype that must hold the transform of a column, from the column's own."""
    bounds: Bounds
    scipy_bounds_dtype: torch.dtype | None = None
    """If there is one, lambda also keeps within SciPy's bounds for data of this dtype."""
    shift: Tensor | None = None
    """Box-Cox's `lambda2`. By default the fit chooses one for a column that is not positive."""
    tails: Tails = Tails.NONE
    nonnegative: bool = False
    num_features: int | None = None
    """If there is one, data of another width is refused."""


class Results(NamedTuple):
    """A state with no damping, and masks of the columns."""

    scaler: Scaler
    is_constant: Tensor
    has_changed: Tensor
    is_out_of_range: Tensor
    bare_loses_data: Tensor
