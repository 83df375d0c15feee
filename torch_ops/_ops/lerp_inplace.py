"""Linear interpolation in place, for moving averages and optimizer state."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._support import batching, checks, numbers, sharding, symbolic
from .._support.registry import Declined, Record, register
from .foreach_lerp import update_pairs
from .lerp import batch_arguments, definition, result_dtype
from .lerp_update import check_update, unbatched_self
from .stochastic_lerp import SHORT

_TENSOR, _SCALAR = torch.ops.myops.lerp_.default, torch.ops.myops.lerp_.Scalar


@torch.fx.node.has_side_effect
def lerp_(
    self: Tensor, end: Tensor, weight: Tensor | complex, *, stochastic: bool = False
) -> Tensor:
    """Move `self` towards `end` in place, and return it.

    `self` keeps its shape and dtype, so float32 state can follow bfloat16 weights. With
    `stochastic`, a 16-bit `self` is rounded up or down at random, so that small steps add up.
    """
    if symbolic.has_proxy(self, end, weight):
        return symbolic.record(lerp_, self, end, weight, stochastic=stochastic)
    if stochastic and self.dtype in SHORT:
        tensor = weight if isinstance(weight, Tensor) else numbers.as_tensor(weight, torch.float32)
        update_pairs([self], [end], [tensor], stochastic=True, single=True)
        return self
    if isinstance(weight, Tensor):
        return _TENSOR(self, end, weight)
    if numbers.needs_tensor(weight):
        dtype = checks.compute_dtype(result_dtype("lerp_", self, end, numbers.kind_of(weight)))
        return _TENSOR(self, end, numbers.as_tensor(weight, dtype))
    return _SCALAR(self, end, numbers.plain(weight))


def _vmap(info: Any, dims: Sequence[batching.Dim], self: Tensor, *rest: Any) -> tuple[Tensor, int]:
    samples = batching.samples((self, *rest), dims)
    rank = check_update(*samples).ndim
    if dims[0] is None:
        raise unbatched_self("lerp_")
    dtype = result_dtype("lerp_", *samples)
    lerp_(self.movedim(dims[0], 0), *batch_arguments(dims[1:], rest, dtype, rank))
    return self, dims[0]


register(
    Record(
        fake=check_update,
        vmap=_vmap,
        definition=definition,
        sharding=sharding.elementwise,
        fusion=Declined("Inductor sees lerp and a copy, which it fuses or puts back together"),
    ),
    _TENSOR,
    _SCALAR,
)
