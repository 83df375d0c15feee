"""The plot of a profile. Only `LambdaProfile.plot` imports this module, which needs matplotlib."""

import math

import numpy as np
import numpy.typing as npt
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from torch import Tensor

from .estimates import Estimate, Summary, likelihoods_of
from .likelihood import Likelihood
from .search import cutoff
from .text import format_lambdas, format_skewness, interval_title, shorten, title

_BLUE, _ORANGE, _GRAY = "#2b6cb0", "#c05621", "0.4"
_WIDTH, _ROW_HEIGHT, _TITLE_HEIGHT = 11.0, 2.8, 0.5  # in inches
_NAME_WIDTH = 36
_CURVE_POINTS = 101
_MOST_BINS = 40
# The axis is logarithmic if one bar holds more than this share of the rows, and more than this
# many. A linear axis would then hide the tails.
_CROWDED_SHARE, _TALL_BAR = 0.5, 100


def draw(summary: Summary, columns: list[Estimate]) -> Figure:
    """One row for each column: the likelihood, and the distribution before and after."""
    height = _TITLE_HEIGHT + _ROW_HEIGHT * len(columns)
    layout = ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1)
    figure = pyplot.figure(figsize=(_WIDTH, height), layout=layout)
    shown, total = len(columns), len(summary["columns"])
    figure.suptitle(title(summary) + (f" ({shown} of {total} columns)" if shown < total else ""))

    grid = figure.subplots(len(columns), 3, squeeze=False)
    for column, likelihood, row in zip(columns, likelihoods_of(columns), grid, strict=True):
        _draw_likelihood(row[0], column, likelihood, summary)
        _draw_distributions(row[1], row[2], column, likelihood, summary["has_design"])
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(axis="x", nbins=5)
    return figure


def _draw_likelihood(
    axes: Axes, column: Estimate, likelihood: Likelihood, summary: Summary
) -> None:
    low, high = column["interval"]
    margin = 0.6 * (high - low)
    lambdas = np.linspace(low - margin, high + margin, _CURVE_POINTS)
    peak = likelihood.score(column["lambda1"])
    axes.plot(lambdas, [likelihood.score(k) - peak for k in lambdas.tolist()], color=_BLUE)
    band = axes.axvspan(low, high, color=_BLUE, alpha=0.15, linewidth=0)
    axes.axvline(column["lambda1"], color=_ORANGE)
    axes.axhline(-cutoff(summary["level"]), color=_GRAY, linestyle=":")

    estimate, low_text, high_text = format_lambdas(column)
    _set_title(axes, column, f"lambda = {estimate}")
    label = f"{interval_title(summary)}\n{low_text} to {high_text}"
    axes.legend([band], [label], loc="lower center", fontsize=8, handlelength=1, framealpha=1)
    axes.set(xlabel="lambda", ylabel="log-likelihood ratio")


def _draw_distributions(
    before: Axes, after: Axes, column: Estimate, likelihood: Likelihood, has_design: bool
) -> None:
    if has_design:
        _draw_standardized(before, likelihood.standard_residuals(1.0))
    else:
        _draw_histogram(before, likelihood.values)
    _draw_standardized(after, likelihood.standard_residuals(column["lambda1"]))
    before.set_xlabel("standardized residual" if has_design else "value")
    after.set_xlabel("standardized residual" if has_design else "standardized value")
    skewness_before, skewness_after = map(format_skewness, column["skewness"])
    _set_title(before, column, f"before: skewness {skewness_before}")
    _set_title(after, column, f"after: skewness {skewness_after}")


def _draw_standardized(axes: Axes, values: Tensor) -> None:
    """A histogram, under the curve that it would follow if the values were normal."""
    edges = _draw_histogram(axes, values)
    z = np.linspace(-4, 4, _CURVE_POINTS)
    expected = len(values) * (edges[1] - edges[0]) * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    axes.plot(z, expected, color=_ORANGE, label="normal")
    axes.legend(frameon=False, fontsize=8, handlelength=1)


def _draw_histogram(axes: Axes, values: Tensor) -> npt.NDArray[np.float64]:
    """Draw the bars, and return their edges."""
    bins = min(math.ceil(math.sqrt(len(values))) + 2, _MOST_BINS)
    # Counting from the least value works even where a column is only a few roundings wide.
    least = float(values.min())
    counts, offsets = np.histogram((values - least).numpy(), bins)
    edges: npt.NDArray[np.float64] = least + offsets
    axes.stairs(counts, edges, fill=True, color=_BLUE)
    if counts.max() > _CROWDED_SHARE * len(values) and counts.max() > _TALL_BAR:
        axes.set(yscale="log", ylim=(0.5, 3 * len(values)), ylabel="rows (log scale)")
    else:
        axes.set_ylabel("rows")
        axes.locator_params(axis="y", integer=True)
    return edges


def _set_title(axes: Axes, column: Estimate, text: str) -> None:
    name = column["name"]
    name = f"column {name}" if name.isdigit() else shorten(name, _NAME_WIDTH)
    # Matplotlib would otherwise read a name with dollar signs as a formula.
    axes.set_title(f"{name}\n{text}", fontsize=10, parse_math=False, usetex=False)
