"""Lines a layer's state up with the features of its input."""

from typing import Any

import torch
from torch import Tensor

from ..._compat import is_jit_tracing
from ..._support.checks import brief
from . import OP

Options = tuple[bool, bool, bool, float | None]
"""The operator's `yeo_johnson`, `inverse`, `tails` and `nan`."""


def apply(x: Tensor, state: list[Tensor], index: Any, dim: int, options: Options) -> Tensor:
    return OP(x, *lined_up(x, state, index, dim, options), *options)


def lined_up(
    x: Tensor, state: list[Tensor], index: Any, dim: int, options: Options
) -> list[Tensor]:
    name = "YeoJohnson" if options[0] else "BoxCox"
    if index is not None:
        index = index if isinstance(index, Tensor) else torch.tensor(index)
        if index.ndim > 1 or index.is_floating_point() or index.dtype == torch.bool:
            raise RuntimeError(
                f"{name}: index must be 1-D and of integers, got {index.dtype} of shape "
                f"{brief(index.shape)}"
            )
        index = index.reshape(-1).to(state[0].device, torch.int64)
        state = [tensor[index] for tensor in state]
    # Under torch.jit.trace a size is a tensor, and the operator still checks that they broadcast.
    if not is_jit_tracing():
        count = state[0].shape[0]
        if x.ndim == 1 and count == 1:  # as in the fit, these are the values of a single feature
            return state
        if not -x.ndim <= dim < x.ndim or x.shape[dim] != count:
            raise RuntimeError(
                f"{name}: expected {count} features in dimension {dim}, got shape {brief(x.shape)}"
            )
    trailing = x.ndim - 1 - dim % x.ndim
    return [tensor.view(-1, *[1] * trailing) for tensor in state] if trailing else state
