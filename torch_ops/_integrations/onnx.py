"""Each operator in ONNX terms.

Most translations record the operator's definition in torch operations. Those that cannot, such
as the operators on shapes, are written out here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from onnxscript import ir

from .._compat import Operator, schema_of
from .._power.layer.operator import (
    BACKWARD,
    FITTED_CURVE,
    NOT_LOADED,
    Call,
    differentiable_curve,
    partials,
)
from .._power.layer.state import Direction
from .._registry.records import RECORDS
from . import onnx_layer
from .onnx_recorder import Recorder, op

_INT64 = ir.DataType.INT64


def _from_definition(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    recorder = Recorder()
    arguments = list(map(recorder.wrap, args))
    with recorder:
        # A symbolic number has become a tensor, and so needs another overload.
        return recorder.unwrap(operator.overloadpacket(*arguments, **kwargs))


def _without_annotations(translation: Callable[..., Any]) -> Callable[..., Any]:
    """The exporter reads annotations as ONNX types, and logs a warning for each that is not one."""

    def translate(*args: Any, **kwargs: Any) -> Any:
        return translation(*args, **kwargs)

    return translate


def _checked_call(recorder: Recorder, *args: Any) -> Call:
    """A layer's call, which fails in the runtime if its state needs loading.

    ONNX has no assertion. So the offset is taken from a stack of one, at an index that is out of
    range for such a state. For any other, the exporter folds that into a constant.
    """
    call = Call.parse(*map(recorder.wrap, args))
    with recorder:
        needs_loading = call.needs_loading()
    if needs_loading is None:
        return call
    offset = call.state.offset
    faults = op.Cast(recorder.values[needs_loading], to=_INT64)
    index = op.ReduceMax(faults, keepdims=0)
    recorder.values[offset] = op.Gather(op.Unsqueeze(recorder.values[offset], [0]), index)
    recorder.values[offset].producer().name = NOT_LOADED  # The runtime's error names the node.
    return call._replace(state=call.state._replace(version=None))


def _layer(*args: Any) -> Any:
    recorder = Recorder()
    call = _checked_call(recorder, *args)
    with recorder:
        if call.direction == Direction.INVERSE:
            return recorder.unwrap(FITTED_CURVE(*call.arguments()))
        return recorder.unwrap(onnx_layer.forward(recorder, call, args[0]).to(call.result_dtype()))


def _layer_backward(grad: ir.Value, *args: Any) -> tuple[Any, Any]:
    """A model for inference calls this operator only for the slope in a distribution's density."""
    *arguments, mask = args
    if list(mask) != [True, False]:
        raise RuntimeError("a layer's gradient by lambda1 cannot be exported to ONNX")
    recorder = Recorder()
    factor, call = recorder.wrap(grad), _checked_call(recorder, *arguments)
    with recorder:
        by_input, _ = partials(differentiable_curve, *call.arguments(), mask)
        slope = recorder.unwrap((factor * by_input).to(call.input.dtype))
    return slope, op.Identity(slope)  # The second result is never read.


def _broadcast_to_tensor(self: ir.Value, shape: ir.Value) -> ir.Value:
    return op.Expand(self, op.Cast(shape, to=_INT64))


def _broadcast_to(self: ir.Value, shape: Sequence[int | ir.Value]) -> ir.Value:
    # ONNX's Expand keeps a size where its shape holds 1, so each -1 becomes a 1.
    sizes = [
        op.Constant(value_ints=[abs(size)]) if isinstance(size, int) else op.Reshape(size, [1])
        for size in shape
    ]
    return op.Expand(self, op.Concat(*sizes, axis=0)) if sizes else op.Identity(self)


def _broadcast_args(shape1: ir.Value, shape2: ir.Value) -> ir.Value:
    """Pad the shorter shape with leading 1s, and take from the second wherever the first is 1."""
    length = op.Max(op.Shape(shape1), op.Shape(shape2))
    one = op.CastLike(op.Constant(value_int=1), shape1)
    a, b = (
        op.Concat(op.Expand(one, op.Sub(length, op.Shape(shape))), shape, axis=0)
        for shape in (shape1, shape2)
    )
    return op.Where(op.Equal(a, one), b, a)


_myops = torch.ops.myops

# The exporter decomposes the other operators. It would do so for the overloads that take numbers
# too, but would round those to float32.
_WITH_NUMBERS = [
    getattr(packet, name)
    for packet in {operator.overloadpacket for operator in RECORDS}
    for name in packet.overloads()
    if "Scalar" in name
]
TABLE: dict[Callable[..., Any], Callable[..., Any]] = {
    operator: _without_annotations(partial(_from_definition, operator))
    for operator in (*RECORDS, *_WITH_NUMBERS)
    if len(schema_of(operator).returns) == 1 and not schema_of(operator).is_mutable
}
_WRITTEN_OUT: dict[Operator, Callable[..., Any]] = {
    FITTED_CURVE.default: _layer,
    BACKWARD.default: _layer_backward,
    _myops.broadcast_to.default: _broadcast_to,
    _myops.broadcast_to.Tensor: _broadcast_to_tensor,
    _myops.broadcast_args.default: _broadcast_args,
}
TABLE |= {operator: _without_annotations(function) for operator, function in _WRITTEN_OUT.items()}
