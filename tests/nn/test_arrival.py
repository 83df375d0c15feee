"""However a state reaches a layer, it is checked, migrated and narrowed."""

import copy
import math
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import ROOT
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from torch_ops.nn import BoxCox, YeoJohnson

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
both_layers = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])


def by_checkpoint(build, state, folder):
    dcp.save({"layer": state}, checkpoint_id=folder)
    layer = build()
    dcp.load({"layer": layer.state_dict()}, checkpoint_id=folder)
    return layer


def by_checkpoint_and_load(build, state, folder):
    dcp.save(state, checkpoint_id=folder)
    layer = build()
    layer.fit(torch.rand(9, layer.num_features))
    dcp.load(target := layer.state_dict(), checkpoint_id=folder)
    layer.load_state_dict(target)
    return layer


def as_from_pretrained(build, state, _):
    """The steps of Hugging Face's loader. tests/slow/test_trainers.py runs the real one."""
    with torch.device("meta"):
        layer = build()
    for name, empty in layer.state_dict().items():
        tensor = state.get(name, torch.full(empty.shape, math.nan)).to(empty.dtype, copy=True)
        tensor = torch.nn.Parameter(tensor) if name == "lambda1" else tensor
        tensor._is_hf_initialized = name in state
        setattr(layer, name, tensor)
    layer._is_hf_initialized = True
    return layer


each_way = pytest.mark.parametrize(
    "load", [by_checkpoint, by_checkpoint_and_load, as_from_pretrained]
)

FIRST_USES = {
    "call": lambda layer, x: layer,
    "export": lambda layer, x: torch.export.export(layer, (x,)).module(),
    "make_fx": lambda layer, x: make_fx(layer)(x),
    "fx": lambda layer, x: torch.fx.symbolic_trace(layer),
    "vmap": lambda layer, x: torch.vmap(layer),
}
if hasattr(torch.jit, "trace"):  # torch 2.16 has dropped it
    FIRST_USES["jit"] = torch.jit.trace


@each_way
@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
@pytest.mark.filterwarnings("ignore")
def test_an_earlier_version_is_migrated_before_any_first_use(load, version, tmp_path):
    folder = ROOT / "tests" / "stored" / version
    states, outputs = torch.load(folder / "states.pt"), torch.load(folder / "outputs.pt")
    layers = torch.load(folder / "layers.pt", weights_only=False)
    for (name, old), use in zip(list(layers.items()) * 6, FIRST_USES.values(), strict=False):
        layer = load(lambda old=old: type(old)(old.num_features), states[name], tmp_path)
        result = use(layer, outputs["x"])(outputs["x"])
        assert_close(result, outputs[name][0], rtol=1e-5, atol=1e-6)
        assert layer.version == 4


@each_way
@both_layers
def test_a_float64_state_is_narrowed_or_refused(load, kind, tmp_path):
    x = 1.7e9 + 1000 * torch.rand(200, dtype=torch.float64)
    wide = kind(1, dtype=torch.float64).fit(x)
    layer = load(lambda: kind(1), wide.state_dict(), tmp_path)
    assert_close(layer(x), wide(x), rtol=0, atol=1e-3)
    assert {tensor.dtype for tensor in layer.state_dict().values()} == {torch.float32}
    for size in (1e60, 1e-60)[: 2 if kind is BoxCox else 1]:
        with pytest.raises(RuntimeError, match="column 0 needs float64"):
            load(lambda: kind(1), wide.fit(x * size).state_dict(), tmp_path)(x)


@each_way
def test_the_other_kind_is_refused(load, tmp_path):
    x = torch.rand(9, 2)
    with pytest.raises(RuntimeError, match="cannot load the state of a BoxCox"):
        load(lambda: YeoJohnson(2), BoxCox(2).fit(x).state_dict(), tmp_path)(x)


def test_a_checkpoint_that_lacks_part_of_a_fit_is_refused(tmp_path):
    state = BoxCox(2).state_dict()
    del state["std"]
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        by_checkpoint(lambda: BoxCox(2), state, tmp_path)


def test_a_load_of_the_wrong_shape_leaves_the_layer_as_it_was(tmp_path):
    layer = BoxCox(2).fit(torch.rand(9, 2))
    expected = copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        layer.load_state_dict(YeoJohnson(3).state_dict())
    earlier, *_ = torch.load(ROOT / "tests" / "stored" / "v3" / "states.pt").values()
    with pytest.raises(dcp.CheckpointException, match="Size mismatch"):
        by_checkpoint(lambda: layer, earlier, tmp_path)
    assert_close(layer.state_dict(), expected, rtol=0, atol=0)


def test_a_cast_keeps_the_fit_while_lambda_is_offloaded():
    x = torch.rand(9, 2, dtype=torch.float64)
    layer = YeoJohnson(2).fit(x)
    expected, lambda1 = layer(x), layer.lambda1
    layer.lambda1 = torch.nn.Parameter(lambda1.to("meta"))
    layer.double().lambda1 = lambda1
    assert_close(layer(x), expected)


def test_a_layer_that_the_checkpoint_lacks_is_unfitted():
    x, emptied = torch.rand(9, 2), YeoJohnson(2, device="meta").to_empty(device="cpu")
    emptied.load_state_dict({}, strict=False)
    half_emptied = YeoJohnson(2)
    half_emptied.lambda1 = torch.nn.Parameter(torch.empty(2, device="meta"))
    half_emptied.to_empty(device="cpu")
    for layer in (emptied, half_emptied, as_from_pretrained(lambda: YeoJohnson(2), {}, None)):
        with pytest.warns(UserWarning, match="has not been fitted"):
            assert_close(layer(x), x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_unfitted_layer_warns_when_it_is_exported(strict, recwarn):
    if strict and torch.__version__ < "2.13":
        pytest.skip("Dynamo cannot pass a module to a check")
    model, x = torch.nn.Sequential(BoxCox(2)), torch.rand(9, 2)
    with pytest.warns(UserWarning, match="has not been fitted"):
        torch.export.export(model, (x,), strict=strict)
    model[0].fit(x)
    torch.export.export(model, (x,), strict=strict)
    assert not [warning for warning in recwarn if "fitted" in str(warning.message)]


def test_the_first_call_after_a_load_may_be_fake():
    x, layer = torch.rand(9, 2), BoxCox(2)
    layer.load_state_dict(BoxCox(2).fit(x).state_dict())
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert layer(torch.empty(5, 2)).shape == (5, 2)
    assert_close(layer(x), BoxCox(2).fit(x)(x))


def test_a_pickle_of_a_later_version_is_refused():
    x = torch.rand(9, 2)
    layer = BoxCox(2).fit(x)
    layer.version += 1
    with pytest.raises(RuntimeError, match="upgrade torch_ops"):
        pickle.loads(pickle.dumps(layer))(x)


def test_a_cast_leaves_a_state_dict_alone():
    layer = BoxCox(1, dtype=torch.float64).fit(1.7e9 + 1000 * torch.rand(50, dtype=torch.float64))
    state = layer.state_dict()
    expected = copy.deepcopy(state)
    layer.float()
    assert_close(state, expected, rtol=0, atol=0)


@pytest.mark.parametrize("saved", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("built", [torch.float32, torch.bfloat16], ids=str)
def test_with_assign_the_output_follows_the_rest_of_the_model(saved, built):
    x = torch.rand(9, 2)
    source, target = (torch.nn.Sequential(BoxCox(2), torch.nn.Linear(2, 1)) for _ in range(2))
    source[0].fit(x)
    target.to("meta", built).load_state_dict(source.to(saved).state_dict(), assign=True)
    assert_close(target(x), source(x), rtol=0, atol=0)
