"""Turning any container of data into batches, each of which is an array or a frame.

A 1-D item can be one row of several features, or a batch of one feature. A pair can be features
with their labels, or two samples. The container decides which, and where it cannot, the data is
refused. Each kind of container has a function here.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from .arrays import ARRAY_TYPES, is_number, is_numbers, numbers_to_numpy
from .frames import as_frame, is_frame
from .items import Key, ambiguous_parts, features_of, shape_of
from .rows import Row, stack_rows


def batches_of(data: Any, dim: int, key: Key) -> Iterable[Any]:
    """The features of all the data, as tensors, NumPy arrays and results of `as_frame`."""
    if type(data) is TensorDataset:
        return [features_of(data.tensors, key)]
    if isinstance(data, (*ARRAY_TYPES, Mapping)) or is_frame(data):
        return [_as_table(features_of(data, key))]
    if isinstance(data, Iterator):
        raise ValueError(
            "data is a one-shot iterator, but the fit reads it several times; pass a tensor, "
            "or a re-iterable such as a list or a DataLoader"
        )
    if isinstance(data, Dataset):
        return stack_rows(_from_dataset(data, key), dim)
    is_batched = isinstance(data, DataLoader) and data.batch_sampler is not None
    if is_batched and data.collate_fn is default_collate:
        return _from_default_loader(data, key)

    is_iterable = hasattr(data, "__iter__") or hasattr(data, "__getitem__")
    if isinstance(data, (str, bytes)) or not is_iterable:
        raise _unreadable(data)
    if isinstance(data, (list, tuple)) and _could_be_features_and_labels(data):
        raise ValueError(
            f"data is a {type(data).__name__} of {len(data)} parts of one length, which could be "
            "(features, labels) or batches; pass data[0] for the features, or concatenate batches"
        )
    return stack_rows(_from_iterable(data, dim, key), dim)


def _from_dataset(dataset: Any, key: Key) -> Iterator[object]:
    """Each item is a row, unless it is a frame."""
    is_stream = isinstance(dataset, IterableDataset)
    items = dataset if is_stream else (dataset[index] for index in range(len(dataset)))
    for index, item in enumerate(items):
        if index == 0 and key is None and _is_read_as_labelled(item):
            key = 0
        table = _as_item(features_of(item, key))
        yield Row(table) if isinstance(table, ARRAY_TYPES) else table


def _from_default_loader(loader: DataLoader[object], key: Key) -> Iterator[object]:
    """Each item is a batch.

    `default_collate` turns rows that are lists of numbers into a list with a tensor for each
    column. That looks just like `[features, labels]`, and only the dataset can tell them apart.
    """

    @cache
    def has_rows_of_numbers() -> bool:
        if isinstance(loader.dataset, IterableDataset):  # Looking at a row could use it up.
            raise ValueError(
                "the DataLoader's batches are lists of 1-D tensors, which could be columns or "
                "(features, labels); pass key=0 for the first alone, or pass loader.dataset"
            )
        row = loader.dataset[0]
        is_labelled = isinstance(loader.dataset, Dataset) and _is_read_as_labelled(row)
        return is_numbers(row) and not is_labelled

    for batch in loader:
        is_whole = key is None and _could_be_columns(batch) and has_rows_of_numbers()
        features = batch if is_whole else features_of(batch, key)
        yield _stack_columns(features) if _could_be_columns(features) else _as_table(features)


def _from_iterable(data: Iterable[object], dim: int, key: Key) -> Iterator[object]:
    """Each item is a batch, but a list's numbers and lists are rows, as in `torch.tensor`."""
    for item in data:
        if key is None and _could_be_two_samples(item, dim) and not _is_loaded_pair(item, data):
            raise ambiguous_parts(2)
        features = features_of(item, key)
        table = _as_item(features)
        is_listed = not isinstance(features, ARRAY_TYPES) and not isinstance(data, DataLoader)
        if isinstance(table, ARRAY_TYPES) and (is_listed or table.ndim == 0):
            yield Row(table)
        elif len(table.shape) == 1 and len(table) > 1:
            raise ValueError(
                f"data yields 1-D items, which could be rows of {len(table)} features or batches "
                "of one. Stack rows into one tensor, or pass them as a Dataset or a DataLoader "
                "with a batch_size. Give batches of one feature the shape [rows, 1]"
            )
        else:
            yield table


def _as_table(features: object) -> Any:
    """An array, a frame or a series."""
    if isinstance(features, ARRAY_TYPES):
        return features
    if is_numbers(features):
        return numbers_to_numpy(features)
    if (frame := as_frame(features)) is None:
        raise _unreadable(features)
    return frame


def _as_item(features: object) -> Any:
    """An array or a frame."""
    table = _as_table(features)
    if not isinstance(table, ARRAY_TYPES) and len(table.shape) == 1:
        raise ValueError(
            "data yields series, each of which could be a row, a column or a batch; "
            "join them into one frame or series, or yield frames"
        )
    return table


def _unreadable(found: object) -> TypeError:
    return TypeError(
        "data must be a tensor, an array, a frame, a Dataset of rows or a re-iterable of batches, "
        f"but it is or yields a {type(found).__name__}"
    )


def _is_read_as_labelled(row: Any) -> bool:
    """Whether a row is a number and a class label. They could be two features, so this warns."""
    is_pair = type(row) is tuple and len(row) == 2
    if is_labelled := is_pair and is_number(row[0]) and isinstance(row[1], Integral):
        warnings.warn(
            "the Dataset's items are pairs of a number and an integer, which are read as (feature, "
            "label); pass key=0 to confirm that, or make each item a list if both are features",
            RuntimeWarning,
            stacklevel=1,
        )
    return is_labelled


def _could_be_columns(batch: object) -> bool:
    """Whether the batch is 1-D tensors in lists, nested to the same depth throughout."""
    if not isinstance(batch, (list, tuple)) or len({len(shape_of(part)) for part in batch}) != 1:
        return False
    return all(
        part.ndim == 1 if isinstance(part, Tensor) else _could_be_columns(part) for part in batch
    )


def _stack_columns(columns: Any) -> Tensor:
    tensors = [part if isinstance(part, Tensor) else _stack_columns(part) for part in columns]
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [tensor.double() for tensor in tensors]
    return torch.stack(tensors, 1)


def _could_be_two_samples(item: object, dim: int) -> bool:
    """Whether this is a pair whose parts agree in their rank and their number of features."""
    if not isinstance(item, (list, tuple)) or len(item) != 2 or is_numbers(item):
        return False
    first, second = map(shape_of, item)
    if len(first) != len(second) or isinstance(item[1], str):
        return False
    has_features = len(first) >= 2 and -len(first) <= dim < len(first)
    return not has_features or first[dim] == second[dim]


def _is_loaded_pair(pair: Any, loader: object) -> bool:
    """Whether a loader has taken the pair from its dataset, or collated it from the pairs there."""
    if not isinstance(loader, DataLoader):
        return False
    if loader.batch_sampler is None:
        return True
    if isinstance(loader.dataset, IterableDataset):  # Looking at a row could use it up.
        return False
    row = loader.dataset[0]
    rows, labels = map(_number_of_rows, pair)
    is_collated = 0 < rows == labels <= (loader.batch_size or rows)
    return is_collated and isinstance(row, (list, tuple)) and not is_numbers(row)


def _could_be_features_and_labels(parts: Sequence[object]) -> bool:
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


def _number_of_rows(part: object) -> int:
    """The length of an array, a frame or a list of numbers, and 0 for anything else."""
    is_record = isinstance(part, tuple) or (isinstance(part, list) and not is_numbers(part))
    shape = () if is_record else shape_of(part)
    return shape[0] if shape else 0


def _is_one_column(part: object) -> bool:
    shape = shape_of(part)
    if isinstance(part, ARRAY_TYPES):
        return len(shape) < 2 or shape[-1] == 1
    return is_frame(part) and len(shape) == 1


def _are_pieces_of_one_tensor(parts: Sequence[object]) -> bool:
    """Whether each part begins in memory where the last ended, as after `split` or `chunk`."""
    return all(
        isinstance(first, Tensor)
        and isinstance(second, Tensor)
        and first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
        and first.storage_offset() + len(first) * first.stride(0) == second.storage_offset()
        for first, second in pairwise(parts)
    )
