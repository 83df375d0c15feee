"""Lets Inductor fuse the cheap operators, and ties its cache to this build of the package."""

import hashlib
import importlib.util
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _compat
from ._loader import PACKAGE
from ._ops.registry import FUSED


def _register() -> None:
    # This runs inside Inductor's import, where an exception would break every model's compile.
    try:
        # A cached graph holds our decompositions and derivative formulas, but its key does not.
        files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))
        _compat.add_to_compile_cache_key(digest.hexdigest())
        _compat.add_inductor_decompositions(FUSED)
    except Exception as error:
        warnings.warn(
            f"torch_ops could not register with Inductor ({error!r}). Compiled code will call its "
            "kernels without fusing them; clear the compile cache when you upgrade torch_ops.",
            RuntimeWarning,
            stacklevel=1,
        )


class _Loader:
    """Stands in for Inductor's loader once. That one may serve other modules too."""

    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register()


class _AfterImport:
    """A finder that lets the others find Inductor, and calls _register once it has been run."""

    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _compat.INDUCTOR or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            spec.loader = _Loader(spec)
        return spec


def install() -> None:
    """Importing Inductor takes over a second, so wait until something else does."""
    if _compat.INDUCTOR in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterImport())
