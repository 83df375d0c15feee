"""The broadcast of two shapes."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .._support import batching, checks
from .._support.registry import Declined, Record, register

_OP = torch.ops.myops.broadcast_args.default


def broadcast_args(shape1: Tensor, shape2: Tensor) -> Tensor:
    """The shape to which two shapes broadcast. Both are 1-D, and both int32 or both int64."""
    return _OP(shape1, shape2)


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
    # Reporting a mismatch takes the sizes to the host in any case.
    return _OP(shape1.cpu(), shape2.cpu())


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
