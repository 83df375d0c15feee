"""A state is checked, migrated and narrowed when it is loaded. Otherwise a call refuses it."""

import copy
import math
import pickle
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import ROOT
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import torch_ops
from torch_ops.nn import BoxCox, YeoJohnson

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
both_layers = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])


def partial_planner():
    return dcp.DefaultLoadPlanner(allow_partial_load=True)


def old_state():
    folder = ROOT / "tests" / "stored" / "v3"
    outputs = torch.load(folder / "outputs.pt")
    return torch.load(folder / "states.pt")["signed"], outputs["x"], outputs["signed"][0]


def by_checkpoint(build, state, folder):
    dcp.save({"layer": state}, checkpoint_id=folder)
    layer = build()
    dcp.load({"layer": layer.state_dict()}, checkpoint_id=folder, planner=partial_planner())
    return layer


def by_checkpoint_and_load(build, state, folder):
    dcp.save(state, checkpoint_id=folder)
    layer = build()
    layer.fit(torch.rand(9, layer.num_features))
    dcp.load(target := layer.state_dict(), checkpoint_id=folder, planner=partial_planner())
    layer.load_state_dict(target)
    return layer


def as_from_pretrained(build, state, _, offloaded=()):
    """The steps of Hugging Face's loader. tests/slow/test_trainers.py runs the real one."""
    with torch.device("meta"):
        layer = build()
    for name, empty in layer.state_dict().items():
        tensor = state.get(name, torch.full(empty.shape, math.nan)).to(empty.dtype, copy=True)
        tensor = torch.nn.Parameter(tensor) if name == "lambda1" else tensor
        tensor._is_hf_initialized = name in state
        if name in offloaded:
            continue
        setattr(layer, name, tensor)
    layer._is_hf_initialized = True
    return layer


each_way = pytest.mark.parametrize("load", [by_checkpoint_and_load, as_from_pretrained])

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


def unloaded_layers(folder):
    """Layers into whose tensors a tool has written a state that needs loading, with their data."""
    old, x, expected = old_state()
    yield by_checkpoint(lambda: YeoJohnson(5).fit(x), old, folder), x, expected
    x = 1.7e9 + 1000 * torch.rand(200, 1, dtype=torch.float64)
    wide = YeoJohnson(1, dtype=torch.float64).fit(x)
    yield by_checkpoint(lambda: YeoJohnson(1), wide.state_dict(), folder), x, wide(x)


def in_onnx(layer, x):
    table = torch_ops.onnx.translation_table()
    program = torch.onnx.export(layer.eval(), (x,), custom_translation_table=table, verbose=False)
    return lambda x: program(x)[0]


USES = FIRST_USES | {
    "compile": lambda layer, x: torch.compile(layer, fullgraph=True),
    "lowered": lambda layer, x: (
        torch.export.export(layer, (x,)).run_decompositions(torch_ops.decomposition_table())
    ).module(),
    "onnx": in_onnx,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.filterwarnings("ignore")
def test_a_state_that_was_never_loaded_is_refused_until_it_is(use, tmp_path, compiler):
    for layer, x, expected in unloaded_layers(tmp_path):
        before = copy.deepcopy(layer.state_dict())
        # The cure is the name of the node that fails, which an older ONNX Runtime leaves out.
        with pytest.raises(Exception, match=r"load_state_dict|INVALID_ARGUMENT : indices element"):
            USES[use](layer, x)(x)
        assert_close(layer.state_dict(), before, rtol=0, atol=0)
        layer.load_state_dict(layer.state_dict())
        assert_close(USES[use](layer, x)(x), expected, rtol=1e-5, atol=1e-3)


def test_every_method_refuses_such_a_state(tmp_path):
    other = by_checkpoint(lambda: YeoJohnson(2), BoxCox(2).state_dict(), tmp_path)
    for layer, x, *_ in (*unloaded_layers(tmp_path), (other, torch.ones(1, 2))):
        transform = layer.as_transform()
        calls = layer.inverse, transform.inv, partial(layer.inverse_mean, scale=1.0)
        for call in (*calls, partial(transform.log_abs_det_jacobian, y=x)):
            with pytest.raises(RuntimeError, match="load_state_dict"):
                call(x)


def test_a_functional_call_leaves_an_old_state_alone():
    (old, x, expected), layer = old_state(), YeoJohnson(5)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="load_state_dict"):
            torch.func.functional_call(layer, old, x)
    assert_close(old, old_state()[0], rtol=0, atol=0)
    layer.load_state_dict(old)
    assert_close(layer(x), expected)


def test_a_checkpoint_that_fails_to_load_leaves_the_fit(tmp_path):
    (old, x, _), layer = old_state(), YeoJohnson(5).fit(torch.rand(9, 5))
    expected = layer(x)
    dcp.save(old, checkpoint_id=tmp_path)
    next(tmp_path.glob("*.distcp")).unlink()
    with pytest.raises(dcp.CheckpointException):
        dcp.load(layer.state_dict(), checkpoint_id=tmp_path, planner=partial_planner())
    assert torch.equal(layer(x), expected)


def test_what_from_pretrained_freezes_or_offloads():
    x = torch.rand(9, 2)
    fitted = YeoJohnson(2).fit(x)
    build, state = partial(YeoJohnson, 2, learnable=False), fitted.state_dict()
    assert not as_from_pretrained(build, state, None)(x).requires_grad
    layer = as_from_pretrained(build, state, None, offloaded=["lambda1"])
    layer.lambda1 = fitted.lambda1
    assert_close(layer(x), fitted(x))


def test_a_state_of_version_1_cannot_clip():
    state = torch.load(ROOT / "tests" / "stored" / "box_cox_state_v1.pt")
    with pytest.raises(RuntimeError, match="cannot clip"):
        BoxCox(2, clip=True).load_state_dict(state)


def test_a_load_of_the_wrong_shape_leaves_the_layer_as_it_was(tmp_path):
    layer = BoxCox(2).fit(torch.rand(9, 2))
    expected = copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        layer.load_state_dict(YeoJohnson(3).state_dict())
    with pytest.raises(RuntimeError, match="size mismatch for std"):
        layer.load_state_dict(BoxCox(2).state_dict() | {"std": torch.ones(3)})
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
