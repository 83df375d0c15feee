"""Lets Inductor fuse the cheap operators, and ties its cache to this build of the package."""

import hashlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import _compat
from ._loader import PACKAGE
from ._ops.registry import FUSED


def _register() -> None:
    # A cached graph holds our decompositions and derivative formulas, but its key does not.
    files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    _compat.add_inductor_decompositions(FUSED, digest.hexdigest())


class _AfterImport:
    """A finder that calls _register as soon as Inductor has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _compat.INDUCTOR:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register()

        spec.loader.exec_module = execute_and_register
        return spec


def install() -> None:
    """Importing Inductor takes over a second, so wait until something else does."""
    if _compat.INDUCTOR in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterImport())
