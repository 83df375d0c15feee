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
from .._layer.operator import SCALER, SCALER_BACKWARD, Call, differentiable_curve, partials
from .._layer.state import Direction
from .._registry.records import RECORDS, REFUSALS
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


def _layer(*args: Any) -> Any:
    if Call.parse(*args).direction == Direction.INVERSE:
        return _from_definition(SCALER, *args)
    recorder = Recorder()
    call = Call.parse(*map(recorder.wrap, args))
    with recorder:
        return recorder.unwrap(onnx_layer.forward(recorder, call, args[0]).to(call.result_dtype()))


def _layer_backward(*args: Any) -> tuple[Any, Any]:
    """A model for inference calls this operator only for the slope in a distribution's density."""
    if list(args[-1]) != [True, False]:
        raise RuntimeError("a layer's gradient by lambda1 cannot be exported to ONNX")
    recorder = Recorder()
    grad, *arguments = map(recorder.wrap, args)
    with recorder:
        by_input, _ = partials(differentiable_curve, *arguments)
        slope = recorder.unwrap((grad * by_input).to(arguments[0].dtype))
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
    **REFUSALS,
    SCALER: _layer,
    SCALER_BACKWARD: _layer_backward,
    _myops.broadcast_to.default: _broadcast_to,
    _myops.broadcast_to.Tensor: _broadcast_to_tensor,
    _myops.broadcast_args.default: _broadcast_args,
}
TABLE |= {operator: _without_annotations(function) for operator, function in _WRITTEN_OUT.items()}
