"""The broadcast of two shapes."""

from collections.abc import Sequence
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._compat import assert_on_device, is_exporting
from .._registry import batching, checks, numbers, symbolic
from .._registry.records import Declined, Record, register, register_overloads

_OP = torch.ops.myops.broadcast_args.default


def broadcast_args(shape1: Tensor | Sequence[int], shape2: Tensor | Sequence[int]) -> Tensor:
    """Work out the shape to which two shapes broadcast, by NumPy's rule.

    Args:
        shape1: A sequence of `m` sizes, or an int32 or int64 tensor of shape `[m]`.
        shape2: Likewise, with `n` sizes. Two tensors must have the same dtype.

    Returns:
        A tensor of shape `[max(m, n)]`. It has the dtype of the two tensors, and is int64 if either
        shape is a sequence.

    Raises:
        RuntimeError: If the shapes do not broadcast, a size is negative, or a tensor has the wrong
            dtype or is not 1-D.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.broadcast_args(torch.ones(3, 1).shape, [2, 1, 4])
        tensor([2, 3, 4])
    """
    if isinstance(shape1, Tensor) and isinstance(shape2, Tensor):
        return _OP(shape1, shape2)
    if symbolic.has_proxy(shape1, shape2):
        return symbolic.record(broadcast_args, shape1, shape2)
    return _OP(_as_int64("shape1", shape1), _as_int64("shape2", shape2))


def _as_int64(name: str, shape: Tensor | Sequence[int]) -> Tensor:
    if isinstance(shape, Tensor):
        return shape.long() if shape.dtype == torch.int32 else shape
    checks.check_rank("broadcast_args", name, len(shape))
    # Under torch.jit.trace, sizes are tensors. Reading their values would fix them in the trace.
    if any(isinstance(size, Tensor) for size in shape):
        tensor = torch.stack([torch.as_tensor(size, device="cpu") for size in shape])
    elif len(shape) == 0:
        tensor = torch.zeros(0, dtype=torch.int64, device="cpu")
    elif _must_be_stacked(shape):
        tensor = torch.stack([numbers.as_tensor(size, torch.int64) for size in shape])
    else:
        tensor = torch.tensor(list(shape), device="cpu")
    # Floats are passed on as they are, so that the operator refuses them.
    return tensor if tensor.is_floating_point() else tensor.long()


def _must_be_stacked(sizes: Sequence[int]) -> bool:
    """Whether `torch.tensor` would go wrong on these sizes.

    It fixes a symbolic size at its present value. Inside an overload, it also makes a constant that
    torch.export loses.
    """
    if any(isinstance(size, torch.SymInt) for size in sizes):
        return True
    return is_exporting() and all(isinstance(size, int) for size in sizes)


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
        # These are real tensors on another device. Checking the sizes takes them to the host in any
        # case, so the CPU's kernel does the work and gives its full error message.
        return _OP(shape1.cpu(), shape2.cpu())
    length, device = torch.sym_max(shape1.shape[0], shape2.shape[0]), _fake(shape1, shape2).device
    a, b = (pad(t.to(device), [length - t.shape[0], 0], value=1) for t in (shape1, shape2))
    fits = ((a == b) | (a == 1) | (b == 1)) & (a >= 0) & (b >= 0)
    assert_on_device(fits.all(), "broadcast_args: shape1 and shape2 do not broadcast")
    return torch.where(a == 1, b, a)


def _vmap(*_: object) -> NoReturn:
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
register_overloads(
    "broadcast_args",
    {
        "Tensor_List": "(Tensor shape1, SymInt[] shape2) -> Tensor",
        "List_Tensor": "(SymInt[] shape1, Tensor shape2) -> Tensor",
        "List": "(SymInt[] shape1, SymInt[] shape2) -> Tensor",
    },
    broadcast_args,
)
