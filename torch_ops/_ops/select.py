"""Choosing between two tensors by a condition."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._registry import batching, checks, numbers, sharding, symbolic
from .._registry.checks import brief
from .._registry.layout import empty_result
from .._registry.records import Fusion, Record, register, register_overloads

_OP = torch.ops.myops.select.default
# An error message suggests indexing the condition with None, up to this many times.
_LONGEST_HINT = 8


def select(condition: Tensor, x: Tensor | complex, y: Tensor | complex) -> Tensor:
    """Take `x` where `condition` holds and `y` elsewhere. This is unrelated to `torch.select`.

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
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _OP(condition, x, y)
    if symbolic.has_proxy(condition, x, y):
        return symbolic.record(select, condition, x, y)
    dtype = x.dtype if isinstance(x, Tensor) else y.dtype if isinstance(y, Tensor) else torch.bool
    dtype = _beside_number(_beside_number(dtype, x), y)
    return _OP(condition, _as_branch(x, dtype, y, condition), _as_branch(y, dtype, x, condition))


def _beside_number(dtype: torch.dtype, value: Tensor | complex) -> torch.dtype:
    """A number changes the dtype only if it is of a higher kind, such as 0.5 beside integers."""
    number = None if isinstance(value, Tensor) else numbers.kind_of(value)
    if isinstance(number, complex | float) and dtype in checks.INTEGERS:
        dtype = torch.get_default_dtype()
    if isinstance(number, complex):
        # Torch's releases differ in the complex dtype that they choose, so this asks torch. Dynamo
        # can trace that, but not dtype.to_complex().
        return (torch.empty(0, dtype=dtype, device="meta") * 1j).dtype
    is_int = isinstance(number, int) and not isinstance(number, bool)
    return torch.int64 if dtype == torch.bool and is_int else dtype


def _as_branch(
    value: Tensor | complex, dtype: torch.dtype, other: Tensor | complex, condition: Tensor
) -> Tensor:
    """One branch as a tensor of the result's dtype. `other` is the other branch."""
    if isinstance(value, Tensor):
        return value.to(dtype)
    like = other if isinstance(other, Tensor) else condition
    is_traced = torch.compiler.is_compiling() or isinstance(value, numbers.SYMBOLIC)
    if is_traced or like.layout != torch.strided:  # The operator itself refuses a sparse tensor.
        return numbers.as_tensor(value, dtype)
    # Torch cannot fill a tensor of every 32-bit complex dtype directly.
    if dtype.is_complex and dtype.itemsize == 4:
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
    # The kernel first converts a branch of another dtype, which makes it dense. The layout of the
    # result follows from that copy.
    branches = [t if t.dtype == dtype else torch.empty_like(t, device="meta") for t in (x, y)]
    return empty_result(shape, [condition, *branches], dtype, device)


def _definition(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    while 0 < condition.ndim < max(x.ndim, y.ndim):
        condition = torch.unsqueeze_copy(condition, -1)
    dtype = _result_dtype(x, y)
    return torch.where(condition, x.to(dtype), y.to(dtype))


def _vmap(
    info: batching.VmapInfo, dims: Sequence[batching.Dim], condition: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, int]:
    like = _fake(*batching.samples((condition, x, y), dims))
    condition = condition[None] if dims[0] is None else condition.movedim(dims[0], 0)
    # Type promotion gives 0-dim tensors less weight, but a batch of them has a dimension. So both
    # branches are first converted to the dtype of one sample's result.
    x = batching.full_batch(x.to(like.dtype), dims[1], like.ndim, info.batch_size)
    return _OP(condition, x, batching.batch_first(y.to(like.dtype), dims[2], like.ndim)), 0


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
        fusion=Fusion(_definition),
    ),
    _OP,
)
register_overloads(
    "select",
    {
        "ScalarOther": "(Tensor condition, Tensor x, Scalar y) -> Tensor",
        "ScalarSelf": "(Tensor condition, Scalar x, Tensor y) -> Tensor",
        "Scalar": "(Tensor condition, Scalar x, Scalar y) -> Tensor",
    },
    select,
)
