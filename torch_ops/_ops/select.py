"""Choosing between two tensors by a condition."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from .._registry import batching, checks, numbers, sharding, symbolic
from .._registry.layout import empty_result, has_strides
from .._registry.packets import publish
from .._registry.records import Function, Fusion, Record, on_one_device, register

Branch: TypeAlias = Tensor | numbers.Number

_SELECT = torch.ops.myops.select


def select(condition: Tensor, x: Branch, y: Branch) -> Tensor:
    """Take `x` where `condition` holds and `y` elsewhere. This is unrelated to `torch.select`.

    A short condition picks rows. To replace `torch.where`, use `where` instead.

    Args:
        condition: A bool tensor. If it has at least as many dimensions as both branches, it
            broadcasts as in `torch.where`. If it has fewer, it lines up with their *leading*
            dimensions: a `[B]` mask picks rows, and a `[B, T]` mask picks steps of `[B, T, F]`.
        x: The values where the condition holds, as a tensor or a number.
        y: The values elsewhere, as a number or a tensor that broadcasts with `x`.

    Returns:
        A tensor of the broadcast shape, with the dtype that `torch.where` would give.

    Raises:
        RuntimeError: If `condition` is not bool, the shapes do not fit, or the tensors are on
            different devices.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.select(torch.tensor([True, False]), torch.tensor([[1, 2], [3, 4]]), 0)
        tensor([[1, 2],
                [0, 0]])
    """
    return call(select, _SELECT, condition, x, y)


def call(function: Function, op: Function, condition: Tensor, x: Branch, y: Branch) -> Tensor:
    """Call `op`, which is `select` or `where`, on behalf of the public `function`."""
    name = function.__name__
    checks.check_tensors(name, condition=condition)
    if symbolic.has_proxy(x, y):
        return symbolic.record(function, condition, x, y)
    if numbers.is_traced_numpy(x) or numbers.is_traced_numpy(y):
        # The tensor that stands for the number must not raise the result's dtype.
        dtype = op(condition, numbers.kind_of(x), numbers.kind_of(y)).dtype
        x, y = (v if isinstance(v, Tensor) else numbers.as_tensor(v, dtype) for v in (x, y))
    return op(
        condition, numbers.as_operand(name, "a branch", x), numbers.as_operand(name, "a branch", y)
    )


def _result_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    if x.dtype == y.dtype:
        return x.dtype
    return torch.result_type(
        *(torch.empty([1] * t.ndim, dtype=t.dtype, device="meta") for t in (x, y))
    )


def _check(condition: Tensor, x: Tensor, y: Tensor) -> tuple[list[int], torch.device]:
    """Check the arguments, and return the result's shape and device."""
    device = checks.common_device("select", condition=condition, x=x, y=y)
    if condition.dtype != torch.bool:
        raise RuntimeError(
            f"select: condition must be bool, got {condition.dtype}; pass condition != 0"
        )
    shape = checks.broadcast("select", "x", x.shape, "y", y.shape)
    if condition.ndim >= len(shape):
        shape = checks.broadcast("select", "condition", condition.shape, "the branches", shape)
    elif condition.ndim > 0:
        checks.check_expands(
            condition.shape,
            shape[: condition.ndim],
            lambda: (
                f"select: condition of shape {list(condition.shape)} does not match the leading "
                f"dimensions of the result's shape {shape}"
            ),
        )
    return shape, device


def _fake(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    shape, device = _check(condition, x, y)
    if 0 < condition.ndim < len(shape):
        ones = [1] * (len(shape) - condition.ndim)
        sizes, strides = [*condition.shape, *ones], [*condition.stride(), *ones]
        condition = torch.empty_strided(sizes, strides, device="meta")
    dtype = _result_dtype(x, y)
    # The kernel first converts a branch of another dtype, which makes it dense. The layout of the
    # result follows from that copy.
    return empty_result(shape, [condition, x.to(dtype), y.to(dtype)], dtype, device)


def _definition(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    while 0 < condition.ndim < max(x.ndim, y.ndim):
        condition = torch.unsqueeze_copy(condition, -1)
    dtype = _result_dtype(x, y)
    condition, x, y = on_one_device(condition, x.to(dtype), y.to(dtype))
    return torch.where(condition, x, y)


def _rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Round to a 16-bit dtype by arithmetic, which Inductor cannot skip as it does a conversion."""
    x, info = x.float(), torch.finfo(dtype)
    exponent_bits = torch.view_copy(x, torch.int32) & 0x7F800000
    power = torch.view_copy(exponent_bits, torch.float32).clamp(info.tiny, 2.0**127)
    nearest = (x / power / info.eps).round() * info.eps * power
    return torch.where(nearest.abs() > info.max, nearest * torch.inf, nearest).to(dtype)


def _fused(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Inductor holds 16-bit values in float32, so a number or a promoted branch must be rounded."""
    dtype = _result_dtype(x, y)
    if dtype in checks.SHORT:
        x, y = (_rounded(t, dtype) if t.ndim == 0 or t.dtype != dtype else t for t in (x, y))
    return _definition(condition, x, y)


def _kernel(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The definition in one launch, since a view lines the condition up."""
    shape, device = _check(condition, x, y)
    if has_strides(device) and 0 < condition.ndim < len(shape):
        condition = condition.view(*condition.shape, *[1] * (len(shape) - condition.ndim))
    return _definition(condition, x, y)


def _vmap(
    info: batching.VmapInfo, dims: Sequence[batching.Dim], condition: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, int]:
    like = _fake(*batching.samples((condition, x, y), dims))
    condition = condition[None] if dims[0] is None else condition.movedim(dims[0], 0)
    # Type promotion gives 0-dim tensors less weight, but a batch of them has a dimension. So both
    # branches are first converted to the dtype of one sample's result.
    x = batching.full_batch(x.to(like.dtype), dims[1], like.ndim, info.batch_size)
    return _SELECT(condition, x, batching.batch_first(y.to(like.dtype), dims[2], like.ndim)), 0


def _sharding(condition: sharding.Shaped, x: sharding.Shaped, y: sharding.Shaped) -> sharding.Ways:
    if condition.ndim >= max(x.ndim, y.ndim):
        return sharding.elementwise(condition, x, y)
    result = torch.broadcast_shapes(x.shape, y.shape)
    # The condition lines up with the leading dimensions, so its shape is padded on the right. The
    # padding of -1 matches no size, so the condition is never split along those dimensions.
    padded = [*condition.shape, *[-1] * (len(result) - condition.ndim)]
    return sharding.along_each_dimension(result, [padded, x.shape, y.shape])


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=_sharding,
        fusion=Fusion(_fused),
    ),
    _SELECT.default,
    kernel=_kernel,
)
publish(_SELECT, select)
