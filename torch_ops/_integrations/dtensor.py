"""Gives DTensor each operator's sharding rule."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from .._averaging.foreach_lerp import for_each_pair
from .._compat import RELEASE, Operator, schema_of
from .._registry import sharding
from .._registry.records import RECORDS, Declined, Function

# Multiples of these are added to a seed. They are odd, and wide enough to change both its halves.
_SEED_STEP_PER_SHARD = 0x9E3779B97F4A7
_SEED_STEP_PER_GROUP = 0xC2B2AE3D27D4F


@dataclass(frozen=True)
class _Layout:
    """How a DTensor is spread over the ranks."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]


def _placement(place: sharding.Place | None) -> Placement | None:
    if isinstance(place, int):
        return Shard(place)
    return {"whole": Replicate(), "sum": Partial(), None: None}[place]


def _placements(rule: Function, *arguments: object) -> list[list[Placement | None]]:
    return [list(map(_placement, outputs + inputs)) for outputs, inputs in rule(*arguments)]


def _local_operand(label: str, operand: Tensor, self: Tensor, *, is_weight: bool) -> Tensor:
    """The part of an end or a weight that meets this rank's part of `self`."""
    if not isinstance(operand, DTensor):
        if isinstance(self, DTensor) and operand.ndim > 0:
            raise RuntimeError(f"{label}: one is a DTensor and the other is not")
        return operand
    if not isinstance(self, DTensor):
        raise RuntimeError(f"{label}: one is a DTensor and the other is not")
    if operand.device_mesh != self.device_mesh:
        raise RuntimeError(f"{label}: the DTensors must be on one mesh")
    # lerp is linear in its ends, so each rank can update its own term of a sum over the ranks,
    # provided that it has the whole weight.
    wanted = [Replicate() if is_weight and p.is_partial() else p for p in self.placements]
    if list(operand.placements) != wanted or operand.shape != self.shape:
        operand = cast(DTensor, operand.expand(self.shape)).redistribute(self.device_mesh, wanted)
    return _local_shard(operand)


def _local_target(label: str, self: Tensor) -> Tensor:
    if not isinstance(self, DTensor):
        return self
    if any(isinstance(p, Partial) and p.reduce_op not in ("sum", "avg") for p in self.placements):
        raise RuntimeError(f"{label}: self is {self.placements}, which a sum cannot update")
    return _local_shard(self)


def _local_seed(seed: Tensor, layout: _Layout | None, group: int) -> Tensor:
    """This rank's seed for a group of tensors with one layout, or for the plain tensors.

    Replicas must get the same seed, or they would drift apart. Different shards and different
    groups get different seeds, so that their rounding errors are independent.
    """
    shard = 0
    if layout is not None:
        mesh, is_copied = layout.mesh, [p.is_replicate() for p in layout.placements]
        for dim, position in enumerate(mesh.get_coordinate() or []):
            shard = shard * mesh.size(dim) + (0 if is_copied[dim] else position)
        if any(is_copied):
            # Each rank may have drawn a seed of its own, so replicas settle on the greatest.
            greatest = [Partial("max") if copied else Replicate() for copied in is_copied]
            seed = DTensor.from_local(seed, mesh, greatest).full_tensor()
    return seed + (shard * _SEED_STEP_PER_SHARD + group * _SEED_STEP_PER_GROUP) % 2**62


def _group_by_layout(tensors: list[Tensor]) -> dict[_Layout | None, list[int]]:
    groups = defaultdict(list)
    for index, t in enumerate(tensors):
        layout = _Layout(t.device_mesh, t.placements) if isinstance(t, DTensor) else None
        groups[layout].append(index)
    return groups


def _pairwise(
    op: Operator,
    self: list[Tensor],
    end: list[Tensor],
    weight: complex | list[Tensor],
    seed: Tensor | None = None,
) -> None:
    """Run a list operator of lerp on this rank's shards."""
    RECORDS[op].fake(self, end, weight, seed)
    labels = [f"foreach_lerp_ (pair {index})" for index in range(len(self))]

    def local_operands(operands: list[Tensor], *, is_weight: bool) -> list[Tensor]:
        triples = zip(labels, operands, self, strict=True)
        return [_local_operand(*triple, is_weight=is_weight) for triple in triples]

    targets = [_local_target(*pair) for pair in zip(labels, self, strict=True)]
    sources = local_operands(end, is_weight=False)
    if not isinstance(weight, list):
        op(targets, sources, weight)
        return
    weights = local_operands(for_each_pair(weight, len(self)), is_weight=True)
    if seed is None:
        op(targets, sources, weights, None)
        return
    # The seed depends on the layout, and one model may mix several, as FSDP does when it is
    # combined with tensor parallelism.
    for group, (layout, members) in enumerate(_group_by_layout(self).items()):
        lists = ([tensors[i] for i in members] for tensors in (targets, sources, weights))
        op(*lists, _local_seed(seed, layout, group))


def _add_handler(op: Operator, handler: Function) -> None:
    """Have DTensor call the handler, with the operator's arguments, in place of a rule."""
    handlers: Any = DTensor._op_dispatcher._custom_op_handlers
    handlers[op] = lambda _, args, kwargs: handler(*args, **kwargs)


def _local_shard(dtensor: Any) -> Tensor:
    """The tensor that holds this rank's shard. The public `to_local` returns only a view of it."""
    return dtensor._local_tensor


def _add_sharding_rule(op: Operator, rule: Function) -> None:
    """Give DTensor a rule, which lists placements of the outputs and inputs on one mesh dimension.

    Torch's `register_sharding` will not do: it leaves lists and flags out of its cache key, gathers
    when a rank has no rows, and cannot turn a shape argument into the local shape.
    """
    # Before 2.12, a dimension shorter than the mesh is gathered first.
    uneven: Any = {"allow_uneven_sharding": True} if RELEASE >= (2, 12) else {}

    def strategy(call: Any) -> Any:
        arguments = [
            a.strategies[0].output_spec if isinstance(a, OpStrategy) else a
            for a in call.args_schema
        ]
        return expand_to_full_mesh_op_strategy(
            call.get_mesh_from_args(),
            call,
            rule(*arguments),
            input_index=len(schema_of(op).returns),
            inplace_op=schema_of(op).is_mutable,
            **uneven,
        )

    propagator = DTensor._op_dispatcher.sharding_propagator
    keywords = [argument.name for argument in schema_of(op).arguments if argument.kwarg_only]
    propagator.register_op_strategy(op, strategy, RuntimeSchemaInfo(1, keywords or None))
    for index, argument in enumerate(schema_of(op).arguments):
        if argument.name == "shape":
            propagator.op_to_shape_and_stride_idx[op] = index


def register() -> None:
    for op, record in RECORDS.items():
        if record.sharding is sharding.pairwise:
            _add_handler(op, partial(_pairwise, op))
        elif not isinstance(record.sharding, Declined):
            _add_sharding_rule(op, partial(_placements, record.sharding))
