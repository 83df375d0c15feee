"""Sharding rules, in terms that need no import of DTensor.

A rule takes an operator's arguments, of which it reads only shapes. It lists each way to split the
work over one dimension of a mesh: where the results lie, and where the tensor arguments must.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol

import torch

from .checks import Shape

Place = int | Literal["whole", "sum"]
"""How a tensor lies: split along that dimension, whole on every rank, or as a sum over ranks."""

Ways = Iterator[tuple[list[Place | None], list[Place]]]
"""Each item holds the places of the results, and then those of the tensor arguments."""


class Shaped(Protocol):
    """What a rule receives in place of a tensor."""

    @property
    def shape(self) -> torch.Size: ...

    @property
    def ndim(self) -> int: ...


def along_each_dimension(result: Shape, shapes: Sequence[Shape]) -> Ways:
    """An argument is split along the same dimension as the result, or whole if it is broadcast."""
    yield ["whole"], ["whole"] * len(shapes)
    for dim in range(-len(result), 0):
        inputs: list[Place] = [
            len(shape) + dim if -dim <= len(shape) and shape[dim] == result[dim] else "whole"
            for shape in shapes
        ]
        if any(place != "whole" for place in inputs):
            yield [len(result) + dim], inputs


def elementwise(*arguments: Any) -> Ways:
    """The rule of an operator whose tensor arguments all broadcast to its result."""
    shapes = [argument.shape for argument in arguments if hasattr(argument, "shape")]
    return along_each_dimension(torch.broadcast_shapes(*shapes), shapes)


def fused_backward(*arguments: Any) -> Ways:
    """The rule of a backward operator, which takes `(grad, *arguments, output_mask)`.

    If the work is split and an argument is whole, each rank computes one term of its gradient.
    """
    for (result,), inputs in elementwise(*arguments):
        gradients: list[Place] = [
            "sum" if place == "whole" and result != "whole" else place for place in inputs[1:]
        ]
        yield [gradients[i] if wanted else None for i, wanted in enumerate(arguments[-1])], inputs


def pairwise(*arguments: Any) -> Ways:
    """Marks an operator on two lists, each pair of which is updated shard by shard."""
    return iter(())
