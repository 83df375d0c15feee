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

    def of_table(self, table: Table, tables: Sequence[Table]) -> "Bounds":
        """The bounds of one of the tables that make up the data."""
        return Bounds(*(columns_of("bounds", end, table, tables) for end in self))

    def within(self, outer: "Bounds") -> "Bounds":
        """These bounds, clamped to `outer`."""
        return Bounds(*(end.clamp(outer.low, outer.high) for end in self))


def columns_of(name: str, values: Tensor, table: Table, tables: Sequence[Table]) -> Tensor:
    """One table's share of an argument that is 0-dim, or has a value for each feature."""
    if values.ndim == 0:
        return values.expand(table.width)
    width = tables[-1].first + tables[-1].width
    if len(values) != width:
        raise ValueError(
            f"{name} must have one value, or one for each of {width} features, got {len(values)}"
        )
    return values[table.first : table.first + table.width]


def scipys_yeo_johnson_bounds(table: Table, dtype: torch.dtype) -> Bounds:
    """The bounds of SciPy and scikit-learn, at which the transform of 20 max|x| fits `dtype`."""
    low, high, info = table.extent.low, table.extent.high, torch.finfo(dtype)
    # An empty column has infinite ends, and is fitted as if it held 0.
    log = (20 * low.abs().maximum(high.abs()).nan_to_num(posinf=0)).log1p()
    least = math.log(info.tiny / info.eps) / 2 / log
    greatest = math.log(info.max * info.eps) / 2 / log
    # A negative value is raised to the power 2 - lambda, which must obey the same bounds.
    has_negative, is_negative = low < 0, high < 0
    mirrored_least, mirrored_greatest = 2 - greatest, 2 - least
    least = torch.where(has_negative, least.maximum(mirrored_least), least)
    greatest = torch.where(has_negative, greatest.minimum(mirrored_greatest), greatest)
    return Bounds(
        torch.where(is_negative, mirrored_least, least),
        torch.where(is_negative, mirrored_greatest, greatest),
    )


def scipys_box_cox_bounds(table: Table, dtype: torch.dtype) -> Bounds:
    """SciPy's bounds, at which no output exceeds a ten-thousandth of the greatest float."""
    below_one = -table.extent.low.log().clamp(max=-0.0)
    above_one = table.extent.high.log().clamp(min=0.0)
    logs, exponent = torch.stack([below_one, above_one]), math.log(torch.finfo(dtype).max / 10_000)
    size = exponent / logs
    for _ in range(8):  # This iteration solves e^(size * logs) / size = e^exponent.
        size = (exponent + size.log()) / logs
    return Bounds(-size[0], size[1])
