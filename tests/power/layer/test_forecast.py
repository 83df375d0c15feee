"""inverse_mean and as_transform."""

import copy
import math
import pickle

import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TransformedDistribution, kl_divergence
from torch.testing import assert_close

from torch_ops.nn import BoxCox, YeoJohnson

both_layers = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])


def series(kind, dtype=torch.float32, clip=False):
    z = torch.randn(200, dtype=dtype)
    columns = [z.exp(), (3 * z).exp(), 1 / torch.rand(200), torch.rand(200) ** -2, 50 - z.exp()]
    columns += [torch.poisson(z.exp()), 1000 + 10 * z, 20 + z.exp() - 1 / torch.rand(200) - 30]
    return kind(8, dtype=dtype, clip=clip).fit(torch.stack(columns, 1))


@both_layers
@pytest.mark.parametrize(("scale", "clip"), [(0.02, False), (0.5, False), (2, False), (2, True)])
def test_the_mean_is_the_integral(kind, scale, clip):
    layer, z = (
        series(kind, clip=clip),
        torch.linspace(-12, 12, 400_001, dtype=torch.float64)[:, None],
    )
    weights = Normal(0, 1).log_prob(z).softmax(0)
    for loc in (-1.5, 0.3, 1.7):
        values = layer.inverse((loc + scale * z).expand(-1, 8)).detach()
        expected, size = ((t * weights).sum(0) for t in (values, values.abs()))
        error = layer.inverse_mean(torch.full((8,), loc), scale) - expected
        assert (error.abs() <= 0.003 * size + 1e-9).all(), error / size


@pytest.mark.parametrize("sign", [1, -1])
def test_the_mean_of_a_very_wide_prediction(sign):
    layer = YeoJohnson(1, nonnegative=False).fit(sign * tensor([1.0, 2, 3, 5, 9, 30, 200]))
    z = torch.linspace(-16, 16, 100_001, dtype=torch.float64)
    expected = (layer.inverse(sign + 7 * z) * Normal(0, 1).log_prob(z).softmax(0)).sum()
    assert layer.inverse_mean(tensor([sign * 1.0]), 7).item() == pytest.approx(
        expected.item(), 0.01
    )


def test_the_mean_of_a_log_normal():
    data = torch.randn(99, 1).exp()
    layer, scale = BoxCox(1, tails=False).fit(data, bounds=(0, 0)), tensor([0, 0.1, 1, 5])
    expected = (data.log().mean() + (scale * layer.std).square() / 2).exp()
    assert_close(layer.inverse_mean(torch.zeros(4), scale), expected, rtol=1e-3, atol=0)


@both_layers
def test_the_mean_is_differentiable(kind):
    layer = series(kind, torch.float64)
    layer.damping.fill_(1)
    loc, scale = (torch.full((8,), v, dtype=torch.float64, requires_grad=True) for v in (0.4, 0.6))

    def mean(loc, scale, _):
        return layer.inverse_mean(loc, scale)

    assert torch.autograd.gradcheck(mean, (loc, scale, layer.lambda1))
    # It is the mean's own derivative too, and not the rule's.
    slope = (mean(loc + 0.01, scale, 0) - mean(loc - 0.01, scale, 0)) / 0.02
    assert_close(torch.autograd.grad(mean(loc, scale, 0).sum(), loc)[0], slope, rtol=0.02, atol=0)


def test_the_mean_compiles_with_a_gradient_and_any_batch(compiler):
    layer = series(BoxCox)
    compiled = torch.compile(layer.inverse_mean, fullgraph=True, dynamic=True, backend="aot_eager")
    loc, scale = torch.randn(5, 8), torch.rand(5, 8)
    means = compiled(loc, scale), layer.inverse_mean(loc, scale)
    assert_close(*((mean, *torch.autograd.grad(mean.sum(), layer.lambda1)) for mean in means))


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_the_mean_under_vmap():
    layer, loc, scales = series(BoxCox), torch.randn(8), torch.rand(3)
    means = torch.vmap(layer.inverse_mean, in_dims=(None, 0))(loc, scales)
    assert_close(means, layer.inverse_mean(loc, scales[:, None]))


def test_a_step_before_the_means_backward_is_noticed():
    layer = series(BoxCox)
    mean = layer.inverse_mean(torch.zeros(8), 0.5)
    with torch.no_grad():
        layer.lambda1 += 0.5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        mean.sum().backward()


def test_an_infinite_mean_without_tails():
    layer = YeoJohnson(1, tails=False).fit(torch.randn(99), bounds=(0, 2))
    loc = tensor([math.inf, -math.inf])
    assert torch.equal(layer.inverse_mean(loc, 0.5), loc)


def test_the_mean_takes_dim_and_index():
    layer, loc = BoxCox(5, dim=0).fit(torch.randn(5, 60).exp()), torch.randn(5, 1100)
    means = layer.inverse_mean(loc, 0.5)
    assert series(BoxCox).inverse_mean(tensor(0.0), torch.ones(8)).shape == (8,)
    assert_close(layer.inverse_mean(loc[[4, 1]], torch.full((2, 1), 0.5), [4, 1]), means[[4, 1]])


def test_dim_counts_on_loc_and_a_transform_needs_a_negative_one():
    x = torch.randn(4, 4, 10).exp() * tensor([[1], [10], [100], [1000]])
    first, last = (BoxCox(4, dim=dim).fit(x) for dim in (1, -2))
    scale = tensor([0.1, 0.5, 1]).view(3, 1, 1, 1)
    expected = torch.stack([first.inverse_mean(first(x), each.item()) for each in scale])
    assert_close(first.inverse_mean(first(x), scale), expected)
    with pytest.raises(ValueError, match="needs a negative dim"):
        first.as_transform()
    samples = TransformedDistribution(Normal(first(x), 1e-4), last.as_transform().inv).sample([7])
    assert_close(samples, x.expand(7, 4, 4, 10), rtol=0.01, atol=0)


def test_a_series_that_is_all_missing_is_named():
    x = torch.rand(9, 20)
    x[7] = math.nan
    with pytest.raises(ValueError, match="column 7 is all NaN"):
        BoxCox(9, dim=0).fit(x)


@both_layers
def test_a_density_integrates_to_one_as_lambda_trains(kind):
    layer = kind(1, dtype=torch.float64).fit(torch.rand(100).reciprocal())
    normal = Normal(tensor(0.0, dtype=torch.float64), 1.5)
    density = TransformedDistribution(normal, layer.as_transform().inv, validate_args=True)
    x = torch.linspace(-14, 14, 400_000, dtype=torch.float64).sinh()
    for _ in range(3):
        assert torch.trapezoid(density.log_prob(x).exp(), x).item() == pytest.approx(1, abs=1e-3)
        layer.lambda1.data += 0.6
    assert torch.autograd.gradcheck(lambda _: density.log_prob(x[::39_001]), [layer.lambda1])


@both_layers
def test_the_distribution_samples_copies_and_compares(kind):
    layer = series(kind)
    first, second = (
        TransformedDistribution(Normal(loc, 2.0), layer.as_transform().inv) for loc in (0.0, 2.0)
    )
    x = first.sample([500])
    assert x.shape == (500, 8)
    assert first.log_prob(x).isfinite().all()
    for other in (copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert torch.equal(other.log_prob(x), first.log_prob(x))
        assert_close(kl_divergence(other, second), torch.full((8,), 0.5))


@both_layers
def test_a_masked_value_stays_out_of_the_gradient(kind):
    x = tensor([1.5, 2, math.nan, 7])
    layer, keep = kind(1, nan=0).fit(x), ~x.isnan()
    normal = Normal(0.0, 1.0, validate_args=False)
    log_prob = TransformedDistribution(normal, layer.as_transform().inv, False).log_prob
    losses = log_prob(x)[keep].sum(), log_prob(x[keep]).sum()
    assert_close(*(torch.autograd.grad(loss, layer.lambda1) for loss in losses))


@both_layers
def test_the_mean_saves_little_for_its_backward(kind):
    layer, loc, saved = series(kind), torch.zeros(250, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        layer.inverse_mean(loc, 0.5)
    assert 0 < sum(t.nbytes for t in saved) < 10_000 * loc.numel()


@both_layers
def test_a_masked_prediction_passes_no_gradient_to_the_mean(kind):
    layer = kind(1).fit(torch.randn(99).exp())
    loc = tensor([0.5, math.nan, -1], requires_grad=True)
    losses = layer.inverse_mean(loc, 0.5)[[0, 2]].sum(), layer.inverse_mean(loc[[0, 2]], 0.5).sum()
    assert_close(*(torch.autograd.grad(loss, [loc, layer.lambda1]) for loss in losses))


@both_layers
@pytest.mark.parametrize("value", [-3.3, 0, 3.3, 4e7])
def test_the_mean_of_a_constant_column_is_near_the_constant(kind, value):
    mean = kind(1).fit(torch.full((20,), value)).inverse_mean(torch.zeros(1), 1.0)
    assert mean.item() == pytest.approx(value, rel=0.1, abs=0.2)


@both_layers
def test_a_transform_of_some_features(kind):
    layer, x = series(kind), torch.rand(5, 8) + 1
    some, whole = layer.as_transform([6, 0]), layer.as_transform()
    assert torch.equal(some(x[:, [6, 0]]), whole(x)[:, [6, 0]])
    jacobian = whole.log_abs_det_jacobian(x, whole(x))[:, [6, 0]]
    assert torch.equal(some.log_abs_det_jacobian(x[:, [6, 0]], some(x[:, [6, 0]])), jacobian)
