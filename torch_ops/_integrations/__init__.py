"""The operators in torch's other tools. Each module reads the registry."""

from functools import partial

from .. import _compat
from . import inductor
from .after_import import after_import


def _register_with_dtensor() -> None:
    from . import dtensor

    dtensor.register()


def install() -> None:
    """Importing either tool takes about a second, so wait until something else does."""
    after_import(_compat.DTENSOR, _register_with_dtensor, "Its operators will refuse DTensors.")
    after_import(
        _compat.INDUCTOR,
        inductor.register,
        "Compiled code will call its kernels without fusing them; clear the compile cache when you "
        "upgrade torch_ops.",
    )
    for module in _compat.INDUCTOR_PASSES:
        register = partial(inductor.register_pass, module)
        after_import(module, register, "Large calls on the CPU will not be fused.")
