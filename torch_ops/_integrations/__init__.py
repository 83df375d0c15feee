"""The operators in torch's other tools. Each module reads the registry."""

import importlib
import warnings
from types import ModuleType

import wrapt

from .. import _compat


def install() -> None:
    """Register with DTensor, Inductor and distributed checkpoints, once the program imports them.

    Importing one takes about a second, which a program that uses none should not pay.
    """
    _register_after(_compat.DTENSOR, ".dtensor", "Its operators will refuse DTensors.")
    _register_after(
        "torch.distributed.checkpoint", ".checkpoint", "Use allow_partial_load for older layers."
    )
    _register_after(
        _compat.INDUCTOR,
        ".inductor",
        "Compiled code will call its kernels without fusing them; clear the compile cache when "
        "you upgrade torch_ops.",
    )


def _register_after(tool: str, integration: str, consequence: str) -> None:
    """Call the `register` of one of our modules, as soon as torch's module `tool` is imported."""

    @wrapt.when_imported(tool)
    def register(_: ModuleType) -> None:
        # An exception would break the tool's import for everything else in the process.
        try:
            importlib.import_module(integration, __name__).register()
        except Exception as error:
            message = f"torch_ops could not register with {tool} ({error!r}). {consequence}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
