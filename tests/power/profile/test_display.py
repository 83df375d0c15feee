"""The profile's table and plot, and the examples in its docstrings."""

import doctest
import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from torch_ops import LambdaProfile, profile_lambda

matplotlib.use("agg")

Z = np.random.default_rng(0).normal(size=400)
AWKWARD = pd.DataFrame(
    {
        "from $1 to $_^": np.exp(4 * Z),
        "a very long name\n" * 9: 1e300 * (Z + 0.5),
        "narrow": 1 + 2.0**-52 * (Z > 0),
        "tiny": 1e-200 * np.exp(Z),
        7: Z[::-1] / Z,
    }
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_the_table_shows_scipys_figures():
    x = np.exp(Z / 2) + 1
    y, lambda1, (low, high) = stats.boxcox(x, alpha=0.1)
    title, heading, line = str(profile_lambda(pd.Series(x, name="price"), level=0.9)).splitlines()
    assert title == "Box-Cox profile"
    assert "90% interval" in heading
    expected = (
        f"price {lambda1:.3f} {low:.3f} to {high:.3f} {stats.skew(x):.2f} {stats.skew(y):.2f}"
    )
    assert line.split() == expected.split()


def test_the_table_is_aligned_and_fits_a_terminal():
    _, *lines = str(profile_lambda(AWKWARD, "yeo-johnson")).splitlines()
    assert len(lines) == 6
    assert {len(line) for line in lines} == {80}
    assert len({line.rindex(" to ") for line in lines[1:]}) == 1
    _, _, wide, plain = str(profile_lambda(pd.DataFrame({"価格": Z**2, "cost": Z**2}))).splitlines()
    assert wide.replace("価格", "cost") == plain


def test_a_long_table_is_shortened():
    lines = str(profile_lambda(np.exp(Z).reshape(4, 100))).splitlines()
    names = [line.split()[0] for line in lines[2:]]
    assert names == [*map(str, range(10)), "...", *map(str, range(90, 100))]
    assert lines[12] == "... 80 more"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("design", [None, np.arange(400)], ids=["alone", "regression"])
def test_awkward_columns_are_drawn_with_titles_and_labels(design):
    figure = profile_lambda(AWKWARD, "yeo-johnson", design=design).plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert len(figure.axes) == 15
    assert all(axes.get_title() and axes.get_xlabel() and axes.get_ylabel() for axes in figure.axes)
    assert figure.axes[0].get_title().startswith("from $1 to $_^\n")
    assert figure.axes[1].get_yscale() == "log"


def test_the_plot_shows_scipys_curve_and_every_row():
    x = np.exp(Z / 2)
    curve, before, after = profile_lambda(x).plot().axes
    lambdas, heights = curve.lines[0].get_data()
    peak = stats.boxcox_llf(stats.boxcox(x)[1], x)
    np.testing.assert_allclose(heights, [stats.boxcox_llf(k, x) - peak for k in lambdas], atol=1e-8)
    assert [axes.patches[0].get_data().values.sum() for axes in (before, after)] == [400, 400]


def test_a_choice_of_columns():
    profile = profile_lambda(pd.DataFrame(np.exp(Z).reshape(50, 8), columns=list("abcdefgh")))
    for columns, expected in [(None, "abcdef"), ("h", "h"), (2, "c"), ([-1, "b"], "hb")]:
        assert "".join(axes.get_title()[0] for axes in profile.plot(columns).axes[::3]) == expected
    for columns, message in [("z", "no column 'z'"), ([8], "no column 8"), ([], "is empty")]:
        with pytest.raises(ValueError, match=message):
            profile.plot(columns)


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        profile_lambda(np.exp(Z)).plot()


def test_the_docstrings_examples():
    runner = doctest.DocTestRunner()
    for public in (LambdaProfile, profile_lambda):
        for example in doctest.DocTestFinder().find(public, module=False, globs={}):
            runner.run(example)
    assert runner.tries >= 15 and runner.failures == 0
