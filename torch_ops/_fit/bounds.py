"""The intervals within which a fit seeks each column's lambda."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from .table import Table

End: TypeAlias = float | Sequence[float] | Tensor
BoundsArgument: TypeAlias = tuple[End, End] | None


class Bounds(NamedTuple):
    """Each end is a float64 tensor: 0-dim for all columns, or with a value for each."""

    low: Tensor
    high: Tensor

    @classmethod
    def parse(cls, bounds: BoundsArgument) -> "Bounds":
        ends = (-math.inf, math.inf) if bounds is None else bounds
        tensors = [torch.as_tensor(end, dtype=torch.float64, device="cpu") for end in ends]
        lengths = {end.shape for end in tensors if end.ndim > 0}
        if len(tensors) != 2 or len(lengths) > 1 or any(end.ndim > 1 for end in tensors):
            raise ValueError(
                "bounds must be (low, high), where each is a number or has one for each feature, "
                f"got {bounds!r:.200}"
            )
        low, high = (end.detach() for end in tensors)
        if bounds is not None and not ((low <= high) & (low < math.inf) & (high > -math.inf)).all():
            raise ValueError(f"bounds must be (low, high) with low <= high, got {bounds!r:.200}")
        return cls(low, high)


def columns_of(name: str, values: Tensor, table: Table, width: int) -> Tensor:
    """One table's share of an argument that is 0-dim, or has a value for each of all features."""
    if values.ndim == 0:
        return values.expand(table.width)
    if len(values) != width:
        raise ValueError(
            f"{name} must have one value, or one for each of {width} features, got {len(values)}"
        )
    return values[table.first : table.first + table.width]
