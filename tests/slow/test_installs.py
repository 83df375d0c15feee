"""Each way to install, with build isolation on, from the last commit."""

import re
import shlex
import shutil
import sys

import pytest
import torch
from helpers import ROOT, failure, run

RELEASE = torch.__version__.split("+")[0]
UV = ["uv", "pip", "install"]
CHECK = """
import pathlib, torch, torch_ops
assert "site-packages" in torch_ops.__file__
assert pathlib.Path(torch_ops.__file__).with_name("py.typed").exists()
print(torch.__version__, round(torch_ops.box_cox(torch.tensor(9.0), 0.5).item(), 5))
"""
IS_EXACT = """
import sys, torch, torch_ops
assert sys.float_info.min / 2 > 0
x = torch.tensor([10, 1e-3, torch.inf, torch.nan])
torch.testing.assert_close(torch_ops.box_cox(x, 0.5), 2 * (x.sqrt() - 1), equal_nan=True)
assert torch_ops.lerp(x, torch.ones(4), 1).tolist() == [1] * 4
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


def assert_works(tools, env=None):
    printed = run([tools / "python", "-c", CHECK], cwd=tools, env=env)
    assert printed.split() == [torch.__version__, "4.0"]


def assert_installs(tools, *arguments, env=None):
    printed = run([tools / "pip", "install", *arguments], cwd=tools, env=env)
    assert "Uninstalling torch-2" not in printed
    assert_works(tools, env)


def assert_the_errors_command_rebuilds(tools):
    (label,) = tools.parent.glob("lib/*/site-packages/torch_ops/_lib/build.json")
    label.write_text('{"torch": "2.0.1"}')
    message = failure([tools / "python", "-c", "import torch_ops"], cwd=tools)
    for command in re.findall("`(.*?)`", message.splitlines()[-1]):
        run(shlex.split(command), cwd=tools)
    assert_works(tools)


def test_a_git_url_beside_the_users_torch(clone):
    tools = environment(clone.parent / "env", f"torch=={RELEASE}")
    assert_installs(tools, f"git+file://{clone}")
    assert_the_errors_command_rebuilds(tools)


def test_a_torch_in_the_user_site(clone):
    env, tools = {"PYTHONUSERBASE": str(clone.parent / "user")}, clone.parent / "env" / "bin"
    run([sys.executable, "-m", "venv", "--system-site-packages", "--upgrade-deps", tools.parent])
    run([tools / "pip", "install", "--user", f"torch=={RELEASE}"], env=env)
    assert_installs(tools, clone, env=env)
    assert "Requires-Dist: torch\n" in next(tools.parent.rglob("torch_ops-*/METADATA")).read_text()


def test_a_folder_where_there_is_no_torch(clone):
    assert_installs(environment(clone.parent / "env"), clone)


def test_installers_that_hide_torch(clone):
    tools, url = environment(clone.parent / "env"), f"git+file://{clone}"
    run([tools / "pip", "install", "--upgrade", f"torch=={RELEASE}", "pip", "setuptools"])
    env = {"VIRTUAL_ENV": str(tools.parent)}
    for command in ([tools / "pip", "install", "--use-feature=venv-isolation"], UV):
        message = failure([*command, url], env=env)
    (command,) = set(re.findall(r"(uv pip install .*) <folder or git URL>", message))
    run([*command.split(), url], env=env)
    assert_works(tools)
    assert_the_errors_command_rebuilds(tools)


def test_the_sdist_and_a_wheel_made_from_it(clone):
    tools = environment(clone.parent / "env", f"torch=={RELEASE}", "build")
    run([tools / "python", "-m", "build", "--sdist"], cwd=clone)
    (sdist,) = (clone / "dist").glob("*.tar.gz")
    run([tools / "pip", "wheel", "--no-deps", "--no-cache-dir", sdist], cwd=clone / "dist")
    (wheel,) = (clone / "dist").glob("*.whl")
    assert_installs(tools, wheel)


def test_make_wheel_for_a_machine_without_a_compiler(clone):
    # The build is also given flags that would break the arithmetic, if they took effect.
    fast_math = dict.fromkeys(["CFLAGS", "CXXFLAGS", "LDFLAGS"], "-Ofast -ffast-math")
    run(["make", "wheel", f"TORCH={RELEASE}", f"PYTHON={sys.executable}"], clone, fast_math)
    (wheel,) = (clone / "dist").iterdir()
    assert f"+torch{RELEASE}-" in wheel.name

    tools = environment(clone.parent / "env")
    no_compiler = {"PATH": str(tools), "CC": "absent", "CXX": "absent"}
    assert_installs(tools, wheel, env=no_compiler)
    metadata = next(tools.parent.rglob("torch_ops-*/METADATA")).read_text()
    assert f"Requires-Dist: torch=={RELEASE}\n" in metadata
    run([tools / "python", "-c", IS_EXACT], cwd=tools, env=no_compiler)
    # The demo's peer is torch.compile, which needs a compiler of its own.
    assert "it is 1 graph" in run([tools / "python", clone / "examples" / "demo.py"], cwd=tools)
