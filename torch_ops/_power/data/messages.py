"""Errors and warnings that name the columns which they are about."""

import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..._loader import PACKAGE

_MOST_LISTED = 10


def describe(mask: Tensor, names: Sequence[str] | None, problem: str, first: int = 0) -> str:
    """A message such as "column 3 ('age') <problem>.", for the columns that the mask marks.

    `first` is the number of the mask's first column in the whole table.
    """
    indices = mask.flatten().nonzero().flatten().tolist()
    labels = [
        f"{first + index} ({names[index]!r:.40})" if names else str(first + index)
        for index in indices[: _MOST_LISTED + 1]
    ]
    message = f"column {labels[0]} {problem}."
    if len(indices) > 1:
        message += f" The same goes for {len(indices) - 1} more: {', '.join(labels[1:])}."
    return message


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the first frame outside this package and torch."""
    packages = PACKAGE, Path(torch.__file__).parent
    level = 2
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if not any(map(Path(frame.f_code.co_filename).is_relative_to, packages)):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
