"""Registers with Inductor, through its private API. fusion.py decides what is fused."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._inductor import lowering, pattern_matcher
from torch._inductor.codegen.common import custom_backend_passes
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.fx_passes import joint_graph, post_grad
from torch._inductor.virtualized import V
from torch.fx import Node

from .._compat import Operator
from .._loader import PACKAGE
from .._registry.records import RECORDS

_LIST_UPDATE = torch.ops.myops._lerp_pairs_whole_.default


def register() -> None:
    # These three keep compiled code right, so they come before fusion, which only makes it faster.
    _store_reads_before(_LIST_UPDATE)
    _copy_what_is_used_after(_LIST_UPDATE)
    _add_package_to_cache_key()

    from . import fusion

    passes = {fusion.Stage.JOINT: joint_graph, fusion.Stage.FINAL: post_grad}
    for op in filter(fusion.fusion_of, RECORDS):
        for stage, module in passes.items():
            condition = partial(fusion.should_fuse, stage)
            _add_rewrite(module.pass_patterns[0], op, condition, partial(fusion.replacement, op))


def _store_reads_before(update: Operator) -> None:
    """Have Inductor finish each earlier read of the list of tensors that the operator writes to.

    Inductor delays a pointwise result until that is stored. It stores such results before an opaque
    operator writes to a tensor, but not before one writes to a list.
    """
    lowering.make_fallback(update, layout_constraint=lowering.constrain_to_fake_tensors)
    call = lowering.lowerings[update]

    def lower(targets: list[Any], *args: Any, **kwargs: Any) -> Any:
        for target in targets:
            target.realize()
            V.graph.mark_buffer_mutated(target.get_name())
        return call(targets, *args, **kwargs)

    lowering.lowerings[update] = lower


def _copy_what_is_used_after(update: Operator) -> None:
    """Let the operator work in place only on inputs of the graph that nothing uses afterwards.

    Inductor can lose track of an opaque operator's write when it fuses loops, and then move a read
    or another write across it. So every other updated tensor reaches its users through a copy that
    Inductor cannot fuse. The copy also reads the tensor as it was before the update, which stops
    Inductor from updating it in place.
    """
    aten = torch.ops.aten

    @torch.library.custom_op("myops::_opaque_copy", mutates_args=())
    def opaque_copy(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        return aten.copy(old, new)

    opaque_copy.register_fake(aten.copy.default)

    @pattern_matcher.register_graph_pattern(
        pattern_matcher.CallFunctionVarArgs(torch.ops.higher_order.auto_functionalized_v2),
        extra_check=lambda match: match.args[0] is update,
        pass_dict=post_grad.pass_patterns[0],
    )
    def rewrite(match: Any, *_: Any, **arguments: Any) -> None:
        graph, call = match.graph, match.output_node()
        # The operator's own result, None, comes before the updated tensors.
        for result in [user for user in call.users if user.args[1] > 0]:
            old = arguments["_all_bases"][result.args[1] - 1]
            if any(
                u.target is not aten.copy_.default or u.args[0] is not old for u in result.users
            ):
                with graph.inserting_after(result):
                    copy = graph.call_function(torch.ops.myops._opaque_copy.default, (old, result))
                result.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)


def _add_package_to_cache_key() -> None:
    """A cached graph holds our definitions and derivatives, so its key must change with them.

    Each key includes the identity of every device's custom pass. So this adds an empty pass for a
    device that does not exist, with a digest as its identity. The setting `cache_key_tag` would
    not do, because users assign it themselves and each thread has its own value.
    """
    files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()

    class Digest(CustomGraphModulePass):
        def __call__(self, graph: torch.fx.GraphModule) -> None:
            pass

        def uuid(self) -> str:
            return digest

    custom_backend_passes["torch_ops"] = Digest()


def _add_rewrite(
    patterns: Any, op: Operator, condition: Callable[[Node], bool], replacement: Callable[..., Any]
) -> None:
    """Have one of Inductor's passes replace the calls that meet the condition."""

    @pattern_matcher.register_graph_pattern(
        pattern_matcher.CallFunctionVarArgs(op),
        extra_check=lambda match: condition(match.output_node()),
        pass_dict=patterns,
    )
    def rewrite(match: Any, *args: Any, **kwargs: Any) -> None:
        match.replace_by_example(partial(replacement, **kwargs), args, run_functional_passes=False)
