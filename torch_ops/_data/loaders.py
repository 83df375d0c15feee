"""Reading a `DataLoader` that stacks rows into batches with torch's `default_collate`.

That function turns rows that are lists of numbers into a list with one tensor for each column. Such
a batch looks just like `[features, labels]`, and only the loader's dataset can tell them apart.
"""

import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from numbers import Integral

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from .numbers import is_number, is_numbers
from .parts import Key, features_of, rank_of


def collates_rows(loader: DataLoader[object]) -> bool:
    """Whether each item of the loader is certain to be a batch."""
    return loader.batch_sampler is not None and loader.collate_fn is default_collate


def loader_features(loader: DataLoader[object], key: Key) -> Iterator[object]:
    """The features of each batch."""
    holds_columns = cache(lambda: _has_rows_of_numbers(loader.dataset))
    for batch in loader:
        is_whole = key is None and _could_be_columns(batch) and holds_columns()
        yield _join_columns(batch if is_whole else features_of(batch, key))


def is_value_and_label(row: object) -> bool:
    """Whether a `Dataset`'s row is a number and a class label, and not two features."""
    is_pair = type(row) is tuple and len(row) == 2
    return is_pair and isinstance(row, tuple) and is_number(row[0]) and isinstance(row[1], Integral)


def warn_of_value_and_label() -> None:
    """Say how such rows are read, since they could also be two features."""
    warnings.warn(
        "the Dataset's items are pairs of a number and an integer, which are read as (feature, "
        "label); pass key=0 to confirm that, or make each item a list if both are features",
        RuntimeWarning,
        stacklevel=1,
    )


def _could_be_columns(batch: object) -> bool:
    """Whether the batch is 1-D tensors in lists, nested to the same depth throughout."""
    if not isinstance(batch, (list, tuple)) or len(set(map(rank_of, batch))) != 1:
        return False
    return all(
        part.ndim == 1 if isinstance(part, Tensor) else _could_be_columns(part) for part in batch
    )


def _has_rows_of_numbers(dataset: Dataset[object]) -> bool:
    if isinstance(dataset, IterableDataset):  # Looking at its first row could use the row up.
        raise ValueError(
            "the DataLoader's batches are lists of 1-D tensors, which could be columns or "
            "(features, labels); pass key=0 for the first alone, or pass loader.dataset"
        )
    row = dataset[0]
    if isinstance(dataset, Dataset) and is_value_and_label(row):
        warn_of_value_and_label()
        return False
    return is_numbers(row)


def _join_columns(features: object) -> object:
    """One tensor for a list of columns. Anything else is returned as it is."""
    if isinstance(features, Sequence) and _could_be_columns(features):
        return _stack_columns(features)
    return features


def _stack_columns(columns: Sequence[object]) -> Tensor:
    tensors = [
        column if isinstance(column, Tensor) else _stack_columns(column)
        for column in columns
        if isinstance(column, (Tensor, Sequence))
    ]
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [tensor.double() for tensor in tensors]
    return torch.stack(tensors, 1)
