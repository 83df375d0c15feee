"""Reading the frames and series of pandas, Polars and PyArrow, through Narwhals.

Narwhals is imported on first use, to keep `import torch_ops` quick. The frame libraries are never
imported here: one that nobody has imported has made no frame.
"""

import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from .arrays import ARRAY_TYPES, NumPyArray, numpy_to_tensor, torch_dtype
from .chunk import Chunk, rows_per_chunk
from .numbers import is_number

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

# A frame or series of any library. They share no base class, and pandas ships no type hints.
Native: TypeAlias = Any
Series: TypeAlias = "nw.Series[Native]"

_NEVER_FRAMES = (*ARRAY_TYPES, list, tuple, dict, float, int)


class Column(NamedTuple):
    """One column of a frame. pandas allows labels that are not strings, and repeated ones."""

    label: Hashable
    series: Series


def is_frame(data: object) -> bool:
    """Whether this is a frame, which may be lazy, or a series."""
    if isinstance(data, _NEVER_FRAMES):
        return False
    if _is_instance(data, "pandas", "DataFrame"):
        return True
    return type(_to_narwhals(data)).__module__.startswith("narwhals.")


def is_series(frame: Native) -> bool:
    """Whether something that `is_frame` accepts is a series."""
    import narwhals.stable.v2 as nw

    if _is_instance(frame, "pandas", "DataFrame"):
        return False
    return isinstance(_to_narwhals(frame), nw.Series)


def labels_of(data: Native) -> list[str] | None:
    """The labels of a frame's columns, or of a pandas row. Other data has none.

    pandas allows labels such as 2020 and `("price", "mean")`. Each is known by its `str`.
    """
    if _is_instance(data, "pandas", "DataFrame") or _is_instance(data, "pandas", "Series"):
        return _pandas_labels(data)
    return _to_narwhals(data).columns if is_frame(data) and not is_series(data) else None


def has_names(data: Native) -> bool:
    """Whether the data has labels, other than the 0, 1, 2... that pandas gives to an array."""
    if _is_instance(data, "pandas", "DataFrame") or _is_instance(data, "pandas", "Series"):
        return data.axes[-1].tolist() != list(range(data.shape[-1]))
    return labels_of(data) is not None


def frame_columns(frame: Native, names: Sequence[str] | None = None) -> list[Column]:
    """The columns of these names, or all of them. A series is one column, whatever its name."""
    import narwhals.stable.v2 as nw

    if _is_instance(frame, "pandas", "DataFrame"):
        # Narwhals refuses a frame with repeated labels, but takes each of its columns.
        labels = _pandas_labels(frame)
        return [
            Column(labels[position], _to_narwhals(frame.iloc[:, position]))
            for position in _positions(labels, names)
        ]
    wrapped = _to_narwhals(frame)
    if isinstance(wrapped, nw.Series):
        return [Column(wrapped.name, wrapped)]
    if not isinstance(wrapped, nw.DataFrame):
        raise TypeError(
            f"data is a lazy frame ({type(frame).__name__}), which holds a query and no values; "
            "run the query first, as with collect() in Polars"
        )
    labels = wrapped.columns
    return [
        Column(labels[position], wrapped.get_column(labels[position]))
        for position in _positions(labels, names)
    ]


def frame_chunks(frame: Native, dim: int, names: Sequence[str] | None) -> Iterator[Chunk]:
    """All the rows of a frame or series."""
    columns = frame_columns(frame, names)
    column_names = None
    if not is_series(frame):
        if dim not in (-1, 1):
            raise ValueError(f"a frame's features are its columns, but dim is {dim}")
        labels = tuple(str(column.label) for column in columns)
        if len(set(labels)) == len(labels) and (names is not None or has_names(frame)):
            column_names = labels

    length = len(columns[0].series) if columns else 0
    step = rows_per_chunk(len(columns))
    for start in range(0, length, step):
        pieces = [Column(label, series[start : start + step]) for label, series in columns]
        arrays = [column_values(piece) for piece in pieces]
        dtypes = tuple(torch_dtype(array.dtype) for array in arrays)
        yield Chunk(_side_by_side(arrays), dtypes, column_names)


def frame_to_tensor(frame: Native, names: Sequence[str] | None) -> Tensor:
    """The whole of a frame as `[rows, columns]`, or of a series as `[rows]`."""
    if _is_instance(frame, "pandas", "DataFrame"):
        return _pandas_to_tensor(frame, names)
    if names is not None and _is_pandas_row(frame, names):
        return _pandas_to_tensor(frame.to_frame().T, names)[0]
    values = _side_by_side([column_values(column) for column in frame_columns(frame, names)])
    return values[:, 0] if is_series(frame) else values


def column_values(column: Column) -> NumPyArray:
    """A column in its own dtype. The array is masked where the column is null.

    Raises:
        TypeError: if the column is not numeric.
    """
    import narwhals.stable.v2 as nw

    label, series = column
    dtype = series.dtype
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):  # NumPy has no such dtypes.
        series = series.cast(nw.Float64)
    elif not (dtype.is_numeric() or dtype == nw.Boolean):
        # pandas keeps decimals as Python objects, and a column of nulls may have any dtype.
        if dtype in (nw.Object, nw.Unknown) or series.null_count() == len(series):
            return _object_values(column)
        raise _not_numeric(label, dtype)

    if series.null_count() == 0:
        return np.asarray(series.to_numpy())
    filled = series.fill_null(False if dtype == nw.Boolean else 0)
    return np.ma.array(filled.to_numpy(), mask=series.is_null().to_numpy())


def is_categorical(column: Column) -> bool:
    """Whether a column holds strings or categories."""
    import narwhals.stable.v2 as nw

    if column.series.dtype == nw.Object:  # In pandas, a missing value can hide that it has strings.
        return any(isinstance(value, str) for value in column.series.to_list())
    return column.series.dtype in (nw.String, nw.Categorical, nw.Enum)


def _object_values(column: Column) -> NumPyArray:
    """A column of Python objects, each of which must be a real number or null."""
    values = column.series.to_list()
    for row in np.flatnonzero(column.series.is_null().to_numpy()):
        values[row] = None
    for value in values:
        if not is_number(value) or isinstance(value, complex):
            raise _not_numeric(column.label, type(value).__name__)
    return np.array(values, np.float64)


def _not_numeric(label: Hashable, kind: object) -> TypeError:
    return TypeError(
        f"column {label!r:.99} is not numeric, but {kind!s:.99}; drop or convert it (for a "
        "layer, feature_names can pick the columns to use)"
    )


def _pandas_to_tensor(frame: Native, names: Sequence[str] | None) -> Tensor:
    """Convert a pandas frame, in one call if all its columns have numeric dtypes.

    Going through the columns one by one costs milliseconds, which is too slow for serving a row.
    """
    positions = _positions(_pandas_labels(frame), names)
    if positions != list(range(frame.shape[1])):
        frame = frame.take(positions, axis=1)
    # A nullable dtype names the NumPy dtype of its values.
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes.tolist()}
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return _side_by_side([column_values(column) for column in frame_columns(frame)])

    dtype = _common_dtype(dtypes)
    if dtype.kind != "f":
        if not frame.isna().to_numpy().any():
            return numpy_to_tensor(frame.to_numpy(dtype))
        dtype = np.dtype(np.float64)
    return numpy_to_tensor(frame.to_numpy(dtype, na_value=math.nan))


def _is_pandas_row(series: Native, names: Sequence[str]) -> bool:
    """Whether this is one row, as `frame.iloc[0]` gives it, with the column names as its index."""
    if not _is_instance(series, "pandas", "Series"):
        return False
    # The series of a single feature is its column, unless the index holds the feature's name.
    return len(names) > 1 or (series.index.dtype.kind == "O" and names[0] in map(str, series.index))


def _side_by_side(arrays: list[NumPyArray]) -> Tensor:
    """The columns as `[rows, columns]`, in one dtype that holds them all."""
    dtype = _common_dtype({array.dtype for array in arrays})
    if dtype.kind != "f" and any(map(np.ma.is_masked, arrays)):
        dtype = np.dtype(np.float64)
    rows = np.empty((len(arrays[0]) if arrays else 0, len(arrays)), dtype)
    for position, array in enumerate(arrays):
        rows[:, position] = array
        if np.ma.is_masked(array):
            rows[np.ma.getmaskarray(array), position] = math.nan
    return numpy_to_tensor(rows)


def _common_dtype(dtypes: set[np.dtype[np.generic]]) -> np.dtype[np.generic]:
    """The columns' dtype if they agree, an integer dtype if one holds them all, or float64."""
    if len(dtypes) == 1 or (dtypes and all(dtype.kind != "f" for dtype in dtypes)):
        return np.result_type(*dtypes)
    return np.dtype(np.float64)


def _positions(labels: Sequence[str], names: Sequence[str] | None) -> list[int]:
    """Where the named columns are, or all the positions."""
    if names is None:
        return list(range(len(labels)))
    positions: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        positions.setdefault(label, []).append(position)

    missing = [name for name in names if name not in positions]
    if missing:
        raise ValueError(
            f"the frame has no column {', '.join(map(repr, missing)):.300}; "
            f"its columns are {labels!r:.300}"
        )
    for name in names:
        if len(positions[name]) > 1:
            raise ValueError(f"the frame has several columns named {name!r}; rename or drop one")
    return [positions[name][0] for name in names]


def _pandas_labels(data: Native) -> list[str]:
    """The labels of a frame's columns, or of a row's values."""
    return [str(label) for label in data.axes[-1].tolist()]


def _to_narwhals(data: Native) -> Native:
    """Narwhals' wrapper of a frame or series. Anything else is returned as it is."""
    import narwhals.stable.v2 as nw

    # Of PyArrow's types, Narwhals knows only the chunked ones.
    if _is_instance(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    elif _is_instance(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    return nw.from_native(data, pass_through=True, allow_series=True)


def _is_instance(data: object, library: str, class_name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, getattr(module, class_name))
