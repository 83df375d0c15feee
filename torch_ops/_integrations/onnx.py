"""Each operator in ONNX terms.

Most translations run the operator's portable definition on ONNX values. Those that cannot, such
as the operators on shapes, are written out here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from onnxscript import ir

from .._compat import schema_of
from .._fit.windows import FIT_WINDOWS, refuse_to_lower
from .._layer.operator import LAYER, LAYER_BACKWARD, definition_for_inference, partials
from .._registry.records import RECORDS, Record
from .onnx_value import Value, op

_INT64 = ir.DataType.INT64


def _from_definition(record: Record) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> Any:
        return Value.call(record, *map(Value.wrap, args), **kwargs).unwrap()

    return translate


def _without_annotations(translation: Callable[..., Any]) -> Callable[..., Any]:
    """The exporter reads annotations as ONNX types, and logs a warning for each that is not one."""

    def translate(*args: Any, **kwargs: Any) -> Any:
        return translation(*args, **kwargs)

    return translate


def _layer_backward(grad: ir.Value, *arguments: Any) -> tuple[ir.Value, ir.Value]:
    """A model for inference calls this operator only for the slope in a distribution's density."""
    *operands, output_mask = map(Value.wrap, arguments)
    if list(output_mask) != [True, False]:
        raise RuntimeError("a layer's gradient by lambda1 cannot be exported to ONNX")
    slope = (Value.wrap(grad) * next(partials(*operands))).to(operands[0].dtype).unwrap()
    return slope, op.Identity(slope)  # The second result is never read.


def _scalar_tensor(
    number: complex | ir.Value, dtype: int = ir.DataType.FLOAT, **_: object
) -> ir.Value:
    """Keeps every digit of a number, which torch's own translation would round to float32."""
    if not isinstance(number, ir.Value):
        number = op.Constant(value=ir.tensor(np.array(number)))
    return op.Cast(number, to=dtype)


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

# The exporter itself decomposes batch_box_cox, the overloads that take numbers, and the operators
# that write in place.
TABLE: dict[Callable[..., Any], Callable[..., Any]] = {
    operator: _from_definition(record)
    for operator, record in RECORDS.items()
    if len(schema_of(operator).returns) == 1 and not schema_of(operator).is_mutable
}
TABLE[LAYER] = _from_definition(replace(RECORDS[LAYER], definition=definition_for_inference))
_WRITTEN_OUT: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.scalar_tensor.default: _scalar_tensor,
    LAYER_BACKWARD: _layer_backward,
    FIT_WINDOWS: refuse_to_lower,
    _myops.broadcast_to.default: _broadcast_to,
    _myops.broadcast_to.Tensor: _broadcast_to_tensor,
    _myops.broadcast_args.default: _broadcast_args,
}
TABLE |= {operator: _without_annotations(function) for operator, function in _WRITTEN_OUT.items()}
