"""Lets Inductor fuse the operators where that pays.

Inductor cannot look inside a call to one of our kernels. To fuse a call, we replace it with the
operator's definition in torch operations. `should_fuse` decides which calls are replaced.
"""

import enum
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims, lowering
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from .. import _compat
from .._registry import records
from .._registry.checks import FLOATS
from .._registry.records import RECORDS, Function, Fusion, lowered

# Inductor generates vector code on the CPU for these dtypes alone.
_VECTOR_DTYPES = {*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64}

# Below this many elements, calling a kernel from compiled code costs more than the kernel gains.
_LARGE = 4096


class Stage(enum.Enum):
    """When a call is considered. Inductor first traces forward and backward as one joint graph."""

    JOINT = enum.auto()
    """A call that is replaced now can be recomputed in backward, so no result need be saved."""

    FINAL = enum.auto()
    """The graph has been split, so it is known which tensors are read from memory."""


def fusion_of(target: object) -> Fusion | None:
    """How to fuse the target of a call, if it is an operator of ours that allows it."""
    record = RECORDS.get(target) if isinstance(target, _compat.Operator) else None
    return record.fusion if record and isinstance(record.fusion, Fusion) else None


# Which calls to fuse.


def should_fuse(stage: Stage, call: Node) -> bool:
    result = call.meta["val"]
    # A backward operator has several results. Its first argument has the size of its loop.
    like = result if isinstance(result, Tensor) else call.all_input_nodes[0].meta["val"]
    if not _has_vector_code(call):
        return False
    if not records.has_kernel(like.device) or _cannot_be_packaged(call):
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


def _cannot_be_packaged(call: Node) -> bool:
    """AOTInductor stores the numbers of a kernel's call in JSON, which has no infinity or NaN."""
    numbers = [value for value in (*call.args, *call.kwargs.values()) if isinstance(value, float)]
    return V.aot_compilation is True and not all(map(math.isfinite, numbers))


def _works_in_memory(node: Node) -> bool:
    """Whether Inductor stores the node's inputs and results, as for a product of matrices."""
    is_opaque = node.target in lowering.needs_realized_inputs
    return is_opaque or node.target is torch.ops.aten.addmm.default or node.op != "call_function"


def _is_alias(node: Node) -> bool:
    """Whether the node only views a tensor, or picks one of a call's results."""
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def _becomes_a_loop(node: Node) -> bool:
    """Whether Inductor may generate a loop on the CPU for the node, which others could join."""
    fusion = fusion_of(node.target)
    return fusion.on_cpu if fusion else not _works_in_memory(node)


def _reads_a_stored_mask(stage: Stage, select: Node) -> bool:
    """Whether the loop would load a different flag from memory for each element.

    Inductor does that with a branch for each element, ten times slower than our kernel. It is fast
    with a mask that is computed in the same loop, or that stays the same along a row.
    """
    mask = select.all_input_nodes[0]
    # In the joint graph, even a computed mask may yet be saved for backward.
    if stage is Stage.FINAL and _becomes_a_loop(_producer(mask)):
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
    while _is_alias(node):
        node = node.all_input_nodes[0]
    return node


def _consumers(node: Node) -> Iterator[Node]:
    """The nodes that read a value, looking through views."""
    for user in node.users:
        if _is_alias(user):
            yield from _consumers(user)
        else:
            yield user


# What a fused call is replaced with.


def replacement(op: _compat.Operator, *args: Any, **kwargs: Any) -> Any:
    fusion = fusion_of(op)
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
        if isinstance(function, _compat.Operator) and (fusion := fusion_of(function)):
            with self:  # Torch turns a mode off while its handler runs.
                return lowered(RECORDS[function].fake, fusion.definition, *args, **kwargs)
        result = function(*args, **kwargs)
        if not isinstance(result, Tensor) or result in self._lengths:
            return result
        operands = [a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)]
        length = 1 + sum(self._lengths.get(operand, 1) for operand in operands)
        if length > self._LONGEST:
            # This ends the expression. Inductor may still fuse the loops on either side.
            result, length = inductor_prims.force_stride_order(result, result.stride()), 1
        self._lengths[result] = length
        return result
