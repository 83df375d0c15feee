"""The operators in torch's other tools. Each module reads the registry."""

import importlib
import warnings
from types import ModuleType

import wrapt


def install() -> None:
    """Register with DTensor, jagged tensors and the compiler, once the program imports them.

    Importing one takes about a second, which a program that uses none should not pay.
    """
    _register_after("torch.distributed.tensor", ".dtensor", "Its operators will refuse DTensors.")
    _register_after(
        "torch._dynamo", ".dynamo", "In compiled code, give NumPy numbers only to its functions."
    )
    _register_after("torch.nested._internal.nested_tensor", ".jagged", "Nothing depends on that.")
    # Inductor imports this module before it compiles anything, and this imports all of its passes.
    _register_after(
        "torch._inductor.compile_fx",
        ".inductor",
        "Compiled code will call its kernels without fusing them. Do not compile foreach_lerp_ or "
        "stochastic rounding, and clear the compile cache when you upgrade torch_ops.",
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
