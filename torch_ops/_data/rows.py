"""Gathering single rows into batches."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._registry.checks import brief
from .arrays import Array
from .chunk import rows_per_chunk

_MOST_ROWS_AT_ONCE = 1024  # A row's Python object takes far more memory than its values.


class Row(NamedTuple):
    """One sample, which lacks a batch dimension. It may be a sequence or an image."""

    values: Array


class _Form(NamedTuple):
    """What rows must share to be stacked. Torch would lose digits in promoting dtypes."""

    shape: tuple[int, ...]
    tensor_dtype: torch.dtype | None


def stack_rows(items: Iterable[object], dim: int) -> Iterator[object]:
    """The items, with each run of `Row`s of one shape stacked. Sequences may vary in length."""
    for form, run in groupby(items, _form_of):
        if form is None:
            yield from run
            continue
        if form.shape and dim in (0, -len(form.shape) - 1):
            raise ValueError(
                f"dim is {dim}, which runs over the rows of this data, each of shape "
                f"{brief(form.shape)}; count dim as in a batch of them, so that 1 is a row's first"
            )
        count = min(rows_per_chunk(math.prod(form.shape)), _MOST_ROWS_AT_ONCE)
        # A stream may write each row into the same buffer, so rows are copied as they come.
        copies = (_copy(row.values) for row in run if isinstance(row, Row))
        while rows := list(islice(copies, count)):
            yield _stack(rows)


def _form_of(item: object) -> _Form | None:
    if not isinstance(item, Row):
        return None
    values = item.values
    return _Form(values.shape, values.dtype if isinstance(values, Tensor) else None)


def _copy(values: Array) -> Array:
    return values.detach().clone() if isinstance(values, Tensor) else values.copy()


def _stack(rows: list[Array]) -> Array:
    tensors = [row for row in rows if isinstance(row, Tensor)]
    if tensors:
        return torch.stack(tensors)
    if any(isinstance(row, np.ma.MaskedArray) for row in rows):
        return np.ma.stack(rows)
    return np.array(rows)
