"""torch.export, AOTInductor and C++, each loaded in a fresh process."""

import sys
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


KEEP_LIBRARIES = [] if sys.platform == "darwin" else ["-Wl,--no-as-needed"]
LIST_LIBRARIES = ["otool", "-L"] if sys.platform == "darwin" else ["ldd"]


@pytest.fixture(scope="module")
def run_in_cxx(tmp_path_factory):
    """A function that runs a package on two rows of threes, in a program without Python."""
    source, executable = ROOT / "examples" / "run_model.cpp", tmp_path_factory.mktemp("cxx") / "run"
    (libraries,) = library_paths()
    command = ["c++", "-std=c++20", source, "-o", executable, f"-L{libraries}"]
    command += [f"-isystem{path}" for path in include_paths()]
    command += [f"-Wl,-rpath,{libraries}", *KEEP_LIBRARIES, "-ltorch", "-ltorch_cpu", "-lc10"]
    run(command)
    operators = Path(torch_ops.__file__).parent / "_lib" / "libmyops.so"
    linked = run([*LIST_LIBRARIES, executable, operators])
    assert "python" not in linked.replace(libraries, "").replace(str(operators), "")

    def outputs_of(package):
        *outputs, by_number = map(float, run([executable, operators, package, "5"]).split())
        assert by_number == pytest.approx((3**0.5 - 1) / 0.5)
        return torch.tensor(outputs)

    return outputs_of


class Forecaster(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.season, self.network = torch.nn.Buffer(torch.randn(5).exp()), torch.nn.Linear(5, 3)

    def forward(self, level):
        history = level * self.season
        scaler = torch_ops.fit_windows(history, 1, bounds=(0, torch.inf))
        # The factor takes the forecast far into the tails.
        return scaler.inverse(8 * self.network(scaler.transform(history)))


def test_aotinductor(model, program, run_in_cxx, tmp_path):
    package, threes = str(tmp_path / "model.pt2"), torch.full((2, 5), 3.0)
    torch._inductor.aoti_compile_and_package(program, package_path=package)
    assert_runs_elsewhere("torch._inductor.aoti_load_package('model.pt2')", model, tmp_path)
    assert_close(run_in_cxx(package), model(threes)[0].flatten())

    forecaster, package = Forecaster(), str(tmp_path / "forecaster.pt2")
    exported = torch.export.export(forecaster, (rows(2),))
    torch._inductor.aoti_compile_and_package(exported, package_path=package)
    assert_close(run_in_cxx(package), forecaster(threes).flatten())


@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
def test_a_lowered_layer_is_short(kind):
    program = torch.export.export(kind(5, learnable=False).fit(rows(99)), (rows(4),))
    nodes = program.run_decompositions(torch_ops.decomposition_table()).graph.nodes
    assert sum(node.op == "call_function" for node in nodes) <= 150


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
