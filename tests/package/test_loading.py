"""Importing the package, and its choice of kernels."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from helpers import ROOT, instruction_sets, run, run_python

import torch_ops

IMPORT = """
    try:
        import torch_ops
    except ImportError as error:
        print(error)
"""


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(Path(torch_ops.__file__).parent, tmp_path / "torch_ops")


def test_an_unbuilt_checkout(package):
    shutil.rmtree(package / "_lib")
    assert "is not built. Run `make build`" in run_python(IMPORT, cwd=package.parent)


def test_a_build_for_another_torch(package):
    (package / "_lib" / "build.json").write_text(json.dumps({"torch": "2.0.1"}))
    message = run_python(IMPORT, cwd=package.parent)
    assert f"built for torch 2.0.1, but this is torch {torch.__version__.split('+')[0]}" in message
    assert f"--no-cache-dir --editable {package.parent}`" in message


@pytest.mark.parametrize(
    ("installer", "command"),
    [("pip", "-m pip install"), ("uv", f"uv pip install --python {sys.executable}")],
)
def test_the_rebuild_command_names_the_git_url(package, installer, command):
    (package / "_lib" / "build.json").write_text(json.dumps({"torch": "2.0.1"}))
    origin = {"url": "https://example.org/ops", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    (metadata := package.with_name("torch_ops-0.1.0.dist-info")).mkdir()
    (metadata / "INSTALLER").write_text(installer + "\n")
    (metadata / "direct_url.json").write_text(json.dumps(origin))
    message = run_python(IMPORT, cwd=package.parent)
    assert f"{command} --no-build-isolation" in message
    assert "--no-deps --no-cache-dir git+https://example.org/ops@abc`" in message


OWNER = """
owner = torch.library.Library("myops", "DEF")
owner.define("{}(Tensor x) -> Tensor")
owner.impl("{}", torch.neg, "CPU")
"""


@pytest.mark.parametrize("step", [1, -1])
def test_another_library_owns_the_namespace(step):
    code = "\n".join(
        ["import torch", *[OWNER.format("other", "other"), "import torch_ops"][::step]]
    )
    code += "\nprint(torch.ops.myops.other(torch_ops.box_cox(torch.tensor(3.0), 1)).item())"
    assert float(run_python(code)) == pytest.approx(-2)


def test_another_library_has_one_of_our_names():
    code = "import torch" + OWNER.format("select", "select") + textwrap.dedent(IMPORT)
    message = run_python(code)
    assert "another library has taken" in message
    assert "myops::select" in message


@pytest.mark.parametrize("step", [1, -1], ids=["before", "after"])
def test_a_second_copy_of_the_library(package, step):
    load = f"torch.ops.load_library({str(package / '_lib' / 'libmyops.so')!r})"
    code = "\n".join(["import torch", *[load, "import torch_ops"][::step]])
    code += "\nprint(torch.ops.myops.box_cox(torch.tensor(9.0), 0.5).item())"
    assert float(run_python(code)) == pytest.approx(4)


def test_another_build_of_the_library_is_loaded_already(package):
    other = package / "_lib" / "libmyops.so"
    other.write_bytes(other.read_bytes() + b"another build")
    code = f"import torch; torch.ops.load_library({str(other)!r})" + textwrap.dedent(IMPORT)
    assert f"{other} is loaded already, and is another build" in run_python(code)


def test_the_best_instruction_set_is_the_default():
    assert torch_ops.cpu_capability() == instruction_sets()[0]


NEXT_BEST, OLDER = instruction_sets()[1:2], instruction_sets()[2:]


@pytest.mark.parametrize(
    "name", NEXT_BEST + [pytest.param(n, marks=pytest.mark.long) for n in OLDER]
)
def test_the_kernels_of_another_instruction_set(name):
    env = {"ATEN_CPU_CAPABILITY": name.lower()}
    assert run_python("import torch_ops; print(torch_ops.cpu_capability())", env=env) == name + "\n"
    run([sys.executable, "-m", "pytest", "-q", "-m", "kernel and not long"], cwd=ROOT, env=env)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_an_allocation_beyond_a_memory_cap():
    code = """
        import resource, torch, torch_ops

        resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35))
        x = torch.ones(1).expand(2**34)
        for call in (
            lambda: torch_ops.broadcast_to(x, [2**34]),
            lambda: torch_ops.lerp(x, x, 0.5),
            lambda: torch_ops.box_cox(x, 0.5),
            lambda: torch_ops.select(torch.tensor(True), x, x),
        ):
            try:
                call()
            except RuntimeError as error:
                print("allocate" in str(error))
    """
    assert run_python(code).split() == ["True"] * 4
