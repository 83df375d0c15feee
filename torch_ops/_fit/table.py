"""The data of a fit as one table, however it is split over batches and ranks."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._support.checks import FLOATS, INTEGERS, compute_dtype

Data: TypeAlias = "Tensor | np.ndarray[Any, Any] | Iterable[Any]"
Group: TypeAlias = "dist.ProcessGroup | None"
T = TypeVar("T")

_CHUNK_ELEMENTS = 1 << 22  # bounds the temporaries of a pass


class Moments(NamedTuple):
    """Column means over the elements whose `c = log(x + shift) - center` is finite.

    y is the transform of `exp(c)`, and y1 and y2 are its derivatives by lambda.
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
        return cls(sums[0], *(sums[1:] / sums[0]))

    @property
    def variance(self) -> Tensor:
        return self.y_y - self.y.square()


class _Extent(NamedTuple):
    low: Tensor
    high: Tensor
    dtype: torch.dtype

    @classmethod
    def of(cls, rows: Tensor) -> "_Extent":
        dtype = compute_dtype(rows.dtype) if rows.is_floating_point() else torch.float32
        rows = rows if rows.is_floating_point() else rows.double()
        low, high = rows.amin(0), rows.amax(0)
        if low.isnan().any():
            low = rows.nan_to_num(math.inf, math.inf, -math.inf).amin(0)
            high = rows.nan_to_num(-math.inf, math.inf, -math.inf).amax(0)
        return cls(low.double(), high.double(), dtype)

    def merge(self, other: "_Extent") -> "_Extent":
        if len(self.low) != len(other.low):
            raise ValueError(
                f"every batch must have the same features, got {len(self.low)} and {len(other.low)}"
            )
        dtype = torch.promote_types(self.dtype, other.dtype)
        return _Extent(self.low.minimum(other.low), self.high.maximum(other.high), dtype)


def refuse_columns(bad: Tensor, problem: str) -> None:
    if bad.any():
        first, *others = bad.nonzero().flatten().tolist()
        also = f" The same goes for {len(others)} more: {others[:10]}." if others else ""
        raise ValueError(f"column {first} {problem}.{also}")


def _as_rows(batch: Any) -> Tensor:
    if isinstance(batch, (list, tuple)) and batch:  # a DataLoader's (features, labels)
        batch = batch[0]
    if isinstance(batch, np.ndarray):
        # Torch takes no read-only, reversed or byte-swapped array.
        batch = torch.from_numpy(np.require(batch, batch.dtype.newbyteorder("="), ["C", "W"]))
    if not isinstance(batch, Tensor):
        raise TypeError(
            "data must be a tensor, a NumPy array or a re-iterable of those, but it yields a "
            f"{type(batch).__name__}"
        )
    if batch.dtype not in FLOATS + INTEGERS:
        raise TypeError(f"data must have a real dtype, got {batch.dtype}")
    return batch.detach().flatten(0, -2) if batch.ndim > 1 else batch.detach().reshape(-1, 1)


class Table:
    """Making one reads the data once, for each column's `low` and `high`."""

    def __init__(self, data: Data, group: Group) -> None:
        self._data, self._group = data, group
        extent = self._reduce(_Extent.of, _Extent.merge)
        if extent is None:
            raise ValueError("data is empty; pass at least one row with at least one feature")
        self.low, self.high, self.dtype = extent
        refuse_columns(self.low > self.high, "is all NaN; drop it or fill it in")
        refuse_columns(
            self.low.isinf() | self.high.isinf(),
            "holds an infinity; replace that with NaN, which is skipped",
        )

    def moments(self, lambda1: Tensor, shift: Tensor, center: Tensor) -> Moments:
        """One pass over the data."""
        op = torch.ops.myops._box_cox_moments
        sums = self._reduce(lambda rows: op(rows, lambda1, shift, center), torch.add)
        if sums is None:
            raise ValueError("data was empty when it was read again; pass a list or a DataLoader")
        return Moments.from_sums(sums)

    def _chunks(self) -> Iterator[Tensor]:
        if isinstance(self._data, Iterator):
            raise ValueError(
                "data is a one-shot iterator, but the fit reads it several times; pass a tensor, "
                "or a re-iterable such as a list or a DataLoader"
            )
        for batch in [self._data] if isinstance(self._data, (Tensor, np.ndarray)) else self._data:
            rows = _as_rows(batch)
            if rows.numel():
                yield from (
                    chunk.cpu() for chunk in rows.split(_CHUNK_ELEMENTS // rows.shape[1] + 1)
                )

    def _reduce(self, summarize: Callable[[Tensor], T], merge: Callable[[T, T], T]) -> T | None:
        def merge_all(parts: Iterable[T | None]) -> T | None:
            present = (part for part in parts if part is not None)
            first = next(present, None)
            return None if first is None else reduce(merge, present, first)

        if self._group is None:
            return merge_all(map(summarize, self._chunks()))
        # A rank that fails still takes part, so that every rank raises and none waits.
        try:
            part, failure = merge_all(map(summarize, self._chunks())), None
        except Exception as error:
            part, failure = None, error
        gathered: list[Any] = [None] * self._group.size()
        dist.all_gather_object(gathered, (part, failure and repr(failure)), group=self._group)
        for rank, (_, message) in enumerate(gathered):
            if message:
                raise ValueError(f"reading the data failed on rank {rank}: {message}") from failure
        # Every rank merges in the same order, so all take the same steps.
        return merge_all(part for part, _ in gathered)
