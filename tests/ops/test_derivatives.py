"""Both modes and second order, for every operator."""

import pytest
import torch
from specs import for_each_operator
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_ops

differentiable = for_each_operator(lambda spec: spec.differentiable)


def as_function(spec, arguments):
    """The operator as a pure function of its floating arguments, and those arguments."""
    places = [
        i
        for i, a in enumerate(arguments[: spec.varied])
        if torch.is_tensor(a) and (a.is_floating_point() or a.is_complex())
    ]

    def function(*tensors):
        given = list(arguments)
        for place, tensor in zip(places, tensors, strict=True):
            given[place] = tensor
        if spec.mutates:
            given[0] = given[0].clone()
        return spec.op(*given)

    return function, [arguments[i].resolve_conj().detach().requires_grad_() for i in places]


@differentiable
def test_against_finite_differences(spec):
    for arguments in spec.samples(4 if spec.varied < 3 else 8, smooth=True):
        function, inputs = as_function(spec, arguments)
        assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True, check_batched_grad=True)


@differentiable
def test_every_route_gives_the_same_derivatives(spec):
    for arguments in spec.samples(5, smooth=True):
        function, inputs = as_function(spec, arguments)
        if function(*inputs).is_complex():
            continue
        sizes = [t.numel() for t in inputs]
        point = torch.cat([t.detach().flatten() for t in inputs])

        def loss(flat, function=function, inputs=inputs, sizes=sizes):
            parts = (p.view(t.shape) for p, t in zip(flat.split(sizes), inputs, strict=True))
            return function(*parts).sin().sum()

        steps = 1e-6 * torch.eye(len(point), dtype=point.dtype)
        gradient = torch.stack([loss(point + h) - loss(point - h) for h in steps]) / 2e-6
        for route in (func.grad, func.jacrev, func.jacfwd):
            assert_close(route(loss)(point), gradient, rtol=1e-5, atol=1e-6)
        for jvp in (func.jvp, torch.autograd.functional.jvp):
            assert_close(jvp(loss, (point,), (point,))[1], gradient @ point, rtol=1e-5, atol=1e-5)
        grad = func.grad(loss)
        hessian = torch.stack([grad(point + h) - grad(point - h) for h in steps]) / 2e-6
        for outer in (func.jacrev, func.jacfwd):
            for inner in (func.jacrev, func.jacfwd):
                assert_close(outer(inner(loss))(point), hessian, rtol=1e-5, atol=1e-5)


@differentiable
def test_checkpointing_and_inference_mode(spec):
    function, inputs = as_function(spec, spec.samples(1, smooth=True)[0])
    result = function(*inputs)
    expected = torch.autograd.grad(result, inputs, torch.ones_like(result))
    again = checkpoint(function, *inputs, use_reentrant=False)
    assert_close(torch.autograd.grad(again, inputs, torch.ones_like(result)), expected)
    with torch.inference_mode():
        assert_close(function(*inputs), result)


@pytest.mark.parametrize("lambda1", [0.0, 1e-9, 0.7])
def test_third_order_by_lambda(lambda1):
    x = torch.tensor([0.3, 4.0], dtype=torch.float64)
    third = func.grad(func.grad(func.grad(lambda k: torch_ops.box_cox(x, k).sum())))
    s = (torch.arange(10_000, dtype=torch.float64)[:, None] + 0.5) / 10_000
    expected = (x.log() ** 4 * (s**3 * (s * lambda1 * x.log()).exp()).mean(0)).sum()
    assert_close(third(torch.tensor(lambda1, dtype=torch.float64)), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("lambda1", [0.0, 1.0, 0.7])
def test_third_order_by_x_twice_and_by_lambda(lambda1):
    x, k = torch.tensor([4.0, lambda1], dtype=torch.float64)
    third = func.grad(func.grad(func.grad(torch_ops.box_cox)), argnums=1)
    assert_close(third(x, k), x ** (k - 2) * (1 + (k - 1) * x.log()))


def test_lerp_in_place_on_a_view():
    def function(base, end, weight):
        base = base.clone()
        torch_ops.lerp_(base[:, 1], end, weight)
        return base

    inputs = [torch.rand(s, dtype=torch.float64, requires_grad=True) for s in ((3, 2), (3,), ())]
    assert gradcheck(function, inputs, check_forward_ad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True)


def test_lerp_saves_only_what_its_gradients_read():
    a, b = torch.ones(2, requires_grad=True), torch.ones(2)
    result = torch_ops.lerp(a, b, 0.25)
    b.zero_()
    assert torch.autograd.grad(result.sum(), a)[0].tolist() == [0.75, 0.75]


def test_saved_tensors_are_freed_and_guarded():
    x = torch.ones(2, requires_grad=True)
    loss = torch_ops.box_cox(x, 0.5).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    saved = x * 2
    loss = torch_ops.box_cox(saved, 0.5).sum()
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autocast_mixes_bfloat16_activations_with_float32_parameters():
    linear = torch.nn.Linear(4, 4)
    parameters = lambda1, shift, weight, fill, row = [
        torch.full((4,), 0.25, requires_grad=True) for _ in range(5)
    ]

    def model(x):
        h = linear(x).abs()
        h = torch_ops.batch_box_cox(
            torch_ops.inv_box_cox(torch_ops.box_cox(h, lambda1, shift), lambda1), lambda1, shift
        )
        return torch_ops.lerp(h, torch_ops.broadcast_to(row, h.shape), weight) + torch_ops.select(
            x[:, 0] > 0, h, fill
        )

    x = torch.randn(16, 4)
    expected = torch.autograd.grad(model(x).sum(), parameters)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        result = model(x)
    assert_close(torch.autograd.grad(result.sum(), parameters), expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("function", [torch_ops.box_cox, torch_ops.inv_box_cox, torch_ops.lerp])
def test_tangents_have_the_results_dtype(function):
    x, a, b = torch.rand(5, 3).bfloat16(), torch.tensor(0.3), torch.tensor(0.4)
    result, tangent = func.jvp(function, (x, a, b), (x, a, b))
    assert result.dtype == tangent.dtype == torch.bfloat16
    expected = func.jvp(function, (x.float(), a, b), (x.float(), a, b))[1]
    assert_close(tangent.float(), expected, rtol=0.01, atol=0.001)
