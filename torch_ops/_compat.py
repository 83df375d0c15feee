"""Every private torch API that the package uses, and all that differs between torch releases.

Slow imports are made inside the functions, to keep them out of `import torch_ops`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch._prims_common import (
    is_contiguous_for_memory_format_or_false,
    is_non_overlapping_and_dense_or_false,
)
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes

Condition: TypeAlias = bool | torch.SymBool
Operator: TypeAlias = torch._ops.OpOverload
Packet: TypeAlias = torch._ops.OpOverloadPacket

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


def real_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that a tracer has replaced with this stand-in, or else the argument itself."""
    if not isinstance(tensor, torch._subclasses.FakeTensor):
        return tensor
    converter = tensor.fake_mode.fake_tensor_converter.meta_converter
    for real, key in converter.describer.lookup_tensor.items():
        if converter.tensor_memo.get(key) is tensor:
            return real
    return tensor


@contextmanager
def outside_tracers() -> Iterator[None]:
    """Run torch operations on real values, unseen by any tracer, transform or mode."""
    trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield
    finally:
        torch._C._set_tracing_state(trace)  # type: ignore[attr-defined]


def add_container(cls: type, name: str, tensors: Sequence[str], constants: Sequence[str]) -> None:
    """Let vmap and export take the class apart. Its constructor takes the fields in order."""
    _pytree.register_pytree_node(
        cls,
        lambda x: ([getattr(x, f) for f in tensors], [getattr(x, f) for f in constants]),
        lambda values, context: cls(*values, *context),
        serialized_type_name=name,
        flatten_with_keys_fn=lambda x: (
            [(_pytree.GetAttrKey(f), getattr(x, f)) for f in tensors],
            [getattr(x, f) for f in constants],
        ),
    )


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether torch.func has wrapped the tensor, so that its values cannot steer Python."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def runs_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """Have Dynamo call the function once, while it traces, and keep it out of the graph.

    This is `torch.compiler.assume_constant_result`, without that decorator's slow import of Dynamo.
    Torch 2.11 cannot pass a module to such a function, so before 2.13 compiled code skips it.
    """
    if RELEASE < (2, 13):
        return lambda *args: None if torch.compiler.is_dynamo_compiling() else function(*args)
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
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
