"""A layer takes frames and arrays, and picks columns by name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from torch_ops.nn import BoxCox, YeoJohnson

COLUMNS = {"price": [60e3, 85e3, 120e3, 900e3], "city": list("abab"), "rooms": [1, 2, 2, 7]}
X = torch.tensor([COLUMNS["price"], COLUMNS["rooms"]]).T
NAMES = ["price", "rooms"]

each_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


@each_library
def test_columns_are_picked_by_name(frame):
    expected = YeoJohnson(2).fit(X)(X)
    given = YeoJohnson(2, feature_names=NAMES).fit(frame(COLUMNS))
    learned = YeoJohnson(2).fit(frame({name: COLUMNS[name] for name in NAMES}))
    shuffled = frame(dict(reversed(COLUMNS.items())))
    for layer in (given, learned, pickle.loads(pickle.dumps(learned))):
        assert layer.feature_names == NAMES
        assert_close(layer(shuffled), expected)
        assert_close(layer(shuffled, index=[1]), expected[:, 1:])
        assert all(isinstance(entry, torch.Tensor) for entry in layer.state_dict().values())
        with pytest.raises(ValueError, match="rooms"):
            layer(frame({"price": [1.0]}))


def test_a_second_fit_replaces_names_that_the_first_one_set():
    layer = BoxCox(2).fit(pd.DataFrame(X.numpy(), columns=NAMES))
    assert layer.fit(pd.DataFrame(X.numpy(), columns=["a", "b"])).feature_names == ["a", "b"]


def test_the_result_has_the_layers_output_dtype():
    layer = BoxCox(2).fit(X)
    expected = layer(X)
    for data in (X.double().numpy(), X.long().numpy(), pd.DataFrame(X.numpy())):
        assert_close(layer.float()(data), expected)
        assert_close(layer.bfloat16()(data), expected.bfloat16())


@each_library
def test_timestamps_beside_a_float32_column_keep_their_digits(frame):
    data = frame({"t": 1_700_000_000 + np.arange(300), "x": np.arange(300, dtype=np.float32)})
    assert_close(YeoJohnson(2).fit(data)(data).std(0, correction=0), torch.ones(2))


def test_key_picks_from_each_batch():
    expected = BoxCox(2).fit(X).state_dict()
    for key, rows in (("x", [{"x": row, "y": 0} for row in X]), (1, [(0, row) for row in X])):
        layer = BoxCox(2).fit(DataLoader(rows, batch_size=3), key=key)
        assert_close(layer.state_dict(), expected)


@pytest.mark.parametrize("names", ["ab", ["a"], ["a", "a"], ["a", 1]])
def test_bad_names(names):
    with pytest.raises(ValueError, match="2 distinct strings"):
        BoxCox(2, feature_names=names)
