"""Linear interpolation in place, for moving averages and optimizer state."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import known, require
from .._support import batching, checks, numbers, sharding
from .._support.registry import Declined, Record, register
from .lerp import Weight, batch_arguments, definition, result_dtype

_TENSOR, _SCALAR = torch.ops.myops.lerp_.default, torch.ops.myops.lerp_.Scalar
_FOREACH_SCALAR = torch.ops.myops.foreach_lerp_.default
_FOREACH_TENSOR = torch.ops.myops._foreach_lerp_tensor_.default


def lerp_(self: Tensor, end: Tensor, weight: Tensor | complex) -> Tensor:
    """Move `self` towards `end` in place, and return it.

    `self` keeps its shape and dtype, so float32 state can follow bfloat16 weights.
    """
    if isinstance(weight, Tensor):
        return _TENSOR(self, end, weight)
    if numbers.recompiles_on_numbers():
        dtype = checks.compute_dtype(result_dtype("lerp_", self, end, weight))
        return _TENSOR(self, end, numbers.as_tensor(weight, dtype))
    return _SCALAR(self, end, numbers.plain(weight))


def foreach_lerp_(self: Sequence[Tensor], end: Sequence[Tensor], weight: complex) -> None:
    """Apply `lerp_` to each pair of tensors of equal shape, as one threaded job.

    It has no derivative, so call it on parameters under `torch.no_grad()`.
    """
    if numbers.recompiles_on_numbers():
        _FOREACH_TENSOR(list(self), list(end), numbers.as_tensor(weight))
    else:
        _FOREACH_SCALAR(list(self), list(end), numbers.plain(weight))


def _may_overlap_itself(tensor: Tensor) -> bool:
    """Each stride must clear all that the smaller ones can reach."""
    dims = [
        (n, stride) for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if known(n > 1)
    ]
    for index, (_, stride) in enumerate(dims):
        others = dims[:index] + dims[index + 1 :]
        if known(stride <= sum((n - 1) * s for n, s in others if known(s <= stride))):
            return not known(tensor.numel() == 0)
    return False


def _fake(self: Tensor, end: Tensor, weight: Weight, op: str = "lerp_") -> Tensor:
    if checks.common_device(op, self=self, end=end, weight=weight) != self.device:
        raise RuntimeError(f"{op}: self on {self.device} cannot hold a result from another device")
    dtype = result_dtype(op, self, end, weight)
    if dtype.is_complex and not self.is_complex():
        raise RuntimeError(
            f"{op}: self of dtype {self.dtype} cannot hold a result of dtype {dtype}"
        )
    checks.check_broadcasts_to_self(op, "end", end, self)
    if isinstance(weight, Tensor):
        checks.check_broadcasts_to_self(op, "weight", weight, self)
    if _may_overlap_itself(self):
        raise RuntimeError(
            f"{op}: self of shape {list(self.shape)} and strides {list(self.stride())} may overlap "
            "itself in memory; clone it first"
        )
    return self


def _check_pair(op: str, self: Tensor, end: Tensor, weight: Weight) -> None:
    def message() -> str:
        shapes = f"{list(self.shape)} and {list(end.shape)}"
        return f"{op}: self and end must be of one shape, got {shapes}"

    require(self.ndim == end.ndim, message)
    for m, n in zip(self.shape, end.shape, strict=True):
        require(m == n, message)
    _fake(self, end, weight, op)


def _foreach_fake(self: list[Tensor], end: list[Tensor], weight: Weight) -> None:
    if len(self) != len(end):
        raise RuntimeError(
            f"foreach_lerp_: self and end must be of one length, got {len(self)} and {len(end)}"
        )
    for index, pair in enumerate(zip(self, end, strict=True)):
        _check_pair(f"foreach_lerp_ (pair {index})", *pair, weight)


def _foreach_definition(self: list[Tensor], end: list[Tensor], weight: Weight) -> list[Tensor]:
    # All are read before any is written, as on the CPU, so tied tensors move once.
    return [definition(a, b, weight) for a, b in zip(self, end, strict=True)]


def _unbatched_self(op: str) -> RuntimeError:
    return RuntimeError(f"{op}: under vmap, self must be batched when another argument is")


def _vmap(info: Any, dims: Sequence[batching.Dim], self: Tensor, *rest: Any) -> tuple[Tensor, int]:
    samples = batching.samples((self, *rest), dims)
    rank = _fake(*samples).ndim
    if dims[0] is None:
        raise _unbatched_self("lerp_")
    dtype = result_dtype("lerp_", *samples)
    lerp_(self.movedim(dims[0], 0), *batch_arguments(dims[1:], rest, dtype, rank))
    return self, dims[0]


def _foreach_vmap(
    info: Any, dims: Sequence[Any], self: list[Tensor], end: list[Tensor], weight: Any
) -> tuple[None, None]:
    _foreach_fake(batching.samples(self, dims[0]), batching.samples(end, dims[1]), weight)
    targets, sources = list(self), list(end)
    for index, (self_dim, end_dim) in enumerate(zip(dims[0], dims[1], strict=True)):
        if self_dim is not None:
            targets[index] = self[index].movedim(self_dim, 0)
            rank = targets[index].ndim - 1
            sources[index] = batching.full_batch(end[index], end_dim, rank, info.batch_size)
        elif end_dim is not None:
            raise _unbatched_self("foreach_lerp_")
    (_FOREACH_TENSOR if isinstance(weight, Tensor) else _FOREACH_SCALAR)(targets, sources, weight)
    return None, None


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=definition,
        sharding=sharding.elementwise,
        fusion=Declined("Inductor sees lerp and a copy"),
    ),
    _TENSOR,
    _SCALAR,
)
register(
    Record(
        fake=_foreach_fake,
        vmap=_foreach_vmap,
        definition=_foreach_definition,
        sharding=sharding.pairwise,
        fusion=Declined("one threaded job is faster than a loop for each pair"),
    ),
    _FOREACH_TENSOR,
    _FOREACH_SCALAR,
)
