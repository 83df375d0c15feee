"""Makes `torch.ops.myops.<name>` quick to call. Torch calls that object a packet of overloads."""

import inspect
from collections.abc import Callable
from typing import Any

from .._compat import Packet, schema_of
from .._loader import calls

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The public function of each packet that has one."""


def make_quick(packet: Any, fallback: Callable[..., Any] | None = None) -> None:
    """Have the compiled module take the packet's ordinary calls. See csrc/python/calls.cpp.

    Any other call goes to `fallback`, which by default is torch's own route.
    """
    schemas = [schema_of(getattr(packet, name)) for name in packet.overloads()]
    overloads = [schema.overload_name for schema in schemas]
    caller = calls.make_caller(schemas[0].name, overloads, fallback or packet.op)
    # Python looks `__call__` up on the class, and a compiled function is not told the instance.
    members = {"__call__": caller, "__signature__": inspect.signature(packet)}
    packet.__class__ = type(Packet.__name__, (Packet,), members)


def publish(
    packet: Any, function: Callable[..., Any], fallback: Callable[..., Any] | None = None
) -> None:
    """Make the packet quick, and let it share its function's docstring and way of pickling."""
    make_quick(packet, fallback)
    FUNCTIONS[packet] = function
    # A pickle names the function and this attribute, so that loading it imports the package.
    vars(function)["packet"] = packet
    own_class: Any = type(packet)
    own_class.__reduce__ = lambda _: (getattr, (function, "packet"))
    own_class.__doc__ = function.__doc__
