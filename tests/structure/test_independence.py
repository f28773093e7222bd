"""Tests of independence, against SciPy, statsmodels and the formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from platelet import PlateletError, independence_test
from platelet.structure.independence import IndependenceTests
from platelet.structure.variables import read_variables
from tests.structure.samples import discrete_table, gaussian_table


def numbers(found):
    return found.statistic, found.df, found.p_value


def chi_squared(statistic, df):
    return pytest.approx((statistic, df, stats.chi2(df).sf(statistic)), rel=1e-5)


@pytest.mark.parametrize(("test", "power"), [("auto", "log-likelihood"), ("chi2", "pearson")])
@pytest.mark.parametrize("given", [[], ["v01"], ["v01", "v02", "v04"]])
def test_tables_add_up_over_the_given_columns(test, power, given):
    table = discrete_table(6, 200).astype(str)
    strata = [rows for _, rows in table.groupby(given)] if given else [table]
    peers = [stats.chi2_contingency(pd.crosstab(rows["v03"], rows["v05"]), False, power) for rows in strata]
    expected = chi_squared(sum(peer.statistic for peer in peers), sum(peer.dof for peer in peers))
    assert numbers(independence_test(table, "v03", "v05", given, test=test)) == expected


@pytest.fixture(scope="module")
def formulas():
    return pytest.importorskip("statsmodels.formula.api")


def test_continuous_columns_get_the_t_test_of_a_slope(formulas):
    table = gaussian_table(4, 40).assign(twin=lambda frame: 3 * frame["x01"] + 1)
    peer = formulas.ols("x03 ~ x00 + x01 + x02", table).fit()
    expected = pytest.approx((peer.tvalues["x00"], peer.df_resid, peer.pvalues["x00"]))
    assert numbers(independence_test(table, "x00", "x03", ["x01", "x02"])) == expected
    assert numbers(independence_test(table, "x03", "x00", ["x01", "twin", "x02"])) == expected
    z = np.arctanh(table["x00"].corr(table["x03"])) * np.sqrt(37)
    assert independence_test(table, "x00", "x03", test="fisher_z").p_value == pytest.approx(2 * stats.norm.sf(abs(z)))


@pytest.fixture(scope="module")
def mixed():
    """Given z, the others are all independent."""
    random = np.random.default_rng(0)
    z = random.normal(size=600)
    u, v, one, two = z + random.logistic(size=(4, 600))
    return pd.DataFrame({"z": z, "u": u, "v": v, "two": 1 * (one > 0), "three": np.digitize(two, [-1, 1])})


def test_a_mix_gets_the_likelihood_ratio_of_regressions(formulas, mixed):
    def likelihood(formula, by):
        return sum(formulas.ols(formula, rows).fit().llf for _, rows in mixed.groupby(by))

    types = {"two": "categorical", "three": "categorical"}
    gain = likelihood("u ~ z", ["two", "three"]) - likelihood("u ~ z", "two")
    assert numbers(independence_test(mixed, "u", "three", ["z", "two"], types=types)) == chi_squared(2 * gain, 12)
    gain = likelihood("u ~ z + v", "three") - likelihood("u ~ z", "three")
    assert numbers(independence_test(mixed, "u", "v", ["z", "three"], types=types)) == chi_squared(2 * gain, 3)
    gain = (
        formulas.logit("two ~ z + C(three)", mixed).fit(disp=0).llf - formulas.logit("two ~ z", mixed).fit(disp=0).llf
    )
    assert numbers(independence_test(mixed, "two", "three", "z", types=types)) == chi_squared(2 * gain, 2)


def test_gaps_that_nothing_predicts_leave_the_complete_rows(mixed):
    holed = mixed.assign(u=mixed["u"].mask(np.arange(600) % 5 == 0))
    found = independence_test(holed, "u", "v", "z")
    assert numbers(found) == pytest.approx(numbers(independence_test(holed.dropna(), "u", "v", "z")))
    assert repr(found).startswith("u independent of v given z: p = ")
    assert found.rows == 480


def test_a_sparse_table_is_noted():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abcdef"), (60, 2)), columns=["x", "y"])
    assert "rough" in independence_test(table, "x", "y").notes[0]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (("u", "u"), {}, "different columns"),
        (("u", "v", ["v"]), {}, "different columns"),
        (("u", "thre"), {}, "Did you mean 'three'"),
        (("u", "v"), {"test": "g2"}, "Use 't', 'fisher_z'"),
        (("u", "v"), {"test": "chi"}, "Did you mean 'chi2'"),
        (("u", "v", "twin"), {}, "constant given 'twin'"),
        (("u", "v"), {"types": {"u": "ignore"}}, "leaves out"),
    ],
)
def test_bad_input_is_named(mixed, columns, options, message):
    with pytest.raises(PlateletError, match=message):
        independence_test(mixed.assign(twin=2 * mixed["u"]), *columns, **options)


@pytest.mark.parametrize("count", [0, 2, 6, 40])
def test_the_compiled_statistic_is_the_one_from_numpy(count):
    """The longer lists of given columns leave rows alone in their groups, and overflow a group's number."""
    random, states = np.random.default_rng(count), [2, 3, 7] * 14
    columns = {
        f"v{node:02}": random.integers(size, size=150).repeat([1, 4, 7] * 50) for node, size in enumerate(states)
    }
    table = pd.DataFrame(columns).assign(v40=random.integers(3, size=600), v41=random.integers(7, size=600))
    tests = IndependenceTests(read_variables(table)[0])
    assert tests.run(40, 41, range(count)) == pytest.approx(tests.run(40, 41, range(count), "g2"), rel=1e-10)
