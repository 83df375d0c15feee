import pytest
import torch
from torch import tensor
from torch.distributions import LogNormal, Normal, TransformedDistribution
from torch.testing import assert_close

from torch_ops.distributions import BoxCoxTransform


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
    distribution = TransformedDistribution(Normal(0.0, 1.0), transform.inv)
    assert distribution.sample((5,)).shape == (5, 3)
    with pytest.raises(ValueError, match="support"):
        distribution.log_prob(tensor(-1.0))
