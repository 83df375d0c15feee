"""Each operator in ONNX terms. Only those that work on shapes are written out again here."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir

from .._support.registry import RECORDS, Record
from .onnx_value import Value, op

_INT64 = ir.DataType.INT64


def _from_definition(record: Record) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> Any:
        return Value.call(record, *map(Value.wrap, args), **kwargs).unwrap()

    return translate


def _broadcast_to_tensor(self: Any, shape: Any) -> Any:
    return op.Expand(self, op.Cast(shape, to=_INT64))


def _broadcast_to(self: Any, shape: Any) -> Any:
    # Expand's rule is two-way, so there a 1 keeps a size, as -1 does here.
    sizes = [
        op.Constant(value_ints=[abs(size)]) if isinstance(size, int) else op.Reshape(size, [1])
        for size in shape
    ]
    return op.Expand(self, op.Concat(*sizes, axis=0)) if sizes else op.Identity(self)


def _broadcast_args(shape1: Any, shape2: Any) -> Any:
    length = op.Max(op.Shape(shape1), op.Shape(shape2))
    one = op.CastLike(op.Constant(value_int=1), shape1)
    a, b = (
        op.Concat(op.Expand(one, op.Sub(length, op.Shape(shape))), shape, axis=0)
        for shape in (shape1, shape2)
    )
    return op.Where(op.Equal(a, one), b, a)


_myops = torch.ops.myops

# The exporter itself decomposes batch_box_cox, and the operators that write in place.
TABLE: dict[Callable[..., Any], Callable[..., Any]] = {
    operator: _from_definition(record)
    for operator, record in RECORDS.items()
    if len(operator._schema.returns) == 1 and not operator._schema.is_mutable
}
TABLE |= {
    _myops.broadcast_to.default: _broadcast_to,
    _myops.broadcast_to.Tensor: _broadcast_to_tensor,
    _myops.broadcast_args.default: _broadcast_args,
}
