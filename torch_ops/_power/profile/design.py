"""The predictors of a linear model, and the residuals that they leave."""

import math

import numpy as np
import torch
from torch import Tensor

from ..data import Data, Source, table_to_tensor
from ..data.frames import Native, frame_columns, is_frame

# A direction this much weaker than a whole predictor is the rounding error of a redundant one.
_RANK_TOLERANCE = 1e-7


class LinearModel:
    """Least squares on predictors of shape `[rows, predictors]`, and an intercept for each group.

    Taking out the means of the groups does what an indicator for each would, at no cost for each.
    """

    def __init__(self, predictors: Tensor, groups: Tensor) -> None:
        _, self._groups, self._sizes = groups.unique(return_inverse=True, return_counts=True)
        within_groups = self._centered(_standardized(predictors))
        directions, strengths, _ = torch.linalg.svd(within_groups, full_matrices=False)
        self._basis = directions[:, strengths > _RANK_TOLERANCE * strengths[:1].clamp(min=1)]
        self.coefficients = max(len(self._sizes), 1) + self._basis.shape[1]

    def residuals(self, response: Tensor) -> Tensor:
        """What the best fit leaves of a response of shape `[rows]`."""
        centered = self._centered(response[:, None])[:, 0]
        return centered - self._basis @ (centered @ self._basis)

    def _centered(self, table: Tensor) -> Tensor:
        if len(self._sizes) == 1:  # This takes a tenth of the time.
            return table - table.mean(0)
        sums = table.new_zeros(len(self._sizes), table.shape[1]).index_add_(0, self._groups, table)
        return table - (sums / self._sizes[:, None]).index_select(0, self._groups)


def _standardized(predictors: Tensor) -> Tensor:
    """The predictors that vary, each centered and of length 1, whatever its unit and offset."""
    # Subtracting a row is exact for a narrow predictor, and makes a constant one exactly 0.
    offsets = predictors - predictors[:1]
    varying = offsets[:, (offsets != 0).any(0)]
    if varying.numel():
        varying /= varying.abs().amax(0)
        varying -= varying.mean(0)
    return varying / varying.norm(dim=0)


def read_design(design: Data, rows: int) -> tuple[Tensor, Tensor]:
    """The predictors and the groups of a `LinearModel`, in float64 with NaN for what is missing."""
    if isinstance(design, np.ndarray) and design.dtype.kind in "OSTU":
        raise TypeError(
            f"design is an array of dtype {design.dtype}; pass it as a frame or a series, whose "
            "strings are read as categories"
        )
    if isinstance(design, list | tuple) and any(isinstance(item, str) for item in design):
        raise TypeError("design holds strings; pass the predictors themselves, as in frame[names]")

    if is_frame(design):
        columns = frame_columns(design)
        factors = [_codes(column) for column in columns if _is_categorical(column)]
        numbers = [table_to_tensor(each, None) for each in columns if not _is_categorical(each)]
    else:
        blocks = [chunk.rows.double() for chunk in Source(design).chunks()]
        factors, numbers = [], [torch.cat(blocks)] if blocks else []
    if not factors + numbers:
        raise ValueError("design is empty; pass None for a model with no predictors")
    if (length := len((factors + numbers)[0])) != rows:
        raise ValueError(
            f"design has {length} rows, but data has {rows}; pass one row of predictors for each "
            "row of data"
        )

    # The factor with the most categories gives the groups, and the others become indicators.
    factors.sort(key=lambda codes: float(codes.nan_to_num().max()))
    nothing = torch.zeros(rows, 0, dtype=torch.float64, device="cpu")
    groups = factors.pop() if factors else nothing.new_zeros(rows)
    predictors = torch.column_stack(
        [nothing, *map(Tensor.double, numbers), *map(_indicators, factors)]
    )
    if predictors.isinf().any():
        raise ValueError("design holds an infinity; replace that with NaN, which drops the row")
    return predictors, groups


def _is_categorical(column: Native) -> bool:
    import narwhals.stable.v2 as nw

    if column.dtype == nw.Object:  # In pandas, a missing value can hide that it has strings.
        return any(isinstance(value, str) for value in column.to_list())
    return column.dtype in (nw.String, nw.Categorical, nw.Enum)


def _codes(column: Native) -> Tensor:
    """Each row's category as a number from 0 up, or NaN."""
    known: dict[object, int] = {}
    present = [known.setdefault(value, len(known)) for value in column.drop_nulls().to_list()]
    if len(known) == len(present) > 1:
        raise ValueError(
            f"design's column {column.name!r:.99} has another category in every row, so it would "
            "fit any data exactly; drop it, or convert it to numbers"
        )
    codes = np.full(len(column), math.nan)
    codes[~column.is_null().to_numpy()] = present
    return torch.from_numpy(codes)


def _indicators(codes: Tensor) -> Tensor:
    """A column for each category. The rows that have none are NaN."""
    matches = codes[:, None] == codes.nan_to_num().unique()
    return matches.double().masked_fill_(codes.isnan()[:, None], math.nan)
