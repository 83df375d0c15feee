"""Support for `torch.fx.symbolic_trace`.

Its proxies hide whether a value is a tensor, and which shape it has. A function that needs to know
records a call to itself, as torch's own functions are recorded.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Proxy

from .._compat import leaves_of

_SUSPECTS = (Proxy, list, tuple)


def has_proxy(*values: object) -> bool:
    """Whether one of the values is a proxy, or is a list or tuple that holds one."""
    for value in values:
        if isinstance(value, _SUSPECTS) and (isinstance(value, Proxy) or has_proxy(*value)):
            return True
    return False


def record(target: Callable[..., Any] | str, *args: Any, **kwargs: Any) -> Any:
    """Add a call of a function, or of a method by its name, to the graph, and return its proxy."""
    tracer = next(leaf.tracer for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Proxy))
    kind = "call_method" if isinstance(target, str) else "call_function"
    return tracer.create_proxy(kind, target, args, kwargs)
