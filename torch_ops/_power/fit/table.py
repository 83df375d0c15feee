"""The data of a fit as one table, however it is split over batches and ranks."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ..data import Chunk, Source
from ..data.messages import describe, warn_caller
from .extent import Extent
from .progress import Progress

Group: TypeAlias = "dist.ProcessGroup | None"
T = TypeVar("T")

# A wider array is fitted in blocks of columns, so that the search's own memory stays small.
_BLOCK_COLUMNS = 1 << 13
# Copying the wanted columns out pays if fewer than one in this many are wanted.
_FEW = 3
_SAMPLED_VALUES = 256  # as in csrc/power/fit/operators.cpp


class Table:
    """Adjacent columns of the data, of which the first has the position `first`.

    The constructor makes one pass over the data, to find its `extent`.
    """

    def __init__(self, source: Source, group: Group, progress: Progress, first: int = 0) -> None:
        self._source, self._group, self._progress, self.first = source, group, progress, first
        extent = self._reduce(Extent.of, Extent.merge)
        if extent is None:
            raise ValueError("data is empty; pass at least one row with at least one feature")
        self.extent, self.width = extent, len(extent.low)
        self.refuse(
            (extent.low == -math.inf) | (extent.high == math.inf),
            "holds an infinity; replace that with NaN, which is skipped",
        )

    def sums(self, probes: Tensor, wanted: Tensor) -> Tensor:
        """Make one pass over the data, and return the `sums_over` all its rows."""
        sums = self._reduce(lambda chunk: sums_over(chunk.rows, probes, wanted), torch.add)
        if sums is None:
            raise ValueError("data was empty when it was read again; pass a list or a DataLoader")
        return sums

    def distinct_values(self) -> Tensor:
        """Make one pass, and return a sample of each column's distinct values as a row.

        The sample does not depend on the order of the data. NaNs fill the unused places, and a
        short table is its own sample.
        """

        def sample_of(parts: Iterable[Tensor]) -> Tensor:
            if self.extent.rows <= _SAMPLED_VALUES:
                copies = [rows.to(torch.float64, copy=True) for rows in parts]
                return torch.cat([self.extent.sample[:0], *copies]).T
            shape = self.width, _SAMPLED_VALUES
            sample = torch.full(shape, math.nan, dtype=torch.float64, device="cpu")
            for rows in parts:
                floats = rows if rows.dtype == torch.float32 else rows.double()
                torch.ops.myops._fit_sample.default(sample, floats)
            return sample

        samples = self._on_each_rank(lambda chunks: sample_of(chunk.rows for chunk in chunks))
        return samples[0] if len(samples) == 1 else sample_of(sample.T for sample in samples)

    def refuse(self, columns: Tensor, problem: str) -> None:
        """Raise a ValueError that names the columns which the mask marks, if there are any."""
        if columns.any():
            raise ValueError(describe(columns, self.extent.names, problem, self.first))

    def warn(self, columns: Tensor, problem: str) -> None:
        if columns.any():
            warn_caller(describe(columns, self.extent.names, problem, self.first))

    def _reduce(self, summarize: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T | None:
        """Merge the summaries of all the chunks on all the ranks. With no chunk, that is None."""

        def merge_all(parts: Iterable[T | None]) -> T | None:
            present = (part for part in parts if part is not None)
            first = next(present, None)
            return None if first is None else reduce(merge, present, first)

        return merge_all(self._on_each_rank(lambda chunks: merge_all(map(summarize, chunks))))

    def _on_each_rank(self, read: Callable[[Iterator[Chunk]], T]) -> list[T]:
        """Make one pass, and return what each rank makes of its own chunks."""

        def own_chunks() -> Iterator[Chunk]:
            for chunk in self._source.chunks():
                yield chunk
                self._progress.add_rows(len(chunk.rows))

        if self._group is None:
            results = [read(own_chunks())]
        else:
            results = _gather(lambda: read(own_chunks()), self._group)
        self._progress.end_pass()
        return results


def read_tables(source: Source, group: Group, progress: Progress) -> list[Table]:
    """The data as tables that together hold all its columns."""
    tables: list[Table] = []
    # Ranks must read in step, and a rank without rows cannot know the width.
    for block in source.column_blocks(_BLOCK_COLUMNS) if group is None else [source]:
        first = tables[-1].first + tables[-1].width if tables else 0
        tables.append(Table(block, group, progress, first))
    return tables


def sums_over(rows: Tensor, probes: Tensor, wanted: Tensor) -> Tensor:
    """The sums that the probes ask for (see csrc/power/fit/probe.h), as `[sums, columns]`.

    `wanted` lists the columns whose fit has not ended. The sums of the others may be left at 0.
    """
    if len(wanted) * _FEW >= rows.shape[1]:
        return torch.ops.myops._fit_sums.default(rows, probes)
    some = torch.ops.myops._fit_sums.default(rows[:, wanted], probes[:, wanted])
    return some.new_zeros(len(some), rows.shape[1]).index_copy_(1, wanted, some)


def _gather(read: Callable[[], T], group: "dist.ProcessGroup") -> list[T]:
    """Every rank's result, in the same order on all, so that all take the same steps."""
    # A rank that fails still takes part, so that every rank raises and none waits for ever.
    try:
        part, failure = read(), None
    except Exception as error:
        part, failure = None, error
    gathered: list[tuple[T, str | None]] = [None] * dist.get_world_size(group)  # type: ignore[list-item]
    dist.all_gather_object(gathered, (part, failure and repr(failure)), group=group)
    for rank, (_, message) in enumerate(gathered):
        if message:
            raise ValueError(f"reading the data failed on rank {rank}: {message}") from failure
    return [part for part, _ in gathered]
