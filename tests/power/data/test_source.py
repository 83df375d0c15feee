"""Every container is read as the rows that it holds, or refused with the cure."""

import math
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import megabytes_printed_by, run_python
from torch.testing import assert_close
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    default_collate,
)

from torch_ops._power.data import Source

pytestmark = pytest.mark.filterwarnings("error")

X = torch.arange(1.5, 3301).view(1100, 3)
Y = torch.arange(1100)
COLUMN = X[:, :1].clone()
SEQUENCES = X.view(550, 2, 3)
Point = namedtuple("Point", "a b c")


class Rows(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class OneBuffer(IterableDataset):
    def __iter__(self):
        buffer = torch.empty(3)
        return (buffer.copy_(row) for row in X)


def read(data, **options):
    return torch.cat([chunk.rows.double() for chunk in Source(data, **options).chunks()])


def assert_reads(data, expected, **options):
    assert_close(read(data, **options), expected.double(), rtol=0, atol=0, equal_nan=True)


def batched(rows, **options):
    return DataLoader(rows, batch_size=64, **options)


def pairs(features, labels=Y):
    return list(zip(features, labels, strict=True))


def cases(**named):
    return pytest.mark.parametrize("data", named.values(), ids=named.keys())


@cases(
    tensor=X,
    with_grad=X.clone().requires_grad_(),
    sequences=SEQUENCES,
    array=X.numpy(),
    fortran=np.asfortranarray(X),
    byte_swapped=X.numpy().astype(">f4"),
    long_double=X.numpy().astype(np.longdouble),
    reversed=X.flip(0).numpy()[::-1],
    nested_lists=X.tolist(),
    lists_of_sequences=SEQUENCES.tolist(),
    tuples=[tuple(row) for row in X.tolist()],
    tuple_of_tuples=tuple(tuple(row) for row in X.tolist()),
    list_of_batches=[X[:0], X[:7].numpy(), X[7:]],
    two_equal_batches=[X[:550].clone(), X[550:].clone()],
    split=X.split(100),
    halves=X.chunk(2),
    uneven_tuple=(X[:9].numpy(), X[9:].numpy()),
    labelled_batches=pairs(X.split(70), Y.split(70)),
    tensor_dataset=TensorDataset(X, Y),
    weighted_dataset=TensorDataset(X, Y, Y),
    subset=Subset(TensorDataset(X), range(1100)),
    dataset=Rows(X),
    dataset_of_arrays=Rows(X.numpy()),
    dataset_of_lists=Rows(X.tolist()),
    dataset_of_tuples=Rows([tuple(row) for row in X.tolist()]),
    dataset_of_named_tuples=Rows([Point(*row) for row in X.tolist()]),
    dataset_with_labels=Rows([(row, "label") for row in X]),
    dataset_of_lists_with_labels=Rows(pairs(X.tolist(), Y.tolist())),
    dataset_of_sequences=Rows(X.split(70)),
    dataset_of_nested_lists=Rows(SEQUENCES.tolist()),
    stream=Stream(X),
    stream_with_labels=Stream(pairs(X)),
    stream_of_batches=Stream(X.split(70)),
    stream_of_frames=Stream([pd.DataFrame(part.numpy()) for part in X.split(700)]),
    stream_with_one_buffer=OneBuffer(),
    loader=batched(X),
    loader_with_labels=batched(TensorDataset(X, Y)),
    loader_of_a_stream=batched(Stream(pairs(X))),
    loader_of_lists=batched(X.tolist()),
    loader_of_tuples=batched([tuple(row) for row in X.tolist()]),
    loader_of_nested_lists=batched(SEQUENCES.tolist()),
    loader_of_lists_with_labels=batched(pairs(X.tolist(), Y.tolist())),
    loader_of_ready_batches=DataLoader(X.split(70), batch_size=None),
    loader_with_own_collate=batched(X, collate_fn=torch.stack),
    loader_without_collate=batched(X.tolist(), collate_fn=list),
)
def test_three_features(data):
    assert_reads(data, X)
    assert_reads(data, X)


@cases(
    tensor=COLUMN[:, 0],
    numbers=COLUMN[:, 0].tolist(),
    scalars=list(COLUMN[:, 0]),
    rows=list(COLUMN),
    halves=COLUMN.chunk(2),
    dataset=Rows(COLUMN[:, 0].numpy()),
    stream=Stream(COLUMN[:, 0].tolist()),
    tensor_dataset=TensorDataset(COLUMN[:, 0], Y),
    loader=batched(COLUMN[:, 0]),
    loader_of_numbers=batched(COLUMN[:, 0].tolist()),
    loader_with_labels=batched(TensorDataset(COLUMN[:, 0], Y)),
)
def test_one_feature(data):
    assert_reads(data, COLUMN)


@pytest.mark.parametrize("wrap", [list, batched, Rows, Stream])
def test_a_pair_of_floats_is_a_row(wrap):
    assert_reads(wrap([tuple(row) for row in X[:, :2].tolist()]), X[:, :2])


@pytest.mark.parametrize("wrap", [Rows, Stream, lambda items: batched(Rows(items))])
def test_a_number_with_a_class_label(wrap):
    data = wrap(pairs(COLUMN[:, 0].tolist(), Y.tolist()))
    with pytest.warns(RuntimeWarning, match=r"read as \(feature, label\); pass key=0"):
        assert_reads(data, COLUMN)
    assert_reads(data, COLUMN, key=0)


def test_a_loader_keeps_the_digits_of_mixed_columns():
    rows = [[1_700_000_001, np.float32(0.5)], [1_700_000_002, np.float32(1.5)]]
    assert read(batched(rows)).tolist() == [[1_700_000_001, 0.5], [1_700_000_002, 1.5]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (list(X), "rows of 3 features or batches of one. Stack"),
        (list(X.numpy()), "rows of 3 features or batches"),
        (pairs(X), "rows of 3 features or batches"),
        (list(COLUMN[:, 0].split(70)), r"the shape \[rows, 1\]"),
        (DataLoader(X, batch_size=None), "with a batch_size"),
        (batched(Y.tolist(), collate_fn=list), "1-D items"),
        (batched(X, collate_fn=list), "64 parts; pass key=0"),
        (batched(Stream(X.tolist())), "could be columns .* pass loader.dataset"),
        ((X, Y), r"pass data\[0\]"),
        ((Y.tolist(), Y.tolist()), r"pass data\[0\]"),
        ((X, X + 1), r"pass data\[0\]"),
        ((COLUMN, COLUMN + 1, COLUMN), r"pass data\[0\]"),
        ((X[:, :1], X[:, 1:2]), r"pass data\[0\]"),
        ((pd.DataFrame(X.numpy()), pd.Series(Y.numpy())), r"pass data\[0\]"),
        ([X, Y], r"pass data\[0\]"),
        ([COLUMN, COLUMN + 1], r"pass data\[0\]"),
        ([COLUMN.numpy(), Y.numpy()], r"pass data\[0\]"),
        ([pd.Series([1, 2])] * 3, "yields series"),
        (Rows([pd.Series([1, 2])]), "yields series"),
        (TensorDataset(*X.T), "3 parts; pass key=0"),
        (batched(TensorDataset(*X.T)), "3 parts; pass key=0"),
        (Rows([list(row) for row in X[:2]]), "3 parts; pass key=0"),
        ({"a": Y, "b": Y}, r"keys \['a', 'b'\]; pass key="),
        (batched([{"x": row} for row in X]), r"keys \['x'\]; pass key="),
        (iter([X]), "one-shot iterator"),
        ([torch.ones(2, 2), torch.ones(2, 3)], "the same features, got 2 and 3"),
        ([[1, 2], [3]], "the same features, got 2 and 1"),
    ],
)
def test_what_could_be_misread_is_refused(data, message):
    source = Source(data)
    with pytest.raises(ValueError, match=message):
        list(source.chunks())


RAGGED = list(COLUMN[:20].split([3, 5, 2, 2, 7, 1]))
EQUAL = list(SEQUENCES[:6])


@pytest.mark.parametrize("collate", [list, tuple])
@pytest.mark.parametrize(
    "samples",
    [
        RAGGED,
        EQUAL,
        [sample.numpy() for sample in RAGGED],
        [sample.tolist() for sample in RAGGED],
        [pd.DataFrame(sample.numpy()) for sample in RAGGED],
        list(COLUMN[:6, 0]),
    ],
    ids=["ragged", "equal", "arrays", "lists", "frames", "scalars"],
)
def test_two_samples_are_not_taken_for_features_and_labels(samples, collate):
    def without_labels(rows):
        return collate(sample for sample, _ in rows)

    forms = [
        DataLoader(samples, batch_size=2, collate_fn=collate),
        DataLoader(Stream(samples), batch_size=2, collate_fn=collate),
        DataLoader(samples[:2], batch_size=64, collate_fn=collate),
        [collate(samples[:2])],
    ]
    if samples is not EQUAL:  # Two samples of two rows each are just what collating would give.
        forms.append(DataLoader(pairs(samples, range(6)), batch_size=2, collate_fn=without_labels))
    for data in forms:
        with pytest.raises(ValueError, match="2 parts; pass key=0"):
            read(data)


@cases(
    dataset=Rows(pairs(X, -X)),
    loader=DataLoader(TensorDataset(X, -X), batch_size=2),
    own_collate=batched(pairs(X, -X), collate_fn=lambda rows: default_collate(rows)),
    ready_batches=DataLoader(pairs(X.split(70), (-X).split(70)), batch_size=None),
)
def test_labels_of_the_features_shape(data):
    assert_reads(data, X)


@cases(
    path="data.csv",
    nothing=None,
    strings=["a", "b"],
    complex_tensor=torch.ones(2, dtype=torch.complex64),
    complex_numbers=[1j, 2j],
    dates=np.array([1, 2], "datetime64[s]"),
    sparse=X.to_sparse(),
)
def test_what_is_not_real_numbers_is_refused(data):
    with pytest.raises(TypeError, match="data must"):
        read(data)


def test_a_key_picks_from_each_batch_or_row():
    records = [{"y": label, "x": row} for row, label in pairs(X)]
    listed = [{"x": row} for row in X.tolist()]
    for data in (batched(records), Rows(records), Stream(records), batched(listed), listed):
        assert_reads(data, X, key="x")
    assert_reads({"x": X, "y": Y}, X, key="x")
    for data in (TensorDataset(Y, X), batched(TensorDataset(Y, X)), Rows(pairs(Y, X)), [(Y, X)]):
        assert_reads(data, X, key=1)
        assert_reads(data, X, key=-1)
    assert_reads(batched(TensorDataset(Y, X)), Y[:, None], key=0)


@pytest.mark.parametrize(
    ("data", "key", "message"),
    [
        ([{"x": X}], "z", r"the keys \['x'\]"),
        ([(X, Y)], 2, "of 2 parts"),
        ([(X, Y)], "x", "the position"),
        (X, 0, "leave key out"),
        (X.split(70), 0, "leave key out"),
    ],
)
def test_a_key_that_picks_nothing(data, key, message):
    with pytest.raises(ValueError, match=message):
        read(data, key=key)


@pytest.mark.parametrize("dim", [1, -2])
def test_dim_counts_as_in_a_batch(dim):
    x = SEQUENCES.mT
    for data in (x, x.numpy(), x.tolist(), Rows(x), Stream(x), batched(x), x.split(9)):
        assert_reads(data, X, dim=dim)


def test_a_dim_that_holds_no_features():
    with pytest.raises(ValueError, match=r"dim is 2, but the data has shape \[1100, 3\]"):
        read(X, dim=2)
    with pytest.raises(ValueError, match="dim is 0, which runs over the rows"):
        read(Rows(X), dim=0)


def test_missing_values_are_nan():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    for data in (masked, [masked[:1], masked[1:]], Rows(masked), [[1, None], [3, 4]]):
        assert_reads(data, torch.tensor([[1, math.nan], [3, 4]]))
    assert next(Source(masked).chunks()).dtypes == (torch.int64,)
    assert masked.data[0, 1] == 2


@cases(tensor=X[:0], no_features=X[:, :0], list=[], dataset=Rows([]), frame=pd.DataFrame())
def test_empty_data_has_no_chunks(data):
    assert list(Source(data).chunks()) == []


@pytest.mark.parametrize("shape", [(3_000_000,), (3, 1_100_000), (2, 600_000, 3), (900, 900, 3)])
def test_chunks_are_small_views(shape):
    x = torch.randint(100, shape, dtype=torch.int8)
    for data in (x, x.numpy()):
        parts = [chunk.rows for chunk in Source(data).chunks()]
        assert all(part.numel() <= 2**20 or len(part) == 1 for part in parts)
        assert parts[0].data_ptr() == x.data_ptr()
        assert torch.equal(torch.cat(parts).flatten(), x.flatten())


def test_column_blocks():
    x = torch.rand(4, 7, 5)
    for data in (x, x.numpy()):
        blocks = [block.chunks() for block in Source(data, dim=1).column_blocks(3)]
        parts = [next(chunks).rows for chunks in blocks]
        assert [part.shape[1] for part in parts] == [3, 3, 1]
        assert torch.equal(torch.cat(parts, 1), x.mT.reshape(20, 7))
    assert len(Source(Y).column_blocks(3)) == 1
    source = Source([x])
    assert source.column_blocks(3) == [source]


def test_a_memory_map_is_not_copied_whole(tmp_path):
    code = """
        import numpy as np
        from torch_ops._power.data import Source

        written = np.lib.format.open_memmap("x.npy", "w+", np.float32, (8, 2, 2_500_000))
        written[:] = 1
        x = np.load("x.npy", "r")
        x.sum()  # The peak so far is now what is in use.
        before = peak()
        for source in Source(x.reshape(16, -1).T), Source(x[::-1], dim=1):
            assert sum(chunk.rows.numel() for chunk in source.chunks()) == x.size
        print(peak() - before)
    """
    assert megabytes_printed_by(code, cwd=tmp_path) < 40  # of 160 MB


def test_no_optional_library_is_imported():
    code = """
        import sys, torch, torch_ops
        from torch_ops._power.data import Source

        list(Source([torch.ones(2, 2)]).chunks())
        libraries = {"matplotlib", "narwhals", "pandas", "polars", "pyarrow", "sklearn"}
        print(sorted(libraries & set(sys.modules)))
    """
    assert run_python(code).strip() == "[]"
