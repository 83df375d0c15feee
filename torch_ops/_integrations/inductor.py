"""Lets Inductor fuse the operators where that pays, and ties its cache to this build.

A call on another device, or a small one, is decomposed while it is traced. A large one on the CPU
stays whole until its neighbours are known, since alone our kernel is the faster.
"""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from .. import _compat
from .._loader import PACKAGE
from .._support import registry
from .._support.checks import FLOATS
from .._support.registry import RECORDS, Declined, Fusion, Record, lowered

# Those for which Inductor generates vector code on the CPU.
_VECTOR_DTYPES = {*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64}
# With fewer elements, the cost of calling a kernel from compiled code outweighs what it can gain.
_LARGE = 4096
# Functionalization turns each of the second into the first and a copy, which Inductor can undo.
_IN_PLACE = {
    torch.ops.myops.lerp.default: torch.ops.myops.lerp_.default,
    torch.ops.myops.lerp.Scalar: torch.ops.myops.lerp_.Scalar,
}


def _fusable() -> dict[_compat.Operator, Record]:
    return {op: r for op, r in RECORDS.items() if not isinstance(r.fusion, Declined)}


def _has_vector_code(args: Any) -> bool:
    dtypes = {t.dtype for t in args if isinstance(t, Tensor) and (t.is_cpu or t.is_complex())}
    return dtypes <= _VECTOR_DTYPES and not any(isinstance(a, complex) for a in args)


class _ShortExpressions(TorchFunctionMode):
    """Inductor expands a shared subexpression at each use, which is exponential in a long
    definition: a layer took ten minutes to compile. This ends an expression when it grows long.
    """

    _LONGEST = 60
    _lengths = WeakTensorKeyDictionary()  # shared, since one definition may call another

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or result in self._lengths:
            return result
        operands = [a for a in (*args, *(kwargs or {}).values()) if isinstance(a, Tensor)]
        length = 1 + sum(self._lengths.get(operand, 1) for operand in operands)
        if length > self._LONGEST:
            result, length = _compat.inductor_buffer(result), 1
        self._lengths[result] = length
        return result


def _decomposition(record: Any, *args: Any, **kwargs: Any) -> Any:
    result = record.fake(*args, **kwargs)
    like = result if isinstance(result, Tensor) else args[0]
    is_small = record.fusion.on_cpu and _compat.always(like.numel() < _LARGE)
    if not _has_vector_code(args) or (registry.has_kernel(like.device) and not is_small):
        return NotImplemented
    with nullcontext() if record.fusion.on_cpu else _ShortExpressions():
        return lowered(record.fake, record.fusion.definition, *args, **kwargs)


def register() -> None:
    # A cached graph holds our decompositions and derivative formulas, but its key does not.
    files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    _compat.add_to_compile_cache_key(digest.hexdigest())
    _compat.add_inductor_decompositions(
        {op: partial(_decomposition, record) for op, record in _fusable().items()}
    )


def _source(node: Node) -> Node:
    while _compat.is_alias(node):
        node = node.all_input_nodes[0]
    return node


def _users(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _users(user) if _compat.is_alias(user) else [user]


def _can_fuse(node: Node) -> bool:
    """Whether Inductor would write a loop for the node."""
    fusion = getattr(RECORDS.get(node.target), "fusion", None)  # type: ignore[call-overload]
    return fusion.on_cpu if isinstance(fusion, Fusion) else not _compat.works_in_memory(node)


def _is_full_mask(value: Any, result: Tensor) -> bool:
    """Whether a bool tensor changes along the innermost dimension of the result, in memory."""
    if not isinstance(value, Tensor) or value.dtype != torch.bool:
        return False
    steps = result.stride()
    return any(
        _compat.always(step == 1) and not _compat.always((size == 1) | (stride == 0))
        for size, stride, step in zip(value.shape, value.stride(), steps, strict=False)
    )


def _is_update(node: Node) -> bool:
    """Whether all that happens to an input of the graph is that the result overwrites it."""
    self: Any = node.args[0]
    if node.target not in _IN_PLACE or self.op != "placeholder" or len(node.users) != 1:
        return False
    (user,) = node.users
    return (
        (user.target, user.args) == (torch.ops.aten.copy_.default, (self, node))
        and set(self.users) == {node, user}
        and self.meta["val"].dtype == node.meta["val"].dtype
    )


def _pays_to_fuse(node: Node, is_final: bool) -> bool:
    values = {source: source.meta.get("val") for source in node.all_input_nodes}
    if not _has_vector_code([*values.values(), *node.args]):
        return False
    # Inductor reads a stored mask with a branch for each element, ten times slower than our kernel.
    # A computed one is fast, but until the graph is partitioned, it may yet be saved for backward.
    if node.target is torch.ops.myops.select.default:
        mask: Any = node.args[0]
        is_stored = not is_final or not _can_fuse(_source(mask))
        if is_stored and _is_full_mask(values[mask], node.meta["val"]):
            return False
    sources = [_source(s) for s, value in values.items() if getattr(value, "ndim", 0) > 0]
    # Only in the final graph does a copy show whether it is an update.
    users = [
        user for user in _users(node) if is_final or user.target != torch.ops.aten.copy.default
    ]
    return any(map(_can_fuse, sources if _is_update(node) else sources + users))


def register_pass(module: str) -> None:
    """Before the partition into forward and backward, so that cheap results need not be saved, and
    again after it.
    """
    is_final = module == _compat.INDUCTOR_PASSES[-1]
    condition = partial(_pays_to_fuse, is_final=is_final)
    if is_final:
        _compat.add_inductor_in_place_forms(_IN_PLACE, _is_update)
    for op, record in _fusable().items():
        fusion: Any = record.fusion
        if fusion.on_cpu:
            replacement = partial(lowered, record.fake, fusion.definition)
            _compat.add_inductor_rewrite(module, op, condition, replacement)
