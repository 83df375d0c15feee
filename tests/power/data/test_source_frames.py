"""Frames, series and arrays, read for a fit and converted for serving."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from torch_ops._power.data import Source, table_to_tensor

pytestmark = pytest.mark.filterwarnings("error")

nan = math.nan
NULLABLE = {
    pa.int16(): pd.Int16Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas_nullable": lambda table: table.to_pandas(types_mapper=NULLABLE.get),
    "pandas_arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "arrow": lambda table: table,
    "arrow_batch": lambda table: table.to_batches()[0],
}


@pytest.fixture(params=LIBRARIES)
def frame_of(request):
    return lambda **columns: LIBRARIES[request.param](pa.table(columns))


def only_chunk(data, **options):
    (chunk,) = Source(data, **options).chunks()
    return chunk


def assert_holds(data, expected, dtype=torch.float64, names=None):
    expected = torch.tensor(expected, dtype=dtype)
    for result in (only_chunk(data, names=names).rows, table_to_tensor(data, names)):
        assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_each_column_keeps_its_dtype(frame_of):
    frame = frame_of(time=[1_700_000_001, 1_700_000_002], size=np.float32([1, 2]), on=[True, False])
    assert_holds(frame, [[1_700_000_001, 1, 1], [1_700_000_002, 2, 0]])
    assert only_chunk(frame).dtypes == (torch.int64, torch.float32, torch.bool)
    assert only_chunk(frame).names == ("time", "size", "on")


def test_the_common_dtype_loses_nothing(frame_of):
    floats = frame_of(a=pa.array([1.5, None], pa.float32()), b=np.float32([2, 3]))
    assert_holds(floats, [[1.5, 2], [nan, 3]], torch.float32)
    assert_holds(frame_of(a=[2**60 + 1], b=np.int16([2])), [[2**60 + 1, 2]], torch.int64)
    assert_holds(frame_of(a=[2**60 + 1, None]), [[2.0**60], [nan]])
    assert_holds(frame_of(a=np.float16([1.5]), b=np.uint8([2])), [[1.5, 2]])


def test_nulls_are_nan(frame_of):
    frame = frame_of(
        count=[3, None], flag=[None, True], price=[Decimal("1.25"), None], nothing=[None, None]
    )
    assert_holds(frame, [[3, nan, 1.25, nan], [nan, 1, nan, nan]])


def test_names_pick_columns(frame_of):
    frame = frame_of(a=[1.0], city=["Oslo"], b=[2.0])
    assert_holds(frame, [[2, 1]], names=["b", "a"])
    assert only_chunk(frame, names=["b", "a"]).names == ("b", "a")
    with pytest.raises(ValueError, match="no column 'c', 'd'"):
        only_chunk(frame, names=["a", "c", "d"])
    with pytest.raises(ValueError, match="no column 'c'"):
        table_to_tensor(frame, ["c"])


@pytest.mark.parametrize(
    "column",
    [["1"], pa.array(["a"]).dictionary_encode(), np.array([1], "datetime64[ms]"), [[1.0]], [b"1"]],
)
def test_a_column_that_is_not_numeric(frame_of, column):
    frame = frame_of(n=[1], odd=column)
    for read in (only_chunk, lambda data: table_to_tensor(data, None)):
        with pytest.raises(TypeError, match=r"column 'odd' is not numeric.*feature_names"):
            read(frame)


def test_a_long_frame_comes_in_chunks(frame_of):
    x = np.arange(1_200_000.0).reshape(-1, 2)
    parts = [chunk.rows for chunk in Source(frame_of(a=x[:, 0], b=x[:, 1])).chunks()]
    assert [len(part) for part in parts] == [2**19, 600_000 - 2**19]
    assert np.array_equal(torch.cat(parts), x)


@pytest.mark.parametrize("rows", [4000, 5200])
def test_a_wide_frame_comes_in_chunks_on_every_pass(frame_of, rows):
    x = np.arange(rows * 300.0).reshape(rows, 300)
    source = Source(frame_of(**{f"c{index}": column for index, column in enumerate(x.T)}))
    for _ in range(2):
        parts = [chunk.rows for chunk in source.chunks()]
        assert all(part.numel() <= 2**20 and part.is_contiguous() for part in parts)
        assert np.array_equal(torch.cat(parts), x)


def test_reading_leaves_a_frame_of_objects_as_it_was():
    frame = pd.DataFrame({"a": [Decimal(1), pd.NA], "b": [2.0, 3]})
    original = frame.copy()
    assert_holds(frame, [[1, 2], [nan, 3]])
    pd.testing.assert_frame_equal(frame, original)


def test_unnamed_batches_in_another_order():
    frame = pd.DataFrame([[1.0, 2.0]])
    with pytest.raises(ValueError, match="the same columns, in the same order"):
        list(Source([frame, frame[[1, 0]]]).chunks())


def test_frames_as_batches(frame_of):
    first, second = frame_of(a=[1], b=[2]), frame_of(b=[4], a=[3])
    chunks = Source([first, second], names=["a", "b"]).chunks()
    assert [chunk.rows.tolist() for chunk in chunks] == [[[1, 2]], [[3, 4]]]
    with pytest.raises(ValueError, match="the same columns, in the same order"):
        list(Source([first, second]).chunks())
    with pytest.raises(ValueError, match="dim is 0"):
        only_chunk(first, dim=0)


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1, None], dtype="Int64", index=[7, 3]),
        pd.Series([1, nan], dtype="Sparse[float64]"),
        pl.Series([1, None]),
        pl.Series([1, None], dtype=pl.Int128),
        pa.array([1, None]),
        pa.chunked_array([[1], [None]], pa.int64()),
    ],
)
def test_a_series_is_one_feature(series):
    expected = torch.tensor([1, nan], dtype=torch.float64)
    assert_close(only_chunk(series, names=["a"]).rows, expected[:, None], equal_nan=True)
    assert_close(table_to_tensor(series, ["a"]), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([0, 1], None),
        (["a", "a"], None),
        ([1, "1"], None),
        ([1, 0], ("1", "0")),
        (["a", 1], ("a", "1")),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), ("('a', 1)", "('a', 2)")),
    ],
)
def test_a_label_is_known_by_its_text(labels, names):
    frame = pd.DataFrame([[1.0, 2.0]], columns=labels)
    assert_holds(frame, [[1, 2]])
    assert only_chunk(frame).names == names
    if names:
        assert_holds(frame, [[2, 1]], names=names[::-1])


def test_repeated_labels():
    repeated = pd.DataFrame([[1.0, 2.0, 3.0, 4.0]], columns=["a", "a", 0, "b"])
    assert_holds(repeated, [[4]], names=["b"])
    with pytest.raises(ValueError, match="several columns named 'a'"):
        table_to_tensor(repeated, ["a"])


def test_a_pandas_row_is_picked_by_name():
    row = pd.DataFrame({"a": [1], "city": ["Oslo"], "b": [2.5]}).iloc[0]
    assert table_to_tensor(row, ["b", "a"]).tolist() == [2.5, 1]
    assert table_to_tensor(row, ["b"]).tolist() == [2.5]
    with pytest.raises(ValueError, match="no column 'c'"):
        table_to_tensor(row, ["a", "c"])


def test_a_lazy_frame_is_refused():
    lazy = pl.LazyFrame({"a": [1]})
    for data in (lazy, [lazy, lazy], (lazy, lazy)):
        with pytest.raises(TypeError, match=r"lazy frame.*collect\(\)"):
            only_chunk(data)
    with pytest.raises(TypeError, match=r"lazy frame.*collect\(\)"):
        table_to_tensor(lazy, None)


def test_arrays_of_any_layout():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    in_records = np.zeros(3, [("flag", "i1"), ("value", "f8")])["value"]
    arrays = [x, x[::-1][:1], x[..., ::-1], x.astype(">f4"), np.broadcast_to(x, (2, 2, 3, 4))]
    arrays += [x[:0], np.array(1.5), in_records, x.astype(np.ulonglong), x.astype(np.longlong)]
    for array in arrays:
        with torch.device("meta"):
            result = table_to_tensor(array, ["ignored"])
        assert result.numpy().dtype == array.dtype.newbyteorder("=")
        assert np.array_equal(result, array)
    masked = np.ma.masked_equal(x, 5)
    assert_close(table_to_tensor(masked, None), torch.tensor(masked.filled(nan)), equal_nan=True)
