"""Lowers an exported program to torch's own operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._compat import OperatorBase, schema_of
from .._registry.records import RECORDS, lowered


def decomposition_table() -> dict[OperatorBase, Callable[..., Any]]:
    """Make a table that lowers an exported program to torch's own operators.

    The lowered program loads where this package is not installed, and can still be trained. Its
    transforms are within 1e-5 relative of the kernels in float32. A program that calls
    `fit_windows` cannot be lowered, and `run_decompositions` raises a RuntimeError for it.

    Returns:
        A new table for `ExportedProgram.run_decompositions`. It holds torch's default
        decompositions, and one for each operator of this package.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> class Model(torch.nn.Module):
        ...     def forward(self, x):
        ...         return torch_ops.box_cox(x, 0.5)
        >>> program = torch.export.export(Model(), (torch.ones(2),))
        >>> lowered = program.run_decompositions(torch_ops.decomposition_table())
        >>> "myops" in str(lowered.graph)
        False
        >>> lowered.module()(torch.tensor([2.0, 9.0]))
        tensor([0.8284, 4.0000])
    """
    table: Any = torch.export.default_decompositions()
    for op, record in RECORDS.items():
        if schema_of(op).is_mutable:
            continue  # Export has already turned each update into a functional call and a copy.
        if torch.Tag.dynamic_output_shape in op.tags:
            # The fake would make up new symbols for the sizes, unrelated to the definition's.
            table[op] = record.definition
        else:
            table[op] = partial(lowered, record.fake, record.definition)
    return table
