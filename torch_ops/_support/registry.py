"""One record for each operator. Torch's dispatcher and the integrations all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._compat import Operator, known
from .arithmetic import is_same_shape

Function = Callable[..., Any]


@dataclass(frozen=True)
class Declined:
    """A part that an operator goes without on purpose."""

    reason: str


@dataclass(frozen=True)
class Fusion:
    """What Inductor may compile in place of a call."""

    definition: Function

    on_cpu: bool = True
    """False where our kernel is faster or more exact than any code of Inductor's."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """Each function takes the operator's arguments. No part has a default, so none is forgotten."""

    fake: Function
    """Makes the kernel's checks, and gives empty results of the right dtype and layout."""

    vmap: Function
    """As for `torch.library.register_vmap`."""

    definition: Function
    """The arithmetic in other operators, for other devices, ONNX and the decomposition table. It
    uses no views. Its values are fresh, and need only broadcast and convert to the results, or to
    the first argument if the operator writes to that.
    """

    sharding: Function | Declined
    """A rule of sharding.py."""

    fusion: Fusion | Declined


RECORDS: dict[Operator, Record] = {}

_LIBRARY = torch.library.Library("myops", "FRAGMENT")


def register(record: Record, *overloads: Operator) -> None:
    for op in overloads:
        RECORDS[op] = record
        torch.library.register_fake(op, record.fake)
        torch.library.register_vmap(op, record.vmap)
        _LIBRARY.impl(op, _portable_kernel(op, record), "CompositeExplicitAutograd")


def register_expansion(op: Operator, expansion: Function) -> None:
    """The operator in differentiable ones, for the derivatives that its C++ file does not state."""
    name, signature = str(op._schema).removeprefix("myops::").split("(", 1)
    _LIBRARY.define(f"{name}_expanded({signature}")
    _LIBRARY.impl(f"{name}_expanded", expansion, "CompositeImplicitAutograd")


def has_kernel(device: torch.device) -> bool:
    return device.type == "cpu"


def lowered(fake: Function, definition: Function, *args: Any, **kwargs: Any) -> Any:
    """The results of a functional operator: the definition's values, as the fake has them."""
    results = fake(*args, **kwargs)
    first = results if isinstance(results, Tensor) else args[0]
    values = definition(*(beside(first, argument) for argument in args), **kwargs)
    if isinstance(results, Tensor):
        return _conformed(values, results)
    return tuple(
        like if like is None else _conformed(v, like)
        for v, like in zip(values, results, strict=True)
    )


def beside(like: Tensor, argument: Any) -> Any:
    """Moves a 0-dim CPU tensor by arithmetic. A copy would wait for the device."""
    if not isinstance(argument, Tensor) or argument.ndim > 0 or argument.device == like.device:
        return argument
    if like.is_mps and argument.dtype == torch.float64:  # which it lacks
        argument = argument.float()
    return like.new_ones((), dtype=argument.dtype) * argument


def _conformed(value: Tensor, like: Tensor) -> Tensor:
    value = value.to(like.device, like.dtype)
    strides = zip(value.stride(), like.stride(), like.shape, strict=False)
    if is_same_shape(value, like) and all(known(a == b) or known(n == 1) for a, b, n in strides):
        return value
    return torch.ops.aten.copy(like, value)


def _portable_kernel(op: Operator, record: Record) -> Function:
    """What runs on every device that has no kernel of ours."""

    def update(self: Any, *rest: Any) -> Any:
        result = record.fake(self, *rest)
        if isinstance(self, Tensor):
            self.copy_(record.definition(self, *(beside(self, argument) for argument in rest)))
        else:  # all are read before any is written, as on the CPU, so tied tensors move once
            for target, value in zip(self, record.definition(self, *rest), strict=True):
                target.copy_(value)
        return result

    return update if op._schema.is_mutable else partial(lowered, record.fake, record.definition)
