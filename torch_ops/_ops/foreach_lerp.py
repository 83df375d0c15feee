"""Linear interpolation in place, over lists of tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import is_exporting, require
from .._support import batching, numbers, sharding, symbolic
from .._support.checks import brief
from .._support.registry import Declined, Record, beside, register
from . import lerp, stochastic_lerp
from .lerp_update import check_update, unbatched_self

_WITH_NUMBER = torch.ops.myops.foreach_lerp_.default
_WITH_TENSORS = torch.ops.myops._foreach_lerp_.default
_WHOLE = torch.ops.myops._foreach_lerp_whole_.default


@torch.fx.node.has_side_effect
def foreach_lerp_(
    self: Iterable[Tensor],
    end: Iterable[Tensor],
    weight: Tensor | complex | Iterable[Tensor | complex],
    *,
    stochastic: bool = False,
) -> None:
    """Apply `lerp_` to each pair of tensors of equal shape, as one threaded job.

    `weight` is a number, a 0-dim tensor, or a list with a number or a tensor for each pair. A pair
    that is listed twice moves once. It has no derivative, so call it under `torch.no_grad()`.
    """
    is_one = isinstance(weight, Tensor) or numbers.is_number(weight)
    targets, sources = _listed(self), _listed(end)
    weights: Any = weight if is_one else _listed(weight)
    if symbolic.has_proxy(targets, sources, weights):
        return symbolic.record(foreach_lerp_, targets, sources, weights, stochastic=stochastic)
    stochastic = stochastic and any(t.dtype in stochastic_lerp.SHORT for t in targets)
    if isinstance(weight, Tensor) and weight.ndim > 0:
        raise RuntimeError(
            f"foreach_lerp_: a weight for all pairs must be 0-dim, got {brief(weight.shape)}; "
            "pass a list with one for each"
        )
    if not is_one and len(weights) != len(targets):
        raise RuntimeError(_wrong_count(targets, weights))
    if numbers.is_number(weight) and not (stochastic or numbers.needs_tensor(weight)):
        return _WITH_NUMBER(targets, sources, numbers.plain(weight))
    # A number must not raise the precision of 0-dim pairs.
    wide = any(t.dtype in (torch.float64, torch.complex128) for t in targets + sources)
    dtype = torch.float64 if wide else torch.float32
    tensors = [
        item if isinstance(item, Tensor) else numbers.as_tensor(item, dtype)
        for item in ([weight] if is_one else weights)
    ]
    update_pairs(targets, sources, tensors, stochastic=stochastic, single=False)


def _listed(items: Any) -> Any:
    return items if symbolic.has_proxy(items) else list(items)


def update_pairs(
    self: list[Tensor], end: list[Tensor], weight: list[Tensor], *, stochastic: bool, single: bool
) -> None:
    """`single` is for `lerp_`, whose end may broadcast."""
    if not (self or end):
        return
    seed = torch.randint(2**62, (), device=self[0].device) if stochastic else None
    compiling = torch.compiler.is_dynamo_compiling() and not is_exporting()
    op = _WHOLE if compiling and all(t.is_cpu for t in self) else _WITH_TENSORS
    op(self, end, weight, seed, single)


def _wrong_count(self: list[Tensor], weight: list[Any]) -> str:
    return (
        f"foreach_lerp_: weight must have one item for each of {len(self)} pairs, got {len(weight)}"
    )


def _for_each(weight: Any, count: int) -> list[Any]:
    weights = weight if isinstance(weight, list) else [weight]
    return weights * count if len(weights) == 1 else weights


def _check_shapes(op: str, self: Tensor, end: Tensor) -> None:
    def message() -> str:
        shapes = f"{brief(self.shape)} and {brief(end.shape)}"
        return f"{op}: self and end must be of one shape, got {shapes}"

    require(self.ndim == end.ndim, message)
    for m, n in zip(self.shape, end.shape, strict=True):
        require(m == n, message)


def _fake(
    self: list[Tensor], end: list[Tensor], weight: Any, seed: Any = None, single: bool = False
) -> None:
    if len(self) != len(end):
        raise RuntimeError(
            f"foreach_lerp_: self and end must be of one length, got {len(self)} and {len(end)}"
        )
    weights = _for_each(weight, len(self))
    if len(weights) != len(self):
        raise RuntimeError(_wrong_count(self, weights))
    if seed is not None:
        stochastic_lerp.check_seed("foreach_lerp_", seed)
    for index, (a, b, w) in enumerate(zip(self, end, weights, strict=True)):
        op = "lerp_" if single else f"foreach_lerp_ (pair {index})"
        if not single:
            _check_shapes(op, a, b)
        check_update(a, b, w, op)


def _definition(
    self: list[Tensor], end: list[Tensor], weight: Any, seed: Any = None, single: bool = False
) -> list[Tensor]:
    values = []
    for index, (a, *others) in enumerate(zip(self, end, _for_each(weight, len(self)), strict=True)):
        b, w = (beside(a, other) for other in others)
        if seed is not None and a.dtype in stochastic_lerp.SHORT:
            values.append(stochastic_lerp.definition(a, b, w, seed.to(a.device), index))
        else:
            values.append(lerp.definition(a, b, w))
    return values


def _vmap(
    info: Any, dims: Sequence[Any], self: list[Tensor], end: list[Tensor], weight: Any, *rest: Any
) -> tuple[None, None]:
    count, (seed, single) = len(self), rest or (None, False)
    lists = self, end, _for_each(weight, count)
    list_dims = dims[0], dims[1], _for_each(dims[2], count)
    samples = [batching.samples(*pair) for pair in zip(lists, list_dims, strict=True)]
    _fake(samples[0], samples[1], samples[2], single=single)
    if any(d[0] is None and d != (None,) * 3 for d in zip(*list_dims, strict=True)):
        raise unbatched_self("lerp_" if single else "foreach_lerp_")
    if seed is not None:
        if None in dims[0]:
            raise unbatched_self("stochastic rounding")
        # An element's index, and so its random bits, are those within its sample.
        for index in range(info.batch_size):
            _WITH_TENSORS(
                *batching.nth_sample([*lists, seed], [*list_dims, dims[3]], index), single
            )
        return None, None
    targets, sources, weights = map(list, lists)
    for i, (self_dim, end_dim, weight_dim) in enumerate(zip(*list_dims, strict=True)):
        if self_dim is not None:
            rank, dtype = (
                self[i].ndim - 1,
                lerp.result_dtype("foreach_lerp_", *(s[i] for s in samples)),
            )
            targets[i] = self[i].movedim(self_dim, 0)
            sources[i] = batching.full_batch(end[i], end_dim, rank, info.batch_size)
            (weights[i],) = lerp.batch_arguments([weight_dim], [weights[i]], dtype, rank)
    if rest:
        _WITH_TENSORS(targets, sources, weights, None, single)
    else:
        _WITH_NUMBER(targets, sources, weight)
    return None, None


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=sharding.pairwise,
        fusion=Declined("Inductor sees lerp and copies, or on the CPU the whole threaded job"),
    ),
    _WITH_NUMBER,
    _WITH_TENSORS,
    _WHOLE,
)
