"""Updates a list of tensors on a device that has no kernel of ours.

Each torch operation is a kernel launch there. So the tensors are gathered into batches of a bounded
size, each batch takes one interpolation, and the results are scattered back.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from .._compat import add_to_each, copy_to_each
from .._ops import lerp
from .._ops.lerp import Weight
from .._registry.checks import SHORT
from .._registry.records import moved_to
from . import rounding

# The most elements in a batch. It bounds the extra memory, at some tens of megabytes.
_BATCH = 2**20


class _Piece(NamedTuple):
    """A run of one pair's elements."""

    operands: Sequence[Tensor]
    """Views of one shape: the target, the end, and the weight unless all elements share it."""

    pair: int
    start: int


def update(
    self: list[Tensor], end: list[Tensor], weights: list[Weight], seed: Tensor | None
) -> None:
    """Move each tensor of `self`, with the result and the random bits of the CPU's kernel."""
    # All is read before anything is written, so a target that shares its memory is written last.
    # So is a conjugated or negated view, to which torch cannot write as part of a list.
    sources = [tensor for tensor in (*end, *weights) if isinstance(tensor, Tensor)]
    shared = _overlapping([*self, *sources])
    copies = {i: t.clone() for i, t in enumerate(self) if i in shared or t.is_conj() or t.is_neg()}

    groups: dict[object, list[_Piece]] = defaultdict(list)
    for pair, (target, source, weight) in enumerate(zip(self, end, weights, strict=True)):
        others = [source, weight] if isinstance(weight, Tensor) and weight.ndim > 0 else [source]
        operands = [copies.get(pair, target), *(t.expand_as(target) for t in others)]
        # One odd stride would have CUDA copy a whole list tensor by tensor.
        is_contiguous = all(operand.is_contiguous() for operand in operands)
        group = groups[target.device, target.dtype, source.dtype, id(weight), is_contiguous]
        start = 0
        for views in _cut(operands):
            group.append(_Piece(views, pair, start))
            start += views[0].numel()
    for group in groups.values():
        for batch in _batches(group):
            _update_batch(batch, weights[batch[0].pair], seed)
    for pair, copy in copies.items():
        self[pair].copy_(copy)


def _overlapping(tensors: list[Tensor]) -> set[int]:
    """The positions of the tensors whose range of bytes meets that of another."""
    ranges = defaultdict(list)
    for position, t in enumerate(tensors):
        if t.numel() > 0 and not t.is_meta:
            # Elsewhere, as on MPS, `data_ptr` is no address, and each storage stands alone.
            has_address = t.is_cpu or t.is_cuda
            begin = t.data_ptr() if has_address else int(t.storage_offset()) * t.itemsize
            last = sum((n - 1) * step for n, step in zip(t.shape, t.stride(), strict=True))
            memory = t.device if has_address else t.untyped_storage()
            ranges[memory].append((begin, begin + (last + 1) * t.itemsize, position))
    found = set()
    for in_one_memory in ranges.values():
        reach, farthest = 0, 0
        for begin, end, position in sorted(in_one_memory):
            if begin < reach:
                found |= {position, farthest}
            if end > reach:
                reach, farthest = end, position
    return found


def _cut(operands: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """Cut tensors of one shape into views that fit a batch, in row-major order."""
    if operands[0].numel() <= _BATCH:
        yield operands
        return
    rows = _BATCH // operands[0][0].numel()
    for views in zip(*(t.split(rows) if rows > 0 else t.unbind() for t in operands), strict=True):
        yield from _cut(views)


def _batches(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    size = 0
    for piece in pieces:
        if size + piece.operands[0].numel() > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.operands[0].numel()
    yield batch


def _update_batch(batch: list[_Piece], weight: Weight, seed: Tensor | None) -> None:
    targets, *others = zip(*(piece.operands for piece in batch), strict=True)
    sizes = [target.numel() for target in targets]

    def parts_of(flat: Tensor) -> list[Tensor]:
        return [part.view(t.shape) for part, t in zip(flat.split(sizes), targets, strict=True)]

    def gathered(tensors: tuple[Tensor, ...]) -> Tensor:
        flat = targets[0].new_empty(sum(sizes), dtype=tensors[0].dtype)
        copy_to_each(parts_of(flat), tensors)
        return flat

    self, end, *own_weights = map(gathered, (targets, *others))
    if own_weights:
        (weight,) = own_weights
    elif isinstance(weight, Tensor) and weight.is_cpu:
        weight = weight.item()
    if seed is None or self.dtype not in SHORT:
        result = lerp.in_few_launches(self, end, weight)
    else:
        exact = lerp.in_few_launches(self.float(), end.float(), weight).float()
        index, pair = _positions(batch, sizes, self.device)
        result = rounding.rounded(exact, self.dtype, index, pair, moved_to(self, seed))
    copy_to_each(targets, parts_of(result.to(self.dtype)))


def _positions(batch: list[_Piece], sizes: list[int], device: torch.device) -> list[Tensor]:
    """Each element's index within its pair, and that pair's number. Its random bits follow both."""
    index = torch.arange(sum(sizes), device=device)
    pair = torch.zeros_like(index)
    shifts = [piece.start - at for piece, at in zip(batch, accumulate([0, *sizes]), strict=False)]
    add_to_each(index.split(sizes), shifts)
    add_to_each(pair.split(sizes), [piece.pair for piece in batch])
    return [index, pair]
