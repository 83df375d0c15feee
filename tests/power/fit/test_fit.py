"""The fits against SciPy and mpmath."""

import math

import mpmath
import numpy as np
import pytest
import scipy.stats
import torch
from sklearn.datasets import load_breast_cancer
from torch import tensor
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from torch_ops import box_cox, fit_box_cox, fit_yeo_johnson, yeo_johnson

nan = math.nan
UNLIMITED = -math.inf, math.inf


def scipy_bounds_dtype(columns):
    return tensor([scipy.stats.boxcox_normmax(c, method="mle", ymax=np.inf) for c in columns])


def assert_fits(result, expected):
    assert ((result - expected).abs() <= 1e-4 * expected.abs().clamp(min=1)).all()


@pytest.mark.kernel
def test_a_real_table():
    table = load_breast_cancer().data
    assert_fits(fit_box_cox(table, 0.01), scipy_bounds_dtype(table.T + 0.01))


@pytest.mark.kernel
def test_yeo_johnson_on_every_mix_of_signs():
    x = load_breast_cancer().data[:, :12]
    x = np.hstack(
        [x, -x, x - np.median(x, 0), (x - x.min(0)).round(1)[:, :4], x.min(0) - x, x * 1e9 - 1e8]
    )
    expected = tensor([scipy.stats.yeojohnson_normmax(column) for column in x.T])
    assert_fits(fit_yeo_johnson(x), expected)
    assert_fits(fit_yeo_johnson(x, bounds=(0, 1)), expected.clamp(0, 1))


@pytest.mark.parametrize("fit", [fit_box_cox, fit_yeo_johnson])
def test_a_lambda_that_overflows_is_limited_unless_bounds_are_given(fit):
    years = tensor([2004.0, 1948, 1996, 2001, 2010, 2010, 1979, 1998, 2008, 1990])
    transform = box_cox if fit is fit_box_cox else yeo_johnson
    with pytest.warns(RuntimeWarning, match=r"column 0 .* overflows .* use nn\.") as caught:
        y = transform(years, fit(years))
    assert caught[0].filename == __file__
    assert y.isfinite().all() and len(y.unique()) == len(years.unique())
    with pytest.warns(RuntimeWarning, match="overflows"):
        assert fit(years, bounds=UNLIMITED).item() == pytest.approx(89.4, abs=0.1)


@pytest.mark.filterwarnings("ignore:column 0 has a lambda")
@pytest.mark.parametrize("fit", [fit_box_cox, fit_yeo_johnson])
def test_a_lambda_that_merges_values_is_limited(fit):
    x = tensor([900.0, 960, 1010, 1100, 1180, 1300, 2100])
    transform = box_cox if fit is fit_box_cox else yeo_johnson
    assert len(transform(x, fit(x, bounds=UNLIMITED)).unique()) < len(x)
    assert len(transform(x, fit(x)).unique()) == len(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_data_is_limited_in_its_own_dtype(dtype):
    x = (9000 / (4 + torch.randn(500))).to(dtype)  # Its reciprocal is normal.
    unlimited = fit_box_cox(x.float())
    with pytest.warns(RuntimeWarning, match="merges values"):
        limited = fit_box_cox(x)
    assert len(box_cox(x, limited).unique()) > 2 * len(box_cox(x, unlimited).unique())
    # At the nearest lambda that is allowed, the least power is the few epsilons that are needed.
    eps = torch.finfo(dtype).eps
    assert (x.max().double() ** limited).item() == pytest.approx(eps**0.5 / 4, rel=1e-3)


@pytest.mark.filterwarnings("ignore:column .* has a lambda")
@pytest.mark.parametrize("fit", [fit_box_cox, fit_yeo_johnson])
@pytest.mark.parametrize(("center", "lambdas"), [(2000, (5, 20)), (1000, (-1, -3))])
def test_the_bare_limit_has_no_cliff(fit, center, lambdas):
    powers = torch.linspace(*lambdas, 300, dtype=torch.float64)
    normal = torch.special.ndtri(torch.linspace(0.001, 0.999, 2000, dtype=torch.float64))
    x = (center * (1 + 0.2 * normal[:, None]) ** (1 / powers)).float()
    limited, most_likely = fit(x), fit(x, bounds=UNLIMITED)
    assert limited[0] == most_likely[0] and limited[-1].abs() < 0.7 * most_likely[-1].abs()
    assert (limited.diff().abs() <= most_likely.diff().abs() + 0.01).all()


def test_data_that_the_default_eps_would_clamp_is_reported():
    with pytest.warns(RuntimeWarning, match="eps=None"):
        fit_box_cox(torch.randn(2000, dtype=torch.float64).exp() * 1e-8)


def test_bounds_for_each_feature():
    x = torch.randn(500, 3).exp()
    expected = fit_box_cox(x).clamp(tensor([0.5, -1, -1]), tensor([1, 1, -0.5]))
    assert_close(fit_box_cox(x, bounds=([0.5, -1, -1], (1, 1, -0.5))), expected)
    assert_close(fit_box_cox(x, bounds=([0.5, 0.6, 0.7], 1)), tensor([0.5, 0.6, 0.7]))
    with pytest.raises(ValueError, match="one for each of 3 features"):
        fit_box_cox(x, bounds=([0, 0], 1))


@pytest.mark.parametrize("fit", [fit_box_cox, fit_yeo_johnson])
def test_a_long_table_starts_from_a_sample_and_agrees_with_scipy(fit):
    z = torch.randn(40_000, dtype=torch.float64)
    x = torch.stack([z.exp(), (5 + z) ** 2, z.sort().values.exp(), 9 - (z / 3).exp()], 1).numpy()
    optimum = {fit_box_cox: lambda c: scipy_bounds_dtype([c]).item()}.get(
        fit, scipy.stats.yeojohnson_normmax
    )
    data = Passes(lambda _: x)
    assert_fits(fit(data), tensor([optimum(column) for column in x.T]))
    assert data.count <= 4


def test_compile_does_not_trace_into_a_fit(compiler):
    x = torch.rand(50, 2) + 0.1
    compiled = torch.compile(lambda x: fit_box_cox(x * 2) + 1, backend="eager")
    assert_close(compiled(x), fit_box_cox(x * 2) + 1)
    assert compiler["stats"]["calls_captured"] == 2


def test_a_wide_table_is_fitted_in_blocks(monkeypatch):
    x = torch.randn(30, 11).exp()
    expected = fit_box_cox(x, torch.arange(11))
    monkeypatch.setattr("torch_ops._power.fit.table._BLOCK_COLUMNS", 4)
    assert_close(fit_box_cox(x, torch.arange(11)), expected)
    x[0, 9] = -1
    with pytest.raises(ValueError, match="column 9 is not positive"):
        fit_box_cox(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.uint16, torch.uint64])
@pytest.mark.parametrize(
    ("fit", "optimum"),
    [
        (fit_box_cox, lambda column: scipy_bounds_dtype([column]).item()),
        (fit_yeo_johnson, scipy.stats.yeojohnson_normmax),
    ],
)
def test_the_last_passes_read_only_the_columns_that_need_them(fit, optimum, dtype, monkeypatch):
    x = (torch.randn(60, 40).mul(0.5).exp() * 1000).round()
    x[:, [3, 17]] = 30 - (torch.rand(60, 2) ** 4 * 25).round()  # far from where the search starts
    widths, moments = [], torch.ops.myops._fit_sums.default

    def recorded(rows, *others):
        widths.append(rows.shape[1])
        return moments(rows, *others)

    monkeypatch.setattr(torch.ops.myops._fit_sums, "default", recorded)
    assert_fits(fit(x.to(dtype)), tensor([optimum(column) for column in x.T.double().numpy()]))
    assert min(widths) < 10


def exact_optimum(column, near):
    logs = [mpmath.log(x) for x in column.tolist()]
    logs = [u - sum(logs) / len(logs) for u in logs]

    def log_variance(k):
        y = [mpmath.expm1(k * u) / k for u in logs]
        return mpmath.log(sum(v * v for v in y) / len(y) - (sum(y) / len(y)) ** 2)

    bracket = [near * 0.99, near * 1.01]
    return float(mpmath.findroot(lambda k: mpmath.diff(log_variance, k), bracket, "anderson"))


@pytest.mark.filterwarnings("ignore:column 0 has")
@pytest.mark.parametrize(
    "make",
    [
        lambda z: 4e7 + 1e3 * z,
        lambda z: 3e-5 * (0.1 * z).exp(),
        lambda z: 2020 - z.exp(),
        lambda z: 1 + 1e-9 * z.exp(),
        lambda z: (150 * z).exp(),
        lambda z: 1e300 * (3 + z).abs(),
        lambda z: 1.0 + (z > 1.8),
        lambda z: 2.0 - (z > 1.8).double(),
        lambda z: torch.cat([z.exp(), tensor([1e12])]),
    ],
)
def test_huge_tiny_and_narrow_data(make):
    column = make(torch.randn(100, dtype=torch.float64))
    result = fit_box_cox(column, bounds=UNLIMITED).item()
    with mpmath.workprec(200):
        assert result == pytest.approx(exact_optimum(column, result), rel=1e-6)


def test_nans_are_skipped_and_a_constant_column_gives_one():
    x = torch.randn(300, 3, dtype=torch.float64).exp()
    x[::3, 0], x[:, 1], x[1:, 2] = nan, 0.1, nan
    assert_fits(
        fit_box_cox(x), tensor([scipy_bounds_dtype([x[~x[:, 0].isnan(), 0].numpy()]), 1, 1])
    )


def test_every_form_of_data_gives_the_same_result():
    x = torch.randint(1, 50, (120, 4)).square()
    expected = scipy_bounds_dtype(x.T.double().numpy())
    loader = DataLoader(TensorDataset(x, torch.zeros(120)), batch_size=50, shuffle=True)
    forms = x, x.float().requires_grad_(), x.numpy()[::-1], x.view(6, 20, 4), loader
    for data in (*forms, [x[:0], x[:7].numpy(), x[7:]]):
        assert_fits(fit_box_cox(data), expected)
    assert_fits(fit_box_cox(x[:, 0]), expected[:1])
    assert_fits(fit_box_cox(x - torch.arange(4), torch.arange(4)), expected)


def test_bounds():
    x = torch.stack([torch.randn(500).exp(), 10 - torch.rand(500).square(), torch.ones(500)], 1)
    free = fit_box_cox(x)
    for bounds in ((0.5, 2), (-math.inf, -1), (-1, 0.5), (3, 3)):
        assert_close(fit_box_cox(x, bounds=bounds), free.clamp(*bounds))
    with pytest.raises(ValueError, match="bounds must be"):
        fit_box_cox(x, bounds=(1, 0))


class Passes:
    def __init__(self, batch_of):
        self.count, self.batch_of = 0, batch_of

    def __iter__(self):
        self.count += 1
        yield self.batch_of(self.count)


def test_batches_are_read_a_few_times():
    table = load_breast_cancer().data + 0.01
    data = Passes(lambda _: table)
    fit_box_cox(data)
    assert data.count <= 7


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (torch.ones(0, 2), "data is empty"),
        ([], "data is empty"),
        (tensor([[1, nan], [2, nan]]), "column 1 is all NaN; drop it"),
        (tensor([[1, 2], [2, math.inf]]), "column 1 holds an infinity; replace"),
        (tensor([[1, 2, 0], [2, 3, 1]]), "column 2 is not positive after the shift; pass a larger"),
        (iter([torch.ones(2, 2)]), "one-shot iterator"),
        ([torch.ones(2, 2), torch.ones(2, 3)], "the same features, got 2 and 3"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        fit_box_cox(data)
