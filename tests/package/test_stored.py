"""What earlier releases stored still opens and agrees. tools/store_release.py wrote the files."""

import pytest
import torch
from helpers import ROOT
from torch.testing import assert_close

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
