"""Every operator against its reference, over random shapes, layouts, dtypes, values and threads."""

import itertools
import math

import pytest
import torch
from helpers import assert_same_bits
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from source import Source
from specs import assert_agrees, call, for_each_operator, myops
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.kernel

seeded = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# Unrelated shapes can broadcast to gigabytes. Hypothesis replaces such an example with another.
MOST_ELEMENTS = 10**7
sources = st.randoms(use_true_random=True).map(Source)


def on_meta(arguments):
    def convert(tensor):
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        return meta.conj() if tensor.is_conj() else meta

    return tree_map_only(torch.Tensor, convert, arguments)


def dense_copy(arguments):
    return tree_map_only(torch.Tensor, lambda t: t.resolve_conj().contiguous().clone(), arguments)


def elements_if_broadcast(arguments):
    """A bound on the size of a result, whether the shapes line up at the front or at the back."""
    shapes = [t.shape for t in arguments if torch.is_tensor(t)]
    return max(
        math.prod(map(max, itertools.zip_longest(*aligned, fillvalue=1)))
        for aligned in (shapes, [shape[::-1] for shape in shapes])
    )


@for_each_operator()
@seeded
@given(source=sources, threads=st.integers(1, 3))
def test_agrees_with_reference_whatever_the_layout(spec, source, threads):
    arguments = spec.sample(source)
    expected = spec.reference(*arguments)
    torch.set_num_threads(1)
    plain = call(spec, dense_copy(arguments))
    torch.set_num_threads(threads)
    results = call(spec, arguments)
    assert_agrees(spec, results, expected)
    for result, wanted in zip(results, plain, strict=True):
        assert_same_bits(result, wanted)


@for_each_operator(lambda spec: not spec.mutates)
@seeded
@given(source=sources)
def test_result_is_fresh_and_like_the_fake(spec, source):
    arguments = spec.sample(source)
    result = spec.op(*arguments)
    keep = 1 if spec.op is myops.broadcast_to.Tensor else len(arguments)  # it needs the sizes
    fake = spec.op(*on_meta(arguments[:keep]), *arguments[keep:])
    assert (fake.shape, fake.stride(), fake.dtype) == (result.shape, result.stride(), result.dtype)
    storages = [
        t.untyped_storage().data_ptr() for t in tree_leaves(arguments) if torch.is_tensor(t)
    ]
    assert result.numel() == 0 or result.untyped_storage().data_ptr() not in storages


@seeded
@given(source=sources)
def test_layout_is_that_of_torchs_own_operators(source):
    shape = source.shape()
    x, y, w = (
        source.tensor(s, torch.float32) for s in (shape, source.within(shape), source.within(shape))
    )
    mask = source.tensor(shape, torch.bool)
    assert myops.lerp(x, y, w).stride() == torch.lerp(x, y, w).stride()
    assert myops.box_cox(x, y).stride() == (x + y).stride()
    assert myops.select(mask, x, y).stride() == torch.where(mask, x, y).stride()
    assert myops.broadcast_to(y, shape).is_contiguous()


@pytest.mark.parametrize("shape", [(2, 3, 37), (4, 1, 5)])
def test_operands_that_are_permuted_alike(shape):
    for order in itertools.permutations(range(3)):
        x, y = (torch.rand(shape).permute(order) for _ in range(2))
        for weight in (torch.rand_like(x), torch.rand(x.shape), torch.rand(()), torch.rand(1)):
            for ends in ((x, y), (x[0, 0, 0], y)):
                assert_close(myops.lerp(*ends, weight), ends[0].lerp(y, weight), check_stride=True)
            assert_close(myops.lerp_(x.clone(), y, weight), x.lerp(y, weight))


@for_each_operator()
def test_kernel_and_fake_name_the_fault(spec):
    for arguments, part in spec.errors:
        for version in (arguments, on_meta(arguments)):
            with pytest.raises(RuntimeError) as error:
                spec.op(*version)
            message = str(error.value).splitlines()[0]
            assert message.startswith(spec.op.overloadpacket.__name__) and part in message


@for_each_operator(
    lambda spec: spec.op.overloadpacket not in (myops.broadcast_to, myops.broadcast_args)
)
@seeded
@given(source=sources)
def test_kernel_and_fake_accept_the_same_arguments(spec, source):
    # Arguments from unrelated samples, which mostly do not fit together.
    first, second = spec.sample(source), spec.sample(source)
    arguments = [source.one_of(*pair) for pair in zip(first, second, strict=False)]
    assume(elements_if_broadcast(arguments) <= MOST_ELEMENTS)
    outcomes = []
    for version in (arguments, on_meta(arguments)):
        try:
            outcomes.append([(result.shape, result.dtype) for result in call(spec, version)])
        except RuntimeError as error:
            outcomes.append(str(error).splitlines()[0].split("; it fits")[0])  # the kernel's hint
    assert outcomes[0] == outcomes[1]
