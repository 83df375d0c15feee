"""`_stochastic_lerp`, the functional form of an update with stochastic rounding.

Its definition draws the kernel's random bits; csrc/math/stochastic_rounding.h explains them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._support import batching, sharding
from .._support.registry import Fusion, Record, register
from . import lerp
from .lerp_update import check_update

SHORT = (torch.bfloat16, torch.float16)

_OP = torch.ops.myops._stochastic_lerp.default
_WORD = 2**32 - 1


def check_seed(op: str, seed: Tensor) -> None:
    if seed.ndim or seed.dtype != torch.int64:
        raise RuntimeError(f"{op}: seed must be a 0-dim int64")


def _fake(self: Tensor, end: Tensor, weight: Tensor, seed: Tensor, stream: int) -> Tensor:
    check_update(self, end, weight, "_stochastic_lerp")
    check_seed("_stochastic_lerp", seed)
    if self.dtype not in SHORT:
        raise RuntimeError("_stochastic_lerp: self must be bfloat16 or float16")
    return torch.empty_like(self)


def _random_16_bits(like: Tensor, seed: Tensor, stream: int) -> Tensor:
    """In int64. Each multiplier is taken below 2^31 in size, so that no product overflows."""
    index = torch.view_copy(torch.arange(like.numel(), device=like.device), like.shape)
    key0 = (seed & _WORD) + (stream * 0x9E3779B9 & _WORD)
    key1 = seed // 2**32 + (stream * 0x85EBCA6B & _WORD)
    x = (index + index // 2**32 * 0x9E3779B9 + key0) & _WORD
    x = ((x ^ x // 2**16) * 0x7FEB352D + key1) & _WORD
    return ((x ^ x // 2**15) * (0x846CA68B - 2**32) & _WORD) // 2**16


def definition(self: Tensor, end: Tensor, weight: Tensor, seed: Tensor, stream: int) -> Tensor:
    exact = lerp.definition(self.float(), end.float(), weight.float())
    info, size = torch.finfo(self.dtype), exact.abs()
    normal = size.clamp(info.tiny, info.max)
    unit = normal * info.eps / (2 * normal.frexp().mantissa)  # the distance to the next value
    below = (size / unit).floor()
    carry = (size / unit - below + _random_16_bits(self, seed, stream) / 2**16).floor()
    return torch.where(size < torch.inf, ((below + carry) * unit).copysign(exact), exact)


def _vmap(info: Any, dims: Sequence[batching.Dim], *arguments: Any) -> tuple[Tensor, int]:
    # An element's index, and so its random bits, are those within its sample.
    samples = (batching.nth_sample(arguments, dims, i) for i in range(info.batch_size))
    return torch.stack([_OP(*sample) for sample in samples]), 0


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=definition,
        sharding=sharding.elementwise,
        fusion=Fusion(definition, on_cpu=False),
    ),
    _OP,
)
