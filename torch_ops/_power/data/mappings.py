"""Reading a mapping from the features' names to their values, such as a request to a server."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._registry.layout import widest_float
from .arrays import is_numbers, numbers_to_numpy, numpy_to_tensor
from .frames import as_frame, read_frame


def mapping_to_tensor(mapping: Mapping[Any, Any], names: Sequence[str]) -> Tensor:
    """The named values as `[rows, features]`. They are all numbers, for one row, or all columns."""
    by_name = {str(key): value for key, value in mapping.items()}
    if absent := [name for name in names if name not in by_name]:
        raise ValueError(
            f"the mapping has no key {', '.join(map(repr, absent)):.300}; pass None for a value "
            "that is missing"
        )
    columns = [_as_tensor(name, by_name[name]) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.ndim > 1 or column.shape != columns[0].shape:
            raise ValueError(
                "the mapping's values must all be numbers, or all be 1-D and of one length; "
                f"{name!r} has shape {list(column.shape)}, and the first {list(columns[0].shape)}"
            )
    device = next((column.device for column in columns if not column.is_cpu), columns[0].device)
    dtypes = {column.dtype for column in columns}
    # Torch's own promotion would round a timestamp that stands beside a float32 column.
    dtype = columns[0].dtype if len(dtypes) == 1 else widest_float(device)
    return torch.stack([column.to(dtype).to(device).reshape(-1) for column in columns], 1)


def _as_tensor(name: str, values: object) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biuf":
            return numpy_to_tensor(values)
        values = values.tolist()
    if is_numbers(values):
        return numpy_to_tensor(numbers_to_numpy(values))
    if (series := as_frame(values)) is not None:
        return read_frame(series, None).rows.squeeze(1)
    raise TypeError(f"the value of {name!r} is not numeric, but {values!r:.99}")
