"""Whole programs under torch.compile. `make programs` runs many more of the generated ones."""

import math

import numpy as np
import pytest
import torch
from programs import assert_compiles_to_the_same
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import torch_ops

ops = torch.ops.myops
pytestmark = pytest.mark.usefixtures("compiler")


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_program_under_inductor(seed):
    assert_compiles_to_the_same(seed, "inductor")


@pytest.mark.parametrize("seed", range(4, 16))
def test_a_generated_program_under_aot_autograd(seed):
    assert_compiles_to_the_same(seed, "aot_eager")


def test_an_update_does_not_overtake_an_earlier_read():
    average = torch_ops.swa_utils.get_ema_multi_avg_fn(0.5)
    updates = [
        lambda m, g: torch_ops.foreach_lerp_([m], [g], 0.5),
        lambda m, g: torch_ops.foreach_lerp_([m[:2], m[2:]], [g[:2], g[2:]], [0.5, 0.5]),
        lambda m, g: torch_ops.foreach_lerp_([m], [g], 0.5, stochastic=True),
        lambda m, g: torch_ops.lerp_(m, g, 0.5, stochastic=True),
        lambda m, g: average([m], [g], 3),
        lambda m, g: ops.foreach_lerp_([m], [g], 0.5),
        lambda m, g: ops.lerp_(m, g, 0.5),
    ]

    def step(weights, momenta, gradient):
        for p, m, update in zip(weights, momenta, updates, strict=True):
            p.add_(m, alpha=-0.125)
            update(m, gradient)

    weights, momenta = ([torch.full([4], x).bfloat16() for _ in updates] for x in (0.0, 1.0))
    torch.compile(step, fullgraph=True)(weights, momenta, torch.full([4], 11.0))
    assert torch.cat(weights).unique().tolist() == [-0.125]
    assert torch.cat(momenta).unique().tolist() == [6]


def test_a_list_update_keeps_its_order_with_later_writes():
    def step(r, s, p):
        torch_ops.foreach_lerp_([r, s.T], [p, s], 0.25)
        ops.lerp_(r[:, 1:], r[:, :-1], 0.125)
        s[:, :-1].mul_(p[:, 1:])
        return s.T[0] + s

    tensors = [torch.randn(6, 6) for _ in range(3)]
    copies = [tensor.clone() for tensor in tensors]
    assert_close((torch.compile(step, fullgraph=True)(*tensors), tensors), (step(*copies), copies))


@pytest.mark.parametrize("is_input", [False, True])
def test_a_later_read_does_not_overtake_a_list_update(is_input):
    def step(p, r):
        end, target = (r + r.T).sigmoid(), p if is_input else p + p.T
        torch_ops.foreach_lerp_([target], [end], 0.5)
        ops.lerp_(end[:-1], target[:-1], 0.25)
        return end, target.T[1:] * 2

    tensors = [torch.randn(68, 68) for _ in range(2)]
    copies = [tensor.clone() for tensor in tensors]
    assert_close((torch.compile(step, fullgraph=True)(*tensors), tensors), (step(*copies), copies))


@pytest.mark.long
@pytest.mark.parametrize("seed", [141, 229, 301])
def test_a_generated_program_that_once_failed(seed):
    if seed == 141 and torch.__version__ < "2.13":
        pytest.skip("this torch moves a read behind a copy_, in the twin too")
    assert_compiles_to_the_same(seed, "inductor")


def test_a_list_update_of_inputs_stays_one_call_in_place():
    def step(averages, values):
        torch_ops.foreach_lerp_(averages, values, 0.25)

    lists = [[torch.rand(70, 70) for _ in range(3)] for _ in range(2)]
    _, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), *lists)
    assert code.count("_lerp_pairs_whole_.default(") == 1 and "empty_strided_cpu((70" not in code


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_weight_that_is_used_elsewhere_too_is_not_frozen(mode, compiler):
    def function(zeros, ones, w):
        listed = zeros.clone()
        ops.foreach_lerp_([listed], [ones], w)
        named = ops.lerp.Scalar(zeros, ones, w)
        return ops.lerp(zeros, ones, w), named, ops.lerp_(zeros * 1, ones, w), listed, ones * w

    compiled = torch.compile(function, fullgraph=True)
    for w in (0.5, 0.25, 0.7, 0.1):
        with mode():
            assert_close(compiled(torch.zeros(3), torch.ones(3), w), (torch.full([3], w),) * 5)
    assert compiler["stats"]["unique_graphs"] == 2


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("number", [float, np.float64])
def test_a_changing_weight_near_1_keeps_the_digits_of_its_gradient(shape, number):
    def function(a, w):
        return torch_ops.lerp(a, a.detach(), w) + ops.lerp_(a * 1, a.detach(), w)

    compiled = torch.compile(function, fullgraph=True)
    for w in (0.5, 0.25, 0.9999999):
        a = torch.zeros(shape, requires_grad=True)
        compiled(a, number(w)).sum().backward()
        assert_close(a.grad, torch.full(shape, 2 * (1 - w)), rtol=1e-6, atol=0)


def test_a_loop_with_a_graph_break_compiles_no_frame_of_ours(compiler):
    def frames_of(first, second):
        def loop(x):
            for _ in range(3):
                if x.sum() > 1e9:
                    break
                x = second(first(x, 0.5), 0.5)
            return x

        torch.compiler.reset()
        compiler.clear()
        x = torch.rand(5) + 1
        first(x, 0.5)
        assert_close(torch.compile(loop, backend="eager")(x), x)
        return compiler["frames"]["total"]

    assert frames_of(ops.box_cox, ops.inv_box_cox) <= frames_of(torch.mul, torch.div)


def test_a_numpy_number_stays_a_number():
    def function(mask, x, v):
        listed = x.clone()
        ops.foreach_lerp_([listed], [x * 2], v)
        chosen = ops.select(mask, v, 1), ops.select(mask, x.long(), y=v), ops.where(mask, x[0], v)
        return *chosen, ops.lerp(x[0], x[1], v), ops.box_cox(x, v), listed

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    mask, x = torch.rand(5) < 0.5, torch.rand(5)
    for v in (0.5, 0.25, 0.7):
        assert_close(compiled(mask, x, np.float64(v)), function(mask, x, v))


@pytest.mark.long
def test_a_package_holds_numbers_that_are_not_finite(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            scaler = torch_ops.fit_windows(x, 1, bounds=(0, math.inf))
            return scaler.transform(x, nan=-math.inf), ops.lerp(x, x.flip(0), math.nan)

    x = torch.rand(3, 2000)
    x[0, 0] = math.nan
    program, path = torch.export.export(Model(), (x,)), str(tmp_path / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    assert_close(torch._inductor.aoti_load_package(path)(x), Model()(x), equal_nan=True)
