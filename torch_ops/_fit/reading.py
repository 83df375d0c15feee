"""Data as people hold it, read as small tensors of rows."""

import math
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from .._support.checks import FLOATS, INTEGERS, brief

Data: TypeAlias = "Tensor | np.ndarray[Any, Any] | Dataset[Any] | Iterable[Any]"

_CHUNK_ELEMENTS = 1 << 20  # bounds the temporaries of a pass
_ITEMS_AT_ONCE = 1024


class Chunk(NamedTuple):
    rows: Tensor  # [rows, features], on the CPU, with NaN for what is missing
    dtype: torch.dtype  # that of the data, which `rows` may have had to widen
    names: Any = None  # a frame's columns


def _is_from(library: str, data: Any) -> bool:
    """Whether it is a frame or a series. A library that nobody has imported has made none."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, (module.DataFrame, module.Series))


def is_array(data: Any) -> bool:
    return isinstance(data, (Tensor, np.ndarray))


def _is_frame(data: Any) -> bool:
    return _is_from("pandas", data) or _is_from("polars", data)


def chunks(data: Data, dim: int, columns: slice) -> Iterator[Chunk]:
    """The given columns of all the rows. The features lie along `dim` of each batch."""
    for batch in _batches(data):
        if _is_frame(batch):
            if dim not in (-1, 1) and len(batch.shape) > 1:
                raise ValueError(f"a frame's features are its columns, but dim is {dim}")
            yield from _frame_chunks(batch)
        elif not is_array(batch):
            raise TypeError(
                "data must be a tensor, an array, a frame, a Dataset or a re-iterable of batches, "
                f"but it yields a {type(batch).__name__}"
            )
        elif math.prod(batch.shape):
            yield from map(_array_chunk, _pieces(_features_last(batch, dim)[..., columns]))


def width_of(array: Any, dim: int) -> int:
    return 1 if array.ndim < 2 else _features_last(array, dim).shape[-1]


def _features(item: Any) -> Any:
    """The first of (features, labels). A list of numbers is a row."""
    is_row = isinstance(item, list) and item and isinstance(item[0], Number)
    return item[0] if isinstance(item, (list, tuple)) and item and not is_row else item


def _batches(data: Any) -> Iterator[Any]:
    if isinstance(data, Iterator):
        raise ValueError(
            "data is a one-shot iterator, but the fit reads it several times; pass a tensor, "
            "or a re-iterable such as a list or a DataLoader"
        )
    if type(data) is TensorDataset:
        yield data.tensors[0]
    elif is_array(data) or _is_frame(data):
        yield data
    elif isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        yield from _stacked_items(data)
    else:
        yield from map(_features, data)


def _stacked_items(dataset: Any) -> Iterator[Any]:
    """Neighbouring items of one shape as batches. Sequences may vary in length."""

    def shape_of(item: Any) -> tuple[int, ...]:
        if not isinstance(item, (Tensor, np.ndarray, list, Number, np.generic)):
            raise TypeError(f"a Dataset's items must be rows, got a {type(item).__name__}")
        return tuple(item.shape if isinstance(item, Tensor) else np.asarray(item).shape)

    items = (_features(dataset[index]) for index in range(len(dataset)))
    for shape, run in groupby(items, shape_of):
        count = min(_ITEMS_AT_ONCE, _CHUNK_ELEMENTS // max(math.prod(shape), 1) + 1)
        while batch := list(islice(run, count)):
            yield torch.stack(batch) if isinstance(batch[0], Tensor) else np.ma.stack(batch)


def _features_last(batch: Any, dim: int) -> Any:
    if batch.ndim < 2:
        return batch.reshape(-1, 1)
    if not -batch.ndim <= dim < batch.ndim:
        raise ValueError(f"dim is {dim}, but the data has shape {brief(batch.shape)}")
    return batch.movedim(dim, -1) if isinstance(batch, Tensor) else np.moveaxis(batch, dim, -1)


def _pieces(batch: Any) -> Iterator[Any]:
    """Views that are small enough to copy."""
    inner = math.prod(batch.shape[1:])
    if batch.ndim > 2 and inner > _CHUNK_ELEMENTS:
        for index in range(len(batch)):
            yield from _pieces(batch[index])
    else:
        step = max(_CHUNK_ELEMENTS // inner, 1)
        yield from (batch[start : start + step] for start in range(0, len(batch), step))


def _array_chunk(piece: Any) -> Chunk:
    missing = None
    if isinstance(piece, np.ndarray):
        if piece.dtype.kind not in "biuf":
            raise TypeError(f"data must have a real dtype, got {piece.dtype}")
        missing, piece = np.ma.getmask(piece), np.asarray(piece)
        # Torch takes no read-only, reversed or byte-swapped array.
        if not (piece.flags.behaved and piece.flags.forc and piece.dtype.isnative):
            piece = piece.astype(piece.dtype.newbyteorder("="))
        piece = torch.from_numpy(piece)
    if piece.dtype not in FLOATS + INTEGERS:
        raise TypeError(f"data must have a real dtype, got {piece.dtype}")
    rows = piece.detach().cpu()
    if missing is not None and missing.any():
        rows = rows.double().masked_fill(torch.from_numpy(missing.copy()), math.nan)
    return Chunk(rows.reshape(-1, rows.shape[-1]), piece.dtype)


def _frame_chunks(frame: Any) -> Iterator[Chunk]:
    frame = frame.to_frame() if len(frame.shape) == 1 else frame
    names, polars = list(frame.columns), _is_from("polars", frame) and sys.modules["polars"]
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if not (dtype.is_numeric() or dtype == polars.Boolean if polars else dtype.kind in "biuf"):
            raise TypeError(
                f"column {name!r:.99} is not numeric, but {dtype!s:.99}; drop or convert it"
            )
    kinds = " ".join(map(str, set(frame.dtypes))).lower()
    dtype = torch.float32 if "float" in kinds else torch.int64
    dtype = torch.float64 if "float64" in kinds or "double" in kinds else dtype
    step = _CHUNK_ELEMENTS // max(len(names), 1) + 1
    for start in range(0, len(frame) if names else 0, step):
        if polars:
            values = frame.slice(start, step).cast(polars.Float64).to_numpy()
        else:
            values = frame.iloc[start : start + step].to_numpy(np.float64, na_value=np.nan)
        yield Chunk(_array_chunk(values).rows, dtype, names)
