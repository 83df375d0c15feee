"""Linear interpolation in place, over lists of tensors."""

from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

from .._compat import is_compiling, is_jit_tracing, require
from .._ops import lerp
from .._ops.lerp import Weight
from .._registry import batching, numbers, sharding, symbolic
from .._registry.checks import SHORT
from .._registry.packets import make_quick, publish
from .._registry.records import Declined, Record, register
from . import batches, rounding
from .checks import WRITES, check_update, unbatched_self

# csrc/averaging/foreach_lerp.cpp says how these three differ.
_WITH_NUMBER = torch.ops.myops.foreach_lerp_
_PAIRS = torch.ops.myops._lerp_pairs_
_PAIRS_WHOLE = torch.ops.myops._lerp_pairs_whole_

_Item = TypeVar("_Item")


@torch.fx.node.has_side_effect
def foreach_lerp_(
    self: Iterable[Tensor],
    end: Iterable[Tensor],
    weight: Tensor | numbers.Number | Iterable[Tensor | numbers.Number],
    *,
    stochastic: bool = False,
    generator: torch.Generator | None = None,
) -> None:
    """Move many tensors towards their partners in place, as one threaded job.

    This is `lerp_` for all the parameters of a model. Everything is read before anything is
    written, so a tensor that is listed twice, as a tied weight is, moves once.

    Args:
        self: The tensors to update. They are floating or complex, and of any shapes.
        end: A tensor for each one in `self`, of the same shape. Its dtype may differ.
        weight: How far to move. A number or a 0-dim tensor for all pairs, or a list with an item
            for each pair: a number, or a tensor that broadcasts to the pair's shape.
        stochastic: Whether to round the bfloat16 and float16 tensors of `self` up or down at
            random, so that the expected result is the float32 one. Wider dtypes ignore it.
        generator: The source of that randomness. By default it is torch's global generator for the
            device of the first tensor. Nothing is drawn unless some rounding is stochastic.

    Returns:
        None. The results are in the tensors of `self`.

    Raises:
        RuntimeError: If the lists differ in length, if a pair differs in shape or would be refused
            by `lerp_`, or if a tensor requires grad outside `torch.no_grad()`. Nothing is then
            changed.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> averages = [torch.zeros(2), torch.zeros(())]
        >>> torch_ops.foreach_lerp_(averages, [torch.tensor([4.0, 8.0]), torch.tensor(12.0)], 0.25)
        >>> averages
        [tensor([1., 2.]), tensor(3.)]
    """
    targets, sources = _listed(self), _listed(end)
    is_shared = isinstance(weight, Tensor) or numbers.is_number(weight)
    weights = [cast("Weight", weight)] if is_shared else _listed(cast("Iterable[Weight]", weight))
    if symbolic.has_proxy(targets, sources, weights):
        arguments = targets, sources, weight if is_shared else weights
        symbolic.record(foreach_lerp_, *arguments, stochastic=stochastic, generator=generator)
        return
    if isinstance(weight, Tensor) and weight.ndim > 0:
        raise RuntimeError(
            f"foreach_lerp_: a weight for all pairs must be 0-dim, got {list(weight.shape)}; "
            "pass a list with one for each"
        )
    if not is_shared and len(weights) != len(targets):
        raise RuntimeError(_wrong_count(len(targets), len(weights)))
    stochastic = stochastic and has_short(targets)
    needs_tensor = stochastic or is_compiling() or numbers.is_traced_numpy(weight)
    if numbers.is_number(weight) and not needs_tensor:
        _WITH_NUMBER(targets, sources, numbers.plain(weight))
        return
    check_same_shapes(targets, sources)
    seed = rounding.draw_seed(targets[0].device, generator) if stochastic else None
    update_pairs(targets, sources, weights, seed)


def _listed(items: Iterable[_Item]) -> list[_Item]:
    """The items as a list. A torch.fx proxy cannot be iterated, so it is returned as it is."""
    return cast("list[_Item]", items) if symbolic.has_proxy(items) else list(items)


def has_short(tensors: Sequence[Tensor]) -> bool:
    """Whether stochastic rounding would apply to any of the tensors."""
    return any(tensor.dtype in SHORT for tensor in tensors)


def check_same_shapes(self: Sequence[Tensor], end: Sequence[Tensor]) -> None:
    """Refuse an end that `update_pairs` would broadcast. That function checks all the rest."""
    if is_jit_tracing():  # It would warn about each comparison of sizes.
        return
    for index, (target, source) in enumerate(zip(self, end, strict=False)):
        if target.shape != source.shape:
            raise RuntimeError(_wrong_shapes(index, target, source))


def update_pairs(
    self: list[Tensor],
    end: list[Tensor],
    weights: Sequence[Tensor | numbers.Number],
    seed: Tensor | None,
) -> None:
    """Apply `lerp_` to each pair, with one weight for all or one for each.

    With a seed, the 16-bit tensors of `self` are rounded stochastically.
    """
    if not self and not end:
        return
    # A float64 weight would raise the precision of a 0-dim pair, which a number must not do.
    is_wide = any(t.dtype in (torch.float64, torch.complex128) for t in self + end)
    dtype = torch.float64 if is_wide else torch.float32
    tensors = [w if isinstance(w, Tensor) else numbers.as_tensor(w, dtype) for w in weights]
    # On other devices Inductor fuses the pairs, so there it should see them one by one.
    op = _PAIRS_WHOLE if is_compiling() and all(t.is_cpu for t in self) else _PAIRS
    op(self, end, tensors, seed)


def for_each_pair(items: _Item | list[_Item], count: int) -> list[_Item]:
    """Spell out a weight that all pairs share, whether it comes alone or in a list of one."""
    listed = items if isinstance(items, list) else [items]
    return listed * count if len(listed) == 1 else listed


def _pair_name(index: int) -> str:
    return f"foreach_lerp_ (pair {index})"


def _wrong_count(pairs: int, weights: int) -> str:
    return f"foreach_lerp_: weight must have one item for each of {pairs} pairs, got {weights}"


def _wrong_shapes(index: int, self: Tensor, end: Tensor) -> str:
    shapes = f"{list(self.shape)} and {list(end.shape)}"
    return f"{_pair_name(index)}: self and end must be of one shape, got {shapes}"


def _require_same_shape(index: int, self: Tensor, end: Tensor) -> None:
    """Unlike a comparison of shapes, this also takes sizes that depend on data."""
    require(self.ndim == end.ndim, lambda: _wrong_shapes(index, self, end))
    for m, n in zip(self.shape, end.shape, strict=True):
        require(m == n, lambda: _wrong_shapes(index, self, end))


# The three operators share the functions below. A weight that is not a list is the number of the
# public operator, which has no seed.


def _fake(
    self: list[Tensor], end: list[Tensor], weight: Weight | list[Weight], seed: Tensor | None = None
) -> None:
    if len(self) != len(end):
        raise RuntimeError(
            f"foreach_lerp_: self and end must be of one length, got {len(self)} and {len(end)}"
        )
    weights: list[Weight] = for_each_pair(weight, len(self))
    if len(weights) != len(self):
        raise RuntimeError(_wrong_count(len(self), len(weights)))
    if not isinstance(weight, list):
        for index, pair in enumerate(zip(self, end, strict=True)):
            _require_same_shape(index, *pair)
    if seed is not None:
        rounding.check_seed("foreach_lerp_", seed)
    # Stochastic lerp_ arrives as a list of one pair, and its errors should bear its own name.
    is_lone_update = seed is not None and len(self) == 1
    for index, update in enumerate(zip(self, end, weights, strict=True)):
        check_update(*update, "lerp_" if is_lone_update else _pair_name(index))


def _update(
    self: list[Tensor], end: list[Tensor], weight: Weight | list[Weight], seed: Tensor | None = None
) -> None:
    _fake(self, end, weight, seed)
    batches.update(self, end, for_each_pair(weight, len(self)), seed)


def _vmap(
    info: batching.VmapInfo,
    dims: Sequence[batching.Dim | list[batching.Dim]],
    self: list[Tensor],
    end: list[Tensor],
    weight: Weight | list[Weight],
    seed: Tensor | None = None,
) -> tuple[None, None]:
    weights: list[Weight] = for_each_pair(weight, len(self))
    self_dims, end_dims = cast("Sequence[list[batching.Dim]]", dims[:2])
    weight_dims: list[batching.Dim] = for_each_pair(dims[2], len(self))
    self_samples, end_samples = batching.samples(self, self_dims), batching.samples(end, end_dims)
    weight_samples = batching.samples(weights, weight_dims)
    _fake(self_samples, end_samples, weight_samples if isinstance(weight, list) else weight)

    if seed is not None:
        if None in self_dims:
            raise unbatched_self("stochastic rounding")
        # An element's random bits follow its index within its sample, so each sample needs a call.
        all_dims = self_dims, end_dims, weight_dims, dims[3]
        for index in range(info.batch_size):
            _PAIRS(*batching.nth_sample((self, end, weights, seed), all_dims, index))
        return None, None

    targets, sources, weights = list(self), list(end), list(weights)
    for i, self_dim in enumerate(self_dims):
        if self_dim is not None:
            rank = self_samples[i].ndim
            samples = self_samples[i], end_samples[i], weight_samples[i]
            dtype = lerp.result_dtype("foreach_lerp_", *samples)
            targets[i] = self[i].movedim(self_dim, 0)
            sources[i] = batching.full_batch(end[i], end_dims[i], rank, info.batch_size)
            weights[i] = lerp.batch_argument(weights[i], weight_dims[i], dtype, rank)
        elif end_dims[i] is not None or weight_dims[i] is not None:
            raise unbatched_self("foreach_lerp_")
    if isinstance(weight, list):
        _PAIRS(targets, sources, weights, None)
    else:
        _WITH_NUMBER(targets, sources, weight)
    return None, None


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=WRITES,
        sharding=sharding.pairwise,
        fusion=Declined("Inductor sees lerp and copies, or on the CPU the whole threaded job"),
    ),
    _WITH_NUMBER.default,
    _PAIRS.default,
    _PAIRS_WHOLE.default,
    kernel=_update,
)
make_quick(_PAIRS)
publish(_WITH_NUMBER, foreach_lerp_)
