"""Private torch APIs that the core uses, and what differs between torch releases.

A tool's private API is in that tool's module, under _integrations. Slow imports are made inside
the functions, to keep them out of `import torch_ops`.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch._prims_common import (
    is_contiguous_for_memory_format_or_false,
    is_non_overlapping_and_dense_or_false,
)
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

Condition: TypeAlias = bool | torch.SymBool
Operator: TypeAlias = torch._ops.OpOverload
OperatorBase: TypeAlias = torch._ops.OperatorBase
Packet: TypeAlias = torch._ops.OpOverloadPacket

_P = ParamSpec("_P")
_R = TypeVar("_R")

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

InverseTransform: TypeAlias = torch.distributions.transforms._InverseTransform

is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined]
is_contiguous = is_contiguous_for_memory_format_or_false
leaves_of = _pytree.tree_leaves
is_dense = is_non_overlapping_and_dense_or_false

# Each of these is one operation, for a whole list of tensors.
add_to_each, copy_to_each = torch._foreach_add_, torch._foreach_copy_


def schema_of(op: Operator) -> torch.FunctionSchema:
    """The operator's arguments and results, and whether it writes to an argument."""
    return op._schema


def call_unrecorded(op: Operator, *args: Any) -> Any:
    """Run a composite operator, so that a tracer sees only what that does."""
    return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args)


def require(condition: Condition, message: Callable[[], str]) -> None:
    """Raise RuntimeError unless the condition holds. If it depends on data, check at run time."""
    torch._check(condition, message)


def known(condition: Condition) -> bool:
    """Whether the condition holds. One that depends on data counts as false."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def always(condition: Condition) -> bool:
    """Whether the condition holds for all sizes. Unlike `known`, it never causes a recompile."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def is_exporting() -> bool:
    """Whether torch.export is tracing.

    Before 2.13 this reads the flag itself, because Dynamo in 2.11 takes the public function to be
    true in every compile.
    """
    return (
        torch.compiler.is_exporting() if RELEASE >= (2, 13) else torch.compiler._is_exporting_flag
    )


def is_compiling() -> bool:
    """Whether Dynamo is tracing for torch.compile, and not for torch.export."""
    return torch.compiler.is_dynamo_compiling() and not is_exporting()


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether the tensor is a tracer's stand-in, which has a device but no values."""
    return isinstance(tensor, torch._subclasses.FakeTensor)


def is_plain_eager() -> bool:
    """Whether operations simply run, with no tracer, transform or dispatch mode to see them."""
    is_recorded = is_jit_tracing() or torch._C._len_torch_dispatch_stack() > 0
    return not (is_recorded or is_inside_func_transform())


def add_container(
    cls: type, name: str, tensors: Sequence[str], constants: Callable[[Any], list[object]]
) -> None:
    """Let vmap and export take the class apart. Its constructor takes both lists in order."""
    _pytree.register_pytree_node(
        cls,
        lambda x: ([getattr(x, field) for field in tensors], constants(x)),
        lambda values, context: cls(*values, *context),
        serialized_type_name=name,
        flatten_with_keys_fn=lambda x: (
            [(_pytree.GetAttrKey(field), getattr(x, field)) for field in tensors],
            constants(x),
        ),
    )


def outside_the_graph(function: Callable[_P, None]) -> Callable[_P, None]:
    """Have Dynamo call the function while it traces, in place of tracing it.

    This is `torch.compiler.assume_constant_result`, without that decorator's slow import of Dynamo.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Check a bool tensor of one element without waiting for its device."""
    torch._assert_async(condition, message)


def inductor_fma(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    """a * b + c with one rounding, in code that Inductor compiles."""
    from torch._inductor import inductor_prims

    return inductor_prims.fma(a, b, c)


def is_fsdp_managed(module: torch.nn.Module) -> bool:
    """Whether `fully_shard` has taken over the module's parameters, its own or a parent's call."""
    return getattr(module, "_is_fsdp_managed_module", False)


def ddp_may_overwrite_buffers() -> bool:
    """Whether a buffer that autograd saves now might count as modified before the backward pass.

    DistributedDataParallel broadcasts the buffers in each forward pass. Before torch 2.13 that
    raises their version, even though their values stay the same.
    """
    if RELEASE >= (2, 13) or not torch.is_grad_enabled():
        return False
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def is_inside_func_transform() -> bool:
    """Whether a function of torch.func, such as `grad` or `vmap`, is running."""
    return torch._C._are_functorch_transforms_active()


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `torch.compiler.disable`, but without importing the compiler until it is in use."""

    @wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return wrapper
