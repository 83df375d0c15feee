"""Choosing between two tensors by a condition."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._support import batching, checks, numbers, sharding, symbolic
from .._support.checks import brief
from .._support.layout import empty_result
from .._support.registry import Fusion, Record, register

_OP = torch.ops.myops.select.default
_LONGEST_HINT = 8


def select(condition: Tensor, x: Tensor | complex, y: Tensor | complex) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. This is unrelated to `torch.select`.

    A condition with as many dimensions as the branches, or more, broadcasts as in `torch.where`.
    One with fewer lines up with the *leading* dimensions: a `[B]` mask picks rows, and a `[B, T]`
    mask picks steps of `[B, T, F]`. Either branch may be a number, and dtypes are promoted as in
    `torch.where`.
    """
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _OP(condition, x, y)
    if symbolic.has_proxy(condition, x, y):
        return symbolic.record(select, condition, x, y)
    dtype = x.dtype if isinstance(x, Tensor) else y.dtype if isinstance(y, Tensor) else torch.bool
    dtype = _beside_number(_beside_number(dtype, x), y)
    return _OP(condition, _as_branch(x, dtype, y, condition), _as_branch(y, dtype, x, condition))


def _beside_number(dtype: torch.dtype, value: Any) -> torch.dtype:
    """A number changes the dtype only if it is of a higher kind, such as 0.5 beside integers."""
    number: Any = None if isinstance(value, Tensor) else numbers.kind_of(value)
    if isinstance(number, complex | float) and dtype in checks.INTEGERS:
        dtype = torch.get_default_dtype()
    if isinstance(number, complex):
        # Its precision follows the release, and Dynamo cannot trace dtype.to_complex().
        return (torch.empty(0, dtype=dtype, device="meta") * 1j).dtype
    is_int = isinstance(number, int) and not isinstance(number, bool)
    return torch.int64 if dtype == torch.bool and is_int else dtype


def _as_branch(value: Any, dtype: torch.dtype, other: Any, condition: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    if torch.compiler.is_compiling():
        return numbers.as_tensor(value, dtype)
    like = other if isinstance(other, Tensor) else condition
    if dtype.is_complex and dtype.itemsize == 4:  # which torch cannot always fill
        return like.new_full((), numbers.plain(value), dtype=torch.complex64).to(dtype)
    return like.new_full((), numbers.plain(value), dtype=dtype)


def _result_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    if x.dtype == y.dtype:
        return x.dtype
    return torch.result_type(
        *(torch.empty([1] * t.ndim, dtype=t.dtype, device="meta") for t in (x, y))
    )


def _check_leading(sizes: list[int], shape: list[int]) -> None:
    missing = len(shape) - len(sizes)

    def message() -> str:
        text = (
            f"select: condition of shape {brief(sizes)} does not match the leading dimensions of "
            f"the result's shape {brief(shape)}"
        )
        trailing = all(m in (1, n) for m, n in zip(sizes, shape[missing:], strict=True))
        if trailing and missing <= _LONGEST_HINT:
            fix = f"condition[{', '.join(['None'] * missing)}]"
            text += f"; it fits the trailing dimensions, so pass {fix} or use torch.where"
        return text

    checks.check_expands(sizes, shape[: len(sizes)], message)


def _fake(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    device = checks.common_device("select", condition=condition, x=x, y=y)
    if condition.dtype != torch.bool:
        raise RuntimeError(
            f"select: condition must be bool, got {condition.dtype}; pass condition != 0"
        )
    shape = checks.broadcast("select", "x", x.shape, "y", y.shape)
    if condition.ndim >= len(shape):
        shape = checks.broadcast("select", "condition", condition.shape, "the branches", shape)
    elif condition.ndim > 0:
        _check_leading(list(condition.shape), shape)
        ones = [1] * (len(shape) - condition.ndim)
        sizes, strides = [*condition.shape, *ones], [*condition.stride(), *ones]
        condition = torch.empty_strided(sizes, strides, device="meta")
    dtype = _result_dtype(x, y)
    # A branch that is converted loses its gaps and repeats.
    branches = [t if t.dtype == dtype else torch.empty_like(t, device="meta") for t in (x, y)]
    return empty_result(shape, [condition, *branches], dtype, device)


def _definition(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    while 0 < condition.ndim < max(x.ndim, y.ndim):
        condition = torch.unsqueeze_copy(condition, -1)
    dtype = _result_dtype(x, y)
    return torch.where(condition, x.to(dtype), y.to(dtype))


def _vmap(
    info: Any, dims: Sequence[batching.Dim], condition: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, int]:
    like = _fake(*batching.samples((condition, x, y), dims))
    condition = condition[None] if dims[0] is None else condition.movedim(dims[0], 0)
    # A batch of 0-dim tensors has a dimension, but must not raise the precision.
    x = batching.full_batch(x.to(like.dtype), dims[1], like.ndim, info.batch_size)
    return _OP(condition, x, batching.batch_first(y.to(like.dtype), dims[2], like.ndim)), 0


def _sharding(condition: Any, x: Any, y: Any) -> sharding.Ways:
    if condition.ndim >= max(x.ndim, y.ndim):
        return sharding.elementwise(condition, x, y)
    result = torch.broadcast_shapes(x.shape, y.shape)
    # Padded on the right, the condition keeps its dimensions' numbers. No size matches -1.
    padded = [*condition.shape, *[-1] * (len(result) - condition.ndim)]
    return sharding.along_each_dimension(result, [padded, x.shape, y.shape])


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=_sharding,
        fusion=Fusion(_definition),
    ),
    _OP,
)
