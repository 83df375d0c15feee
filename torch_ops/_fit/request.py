"""What a fit is asked for, and what it finds. csrc/fit/column.h has the same enums and orders."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from .._layer.kind import Kind
from .._layer.scaler import Scaler
from .bounds import Bounds


class Limit(IntEnum):
    """What to do about a lambda that would lose data."""

    NONE = 0
    KEEP_VALUES = 1  # The output's floats must keep the values apart.
    KEEP_AMOUNTS = 2  # Also, a column that is mostly one value must not become nearly binary.


class Tails(IntEnum):
    """What a standardized curve does beyond the data."""

    NONE = 0
    LOGARITHMIC = 1
    FLAT = 2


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
    scipys_dtype: torch.dtype | None = None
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
