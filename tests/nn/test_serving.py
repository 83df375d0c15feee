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
from torch_ops.sklearn import PowerTransformer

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


@each_library
def test_a_layer_without_names_refuses_a_frame_that_has_some(frame):
    area, age = [40, 55, 80, 130, 260], [1, 30, 8, 2, 75]
    homes, swapped = frame({"area": area, "age": age}), frame({"age": age, "area": area})
    fitted = YeoJohnson(2).fit(homes)
    rebuilt, named = YeoJohnson(2), YeoJohnson(2, feature_names=["area", "age"])
    for layer in (rebuilt, named):
        layer.load_state_dict(dict(fitted.state_dict()))  # As in safetensors, there is no metadata.
    for call in (rebuilt, rebuilt.inverse):
        for data in (swapped, pd.Series({"age": 1, "area": 40})):
            with pytest.raises(ValueError, match=r"feature_names=.*frame\.to_numpy\(\)"):
                call(data)
    expected = fitted(torch.tensor([area, age]).T)
    assert_close(named(swapped), expected)
    assert_close(rebuilt(np.array([area, age]).T), expected)
    # A single feature has no order to get wrong.
    assert_close(rebuilt(frame({"age": age}), index=[1]), expected[:, 1:])
    assert_close(YeoJohnson(1).fit(np.array(age))(frame({"age": age})), expected[:, 1:])


@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [("rooms", "sum"), ("price", "sum")]])
def test_a_layer_with_names_never_reads_by_position(labels):
    layer = YeoJohnson(2, feature_names=NAMES).fit(X)
    frame = pd.DataFrame(X.flip(1).numpy(), columns=pd.Index(labels))
    for call, data in ((layer, frame), (layer, frame.iloc[0]), (layer.fit, frame)):
        with pytest.raises(ValueError, match="no column 'price', 'rooms'"):
            call(data)


odd_labels = [[2019, 2020, 2021], [2, 0, 1], [("a", 1), ("a", 2), ("b", 1)]]


@pytest.mark.parametrize("labels", [["a", "b", 2020], *odd_labels])
def test_labels_that_are_not_strings_are_matched(labels):
    x = torch.rand(20, 3).exp() * torch.tensor([1, 10, 100])
    frame = pd.DataFrame(x.numpy(), columns=pd.Index(labels))
    swapped, expected = frame.iloc[:, [1, 0, 2]], YeoJohnson(3).fit(x)(x)
    fitted = YeoJohnson(3).fit(frame)
    refitted = YeoJohnson(3, feature_names=fitted.feature_names).fit(swapped)
    for layer in (fitted, refitted):
        assert_close(layer(swapped), expected)
        assert_close(layer(swapped.iloc[0]), expected[0])
    with pytest.raises(ValueError, match="the same columns, in the same order"):
        fitted.fit([frame, swapped])


@pytest.mark.parametrize("labels", [[0, 1, 2], *odd_labels])
def test_the_transformer_refuses_labels_in_another_order(labels):
    x = torch.rand(20, 3, dtype=torch.float64).numpy()
    frame = pd.DataFrame(x, columns=pd.Index(labels))
    transformer = PowerTransformer().set_output(transform="pandas").fit(frame)
    assert_close(transformer.inverse_transform(transformer.transform(frame)), x)
    for call in (transformer.transform, transformer.inverse_transform):
        with pytest.raises(ValueError, match=r"but the fit had .* X\.to_numpy\(\)"):
            call(frame.iloc[:, [1, 0, 2]])
    predictions = transformer.transform(frame).set_axis(["p", "q", "r"], axis=1)
    assert_close(transformer.inverse_transform(predictions), x)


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


def test_a_state_dict_carries_the_names(tmp_path):
    fitted = torch.nn.Sequential(YeoJohnson(2, feature_names=NAMES).fit(X))
    torch.save(fitted.state_dict(), tmp_path / "state.pt")
    state, frame = torch.load(tmp_path / "state.pt"), pd.DataFrame(COLUMNS)
    nameless, swapped, renamed = (
        torch.nn.Sequential(YeoJohnson(2, feature_names=names))
        for names in (None, NAMES[::-1], ["cost", "size"])
    )
    nameless.load_state_dict(state)
    assert_close(nameless(frame), fitted(X))
    with pytest.raises(RuntimeError, match="build the layer with the state's order"):
        swapped.load_state_dict(state)
    assert_close(swapped[0].state_dict(), YeoJohnson(2).state_dict())
    renamed.load_state_dict(state)
    assert renamed[0].feature_names == ["cost", "size"]


def test_a_mapping_of_numbers_is_one_row():
    layer = YeoJohnson(2, feature_names=NAMES, nan=0).fit(X)
    for number in (float, int, np.float32, torch.tensor):
        assert_close(layer({"id": "x", "rooms": number(2), "price": 85e3}), layer(X)[1:2])
    assert_close(layer({"price": None, "rooms": 2}), layer(torch.tensor([[torch.nan, 2]])))
    assert_close(layer({"rooms": 2}, index=[1]), layer(X)[1:2, 1:])
    assert_close(layer.inverse({"price": 0, "rooms": 0}), layer.inverse(torch.zeros(1, 2)))


@pytest.mark.parametrize("column", [list, np.array, torch.tensor, pd.Series, pl.Series, pa.array])
def test_a_mapping_of_columns_is_a_table(column):
    columns = {"t": [1_700_000_000 + i for i in range(9)], "x": [i / 4 for i in range(9)]}
    frame, mapping = pd.DataFrame(columns), {name: column(v) for name, v in columns.items()}
    layer = YeoJohnson(2, feature_names=["x", "t"])
    assert_close(layer.fit(mapping)(mapping), layer.fit(frame)(frame))


def test_a_mapping_of_tensors_compiles_and_has_gradients(compiler):
    layer = YeoJohnson(2, feature_names=NAMES).fit(X)
    x = X.clone().requires_grad_()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    results = [call(dict(zip(NAMES, x.T, strict=True))) for call in (layer, compiled)]
    grads = [torch.autograd.grad(y.sum(), x)[0] for y in (*results, layer(x))]
    assert_close(grads[:2], grads[2:] * 2)


def test_bad_mappings():
    layer = YeoJohnson(2, feature_names=NAMES).fit(X)
    for error, message, mapping in (
        (ValueError, "no key 'rooms'", {"price": 1}),
        (ValueError, "'rooms' has shape .2.", {"price": 1, "rooms": [1, 2]}),
        (ValueError, "of one length", {"price": [1], "rooms": [1, 2]}),
        (TypeError, "'rooms' is not numeric", {"price": 1, "rooms": "2"}),
    ):
        with pytest.raises(error, match=message):
            layer(mapping)
    with pytest.raises(ValueError, match="build the layer with feature_names"):
        YeoJohnson(1)({"price": 1})
