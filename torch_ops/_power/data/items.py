"""Finding the features in one item of the data, which may have parts: `(features, labels)`."""

from collections.abc import Mapping
from typing import TypeAlias

from .arrays import ARRAY_TYPES, is_numbers
from .frames import as_frame

Key: TypeAlias = str | int | None


def features_of(item: object, key: Key) -> object:
    """The part of a batch or row that holds the features. It may be the whole item."""
    if isinstance(item, Mapping):
        if key not in item:
            raise ValueError(
                f"key is {key!r}, and data comes in dicts with the keys {list(item)!r:.300}; pass "
                "key= to say which one holds the features, or make a frame if they are columns"
            )
        return item[key]
    if not isinstance(item, (list, tuple)):
        if key is not None:
            raise ValueError(
                f"key is {key!r}, but the data comes as a {type(item).__name__}, not in dicts or "
                "tuples; pass the features themselves, and leave key out"
            )
        return item
    if key is not None:
        if not isinstance(key, int) or not -len(item) <= key < len(item):
            raise ValueError(
                f"key is {key!r}, but the data comes in lists or tuples of {len(item)} parts; pass "
                "the position of the features"
            )
        return item[key]
    if is_numbers(item):
        return item
    # More than two parts could as well be columns or rows, of which none may be dropped. So the
    # first must then stand out by having the most dimensions.
    if len(item) > 2 and max(len(shape_of(part)) for part in item[1:]) >= len(shape_of(item[0])):
        raise ambiguous_parts(len(item))
    return item[0]


def ambiguous_parts(count: int) -> ValueError:
    """The error for an item whose parts could be features and labels, or all be data."""
    return ValueError(
        f"data comes in lists or tuples of {count} parts; pass key=0 if the first holds the "
        "features, or join the parts into one tensor if they are columns, rows or samples"
    )


def shape_of(part: object) -> tuple[int, ...]:
    """The shape of an array, a frame or nested lists. Anything else has no dimension."""
    if isinstance(part, ARRAY_TYPES):
        return tuple(part.shape)
    if isinstance(part, (list, tuple)):
        return (len(part), *shape_of(part[0])) if part else (0,)
    return getattr(as_frame(part), "shape", ())
