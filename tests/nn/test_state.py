"""Loading, fitting and training a layer's state."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
import torch
from helpers import ROOT
from torch import tensor
from torch.nn.utils import parametrize, prune, skip_init
from torch.testing import assert_close

from torch_ops.nn import BoxCox, YeoJohnson

both_layers = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
OTHER = {BoxCox: YeoJohnson, YeoJohnson: BoxCox}


@both_layers
def test_the_other_kinds_state_is_refused(kind):
    state = OTHER[kind](1).fit(tensor([-30.0, -4, -1, 0, 2, 9])).state_dict()
    with pytest.raises(RuntimeError, match=f"{kind.__name__} cannot .* a {OTHER[kind].__name__}"):
        kind(1).load_state_dict(state)


def test_the_other_kinds_state_of_version_2_is_refused():
    folder = ROOT / "tests" / "stored" / "v2"
    states = torch.load(folder / "states.pt")
    for name, layer in torch.load(folder / "layers.pt", weights_only=False).items():
        with pytest.raises(RuntimeError, match="cannot load the state of"):
            OTHER[type(layer)](layer.num_features).load_state_dict(states[name])


@both_layers
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_partial_load_changes_only_what_it_holds(kind, version):
    layer = kind(2).fit(torch.rand(50, 2))
    expected = copy.deepcopy(layer.state_dict())
    layer.load_state_dict({"version": tensor(version)}, strict=False)
    assert_close(layer.state_dict(), expected, rtol=0, atol=0)
    layer.load_state_dict({"lambda1": torch.zeros(2)}, strict=False)
    assert_close(layer.state_dict(), expected | {"lambda1": torch.zeros(2)}, rtol=0, atol=0)


@both_layers
def test_a_fit_sets_every_entry(kind):
    x, layer = torch.rand(50, 4), skip_init(kind, 4)
    for entry in layer.state_dict().values():
        entry.fill_(math.nan)
    assert_close(layer.fit(x).state_dict(), kind(4).fit(x).state_dict(), rtol=0, atol=0)


@both_layers
def test_a_layer_that_cannot_take_a_fit_refuses(kind):
    parametrized, pruned = kind(2), kind(2)
    parametrize.register_parametrization(parametrized, "lambda1", torch.nn.Sigmoid())
    prune.identity(pruned, "lambda1")
    cases = (parametrized, "parametrized"), (pruned, "pruned"), (kind(2, device="meta"), "to_empty")
    for layer, cause in cases:
        with pytest.raises(RuntimeError, match=cause):
            layer.fit(torch.rand(9, 2))


@both_layers
def test_a_change_of_the_state_is_seen_however_it_is_made(kind):
    x = torch.rand(9, 2)
    layer = kind(2).fit(x)
    before = layer(x)
    layer.std.numpy()[1] *= 2
    assert_close(layer(x), before / tensor([1, 2]))


@both_layers
def test_another_default_device(kind):
    x = torch.rand(9, 2)
    layer = kind(2).fit(x)
    expected = layer(x)
    with torch.device("meta"):
        assert_close(layer.fit(x)(x[:, :1], [0]), expected[:, :1])


@both_layers
def test_a_traced_model_can_be_pickled(kind):
    x = torch.rand(9, 2)
    model = torch.nn.Sequential(kind(2).fit(x), torch.nn.Linear(2, 1))
    stored = pickle.dumps([torch.fx.symbolic_trace(model), model, model[0].as_transform().inv])
    assert_close(pickle.loads(stored)[0](x), model(x))
    assert not re.search(rb"torch_ops(\.\w+)*\._", stored)


@both_layers
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
@pytest.mark.parametrize(("center", "spread"), [(5e4, 2e4), (0, 1e6), (-3e8, 2e8), (0, 1)])
def test_training_is_stable_on_a_large_column_with_both_signs(kind, optimizer, center, spread):
    z = torch.randn(2000, 1)
    x = center + spread * z
    model = torch.nn.Sequential(kind(1).fit(x), torch.nn.Linear(1, 1))
    optimizer = optimizer(model.parameters(), 0.01)
    for _ in range(400):
        optimizer.zero_grad()
        loss = (model(x) - z).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.01


def test_only_a_sensitive_lambda_is_damped():
    z = torch.randn(2000, dtype=torch.float64)
    x = torch.stack([z.exp(), 5e4 + 2e4 * z], 1)
    layer = YeoJohnson(2, dtype=torch.float64).fit(x)
    (gradient,) = torch.autograd.grad(layer(x).sum(), layer.lambda1)
    with torch.no_grad():
        before = layer(x)
        layer.lambda1 += 1e-7
        difference = (layer(x) - before).sum(0) / 1e-7
    assert_close(gradient, difference * layer.damping, rtol=1e-4, atol=0)
    assert layer.damping[0] == 1 and layer.damping[1] < 0.1


def mostly(value, count, rest):
    return torch.cat([torch.full((count,), float(value)), rest])


@both_layers
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "make",
    [
        lambda: mostly(-1, 4850, torch.linspace(5, 750, 150)),
        lambda: mostly(-1, 1960, torch.ones(40)),
        lambda: mostly(0, 100, -73.97 + 0.04 * torch.randn(4900)),
        lambda: mostly(0, 2674, torch.linspace(40, 576, 256)),
        lambda: mostly(-1, 1, (2021 - torch.randn(568).exp()).round()),
        lambda: mostly(-999, 100, torch.randn(1900).exp()),
    ],
)
def test_the_fit_keeps_values_apart(kind, sign, make):
    x = sign * make()
    layer = kind(1).fit(x)
    base = x - layer.offset + layer.lambda2 * layer.scale if kind is BoxCox else 1 + x.abs()
    assert ((layer.inverse(layer(x)) - x).abs() <= 0.01 * base).all()
    assert len(layer(x).unique()) > 0.9 * len(x.unique())


def test_a_limited_lambda_does_not_jump():
    for seed in range(12):
        x = np.random.default_rng(seed).normal(230, 5, 5000)
        x[:5] = 0
        layer = YeoJohnson(1, dtype=torch.float64).fit(x)
        assert layer.lambda1.item() == pytest.approx(6, abs=0.25)
        assert_close(1 + layer.inverse(layer(x)), 1 + tensor(x), rtol=0.02, atol=0)


@both_layers
def test_mostly_zero_amounts_do_not_turn_into_a_flag(kind):
    x = mostly(0, 2674, torch.linspace(40, 576, 256))
    least, greatest = kind(1).fit(x)(tensor([40.0, 576]))
    assert greatest - least > 0.02


@both_layers
def test_the_repr_shows_fitted_lambdas(kind):
    assert "lambda1" not in repr(kind(2))
    assert "lambda1=[0.5, 0.5]" in repr(kind(2).fit(torch.rand(9, 2), bounds=(0.5, 0.5)))
    assert repr(kind(300).fit(torch.rand(9, 300))).count(",") < 12
