"""The data of a fit as one table, however it is split over batches and ranks."""

import copy
import itertools
import logging
import math
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .reading import Chunk, Data, chunks, is_array, width_of

Group: TypeAlias = "dist.ProcessGroup | None"
T = TypeVar("T")

_LOGGER = logging.getLogger("torch_ops")
_QUIET_SECONDS = 2.0
_BLOCK_COLUMNS = 1 << 13  # few enough for a search's many temporaries to stay in the cache
_FEW = 4  # gathering columns pays if fewer than one in this many are wanted
_SAMPLE_ROWS = 256


class Moments(NamedTuple):
    """Column means over the elements whose `c = log(x + shift) - center` is finite.

    y is the transform of `exp(c)`, and y1 and y2 are its derivatives by lambda. Without a shift it
    is Yeo-Johnson, whose logarithm is `sign(x) log(1 + |x|)`.
    """

    rows: Tensor  # their number
    c: Tensor
    y: Tensor
    y1: Tensor
    y2: Tensor
    y_y: Tensor
    y_y1: Tensor
    y_y2_plus_y1_y1: Tensor

    @classmethod
    def from_sums(cls, sums: Tensor) -> "Moments":
        return cls(sums[0], *sums[1:].div_(sums[0]))

    @classmethod
    def of(cls, rows: Tensor, lambda1: Tensor, shift: Tensor | None, center: Tensor) -> "Moments":
        return cls.from_sums(torch.ops.myops._moments(rows, lambda1, shift, center))

    @property
    def variance(self) -> Tensor:
        return self.y_y - self.y.square()


def _sums_of_some(columns: Tensor, *arguments: Any) -> Tensor:
    some = torch.ops.myops._moments(*(t if t is None else t[..., columns] for t in arguments))
    return some.new_zeros(len(some), arguments[0].shape[1]).index_copy_(1, columns, some)


class _Extent(NamedTuple):
    low: Tensor
    high: Tensor
    dtype: torch.dtype
    names: Any

    @classmethod
    def of(cls, chunk: Chunk) -> "_Extent":
        rows = chunk.rows if chunk.rows.is_floating_point() else chunk.rows.double()
        low, high = rows.amin(0), rows.amax(0)
        if low.isnan().any():
            low = rows.nan_to_num(math.inf, math.inf, -math.inf).amin(0)
            high = rows.nan_to_num(-math.inf, math.inf, -math.inf).amax(0)
        dtype = chunk.dtype if chunk.dtype.is_floating_point else torch.int64
        return cls(low.double(), high.double(), dtype, chunk.names)

    def merge(self, other: "_Extent") -> "_Extent":
        if len(self.low) != len(other.low):
            raise ValueError(
                f"every batch must have the same features, got {len(self.low)} and {len(other.low)}"
            )
        if self.names and other.names and self.names != other.names:
            raise ValueError("every frame must have the same columns, in the same order")
        dtype = torch.promote_types(self.dtype, other.dtype)
        return _Extent(
            self.low.minimum(other.low), self.high.maximum(other.high), dtype, self.names
        )


class Table:
    """Making one reads the data once, for each column's `low` and `high`."""

    def __init__(self, data: Data, group: Group = None, dim: int = -1) -> None:
        self._data, self._group, self._dim, self._columns = data, group, dim, slice(0, None)
        self.is_fixed = group is None and is_array(data)  # so every pass reads the same rows
        self._start, self._passes = time.monotonic(), itertools.count(1)
        extents = [self._narrowed(columns)._extent() for columns in self._block_columns()]
        lows, highs, (self.dtype, *_), (self._names, *_) = zip(*extents, strict=True)
        self.low, self.high = torch.cat(lows), torch.cat(highs)
        self.refuse(self.low > self.high, "is all NaN; drop it or fill it in")
        self.refuse(
            self.low.isinf() | self.high.isinf(),
            "holds an infinity; replace that with NaN, which is skipped",
        )

    def blocks(self) -> Iterator[tuple[slice, "Table"]]:
        """Tables of a few columns each, where reading them apart costs nothing."""
        for columns in self._block_columns():
            block = self._narrowed(columns)
            block.low, block.high = self.low[columns], self.high[columns]
            yield columns, block

    def is_constant(self, dtype: torch.dtype) -> Tensor:
        """Whether each column's values differ by no more than rounding, for a state of `dtype`."""
        spread, size = self.high - self.low, self.low.abs().maximum(self.high.abs())
        own = self.dtype if self.dtype.itemsize > 2 else torch.float32
        noise = 2 * torch.finfo(own).eps if own.is_floating_point else 0
        eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        # Whole steps, as of timestamps, are no rounding: offset and mean together resolve them.
        unresolved = torch.full_like(spread, 256 * eps * eps).where(spread >= 1, 2 * eps)
        return spread <= size * unresolved.clamp(min=noise)

    def moments(
        self, lambda1: Tensor, shift: Tensor | None, center: Tensor, wanted: Tensor | None = None
    ) -> Moments:
        """One pass over the data. Columns that are not `wanted` may come out as NaN."""
        summed: Callable[..., Tensor] = torch.ops.myops._moments
        if self.is_fixed and wanted is not None and wanted.sum() * _FEW < len(wanted):
            summed = partial(_sums_of_some, wanted.nonzero().flatten())
        sums = self._reduce(lambda chunk: summed(chunk.rows, lambda1, shift, center), torch.add)
        if sums is None:
            raise ValueError("data was empty when it was read again; pass a list or a DataLoader")
        found = Moments.from_sums(sums)
        if self.is_fixed:
            return found
        ends = Moments.of(torch.stack([self.low, self.high]), lambda1, shift, center)
        # Values that reach from end to end have a variance between 2 / rows of the ends' and all of
        # it. Rows that come and go may miss that by a little, and rounding blurs it.
        rounding, leeway = 1e-12 * ends.y_y + 1e-30, 100
        changed = (found.variance > leeway * ends.variance + rounding) & (ends.rows == 2)
        changed |= ends.variance * 2 / found.rows > leeway * found.variance + rounding
        changed |= (found.rows > 0) != (ends.rows > 0)
        self.refuse(
            changed,
            "changed from one pass over the data to the next; read the same rows each time, as "
            "with drop_last=False and no random sampling",
        )
        return found

    def ends(self, lambda1: Tensor, shift: Tensor | None, center: Tensor) -> list[Moments]:
        """Those of the least value alone, and of the greatest."""
        return [Moments.of(end[None], lambda1, shift, center) for end in (self.low, self.high)]

    def sample(self) -> Tensor:
        """The first rows on this rank."""
        first = next(chunks(self._data, self._dim, self._columns), None)
        return self.low[None] if first is None else first.rows[:_SAMPLE_ROWS]

    def refuse(self, columns: Tensor, problem: str) -> None:
        if columns.any():
            raise ValueError(self._describe(columns, problem))

    def warn(self, columns: Tensor, problem: str) -> None:
        if columns.any():
            warnings.warn(self._describe(columns, problem), RuntimeWarning, _level_of_caller())

    def _block_columns(self) -> list[slice]:
        width = width_of(self._data, self._dim) if self.is_fixed else 0
        starts = range(0, width, _BLOCK_COLUMNS)
        return [slice(start, start + _BLOCK_COLUMNS) for start in starts] or [self._columns]

    def _narrowed(self, columns: slice) -> "Table":
        block = copy.copy(self)
        block._columns = columns
        return block

    def _extent(self) -> _Extent:
        extent = self._reduce(_Extent.of, _Extent.merge)
        if extent is None:
            raise ValueError("data is empty; pass at least one row with at least one feature")
        return extent

    def _describe(self, columns: Tensor, problem: str) -> str:
        indices = (columns.nonzero().flatten() + self._columns.start).tolist()
        first, *others = [
            f"{i} ({self._names[i]!r:.40})" if self._names else str(i) for i in indices[:11]
        ]
        also = f" The same goes for {len(indices) - 1} more: {', '.join(others)}." if others else ""
        return f"column {first} {problem}.{also}"

    def _reduce(self, summarize: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T | None:
        def merge_all(parts: Iterable[T | None]) -> T | None:
            present = (part for part in parts if part is not None)
            first = next(present, None)
            return None if first is None else reduce(merge, present, first)

        own = map(summarize, chunks(self._data, self._dim, self._columns))
        result = merge_all(own if self._group is None else self._gather(lambda: merge_all(own)))
        number, seconds = next(self._passes), time.monotonic() - self._start
        if seconds > _QUIET_SECONDS:
            where = f" from column {self._columns.start}" * bool(self._columns.start)
            _LOGGER.info("fit: pass %d over the data%s ended at %.1f s", number, where, seconds)
        return result

    def _gather(self, read: Callable[[], T]) -> list[T]:
        """Every rank's result, in the same order on all, so that all take the same steps."""
        # A rank that fails still takes part, so that every rank raises and none waits.
        try:
            part, failure = read(), None
        except Exception as error:
            part, failure = None, error
        gathered: list[Any] = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(gathered, (part, failure and repr(failure)), group=self._group)
        for rank, (_, message) in enumerate(gathered):
            if message:
                raise ValueError(f"reading the data failed on rank {rank}: {message}") from failure
        return [part for part, _ in gathered]


def _level_of_caller() -> int:
    """The stack level of the first frame outside this package."""
    package = str(Path(__file__).parents[1])
    inside = [
        frame.f_code.co_filename.startswith(package)
        for frame, _ in traceback.walk_stack(sys._getframe(1))
    ]
    return [*inside, False].index(False) + 1
