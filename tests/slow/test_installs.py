"""Each way to install, with build isolation on, from the last commit."""

import shutil
import sys

import pytest
import torch
from helpers import ROOT, run

RELEASE = torch.__version__.split("+")[0]
CHECK = """
import pathlib, torch, torch_ops
assert "site-packages" in torch_ops.__file__
assert pathlib.Path(torch_ops.__file__).with_name("py.typed").exists()
print(torch.__version__, round(torch_ops.box_cox(torch.tensor(9.0), 0.5).item(), 5))
"""


@pytest.fixture
def clone(tmp_path):
    run(["git", "clone", ROOT, tmp_path / "clone"])
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path)  # each environment holds a torch


def environment(folder, *packages):
    run([sys.executable, "-m", "venv", folder])
    if packages:
        run([folder / "bin" / "pip", "install", *packages])
    return folder / "bin"


def assert_installs(requirement, tools):
    printed = run([tools / "pip", "install", requirement], cwd=tools)
    assert "Uninstalling torch" not in printed
    assert run([tools / "python", "-c", CHECK], cwd=tools).split() == [torch.__version__, "4.0"]


def test_a_git_url_beside_the_users_torch(clone):
    assert_installs(f"git+file://{clone}", environment(clone.parent / "env", f"torch=={RELEASE}"))


def test_a_folder_where_there_is_no_torch(clone):
    assert_installs(clone, environment(clone.parent / "env"))


def test_the_sdist_and_a_wheel_made_from_it(clone):
    tools = environment(clone.parent / "env", f"torch=={RELEASE}", "build")
    run([tools / "python", "-m", "build", "--sdist"], cwd=clone)
    (sdist,) = (clone / "dist").glob("*.tar.gz")
    run([tools / "pip", "wheel", "--no-deps", "--no-cache-dir", sdist], cwd=clone / "dist")
    (wheel,) = (clone / "dist").glob("*.whl")
    assert_installs(wheel, tools)
    assert_installs(wheel, environment(clone.parent / "bare"))
