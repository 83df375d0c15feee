"""`profile_lambda` and its result."""

import importlib.util
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, SupportsIndex

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from ..data import Data, Source
from ..data.frames import frame_columns, is_frame
from ..layer.state import Kind
from .design import read_design
from .estimates import Column, Estimate, Summary, estimate, likelihoods_of
from .text import format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_BY_DEFAULT = 6


class LambdaProfile:
    """The likelihood of lambda for each column of some data. `profile_lambda` makes it.

    Printed, it is a table of each column's lambda, interval, and skewness before and after the
    transform. All the tensors are float64, on the CPU.

    Attributes:
        lambda1: `[features]`, the lambda of greatest likelihood. Unlike that of `fit_box_cox`, it
            is never made milder to prevent overflow.
        interval: `[features, 2]`, the ends of its confidence interval.
        skewness: `[features, 2]`, before and after the transform. With a design it is that of the
            residuals.
        names: each column's name, or its position if it has none.

    Example:
        >>> import torch_ops
        >>> profile = torch_ops.profile_lambda([1.2, 1.9, 2.4, 3.1, 4.8, 7.5, 13.0, 41.0])
        >>> print(profile)
        Box-Cox profile
        column  lambda     95% interval  skew before  skew after
        0       -0.330  -1.082 to 0.336         1.93        0.12
    """

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        columns = summary["columns"]
        self.names = tuple(column["name"] for column in columns)
        self.lambda1 = _as_float64([column["lambda1"] for column in columns])
        self.interval = _as_float64([column["interval"] for column in columns])
        self.skewness = _as_float64([column["skewness"] for column in columns])

    def log_likelihood(self, lambdas: Tensor | npt.ArrayLike) -> Tensor:
        """Each column's log-likelihood at each of these lambdas.

        The constant is that of `scipy.stats.boxcox_llf` and `yeojohnson_llf`.

        Args:
            lambdas: a 1-D tensor, array or sequence. A number counts as a sequence of one.

        Returns:
            A tensor of shape `[len(lambdas), features]`.

        Raises:
            ValueError: if `lambdas` has more than one dimension, or is not finite.

        Example:
            >>> import torch_ops
            >>> profile = torch_ops.profile_lambda([1.2, 1.9, 2.4, 3.1, 4.8, 7.5, 13.0, 41.0])
            >>> logarithm, identity = profile.log_likelihood([0, 1])[:, 0]
            >>> bool(logarithm > identity)
            True
        """
        points = torch.atleast_1d(_as_float64(lambdas))
        if points.ndim != 1 or not points.isfinite().all():
            raise ValueError(f"lambdas must be finite and 1-D, got shape {list(points.shape)}")
        likelihoods = likelihoods_of(self._summary["columns"])
        table = [[each.log_likelihood(k) for k in points.tolist()] for each in likelihoods]
        return _as_float64(table).T.contiguous()

    def plot(self, columns: str | int | Sequence[str | int] | None = None) -> "Figure":
        """Draw each column's likelihood with its interval, and its distribution before and after.

        Args:
            columns: the names or positions of the columns to draw. The default is the first six.

        Returns:
            A matplotlib figure with a row of three plots for each column. It belongs to `pyplot`,
            so a notebook or `pyplot.show()` displays it, and `pyplot.close(figure)` frees it.

        Raises:
            ImportError: if matplotlib, which the `plot` extra installs, is missing.
            ValueError: if `columns` is empty, or holds one that the data does not have.

        Example:
            >>> import torch_ops
            >>> profile = torch_ops.profile_lambda([1.2, 1.9, 2.4, 3.1, 4.8, 7.5, 13.0, 41.0])
            >>> figure = profile.plot()
            >>> len(figure.axes)
            3
        """
        if columns is None:
            chosen = self._summary["columns"][:_PLOTTED_BY_DEFAULT]
        elif isinstance(columns, (str, int, np.integer)):
            chosen = [self._column(columns)]
        else:
            chosen = [self._column(column) for column in columns]
        if not chosen:
            raise ValueError("columns is empty; pass at least one name or position")

        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError("plot needs matplotlib; install it, or torch_ops' `plot` extra")
        from .plot import draw

        return draw(self._summary, chosen)

    def __repr__(self) -> str:
        return format_table(self._summary)

    def _column(self, choice: str | SupportsIndex) -> Estimate:
        columns = self._summary["columns"]
        if isinstance(choice, str):
            if choice in self.names:
                return columns[self.names.index(choice)]
        elif -len(columns) <= int(choice) < len(columns):
            return columns[choice]
        raise ValueError(
            f"there is no column {choice!r}; the {len(columns)} columns are {self.names!r:.300}"
        )


def profile_lambda(
    data: Data,
    method: Literal["box-cox", "yeo-johnson"] = "box-cox",
    *,
    design: "Data | None" = None,
    lambda2: Tensor | npt.ArrayLike | None = None,
    level: float = 0.95,
) -> LambdaProfile:
    """Find each column's most likely lambda, and the range of lambdas that the data supports.

    Args:
        data: a tensor, array, frame or series of shape `[rows, features]`, or `[rows]` for one
            feature. It must fit in memory. NaN, null and masked values are skipped.
        method: `"box-cox"`, which needs positive data, or `"yeo-johnson"`.
        design: the predictors of a linear model, `[rows, predictors]` or `[rows]`, matched to the
            data by position. Lambda then makes the model's residuals most nearly normal, and not
            the column itself. An intercept is added, and a frame's string and categorical columns
            become indicators. Rows with a missing predictor are left out, and redundant predictors
            have no effect.
        lambda2: Box-Cox's shift, which is added to the data: one number, or one for each feature.
        level: the confidence level of the interval, which is that of the likelihood-ratio test.

    Returns:
        A `LambdaProfile`, which holds the lambdas and their intervals, prints as a table, and can
        draw itself. No gradient flows through it.

    Raises:
        TypeError: if a column of `data` is not numeric, or one of `design` is neither numeric nor
            categorical.
        ValueError: if a column is constant, holds an infinity, has too few rows, is fitted exactly
            by the design, or is not positive for Box-Cox; if `design` has another number of rows;
            or if `method`, `lambda2` or `level` is invalid.

    Example:
        >>> import torch_ops
        >>> side = [1, 2, 3, 4, 5, 6]
        >>> area = [1.1, 3.8, 9.3, 15.6, 25.9, 35.2]
        >>> profile = torch_ops.profile_lambda(area, design=side)
        >>> low, high = profile.interval[0].tolist()
        >>> low < 0.5 < high < 1  # The square root makes the relation linear.
        True
    """
    kind = Kind.of_method(method)
    if kind is Kind.YEO_JOHNSON and lambda2 is not None:
        raise ValueError("lambda2 is Box-Cox's shift, and Yeo-Johnson takes none")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level}")

    table, names = _read_columns(data)
    shifts = _shifts(lambda2, len(names)) if kind is Kind.BOX_COX else [None] * len(names)
    # The intercept alone is the model of a constant predictor.
    predictors, groups = read_design(np.zeros(len(table)) if design is None else design, len(table))
    complete = ~(predictors.isnan().any(1) | groups.isnan())
    predictors, groups = predictors[complete], groups[complete]
    columns = [
        Column(name=name, values=raw[complete], shift=shift, predictors=predictors, groups=groups)
        for name, raw, shift in zip(names, table.T, shifts, strict=True)
    ]
    summary = Summary(
        columns=list(map(partial(estimate, level=level), columns, likelihoods_of(columns))),
        level=level,
        has_design=design is not None,
        dropped_rows=len(table) - len(groups),
    )
    return LambdaProfile(summary)


def _read_columns(data: Data) -> tuple[Tensor, list[str]]:
    """The data as float64 `[rows, features]`, and each column's name or else its position."""
    chunks = list(Source(data).chunks())
    if not chunks:
        raise ValueError("data is empty; pass a column of at least three values")
    table = torch.cat([chunk.rows.double() for chunk in chunks])
    if is_frame(data):
        labels = [column.name for column in frame_columns(data)]
    else:
        labels = list(chunks[0].names or range(table.shape[1]))
    names = [str(index if label in (None, "") else label) for index, label in enumerate(labels)]
    return table, names


def _shifts(lambda2: Tensor | npt.ArrayLike | None, features: int) -> list[float]:
    shifts = _as_float64(0.0 if lambda2 is None else lambda2)
    if shifts.numel() not in (1, features) or not shifts.isfinite().all():
        raise ValueError(
            f"lambda2 must be finite, with one value or one for each of {features} features; "
            f"got shape {list(shifts.shape)}"
        )
    return shifts.flatten().expand(features).tolist()


def _as_float64(values: Tensor | npt.ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.from_numpy(np.array(values, np.float64))
