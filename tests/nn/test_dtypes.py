"""A layer's state describes raw data, so no cast may round it to 16 bits."""

import copy
import io

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from torch_ops.nn import BoxCox, YeoJohnson

pytestmark = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
sixteen_bits = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

PRICES = tensor([60e3, 85e3, 120e3, 190e3, 340e3, 900e3])
YEARS = tensor([2015.0, 2017, 2018, 2020, 2021, 2024])
TABLE = torch.stack([PRICES, YEARS], 1)
TIMESTAMPS = 1.7e9 + tensor([0, 5, 11, 20, 33, 50], dtype=torch.float64)


@sixteen_bits
def test_a_cast_changes_the_output_and_not_the_state(kind, dtype):
    layer = kind(2).fit(TABLE)
    expected, state = layer(TABLE), copy.deepcopy(layer.state_dict())
    assert expected[[0, -1], 0].tolist() == pytest.approx([-1.42, 1.56], abs=0.01)
    assert_close(layer.to(dtype)(TABLE), expected.to(dtype), rtol=0, atol=0)
    assert_close(layer.state_dict(), state, rtol=0, atol=0)
    assert layer.cpu().to("cpu")(TABLE).dtype == dtype
    assert_close(layer.float()(TABLE), expected, rtol=0, atol=0)
    assert layer.to(dtype).double()(TABLE.double()).dtype == layer.std.dtype == torch.float64


@sixteen_bits
def test_a_layer_that_is_built_in_16_bits(kind, dtype):
    expected, layers = kind(2).fit(TABLE)(TABLE).to(dtype), [kind(2, dtype=dtype)]
    try:
        torch.set_default_dtype(dtype)
        layers.append(kind(2).fit(TABLE))
    finally:
        torch.set_default_dtype(torch.float32)
    for layer in layers:
        assert_close(layer.fit(TABLE)(TABLE), expected)
        assert {t.dtype for t in layer.state_dict().values()} == {torch.float32}


@sixteen_bits
def test_the_inverse_is_float32_under_autocast(kind, dtype):
    layer = kind(1).fit(PRICES)
    with torch.autocast("cpu", dtype):
        y = torch.nn.functional.linear(layer(PRICES[:, None]), torch.ones(1, 1))
        results = layer.inverse(y), layer.inverse_mean(y, torch.full_like(y, 1e-3))
    assert y.dtype == dtype
    assert_close(results, (PRICES[:, None],) * 2, rtol=0.02, atol=0)


def test_narrowing_keeps_the_outputs_of_timestamps(kind):
    wide, loaded = kind(1, dtype=torch.float64).fit(TIMESTAMPS), kind(1)
    expected = wide(TIMESTAMPS)
    assert expected[[0, -1]].tolist() == pytest.approx([-1.15, 1.75], abs=0.25)
    loaded.load_state_dict(wide.state_dict())
    for layer in (loaded, wide.float()):
        assert layer.std.dtype == torch.float32
        assert_close(layer(TIMESTAMPS), expected, rtol=0, atol=1e-3)


def test_narrowing_names_a_column_that_float32_cannot_hold(kind):
    x = TABLE.double() * tensor([1, 1e60], dtype=torch.float64)
    wide = kind(2, dtype=torch.float64).fit(x)
    expected = wide(x)
    for narrow in (wide.float, lambda: kind(2).load_state_dict(wide.state_dict())):
        with pytest.raises(RuntimeError, match="column 1 needs float64"):
            narrow()
    assert torch.equal(wide(x), expected)


def test_buffers_that_a_tool_has_cast_are_refused(kind):
    layer = kind(2).fit(TABLE)
    layer(TABLE)
    for buffer in layer.buffers():
        buffer.data = buffer.bfloat16()
    with pytest.raises(RuntimeError, match="Exempt the layer"):
        layer(TABLE)


def test_input_that_is_too_coarse_is_reported_once(kind):
    layer = kind(2).fit(TABLE)
    with pytest.warns(UserWarning, match="column 1 needs more digits .* wider dtype") as caught:
        for _ in range(2):
            layer(TABLE.bfloat16())
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_input_that_is_fine_enough_is_not_reported(kind):
    layer = kind(1).fit(PRICES)
    assert_close(layer(PRICES.bfloat16()).float(), layer(PRICES), rtol=0, atol=0.02)


def test_a_bfloat16_model_trains_on_raw_data_and_reloads_in_float32(kind):
    def new_model():
        return torch.nn.Sequential(kind(3), torch.nn.Linear(3, 1))

    z = torch.randn(2000, 3)
    x = torch.stack([2e5 * z[:, 0].exp(), -73.97 + 0.04 * z[:, 1], 5e4 + 2e4 * z[:, 2]], 1)
    model = new_model()
    model[0].fit(x)
    optimizer = torch.optim.SGD(model.bfloat16().parameters(), 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        loss = (model(x).float() - z.mean(1, keepdim=True)).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.01
    file, reloaded = io.BytesIO(), new_model()
    torch.save(model.state_dict(), file)
    file.seek(0)
    reloaded.load_state_dict(torch.load(file))
    assert torch.equal(reloaded[0](x).bfloat16(), model[0](x))


def test_a_state_that_was_cast_by_hand_is_widened_and_reported(kind):
    state = {name: t.bfloat16() for name, t in kind(1).fit(PRICES).state_dict().items()}
    layer = kind(1)
    with pytest.warns(UserWarning, match="has rounded the fit"):
        layer.load_state_dict(state, assign=True)
    assert_close(layer.state_dict(), {name: t.float() for name, t in state.items()})
