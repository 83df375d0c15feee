"""Loads the compiled libraries, once it is clear that they suit this torch."""

import json
import shlex
import sys
from pathlib import Path

import torch

PACKAGE = Path(__file__).parent


def _rebuild_command() -> str:
    """The command that installs the package afresh from where it came, past every cache."""
    from importlib.metadata import distributions

    source, installer = ["--editable", str(PACKAGE.parent)], "pip"
    for installed in distributions(name="torch-ops", path=[str(PACKAGE.parent)]):
        if not (installer := (installed.read_text("INSTALLER") or "").strip()):
            continue  # a checkout's own metadata
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = origin.get("url", "")
        if "vcs_info" in origin:
            url = "{vcs}+{url}@{commit_id}".format(url=url, **origin["vcs_info"])
        source = [url if url and not url.endswith(".whl") else "<its folder or git URL>"]
        break
    if installer == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable, "--no-build-isolation"]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    return shlex.join([*command, "--force-reinstall", "--no-deps", "--no-cache-dir", *source])


def _load() -> str:
    record = PACKAGE / "_lib" / "build.json"
    if not record.exists():
        raise ImportError(
            f"torch_ops in {PACKAGE} is not built. Run `make build` or `pip install -e .` in "
            f"{PACKAGE.parent}. If you have run `pip install .` already, start Python in another "
            "folder: here the source folder hides the installed package."
        )
    built, running = json.loads(record.read_text())["torch"], torch.__version__.split("+")[0]
    if built != running:
        raise ImportError(
            f"torch_ops was built for torch {built}, but this is torch {running}. Rebuild it with "
            f"`{_rebuild_command()}`, or go back to torch {built}."
        )
    torch.ops.load_library(str(record.with_name("libmyops.so")))
    try:
        return torch.ops.myops._load_kernels()
    except RuntimeError as error:
        raise ImportError(f"torch_ops could not be loaded: {error}") from None


_CAPABILITY = _load()


def cpu_capability() -> str:
    """The instruction set of the kernels in use: "AVX512", "AVX2", "NEON" or "DEFAULT".

    It follows torch's choice, so the environment variable `ATEN_CPU_CAPABILITY` overrides it.
    """
    return _CAPABILITY
