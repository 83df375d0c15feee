"""Every private torch API that the package uses, and all that differs between torch releases.

Slow imports are made inside the functions, to keep them out of `import torch_ops`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import torch
from torch._prims_common import (
    is_contiguous_for_memory_format_or_false,
    is_non_overlapping_and_dense_or_false,
)
from torch.fx import Node
from torch.overrides import has_torch_function
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes

Condition: TypeAlias = bool | torch.SymBool
Operator: TypeAlias = torch._ops.OpOverload

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

# Inductor imports this module before it compiles anything, and this imports all of its passes.
INDUCTOR = "torch._inductor.compile_fx"
DTENSOR = "torch.distributed.tensor"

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


class _Packet(torch._ops.OpOverloadPacket[..., Any]):
    """An operator that remembers which overload takes which types of argument."""

    _overload_of: dict[tuple[object, ...], Callable[..., Any]]
    _stand_ins: dict[str, Callable[..., Any]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function(args):  # A mode or a subclass expects to be given the packet.
            return self._op(*args, **kwargs)
        types: tuple[object, ...] = (*map(type, args),)
        if kwargs:
            types = (*types, *kwargs, *map(type, kwargs.values()))
        overload = self._overload_of.get(types) or self._search(types, args, kwargs)
        return overload(*args, **kwargs) if kwargs else overload(*args)

    def _search(self, types: tuple[object, ...], args: Any, kwargs: Any) -> Callable[..., Any]:
        for name in self.overloads():
            overload = getattr(self, name)
            with suppress(RuntimeError):
                torch._C._check_schema_allow_fake_script_object(overload._schema, *args, **kwargs)
                return self._overload_of.setdefault(types, self._stand_ins.get(name, overload._op))
        return self._op  # Torch's own search says why each overload fails.


def remember_overloads(packet: Any, **stand_ins: Callable[..., Any]) -> Callable[..., Any]:
    """Make `torch.ops.myops.<name>` find its overloads quickly, and return it.

    Torch tries them in turn on every call, and each miss throws a C++ exception, which takes
    several times as long as a small call. A keyword names an overload, and gives a function to call
    in its place.
    """
    packet.__class__, packet._overload_of, packet._stand_ins = _Packet, {}, stand_ins
    return packet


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


def inductor_buffer(x: torch.Tensor) -> torch.Tensor:
    """Have Inductor end an expression at x. It may still fuse the loops on either side."""
    from torch._inductor import inductor_prims

    return inductor_prims.force_stride_order(x, x.stride())


def add_to_compile_cache_key(digest: str) -> None:
    """Make the digest a part of every key of Inductor's cache.

    Each key includes the identity of every device's custom pass. So this adds an empty pass for a
    device that does not exist, with the digest as its identity. The setting `cache_key_tag` would
    not do, because users assign it themselves and each thread has its own value.
    """
    from torch._inductor.codegen.common import custom_backend_passes
    from torch._inductor.custom_graph_pass import CustomGraphModulePass

    class Digest(CustomGraphModulePass):
        def __call__(self, graph: torch.fx.GraphModule) -> None:
            pass

        def uuid(self) -> str:
            return digest

    custom_backend_passes["torch_ops"] = Digest()


def add_joint_rewrite(
    op: Operator, condition: Callable[[Node], bool], replacement: Callable[..., Any]
) -> None:
    """Have Inductor replace the calls that meet the condition, before it splits off backward."""
    from torch._inductor.fx_passes import joint_graph

    _add_rewrite(joint_graph.pass_patterns[0], op, condition, replacement)


def add_final_rewrite(
    op: Operator, condition: Callable[[Node], bool], replacement: Callable[..., Any]
) -> None:
    """Have Inductor replace the calls that meet the condition, after it has split off backward."""
    from torch._inductor.fx_passes import post_grad

    _add_rewrite(post_grad.pass_patterns[0], op, condition, replacement)


def _add_rewrite(
    patterns: Any, op: Operator, condition: Callable[[Node], bool], replacement: Callable[..., Any]
) -> None:
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    @register_graph_pattern(
        CallFunctionVarArgs(op),
        extra_check=lambda match: condition(match.output_node()),
        pass_dict=patterns,
    )
    def rewrite(match: Any, *args: Any, **kwargs: Any) -> None:
        match.replace_by_example(partial(replacement, **kwargs), args, run_functional_passes=False)


def is_alias(node: Node) -> bool:
    """Whether the node only views a tensor, or picks one of a call's results."""
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def works_in_memory(node: Node) -> bool:
    """Whether Inductor stores the node's inputs and results, as for a product of matrices."""
    from torch._inductor.lowering import needs_realized_inputs

    stores = node.target in needs_realized_inputs or node.target is torch.ops.aten.addmm.default
    return stores or node.op != "call_function"


def add_dtensor_handler(op: Operator, handler: Callable[..., Any]) -> None:
    """Have DTensor call the handler, with the operator's arguments, in place of a rule."""
    from torch.distributed.tensor import DTensor

    handlers: Any = DTensor._op_dispatcher._custom_op_handlers
    handlers[op] = lambda _, args, kwargs: handler(*args, **kwargs)


def local_shard(dtensor: Any) -> torch.Tensor:
    """The tensor that holds this rank's shard. The public `to_local` returns only a view of it."""
    return dtensor._local_tensor


def add_sharding_rule(op: Operator, rule: Callable[..., Any]) -> None:
    """Give DTensor a rule, which lists placements of the outputs and inputs on one mesh dimension.

    Torch's `register_sharding` will not do: it leaves lists and flags out of its cache key, gathers
    when a rank has no rows, and cannot turn a shape argument into the local shape.
    """
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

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
