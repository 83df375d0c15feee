"""One record for each operator. Torch's dispatcher and the integrations all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._compat import Operator

Function = Callable[..., Any]


@dataclass(frozen=True)
class Declined:
    """A part that an operator goes without on purpose."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """Each function takes the operator's arguments. No part has a default, so none is forgotten."""

    fake: Function
    """Makes the kernel's checks, and gives empty results of the right dtype and layout."""

    vmap: Function
    """As for `torch.library.register_vmap`."""

    definition: Function
    """The arithmetic in torch's operations, for other devices and ONNX. Its values need only
    broadcast and convert to the results, or to the first argument if the operator writes to that.
    """

    sharding: Function | Declined
    """A rule of sharding.py."""

    fusion: Function | Declined
    """The definition that Inductor compiles in place of a call. It may return NotImplemented."""


RECORDS: dict[Operator, Record] = {}

_LIBRARY = torch.library.Library("myops", "FRAGMENT")


def register(record: Record, *overloads: Operator) -> None:
    for op in overloads:
        RECORDS[op] = record
        torch.library.register_fake(op, record.fake)
        torch.library.register_vmap(op, record.vmap)
        _LIBRARY.impl(op, _portable_kernel(record), "CompositeExplicitAutograd")


def register_expansion(op: Operator, expansion: Function) -> None:
    """The operator in differentiable ones, for the derivatives that its C++ file does not state."""
    name, signature = str(op._schema).removeprefix("myops::").split("(", 1)
    _LIBRARY.define(f"{name}_expanded({signature}")
    _LIBRARY.impl(f"{name}_expanded", expansion, "CompositeImplicitAutograd")


def _portable_kernel(record: Record) -> Function:
    """What runs on every device that has no kernel of ours."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        results, values = record.fake(*args, **kwargs), record.definition(*args, **kwargs)
        if isinstance(results, torch.Tensor):
            return results.copy_(values)
        for target, value in zip(results or args[0], values, strict=True):
            if target is not None:
                target.copy_(value)
        return results

    return kernel
