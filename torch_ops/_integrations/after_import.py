"""Runs a registration once a slow part of torch has been imported, by whoever needs that part."""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Hook:
    """A registration that needs one of torch's modules."""

    module: str
    register: Callable[[], None]

    consequence: str
    """A sentence that tells the user what is lost if the registration fails."""

    def run(self) -> None:
        # An exception would break the module's import for everything else in the process.
        try:
            self.register()
        except Exception as error:
            self.warn(repr(error))

    def warn(self, cause: str) -> None:
        message = f"torch_ops could not register with {self.module} ({cause}). {self.consequence}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def after_import(*hooks: Hook) -> None:
    """Run each hook now if its module has been imported, and otherwise right after that happens.

    A hook whose module does not exist could never run, so it gives a warning at once.
    """
    waiting = {}
    for hook in hooks:
        if hook.module in sys.modules:
            hook.run()
        elif _exists(hook.module):
            waiting[hook.module] = hook
        else:
            hook.warn("this torch has no such module")
    if waiting:
        sys.meta_path.insert(0, _Finder(waiting))


def _exists(module: str) -> bool:
    """Look for a submodule on disk. `importlib.util.find_spec` would import its parents."""
    package, *names = module.split(".")
    folders = list(sys.modules[package].__path__)
    for name in names:
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or [])
    return True


class _Finder:
    """Watches for the hooks' modules, and leaves `sys.meta_path` once all have been imported."""

    def __init__(self, waiting: dict[str, Hook]) -> None:
        self._waiting = waiting
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting or name in self._searching:
            return None
        # Let the other finders find the module. That search asks this finder again.
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None:
            spec.loader = _Loader(spec, partial(self._run_hook, name))  # type: ignore[assignment]
        return spec

    def _run_hook(self, name: str) -> None:
        hook = self._waiting.pop(name)
        if not self._waiting:
            # This makes a new list, because another thread may be walking through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        hook.run()


class _Loader:
    """Wraps a module's loader, to call `then` after the module has run.

    The loader itself is not changed, because it may load other modules too.
    """

    def __init__(self, spec: ModuleSpec, then: Callable[[], None]) -> None:
        assert spec.loader is not None
        self._spec, self._loader, self._then = spec, spec.loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._then()
