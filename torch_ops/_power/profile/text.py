"""The printed table of a profile."""

import math
import unicodedata

from .estimates import Estimate, Summary

_LINE_WIDTH = 80
_LEAST_NAME_WIDTH = 8
_MOST_ROWS = 30
_ROWS_AT_EACH_END = 10  # of a table that is shortened
_GAP = "  "
_ELLIPSIS = "..."


def format_table(summary: Summary) -> str:
    """A title, a heading, and a line for each column. A long table loses its middle."""
    columns = summary["columns"]
    left_out = len(columns) - 2 * _ROWS_AT_EACH_END if len(columns) > _MOST_ROWS else 0
    if left_out:
        columns = columns[:_ROWS_AT_EACH_END] + columns[-_ROWS_AT_EACH_END:]

    estimates, lows, highs = zip(*map(format_lambdas, columns), strict=True)
    intervals = [
        f"{low} to {high}" for low, high in zip(_right(*lows), _right(*highs), strict=True)
    ]
    figures = [
        _right("lambda", *estimates),
        _right(interval_title(summary), *intervals),
        _right("skew before", *(format_skewness(column["skewness"][0]) for column in columns)),
        _right("skew after", *(format_skewness(column["skewness"][1]) for column in columns)),
    ]
    room = max(_LINE_WIDTH - sum(len(_GAP + cells[0]) for cells in figures), _LEAST_NAME_WIDTH)
    names = _left("column", *(shorten(column["name"], room) for column in columns))

    heading, *lines = (_GAP.join(cells) for cells in zip(names, *figures, strict=True))
    if left_out:
        lines.insert(_ROWS_AT_EACH_END, f"{_ELLIPSIS} {left_out} more")
    return "\n".join([title(summary), heading, *lines])


def title(summary: Summary) -> str:
    """The transform and the model."""
    name = "Yeo-Johnson" if summary["columns"][0]["shift"] is None else "Box-Cox"
    model = " of a linear model's residuals" if summary["has_design"] else ""
    count = summary["dropped_rows"]
    return f"{name} profile{model}" + (f" ({count} incomplete rows left out)" if count else "")


def interval_title(summary: Summary) -> str:
    """The interval's name, with its level."""
    return f"{100 * summary['level']:.10g}% interval"


def format_lambdas(column: Estimate) -> tuple[str, str, str]:
    """Lambda and the ends of its interval, with enough digits to tell them apart."""
    low, high = column["interval"]
    if max(abs(low), abs(high)) >= 1e4:
        style = ".2e"
    else:
        width = max(high - low, 1e-6)
        style = f".{max(3, 1 - math.floor(math.log10(width)))}f"
    return format(column["lambda1"], style), format(low, style), format(high, style)


def format_skewness(skewness: float) -> str:
    """Two decimals. Adding 0 turns a rounded -0.00 into 0.00."""
    return f"{round(skewness, 2) + 0.0:.2f}"


def shorten(name: str, width: int) -> str:
    """The name on one line of at most this width. Similar names often differ only at the end."""
    name = " ".join(name.split())
    shortened, kept = name, min(len(name), width)
    while _width(shortened) > width:
        kept -= 1
        shortened = name[: kept - kept // 2] + _ELLIPSIS + name[len(name) - kept // 2 :]
    return shortened


def _right(*cells: str) -> list[str]:
    width = max(map(len, cells))
    return [cell.rjust(width) for cell in cells]


def _left(*cells: str) -> list[str]:
    width = max(map(_width, cells))
    return [cell + " " * (width - _width(cell)) for cell in cells]


def _width(text: str) -> int:
    """In a terminal, an East Asian character takes two cells and a combining accent none."""
    visible = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)
