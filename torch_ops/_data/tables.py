"""Converting one frame, series or NumPy array at once, for a layer's input."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .arrays import numpy_to_tensor
from .frames import frame_to_tensor, is_frame


def table_to_tensor(data: object, names: Sequence[str] | None) -> Tensor:
    """The values of a table as a tensor on the CPU, with NaN for null and masked values.

    Args:
        data: a frame, a series or a NumPy array.
        names: the columns to pick from a frame, in this order. They also pick from a row of a
            pandas frame, which is a series with the names as its index.

    Returns:
        A tensor with the shape of the array, `[rows, columns]` for a frame, or 1-D for a series. It
        may share memory with `data`. It has the data's dtype where there is just one. Columns of
        several dtypes give float64, unless all are integers. So do integers with missing values.

    Raises:
        TypeError: if `data` is not a table, or a picked column is not numeric.
        ValueError: if the frame lacks one of `names`, or has it twice.
    """
    if isinstance(data, np.ndarray):
        return numpy_to_tensor(data)
    if not is_frame(data):
        raise TypeError(f"data must be a frame, a series or an array, got a {type(data).__name__}")
    return frame_to_tensor(data, names)
