"""Loads the compiled libraries, once it is clear that they suit this torch."""

import filecmp
import importlib
import json
import shlex
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import torch

PACKAGE = Path(__file__).parent

# These are the build requirements of pyproject.toml.
_BUILD_TOOLS = ["setuptools>=77", "ninja"]


def _rebuild_commands() -> list[str]:
    """The commands that install the package afresh from where it came, past every cache.

    They turn build isolation off, because an isolated build may not see this torch: uv hides every
    installed package, and pip hides those on PYTHONPATH. The installer then no longer fetches the
    build's own tools, so the first command does that.
    """
    from importlib.metadata import distributions

    source, installer = ["--editable", str(PACKAGE.parent)], "pip"
    for installed in distributions(name="torch-ops", path=[str(PACKAGE.parent)]):
        if not (installer := (installed.read_text("INSTALLER") or "").strip()):
            continue  # No installer wrote this metadata; a build left it in the checkout.
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = origin.get("url", "")
        if "vcs_info" in origin:
            url = "{vcs}+{url}@{commit_id}".format(url=url, **origin["vcs_info"])
        source = [url if url and not url.endswith(".whl") else "<its folder or git URL>"]
        break
    if installer == "uv":
        install = ["uv", "pip", "install", "--python", sys.executable]
    else:
        install = [sys.executable, "-m", "pip", "install"]
    options = ["--no-build-isolation", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    return [shlex.join([*install, *_BUILD_TOOLS]), shlex.join([*install, *options, *source])]


def _check_other_copies(library: Path) -> None:
    """The first copy of the library to be loaded owns the operators, so it must be this build."""
    for other in map(Path, torch.ops.loaded_libraries):
        if other.name == library.name and other.exists() and not filecmp.cmp(other, library):
            raise ImportError(
                f"torch_ops could not be loaded: {other} is loaded already, and is another build "
                f"than {library}. Load only one of them; `import torch_ops` loads its own."
            )


def _load() -> str:
    """Register the operators, and return the instruction set of their kernels."""
    record = PACKAGE / "_lib" / "build.json"
    if not record.exists():
        raise ImportError(
            f"torch_ops in {PACKAGE} is not built. Run `make build` or `pip install -e .` in "
            f"{PACKAGE.parent}. If you have run `pip install .` already, start Python in another "
            "folder: here the source folder hides the installed package."
        )
    built, running = json.loads(record.read_text())["torch"], torch.__version__.split("+")[0]
    if built != running:
        get_tools, rebuild = _rebuild_commands()
        raise ImportError(
            f"torch_ops was built for torch {built}, but this is torch {running}. Rebuild it with "
            f"`{get_tools}` and then `{rebuild}`, or go back to torch {built}."
        )
    if not record.with_name(f"calls{EXTENSION_SUFFIXES[0]}").exists():
        get_tools, rebuild = _rebuild_commands()
        raise ImportError(
            f"torch_ops was built for another version of Python. Rebuild it with `{get_tools}` and "
            f"then `{rebuild}`."
        )
    library = record.with_name("libmyops.so")
    _check_other_copies(library)
    torch.ops.load_library(str(library))
    try:
        return torch.ops.myops._load_kernels()
    except RuntimeError as error:
        raise ImportError(f"torch_ops could not be loaded: {error}") from None


_CAPABILITY = _load()
calls = importlib.import_module("._lib.calls", __package__)


def cpu_capability() -> str:
    """Name the instruction set of the CPU kernels that are in use.

    It follows torch's choice, so the environment variable `ATEN_CPU_CAPABILITY` overrides it.

    Returns:
        One of "AVX512", "AVX2", "NEON" and "DEFAULT".

    Example:
        >>> import torch_ops
        >>> torch_ops.cpu_capability() in ("AVX512", "AVX2", "NEON", "DEFAULT")
        True
    """
    return _CAPABILITY
