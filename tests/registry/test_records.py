"""No operator lacks a part, and each integration has taken up the parts that there are."""

import dataclasses

import pytest
import torch
from specs import PUBLIC_OVERLOADS
from torch.distributed.tensor import DTensor

import torch_ops
from torch_ops._registry.records import RECORDS, Declined, Fusion

NAMES = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("myops::")}
for_each_record = pytest.mark.parametrize("op", RECORDS, ids=str)


def test_every_public_operator_has_a_spec():
    assert {name for name in NAMES if "::_" not in name} == {op.name() for op in PUBLIC_OVERLOADS}


def test_every_operator_has_a_record():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    composites = {name for name in NAMES if has_kernel(name, "CompositeImplicitAutograd")}
    # A fit calls its steps on plain CPU tensors alone.
    fits = {name for name in NAMES if name.startswith("myops::_fit_")}
    assert NAMES - composites - fits == {op.name() for op in RECORDS}


@for_each_record
def test_a_part_is_there_or_declined_for_a_reason(op):
    for field in dataclasses.fields(RECORDS[op]):
        part = getattr(RECORDS[op], field.name)
        part = part.definition if isinstance(part, Fusion) else part
        assert callable(part)
        assert not isinstance(part, Declined) or (
            field.name not in ("fake", "vmap") and part.reason
        )
    assert torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Autograd")


@for_each_record
def test_the_integrations_read_the_record(op):
    from torch._inductor import compile_fx  # noqa: F401
    from torch._inductor.fx_passes import joint_graph, post_grad

    record, dispatcher = RECORDS[op], DTensor._op_dispatcher
    sharded = {*dispatcher.sharding_propagator.op_strategy_funcs, *dispatcher._custom_op_handlers}
    assert (op in sharded) != isinstance(record.sharding, Declined)
    for stage in (joint_graph, post_grad):
        is_rewritten = bool(stage.pass_patterns[0].patterns.get(("call_function", op)))
        assert is_rewritten != isinstance(record.fusion, Declined)
    assert op._schema.is_mutable or op in torch_ops.decomposition_table()
    if not (op._schema.is_mutable or op.name().endswith("_backward")):
        assert op in torch_ops.onnx.translation_table()
