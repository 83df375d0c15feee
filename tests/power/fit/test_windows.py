"""A fit for each window."""

import math
import pickle

import pytest
import scipy.stats
import torch
from helpers import assert_same_bits
from pickles import our_names_in_pickle
from torch.distributions import Normal, TransformedDistribution
from torch.testing import assert_close

import torch_ops
from torch_ops import fit_windows
from torch_ops.nn import BoxCox, YeoJohnson

each_method = pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])


def series(*shape):
    return torch.randn(shape).exp() * 100 * torch.rand(*shape[:-1], 1)


class Forecaster(torch.nn.Module):
    def __init__(self, method="yeo-johnson"):
        super().__init__()
        self.method, self.linear = method, torch.nn.Linear(12, 3)

    def forward(self, history):
        scaler = fit_windows(history, -1, method=self.method)
        return scaler.inverse(self.linear(scaler.transform(history)))


def test_each_window_has_scipys_lambda_within_the_default_bounds():
    x = series(20, 36).double()
    expected = [scipy.stats.yeojohnson_normmax(row) for row in x.numpy()]
    result = fit_windows(x, 1, method="yeo-johnson").lambda1[:, 0]
    assert_close(result, x.new_tensor(expected).clamp(0, 2), rtol=0, atol=1e-5)
    expected = [scipy.stats.boxcox_normmax(row, method="mle") for row in x.numpy()]
    result = fit_windows(x, 1).lambda1[:, 0]
    assert_close(result, x.new_tensor(expected).clamp(0, 1), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("method", "kind"), [("yeo-johnson", YeoJohnson), ("box-cox", BoxCox)])
def test_it_is_the_fit_of_a_layer_along_any_dimension(method, kind):
    x, later = series(4, 30, 3) - 20, torch.rand(4, 7, 3)
    scaler = fit_windows(x, 1, method=method, bounds=(-1, 1), nonnegative=True)
    for i in range(4):
        layer = kind(3).fit(x[i], bounds=(-1, 1))
        assert_close(scaler.transform(x)[i], layer(x[i]))
        assert_close(scaler.inverse(later)[i], layer.inverse(later[i]))
        assert_close(scaler.inverse_mean(later, 0.1)[i], layer.inverse_mean(later[i], 0.1))


def test_a_trend_gets_a_moderate_forecast():
    scaler = fit_windows(torch.linspace(100, 200, 12), 0)
    assert scaler.inverse_mean(torch.tensor([3.0]), 4).item() == pytest.approx(260, abs=1)
    assert scaler.inverse(torch.tensor([10.84, -7])).tolist() == pytest.approx([566, -66], abs=1)


@each_method
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.kernel
def test_the_tails_leave_the_ends_of_the_window_with_their_slope(method, dtype):
    x = (series(6, 24) - torch.tensor([0, 0, 0, 30, 30, 1e4])[:, None]).to(dtype)
    scaler = fit_windows(x, 1, method=method)
    ends = torch.stack(x.aminmax(dim=1), 1).double()
    sides, extent = torch.tensor([-1, 1]), ends.diff(dim=1)
    inside = (ends - sides * 1e-7 * extent).requires_grad_()
    (slopes,) = torch.autograd.grad(scaler.transform(inside).sum(), inside)
    for distance in (0.01, 1, 100, 1e30):
        beyond = (ends + sides * distance * extent).to(dtype).requires_grad_()
        growth = (beyond - ends).abs() * slopes / 32
        y = scaler.transform(beyond)
        expected = scaler.transform(ends) + sides * 32 * growth.log1p()
        assert_close(y.double(), expected, rtol=1e-3, atol=1e-4)
        assert_close(
            torch.autograd.grad(y.sum(), beyond)[0].double(),
            slopes / (1 + growth),
            rtol=1e-3,
            atol=0,
        )
        assert_close(scaler.inverse(y), beyond, rtol=1e-3, atol=1e-3)
        assert y.half().isfinite().all()


def test_a_scaler_prints_in_one_line():
    text = "Scaler(method='box-cox', shape=[2, 1], dtype=torch.float32)"
    assert repr(fit_windows(series(2, 5), 1)) == text


@each_method
@pytest.mark.filterwarnings("error")
def test_empty_and_constant_windows(method):
    x = series(5, 12)
    x[0], x[1], x[2], x[3, 1:] = math.nan, 0, -3.3, math.nan
    scaler = fit_windows(x, 1, method=method)
    assert_close(scaler.inverse(scaler.transform(x)), x, equal_nan=True)
    assert scaler.inverse(torch.randn(5, 4)).isfinite().all()
    assert_close(scaler.transform(x)[4], fit_windows(x[4], 0, method=method).transform(x[4]))
    assert fit_windows(x[:, :0], 1, method=method).transform(x)[4].isfinite().all()
    assert fit_windows(x[:0], 1, method=method).transform(x[:0]).shape == (0, 12)


@each_method
def test_frost_comes_back_unless_the_series_is_called_nonnegative(method):
    window, frost = torch.tensor([[9.0, 7, 8, 5, 4, 2, 3, 1]]), torch.tensor([[-1.0, -3, -6]])
    scaler, cut = (fit_windows(window, 1, method=method, nonnegative=n) for n in (False, True))
    assert_close(scaler.inverse(scaler.transform(frost)), frost)
    assert (cut.inverse(cut.transform(frost)) == 0).all()
    assert (cut.inverse_mean(frost, 0.5) >= 0).all()


@pytest.mark.parametrize("shift", [0, -5])
def test_the_forecast_does_not_depend_on_the_unit(shift):
    window = torch.tensor([3.0, 5, 4, 9, 6, 30, 4, 7, 14, 5, 3, 8]) + shift
    units, y = torch.tensor([[1], [1e-20], [1e-5], [100], [1e20]]), torch.tensor([-2.0, 0, 2, 3])
    forecasts = fit_windows(window * units, 1).inverse(y.expand(5, 4)) / units
    assert_close(forecasts, forecasts[0].expand(5, 4), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("value", [2e-6, -2e-6, 3e9, -3e9])
def test_a_constant_window_is_measured_by_its_own_size(value):
    forecast = fit_windows(torch.full((9,), value), 0).inverse(torch.ones(1))
    assert 0.1 < abs(forecast.item() / value - 1) < 0.5


def test_yeo_johnson_does_not_explode_below_a_flat_side():
    windows = 16 + torch.randn(200, 36) / 2
    windows[:, :3] = 4 * torch.rand(200, 3)
    forecast = fit_windows(windows, 1, method="yeo-johnson").inverse(torch.full((200, 1), -4.5))
    assert forecast.min() > -100


@each_method
@pytest.mark.kernel
def test_a_window_depends_on_no_other_window_layout_or_thread(method):
    x = series(9, 45, 21) - 3
    x[2, 5] = math.nan

    def outcome(x, dim):
        scaler = fit_windows(x, dim, method=method)
        return torch.stack([scaler.transform(x), scaler.inverse(x)])

    expected = outcome(x, 1)
    torch.set_num_threads(3)
    assert_same_bits(outcome(x.mT.contiguous(), 2).mT, expected)
    assert_same_bits(outcome(x[4, :, 7], 0), expected[:, 4, :, 7])
    for channels in (2, 7, 16, 17):
        assert_same_bits(outcome(x[..., :channels].contiguous(), 1), expected[..., :channels])


def test_a_scaler_can_be_returned_and_pickled(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return fit_windows(x, -1)

    x = series(4, 12)
    torch.export.save(torch.export.export(Model(), (x,)), tmp_path / "model.pt2")
    expected = Model()(x)
    makers = torch.vmap(Model()), torch.export.load(tmp_path / "model.pt2").module()
    for scaler in (*(make(x) for make in makers), pickle.loads(pickle.dumps(expected))):
        assert_close(scaler.transform(x), expected.transform(x))
    assert our_names_in_pickle([expected, expected.as_transform().inv]) == {"torch_ops.Scaler"}


def test_every_method_can_be_traced():
    def function(x):
        scaler = fit_windows(x, 1)
        return scaler.inverse(scaler.transform(x) / 2), scaler.inverse_mean(x * 0, 0.5)

    x = series(4, 12)
    assert_close(torch.fx.symbolic_trace(function)(x), function(x))


def test_the_gradient_passes_through_the_methods_alone():
    x = series(3, 12).double().requires_grad_()
    scaler = fit_windows(x, 1)
    assert not scaler.lambda1.requires_grad
    assert torch.autograd.gradcheck(lambda x: scaler.inverse(scaler.transform(x) / 2), x)


def test_a_density_through_the_scaler_integrates_to_one():
    transform = fit_windows(series(2, 30).double(), 1).as_transform()
    x = transform.inv(torch.linspace(-7, 7, 20_001, dtype=torch.float64))
    density = TransformedDistribution(Normal(0.0, 1.0), transform.inv).log_prob(x).exp()
    assert torch.trapezoid(density, x).tolist() == pytest.approx([1, 1], abs=1e-3)


@each_method
def test_compiled_with_any_batch(method, compiler):
    model = Forecaster(method)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for x in (series(5, 12), series(9, 12)):
        results = [
            (y := f(x), *torch.autograd.grad(y.sum(), model.linear.weight))
            for f in (compiled, model)
        ]
        assert_close(*results, rtol=1e-4, atol=1e-3)
    assert compiler["stats"]["unique_graphs"] == 1


def test_the_other_methods_compile(compiler):
    def outcome(x):
        scaler = fit_windows(x, 1)
        distribution = TransformedDistribution(
            Normal(x * 0, 1.0, False), scaler.as_transform().inv, False
        )
        return scaler.inverse_mean(x[:, :2] * 0, 0.5), distribution.log_prob(x), scaler.lambda1

    x = series(3, 12)
    assert_close(torch.compile(outcome, fullgraph=True, backend="aot_eager")(x), outcome(x))


@pytest.mark.parametrize("strict", [False, True])
def test_exported_saved_and_loaded(strict, tmp_path):
    model, x = Forecaster(), series(7, 12)
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (series(4, 12),), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), model(x))
    with pytest.raises(RuntimeError, match="fit_windows runs a search"):
        program.run_decompositions(torch_ops.decomposition_table())


def test_vmap():
    model, x = Forecaster(), series(4, 5, 12)
    assert_close(torch.vmap(model)(x), model(x))
    assert_close(torch.vmap(torch.vmap(model), in_dims=1)(x), model(x).transpose(0, 1))


def test_errors():
    x = series(2, 5)
    with pytest.raises(ValueError, match="'method'"):
        fit_windows(x, 1, method="log")
    with pytest.raises(ValueError, match="bounds must be"):
        fit_windows(x, 1, bounds=(1, 0))
    with pytest.raises(IndexError, match="dim is 2"):
        fit_windows(x, 2)
    with pytest.raises(TypeError, match="got ndarray and int"):
        fit_windows(x.numpy(), 1)
    x[1, 3] = math.inf
    with pytest.raises(ValueError, match=r"x\[1, 3\] is an infinity"):
        fit_windows(x, 1)
