"""The transforms' backward kernels: sums, masks and memory."""

import math
import random

import exact
import mpmath
import pytest
import torch
from helpers import allocations, assert_same_bits
from source import Source
from torch import tensor
from torch.autograd import grad
from torch.testing import assert_close

import torch_ops
from torch_ops import box_cox, inv_box_cox, select

pytestmark = pytest.mark.kernel

transforms = pytest.mark.parametrize("function", [box_cox, inv_box_cox])


def test_lambda_has_a_gradient_at_zero():
    lambda1 = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    box_cox(tensor([0.0, 5.0], dtype=torch.float64), lambda1).sum().backward()
    assert lambda1.grad.tolist() == pytest.approx([95.434166, 1.2951452])


def test_a_clamped_element_has_no_gradient_by_x_or_shift():
    x, shift = tensor([-3.0, 3.0], requires_grad=True), torch.ones(2, requires_grad=True)
    assert_close(grad(box_cox(x, 0.5, shift).sum(), [x, shift]), [tensor([0, 0.5])] * 2)


def test_past_the_end_of_the_range_only_the_shift_moves_the_result():
    leaves = [tensor(v, requires_grad=True) for v in ([-3.0, 3.0], [0.4, -0.4], [1.0, 1.0])]
    grads = grad(inv_box_cox(*leaves), leaves, torch.ones(2), create_graph=True)
    assert [g.tolist() for g in grads] == [[0, 0], [0, 0], [-1, 0]]
    second = grad(sum(g.sum() for g in grads), leaves[:2])
    assert [g.tolist() for g in second] == [[0, 0], [0, 0]]


@transforms
def test_sums_match_elementwise_gradients_in_any_layout(function):
    for seed in range(150):
        source = Source(random.Random(seed))
        shape, dtype = source.shape(), source.one_of(torch.float32, torch.float64)
        shapes = shape, source.within(shape), source.within(shape)
        leaves = [source.tensor(s, dtype, 0.1, 0.9).requires_grad_() for s in shapes]
        vector = source.tensor(shape, dtype, 0.5, 1)
        spread = [t.detach().double().expand(shape).contiguous().requires_grad_() for t in leaves]
        elementwise = grad(function(*spread), spread, vector.double())
        wanted = source.rng.sample(range(3), source.one_of(1, 2, 3))
        grads = grad(function(*leaves), [leaves[i] for i in wanted], vector)
        assert_close(grads, [elementwise[i].sum_to_size(shapes[i]).to(dtype) for i in wanted])


def test_sums_over_millions_of_rows_are_accurate_and_repeatable():
    x = torch.rand(3_000_000, 3) * 9 + 1
    lambda1 = tensor([0.0, 0.5, -1.0], requires_grad=True)
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results += grad(box_cox(x, lambda1).sum(), lambda1)
        assert_same_bits(results[-1], results[0])
    u, k = x.double().log(), lambda1.detach().double()
    expected = torch.where(k == 0, u * u / 2, ((k * u - 1) * (k * u).exp() + 1) / k**2).sum(0)
    assert_close(results[0].double(), expected, rtol=1e-6, atol=0)


@transforms
@pytest.mark.parametrize("missing", [math.nan, math.inf, -math.inf])
def test_a_masked_value_does_not_poison_its_column(function, missing):
    def derivatives(x, keep):
        leaves = [tensor([0.0, 0.5], requires_grad=True), torch.ones(2, requires_grad=True)]
        first = grad(select(keep, function(x, *leaves), 0.0).sum(), leaves, create_graph=True)
        return first, grad(first[0].sum(), leaves[0])

    x, keep = tensor([[2.0, 3.0], [missing, missing], [0.5, 1.0]]), tensor([True, False, True])
    assert_close(derivatives(x, keep), derivatives(x[keep], keep[keep]))


def test_it_saves_the_inputs_and_allocates_only_the_gradients():
    x, lambda1 = torch.rand(4096, 64), torch.rand(64, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        loss = box_cox(x, lambda1).sum()
    assert [t.data_ptr() for t in saved] == [x.data_ptr(), lambda1.data_ptr()]
    with torch.profiler.profile(profile_memory=True) as profile:
        loss.backward()
    assert (
        0 < sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) < x.nbytes / 20
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("wanted", [[0], [1], [2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("weight_shape", [(512, 256), (256,), (512, 1), ()], ids=str)
def test_lerp_allocates_only_the_gradients_asked_for(dtype, wanted, weight_shape):
    tensors = [torch.rand(s, dtype=dtype) for s in ((512, 256), (512, 256), weight_shape)]
    grad, grads = torch.rand(512, 256, dtype=dtype), []
    leaves = [tensors[i].requires_grad_() for i in wanted]
    result = torch_ops.lerp(*tensors)
    sizes = allocations(lambda: grads.extend(torch.autograd.grad(result, leaves, grad)))
    assert 0 <= sum(sizes) - sum(leaf.nbytes for leaf in leaves) < grad.nbytes / 16
    wide = [t.detach().double().requires_grad_() for t in tensors]
    expected = torch.autograd.grad(torch.lerp(*wide), [wide[i] for i in wanted], grad.double())
    assert_close(grads, [g.to(dtype) for g in expected])


def test_second_derivatives_of_the_inverse():
    cases = [(-0.3376849, 2.9613392), (1e-3, 0.7), (-2e-5, -1.3), (0.5, 1e-7), (3.0, 0.0)]
    for point in torch.tensor(cases):
        hessian = torch.func.hessian(lambda p: torch_ops.inv_box_cox(*p, eps=None))(point)
        orders = [[(2, 0), (1, 1)], [(1, 1), (0, 2)]]
        expected = [
            [float(mpmath.diff(exact.inv_box_cox, point.tolist(), n, h=1e-20)) for n in row]
            for row in orders
        ]
        assert_close(hessian, torch.tensor(expected), rtol=1e-5, atol=0)
