"""One record for each operator. Torch's dispatcher and the integrations all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._compat import Operator, known, schema_of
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
    """All that torch needs to know about an operator, apart from its kernel and derivatives.

    Each function takes the operator's arguments. No part has a default, so none can be forgotten.
    """

    fake: Function
    """Makes the kernel's checks, and gives empty results of the right dtype and layout."""

    vmap: Function
    """The batching rule, as `torch.library.register_vmap` takes it."""

    definition: Function
    """The same arithmetic in other operators, for other devices, ONNX and the decomposition table.

    It must make no views, and must return new tensors. They are then broadcast and converted to
    match the fake's results, or copied into the first argument if the operator writes to that.
    """

    sharding: Function | Declined
    """Lists the ways to split a call over several ranks. See sharding.py."""

    fusion: Fusion | Declined


RECORDS: dict[Operator, Record] = {}

_LIBRARY = torch.library.Library("myops", "FRAGMENT")


def register(record: Record, *overloads: Operator) -> None:
    """Give torch the fake, the vmap rule and the portable kernel of each overload."""
    for op in overloads:
        RECORDS[op] = record
        torch.library.register_fake(op, record.fake)
        torch.library.register_vmap(op, record.vmap)
        _LIBRARY.impl(op, _portable_kernel(op, record), "CompositeExplicitAutograd")


def register_overloads(name: str, signatures: dict[str, str], function: Function) -> None:
    """Add overloads that take numbers where the operator's tensor form takes tensors.

    Each overload calls the public `function`, which turns the numbers into tensors and calls the
    tensor form. Torch traces through it, so an overload needs no record and no derivatives. This
    is done in Python because C++ has no way to use a symbolic float that torch.compile can follow.

    `torch.ops` tries overloads in the order of their definition, and matches arguments from left
    to right. A tensor must never be offered to a `Scalar` or a list: it would either be read as
    numbers and lose its gradient, or be printed into an error message, which takes milliseconds.
    So where two signatures first differ, the one that takes a tensor must come first.

    Args:
        name: The operator's name.
        signatures: Each overload's name and the rest of its schema, in that order.
        function: Takes the arguments of any of the overloads.
    """
    for overload, signature in signatures.items():
        _LIBRARY.define(f"{name}.{overload}{signature}", tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(f"{name}.{overload}", function, "CompositeImplicitAutograd")
        _LIBRARY.impl(f"{name}.{overload}", function, "FuncTorchBatchedDecomposition")


def register_expansion(op: Operator, expansion: Function) -> None:
    """Define `<op>_expanded`, which computes the operator's results in differentiable operations.

    The operator's Autograd kernel calls that in its place whenever a derivative is needed for
    which the C++ states no formula. See `differentiable` in csrc/autograd/derivatives.h.
    """
    name, signature = str(schema_of(op)).removeprefix("myops::").split("(", 1)
    _LIBRARY.define(f"{name}_expanded({signature}")
    _LIBRARY.impl(f"{name}_expanded", expansion, "CompositeImplicitAutograd")


def has_kernel(device: torch.device) -> bool:
    """Whether our compiled kernels run on the device."""
    return device.type == "cpu"


def lowered(fake: Function, definition: Function, *args: Any, **kwargs: Any) -> Any:
    """Run a functional operator's definition, and give each result the form that its fake has."""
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
    """Move a 0-dim CPU tensor to the device of `like`, and leave any other argument as it is.

    A copy would wait for the device. In a product, torch passes the value to the kernel directly.
    """
    if not isinstance(argument, Tensor) or argument.ndim > 0 or argument.device == like.device:
        return argument
    if like.is_mps and argument.dtype == torch.float64:  # MPS has no float64.
        argument = argument.float()
    return like.new_ones((), dtype=argument.dtype) * argument


def _conformed(value: Tensor, like: Tensor) -> Tensor:
    """The value with the device, dtype, shape and strides of `like`."""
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
        else:
            # As on the CPU, all tensors are read before any is written, so a tensor that is listed
            # twice is updated once.
            for target, value in zip(self, record.definition(self, *rest), strict=True):
                target.copy_(value)
        return result

    return update if schema_of(op).is_mutable else partial(lowered, record.fake, record.definition)
