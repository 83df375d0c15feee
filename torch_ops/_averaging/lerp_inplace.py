"""Linear interpolation in place, for moving averages and optimizer state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops.lerp import Weight, batch_argument, in_few_launches, result_dtype
from .._registry import batching, checks, numbers, sharding, symbolic
from .._registry.packets import publish
from .._registry.records import Declined, Record, register
from .checks import WRITES, check_update, unbatched_self
from .foreach_lerp import update_pairs
from .rounding import draw_seed

_LERP_ = torch.ops.myops.lerp_


@torch.fx.node.has_side_effect
def lerp_(
    self: Tensor,
    end: Tensor,
    weight: Tensor | numbers.Number,
    *,
    stochastic: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Move a tensor towards another in place: `self += weight * (end - self)`.

    `self` keeps its shape and dtype, so a float32 average can follow bfloat16 weights.

    Args:
        self: The tensor to update. It is floating or complex, and of any shape.
        end: The values at weight 1. A floating or complex tensor that broadcasts to `self`.
        weight: How far to move. A number, or a tensor that broadcasts to `self`.
        stochastic: Whether to round a bfloat16 or float16 `self` up or down at random, so that the
            expected result is the float32 one. Rounded to nearest, a small step would be lost.
            Wider dtypes ignore it.
        generator: The source of that randomness. By default it is torch's global generator for the
            device of `self`. Nothing is drawn unless the rounding is stochastic.

    Returns:
        `self`.

    Raises:
        RuntimeError: If an argument does not broadcast to `self`, if `self` cannot hold the
            result's dtype or may overlap itself in memory, or if stochastic rounding is asked for
            a derivative. `self` is then unchanged.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> average = torch.zeros(2)
        >>> torch_ops.lerp_(average, torch.tensor([4.0, 8.0], dtype=torch.bfloat16), 0.25)
        tensor([1., 2.])
    """
    checks.check_tensors("lerp_", self=self, end=end)
    if symbolic.has_proxy(self, end, weight):
        return symbolic.record(lerp_, self, end, weight, stochastic=stochastic, generator=generator)
    if stochastic and self.dtype in checks.SHORT:
        update_pairs([self], [end], [weight], draw_seed(self.device, generator))
        return self
    if numbers.is_traced_numpy(weight):
        return _LERP_(self, end, numbers.as_tensor(weight))
    return _LERP_(self, end, numbers.as_operand("lerp_", "weight", weight))


def _update(self: Tensor, end: Tensor, weight: Weight) -> Tensor:
    check_update(self, end, weight)
    return self.copy_(in_few_launches(self, end, weight))


def _vmap(
    info: batching.VmapInfo, dims: Sequence[batching.Dim], self: Tensor, end: Tensor, weight: Weight
) -> tuple[Tensor, int]:
    samples = batching.samples((self, end, weight), dims)
    rank = check_update(*samples).ndim
    if dims[0] is None:
        raise unbatched_self("lerp_")
    dtype = result_dtype("lerp_", *samples)
    end = batch_argument(end, dims[1], dtype, rank)
    weight = batch_argument(weight, dims[2], dtype, rank)
    lerp_(self.movedim(dims[0], 0), end, weight)
    return self, dims[0]


register(
    Record(
        fake=check_update,
        vmap=_vmap,
        definition=WRITES,
        sharding=sharding.elementwise,
        fusion=Declined("Inductor sees lerp and a copy, which it fuses or puts back together"),
    ),
    _LERP_.default,
    _LERP_.Scalar,
    kernel=_update,
)
publish(_LERP_, lerp_)
