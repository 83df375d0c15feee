"""The search converges on any column, and the warning that values merge sees all the data."""

import math

import numpy as np
import pytest
import torch
from searches import worst_error
from torch.utils.data import DataLoader

from torch_ops import fit_box_cox, fit_yeo_johnson
from torch_ops.nn import BoxCox, YeoJohnson


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("rows", "columns"), [(20, 300), (3000, 60), (32_767, 6), (32_768, 16)])
def test_the_search_agrees_with_a_bisection(seed, rows, columns):
    assert worst_error(seed, rows, columns) <= 1e-5


@pytest.mark.filterwarnings("error")
def test_a_voltage_with_dropouts():
    x = np.random.default_rng(10).normal(230, 5, 5000)
    x[:5] = 0
    layer = YeoJohnson(1, dtype=torch.float64).fit(x)
    assert layer.lambda1.item() == pytest.approx(6.087, abs=1e-3)


def test_a_sample_that_holds_only_a_flag():
    rng = np.random.default_rng(0)
    x = rng.lognormal(4, 1, (4000, 16))
    x[:, 0] = rng.random(4000) < 0.01
    expected = fit_yeo_johnson(rng.permutation(x.flatten())).item()
    assert fit_yeo_johnson(x.flatten()).item() == pytest.approx(expected, abs=1e-5)
    assert expected == pytest.approx(0.215, abs=0.01)


@pytest.mark.filterwarnings("ignore:column 0 has a lambda")
def test_a_limited_lambda_does_not_depend_on_the_order():
    x = torch.cat([torch.ones(39_000), 2 + 700 * torch.rand(1000)])
    lambdas = [fit_box_cox(order).item() for order in (x, x[torch.randperm(40_000)], x.flip(0))]
    assert lambdas == pytest.approx([lambdas[0]] * 3, abs=1e-5)


def beside_sentinels(count, missing):
    x = 20 + 5 * torch.randn(5000, 1)
    x[5000 - count :], x[:missing] = -1e9, math.nan
    return x


@pytest.mark.parametrize(("count", "missing"), [(300, 256), (1, 0), (300, 4500), (4800, 0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_merged_values_are_reported_wherever_they_lie(count, missing, dtype):
    x = beside_sentinels(count, missing).to(dtype)
    for data in (x, x.flip(0), DataLoader(x, batch_size=500)):
        with pytest.warns(RuntimeWarning, match="column 0 has values that the layer merges"):
            BoxCox(1).fit(data)


def test_merged_values_are_reported_from_tiny_batches():
    with pytest.warns(RuntimeWarning, match="merges"):
        BoxCox(1).fit(DataLoader(beside_sentinels(300, 0)[4500:], batch_size=2))


@pytest.mark.filterwarnings("error")
def test_values_that_stay_apart_are_not_reported():
    BoxCox(1, dtype=torch.float64).fit(beside_sentinels(1, 0))
    z = torch.randn(200_000)
    table = torch.stack([z, z.exp(), (3 * z).exp().round(), 4e7 + 1e3 * z, (z > 2).float()], 1)
    for kind in (BoxCox, YeoJohnson):
        kind(5).fit(table)
