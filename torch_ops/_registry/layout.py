"""The strides that TensorIterator gives a result, worked out on symbolic sizes.

Torch's own helper for fakes differs from it on dimensions of size 1 and on broadcast operands.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._compat import is_contiguous, is_dense, known
from .checks import Shape, are_equal

_HAVE_FLOAT64 = ("cpu", "cuda", "meta", "lazy")


def has_strides(device: torch.device) -> bool:
    """Whether the device has strides and views. One that records a graph has neither."""
    return device.type not in ("lazy", "xla")


def widest_float(device: torch.device) -> torch.dtype:
    """Float64 on the devices that are sure to have it, and otherwise float32."""
    return torch.float64 if device.type in _HAVE_FLOAT64 else torch.float32


def _innermost_first(shape: Shape, operands: Sequence[Tensor]) -> list[int]:
    """Sort the dimensions by stride, with the insertion sort that TensorIterator uses.

    Two dimensions are ordered by the first operand that is broadcast along neither of them and
    tells them apart.
    """
    strides = []
    for operand in operands:
        added = len(shape) - operand.ndim
        own = zip(operand.shape, operand.stride(), shape[added:], strict=True)
        strides.append(
            [0] * added + [0 if known(n == 1) and not known(full == 1) else s for n, s, full in own]
        )

    def compare(inner: int, outer: int) -> int:
        for stride in strides:
            a, b = stride[inner], stride[outer]
            if known(a == 0) or known(b == 0):
                continue
            if known(a < b):
                return -1
            if known(a > b) or (known(a == b) and known(shape[inner] > shape[outer])):
                return 1
        return 0

    order = list(reversed(range(len(shape))))
    for moving in range(1, len(order)):
        for other in reversed(range(moving)):
            comparison = compare(order[other], order[moving])
            if comparison < 0:
                break
            if comparison > 0:
                order[other], order[moving] = order[moving], order[other]
                moving = other
    return order


def empty_result(
    shape: Shape, operands: Sequence[Tensor], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """An empty tensor with the layout that the kernel would give a result of these operands."""
    first = operands[0]
    if not has_strides(device):
        return torch.empty(shape, dtype=dtype, device=device)
    if all(are_equal(operand.shape, shape) for operand in operands):
        for memory_format in (torch.contiguous_format, torch.channels_last):
            if all(is_contiguous(operand, memory_format=memory_format) for operand in operands):
                return torch.empty(shape, dtype=dtype, device=device, memory_format=memory_format)
        if is_dense(first) and all(are_equal(t.stride(), first.stride()) for t in operands):
            return torch.empty_strided(shape, first.stride(), dtype=dtype, device=device)
    order = _innermost_first(shape, operands)
    if order == sorted(order, reverse=True):
        return torch.empty(shape, dtype=dtype, device=device)
    strides, stride = [0] * len(shape), 1
    for dim in order:
        strides[dim], stride = stride, stride * shape[dim]
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)
