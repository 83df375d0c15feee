"""Lines a layer's state up with the features of its input."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._compat import is_jit_tracing
from .._power.layer.scaler import Scaler
from .._power.layer.state import Kind
from .._registry import symbolic

Index: TypeAlias = Tensor | Sequence[int] | int | None


def apply_scaler(
    scaler: Scaler, method: str, index: Index, dim: int, x: Any, *rest: Any, **options: object
) -> Tensor:
    """Call a method of a layer's state. `torch.fx` records a call of a layer as this function.

    Args:
        scaler: The state, whose tensors have the shape `[features]`.
        method: `"transform"`, `"inverse"` or `"inverse_mean"`.
        index: The positions of the features that `x` holds, or None for all.
        dim: The dimension of `x` along which those lie.
        x: The method's first argument.
        *rest: Its other arguments, which broadcast with `x`.
        **options: Its keyword arguments.

    Returns:
        The method's result.

    Raises:
        RuntimeError: If `x` has another number of features, or `index` is invalid.

    Example:
        >>> import torch, torch_ops
        >>> graph = torch.fx.symbolic_trace(torch_ops.nn.BoxCox(2)).graph
        >>> torch_ops.nn.apply_scaler in [node.target for node in graph.nodes]
        True
    """
    if symbolic.has_proxy(x, index, scaler.lambda1, *rest):
        return symbolic.record(apply_scaler, scaler, method, index, dim, x, *rest, **options)
    if type(x) is not Tensor or type(scaler.lambda1) is not torch.nn.Parameter:
        scaler = distributed_like(scaler, x)
    scaler = selected(scaler, index)
    function, dim = getattr(scaler, method), _dim_from_the_end(scaler, x, dim)
    if dim == -1:
        return function(x, *rest, **options)
    # The state broadcasts along the last dimension. The result keeps the layout of `x`.
    arguments = [
        a.expand(torch.broadcast_shapes(a.shape, x.shape)).movedim(dim, -1)
        if isinstance(a, Tensor)
        else a
        for a in rest
    ]
    return function(x.movedim(dim, -1), *arguments, **options).movedim(-1, dim)


def selected(scaler: Scaler, index: Index) -> Scaler:
    """The state of the features that `index` lists, or of all."""
    if index is None:
        return scaler
    positions = index if isinstance(index, Tensor) else torch.tensor(index, device="cpu")
    if positions.ndim > 1 or positions.is_floating_point() or positions.dtype == torch.bool:
        raise RuntimeError(
            f"{Kind(scaler.kind).layer_name}: index must be 1-D and of integers, got "
            f"{positions.dtype} of shape {list(positions.shape)}"
        )
    positions = positions.reshape(-1).to(scaler.offset.device, torch.int64)
    return scaler._map(lambda tensor: tensor[positions])


def _dim_from_the_end(scaler: Scaler, x: Tensor, dim: int) -> int:
    """The negative form of `dim`, once it is clear that `x` has the features there."""
    # Under torch.jit.trace a size is a tensor. The operator still checks that the shapes broadcast.
    if not is_jit_tracing():
        count = scaler.offset.shape[0]
        if x.ndim == 1 and count == 1:  # As in the fit, these are the values of a single feature.
            return -1
        if not -x.ndim <= dim < x.ndim or x.shape[dim] != count:
            raise RuntimeError(
                f"{Kind(scaler.kind).layer_name}: expected {count} features in dimension {dim}, "
                f"got shape {list(x.shape)}"
            )
    return dim % x.ndim - x.ndim


def is_distributed(tensor: object) -> bool:
    """Whether it is a DTensor. This avoids the slow import, before which no DTensor can exist."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def whole(tensor: Any) -> Tensor:
    """The tensor as a plain one. For a DTensor that is a collective, which all ranks must join."""
    return tensor.full_tensor() if is_distributed(tensor) else tensor


def distributed_like(scaler: Scaler, x: Tensor) -> Scaler:
    """The state as DTensors if `x` is one, and as plain tensors if not.

    Outside its forward pass, a layer that FSDP2 has sharded holds `lambda1` as a DTensor.
    """
    if not (is_distributed(x) or is_distributed(scaler.lambda1)):
        return scaler
    from torch.distributed.tensor import DTensor, Replicate

    def converted(tensor: Tensor) -> Tensor:
        if not isinstance(x, DTensor):
            return whole(tensor)
        if isinstance(tensor, DTensor):
            return tensor
        return DTensor.from_local(tensor, x.device_mesh, [Replicate()] * x.device_mesh.ndim)

    return scaler._map(converted)
