"""The unit in which data is read."""

from typing import NamedTuple

import torch
from torch import Tensor

CHUNK_ELEMENTS = 1 << 20  # This bounds the temporaries of a pass over the data.


class Chunk(NamedTuple):
    """Some rows of the data: at least one, and otherwise at most `CHUNK_ELEMENTS` values.

    Attributes:
        rows: `[rows, features]`, on the CPU, with NaN for what is missing. It may be a view of the
            data, so it must not be written to.
        dtypes: the data's own dtype, which `rows` may have had to widen. There is one item for an
            array, and one for each column of a frame.
        names: a frame's column names, if it has some and they are distinct.
    """

    rows: Tensor
    dtypes: tuple[torch.dtype, ...]
    names: tuple[str, ...] | None


def rows_per_chunk(row_elements: int) -> int:
    """How many rows of this size go into one chunk."""
    return max(CHUNK_ELEMENTS // max(row_elements, 1), 1)
