"""torch.export, AOTInductor and C++, each loaded in a fresh process."""

from pathlib import Path

import pytest
import torch
from helpers import ROOT, run, run_python
from models import EveryOperator, ShapeFromData, rows
from torch.testing import assert_close
from torch.utils.cpp_extension import include_paths, library_paths

import torch_ops


@pytest.fixture(scope="module")
def model():
    return EveryOperator()


@pytest.fixture(scope="module")
def program(model):
    return torch.export.export(model, (rows(4),), dynamic_shapes=[{0: torch.export.Dim("batch")}])


def assert_runs_elsewhere(load, model, folder, first="import torch_ops", **tolerances):
    batches = [rows(2), rows(77)]
    torch.save(batches, folder / "inputs.pt")
    code = f"""
        {first}
        import torch
        model = {load}
        torch.save([tuple(model(x)) for x in torch.load("inputs.pt")], "results.pt")
    """
    run_python(code, cwd=folder)
    assert_close(torch.load(folder / "results.pt"), [model(x) for x in batches], **tolerances)


def test_export_keeps_the_operators_whole(model, program, tmp_path):
    targets = {str(node.target) for node in program.run_decompositions().graph.nodes}
    assert {"myops.box_cox.default", "myops.lerp.Scalar", "myops.select.default"} <= targets
    torch.export.save(program, tmp_path / "model.pt2")
    assert_runs_elsewhere("torch.export.load('model.pt2').module()", model, tmp_path)


def test_aotinductor(model, program, tmp_path):
    torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    assert_runs_elsewhere("torch._inductor.aoti_load_package('model.pt2')", model, tmp_path)

    source, executable = ROOT / "examples" / "run_model.cpp", tmp_path / "run_model"
    (libraries,) = library_paths()
    command = ["c++", "-std=c++20", source, "-o", executable, f"-L{libraries}"]
    command += [f"-isystem{path}" for path in include_paths()]
    run(
        [
            *command,
            f"-Wl,-rpath,{libraries}",
            "-Wl,--no-as-needed",
            "-ltorch",
            "-ltorch_cpu",
            "-lc10",
        ]
    )
    operators = Path(torch_ops.__file__).parent / "_lib" / "libmyops.so"
    assert "python" not in run(["ldd", executable, operators]).replace(libraries, "").replace(
        str(operators), ""
    )
    printed = run([executable, operators, tmp_path / "model.pt2", "5"])
    *outputs, by_number = (float(word) for word in printed.split())
    assert_close(torch.tensor(outputs), model(torch.full((2, 5), 3.0))[0].flatten())
    assert by_number == pytest.approx((3**0.5 - 1) / 0.5)


@pytest.mark.parametrize("strict", [False, True])
def test_a_shape_that_depends_on_data(strict):
    x, b = torch.randn(3, 1), torch.tensor([3, 1])
    program = torch.export.export(ShapeFromData(), (x, torch.tensor([2, 1, 4]), b), strict=strict)
    assert_close(program.module()(x, torch.tensor([5, 1, 2]), b), x.expand(5, 3, 2) * 2)


def test_a_lowered_program_needs_no_package(model, program, tmp_path):
    lowered = program.run_decompositions(torch_ops.decomposition_table())
    torch.export.save(lowered, tmp_path / "model.pt2")
    load = "torch.export.load('model.pt2').module()"
    first = "import sys; sys.modules['torch_ops'] = None"
    assert_runs_elsewhere(load, model, tmp_path, first, rtol=1e-5, atol=2e-6)


def test_a_lowered_program_still_checks_its_shape_tensors():
    x, b = torch.randn(3, 1), torch.tensor([3, 1])
    program = torch.export.export(ShapeFromData(), (x, torch.tensor([2, 1, 4]), b))
    lowered = program.run_decompositions(torch_ops.decomposition_table()).module()
    assert_close(lowered(x, torch.tensor([5, 1, 2]), b), x.expand(5, 3, 2) * 2)
    with pytest.raises(RuntimeError, match="do not broadcast"):
        lowered(x, torch.tensor([5, 2, 2]), b)


@pytest.mark.long
def test_aotinductor_updates_an_input_in_place(tmp_path):
    class Average(torch.nn.Module):
        def forward(self, state, x):
            torch_ops.lerp_(state, x, 0.25)
            return x.sum()

    state, x = torch.rand(80, 80), torch.rand(80, 80)
    program = torch.export.export(Average(), (state.clone(), x))
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    expected = torch.lerp(state, x, 0.25)
    torch._inductor.aoti_load_package(path)(state, x)
    assert_close(state, expected)
