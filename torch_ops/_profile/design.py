"""The predictors of a linear model, and the residuals that they leave."""

import math

import numpy as np
import torch
from torch import Tensor

from .._data import Data, Source
from .._data.arrays import numpy_to_tensor
from .._data.frames import Column, column_values, frame_columns, is_categorical, is_frame

# A direction this much weaker than the strongest is the rounding error of a redundant predictor.
_RANK_TOLERANCE = 1e-7


class LinearModel:
    """Least squares on an intercept and on predictors of shape `[rows, predictors]`."""

    def __init__(self, predictors: Tensor) -> None:
        self._basis = _orthonormal_basis(predictors)
        self.coefficients = 1 + self._basis.shape[1]

    def residuals(self, response: Tensor) -> Tensor:
        """What the best fit leaves of a response of shape `[rows]`."""
        centered = response - response.mean()
        return centered - self._basis @ (centered @ self._basis)


def read_design(design: Data, rows: int) -> Tensor:
    """The predictors as float64 `[rows, predictors]`, with NaN for what is missing."""
    if isinstance(design, np.ndarray) and design.dtype.kind in "OSTU":
        raise TypeError(
            f"design is an array of dtype {design.dtype}; pass it as a frame or a series, whose "
            "strings are read as categories"
        )
    if isinstance(design, list | tuple) and any(isinstance(item, str) for item in design):
        raise TypeError("design holds strings; pass the predictors themselves, as in frame[names]")
    if is_frame(design):
        blocks = [_encode(column) for column in frame_columns(design)]
        predictors = torch.cat(blocks, 1) if blocks else None
    else:
        blocks = [chunk.rows.double() for chunk in Source(design).chunks()]
        predictors = torch.cat(blocks) if blocks else None

    if predictors is None:
        raise ValueError("design is empty; pass None for a model with no predictors")
    if len(predictors) != rows:
        raise ValueError(
            f"design has {len(predictors)} rows, but data has {rows}; pass one row of predictors "
            "for each row of data"
        )
    if predictors.isinf().any():
        raise ValueError("design holds an infinity; replace that with NaN, which drops the row")
    return predictors


def _encode(column: Column) -> Tensor:
    """One predictor for a numeric column, or one indicator for each category."""
    if not is_categorical(column):
        return numpy_to_tensor(column_values(column)).double()[:, None]

    series = column.series
    present = ~series.is_null().to_numpy()
    codes: dict[object, int] = {}
    row_codes = [codes.setdefault(value, len(codes)) for value in series.drop_nulls().to_list()]
    if len(codes) == len(row_codes) > 1:
        raise ValueError(
            f"design's column {column.label!r:.99} has another category in every row, so it would "
            "fit any data exactly; drop it, or convert it to numbers"
        )
    indicators = np.zeros((len(series), max(len(codes), 1)))
    indicators[np.flatnonzero(present), row_codes] = 1
    indicators[~present] = math.nan
    return torch.from_numpy(indicators)


def _orthonormal_basis(predictors: Tensor) -> Tensor:
    """Columns that span the centered predictors, whatever their units and offsets."""
    # Subtracting a row is exact for a narrow predictor, and makes a constant one exactly 0.
    offsets = predictors - predictors[:1]
    varying = offsets[:, (offsets != 0).any(0)]
    if varying.shape[1] == 0:
        return varying
    scaled = varying / varying.abs().amax(0)
    centered = scaled - scaled.mean(0)
    directions, strengths, _ = torch.linalg.svd(centered / centered.norm(dim=0), False)
    return directions[:, strengths > _RANK_TOLERANCE * strengths[0]]
