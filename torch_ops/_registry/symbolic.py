"""Support for `torch.fx.symbolic_trace`.

Its proxies hide whether a value is a tensor, and which shape it has. A function that needs to know
records a call to itself, as torch's own functions are recorded.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Proxy

_SUSPECTS = (Proxy, list, tuple)


def has_proxy(*values: object) -> bool:
    """Whether one of the values is a proxy, or is a list or tuple that holds one."""
    for value in values:
        if isinstance(value, _SUSPECTS) and (isinstance(value, Proxy) or has_proxy(*value)):
            return True
    return False


def record(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Add a call of the function to the graph that is being traced, and return its proxy."""
    return Proxy.__torch_function__(function, (), args, kwargs)
