"""The broadcast of two shapes."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._compat import assert_on_device
from .._support import batching, checks, symbolic
from .._support.registry import Declined, Record, register

_OP = torch.ops.myops.broadcast_args.default


def broadcast_args(shape1: Tensor | Sequence[int], shape2: Tensor | Sequence[int]) -> Tensor:
    """The shape to which two shapes broadcast.

    Two tensors are 1-D, and both int32 or both int64. If either is a sequence, the result is int64.
    """
    if isinstance(shape1, Tensor) and isinstance(shape2, Tensor):
        return _OP(shape1, shape2)
    if symbolic.has_proxy(shape1, shape2):
        return symbolic.record(broadcast_args, shape1, shape2)
    return _OP(
        as_int64("broadcast_args", "shape1", shape1), as_int64("broadcast_args", "shape2", shape2)
    )


def as_int64(op: str, name: str, shape: Tensor | Sequence[Any]) -> Tensor:
    if isinstance(shape, Tensor):
        return shape.long() if shape.dtype == torch.int32 else shape
    checks.check_rank(op, name, len(shape))
    # Under torch.jit.trace sizes are tensors, and must stay so to follow the input.
    if any(isinstance(size, Tensor) for size in shape):
        tensor = torch.stack([torch.as_tensor(size, device="cpu") for size in shape])
    else:
        tensor = torch.tensor(list(shape), dtype=None if len(shape) else torch.int64, device="cpu")
    return tensor if tensor.is_floating_point() else tensor.long()  # the operator refuses a float


def _fake(shape1: Tensor, shape2: Tensor) -> Tensor:
    checks.check_shape_tensor("broadcast_args", "shape1", shape1)
    checks.check_shape_tensor("broadcast_args", "shape2", shape2)
    if shape1.dtype != shape2.dtype:
        raise RuntimeError(
            "broadcast_args: shape1 and shape2 must share a dtype, got "
            f"{shape1.dtype} and {shape2.dtype}"
        )
    # A shape on the CPU goes with one on any device.
    if not (shape1.is_cpu or shape2.is_cpu):
        checks.common_device("broadcast_args", shape1=shape1, shape2=shape2)
    placed = shape2 if shape1.is_cpu else shape1
    return placed.new_empty([torch.sym_max(shape1.shape[0], shape2.shape[0])])


def _definition(shape1: Tensor, shape2: Tensor) -> Tensor:
    if type(shape1) is type(shape2) is Tensor:
        # Reporting a mismatch takes the sizes to the host in any case.
        return _OP(shape1.cpu(), shape2.cpu())
    length, device = torch.sym_max(shape1.shape[0], shape2.shape[0]), _fake(shape1, shape2).device
    a, b = (pad(t.to(device), [length - t.shape[0], 0], value=1) for t in (shape1, shape2))
    fits = ((a == b) | (a == 1) | (b == 1)) & (a >= 0) & (b >= 0)
    assert_on_device(fits.all(), "broadcast_args: shape1 and shape2 do not broadcast")
    return torch.where(a == 1, b, a)


def _vmap(*_: Any) -> NoReturn:
    raise batching.refuse_batched_shape("broadcast_args")


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=Declined("a shape is not sharded"),
        fusion=Declined("only the kernel can report a mismatch"),
    ),
    _OP,
)
