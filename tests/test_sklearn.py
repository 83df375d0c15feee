"""torch_ops.sklearn against the class that it replaces."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run_python
from numpy.testing import assert_allclose
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from torch_ops.sklearn import PowerTransformer

BOTH = PowerTransformer, preprocessing.PowerTransformer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"tails": False}])
def test_check_estimator(options):
    results = check_estimator(PowerTransformer(**options))
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.filterwarnings("ignore:The optimal lambda", "ignore:overflow")
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_the_same_numbers(method, standardize):
    x = load_breast_cancer().data[:, :6].copy()
    x[::7, 0] = np.nan
    if method == "yeo-johnson":
        x = np.hstack([x, -x, x - 0.1, x[:, 1:2] * 0 + 7, 2021 - x[:, 3:4] / 100])
    ours = PowerTransformer(method, standardize=standardize, tails=False).fit(x)
    theirs = preprocessing.PowerTransformer(method, standardize=standardize).fit(x)
    by_default = PowerTransformer(method, standardize=standardize).fit_transform(x)
    assert_allclose(by_default, theirs.transform(x), rtol=1e-4, atol=1e-5)
    assert_allclose(ours.lambdas_, theirs.lambdas_, rtol=1e-5, atol=1e-6)
    for other in (x, x * 1.3):
        assert_allclose(ours.transform(other), theirs.transform(other), rtol=1e-4, atol=1e-5)
        assert_allclose(ours.inverse_transform(ours.transform(other)), other, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The optimal lambda")
def test_box_cox_is_held_short_of_overflow():
    years = np.array([[2001, 2015, 2018, 2019, 2020, 2020.5]]).T
    assert_allclose(*(kind("box-cox", standardize=False).fit(years).lambdas_ for kind in BOTH))


@pytest.mark.parametrize("kind", BOTH)
def test_the_same_refusals(kind):
    x = np.array([[1.0], [2], [5], [40]])
    without_tails = {"tails": False} if kind is PowerTransformer else {}
    fitted = kind("box-cox", **without_tails).fit(x)
    for call in (
        lambda: kind("box-cox").fit(x - 1),
        lambda: kind("box-cox").fit(x * 0 + 1),
        lambda: kind("box-cox").fit(x * np.nan),
        lambda: kind("log").fit(x),
        lambda: kind().fit(x * np.inf),
        lambda: fitted.transform(-x),
        lambda: fitted.inverse_transform(x.T),
    ):
        with pytest.raises(ValueError):
            call()


def test_past_the_end_of_the_range():
    x, y = np.array([[1.0], [2], [3], [5], [40]]), np.array([[0.0], [9]])
    with pytest.warns(UserWarning, match="tails=True"):
        assert np.isnan(PowerTransformer(tails=False).fit(x).inverse_transform(y))[1]
    assert np.isfinite(PowerTransformer().fit(x).inverse_transform(y)).all()


def test_an_unseen_value_beside_a_nearly_constant_column():
    x = np.repeat([1.0, 2, 3], [1864, 88, 2])[:, None]
    assert -30 < PowerTransformer().fit(x).transform([[0.0]]).item() < 0


@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_frost_comes_back(method):
    fitted = PowerTransformer(method).fit([[9.0], [7], [8], [5], [4], [2], [3], [1]])
    frost = [[-1.0], [-3], [-6]]
    assert_allclose(fitted.inverse_transform(fitted.transform(frost)), frost)


def test_values_far_from_a_constant_column_come_back():
    fitted, x = PowerTransformer().fit(np.full((5, 1), 1e6)), [[0], [1e6 + 1], [2e6]]
    assert_allclose(fitted.transform(x)[1], 1)
    assert_allclose(fitted.inverse_transform(fitted.transform(x)), x, atol=1e-3)


def test_zeros_beside_a_narrow_cluster_come_back():
    x = np.concatenate([np.zeros(50), np.linspace(40.6, 40.9, 1950)])[:, None]
    fitted = PowerTransformer().fit(x)
    assert_allclose(fitted.inverse_transform(fitted.transform(x)), x, rtol=0.01, atol=0.01)


def test_a_reversed_row_and_another_default_device():
    x = np.arange(1.0, 13).reshape(6, 2) ** 2
    expected = preprocessing.PowerTransformer().fit(x).transform(x[-1:])
    with torch.device("meta"):
        assert_allclose(PowerTransformer().fit(x).transform(x[::-1][:1]), expected, rtol=1e-5)


def test_frames_and_copies():
    frame = pd.DataFrame({"a": [1.0, 2, 9], "b": [-3, 0, 1]}, index=[7, 8, 9])
    pd.testing.assert_frame_equal(
        *(k().set_output(transform="pandas").fit_transform(frame) for k in BOTH), atol=1e-6
    )
    x = frame.to_numpy(copy=True)
    assert PowerTransformer().fit_transform(x) is not x
    assert PowerTransformer(copy=False).fit_transform(x) is x


def test_in_a_pipeline_and_on_a_target():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    predictions = [
        TransformedTargetRegressor(make_pipeline(kind(), Ridge()), transformer=kind())
        .fit(x[:, 2:], y)
        .predict(x[:, 2:])
        for kind in BOTH
    ]
    assert_allclose(*predictions, rtol=1e-5)


def test_the_package_does_not_import_it():
    code = "import sys, torch_ops; print({'sklearn', 'pandas', 'polars'} & set(sys.modules))"
    assert run_python(code).strip() == "set()"
