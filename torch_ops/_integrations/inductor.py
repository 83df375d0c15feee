"""Lets Inductor fuse the operators where that pays, and ties its cache to this build.

Inductor cannot look inside a call to one of our kernels. To fuse a call, we replace it with the
operator's definition in torch operations. `_should_fuse` decides which calls are replaced.
"""

import enum
import hashlib
from collections.abc import Iterator, Sequence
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
from .._registry import records
from .._registry.checks import FLOATS
from .._registry.records import RECORDS, Function, Fusion, lowered

# Inductor generates vector code on the CPU for these dtypes alone.
_VECTOR_DTYPES = {*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64}

# Below this many elements, calling a kernel from compiled code costs more than the kernel gains.
_LARGE = 4096


class _Stage(enum.Enum):
    """When a call is considered. Inductor first traces forward and backward as one joint graph."""

    JOINT = enum.auto()
    """A call that is replaced now can be recomputed in backward, so no result need be saved."""

    FINAL = enum.auto()
    """The graph has been split, so it is known which tensors are read from memory."""


def register() -> None:
    """Add the package's digest to Inductor's cache key, and our rewrites to its passes."""
    _compat.add_to_compile_cache_key(_package_digest())
    for op in RECORDS:
        if _fusion_of(op) is not None:
            replacement = partial(_replacement, op)
            _compat.add_joint_rewrite(op, partial(_should_fuse, _Stage.JOINT), replacement)
            _compat.add_final_rewrite(op, partial(_should_fuse, _Stage.FINAL), replacement)


def _package_digest() -> str:
    """A cached graph holds our definitions and derivatives, so its key must change with them."""
    files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _fusion_of(target: object) -> Fusion | None:
    """How to fuse the target of a call, if it is an operator of ours that allows it."""
    record = RECORDS.get(target) if isinstance(target, _compat.Operator) else None
    return record.fusion if record and isinstance(record.fusion, Fusion) else None


# Which calls to fuse.


def _should_fuse(stage: _Stage, call: Node) -> bool:
    result = call.meta["val"]
    # A backward operator has several results. Its first argument has the size of its loop.
    like = result if isinstance(result, Tensor) else call.all_input_nodes[0].meta["val"]
    if not _has_vector_code(call):
        return False
    if not records.has_kernel(like.device):
        return True
    if not _becomes_a_loop(call):
        return False
    if _compat.always(like.numel() < _LARGE):
        return True
    if call.target is torch.ops.myops.select.default and _reads_a_stored_mask(stage, call):
        return False
    # Alone, our kernel is the faster. Fusing pays only if it saves a pass over memory.
    return any(map(_becomes_a_loop, _neighbours(call)))


def _has_vector_code(call: Node) -> bool:
    """Whether Inductor generates good code for the call's dtypes. It has none for complex ones."""
    values = [node.meta.get("val") for node in call.all_input_nodes]
    dtypes = {t.dtype for t in values if isinstance(t, Tensor) and (t.is_cpu or t.is_complex())}
    return dtypes <= _VECTOR_DTYPES and not any(isinstance(a, complex) for a in call.args)


def _becomes_a_loop(node: Node) -> bool:
    """Whether Inductor may generate a loop on the CPU for the node, which others could join."""
    fusion = _fusion_of(node.target)
    return fusion.on_cpu if fusion else not _compat.works_in_memory(node)


def _reads_a_stored_mask(stage: _Stage, select: Node) -> bool:
    """Whether the loop would load a different flag from memory for each element.

    Inductor does that with a branch for each element, ten times slower than our kernel. It is fast
    with a mask that is computed in the same loop, or that stays the same along a row.
    """
    mask = select.all_input_nodes[0]
    # In the joint graph, even a computed mask may yet be saved for backward.
    if stage is _Stage.FINAL and _becomes_a_loop(_producer(mask)):
        return False
    flags, result = mask.meta["val"], select.meta["val"]
    for size, stride, step in zip(flags.shape, flags.stride(), result.stride(), strict=False):
        is_innermost = _compat.always(step == 1)
        is_repeated = _compat.always((size == 1) | (stride == 0))
        if is_innermost and not is_repeated:
            return True
    return False


def _neighbours(call: Node) -> Iterator[Node]:
    """The nodes that read the call's result, and those that make its inputs, except 0-dim ones."""
    for source in call.all_input_nodes:
        if getattr(source.meta.get("val"), "ndim", 0) > 0:
            yield _producer(source)
    yield from _consumers(call)


def _producer(node: Node) -> Node:
    """The node that computes a value, looking through views."""
    while _compat.is_alias(node):
        node = node.all_input_nodes[0]
    return node


def _consumers(node: Node) -> Iterator[Node]:
    """The nodes that read a value, looking through views."""
    for user in node.users:
        if _compat.is_alias(user):
            yield from _consumers(user)
        else:
            yield user


# What a fused call is replaced with.


def _replacement(op: _compat.Operator, *args: Any, **kwargs: Any) -> Any:
    fusion = _fusion_of(op)
    assert fusion is not None
    # The definitions that are worth fusing on the CPU are short, and call no other operator.
    with nullcontext() if fusion.on_cpu else _LongDefinition():
        return lowered(RECORDS[op].fake, fusion.definition, *args, **kwargs)


class _LongDefinition(TorchFunctionMode):
    """Traces a long definition in a form that Inductor can compile.

    Inductor expands a shared subexpression at each use, which takes time that is exponential in
    the length of an expression. So this mode counts the operations behind each tensor, and stores
    the tensor in a buffer when they are too many. It also replaces each call that the definition
    makes to another of our operators, since Inductor's passes do not revisit a replacement.
    """

    _LONGEST = 60

    def __init__(self) -> None:
        super().__init__()
        self._lengths = WeakTensorKeyDictionary()

    def __torch_function__(
        self,
        function: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(function, _compat.Operator) and (fusion := _fusion_of(function)):
            with self:  # Torch turns a mode off while its handler runs.
                return lowered(RECORDS[function].fake, fusion.definition, *args, **kwargs)
        result = function(*args, **kwargs)
        if not isinstance(result, Tensor) or result in self._lengths:
            return result
        operands = [a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)]
        length = 1 + sum(self._lengths.get(operand, 1) for operand in operands)
        if length > self._LONGEST:
            result, length = _compat.inductor_buffer(result), 1
        self._lengths[result] = length
        return result
