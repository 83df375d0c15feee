"""What earlier releases stored still opens and agrees. tools/store_release.py wrote the files."""

import pytest
import torch
from helpers import ROOT
from torch.testing import assert_close

import torch_ops

RELEASES = sorted(path for path in (ROOT / "tests" / "stored").iterdir() if path.is_dir())

pytestmark = pytest.mark.parametrize("folder", RELEASES, ids=lambda path: path.name)


def assert_computes_as_stored(layers, folder):
    outputs = torch.load(folder / "outputs.pt")
    assert set(layers) == set(outputs) - {"x", "y", "program"}
    for name, layer in layers.items():
        results = layer(outputs["x"]), layer.inverse(outputs["y"])
        assert_close(results, outputs[name], rtol=1e-5, atol=1e-6, msg=f"{name}: {{}}".format)


def test_pickled_layers(folder):
    assert_computes_as_stored(torch.load(folder / "layers.pt", weights_only=False), folder)


def test_states_load_into_new_layers(folder):
    layers = {}
    for name, old in torch.load(folder / "layers.pt", weights_only=False).items():
        layers[name] = type(old)(old.num_features)
        layers[name].load_state_dict(torch.load(folder / "states.pt")[name])
    assert_computes_as_stored(layers, folder)


def test_an_exported_program(folder):
    outputs, program = torch.load(folder / "outputs.pt"), torch.export.load(folder / "program.pt2")
    assert_close(program.module()(outputs["x"]), outputs["program"], rtol=1e-5, atol=1e-6)


@pytest.fixture
def objects(folder):
    if folder.name == "v1":
        pytest.skip("version 1 had only the layers above")
    return torch.load(folder / "objects.pt", weights_only=False)


def test_trained_and_16_bit_layers(objects):
    x, y = objects["inputs"]["x"], objects["inputs"]["y"]
    for name, pickled in objects["layers"].items():
        loaded = type(pickled)(pickled.num_features, dtype=pickled.output_dtype)
        loaded.load_state_dict(objects["states"][name])
        for layer in (pickled, loaded):
            results = layer(x).float(), layer.inverse(y)
            expected = [output.float() for output in objects["outputs"][name]]
            assert_close(results, expected, rtol=1e-5, atol=1e-5, msg=f"{name}: {{}}".format)


def test_pickled_transformers(objects):
    for name, transformer in objects["transformers"].items():
        result = transformer.transform(objects["inputs"]["positive"])
        assert_close(torch.from_numpy(result), objects["outputs"][name])


def test_a_pickled_average_goes_on_updating(objects):
    average, x = objects["average"], objects["inputs"]["x"]
    assert_close(average(x), objects["outputs"]["average"], rtol=1e-5, atol=1e-5)
    average.update_parameters(objects["model"])
    assert_close(average(x), objects["outputs"]["updated average"], rtol=1e-5, atol=1e-5)


def test_a_pickled_distribution(objects):
    result = objects["distribution"].log_prob(objects["inputs"]["rows"])
    assert_close(result, objects["outputs"]["distribution"], rtol=1e-5, atol=1e-5)


@pytest.fixture
def pickles(folder):
    if not (folder / "pickles.pt").exists():
        pytest.skip("these fixtures began with version 3")
    return torch.load(folder / "pickles.pt", weights_only=False)


def test_pickled_scalers(pickles):
    x, y = pickles["inputs"]["x"], pickles["inputs"]["y"]
    results = {name: (s.transform(x), s.inverse(y)) for name, s in pickles["scalers"].items()}
    assert_close(results, pickles["outputs"]["scalers"], rtol=1e-5, atol=1e-5)


def test_pickled_transforms_and_distributions(pickles):
    x, expected = pickles["inputs"]["positive"], pickles["outputs"]
    results = {name: transform(x) for name, transform in pickles["transforms"].items()}
    assert_close(results, expected["transforms"], rtol=1e-5, atol=1e-5)
    results = {name: each.log_prob(x) for name, each in pickles["distributions"].items()}
    assert_close(results, expected["distributions"], rtol=1e-5, atol=1e-5)


def test_pickled_profiles(pickles):
    for name, profile in pickles["profiles"].items():
        text, likelihood = pickles["outputs"]["profiles"][name]
        assert str(profile) == text
        assert_close(profile.log_likelihood(pickles["inputs"]["k"]), likelihood)


def test_pickled_graphs_and_functions(pickles):
    results = {name: graph(*inputs) for name, (graph, inputs) in pickles["graphs"].items()}
    assert_close(results, pickles["outputs"]["graphs"], rtol=1e-5, atol=1e-5)
    for name, function in pickles["functions"].items():
        assert function is getattr(torch_ops, name)
    if "packet" in pickles:  # Packets can be pickled since 0.4.0.
        assert pickles["packet"] is torch.ops.myops.box_cox


def test_an_exported_forecaster(folder, pickles):
    inputs = (pickles["inputs"][name] for name in ("table", "x", "y"))
    results = torch.export.load(folder / "forecaster.pt2").module()(*inputs)
    assert_close(results, pickles["outputs"]["program"], rtol=1e-5, atol=1e-5)


def test_windows_far_into_both_tails(folder):
    if not (folder / "windows.pt").exists():
        pytest.skip("these fixtures began with version 4")
    stored = torch.load(folder / "windows.pt", weights_only=False)
    *_, x, y = stored["inputs"]
    scaler, results = torch.export.load(folder / "windows.pt2").module()(*stored["inputs"])
    results = [scaler.transform(x), scaler.inverse(y), *results]
    assert_close(results, stored["outputs"], rtol=1e-5, atol=1e-5)
