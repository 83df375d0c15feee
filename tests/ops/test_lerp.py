"""What lerp promises beyond the generic tests, out of place and in place."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from torch_ops import foreach_lerp_, lerp, lerp_

pytestmark = pytest.mark.kernel

inf, nan = math.inf, math.nan


def assert_equal(actual, expected):
    assert_close(
        actual, torch.as_tensor(expected, dtype=actual.dtype), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equals_torch(dtype):
    a, b, w = torch.randn(3, 4099, dtype=dtype)
    for weight in (w, w[0], 0.3, 0.5, -0.7, 12):
        assert_equal(lerp(a, b, weight), torch.lerp(a, b, weight))


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16], ids=str
)
def test_ends_that_are_not_finite(dtype):
    big = torch.finfo(dtype).max
    a, b, w, expected = tensor(
        [
            [4, inf, 0, 4],
            [-inf, 9, 1, 9],
            [4, nan, 0, 4],
            [nan, 9, 1, 9],
            [inf, 1, 0.25, inf],
            [1, -inf, 0.75, -inf],
            [inf, inf, 0.5, inf],
            [inf, -inf, 0.5, nan],
            [1, 2, nan, nan],
            [-big, big, 0.5, 0],
            [-big, big, 0.25, -big / 2],
            [big / 2, big, 10, inf],
        ],
        dtype=dtype,
    ).T
    assert_close(lerp(a, b, w), expected, equal_nan=True)
    assert_close(lerp_(a.clone(), b, w), expected, equal_nan=True)


def test_an_overflowing_span():
    assert_close(lerp(tensor(-2.5e38), tensor(3e38), 0.25), tensor(-1.125e38))


def test_a_weight_is_not_rounded_to_the_datas_dtype():
    a, b = tensor([512], dtype=torch.bfloat16), tensor([0], dtype=torch.bfloat16)
    for weight in (0.9990234375, tensor(0.9990234375)):
        assert_close(lerp(a, b, weight), tensor([0.5], dtype=torch.bfloat16), rtol=0, atol=0)


def test_a_numpy_scalar_is_a_number():
    state, end, weight = tensor([0.0]), tensor([8.0]), np.float32(0.5)
    foreach_lerp_([state], [end], weight)
    assert_equal(lerp(lerp_(state, end, weight), end, weight), [7])


def test_functionalize():
    x = tensor([[0.0, 4], [8, 16]])
    torch.func.functionalize(lambda x: lerp_(x[0], x[1], 0.25))(x)
    assert_equal(x, [[2, 7], [8, 16]])


def test_negative_views():
    a, b = torch.randn(2, 5, dtype=torch.complex64)
    negative = a.conj().imag
    assert negative.is_neg()
    expected = torch.lerp(negative, b.real, 0.25)
    assert_close(lerp(negative, b.real, 0.25), expected)
    assert_close(lerp_(a.clone().conj().imag, b.real, 0.25), expected)
    foreach_lerp_([negative], [b.real], 0.25)
    assert_close(negative, expected)


def test_float32_state_follows_bfloat16_weights():
    state = tensor([8.0])
    assert lerp_(state, tensor([16], dtype=torch.bfloat16), 0.125) is state
    assert_close(state, tensor([9.0]))
    for _ in range(100):
        foreach_lerp_([state], [tensor([10], dtype=torch.bfloat16)], 0.001)
    assert state.item() == pytest.approx(10 - 0.999**100, rel=1e-5)


@pytest.mark.parametrize("update", [lerp_, lambda a, b, w: foreach_lerp_([a], [b], w)])
def test_overlap_with_another_argument_gives_the_out_of_place_result(update):
    x = tensor([[0.0, 4, 8], [0, 8, 16]])
    update(x[:, 1:], x[:, :-1], 0.5)
    assert_equal(x, [[0, 2, 6], [0, 4, 12]])
    square = torch.randn(70, 70)
    expected = torch.lerp(square, square.T, 0.25)
    update(square, square.T, 0.25)
    assert_equal(square, expected)


def test_overlap_with_the_weight():
    x, end = torch.rand(2, 50, 40)
    expected = torch.lerp(x, end, x[0])
    assert_equal(lerp_(x, end, x[0]), expected)


def test_foreach_reads_all_before_it_writes():
    a, b = tensor([0.0]), tensor([8.0])
    foreach_lerp_([a, b, a], [b, a, b], 0.25)
    assert (a.item(), b.item()) == (2, 6)


def test_foreach_takes_empty_lists():
    assert foreach_lerp_([], [], 0.5) is None
    assert torch.ops.myops.foreach_lerp_([], [], 0.5) is None


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_foreach_covers_each_element_once(threads):
    torch.set_num_threads(threads)
    shapes = [(64,), (300, 700), (0, 3), (), (1025,), (3, 40_000), (7, 7, 7)]
    state = [torch.zeros(shape) for shape in shapes]
    foreach_lerp_(state, [torch.full(shape, 8.0) for shape in shapes], 0.25)
    assert all((t == 2).all() for t in state)


def test_a_bad_pair_is_refused_before_anything_is_written():
    state = [torch.zeros(2), torch.zeros(3), torch.zeros(2)]
    with pytest.raises(RuntimeError, match="pair 1"):
        foreach_lerp_(state, [torch.ones(2)] * 3, 0.5)
    assert not any(t.any() or t._version for t in state)


@pytest.mark.parametrize("update", [lerp_, lambda a, b, w: foreach_lerp_([a], [b], w)])
def test_updating_a_saved_tensor_is_autograds_version_error(update):
    x, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (x * saved).sum()
    update(saved, torch.zeros(2), 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_autograd_forbids():
    leaf, plain = torch.ones(2, requires_grad=True), torch.zeros(2)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        lerp_(leaf, plain, 0.5)
    with pytest.raises(RuntimeError, match="end requires grad"):
        foreach_lerp_([plain], [leaf], 0.5)
    with torch.inference_mode():
        frozen = lerp_(torch.ones(2), plain, 0.5)
    with pytest.raises(RuntimeError, match="inference tensor"):
        lerp_(frozen, plain, 0.5)
    assert (leaf.tolist(), plain.tolist(), frozen.tolist()) == ([1, 1], [0, 0], [0.5, 0.5])
    with torch.no_grad():
        foreach_lerp_([plain], [leaf], 0.5)
    assert_equal(plain, [0.5, 0.5])


@pytest.mark.parametrize("width", [8, 16, 17, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_update_of_every_third_element(dtype, width):
    state, end, weight = (torch.rand(s, dtype=dtype) for s in ((5, 3 * width), (width, 5), (5, 1)))
    expected = state.clone()
    expected[:, ::3].lerp_(end.T, weight)
    lerp_(state[:, ::3], end.T, weight)
    assert_close(state, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("length", [255, 256, 257, 300])
def test_an_update_at_every_alignment_touches_each_element_once(dtype, length):
    for start in range(33):
        state, end = torch.randint(-30, 30, (2, 340)).to(dtype)  # the results are exact
        expected, part = state.clone(), slice(start, start + length)
        expected[part] += (end - state)[part] / 4
        lerp_(state[part], end[part], 0.25)
        assert_equal(state, expected)


@pytest.mark.parametrize("shape", [(520, 513), (8000, 33), (21_000, 13)])
def test_operands_beyond_the_cache(shape):
    torch.set_num_threads(1)
    a, b = torch.randint(-30, 30, (2, *shape)).float()
    for weight_shape in (shape, shape[1:], (shape[0], 1)):
        weight = torch.randint(9, weight_shape) / 8
        assert_equal(lerp(a, b, weight), a + weight * (b - a))


@pytest.mark.parametrize("weight", [0.3, torch.tensor([0.1, 0.9])], ids=["number", "tensor"])
@pytest.mark.parametrize("view", [lambda t: t, lambda t: t[1:], lambda t: t.flip(0)[::2]])
@pytest.mark.parametrize("followed", [(True, True), (True, False), (False, True)])
def test_the_gradients_of_an_update_are_torchs(weight, view, followed):
    leaves = [torch.rand(s, requires_grad=f) for s, f in zip([(4, 2), 2], followed, strict=True)]
    wanted = [leaf for leaf in leaves if leaf.requires_grad]

    def gradients(update):
        base = leaves[0] * 2
        target = view(base)
        update(target, leaves[1], weight)
        first = torch.autograd.grad(base.sin().sum() + target.prod(), wanted, create_graph=True)
        return first, torch.autograd.grad(sum(g.square().sum() for g in first), wanted)

    torch.testing.assert_close(gradients(lerp_), gradients(torch.Tensor.lerp_))
