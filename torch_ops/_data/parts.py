"""Finding the features in an item that has several parts, such as `(features, labels)`."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .arrays import ARRAY_TYPES
from .frames import is_frame, is_series
from .numbers import is_numbers

Key: TypeAlias = str | int | None


def features_of(item: object, key: Key) -> object:
    """The part of a batch or row that holds the features. It may be the whole item."""
    if key is not None:
        return _part_at(item, key)
    if isinstance(item, Mapping):
        raise ValueError(
            f"data comes in dicts with the keys {list(item)!r:.300}; pass key= to say which one "
            "holds the features, or make a frame of them if they are columns"
        )
    if isinstance(item, (list, tuple)) and not is_numbers(item):
        return first_part(item)
    return item


def first_part(parts: Sequence[object]) -> object:
    """The features of `(features, labels)`.

    More than two parts could as well be columns or rows, of which none may be dropped. So the first
    must then stand out by having the most dimensions.
    """
    first, *others = parts
    if len(others) > 1 and any(rank_of(other) >= rank_of(first) for other in others):
        raise ValueError(
            f"data comes in lists or tuples of {len(parts)} parts; pass key=0 if the first holds "
            "the features, or stack the parts into one tensor if they are columns or rows"
        )
    return first


def rank_of(part: object) -> int:
    """The number of dimensions, to which each level of lists adds one."""
    if isinstance(part, ARRAY_TYPES):
        return part.ndim
    if isinstance(part, (list, tuple)):
        return 1 + rank_of(part[0]) if part else 1
    if is_frame(part):
        return 1 if is_series(part) else 2
    return 0


def _part_at(item: object, key: str | int) -> object:
    if isinstance(item, Mapping):
        if key not in item:
            raise ValueError(f"key is {key!r}, but the data has the keys {list(item)!r:.300}")
        return item[key]
    if not isinstance(item, (list, tuple)):
        raise ValueError(
            f"key is {key!r}, but the data comes as a {type(item).__name__}, not in dicts or "
            "tuples; pass the features themselves, and leave key out"
        )
    if not isinstance(key, int) or not -len(item) <= key < len(item):
        raise ValueError(
            f"key is {key!r}, but the data comes in lists or tuples of {len(item)} parts; pass "
            "the position of the features"
        )
    return item[key]
