"""A real converter takes the lowered program."""

import pytest
import torch
from models import EveryOperator, rows
from torch.testing import assert_close

import torch_ops


def test_openvino(monkeypatch):
    monkeypatch.setenv("CI", "true")  # which turns off the telemetry that its import starts
    import openvino

    model = EveryOperator()
    program = torch.export.export(model, (rows(300),))
    converted = openvino.convert_model(program.run_decompositions(torch_ops.decomposition_table()))
    # By default it computes in bfloat16 where the processor has that.
    compiled = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    x = rows(300)
    results = tuple(map(torch.tensor, compiled(x.numpy()).to_tuple()))
    assert_close(results, model(x), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
@pytest.mark.parametrize("nan", [None, 0])
def test_openvino_keeps_a_missing_value_of_an_onnx_graph(kind, nan, monkeypatch, tmp_path):
    monkeypatch.setenv("CI", "true")
    import openvino

    layer, x, path = kind(5, nan=nan).fit(rows(300)).eval(), rows(30), tmp_path / "layer.onnx"
    x[::3, ::2] = torch.nan
    table = torch_ops.onnx.translation_table()
    torch.onnx.export(layer, (x,), path, custom_translation_table=table, verbose=False)
    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    result = torch.tensor(compiled(x.numpy())[0])
    assert_close(result, layer(x), rtol=1e-5, atol=1e-5, equal_nan=True)
