"""Lines a layer's state up with the features of its input."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._compat import is_jit_tracing
from .._layer.kind import Kind
from .._layer.scaler import Scaler, make_scaler
from .._registry import symbolic
from .._registry.checks import brief

Index: TypeAlias = Tensor | Sequence[int] | int | None


def call_lined_up(
    scaler: Scaler, method: str, index: Index, dim: int, x: Any, *rest: object, **options: object
) -> Tensor:
    """Call one of the scaler's methods on `x`, which holds the features `index` along `dim`."""
    if symbolic.has_proxy(x, index, scaler.lambda1, *rest):
        arguments = scaler._arguments()
        return symbolic.record(call_from_graph, arguments, method, index, dim, x, *rest, **options)
    if type(x) is not Tensor or type(scaler.lambda1) is not torch.nn.Parameter:
        scaler = distributed_like(scaler, x)
    return getattr(lined_up(selected(scaler, index), x, dim), method)(x, *rest, **options)


# A pickled FX graph names this function, so its name and arguments are a stored format.
def call_from_graph(arguments: Sequence[Any], *rest: Any, **options: Any) -> Tensor:
    """`call_lined_up`, with the scaler as the plain values that a graph can hold."""
    *tensors, kind, standardize = arguments
    return call_lined_up(make_scaler(tensors, Kind(kind), standardize), *rest, **options)


def selected(scaler: Scaler, index: Index) -> Scaler:
    """The state of the features that `index` lists, or of all."""
    if index is None:
        return scaler
    positions = index if isinstance(index, Tensor) else torch.tensor(index, device="cpu")
    if positions.ndim > 1 or positions.is_floating_point() or positions.dtype == torch.bool:
        raise RuntimeError(
            f"{scaler.kind.layer_name}: index must be 1-D and of integers, got {positions.dtype} "
            f"of shape {brief(positions.shape)}"
        )
    positions = positions.reshape(-1).to(scaler.offset.device, torch.int64)
    return scaler._map(lambda tensor: tensor[positions])


def followed_by(scaler: Scaler, dimensions: int) -> Scaler:
    """The state with shape `[features, 1, ..., 1]`, where `dimensions` counts the 1s."""
    if dimensions == 0:
        return scaler
    return scaler._map(lambda tensor: tensor.view(-1, *[1] * dimensions))


def lined_up(scaler: Scaler, x: Tensor, dim: int) -> Scaler:
    """The state in a shape that broadcasts to `x`, whose features lie along `dim`."""
    # Under torch.jit.trace a size is a tensor. The operator still checks that the shapes broadcast.
    if not is_jit_tracing():
        count = scaler.offset.shape[0]
        if x.ndim == 1 and count == 1:  # As in the fit, these are the values of a single feature.
            return scaler
        if not -x.ndim <= dim < x.ndim or x.shape[dim] != count:
            raise RuntimeError(
                f"{scaler.kind.layer_name}: expected {count} features in dimension {dim}, got "
                f"shape {brief(x.shape)}"
            )
    return followed_by(scaler, x.ndim - 1 - dim % x.ndim)


def is_distributed(tensor: object) -> bool:
    """Whether it is a DTensor. This avoids the slow import, before which no DTensor can exist."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def distributed_like(scaler: Scaler, x: Tensor) -> Scaler:
    """The state as DTensors if `x` is one, and as plain tensors if not.

    Outside its forward pass, a layer that FSDP2 has sharded holds `lambda1` as a DTensor.
    """
    if not (is_distributed(x) or is_distributed(scaler.lambda1)):
        return scaler
    from torch.distributed.tensor import DTensor, Replicate

    def converted(tensor: Tensor) -> Tensor:
        if not isinstance(x, DTensor):
            return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        if isinstance(tensor, DTensor):
            return tensor
        return DTensor.from_local(tensor, x.device_mesh, [Replicate()] * x.device_mesh.ndim)

    return scaler._map(converted)
