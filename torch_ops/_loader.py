"""Loads the compiled libraries, once it is clear that they suit this torch."""

import json
from pathlib import Path

import torch

PACKAGE = Path(__file__).parent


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
            f"torch_ops was built for torch {built}, but this is torch {running}. Rebuild it from "
            "its checkout with `pip install --force-reinstall --no-deps --no-cache-dir .`, or go "
            f"back with `pip install torch=={built}`."
        )
    torch.ops.load_library(str(record.with_name("libmyops.so")))
    return torch.ops.myops._load_kernels()


_CAPABILITY = _load()


def cpu_capability() -> str:
    """The instruction set of the kernels in use: "AVX512", "AVX2", "NEON" or "DEFAULT".

    It follows torch's choice, so the environment variable `ATEN_CPU_CAPABILITY` overrides it.
    """
    return _CAPABILITY
