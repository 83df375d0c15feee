"""The broadcast of two shapes."""

from typing import Any, NoReturn, overload

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import has_torch_function

from .._compat import assert_on_device, call_unrecorded, is_jit_tracing
from .._registry import batching, checks, symbolic
from .._registry.checks import Shape
from .._registry.packets import publish
from .._registry.records import Declined, Record, register

_BROADCAST_ARGS = torch.ops.myops.broadcast_args
_OP, _SIZES = _BROADCAST_ARGS.default, _BROADCAST_ARGS.Sizes


@overload
def broadcast_args(shape1: Shape, shape2: Shape) -> torch.Size: ...
@overload
def broadcast_args(shape1: Tensor, shape2: Tensor | Shape) -> Tensor: ...
@overload
def broadcast_args(shape1: Shape, shape2: Tensor) -> Tensor: ...
def broadcast_args(shape1: Tensor | Shape, shape2: Tensor | Shape) -> Tensor | torch.Size:
    """Work out the shape to which two shapes broadcast, by NumPy's rule.

    Args:
        shape1: A sequence of `m` sizes, or an int32 or int64 tensor of shape `[m]`.
        shape2: Likewise, with `n` sizes. Two tensors must have the same dtype.

    Returns:
        The `max(m, n)` sizes. Two sequences give a `torch.Size`, two tensors give a tensor of their
        dtype, and a tensor with a sequence gives an int64 tensor.

    Raises:
        RuntimeError: If the shapes do not broadcast, a size is negative, or a tensor has the wrong
            dtype or is not 1-D.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.broadcast_args(torch.ones(3, 1).shape, [2, 1, 4])
        torch.Size([2, 3, 4])
        >>> torch_ops.broadcast_args(torch.tensor([3, 1]), [2, 1, 4])
        tensor([2, 3, 4])
    """
    if symbolic.has_proxy(shape1, shape2):
        return symbolic.record(broadcast_args, shape1, shape2)
    result = _BROADCAST_ARGS(_as_argument(shape1), _as_argument(shape2))
    return result if isinstance(result, Tensor) else torch.Size(result)


def _as_argument(shape: Any) -> Any:
    """Torch's route takes no sequence but a list or a tuple."""
    return shape if isinstance(shape, Tensor) else list(shape)


def _by_torch(*args: Any, **kwargs: Any) -> Any:
    """Torch's route, except that no tracer sees the overload `Sizes`, which none can save."""
    shapes = [*args, *(kwargs[name] for name in ("shape1", "shape2") if name in kwargs)]
    are_lists = len(shapes) == 2 and all(isinstance(shape, list | tuple) for shape in shapes)
    if not are_lists or has_torch_function(shapes):
        return _BROADCAST_ARGS.op(*args, **kwargs)
    if is_jit_tracing() and any(isinstance(size, Tensor) for shape in shapes for size in shape):
        # There the sizes are tensors, and reading them would fix them in the trace.
        return list(_OP(*map(_stacked, shapes)).unbind())
    return call_unrecorded(_SIZES, *args, **kwargs)


def _stacked(sizes: Shape) -> Tensor:
    pieces = [torch.as_tensor(size, device="cpu")[None] for size in sizes]
    return torch.cat([torch.empty(0, dtype=torch.int64, device="cpu"), *pieces])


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
publish(_BROADCAST_ARGS, broadcast_args, fallback=_by_torch)
