"""Keeps a NumPy number a number in a compiled call of `torch.ops.myops`.

Dynamo hands such a number to an operator as a 0-dim tensor, which could raise the result's dtype or
fit no overload. The public functions know the difference, so Dynamo traces those in such a call.
"""

from typing import Any

from torch._dynamo.variables import (
    NumpyNdarrayVariable,
    TorchInGraphFunctionVariable,
    VariableTracker,
)

from .._registry.packets import FUNCTIONS


def register() -> None:
    TorchInGraphFunctionVariable._get_handlers().update(dict.fromkeys(FUNCTIONS, _trace_call))


def _trace_call(packet: Any, tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Returning None leaves the call to Dynamo."""
    if not any(isinstance(value, NumpyNdarrayVariable) for value in (*args, *kwargs.values())):
        return None
    function = VariableTracker.build(tracer, FUNCTIONS[packet.value])
    return function.call_function(tracer, list(args), kwargs)
