"""What a fit finds. csrc/power/layer/state.h lists the same entries, in the same order."""

import dataclasses
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, TypeVar

from torch import Tensor

_Self = TypeVar("_Self", bound="State")

VERSION = 4
"""The format of a stored state."""


class Kind(IntEnum):
    """States and exported programs store these numbers. csrc/power/layer/state.h has them too."""

    BOX_COX = 0
    YEO_JOHNSON = 1

    @classmethod
    def of_method(cls, method: str) -> "Kind":
        """The kind that a `method` argument names, as scikit-learn spells it."""
        if not isinstance(method, str):
            raise ValueError(
                f"The 'method' parameter must be a string, got a {type(method).__name__}"
            )
        if method == "box-cox":
            return cls.BOX_COX
        if method == "yeo-johnson":
            return cls.YEO_JOHNSON
        raise ValueError(
            f"The 'method' parameter must be 'yeo-johnson' or 'box-cox', got {method!r}"
        )

    @property
    def layer_name(self) -> str:
        return "BoxCox" if self is Kind.BOX_COX else "YeoJohnson"

    @property
    def operator_name(self) -> str:
        return "box_cox" if self is Kind.BOX_COX else "yeo_johnson"


class Direction(IntEnum):
    """Exported programs store these numbers."""

    FORWARD = 0
    INVERSE = 1


class Tails(IntEnum):
    """What a standardized curve does beyond its knots. Exported programs store these numbers."""

    NONE = 0
    """The power transform goes on."""
    LOGARITHMIC = 1
    """A layer's tails. They are flat for a feature that was fitted with `FLAT` ones."""
    FLAT = 2
    """The knots are the ends of the data."""
    TANGENT = 3
    """A window's tails. They leave those ends with the middle's slope."""


@dataclasses.dataclass(eq=False, repr=False)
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

    # A `Scaler` that an earlier release pickled lacks the rest, and so has these values.
    tails: int = int(Tails.LOGARITHMIC)
    """One of `Tails`, as a plain number."""
    cuts_at_zero: bool = True
    """If false, the inverse ignores the entry `nonnegative`."""

    # A layer also passes these buffers, by which the operator refuses a state that needs loading.
    version: Tensor | None = None
    stored_kind: Tensor | None = None
    offset_rest: Tensor | None = None

    @classmethod
    def _of(cls: type[_Self], entries: Sequence[Tensor], kind: int, **options: Any) -> _Self:
        fields: list[Any] = [*entries, int(kind)]
        return cls(*fields, **options)

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in ENTRIES]

    def _fields(self) -> list[Any]:
        return [getattr(self, name) for name in _FIELDS]

    def _replace(self: _Self, **fields: Any) -> _Self:
        return type(self)(*[fields.get(name, getattr(self, name)) for name in _FIELDS])

    def _map(self: _Self, function: Callable[[Tensor], Tensor]) -> _Self:
        """Apply the function to each tensor that has an element for each feature."""
        names = ENTRIES if self.offset_rest is None else (*ENTRIES, "offset_rest")
        return self._replace(**{name: function(getattr(self, name)) for name in names})


_FIELDS = tuple(field.name for field in dataclasses.fields(State))

ENTRIES = _FIELDS[: _FIELDS.index("kind")]
"""The names of a layer's parameter and of the buffers that describe its curve."""

STORED = ("version", "kind", "offset_rest", *ENTRIES)
"""The names in a layer's `state_dict`."""
