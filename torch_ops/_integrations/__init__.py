"""The operators in torch's other tools. Each module reads the registry."""

from .. import _compat
from . import inductor
from .after_import import Hook, after_import


def _register_with_dtensor() -> None:
    from . import dtensor

    dtensor.register()


def install() -> None:
    """Register with DTensor and with Inductor, once the program imports them.

    Importing either takes about a second, which a program that uses neither should not pay.
    """
    after_import(
        Hook(_compat.DTENSOR, _register_with_dtensor, "Its operators will refuse DTensors."),
        Hook(
            _compat.INDUCTOR,
            inductor.register,
            "Compiled code will call its kernels without fusing them; clear the compile cache when "
            "you upgrade torch_ops.",
        ),
    )
