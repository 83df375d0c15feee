"""Choosing between two tensors by a condition on the leading dimensions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import require
from .._support import batching, checks, numbers, sharding
from .._support.layout import empty_result
from .._support.registry import Record, register

_OP = torch.ops.myops.select.default


def select(condition: Tensor, x: Tensor | complex, y: Tensor | complex) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. This is unrelated to `torch.select`.

    Unlike in `torch.where`, the condition lines up with the *leading* dimensions: a `[B]` mask
    picks rows, and a `[B, T]` mask picks steps of `[B, T, F]`. One branch may be a number, which
    takes the other's dtype unless it is of a higher kind, such as 0.5 beside integers.
    """
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _OP(condition, x, y)
    if isinstance(x, Tensor):
        return _OP(condition, *_with_number(x, y))
    if isinstance(y, Tensor):
        return _OP(condition, *_with_number(y, x)[::-1])
    raise TypeError("select: x or y must be a tensor, to give the result its shape and dtype")


def _with_number(tensor: Tensor, number: Any) -> tuple[Tensor, Tensor]:
    dtype, number = tensor.dtype, numbers.plain(number)
    if isinstance(number, complex) and not dtype.is_complex:
        dtype = torch.promote_types(dtype, torch.complex64)
    elif isinstance(number, float) and dtype in checks.INTEGERS:
        dtype = torch.get_default_dtype()
    elif dtype == torch.bool and not isinstance(number, bool):
        dtype = torch.int64
    return tensor.to(dtype), tensor.new_full((), number, dtype=dtype)


def _aligned(condition: Tensor, rank: int) -> Tensor:
    while 0 < condition.ndim < rank:
        condition = condition.unsqueeze(-1)
    return condition


def _fake(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    device = checks.common_device("select", condition=condition, x=x, y=y)
    if condition.dtype != torch.bool:
        raise RuntimeError(f"select: condition must be bool, got {condition.dtype}")
    if x.dtype != y.dtype:
        raise RuntimeError(f"select: x and y must share a dtype, got {x.dtype} and {y.dtype}")
    shape = checks.broadcast("select", "x", x.shape, "y", y.shape)
    sizes, missing = list(condition.shape), len(shape) - condition.ndim

    def message() -> str:
        text = (
            f"select: condition of shape {sizes} does not match the leading dimensions of the "
            f"result's shape {shape}"
        )
        if missing > 0 and all(m in (1, n) for m, n in zip(sizes, shape[missing:], strict=True)):
            fix = f"condition[{', '.join(['None'] * missing)}]"
            text += f"; it fits the trailing dimensions, so pass {fix} or use torch.where"
        return text

    require(missing >= 0, message)
    checks.check_expands(sizes, shape[: len(sizes)], message)
    return empty_result(shape, [_aligned(condition, len(shape)), x, y], x.dtype, device)


def _definition(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(_aligned(condition, max(x.ndim, y.ndim)), x, y)


def _vmap(
    info: Any, dims: Sequence[batching.Dim], condition: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, int]:
    mask, first, second = batching.samples((condition, x, y), dims)
    rank = _fake(mask, first, second.to(first.dtype)).ndim  # autocast may yet promote them
    condition = condition[None] if dims[0] is None else condition.movedim(dims[0], 0)
    x = batching.full_batch(x, dims[1], rank, info.batch_size)
    return _OP(condition, x, batching.batch_first(y, dims[2], rank)), 0


def _sharding(condition: Any, x: Any, y: Any) -> sharding.Ways:
    result = torch.broadcast_shapes(x.shape, y.shape)
    # Padded on the right, the condition keeps its dimensions' numbers. No size matches -1.
    padded = [*condition.shape, *[-1] * (len(result) - condition.ndim)]
    return sharding.along_each_dimension(result, [padded, x.shape, y.shape])


register(
    Record(fake=_fake, vmap=_vmap, definition=_definition, sharding=_sharding, fusion=_definition),
    _OP,
)
