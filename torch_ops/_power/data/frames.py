"""Reading the frames and series of pandas, Polars and PyArrow.

Narwhals hides how the libraries differ. Only pandas has code of its own, because its columns may
share a label, and because taking them one by one is too slow for serving a row.

Narwhals is imported on first use, to keep `import torch_ops` quick. The frame libraries are never
imported here: one that nobody has imported has made no frame.
"""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .arrays import ARRAY_TYPES, DType, NumPyArray, is_number, numpy_to_tensor, torch_dtype
from .chunk import Chunk

# A frame or series of any library. They share no base class, and pandas ships no type hints.
Native: TypeAlias = Any

_NEVER_FRAMES = (*ARRAY_TYPES, list, tuple, dict, float, int)
_FLOAT64 = np.dtype(np.float64)


def as_frame(data: object) -> Native:
    """A frame or series as one of pandas or of Narwhals. Any other data gives None."""
    if isinstance(data, _NEVER_FRAMES):
        return None
    if is_pandas(data):
        return data
    wrapped = _to_narwhals(data)
    return wrapped if type(wrapped).__module__.startswith("narwhals.") else None


def is_frame(data: object) -> bool:
    """Whether this is a frame or a series."""
    return as_frame(data) is not None


def is_pandas(data: object) -> bool:
    """Whether this is a frame or a series of pandas."""
    return _is_instance(data, "pandas", "DataFrame") or _is_instance(data, "pandas", "Series")


def labels_of(data: Native) -> list[str] | None:
    """The labels of a frame's columns, or of a pandas row. Other data has none.

    pandas allows labels such as 2020 and `("price", "mean")`. Each is known by its `str`.
    """
    if is_pandas(data):
        return [str(label) for label in data.axes[-1].tolist()]
    return getattr(as_frame(data), "columns", None)


def has_names(data: Native) -> bool:
    """Whether the data has labels, other than the 0, 1, 2... that pandas gives to an array."""
    if is_pandas(data):
        return data.axes[-1].tolist() != list(range(data.shape[-1]))
    return labels_of(data) is not None


def has_moved(labels: Sequence[str] | None, fitted: Sequence[str] | None) -> bool:
    """Whether some label of the fitted columns now stands at another position."""
    changed = {new for new, old in zip(labels or [], fitted or [], strict=False) if new != old}
    return not changed.isdisjoint(fitted or [])


def frame_columns(data: Native) -> list[Native]:
    """Each column as a series of Narwhals. A series is one column."""
    frame = as_frame(data)
    if len(frame.shape) == 1:
        return [_to_narwhals(frame)]
    if is_pandas(frame):  # Narwhals refuses a frame with repeated labels, but takes each column.
        return [_to_narwhals(column) for _, column in frame.items()]
    return list(frame.iter_columns())


def read_frame(frame: Native, names: Sequence[str] | None) -> Chunk:
    """The named columns, or all, of a result of `as_frame`. A series is one unnamed column."""
    if len(frame.shape) == 1:
        return read_frame(frame.to_frame(), None)._replace(names=None)
    labels = labels_of(frame) or []
    positions = range(len(labels)) if names is None else _positions(labels, names)
    values, dtypes = (_read_pandas if is_pandas(frame) else _read_narwhals)(frame, positions)
    if names is None and len(set(labels)) == len(labels) and has_names(frame):
        names = labels
    torch_dtypes = tuple(map(torch_dtype, dtypes))
    return Chunk(numpy_to_tensor(values), torch_dtypes, tuple(names) if names else None)


def _positions(labels: list[str], names: Sequence[str]) -> list[int]:
    """Where the named columns are."""
    counts = Counter(labels)
    if missing := [name for name in names if name not in counts]:
        raise ValueError(
            f"the frame has no column {', '.join(map(repr, missing)):.300}; its columns are "
            f"{labels!r:.300}. Rename them, or pass frame.to_numpy() to read them by position"
        )
    if repeated := [name for name in names if counts[name] > 1]:
        raise ValueError(f"the frame has several columns named {repeated[0]!r}; rename or drop one")
    position_of = {label: position for position, label in enumerate(labels)}
    return [position_of[name] for name in names]


def _read_pandas(frame: Native, positions: Sequence[int]) -> tuple[NumPyArray, list[DType]]:
    """The columns side by side, and the dtype of each."""
    if list(positions) != list(range(frame.shape[1])):
        frame = frame.take(positions, axis=1)
    # A nullable dtype names the NumPy dtype of its values.
    dtypes = [getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes.tolist()]
    is_plain = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    if not all(is_plain):
        columns = [
            column.array if plain else _numbers_in(_to_narwhals(column))
            for (_, column), plain in zip(frame.items(), is_plain, strict=True)
        ]
        numeric = sys.modules["pandas"].DataFrame(dict(enumerate(columns)))
        return _read_pandas(numeric, range(len(columns)))

    common = _common_dtype(dtypes)
    if common.kind != "f" and not frame.isna().to_numpy().any():
        return frame.to_numpy(common), dtypes
    return frame.to_numpy(common if common.kind == "f" else _FLOAT64, na_value=math.nan), dtypes


def _read_narwhals(frame: Native, positions: Sequence[int]) -> tuple[NumPyArray, list[DType]]:
    """The columns side by side, and the dtype of each."""
    native, schema = frame.to_native(), list(frame.schema.items())
    columns, dtypes = [], []
    for label, dtype in (schema[position] for position in positions):
        own = _numpy_dtypes().get(type(dtype))
        # The library's own column converts ten times as fast as Narwhals' wrapper of it.
        columns.append(_numbers_in(frame[label]) if own is None else native[label].to_numpy())
        dtypes.append(columns[-1].dtype if own is None else own)

    # Integers and bools that have nulls arrive as floats or objects.
    common = _common_dtype(dtypes)
    if common.kind != "f" and any(column.dtype.kind in "fO" for column in columns):
        common = _FLOAT64
    return np.array(columns, common).reshape(len(columns), len(frame)).T, dtypes


@cache
def _numpy_dtypes() -> dict[type, DType]:
    """NumPy's dtype for each of Narwhals' numeric ones that it has."""
    import narwhals.stable.v2 as nw

    integers = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
    numbers = {getattr(nw, name): np.dtype(name.lower()) for name in integers}
    return numbers | {nw.Float32: np.dtype("f4"), nw.Float64: _FLOAT64, nw.Boolean: np.dtype(bool)}


def _numbers_in(column: Native) -> NumPyArray:
    """The values of a column whose dtype NumPy lacks, such as decimals or Python objects."""
    import narwhals.stable.v2 as nw

    def refuse(kind: object) -> TypeError:
        return TypeError(
            f"column {column.name!r:.99} is not numeric, but {kind!s:.99}; drop or convert it (for "
            "a layer, feature_names can pick the columns to use)"
        )

    if column.dtype.is_numeric():
        return column.to_numpy() if column.dtype.is_float() else column.cast(nw.Float64).to_numpy()
    present = ~column.is_null().to_numpy()
    if present.any() and column.dtype not in (nw.Object, nw.Unknown):  # Nulls may have any dtype.
        raise refuse(column.dtype)
    numbers = [value for value, is_there in zip(column.to_list(), present, strict=True) if is_there]
    for value in numbers:
        if not is_number(value) or isinstance(value, complex):
            raise refuse(type(value).__name__)
    values = np.full(len(column), math.nan)
    values[present] = numbers
    return values


def _common_dtype(dtypes: list[DType]) -> DType:
    """The columns' dtype if they agree, an integer dtype if one holds them all, or float64."""
    distinct = set(dtypes)
    if len(distinct) == 1 or (distinct and all(dtype.kind != "f" for dtype in distinct)):
        return np.result_type(*distinct)
    return _FLOAT64


def _to_narwhals(data: Native) -> Native:
    """Narwhals' wrapper of a frame or series. Anything else is returned as it is."""
    import narwhals.stable.v2 as nw

    # Of PyArrow's types, Narwhals knows only the chunked ones.
    if _is_instance(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    elif _is_instance(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"data is a lazy frame ({type(data).__name__}), which holds a query and no values; "
            "run the query first, as with collect() in Polars"
        )
    return wrapped


def _is_instance(data: object, library: str, class_name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, getattr(module, class_name))
