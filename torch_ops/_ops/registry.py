"""Puts an operator's portable definition to work.

A definition is the operator's arithmetic in ordinary torch calls. It returns values that broadcast
and convert to the result; the fake supplies the checks, the dtype and the layout.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._compat import Operator

Function = Callable[..., Any]

LIBRARY = torch.library.Library("myops", "IMPL")

FUSED: dict[Operator, Function] = {}
"""Inductor's decompositions."""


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
    FUSED[op] = lambda *args: torch.ops.aten.copy(fake(*args), definition(*args))
