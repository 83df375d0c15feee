"""Puts an operator's portable definition to work.

A definition is the operator's arithmetic in ordinary torch calls. It returns values that broadcast
and convert to the result; the fake supplies the checks, the dtype and the layout.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._compat import Operator
from .checks import FLOATS

Function = Callable[..., Any]

LIBRARY = torch.library.Library("myops", "IMPL")

FUSED: dict[Operator, Function] = {}
"""Inductor's decompositions."""

# Those for which Inductor generates vector code.
_FUSED_DTYPES = (*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)


def register_other_devices(op: Operator, kernel: Function) -> None:
    LIBRARY.impl(op, kernel, "CompositeExplicitAutograd")


def register_portable(op: Operator, fake: Function, definition: Function) -> None:
    """Run the definition on every device that has no kernel."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        results, values = fake(*args, **kwargs), definition(*args, **kwargs)
        if isinstance(results, torch.Tensor):
            return results.copy_(values)
        pairs = zip(results, values, strict=True)
        return tuple(None if result is None else result.copy_(value) for result, value in pairs)

    register_other_devices(op, kernel)


def register_fused(op: Operator, fake: Function, definition: Function) -> None:
    """Have Inductor compile the definition in place of a call to the kernel."""

    def decomposition(*args: Any) -> Any:
        result = fake(*args)
        if result.dtype not in _FUSED_DTYPES:
            return NotImplemented
        return torch.ops.aten.copy(result, definition(*args))

    FUSED[op] = decomposition
