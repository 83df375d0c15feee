"""What the first pass over the data finds out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..data import Chunk

# A chunk of at least _LEAST_SAMPLED_ROWS gives every sixteenth row to the sample on which the pilot
# is fitted. The sample is thinned whenever it reaches _MOST_SAMPLE_ROWS.
_LEAST_SAMPLED_ROWS, _SAMPLE_STEP, _MOST_SAMPLE_ROWS = 1024, 16, 8192


class Extent(NamedTuple):
    """Each column's range and dtype in some rows. An all-NaN column has `low` above `high`."""

    low: Tensor
    high: Tensor
    rows: int
    dtypes: tuple[torch.dtype, ...]  # one for all the columns, or one for each
    names: tuple[str, ...] | None
    sample: Tensor  # a bounded number of rows from all over, which may be none

    @classmethod
    def of(cls, chunk: Chunk) -> "Extent":
        rows = chunk.rows if chunk.rows.is_floating_point() else chunk.rows.double()
        low, high = rows.amin(0), rows.amax(0)
        if low.isnan().any():
            low = rows.nan_to_num(math.inf, math.inf, -math.inf).amin(0)
            high = rows.nan_to_num(-math.inf, math.inf, -math.inf).amax(0)
        sample = rows[::_SAMPLE_STEP] if len(rows) >= _LEAST_SAMPLED_ROWS else rows[:0]
        dtypes = tuple(d if d.is_floating_point else torch.int64 for d in chunk.dtypes)
        sample = _thinned(sample).to(torch.float64, copy=True)
        return cls(low.double(), high.double(), len(rows), dtypes, chunk.names, sample)

    def merge(self, other: "Extent") -> "Extent":
        if len(self.low) != len(other.low):
            raise ValueError(
                f"every batch must have the same features, got {len(self.low)} and {len(other.low)}"
            )
        if self.names and other.names and self.names != other.names:
            raise ValueError("every frame must have the same columns, in the same order")
        sample = self.sample
        if len(other.sample):
            sample = _thinned(torch.cat([sample, other.sample]))
        return Extent(
            self.low.minimum(other.low),
            self.high.maximum(other.high),
            self.rows + other.rows,
            _promoted(self.dtypes, other.dtypes),
            self.names or other.names,
            sample,
        )


def _thinned(sample: Tensor) -> Tensor:
    return sample[:: len(sample) // _MOST_SAMPLE_ROWS + 1]


def _promoted(a: tuple[torch.dtype, ...], b: tuple[torch.dtype, ...]) -> tuple[torch.dtype, ...]:
    if a == b:
        return a
    width = max(len(a), len(b))
    return tuple(map(torch.promote_types, a * (width // len(a)), b * (width // len(b))))
