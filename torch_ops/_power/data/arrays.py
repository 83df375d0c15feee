"""Reading tensors, NumPy arrays and nested lists of numbers."""

import math
from collections.abc import Iterator
from functools import cache
from numbers import Number
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from ..._registry.checks import FLOATS, INTEGERS
from .chunk import CHUNK_ELEMENTS, Chunk, rows_per_chunk

DType: TypeAlias = np.dtype[np.generic]
NumPyArray: TypeAlias = npt.NDArray[np.generic]
Array: TypeAlias = Tensor | NumPyArray

ARRAY_TYPES = (Tensor, np.ndarray)
_REAL_DTYPES = frozenset(FLOATS + INTEGERS)


def array_chunks(array: Array, dim: int) -> Iterator[Chunk]:
    """All the rows of an array whose features lie along `dim`. A 1-D array is one feature."""
    if isinstance(array, Tensor) and (array.layout != torch.strided or array.is_nested):
        raise TypeError(
            "data must be a dense tensor; use to_dense() for a sparse one, and list(unbind()) for "
            "a nested one"
        )
    if 0 in array.shape:
        return
    for piece in _pieces(_features_last(array, dim)):
        if isinstance(piece, Tensor):
            values, dtype = _on_cpu(piece), piece.dtype
        else:
            values, dtype = numpy_to_tensor(piece), torch_dtype(piece.dtype)
        yield Chunk(values if values.ndim == 2 else values.flatten(0, -2), (dtype,), None)


def split_features(array: Array, dim: int, width: int) -> list[Array]:
    """Views of at most `width` adjacent features each."""
    has_features = array.ndim >= 2 and -array.ndim <= dim < array.ndim
    if not has_features or array.shape[dim] <= width:
        return [array]
    leading = (slice(None),) * (dim % array.ndim)
    starts = range(0, array.shape[dim], width)
    return [array[(*leading, slice(start, start + width))] for start in starts]


def numpy_to_tensor(array: NumPyArray) -> Tensor:
    """A CPU tensor of the same shape, with NaN for masked values. It is a view where possible."""
    dtype = _native_dtype(array.dtype)
    values = np.asarray(array)
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        values = values.astype(dtype if dtype.kind == "f" else np.float64)
        values[np.ma.getmaskarray(array)] = math.nan
    elif values.dtype.char != dtype.char or not _torch_can_share(values):
        values = values.astype(dtype).view(dtype)
    return torch.from_numpy(values)


def is_number(value: object) -> bool:
    """Whether this is a Python or NumPy number, or None, which stands for a missing one."""
    return isinstance(value, (float, int, type(None), np.bool_, Number))


def is_numbers(value: object) -> bool:
    """Whether this is a number, a list or tuple of numbers, or what `tolist()` gives.

    A tuple of lists is not, since that is how `(features, labels)` is written.
    """
    if not isinstance(value, (list, tuple)):
        return is_number(value)
    if all(map(is_number, value)):
        return True
    return isinstance(value, list) and all(
        isinstance(part, (list, tuple)) and len(part) == len(value[0]) and is_numbers(part)
        for part in value
    )


def numbers_to_numpy(numbers: object) -> NumPyArray:
    """An array of the numbers. None, decimals and huge integers make it float64."""
    array = np.asarray(numbers)
    return array.astype(np.float64) if array.dtype == object else array


@cache
def torch_dtype(dtype: DType) -> torch.dtype:
    """The dtype in which torch holds values of a NumPy dtype."""
    return torch.from_numpy(np.empty(0, _native_dtype(dtype))).dtype


def _native_dtype(dtype: DType) -> DType:
    """The dtype in this machine's byte order. Torch has no long double, so that becomes float64."""
    if dtype.kind not in "biuf":
        raise TypeError(f"data must have a real dtype, got {dtype}")
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}")


def _torch_can_share(array: NumPyArray) -> bool:
    """Torch takes no read-only, misaligned, byte-swapped or reversed array."""
    steps_forward = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return array.flags.behaved and array.dtype.isnative and steps_forward


def _on_cpu(tensor: Tensor) -> Tensor:
    if tensor.dtype not in _REAL_DTYPES:
        raise TypeError(f"data must have a real dtype, got {tensor.dtype}")
    return tensor.detach().cpu()


def _features_last(array: Array, dim: int) -> Array:
    if array.ndim < 2:
        return array.reshape(-1, 1)
    if not -array.ndim <= dim < array.ndim:
        raise ValueError(f"dim is {dim}, but the data has shape {list(array.shape)}")
    return array.movedim(dim, -1) if isinstance(array, Tensor) else np.moveaxis(array, dim, -1)


def _pieces(array: Array) -> Iterator[Array]:
    """Views that are small enough to copy, each with all the features."""
    length, *inner_shape = array.shape
    inner_elements = math.prod(inner_shape)
    step = rows_per_chunk(inner_elements)
    if array.ndim > 2 and inner_elements > CHUNK_ELEMENTS:
        for index in range(length):
            yield from _pieces(array[index])
    elif length <= step:
        yield array
    else:
        for start in range(0, length, step):
            yield array[start : start + step]
