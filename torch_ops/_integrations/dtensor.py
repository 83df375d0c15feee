"""Gives DTensor each operator's sharding rule."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from .._compat import Operator, add_dtensor_handler, add_sharding_rule, local_shard
from .._support import sharding
from .._support.registry import RECORDS, Declined, Function

_STREAM_STEP = 0x9E3779B97F4A7  # odd, and wide enough to change both of the kernel's keys


def _placement(place: sharding.Place | None) -> Placement | None:
    if isinstance(place, int):
        return Shard(place)
    return {"whole": Replicate(), "sum": Partial(), None: None}[place]


def _placements(rule: Function, *arguments: Any) -> list[list[Placement | None]]:
    return [list(map(_placement, outputs + inputs)) for outputs, inputs in rule(*arguments)]


def _local_pair(label: str, self: Any, others: list[Any]) -> list[Any]:
    """The shards on this rank. `others` are the end and the weight."""
    if not isinstance(self, DTensor):
        if any(isinstance(other, DTensor) for other in others):
            raise RuntimeError(f"{label}: one is a DTensor and the other is not")
        return [self, *others]
    shards, mesh = [local_shard(self)], self.device_mesh
    if any(isinstance(p, Partial) and p.reduce_op not in ("sum", "avg") for p in self.placements):
        raise RuntimeError(f"{label}: self is {self.placements}, which a sum cannot update")
    for index, other in enumerate(others):
        if isinstance(other, DTensor):
            if other.device_mesh != mesh:
                raise RuntimeError(f"{label}: the DTensors must be on one mesh")
            # Partial sums can be interpolated one by one, if each rank has the whole weight.
            wanted = [Replicate() if index and p.is_partial() else p for p in self.placements]
            if list(other.placements) != wanted or other.shape != self.shape:
                expanded: Any = other.expand(self.shape)
                other = expanded.redistribute(mesh, wanted)
            other = local_shard(other)
        elif getattr(other, "ndim", 0) > 0:
            raise RuntimeError(f"{label}: one is a DTensor and the other is not")
        shards.append(other)
    return shards


def _shared_seed(seed: Tensor, targets: list[Any]) -> Tensor:
    """A seed on which replicas agree, or they would drift apart, and shards do not."""
    layouts = {(t.device_mesh, t.placements) for t in targets if isinstance(t, DTensor)}
    if len({mesh for mesh, _ in layouts}) != 1:
        raise RuntimeError("stochastic rounding needs all DTensors of a call on one mesh")
    mesh, shard = next(iter(layouts))[0], 0
    copied = [
        any(placements[d].is_replicate() for _, placements in layouts) for d in range(mesh.ndim)
    ]
    for dim, position in enumerate(mesh.get_coordinate() or []):
        shard = shard * mesh.size(dim) + position * (not copied[dim])
    if any(copied):
        greatest = [Partial("max") if is_copied else Replicate() for is_copied in copied]
        seed = DTensor.from_local(seed, mesh, greatest).full_tensor()
    return seed + shard * _STREAM_STEP


def _pairwise(op: Operator, self: list[Any], end: list[Any], weight: Any, *rest: Any) -> None:
    RECORDS[op].fake(self, end, weight, *rest)
    weights = weight * (len(self) // len(weight)) if rest else [weight] * len(self)
    pairs = [
        _local_pair(f"foreach_lerp_ (pair {i})", target, others)
        for i, (target, *others) in enumerate(zip(self, end, weights, strict=True))
    ]
    targets, sources, weights = map(list, zip(*pairs, strict=True))
    if not rest:
        return op(targets, sources, weight)
    seed, single = rest
    return op(targets, sources, weights, None if seed is None else _shared_seed(seed, self), single)


def register() -> None:
    for op, record in RECORDS.items():
        if record.sharding is sharding.pairwise:
            add_dtensor_handler(op, partial(_pairwise, op))
        elif not isinstance(record.sharding, Declined):
            add_sharding_rule(op, partial(_placements, record.sharding))
