import itertools

import pytest
import torch
from helpers import assert_same_bits
from specs import assert_agrees, call, for_each_operator, myops
from torch import func, vmap
from torch.testing import assert_close

import torch_ops


@pytest.fixture(autouse=True)
def _no_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


@for_each_operator(lambda spec: spec.differentiable)
def test_any_subset_batched_at_any_dimension(spec):
    for seed, arguments in enumerate(spec.samples(25)):
        data = (
            arguments[:1]
            if spec.op.overloadpacket is myops.broadcast_to
            else arguments[: spec.varied]
        )
        choices = [
            (None, (seed + i) % (a.ndim + 1)) if torch.is_tensor(a) else (None,)
            for i, a in enumerate(data)
        ]
        for dims in itertools.product(*choices):
            if dims[0] is None and (spec.mutates or not any(d is not None for d in dims)):
                continue
            dims += (None,) * (len(arguments) - len(dims))
            other = [
                a if d is None else a.flatten().roll(1).view(a.shape)
                for a, d in zip(arguments, dims, strict=True)
            ]
            batched = [
                a if d is None else torch.stack([a, b], d)
                for a, b, d in zip(arguments, other, dims, strict=True)
            ]
            expected = torch.stack([spec.reference(*arguments), spec.reference(*other)])
            assert_agrees(spec, [vmap(spec.op, dims)(*batched)], expected)
            if spec.mutates:
                assert_agrees(
                    spec, [call(spec, batched, lambda *_: None)[0].movedim(dims[0], 0)], expected
                )


def test_foreach():
    def update(a, b, end):
        torch_ops.foreach_lerp_([a, b], [end, end[0]], 0.25)
        return a

    a, b, end = torch.randn(3, 4), torch.randn(4), torch.randn(3)
    expected = torch.lerp(a, end[:, None], 0.25), torch.lerp(b, end[0], 0.25)
    vmap(update, (1, 0, None))(a, b, end)
    assert_close((a, b), expected)


@pytest.mark.parametrize("weight_dim", [None, 0])
@pytest.mark.parametrize(
    ("sample_shape", "is_shared"), [((), True), ((), False), ((3,), False)], ids=str
)
def test_foreach_with_tensor_weights(weight_dim, sample_shape, is_shared):
    def update(a, b, end, weight):
        weights = weight if is_shared else [weight, 1 - weight]
        torch_ops.foreach_lerp_([a, b], [end, end[0]], weights)
        return a

    a, b, end = torch.randn(2, 3, 4), torch.randn(4, 3), torch.randn(2, 3)
    weight = torch.rand(sample_shape if weight_dim is None else (4, *sample_shape))
    weights = weight.expand(4, *sample_shape) if weight_dim is None else weight
    expected = (
        torch.stack([a[..., i].lerp(end, w) for i, w in enumerate(weights)], -1),
        torch.stack([b[i].lerp(end[0], w if is_shared else 1 - w) for i, w in enumerate(weights)]),
    )
    vmap(update, (2, 0, None, weight_dim))(a, b, end, weight)
    assert_close((a, b), expected)


STOCHASTIC_UPDATES = {
    "lerp_": lambda a, b, w: torch_ops.lerp_(a, b, w, stochastic=True),
    "foreach_lerp_": lambda a, b, w: torch_ops.foreach_lerp_([a], [b], [w], stochastic=True) or a,
}
for_each_stochastic_update = pytest.mark.parametrize(
    "update", STOCHASTIC_UPDATES.values(), ids=STOCHASTIC_UPDATES
)


@for_each_stochastic_update
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_same_randomness_rounds_each_sample_as_a_call_of_its_own(update, dtype):
    state, end, weights = torch.rand(500, 3).to(dtype), torch.rand(500), torch.rand(3)
    expected = []
    for sample, weight in zip(state.T, weights, strict=True):
        torch.manual_seed(1)
        expected.append(update(sample.clone(), end, weight))
    torch.manual_seed(1)
    vmap(update, (1, None, 0), randomness="same")(state, end, weights)
    assert_same_bits(state, torch.stack(expected, 1))


@for_each_stochastic_update
def test_different_randomness_rounds_the_samples_independently(update):
    count, unit, shares = 2**16, 2**-7, torch.tensor([0.25, 0.25, 0.75])
    state, end = torch.ones(3, count, dtype=torch.bfloat16), torch.full([count], 1 + unit)
    vmap(update, (0, None, 0), randomness="different")(state, end, shares)
    assert set(state.unique().tolist()) == {1, 1 + unit}
    went_up = (state > 1).float()
    assert_close(went_up.mean(1), shares, rtol=0, atol=4.5 * 0.5 / count**0.5)
    assert went_up.corrcoef().fill_diagonal_(0).abs().max() < 4.5 / count**0.5


@for_each_stochastic_update
def test_stochastic_rounding_refuses_what_it_cannot_batch(update):
    state, end = torch.ones(2, 3).half(), torch.zeros(2, 3)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(update, (0, 0, None))(state, end, 0.5)
    with pytest.raises(RuntimeError, match="self must be batched"):
        vmap(update, (None, 0, None), randomness="same")(state[0], end, 0.5)
    assert (state == 1).all()


def test_per_sample_gradients_and_an_ensemble_of_lambdas():
    x, lambdas = torch.rand(6, 3) + 0.1, torch.tensor([[0.0, 1, -1], [0.5, 0, 2]])
    gradient = func.grad(lambda k, row: torch_ops.box_cox(row, k, 1.0).square().sum())
    expected = torch.stack([torch.stack([gradient(k, row) for row in x]) for k in lambdas])
    assert_close(vmap(vmap(gradient, (None, 0)), (0, None))(lambdas, x), expected)


def test_select_under_autocast():
    mask, x, y = torch.rand(4, 3) < 0.5, torch.randn(4, 3).bfloat16(), torch.randn(4, 3)
    with torch.autocast("cpu"):
        assert_close(vmap(torch_ops.select)(mask, x, y), torch.where(mask, x, y))


def test_errors():
    shapes, x = torch.ones(2, 1, dtype=torch.int64), torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="broadcast_to: vmap over a shape tensor"):
        vmap(torch_ops.broadcast_to)(x, shapes)
    with pytest.raises(RuntimeError, match="broadcast_args: vmap over a shape tensor"):
        vmap(torch_ops.broadcast_args, (0, None))(shapes, shapes[0])
    with pytest.raises(RuntimeError, match="self must be batched"):
        vmap(torch_ops.lerp_, (None, 0, None))(x[0], x, 0.5)
    with pytest.raises(RuntimeError, match=r"lambda1 of shape \[2, 3\] does not broadcast"):
        vmap(torch_ops.box_cox, (0, None))(x, x)
