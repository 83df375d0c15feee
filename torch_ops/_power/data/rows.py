"""Gathering single rows into batches."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .arrays import Array
from .chunk import rows_per_chunk

_MOST_ROWS_AT_ONCE = 1024  # A row's Python object takes far more memory than its values.


class Row(NamedTuple):
    """One sample, which lacks a batch dimension. It may be a sequence or an image."""

    values: Array

    def form(self) -> tuple[tuple[int, ...], torch.dtype | None]:
        """What rows must share to be stacked. Torch would lose digits in promoting dtypes."""
        return self.values.shape, self.values.dtype if isinstance(self.values, Tensor) else None

    def copy(self) -> Array:
        values = self.values
        return values.detach().clone() if isinstance(values, Tensor) else values.copy()


def stack_rows(items: Iterable[object], dim: int) -> Iterator[object]:
    """The items, with each run of `Row`s of one shape stacked. Sequences may vary in length."""
    for form, run in groupby(items, lambda item: isinstance(item, Row) and item.form()):
        if not form:
            yield from run
            continue
        shape, _ = form
        if shape and dim in (0, -len(shape) - 1):
            raise ValueError(
                f"dim is {dim}, which runs over the rows of this data, each of shape "
                f"{list(shape)}; count dim as in a batch of them, so that 1 is a row's first"
            )
        count = min(rows_per_chunk(math.prod(shape)), _MOST_ROWS_AT_ONCE)
        # A stream may write each row into the same buffer, so rows are copied as they come.
        copies = (row.copy() for row in run if isinstance(row, Row))
        while rows := list(islice(copies, count)):
            yield _stack(rows)


def _stack(rows: list[Any]) -> Array:
    if isinstance(rows[0], Tensor):
        return torch.stack(rows)
    is_masked = any(isinstance(row, np.ma.MaskedArray) for row in rows)
    return np.ma.stack(rows) if is_masked else np.array(rows)
