"""Reading Python's own numbers, alone or in nested lists."""

from numbers import Number

import numpy as np

from .arrays import NumPyArray

_NUMBER_TYPES = (float, int, type(None), np.bool_, Number)


def is_number(value: object) -> bool:
    """Whether this is a Python or NumPy number, or None, which stands for a missing one."""
    return isinstance(value, _NUMBER_TYPES)


def is_numbers(value: object) -> bool:
    """Whether this is a number, a list or tuple of numbers, or what `tolist()` gives.

    A tuple of lists is not, since that is how `(features, labels)` is written.
    """
    if not isinstance(value, (list, tuple)):
        return is_number(value)
    if all(map(is_number, value)):
        return True
    return isinstance(value, list) and all(
        isinstance(part, (list, tuple)) and len(part) == len(value[0]) and is_numbers(part)
        for part in value
    )


def numbers_to_numpy(numbers: object) -> NumPyArray:
    """An array of the numbers. None, decimals and huge integers make it float64."""
    array = np.asarray(numbers)
    return array.astype(np.float64) if array.dtype == object else array
