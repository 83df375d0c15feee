"""Turning any container of data into batches, each of which is an array or a frame.

The difficulty is that a 1-D item can be one row of several features, or a batch of one feature.
The container decides which. Where it cannot, the data is refused.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from enum import Enum, auto
from itertools import pairwise
from typing import cast

from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from .arrays import ARRAY_TYPES
from .frames import Native, is_frame, is_series
from .loaders import collates_rows, is_value_and_label, loader_features, warn_of_value_and_label
from .numbers import is_numbers, numbers_to_numpy
from .parts import Key, features_of
from .rows import Row, stack_rows


class _Items(Enum):
    """What is known about the items of a container."""

    ROWS = auto()
    BATCHES = auto()
    # Python's own numbers and lists are rows, as they are to `torch.tensor`. Arrays may be either.
    LISTED = auto()
    UNKNOWN = auto()


def batches_of(data: object, dim: int, key: Key) -> Iterator[object]:
    """The features of all the data, as tensors, NumPy arrays, frames and series."""
    items, features = _open(data, key)
    return stack_rows((_row_or_batch(part, items) for part in features), dim)


def _open(data: object, key: Key) -> tuple[_Items, Iterator[object]]:
    """What the items of `data` are, and the features of each."""
    if isinstance(data, (*ARRAY_TYPES, Mapping)) or is_frame(data):
        return _Items.BATCHES, iter([features_of(data, key)])
    if isinstance(data, Iterator):
        raise ValueError(
            "data is a one-shot iterator, but the fit reads it several times; pass a tensor, "
            "or a re-iterable such as a list or a DataLoader"
        )
    if type(data) is TensorDataset:
        return _Items.BATCHES, iter([features_of(data.tensors, key)])
    if isinstance(data, Dataset):
        return _Items.ROWS, _dataset_features(data, key)
    if isinstance(data, DataLoader) and collates_rows(data):
        return _Items.BATCHES, loader_features(data, key)

    if isinstance(data, (str, bytes)) or not _is_iterable(data):
        raise _unreadable(f"got a {type(data).__name__}")
    if isinstance(data, (list, tuple)) and _could_be_features_and_labels(data):
        raise ValueError(
            f"data is a {type(data).__name__} of {len(data)} parts of one length, which could be "
            "(features, labels) or batches; pass data[0] for the features, or concatenate batches"
        )
    items = _Items.UNKNOWN if isinstance(data, DataLoader) else _Items.LISTED
    return items, (features_of(item, key) for item in cast(Sequence[object], data))


def _dataset_features(dataset: Dataset[object], key: Key) -> Iterator[object]:
    if isinstance(dataset, IterableDataset):
        rows = iter(dataset)
    else:
        rows = (dataset[index] for index in range(len(cast(Sequence[object], dataset))))
    for index, row in enumerate(rows):
        if index == 0 and key is None and is_value_and_label(row):
            warn_of_value_and_label()
            key = 0
        yield features_of(row, key)


def _row_or_batch(features: object, items: _Items) -> object:
    """The features of one item, as a `Row` or as a batch."""
    if isinstance(features, ARRAY_TYPES):
        array, is_row = features, items is _Items.ROWS
    elif is_numbers(features):
        array, is_row = numbers_to_numpy(features), items in (_Items.ROWS, _Items.LISTED)
    elif is_frame(features):
        if items is not _Items.BATCHES and is_series(features):
            raise ValueError(
                "data yields series, each of which could be a row, a column or a batch; "
                "join them into one frame or series, or yield frames"
            )
        return features
    else:
        raise _unreadable(f"but it yields a {type(features).__name__}")

    if is_row or array.ndim == 0:
        return Row(array)
    if array.ndim == 1 and len(array) > 1 and items is not _Items.BATCHES:
        raise ValueError(
            f"data yields 1-D items, which could be rows of {len(array)} features or batches of "
            "one. Stack rows into one tensor, or pass them as a Dataset or a DataLoader with a "
            "batch_size. Give batches of one feature the shape [rows, 1]"
        )
    return array


def _could_be_features_and_labels(parts: Sequence[Native]) -> bool:
    """Whether a list or tuple could be one batch with its labels, and not several batches.

    Batches usually come in a list. So a list is in doubt only if it has two parts, of which the
    second is a single column.
    """
    if len(parts) < 2:
        return False
    if isinstance(parts, list) and not (len(parts) == 2 and _is_one_column(parts[1])):
        return False
    lengths = set(map(_number_of_rows, parts))
    return len(lengths) == 1 and lengths != {0} and not _are_pieces_of_one_tensor(parts)


def _number_of_rows(part: Native) -> int:
    """The length of an array, a frame or a list of numbers, and 0 for anything else."""
    if isinstance(part, ARRAY_TYPES):
        return len(part) if part.ndim else 0
    if isinstance(part, list):
        return len(part) if is_numbers(part) else 0
    return len(part) if is_frame(part) and isinstance(part, Sized) else 0


def _is_one_column(part: object) -> bool:
    if isinstance(part, ARRAY_TYPES):
        return part.ndim < 2 or part.shape[-1] == 1
    return is_frame(part) and is_series(part)


def _are_pieces_of_one_tensor(parts: Sequence[object]) -> bool:
    """Whether each part begins in memory where the last ended, as after `split` or `chunk`."""
    return all(
        isinstance(first, Tensor)
        and isinstance(second, Tensor)
        and first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
        and first.storage_offset() + len(first) * first.stride(0) == second.storage_offset()
        for first, second in pairwise(parts)
    )


def _is_iterable(data: object) -> bool:
    return hasattr(data, "__iter__") or hasattr(data, "__getitem__")


def _unreadable(found: str) -> TypeError:
    return TypeError(
        "data must be a tensor, an array, a frame, a Dataset of rows or a re-iterable of batches, "
        + found
    )
