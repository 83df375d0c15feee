"""Runs a registration once a slow part of torch has been imported, by whoever needs that."""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """Stands in for a module's loader once. That one may serve other modules too."""

    def __init__(self, spec: Any, then: Callable[[], None]) -> None:
        self._spec, self._loader, self._then = spec, spec.loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._then()


class _Finder:
    """Lets the other finders find the module, and wraps the loader that they chose."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then, self._searching = name, then, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            spec.loader = _Loader(spec, self._then)
        return spec


def after_import(name: str, register: Callable[[], None], consequence: str) -> None:
    """Call `register` now if the module has been imported, and otherwise right after that."""

    def then() -> None:
        # An exception would break the module's import for every other user in the process.
        try:
            register()
        except Exception as error:
            message = f"torch_ops could not register with {name} ({error!r}). {consequence}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _Finder(name, then))
