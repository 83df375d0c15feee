"""Tensors in unusual states, which must give the right result or a short error, never a crash."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_same_bits
from specs import assert_agrees, call, for_each_operator
from torch import tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import torch_ops

pytestmark = pytest.mark.kernel


def with_each_tensor_replaced(arguments, replace):
    leaves, structure = tree_flatten(arguments)
    for index, leaf in enumerate(leaves):
        if torch.is_tensor(leaf):
            yield tree_unflatten([*leaves[:index], replace(leaf), *leaves[index + 1 :]], structure)


def filled_samples(spec):
    samples = spec.samples(30, smooth=True)
    return [s for s in samples if all(t.numel() for t in tree_leaves(s) if torch.is_tensor(t))][:3]


# An overload with a list widens its other shape with torch's own `long`, which has no such check.
@for_each_operator(lambda spec: "List" not in spec.op.name())
def test_freed_storage(spec):
    def freed(t):
        t = t.clone()
        t.untyped_storage().resize_(0)
        return t

    for sample in filled_samples(spec):
        dense = tree_map_only(torch.Tensor, torch.Tensor.resolve_conj, sample)
        for arguments in with_each_tensor_replaced(dense, freed):
            with pytest.raises(RuntimeError, match="freed or resized"):
                spec.op(*arguments)


@for_each_operator()
def test_copy_on_write_tensors_are_copied_only_to_be_written(spec):
    for sample in filled_samples(spec):
        originals = tree_map_only(torch.Tensor, lambda t: t.resolve_conj().clone(), sample)
        arguments = tree_map_only(torch.Tensor, torch._lazy_clone, originals)
        assert_agrees(spec, call(spec, arguments), spec.reference(*sample))
        read = tree_leaves(arguments[spec.mutates :])
        assert all(torch._C._is_cow_tensor(t) for t in read if torch.is_tensor(t))
        assert_close(originals[0], sample[0], equal_nan=True)


@pytest.mark.parametrize(
    "update", [torch_ops.lerp_, lambda a, b, w: torch_ops.foreach_lerp_([a], [b], w)]
)
def test_updating_a_lazy_clone_while_another_thread_spoils_its_source(update):
    def spoil(held):
        time.sleep(2e-4)
        held.pop().fill_(math.nan)

    end = torch.full([2**21], 5.0)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(30):
            held = [torch.ones(2**21)]
            clone = held[0]._lazy_clone()
            spoiled = pool.submit(spoil, held)
            update(clone, end, 0.25)
            spoiled.result()
            assert (clone == 2).all()


@for_each_operator()
def test_sparse_and_very_deep_tensors_get_a_short_refusal(spec):
    for replace in (lambda t: t.to_sparse(), lambda t: t.new_ones([1] * 1001)):
        for arguments in with_each_tensor_replaced(filled_samples(spec)[0], replace):
            with pytest.raises(RuntimeError) as error:
                spec.op(*arguments)
            assert not isinstance(error.value, RecursionError)
            assert len(str(error.value)) <= 1000


def test_jagged_tensors_are_refused():
    x = torch.nested.nested_tensor([torch.rand(2, 3), torch.rand(4, 3)], layout=torch.jagged)
    for function, *arguments in [
        (torch_ops.lerp, x, x, 0.5),
        (torch_ops.box_cox, x, 0.5),
        (torch_ops.select, x > 0, x, 0.0),
        (torch_ops.broadcast_to, x, [2, 4, 3]),
    ]:
        with pytest.raises(NotImplementedError, match=function.__name__):
            function(*arguments)


def test_long_shapes_get_a_short_refusal():
    one, deep = torch.ones(1), torch.ones([1] * 999 + [2])
    for function, *arguments in [
        (torch_ops.broadcast_to, one, torch.full([10**7], 2)),
        (torch_ops.broadcast_to, one, [1] * 1001),
        (torch_ops.broadcast_to, one, [2**40] * 1000),
        (torch_ops.broadcast_args, torch.full([10**7], 2), tensor([3])),
        (torch_ops.broadcast_args, [2**40] * 1000, [3] * 1000),
        (torch_ops.lerp, deep, torch.ones(3), 0.5),
        (torch_ops.select, torch.ones(3, dtype=torch.bool), torch.ones([1] * 999 + [3]), one),
        (torch_ops.box_cox, one, deep),
    ]:
        with pytest.raises(RuntimeError) as error:
            function(*arguments)
        assert len(str(error.value)) <= 1000


@pytest.mark.parametrize("count", [3, 300])
def test_any_byte_but_0_is_true(count):
    odd = tensor([0, 2, 255], dtype=torch.uint8).repeat(count // 3).view(torch.bool)
    plain, x = tensor([False, True, True]).repeat(count // 3), torch.rand(count) + 1
    for function in (
        lambda b: torch_ops.lerp(x, -x, b),
        lambda b: torch_ops.lerp(x, -x, b[1]),
        lambda b: torch_ops.box_cox(b, 0.5, b),
        lambda b: torch_ops.yeo_johnson(x, b),
        lambda b: torch_ops.select(b, x, b),
    ):
        assert_same_bits(function(odd), function(plain))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integers_are_not_rounded_before_their_shift(dtype):
    x, shift = tensor([1_700_000_050], dtype=dtype), tensor(-1_700_000_000, dtype=dtype)
    for result in (
        torch_ops.box_cox(x, 0, shift),
        torch_ops.box_cox(x, 0, shift.item()),
        torch_ops.batch_box_cox(x[None], 0, shift.item())[0],
    ):
        assert_close(result, tensor([math.log(50)]))
