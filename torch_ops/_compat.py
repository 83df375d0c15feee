"""Every private torch API that the package uses, and all that differs between torch releases.

Slow imports are inside the functions, to keep them out of `import torch_ops`.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch._prims_common import (
    is_contiguous_for_memory_format_or_false,
    is_non_overlapping_and_dense_or_false,
)
from torch.fx import Node

Operator: TypeAlias = torch._ops.OpOverload

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

INDUCTOR = "torch._inductor.lowering"
INDUCTOR_PASSES = "torch._inductor.fx_passes.joint_graph", "torch._inductor.fx_passes.post_grad"
DTENSOR = "torch.distributed.tensor"

InverseTransform: TypeAlias = torch.distributions.transforms._InverseTransform

is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined]
is_contiguous = is_contiguous_for_memory_format_or_false
is_dense = is_non_overlapping_and_dense_or_false


def require(condition: Any, message: Callable[[], str]) -> None:
    """Raise RuntimeError unless the condition holds; at run time, if it depends on data."""
    torch._check(condition, message)


def known(condition: Any) -> bool:
    """Whether the condition holds. One that depends on data counts as false."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def always(condition: Any) -> bool:
    """Whether the condition holds for all sizes. Unlike `known`, it never causes a recompile."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def is_exporting() -> bool:
    """In 2.11, Dynamo takes `torch.compiler.is_exporting()` to be true in every compile."""
    return (
        torch.compiler.is_exporting() if RELEASE >= (2, 13) else torch.compiler._is_exporting_flag
    )


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether torch.func has wrapped the tensor, so that its values cannot steer Python."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def runs_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """`torch.compiler.assume_constant_result`, without its import of Dynamo.

    Torch 2.11 cannot pass it a module, so before 2.13 compiled code leaves the function out.
    """
    if RELEASE < (2, 13):
        return lambda *args: None if torch.compiler.is_dynamo_compiling() else function(*args)
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    torch._assert_async(condition, message)


def inductor_fma(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    from torch._inductor import inductor_prims

    return inductor_prims.fma(a, b, c)


def inductor_buffer(x: torch.Tensor) -> torch.Tensor:
    """x, as a buffer of its own. The scheduler may still fuse that away."""
    from torch._inductor import inductor_prims

    return inductor_prims.force_stride_order(x, x.stride())


def add_to_compile_cache_key(digest: str) -> None:
    """Every key includes each device's custom pass. No graph is on this device, so it never runs.

    A setting such as `cache_key_tag` would not do: users assign those, and each thread has its own.
    """
    from torch._inductor.codegen.common import custom_backend_passes
    from torch._inductor.custom_graph_pass import CustomGraphModulePass

    class Digest(CustomGraphModulePass):
        def __call__(self, graph: torch.fx.GraphModule) -> None:
            pass

        def uuid(self) -> str:
            return digest

    custom_backend_passes["torch_ops"] = Digest()


def add_inductor_decompositions(table: dict[Operator, Callable[..., Any]]) -> None:
    """If this raises, no decomposition has been added."""
    from torch._inductor import decomposition, lowering
    from torch._inductor.inductor_prims import fma  # noqa: F401  (the decompositions need it)

    for op in table:  # for the calls that a decomposition declines
        exact_strides = lowering.constrain_to_fake_tensors  # as for any other custom operator
        lowering.make_fallback(op, exact_strides, warn=False, override_decomp=True)
    decomposition.fast_random_decomps.cache_clear()
    decomposition.decompositions.update(table)


def add_inductor_rewrite(
    module: str, op: Operator, condition: Callable[[Node], bool], replacement: Callable[..., Any]
) -> None:
    """Have one of INDUCTOR_PASSES trace the replacement in place of a call."""
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    @register_graph_pattern(
        CallFunctionVarArgs(op),
        extra_check=lambda match: condition(match.output_node()),
        pass_dict=sys.modules[module].pass_patterns[0],
    )
    def rewrite(match: Any, *args: Any) -> None:
        match.replace_by_example(replacement, args, run_functional_passes=False)


def add_inductor_in_place_forms(
    table: dict[Operator, Operator], condition: Callable[[Node], bool]
) -> None:
    """Let Inductor call the second of each pair where the first argument may be overwritten."""
    from torch._inductor import lowering
    from torch._inductor.fx_passes import reinplace

    for op, in_place in table.items():
        lowering.make_fallback(in_place, lowering.constrain_to_fake_tensors, warn=False)
        reinplace.inplaceable_ops[op] = reinplace.InplaceableOp(in_place, 0, condition)


def is_alias(node: Node) -> bool:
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
    """The shard itself. The public `to_local` returns a view, with a node in the graph."""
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
            input_index=len(op._schema.returns),
            inplace_op=op._schema.is_mutable,
            **uneven,
        )

    propagator = DTensor._op_dispatcher.sharding_propagator
    keywords = [argument.name for argument in op._schema.arguments if argument.kwarg_only]
    propagator.register_op_strategy(op, strategy, RuntimeSchemaInfo(1, keywords or None))
    for index, argument in enumerate(op._schema.arguments):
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
