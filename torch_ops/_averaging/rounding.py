"""Stochastic rounding: its seeds, and `_stochastic_lerp`, which is one update out of place.

The definition repeats csrc/math/stochastic_rounding.h in torch operations, so every device rounds
with the same random bits. It needs neither float64 nor `frexp`, which some devices lack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops import lerp
from .._registry import batching, sharding
from .._registry.checks import SHORT
from .._registry.records import Fusion, Record, register
from .checks import check_update

_OP = torch.ops.myops._stochastic_lerp.default
_WORD = 2**32 - 1


def draw_seed(device: torch.device, generator: torch.Generator | None) -> Tensor:
    """Draw a seed from `generator`, or else from the global generator of `device`."""
    if generator is None:
        return torch.randint(2**62, (), device=device)
    return torch.randint(2**62, (), device=generator.device, generator=generator)


def seed_of_step(step: Tensor) -> Tensor:
    """Make a seed from a 0-dim count of steps, on its device and without reading its value.

    The kernel adds the low half of a seed to each element's index, so the seeds of successive steps
    must be far apart. Each half is therefore a multiple of a large odd number.
    """
    step = step.long() & _WORD
    low, high = step * 0x2C1B3C6D & _WORD, step * 0x297A2D39 & (2**30 - 1)
    return high * 2**32 + low


def check_seed(op: str, seed: Tensor) -> None:
    if seed.ndim or seed.dtype != torch.int64:
        raise RuntimeError(f"{op}: seed must be a 0-dim int64")


def _fake(self: Tensor, end: Tensor, weight: Tensor, seed: Tensor, stream: int) -> Tensor:
    check_update(self, end, weight, "_stochastic_lerp")
    check_seed("_stochastic_lerp", seed)
    if self.dtype not in SHORT:
        raise RuntimeError("_stochastic_lerp: self must be bfloat16 or float16")
    return torch.empty_like(self)


def _random_16_bits(index: Tensor, stream: Tensor | int, seed: Tensor) -> Tensor:
    """Hash each element's index to a number below 2^16, as the kernel does.

    Torch has little arithmetic for uint32, so this works in int64 and masks each result to 32 bits.
    The last multiplier has 2^32 subtracted, which keeps the product within int64 and leaves its low
    32 bits as they are.
    """
    key0 = (seed & _WORD) + (stream * 0x9E3779B9 & _WORD)
    key1 = seed // 2**32 + (stream * 0x85EBCA6B & _WORD)
    x = (index + index // 2**32 * 0x9E3779B9 + key0) & _WORD
    x = ((x ^ x // 2**16) * 0x7FEB352D + key1) & _WORD
    return ((x ^ x // 2**15) * (0x846CA68B - 2**32) & _WORD) // 2**16


def _truncate_at_random(size: Tensor, random: Tensor, dropped: int) -> Tensor:
    """Add random bits to the low `dropped` bits of each float32, and then clear those bits."""
    bits = torch.view_copy(size, torch.int32) + random // 2 ** (16 - dropped)
    return torch.view_copy((bits & -(2**dropped)).int(), torch.float32)


def rounded(
    exact: Tensor, dtype: torch.dtype, index: Tensor, stream: Tensor | int, seed: Tensor
) -> Tensor:
    """Round float32 values at random, to ones that `dtype` holds exactly or that overflow it."""
    size, random = exact.abs(), _random_16_bits(index, stream, seed)
    if dtype == torch.bfloat16:
        result = _truncate_at_random(size, random, dropped=16)
    else:
        # Adding the least normal float16 moves a subnormal into the normal range, where the spacing
        # is the same. It is rounded there, and moved back.
        least_normal = torch.finfo(torch.float16).tiny
        lift = (size < least_normal).float() * least_normal
        result = _truncate_at_random(size + lift, random, dropped=13) - lift
    return torch.where(size < torch.inf, result.copysign(exact), exact)


def _definition(self: Tensor, end: Tensor, weight: Tensor, seed: Tensor, stream: int) -> Tensor:
    exact = lerp.definition(self.float(), end.float(), weight.float())
    index = torch.view_copy(torch.arange(self.numel(), device=self.device), self.shape)
    return rounded(exact, self.dtype, index, stream, seed)


def _vmap(
    info: batching.VmapInfo, dims: Sequence[batching.Dim], *arguments: Tensor | int
) -> tuple[Tensor, int]:
    # An element's random bits follow its index within its sample, so each sample needs a call.
    samples = (batching.nth_sample(arguments, dims, i) for i in range(info.batch_size))
    return torch.stack([_OP(*sample) for sample in samples]), 0


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=sharding.elementwise,
        fusion=Fusion(_definition, on_cpu=False),
    ),
    _OP,
)
