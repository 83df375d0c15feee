"""What setup.py says and labels, on a copy of it with sources that compile at once."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, failure, run, run_python

from torch_ops import _loader

AS_RELEASE = "import runpy, torch; torch.__version__ = '{}'; runpy.run_path('setup.py')"


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / "setup.py", tmp_path)
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    (tmp_path / "torch_ops" / "_lib").mkdir(parents=True)
    for folder in ("ops", "ops/kernels", "python"):
        (tmp_path / "csrc" / folder).mkdir(parents=True)
        (tmp_path / "csrc" / folder / "mark.cpp").write_text("const char* mark = MARK;")
    return tmp_path


def build(release):
    return [sys.executable, "-c", AS_RELEASE.format(release), "--quiet", "build_ext", "--inplace"]


def test_an_old_release_is_refused_in_one_sentence(project):
    message = failure(build("2.9.1+cpu"), project)
    assert message == "torch_ops needs torch 2.11 or later, and this is torch 2.9.1.\n"


def test_a_failure_on_a_new_release_begins_with_that(project):
    message = failure(build("2.100.0.dev1"), project)
    assert message.startswith("torch 2.100.0.dev1 is untested")
    assert "MARK" in message


@pytest.mark.parametrize("ninja", [True, False])
def test_the_label_is_that_of_the_libraries(project, ninja):
    tools, libraries = project / "bin", project / "torch_ops" / "_lib"
    tools.mkdir()
    # The system's tools come first, since a stand-in such as ccache's needs the rest of the path.
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.defpath, os.environ["PATH"]])
    for name in ("c++", "g++", "gcc", "as", "ld", "which", *["ninja"] * ninja):
        (tools / name).symlink_to(shutil.which(name, path=folders))
    for release in ("2.11.0", "2.16.0"):
        env = {"PATH": str(tools), "TORCH_OPS_CXXFLAGS": f'-DMARK="for-{release}"'}
        run(build(release), project, env)
        assert json.loads((libraries / "build.json").read_text())["torch"] == release
        assert {f"for-{release}".encode() in p.read_bytes() for p in libraries.glob("*.so")} == {
            True
        }
    failure(build("2.12.0"), project, {"PATH": str(tools)})
    assert not (libraries / "build.json").exists()


STRICT_ARITHMETIC = """
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__)
#error the user's flags have taken effect
#endif
#if defined(MYOPS_AVX512)
const char* mark = "for-AVX512.";
#elif defined(MYOPS_AVX2)
const char* mark = "for-AVX2.";
#else
const char* mark = "for-any.";
#endif
"""


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast"])
def test_a_parallel_build_with_the_users_flags(project, flag):
    for source in project.rglob("mark.cpp"):
        source.write_text(STRICT_ARITHMETIC)
    env = dict.fromkeys(["CFLAGS", "CXXFLAGS", "LDFLAGS", "TORCH_OPS_CXXFLAGS"], flag)
    run([*build(torch.__version__), "-j4"], project, env)
    libraries = list((project / "torch_ops" / "_lib").glob("*.so"))
    for library in libraries:
        (own,) = re.findall("AVX512|AVX2", library.name) or ["any"]
        assert re.findall(rb"for-(\w+)\.", library.read_bytes()) == [own.encode()]
    code = """
        import ctypes, sys, torch

        for path in sys.argv[1:]:
            ctypes.CDLL(path)
        print(sys.float_info.min / 2 > 0)
    """
    assert run_python(code, *libraries) == "True\n"


def test_a_python_without_headers(project):
    hide = "import sysconfig; sysconfig.get_config_vars()['INCLUDEPY'] = 'absent'; "
    command = build(torch.__version__)
    command[2] = hide + command[2]
    assert "python{}.{}-dev on Debian".format(*sys.version_info) in failure(command, project)


def test_the_rebuild_command_where_torch_is_on_pythonpath(project):
    shutil.copy(_loader.__file__, project / "torch_ops")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    (project / "torch_ops" / "__init__.py").write_text("from . import _loader\n__version__ = '1'")
    label = project / "torch_ops" / "_lib" / "build.json"
    label.write_text(json.dumps({"torch": "2.0.1"}))
    # The environment is empty. It finds torch, pip and the build's tools on PYTHONPATH alone.
    run([sys.executable, "-m", "venv", "--without-pip", project / "env"])
    env = {"PYTHONPATH": str(Path(torch.__file__).parents[1]), "PIP_NO_INDEX": "1"}
    env["TORCH_OPS_CXXFLAGS"] = "-DMARK=nullptr"

    message = failure([project / "env" / "bin" / "python", "-c", "import torch_ops"], project, env)
    for command in re.findall("`(.*?)`", message.splitlines()[-1]):
        run(shlex.split(command), project, env)
    assert json.loads(label.read_text())["torch"] == torch.__version__.split("+")[0]
