"""Gives DTensor each operator's sharding rule."""

from functools import partial
from typing import Any

from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from .._compat import Operator, add_dtensor_handler, add_sharding_rule, local_shard
from .._support import sharding
from .._support.registry import RECORDS, Declined, Function


def _placement(place: sharding.Place | None) -> Placement | None:
    if isinstance(place, int):
        return Shard(place)
    return {"whole": Replicate(), "sum": Partial(), None: None}[place]


def _placements(rule: Function, *arguments: Any) -> list[list[Placement | None]]:
    return [list(map(_placement, outputs + inputs)) for outputs, inputs in rule(*arguments)]


def _pairwise(op: Operator, self: list[Any], end: list[Any], *rest: Any) -> None:
    RECORDS[op].fake(self, end, *rest)
    targets, sources = list(self), list(end)
    for i, (a, b) in enumerate(zip(self, end, strict=True)):
        if isinstance(a, DTensor) != isinstance(b, DTensor):
            raise RuntimeError(f"foreach_lerp_ (pair {i}): one is a DTensor and the other is not")
        if isinstance(a, DTensor):
            if b.placements != a.placements:
                b = b.redistribute(a.device_mesh, a.placements)
            targets[i], sources[i] = local_shard(a), local_shard(b)
    op(targets, sources, *rest)


def register() -> None:
    for op, record in RECORDS.items():
        if record.sharding is sharding.pairwise:
            add_dtensor_handler(op, partial(_pairwise, op))
        elif not isinstance(record.sharding, Declined):
            add_sharding_rule(op, partial(_placements, record.sharding))
