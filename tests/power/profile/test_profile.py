"""The profile's numbers, against SciPy, NumPy's least squares and mpmath."""

import math
import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import ROOT, megabytes_printed_by
from numpy.testing import assert_allclose
from pickles import our_names_in_pickle
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer, load_diabetes

from torch_ops import profile_lambda

pytestmark = pytest.mark.filterwarnings("error")

LAMBDAS = [-2, -0.5, 0, 0.3, 1, 2, 3.5]
POSITIVE = load_breast_cancer().data[:, [0, 3, 4, 13, 19]]
Z = np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_box_cox_is_scipy_bounds_dtype(level):
    profile = profile_lambda(POSITIVE, level=level)
    for index, column in enumerate(POSITIVE.T):
        transformed, lambda1, interval = stats.boxcox(column, alpha=1 - level)
        assert_allclose(profile.lambda1[index], lambda1, atol=1e-6)
        assert_allclose(profile.interval[index], interval, atol=1e-8)
        assert_allclose(profile.skewness[index], stats.skew([column, transformed], 1), atol=1e-5)
    expected = [stats.boxcox_llf(k, POSITIVE) for k in LAMBDAS]
    assert_allclose(profile.log_likelihood(LAMBDAS), expected, rtol=1e-11)


def test_yeo_johnson_is_scipys_on_every_mix_of_signs():
    x = POSITIVE[:, :2]
    x = np.hstack([x, -x, x - np.median(x, 0), x - x.min(0), x.min(0) - x])
    profile = profile_lambda(x, "yeo-johnson")
    for index, column in enumerate(x.T):
        transformed, lambda1 = stats.yeojohnson(column)
        assert_allclose(profile.lambda1[index], lambda1, atol=1e-6)
        assert_allclose(profile.skewness[index], stats.skew([column, transformed], 1), atol=1e-5)
        low, high = profile.interval[index].tolist()
        peak, *ends = (stats.yeojohnson_llf(k, column) for k in (lambda1, low, high))
        assert low < lambda1 < high
        assert_allclose(2 * (peak - np.array(ends)), stats.chi2.ppf(0.95, 1), rtol=1e-7)
    expected = [[stats.yeojohnson_llf(k, column) for column in x.T] for k in LAMBDAS]
    assert_allclose(profile.log_likelihood(LAMBDAS), expected, rtol=1e-9)


def least_squares_residuals(transformed, predictors):
    design = np.column_stack([np.ones(len(transformed)), predictors])
    return transformed - design @ np.linalg.lstsq(design, transformed, rcond=None)[0]


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_a_regression_is_numpys(method):
    predictors, y = load_diabetes(return_X_y=True, scaled=False)
    if method == "box-cox":
        transform, logs = stats.boxcox, np.log(y)
    else:
        y = y / 50 - 2
        transform, logs = stats.yeojohnson, np.sign(y) * np.log1p(abs(y))

    def residuals(k):
        return least_squares_residuals(transform(y, k), predictors)

    def log_likelihood(k):
        return (k - 1) * logs.sum() - len(y) / 2 * np.log(np.mean(residuals(k) ** 2))

    best = optimize.brent(lambda k: -log_likelihood(k))
    threshold = log_likelihood(best) - stats.chi2.ppf(0.95, 1) / 2
    ends = [optimize.brentq(lambda k: log_likelihood(k) - threshold, best, k) for k in (-2, 3)]

    profile = profile_lambda(y, method, design=predictors)
    assert_allclose(profile.lambda1, [best], atol=1e-6)
    assert_allclose(profile.interval, [ends], atol=1e-8)
    assert_allclose(profile.skewness[0], stats.skew([residuals(1), residuals(best)], 1), atol=1e-5)
    expected = list(map(log_likelihood, LAMBDAS))
    assert_allclose(profile.log_likelihood(LAMBDAS)[:, 0], expected, rtol=1e-10)


def exact_log_likelihood(column, method):
    """From the definition. The constant that each side of 0 subtracts is kept only if they meet."""
    xs = list(map(mpmath.mpf, column.tolist()))
    signs = [1 if x >= 0 else -1 for x in xs]
    logs = [mpmath.log(x) if method == "box-cox" else mpmath.log1p(abs(x)) for x in xs]
    power_of = mpmath.expm1 if len(set(signs)) > 1 else mpmath.exp

    def log_likelihood(k):
        powers = {1: mpmath.mpf(k), -1: 2 - mpmath.mpf(k)}
        y = [s * power_of(powers[s] * u) / powers[s] for s, u in zip(signs, logs, strict=True)]
        mean = mpmath.fsum(y) / len(y)
        variance = mpmath.fsum((v - mean) ** 2 for v in y) / len(y)
        return (powers[1] - 1) * mpmath.fdot(signs, logs) - len(y) * mpmath.log(variance) / 2

    return log_likelihood


HARD = {
    "narrow": 4e7 + 1e3 * Z,
    "very narrow": 1 + 1e-12 * np.exp(Z),
    "timestamps": 1_700_000_000 + (50 * np.exp(Z)).astype(np.int64),
    "years": 2020 - np.exp(Z),
    "huge": 1e300 * abs(3 + Z),
    "tiny": 1e-200 * np.exp(Z / 2),
    "wide": np.exp(200 * Z),
    "flag": 1.0 + (Z > 1.5),
    "outlier": np.append(np.exp(Z), 1e12),
}
SIGNED = {"negative and narrow": -4e7 - np.exp(Z), "huge": 1e300 * Z, "tiny": 1e-30 * (Z + Z * Z)}


@pytest.mark.parametrize(
    ("method", "column"),
    [
        pytest.param(method, column, id=f"{method} {name}")
        for method, columns in [("box-cox", HARD), ("yeo-johnson", HARD), ("yeo-johnson", SIGNED)]
        for name, column in columns.items()
    ],
)
def test_huge_tiny_and_narrow_columns_keep_their_digits(method, column):
    profile = profile_lambda(column, method)
    lambda1, (low, high) = profile.lambda1.item(), profile.interval[0].tolist()
    with mpmath.workprec(1000):
        exact = exact_log_likelihood(column, method)
        peak, step = exact(lambda1), 1e-6 * (high - low)
        assert exact(lambda1 - step) < peak > exact(lambda1 + step)
        drops = [float(2 * (peak - exact(end))) for end in (low, high)]
        expected = [float(exact(k)) for k in (lambda1, low, -3.0, 1e-9, 5.0)]
    assert_allclose(drops, stats.chi2.ppf(0.95, 1), rtol=1e-7)
    assert_allclose(profile.log_likelihood([lambda1, low, -3, 1e-9, 5])[:, 0], expected, rtol=1e-11)


def test_shifts():
    x = POSITIVE[:, :2] - 100
    for shifts in (200, [200, 300], torch.tensor([200, 300]), np.array([200.0, 300])):
        expected = [stats.boxcox(column)[1] for column in (x + np.asarray(shifts)).T]
        assert_allclose(profile_lambda(x, lambda2=shifts).lambda1, expected, atol=1e-6)


GROUP = np.arange(60) % 3
DOSE = np.linspace(0, 1, 60)
RESPONSE = (4 + GROUP**2 + DOSE + Z / 4) ** 2
PREDICTORS = np.column_stack([DOSE, GROUP == 1, GROUP == 2])


def assert_same(profile, expected):
    assert_allclose(profile.lambda1, expected.lambda1, atol=1e-7)
    assert_allclose(profile.interval, expected.interval, atol=1e-7)


def test_designs_as_people_hold_them():
    columns = {"dose": DOSE, "group": np.array(["a", "b", "c"])[GROUP].tolist()}
    redundant = np.column_stack([PREDICTORS, GROUP == 0, np.full(60, 0.1), 3 * DOSE - GROUP])
    designs = [pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)]
    designs += [pd.DataFrame({"dose": DOSE, "group": pd.Categorical(GROUP, range(5))})]
    designs += [torch.tensor(PREDICTORS), PREDICTORS.tolist(), redundant]
    designs += [PREDICTORS * [1e-200, 1, 1e200] + [0, 1.7e9, 0]]
    for design in designs:
        assert_same(
            profile_lambda(RESPONSE, design=design), profile_lambda(RESPONSE, design=PREDICTORS)
        )
    assert_same(profile_lambda(RESPONSE, design=np.ones(60)), profile_lambda(RESPONSE))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_rows_with_a_missing_value_are_left_out(dtype):
    design = pd.DataFrame({"dose": DOSE, "group": pd.Series(list("abc") * 20, dtype=dtype)})
    design.loc[0, "dose"], design.loc[1, "group"] = math.nan, None
    data = np.column_stack([RESPONSE, RESPONSE])
    data[0, 0], data[2:5, 1] = -1, math.nan
    profile = profile_lambda(data, design=design)
    for index, start in enumerate([2, 5]):
        expected = profile_lambda(RESPONSE[start:], design=PREDICTORS[start:])
        assert_allclose(profile.interval[index], expected.interval[0], atol=1e-7)


def test_several_factors_are_numpys_indicators():
    random = np.random.default_rng(1)
    shop, day = random.integers(25, size=60), random.integers(4, size=60)
    # The last two predictors are redundant, since the shop decides them.
    numbers = {"dose": DOSE, "floor": 0.1 * shop + DOSE - DOSE}
    factors = {"day": day, "shop": shop, "town": shop // 5}
    design = pd.DataFrame(numbers | {name: pd.Categorical(each) for name, each in factors.items()})
    data = np.column_stack([RESPONSE, np.where(shop < 3, math.nan, RESPONSE), RESPONSE])
    results = profile_lambda(data, design=design).log_likelihood(LAMBDAS)
    for column, result in zip(data.T, results.T, strict=True):
        y, indicators = column[column > 0], pd.get_dummies(design).to_numpy(float)[column > 0]
        variances = [least_squares_residuals(stats.boxcox(y, k), indicators).var() for k in LAMBDAS]
        expected = (np.array(LAMBDAS) - 1) * np.log(y).sum() - len(y) / 2 * np.log(variances)
        assert_allclose(result, expected, rtol=1e-9)
    with pytest.raises(ValueError, match=r"too few rows: 4 .* 3 coefficient"):
        profile_lambda([1, 2, 4, 9], design=pd.Series(list("aabc")))


@pytest.mark.long
def test_memory_follows_the_data_and_not_the_categories_or_the_missing_values():
    code = """
        import numpy as np, pandas as pd
        from torch_ops import profile_lambda

        random = np.random.default_rng(0)
        data, design = random.lognormal(size=(20_000, 12)), random.normal(size=(20_000, 100))
        profile_lambda(data[:, 0], design=design)
        before = peak()
        data[0] = np.nan  # A model for each column would take 190 MB.
        profile_lambda(data, design=design)
        profile_lambda(data[:, 0], design=pd.Series(np.arange(20_000) % 1000, dtype="category"))
        print(peak() - before)
    """
    assert megabytes_printed_by(code) < 100


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_a_pickle_names_only_the_public_class(method):
    profile = profile_lambda(POSITIVE[:60] - (method != "box-cox"), method, design=PREDICTORS)
    assert our_names_in_pickle(profile) == {"torch_ops.LambdaProfile"}
    assert our_names_in_pickle(profile_lambda) == {"torch_ops.profile_lambda"}
    copy = pickle.loads(pickle.dumps(profile))
    assert torch.equal(copy.log_likelihood(LAMBDAS), profile.log_likelihood(LAMBDAS))


def test_a_profile_of_0_2_0_is_pickled_anew_with_public_names():
    stored = torch.load(ROOT / "tests" / "stored" / "v3" / "pickles.pt", weights_only=False)
    assert our_names_in_pickle(stored["profiles"]) == {"torch_ops.LambdaProfile"}


def test_a_relation_without_noise():
    profile = profile_lambda((1 + DOSE) ** 2, design=DOSE)
    assert_allclose(profile.lambda1, [0.5], atol=1e-7)
    assert_allclose(profile.interval, [[0.5, 0.5]], atol=1e-7)


def test_results_are_float64_on_the_cpu_in_any_mode():
    x = torch.tensor(POSITIVE, dtype=torch.float32, requires_grad=True)
    design = torch.arange(len(x))
    with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
        profile = profile_lambda(x - 10, "yeo-johnson", design=design)
        results = [profile.lambda1, profile.interval, profile.log_likelihood(0.5)]
    assert [result.shape for result in results] == [(5,), (5, 2), (1, 5)]
    assert {(result.dtype, result.device.type) for result in results} == {(torch.float64, "cpu")}
    assert_same(profile, profile_lambda((x - 10).double(), "yeo-johnson", design=design))
    assert profile.log_likelihood([]).shape == (0, 5)
    assert repr(pickle.loads(pickle.dumps(profile))) == repr(profile)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "data is empty"),
        (pd.DataFrame({"a": [1, 2, 4], "b": [3, 3, 3]}), {}, "column 'b' is constant"),
        ([1, 2, math.nan], {}, "column 0 has too few rows: 2 .* needs 3"),
        ([math.nan] * 5, {}, "too few rows: 0"),
        ([1, 2, 4], {"design": [1, 2, 3]}, "too few rows: 3 .* needs 4"),
        ([1, 2, 4], {"design": [math.nan] * 3}, "too few rows: 0"),
        ([1, 2, math.inf], {}, "holds an infinity"),
        (1e-320 * np.exp(Z), {"method": "yeo-johnson"}, "beyond the range of float64"),
        ([1, 2, -3], {}, "not positive.* lambda2 above 3"),
        (RESPONSE, {"design": DOSE[1:]}, "design has 59 rows, but data has 60"),
        (RESPONSE, {"design": pd.DataFrame()}, "design is empty"),
        (RESPONSE, {"design": np.full(60, math.inf)}, "design holds an infinity"),
        (RESPONSE, {"design": pd.Series(map(str, DOSE), name="id")}, "'id' has another category"),
        (1 + GROUP, {"design": PREDICTORS}, "fitted exactly by the design"),
        ([1, 1.1, 1.2, 1.3, 1e3], {"design": [0, 0, 0, 0, 1]}, "fitted exactly by the design"),
        (RESPONSE, {"method": "log"}, "'method' parameter must be"),
        (RESPONSE, {"level": 95}, "level must be between 0 and 1"),
        (RESPONSE, {"lambda2": [1, 2]}, "one for each of 1 features"),
        (RESPONSE, {"method": "yeo-johnson", "lambda2": 1}, "Yeo-Johnson takes none"),
    ],
)
def test_errors_name_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        profile_lambda(data, **options)


def test_predictors_that_cannot_be_encoded():
    with pytest.raises(TypeError, match="pass it as a frame"):
        profile_lambda(RESPONSE, design=GROUP.astype(str))
    with pytest.raises(TypeError, match="column 'day' is not numeric"):
        profile_lambda(RESPONSE, design=pd.DataFrame({"day": GROUP.astype("datetime64[s]")}))


@pytest.mark.parametrize("lambdas", [[[0, 1]], [math.nan]])
def test_bad_lambdas(lambdas):
    with pytest.raises(ValueError, match="finite and 1-D"):
        profile_lambda(RESPONSE).log_likelihood(lambdas)


def test_mistakes_with_a_design_are_named():
    y, other = POSITIVE[:, 0], POSITIVE[:, 1:2].copy()
    with pytest.raises(ValueError, match="is also one of the predictors"):
        profile_lambda(y, design=POSITIVE)
    with pytest.raises(TypeError, match="design holds strings"):
        profile_lambda(y, design=["area"])
    other[:7] = np.nan
    assert "7 incomplete rows left out" in str(profile_lambda(y, design=other))
