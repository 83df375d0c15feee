"""One record for each operator. Torch's dispatcher and the integrations all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._compat import Operator, known, schema_of
from .checks import are_equal

Function = Callable[..., Any]


@dataclass(frozen=True)
class Declined:
    """A part that an operator goes without on purpose. Calling it raises the reason as an error."""

    reason: str

    def __call__(self, *_: object, **__: object) -> Any:
        raise RuntimeError(self.reason)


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

    definition: Function | Declined
    """The same arithmetic in other operators, for other devices, ONNX and the decomposition table.

    It must make no views, and must return new tensors. They are then broadcast and converted to
    match the fake's results.
    """

    sharding: Function | Declined
    """Lists the ways to split a call over several ranks. See sharding.py."""

    fusion: Fusion | Declined


RECORDS: dict[Operator, Record] = {}

_LIBRARY = torch.library.Library("myops", "FRAGMENT")

# The overloads that take numbers call this for a symbolic float. See csrc/ops/support/numbers.h.
_LIBRARY.define("_multiply(Tensor self, Scalar other) -> Tensor")
_LIBRARY.impl("_multiply", torch.mul, "CompositeImplicitAutograd")


def register(record: Record, *overloads: Operator, kernel: Function | None = None) -> None:
    """Give torch the fake and the vmap rule of each overload, and a kernel for other devices.

    By default that kernel runs the definition. With no definition and no `kernel`, the operator
    must register one in C++.
    """
    if kernel is None and not isinstance(record.definition, Declined):
        kernel = partial(lowered, record.fake, record.definition)
    for op in overloads:
        RECORDS[op] = record
        torch.library.register_fake(op, record.fake)
        torch.library.register_vmap(op, record.vmap)
        if kernel is not None:
            _LIBRARY.impl(op, kernel, "CompositeExplicitAutograd")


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

    def placed(argument: Any) -> Any:
        # A number arrives in float64, which the device may lack. The definition converts it first.
        is_wide = isinstance(argument, Tensor) and argument.dtype == torch.float64
        return argument if is_wide and first.dtype != torch.float64 else moved_to(first, argument)

    values = definition(*map(placed, args), **kwargs)
    if isinstance(results, Tensor):
        return _conformed(values, results)
    return tuple(
        like if like is None else _conformed(v, like)
        for v, like in zip(values, results, strict=True)
    )


def moved_to(like: Tensor, argument: Any) -> Any:
    """Move a 0-dim tensor to the device of `like`, and leave any other argument as it is."""
    if not isinstance(argument, Tensor) or argument.ndim > 0 or argument.device == like.device:
        return argument
    if not argument.is_cpu:
        return argument.to(like.device)
    # A copy from the CPU would wait for the device. A product passes the value to its kernel.
    return like.new_ones((), dtype=argument.dtype) * argument


def on_one_device(*tensors: Tensor) -> list[Tensor]:
    """Move each 0-dim CPU tensor to the device of the others."""
    like = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
    return [moved_to(like, tensor) for tensor in tensors]


def _conformed(value: Tensor, like: Tensor) -> Tensor:
    """The value with the device, dtype, shape and strides of `like`."""
    value = value.to(like.device, like.dtype)
    strides = zip(value.stride(), like.stride(), like.shape, strict=False)
    is_same_step = (known(a == b) or known(n == 1) for a, b, n in strides)
    if are_equal(value.shape, like.shape) and all(is_same_step):
        return value
    return torch.ops.aten.copy(like, value)
