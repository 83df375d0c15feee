"""Lowers an exported program to torch's own operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._compat import Operator
from .._support.registry import RECORDS, lowered
from ..nn._windows import FIT_WINDOWS, refuse_to_lower


def decomposition_table() -> dict[Operator, Callable[..., Any]]:
    """Torch's default table for `ExportedProgram.run_decompositions`, and every operator of ours.

    The lowered program loads where this package is not installed.
    """
    table: Any = torch.export.default_decompositions()
    for op, record in RECORDS.items():
        if torch.Tag.dynamic_output_shape in op.tags:  # whose fake would only invent sizes
            table[op] = record.definition
        elif not op._schema.is_mutable:  # export turns an update into a functional call and a copy
            table[op] = partial(lowered, record.fake, record.definition)
    table[FIT_WINDOWS] = refuse_to_lower
    return table
