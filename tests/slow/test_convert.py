"""A real converter takes the lowered program."""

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
