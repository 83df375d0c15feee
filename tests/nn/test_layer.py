"""nn.BoxCox."""

import copy
import math
import pickle
from pathlib import Path

import pytest
import scipy.special
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import PowerTransformer
from torch import tensor
from torch.testing import assert_close

from torch_ops import box_cox
from torch_ops.nn import BoxCox

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def cancer():
    return tensor(load_breast_cancer().data, dtype=torch.float32)


def awkward_table(rows=5000):
    z = torch.randn(rows)
    columns = [
        z > 3,
        z > -3,
        1 + (z > 3),
        2 - (z > 3).float(),
        torch.poisson(torch.full((rows,), 0.05)),
        (3 * z).exp().round() * (torch.rand(rows) < 0.2),
        torch.zeros(rows),
        torch.full((rows,), -7.5),
        torch.full((rows,), 3e9),
        z * 100,
        -z.exp(),
        4e7 + 1e3 * z,
        3e-12 * z.exp(),
        (5 * z).exp(),
        (2021 - z.exp()).round(),
        z.exp().where(torch.rand(rows) < 0.5, math.nan),
    ]
    return torch.stack([column.float() for column in columns], 1)


def test_equals_scikit_learn_on_positive_columns(cancer):
    x = cancer[:, (cancer > 0).all(0)]
    reference = PowerTransformer("box-cox").fit(x.double().numpy())
    layer = BoxCox(x.shape[1]).fit(x)
    assert_close(layer.lambda1, tensor(reference.lambdas_).float(), rtol=0, atol=1e-4)
    expected = tensor(reference.transform(x.double().numpy())).float()
    assert_close(layer(x), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "lambda1", "first"),
    [
        ([900, 960, 1010, 1100, 1180, 1300, 2100], -2.61335, [-1.4616, -0.9023, -0.5240]),
        ([2001, 2015, 2018, 2019, 2020, 2020.5], 348.17, [-1.7949, -0.7259, 0.0698]),
    ],
)
def test_columns_that_float32_would_collapse(x, lambda1, first):
    x = tensor(x, dtype=torch.float32)
    layer = BoxCox(1).fit(x)
    assert layer.lambda1.item() == pytest.approx(lambda1, rel=2e-5)
    assert layer(x)[:3].tolist() == pytest.approx(first, abs=1e-4)


def test_without_standardizing_it_is_the_plain_transform(cancer):
    layer = BoxCox(30, standardize=False).fit(cancer)
    assert torch.equal(layer.lambda2 > 0, (cancer == 0).any(0))
    t, lambda1 = cancer.double() + layer.lambda2, layer.lambda1.detach().double()
    assert_close(layer(cancer), tensor(scipy.special.boxcox(t.numpy(), lambda1.numpy())).float())


def test_a_plain_transform_that_loses_the_data_is_reported():
    with pytest.warns(RuntimeWarning, match="standardize=True"):
        BoxCox(1, standardize=False).fit(tensor([2001, 2015, 2018, 2019, 2020, 2020.5]))


@pytest.mark.parametrize("real", [True, False])
def test_raw_tables_are_standardized_and_come_back(real, cancer):
    x = cancer if real else awkward_table()
    layer = BoxCox(x.shape[1]).fit(x)
    for raw, y, back in zip(x.T, layer(x).T, layer.inverse(layer(x)).T, strict=True):
        present = ~raw.isnan()
        assert torch.equal(y.isnan(), ~present)
        assert torch.equal(back.isnan(), ~present)
        raw, y, back = raw[present], y[present], back[present]
        assert abs(y.mean()) < 1e-4
        assert abs(y.std(correction=0) - (raw.min() < raw.max()).float()) < 1e-4
        assert len(y.unique()) >= 0.99 * len(raw.unique())
        near_zero = 1e-5 * raw.abs().mean().item() if raw.min() <= 0 else 0
        assert_close(back, raw, rtol=1e-4, atol=near_zero)


def test_values_beyond_the_training_data_stay_finite():
    layer = BoxCox(1).fit(torch.rand(500).reciprocal())
    assert layer.lambda1 < 0
    assert layer(tensor([0.0, -5.0, 1e30])).isfinite().all()


def test_lambda_trains_through_zero():
    x = torch.randn(200, 1).exp()
    layer, target = BoxCox(1, standardize=False), box_cox(x, -0.5)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(400):
        optimizer.zero_grad()
        (layer(x) - target).square().mean().sqrt().backward()
        optimizer.step()
    assert layer.lambda1.item() == pytest.approx(-0.5, abs=0.02)
    assert not BoxCox(1, learnable=False).fit(x)(x).requires_grad


def test_unfitted():
    layer = BoxCox(2, learnable=False)
    assert_close(layer(tensor([[3.0, -1.0]])), tensor([[2.0, 1e-6 - 1]]))
    assert repr(layer) == "BoxCox(2, learnable=False, standardize=True)"


def test_copies_conversions_and_autocast(cancer):
    layer = BoxCox(30).fit(cancer)
    expected, loaded = layer(cancer), BoxCox(30)
    loaded.load_state_dict(layer.state_dict())
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded):
        assert torch.equal(other(cancer), expected)
    with torch.autocast("cpu"):
        assert torch.equal(layer(cancer), expected)
        assert_close(layer(cancer.bfloat16()), layer(cancer.bfloat16().float()).bfloat16())
    for dtype, error in ((torch.float64, 1e-5), (torch.bfloat16, 0.2), (torch.float16, 0.03)):
        result = copy.deepcopy(layer).to(dtype)(cancer.to(dtype))
        assert_close(result, expected.to(dtype), rtol=0, atol=error)


def test_a_stored_state_loads():
    state = torch.load(STORED / "box_cox_state_v1.pt")
    layer = BoxCox(2)
    layer.load_state_dict(state)
    x = tensor([[900.0, 0], [960, 0], [1010, 1], [1100, 0], [1180, 3], [1300, 9], [2100, 40]])
    assert layer(x)[:3, 0].tolist() == pytest.approx([-1.4616, -0.9023, -0.5240], abs=1e-4)
    assert_close(torch.std_mean(layer(x)[:, 1], correction=0), (tensor(1.0), tensor(0.0)))
    with pytest.raises(RuntimeError, match="version 2"):
        layer.load_state_dict(state | {"version": tensor(2)})


def test_errors_leave_the_layer_unchanged():
    layer = BoxCox(2)
    with pytest.raises(ValueError, match="expected 2 features, got 3"):
        layer.fit(torch.rand(5, 3))
    with pytest.raises(ValueError, match="column 1 holds an infinity"):
        layer.fit(tensor([[1, 2], [3, math.inf]]))
    with pytest.raises(RuntimeError, match=r"expected 2 features .* got shape \[5, 1\]"):
        layer(torch.rand(5, 1))
    assert_close(layer.state_dict(), BoxCox(2).state_dict())
