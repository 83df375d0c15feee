import copy
import math
import pickle

import pytest
import torch
from pickles import our_names_in_pickle
from torch import tensor
from torch.distributions import LogNormal, Normal, TransformedDistribution, biject_to, kl_divergence
from torch.testing import assert_close

from torch_ops.distributions import BoxCoxTransform, YeoJohnsonTransform

both_transforms = pytest.mark.parametrize("kind", [BoxCoxTransform, YeoJohnsonTransform])


def test_lambda_zero_gives_the_log_normal():
    loc, scale = tensor([0.5, -1.0]), tensor([0.3, 2.0])
    ours = TransformedDistribution(Normal(loc, scale), BoxCoxTransform(0.0).inv)
    reference, x = LogNormal(loc, scale), torch.randn(20, 2).exp()
    assert_close(ours.log_prob(x), reference.log_prob(x))
    assert_close(ours.cdf(x), reference.cdf(x))
    assert_close(ours.icdf(tensor(0.9)), reference.icdf(tensor(0.9)))
    assert ours.rsample((3,)).shape == (3, 2)


@pytest.mark.parametrize("cache_size", [0, 1])
def test_inverse_and_log_jacobian(cache_size):
    transform = BoxCoxTransform(tensor([-1.5, 0, 1e-8, 2]), 0.5).with_cache(cache_size)
    x = (torch.rand(9, 4) * 3).requires_grad_()
    y = transform(x)
    assert transform.codomain.check(y).all()
    assert_close(transform.inv(y.clone()), x)
    assert_close(transform.log_abs_det_jacobian(x, y), torch.autograd.grad(y.sum(), x)[0].log())


def test_the_density_integrates_to_one_and_trains_lambda():
    lambda1 = tensor(0.5, dtype=torch.float64, requires_grad=True)

    def log_prob(lambda1, x):
        normal = Normal(tensor(4.0, dtype=torch.float64), 0.5)
        return TransformedDistribution(normal, BoxCoxTransform(lambda1, 1).inv).log_prob(x)

    x = torch.linspace(-0.9, 40, 4000, dtype=torch.float64)
    assert torch.trapezoid(log_prob(lambda1, x).exp(), x).item() == pytest.approx(1)
    assert torch.autograd.gradcheck(log_prob, (lambda1, x[::500]))


def test_lambdas_widen_the_batch_shape():
    transform = BoxCoxTransform(tensor([0.0, 0.1, 0.2]))
    distribution = TransformedDistribution(Normal(0.0, 1.0), transform.inv, validate_args=True)
    assert distribution.sample((5,)).shape == (5, 3)
    with pytest.raises(ValueError, match="support"):
        distribution.log_prob(tensor(-1.0))


def test_yeo_johnsons_inverse_and_log_jacobian():
    transform = YeoJohnsonTransform(tensor([-1.5, 0, 1, 2, 3]))
    x = torch.randn(9, 5).requires_grad_()
    y = transform(x)
    assert transform.codomain.check(y).all()
    assert transform.codomain.check(tensor([[1.0], [-2.0]])).sum(1).tolist() == [4, 4]
    assert_close(transform.inv(y), x)
    assert_close(transform.log_abs_det_jacobian(x, y), torch.autograd.grad(y.sum(), x)[0].log())


@pytest.mark.parametrize("lambda1", [-0.7, 0.0, 0.5, 1.0, 3.0])
@pytest.mark.parametrize(
    "kind", [YeoJohnsonTransform, BoxCoxTransform, lambda k: BoxCoxTransform(k, 0.3)]
)
def test_it_scores_its_own_samples(kind, lambda1):
    distribution = TransformedDistribution(Normal(0.0, 2.0), kind(lambda1).inv, validate_args=True)
    x = distribution.sample([1000])
    assert distribution.log_prob(x).isfinite().all()
    assert distribution.log_prob(x.min()).isfinite()


@both_transforms
@pytest.mark.parametrize("cache_size", [0, 1])
def test_copies_and_comparisons(kind, cache_size):
    def distribution(loc, lambda1):
        return TransformedDistribution(Normal(loc, 1.0), kind(lambda1).with_cache(cache_size).inv)

    first, x = distribution(0.0, 0.5), tensor([0.5, 3.0])
    for other in (copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert torch.equal(other.log_prob(x), first.log_prob(x))
        assert kl_divergence(other, distribution(2.0, tensor(0.5))).item() == 2
    with pytest.raises(NotImplementedError):
        kl_divergence(first, distribution(0.0, 0.6))


@both_transforms
@pytest.mark.parametrize("side", ["domain", "codomain"])
def test_the_constraints_have_bijections(kind, side):
    constraint = getattr(kind(tensor([-0.5, 0, 0.5, 3])), side)
    bijection, u = biject_to(constraint), torch.randn(20, 4, requires_grad=True)
    value = bijection(u)
    assert constraint.check(value).all()
    assert_close(bijection.inv(value), u)
    slope = torch.autograd.grad(value.sum(), u)[0]
    assert_close(bijection.log_abs_det_jacobian(u, value).expand_as(u), slope.log())


@both_transforms
def test_a_pickle_names_only_public_classes(kind):
    transform, u = kind(tensor([-0.5, 0.5])), tensor([0.3, 0.7])
    bijection = biject_to(transform.codomain).with_cache()
    for name, objects in (
        (kind.__name__, [transform, transform.inv]),
        ("Range", [bijection, bijection.inv]),
    ):
        assert our_names_in_pickle(objects) == {f"torch_ops.distributions.{name}"}
        forward, inverse = pickle.loads(pickle.dumps(objects))
        assert inverse.inv is forward
        assert_close((forward(u), inverse(u)), (objects[0](u), objects[1](u)))
    assert forward.inv(forward(u)) is u
    assert our_names_in_pickle(transform.codomain) == {"torch_ops.distributions.Range"}


def test_a_constraints_bijection_has_a_cache_and_a_shape():
    bijection, u = biject_to(BoxCoxTransform(0.5, torch.ones(3)).domain), torch.zeros(5, 1)
    assert bijection.forward_shape(u.shape) == bijection.inverse_shape(u.shape) == (5, 3)
    assert_close(bijection(u), torch.zeros(5, 3))
    cached = bijection.with_cache()
    assert cached.inv(cached(u)) is u
    assert bijection.inv(bijection(u)) is not u


def test_a_constraints_bijection_keeps_the_dtype_of_a_0_dim_value():
    bijection = biject_to(BoxCoxTransform(0.5, 3.0).domain)
    assert_close(bijection(tensor(0.0)), tensor(-2.0))
    assert_close(bijection.inv(tensor(-2.0)), tensor(0.0))


@pytest.mark.parametrize(("kind", "expected"), [(BoxCoxTransform, 3), (YeoJohnsonTransform, 7.5)])
def test_a_masked_value_stays_out_of_the_gradient(kind, expected):
    lambda1, x = tensor(0.5, requires_grad=True), tensor([1.5, 2, math.nan])
    transform = kind(lambda1)
    loss = transform.log_abs_det_jacobian(x, transform(x))[:2].sum()
    assert torch.autograd.grad(loss, lambda1)[0].item() == pytest.approx(math.log(expected))
    normal = Normal(0.0, 1.0, validate_args=False)
    log_prob = TransformedDistribution(normal, transform.inv, False).log_prob
    losses = log_prob(x)[:2].sum(), log_prob(x[:2]).sum()
    assert_close(*(torch.autograd.grad(loss, lambda1) for loss in losses))
