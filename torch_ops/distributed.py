"""Importing this module gives the operators DTensor sharding rules.

A result may be sharded along any dimension. An argument is then sharded along the same one, or
replicated where it is broadcast, and the gradient of such an argument is a partial sum.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ._compat import add_dtensor_handler, add_sharding_rule, local_shard
from ._ops import box_cox, inv_box_cox
from ._ops.lerp_inplace import check_foreach

__all__: list[str] = []

_Shape = Sequence[int]
_Choices = Iterator[tuple[list[Placement | None], list[Placement]]]


def _shapes(arguments: Sequence[Any]) -> list[_Shape]:
    return [argument.shape for argument in arguments if hasattr(argument, "shape")]


def _along_each_dimension(result: _Shape, shapes: Sequence[_Shape]) -> _Choices:
    yield [Replicate()], [Replicate()] * len(shapes)
    for dim in range(-len(result), 0):
        inputs: list[Placement] = [
            Shard(len(shape) + dim)
            if -dim <= len(shape) and shape[dim] == result[dim]
            else Replicate()
            for shape in shapes
        ]
        if any(placement.is_shard() for placement in inputs):
            yield [Shard(len(result) + dim)], inputs


def _elementwise(*arguments: Any) -> _Choices:
    shapes = _shapes(arguments)
    return _along_each_dimension(torch.broadcast_shapes(*shapes), shapes)


def _select(condition: Any, x: Any, y: Any) -> _Choices:
    result = torch.broadcast_shapes(x.shape, y.shape)
    # Padded on the right, the condition keeps its dimensions' numbers. No size matches -1.
    padded = [*condition.shape, *[-1] * (len(result) - condition.ndim)]
    return _along_each_dimension(result, [padded, x.shape, y.shape])


def _broadcast_to(self: Any, shape: _Shape) -> _Choices:
    added = len(shape) - self.ndim
    result = [self.shape[i - added] if size == -1 else size for i, size in enumerate(shape)]
    return _along_each_dimension(result, [self.shape])


def _transform_backward(*arguments: Any) -> _Choices:
    *tensors, _, mask = arguments
    for (result,), inputs in _elementwise(*tensors):
        gradients = [
            Partial() if placement.is_replicate() and result != Replicate() else placement
            for placement in inputs[1:]
        ]
        yield [gradients[i] if wanted else None for i, wanted in enumerate(mask)], inputs


def _foreach_lerp(op: Any, self: list[Any], end: list[Any], weight: Any) -> None:
    check_foreach(self, end, weight)
    targets, sources = list(self), list(end)
    for i, (a, b) in enumerate(zip(self, end, strict=True)):
        if isinstance(a, DTensor) != isinstance(b, DTensor):
            raise RuntimeError(f"foreach_lerp_ (pair {i}): one is a DTensor and the other is not")
        if isinstance(a, DTensor):
            if b.placements != a.placements:
                b = b.redistribute(a.device_mesh, a.placements)
            targets[i], sources[i] = local_shard(a), local_shard(b)
    op(targets, sources, weight)


def _register() -> None:
    myops = torch.ops.myops
    for op in (myops.lerp.default, myops.lerp.Scalar, myops.lerp_.default, myops.lerp_.Scalar):
        add_sharding_rule(op, _elementwise)
    for transform in (box_cox.TRANSFORM, inv_box_cox.TRANSFORM):
        add_sharding_rule(transform.op, _elementwise)
        add_sharding_rule(transform.backward_op, _transform_backward)
    add_sharding_rule(myops.select.default, _select)
    add_sharding_rule(myops.broadcast_to.default, _broadcast_to, shape_argument=1)
    for op in (myops.foreach_lerp_.default, myops._foreach_lerp_tensor_.default):
        add_dtensor_handler(op, partial(_foreach_lerp, op))


_register()
