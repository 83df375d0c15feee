"""The data of a fit, which can be read any number of times."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from torch.utils.data import Dataset

from .arrays import ARRAY_TYPES, Array, array_chunks, split_features
from .batches import batches_of
from .chunk import Chunk
from .frames import frame_chunks
from .parts import Key

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries

Data: TypeAlias = "Array | IntoDataFrame | IntoSeries | Dataset[object] | Iterable[object]"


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
        if self._key is None and isinstance(self._data, ARRAY_TYPES):
            return array_chunks(self._data, self._dim)
        return _with_the_same_features(self._chunks_of_batches())

    def column_blocks(self, width: int) -> list["Source"]:
        """Sources of at most `width` adjacent features each, if the data is one tensor or array.

        Other data would have to be read whole for each block, so it stays one source.
        """
        if self._key is not None or not isinstance(self._data, ARRAY_TYPES):
            return [self]
        blocks = split_features(self._data, self._dim, width)
        return [Source(block, dim=self._dim) for block in blocks]

    def _chunks_of_batches(self) -> Iterator[Chunk]:
        for batch in batches_of(self._data, self._dim, self._key):
            if isinstance(batch, ARRAY_TYPES):
                yield from array_chunks(batch, self._dim)
            else:
                yield from frame_chunks(batch, self._dim, self._names)


def _with_the_same_features(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    width, names = None, None
    for chunk in chunks:
        width, names = width or chunk.rows.shape[1], names or chunk.names
        if chunk.rows.shape[1] != width:
            raise ValueError(
                "every batch or row must have the same features, "
                f"got {width} and {chunk.rows.shape[1]}"
            )
        if chunk.names not in (None, names):
            raise ValueError(
                "every frame must have the same columns, in the same order, "
                f"got {names!r:.200} and {chunk.names!r:.200}"
            )
        yield chunk
