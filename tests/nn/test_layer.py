"""The layers, within the range that they were fitted on."""

import copy
import math
import pickle
import warnings
from pathlib import Path

import pytest
import scipy.special
import scipy.stats
import torch
from columns import awkward_table
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import PowerTransformer
from torch import tensor
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from torch_ops import box_cox
from torch_ops.nn import BoxCox, YeoJohnson

both_layers = pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def cancer():
    return tensor(load_breast_cancer().data, dtype=torch.float32)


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
        # The promise is 1%, which only a column with a limited lambda comes near.
        assert_close(back, raw, rtol=1e-4 if real else 0.01, atol=near_zero)
        assert torch.isclose(back, raw, rtol=1e-4, atol=near_zero).float().mean() > 0.999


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
    with pytest.warns(UserWarning, match="has not been fitted") as caught:
        for _ in range(2):
            assert_close(layer(tensor([[3.0, -1.0]])), tensor([[2.0, 1e-6 - 1]]))
    assert len(caught) == 1
    assert repr(layer) == "BoxCox(2, learnable=False, standardize=True)"


@both_layers
def test_copies_conversions_and_autocast(cancer, kind):
    layer = kind(30).fit(cancer)
    expected, loaded = layer(cancer), kind(30)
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
    with pytest.raises(RuntimeError, match="version 5"):
        layer.load_state_dict(state | {"version": tensor(5)})


def test_errors_leave_the_layer_unchanged():
    layer = BoxCox(2)
    with pytest.raises(ValueError, match="expected 2 features, got 3"):
        layer.fit(torch.rand(5, 3))
    with pytest.raises(ValueError, match="column 1 holds an infinity"):
        layer.fit(tensor([[1, 2], [3, math.inf]]))
    with pytest.raises(RuntimeError, match=r"expected 2 features .* got shape \[5, 1\]"):
        layer(torch.rand(5, 1))
    assert_close(layer.state_dict(), BoxCox(2).state_dict())


def test_yeo_johnson_equals_scikit_learn(cancer):
    z = torch.randn(len(cancer))
    years = (2021 - z.exp()).round()
    columns = [
        30 * z + 20 * z.exp(),
        -(3 * z).exp(),
        1e9 * z.exp(),
        1e20 * z,
        1e-12 * (z / 3).exp(),
    ]
    columns += [1e-12 * z, 1e-6 + 1e-9 * z, years, -years, z > 1]
    x = torch.cat([cancer, torch.stack(columns, 1)], 1)
    # Its lambdas in SciPy's formula, since scikit-learn 1.7 rounds 1 + x.
    pairs = zip(x.double().numpy().T, PowerTransformer().fit(x.double()).lambdas_, strict=True)
    columns = [scipy.stats.zscore(scipy.stats.yeojohnson(*pair)) for pair in pairs]
    expected = torch.stack(list(map(tensor, columns)), 1).float()
    assert_close(YeoJohnson(40).fit(x)(x), expected, rtol=0, atol=1e-4)
    # The bare curve also agrees where the data never was, across 0 too.
    x, other = x[:, :32], -x[:, :32].roll(1, 0) / 3
    expected = PowerTransformer().fit(x.double().numpy()).transform(other.double().numpy())
    result = YeoJohnson(32, tails=False).fit(x)(other)
    assert_close(result, tensor(expected).float(), rtol=1e-4, atol=1e-4)


def test_yeo_johnson_inverts_flags_and_rare_counts():
    x = awkward_table()[:, :5]
    layer = YeoJohnson(5).fit(x)
    assert_close(layer.inverse(layer(x)), x, rtol=1e-3, atol=1e-4)


@both_layers
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float64], ids=str)
def test_timestamps_are_not_rounded(kind, dtype):
    x = (1_700_000_000 + torch.arange(60)).to(dtype)
    y = kind(1).fit(x)(x)
    assert (y.diff() > 0.03).all()
    assert_close(torch.std_mean(y.float(), correction=0), (tensor(1.0), tensor(0.0)))


@both_layers
@pytest.mark.parametrize("other", [0.1 + 0.2, 0.3 + 1e-10])
def test_rounding_noise_is_a_constant(kind, other):
    x = tensor([0.3] * 10 + [other] * 40, dtype=torch.float64)
    layer = kind(1).fit(x)
    assert max(layer(x).abs().max(), layer(x.float()).abs().max()) < 1e-6


def sentinel_far_below():
    x = 30 + torch.randn(5000)
    x[4000] = -1e9
    return x


@pytest.mark.filterwarnings("error")
def test_yeo_johnson_keeps_values_apart_beside_a_huge_sentinel():
    x = sentinel_far_below()
    assert len(YeoJohnson(1).fit(x)(x).unique()) > 4000


def test_box_cox_reports_a_sentinel_that_no_lambda_can_keep_apart():
    with pytest.warns(RuntimeWarning, match="column 0 has values that the layer merges") as caught:
        BoxCox(1).fit(sentinel_far_below())
    assert caught[0].filename == __file__


@both_layers
def test_dim_and_index(kind):
    x = torch.randn(6, 4, 50).exp()
    layer, last = kind(4, dim=1).fit(x), kind(4).fit(x.mT)
    y = layer(x)
    assert_close(y, last(x.mT).mT)
    for index in (tensor([3, 0, 3]), [1], tensor([-1], dtype=torch.int32)):
        assert torch.equal(layer(x[:, index], index), y[:, index])
        assert torch.equal(layer.inverse(y[:, index], index), layer.inverse(y)[:, index])
    layer(x[:, 2:3], [2]).square().sum().backward()
    assert (layer.lambda1.grad != 0).tolist() == [False, False, True, False]
    with pytest.raises(RuntimeError, match=r"expected 2 features in dimension 1"):
        layer(x, [0, 1])
    with pytest.raises(RuntimeError, match="index must be 1-D and of integers"):
        layer(x, torch.ones(4, dtype=torch.bool))


@both_layers
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_missing_value_takes_the_given_output_and_no_gradient(kind, create_graph):
    x = tensor([1.0, math.nan, 4, 9], requires_grad=True)
    layer = kind(1, nan=-0.5).fit(x)
    assert layer(x)[1] == -0.5
    results = (
        torch.autograd.grad(layer(data).sum(), [x, layer.lambda1], create_graph=create_graph)
        for data in (x, x[[0, 2, 3]])
    )
    assert_close(*results)


@both_layers
def test_each_direction_is_one_operator(kind):
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.append(op.name())
            return op(*args, **kwargs or {})

    x, names = torch.rand(9, 3, requires_grad=True), []
    layer, ones = kind(3).fit(x), torch.ones(9, 3)
    with Names():
        torch.autograd.grad(layer.inverse(layer(x)), [x, layer.lambda1], ones)
    assert names[:4] == ["myops::_fitted_curve"] * 2 + ["myops::_fitted_curve_backward"] * 2


@both_layers
def test_the_buffers_have_derivatives_too(kind):
    x = torch.randn(9, 2, dtype=torch.float64).exp()
    layer = kind(2, dtype=torch.float64).fit(x)

    def function(*tensors):
        return torch.func.functional_call(layer, dict(zip(names, tensors, strict=True)), x * 2 - 1)

    names = ["lambda1", "mean", "std", "span"]
    assert torch.autograd.gradcheck(function, [getattr(layer, n).requires_grad_() for n in names])


def test_who_is_warned_of_an_unfitted_layer():
    x, copied, loaded = torch.rand(9, 2), YeoJohnson(2), YeoJohnson(2)
    fitted = YeoJohnson(2).fit(x)
    loaded.load_state_dict(fitted.state_dict())
    copied.std.copy_(fitted.std)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*fitted")
        for layer in (fitted, loaded, copied, YeoJohnson(2, standardize=False)):
            layer(x)


def test_any_number_of_layers_share_one_graph(compiler):
    for count in range(10):
        x = torch.rand(9, 3)
        model = torch.nn.Sequential(BoxCox(3).fit(x), torch.nn.Linear(3, 1))
        if count % 3 == 0:
            model.load_state_dict(model.state_dict())
        elif count % 3 == 1:
            model(x)
        assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
    assert compiler["stats"]["unique_graphs"] == 1


def test_parametrized_state():
    layer, x = BoxCox(3).fit(torch.rand(50, 3)), torch.rand(4, 3)
    expected = layer(x)
    for name in ("lambda1", "std"):
        torch.nn.utils.parametrize.register_parametrization(layer, name, torch.nn.Identity())
    assert_close(layer(x), expected)
