"""The two ways in: the data of a fit, which is read many times, and the input of a layer."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .arrays import ARRAY_TYPES, Array, array_chunks, numpy_to_tensor, split_features
from .batches import batches_of
from .chunk import Chunk, rows_per_chunk
from .frames import Native, as_frame, is_pandas, labels_of, read_frame
from .items import Key
from .mappings import mapping_to_tensor

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries

Data: TypeAlias = "Array | IntoDataFrame | IntoSeries | Dataset[object] | Iterable[object]"
T = TypeVar("T")

# A conversion has a fixed cost for each column, which this many rows outweigh. With a power of two,
# the columns would compete for the same sets of the cache.
_LEAST_ROWS_CONVERTED = 5000


class Source:
    """Data in any supported container, read as chunks of rows in memory that does not grow.

    Args:
        data: a tensor, NumPy array, frame or series; a `Dataset` of rows; or a re-iterable of
            batches, such as a list or a `DataLoader`. Nothing is read or checked until `chunks`.
        dim: where the features lie in a batch. A 1-D batch is one feature.
        key: what to pick from each batch or row: a name for a dict, or a position for a tuple.
        names: the columns to pick from each frame, in this order. Arrays and series are read whole.
    """

    def __init__(
        self, data: Data, *, dim: int = -1, key: Key = None, names: Sequence[str] | None = None
    ) -> None:
        self._data, self._dim, self._key, self._names = data, dim, key, names

    def chunks(self) -> Iterator[Chunk]:
        """One pass over the data. All the chunks have the same features.

        Raises:
            TypeError: if the data, or one of its columns, is not numeric.
            ValueError: if the data could be read in two ways, if its batches differ in their
                features, or if `dim`, `key` or `names` does not suit it.
        """
        return self._read() if self._kept is None else iter(self._kept)

    def column_blocks(self, width: int) -> list["Source"]:
        """Sources of at most `width` adjacent features each, if the data is one tensor or array.

        Other data would have to be read whole for each block, so it stays one source.
        """
        if self._key is not None or not isinstance(self._data, ARRAY_TYPES):
            return [self]
        blocks = split_features(self._data, self._dim, width)
        return [Source(block, dim=self._dim) for block in blocks]

    @cached_property
    def _kept(self) -> list[Chunk] | None:
        """The chunks of a short frame, whose single conversion need not be repeated."""
        frame = as_frame(self._data)
        if frame is None or self._key is not None or len(frame) > _LEAST_ROWS_CONVERTED:
            return None
        return list(self._frame_chunks(frame))

    def _read(self) -> Iterator[Chunk]:
        width, labels = None, None
        data = self._data
        if isinstance(data, Mapping) and self._names and self._key is None:
            data = mapping_to_tensor(data, self._names)
        for batch in batches_of(data, self._dim, self._key):
            if isinstance(batch, ARRAY_TYPES):
                chunks = array_chunks(batch, self._dim)
            else:
                chunks = self._frame_chunks(batch)
                if self._names is None and len(batch.shape) == 2 and len(batch):
                    labels = _same(labels, labels_of(batch), "columns, in the same order")
            for chunk in chunks:
                width = _same(width, chunk.rows.shape[1], "features")
                yield chunk

    def _frame_chunks(self, frame: Native) -> Iterator[Chunk]:
        if len(frame.shape) == 2 and self._dim not in (-1, 1):
            raise ValueError(f"a frame's features are its columns, but dim is {self._dim}")
        width = len(self._names) if self._names else math.prod(frame.shape[1:])
        step = max(rows_per_chunk(width), _LEAST_ROWS_CONVERTED)
        by_position = frame.iloc if is_pandas(frame) else frame
        for start in range(0, len(frame), step):
            converted = read_frame(by_position[start : start + step], self._names)
            for chunk in array_chunks(converted.rows, dim=-1):
                # A pass is faster along rows. NumPy transposes twice as fast as torch.
                rows = torch.from_numpy(np.ascontiguousarray(chunk.rows.numpy()))
                yield converted._replace(rows=rows)


def _same(first: T | None, other: T, what: str) -> T:
    if first not in (None, other):
        raise ValueError(
            f"every batch or row must have the same {what}, got {first!r:.200} and {other!r:.200}"
        )
    return other


def table_to_tensor(data: Native, names: Sequence[str] | None) -> Tensor:
    """The values of a table as a tensor on the CPU, with NaN for null and masked values.

    Args:
        data: a frame, a series, a NumPy array, or a mapping that holds the `names`.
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
    if isinstance(data, Mapping) and names:
        return mapping_to_tensor(data, names)
    if (frame := as_frame(data)) is None:
        raise TypeError(f"data must be a frame, a series or an array, got a {type(data).__name__}")
    if len(frame.shape) == 2:
        return read_frame(frame, names).rows
    if names and is_pandas(frame) and _is_row(frame, names):
        return read_frame(frame.to_frame().T, names).rows[0]
    return read_frame(frame, None).rows[:, 0]


def _is_row(series: Native, names: Sequence[str]) -> bool:
    """The series of a single feature is its column, unless the index holds the feature's name."""
    return len(names) > 1 or (series.index.dtype.kind == "O" and names[0] in map(str, series.index))
