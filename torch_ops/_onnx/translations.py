"""Each operator in ONNX terms. Only those that work on shapes are written out again here."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir

from .._ops import box_cox, inv_box_cox, lerp, select
from .._ops.transform import DEFAULT_EPS, Transform, result_dtype
from .value import Value, op

_INT64 = ir.DataType.INT64


def _lerp(self: Any, end: Any, weight: Any) -> Any:
    arguments = [Value.wrap(argument) for argument in (self, end, weight)]
    result: Any = lerp.definition(*arguments)
    return result.to(lerp.result_dtype("lerp", *arguments)).unwrap()


def _select(condition: Any, x: Any, y: Any) -> Any:
    result: Any = select.definition(*map(Value.wrap, (condition, x, y)))
    return result.unwrap()


def _translation(transform: Transform) -> Callable[..., Any]:
    def translate(self: Any, lambda1: Any, lambda2: Any = None, eps: Any = DEFAULT_EPS) -> Any:
        x, *lambdas = map(Value.wrap, (self, lambda1, lambda2))
        result: Any = transform.definition(x, *lambdas, eps=eps)
        return result.to(result_dtype(x)).unwrap()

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

# The exporter decomposes batch_box_cox into box_cox.
TABLE: dict[Callable[..., Any], Callable[..., Any]] = {
    _myops.lerp.default: _lerp,
    _myops.lerp.Scalar: _lerp,
    _myops.box_cox.default: _translation(box_cox.TRANSFORM),
    _myops.inv_box_cox.default: _translation(inv_box_cox.TRANSFORM),
    _myops.select.default: _select,
    _myops.broadcast_to.default: _broadcast_to,
    _myops.broadcast_to.Tensor: _broadcast_to_tensor,
    _myops.broadcast_args.default: _broadcast_args,
}
