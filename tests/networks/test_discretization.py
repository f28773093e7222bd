import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from platelet import Network, discretize, fit, load, read_network
from platelet.errors import DataError, PlateletError
from platelet.models import bayes_net, naive_bayes


@pytest.fixture(scope="module")
def clinic():
    random = np.random.default_rng(0)
    bmi = random.normal(27, 4, 300).round(1)
    glucose = (60 + 2 * bmi + random.normal(0, 15, 300)).round()
    ill = random.random(300) < 1 / (1 + np.exp((120 - glucose) / 6))
    return pd.DataFrame({"bmi": bmi, "glucose": glucose, "ill": np.where(ill, "yes", "no")})


def test_quantiles_and_widths_are_those_of_pandas(clinic):
    for method, cut in (("quantile", pd.qcut), ("width", pd.cut)):
        found = discretize(clinic, method, bins=4)
        for name in ("bmi", "glucose"):
            codes, edges = cut(clinic[name], 4, labels=False, retbins=True)
            assert found.table[name].cat.codes.tolist() == codes.tolist()
            assert found.cuts[name] == pytest.approx(edges[1:-1], rel=1e-5)
        assert found.table["ill"].tolist() == clinic["ill"].tolist()


def test_ties_gaps_and_large_offsets():
    rows = pd.DataFrame(
        {
            "mostly_zero": [0.0] * 9 + [0.5, 1.5, 2.5],
            "mostly_full": [0.5, 1.5] + [2.5] * 10,
            "constant": [1.5] * 12,
            "offset": [*(1e12 + np.arange(11) / 8), np.nan],
        }
    )
    found = discretize(rows)
    counts = {name: found.table[name].value_counts(sort=False).tolist() for name in rows}
    assert counts == {"mostly_zero": [9, 3], "mostly_full": [2, 10], "constant": [12], "offset": [4, 3, 4]}
    assert found.table["offset"].isna().tolist() == [False] * 11 + [True]


def entropy(labels):
    return -sum(count / len(labels) * math.log2(count / len(labels)) for count in Counter(labels).values())


def fayyad_irani(x, y):
    """The paper's recursion, in bits."""
    points = np.unique(x)
    cuts = (points[1:] + points[:-1]) / 2
    if not len(cuts):
        return []
    after = [np.mean(x < cut) * entropy(y[x < cut]) + np.mean(x > cut) * entropy(y[x > cut]) for cut in cuts]
    cut = cuts[np.argmin(np.round(after, 12))]
    left, right = y[x < cut], y[x > cut]
    spread = [len(set(part)) * entropy(part) for part in (y, left, right)]
    delta = math.log2(3 ** len(set(y)) - 2) - (spread[0] - spread[1] - spread[2])
    if entropy(y) - min(after) <= (math.log2(len(y) - 1) + delta) / len(y):
        return []
    return [*fayyad_irani(x[x < cut], left), cut, *fayyad_irani(x[x > cut], right)]


@pytest.mark.parametrize("seed", range(5))
def test_mdl_is_the_papers_recursion(seed):
    random = np.random.default_rng(seed)
    y = random.integers(4, size=150)
    rows = pd.DataFrame({"x": (y + random.normal(0, 0.4, 150)).round(1), "noise": random.normal(size=150).round(1)})
    found = discretize(rows.assign(y=y), target="y")
    assert found.cuts == {name: pytest.approx(fayyad_irani(rows[name].to_numpy(), y)) for name in rows}
    assert len(found.cuts["x"]) >= 2


def test_mdl_gives_the_known_cuts_of_iris():
    iris = pytest.importorskip("sklearn.datasets").load_iris(as_frame=True).frame
    cuts = list(discretize(iris, "mdl", "target").cuts.values())
    assert cuts == [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]]


def information(a, b):
    return entropy(a) + entropy(b) - entropy(list(zip(a, b, strict=True)))


def test_hartemink_joins_the_levels_that_lose_least():
    random = np.random.default_rng(1)
    rows = pd.DataFrame(random.normal(size=(200, 3)).cumsum(1), columns=list("abc"))
    codes = {name: pd.qcut(rows[name], 8, labels=False).to_numpy() for name in rows} | {"sign": rows["c"] > 1}
    for levels in range(8, 3, -1):
        for name in rows:
            joined = [codes[name] - (codes[name] > level) for level in range(levels - 1)]
            kept = [sum(information(own, codes[other]) for other in codes if other != name) for own in joined]
            codes[name] = joined[np.argmax(kept)]
    found = discretize(rows.assign(sign=codes["sign"]), "hartemink", initial_bins=8)
    for name in rows:
        assert found.table[name].cat.codes.tolist() == codes[name].tolist()


RAW = [-1e9, 0, 1, 2, 100, 100.001, 125, 126, 1e9]
BINS = [0, 0, 0, 0, 0, 1, 1, 2, 2]


@pytest.fixture(scope="module")
def binned(clinic):
    return discretize(clinic, cuts={"glucose": [100, 125]})


@pytest.fixture(scope="module")
def risks(binned):
    return (binned.table["ill"] == "yes").groupby(binned.table["glucose"].cat.codes).mean().to_numpy()[BINS]


def test_a_fit_takes_raw_numbers_also_when_saved(binned, risks, clinic, tmp_path):
    posterior = fit(bayes_net([("bmi", "glucose"), ("glucose", "ill")], binned.table), binned.table, estimate="ml")
    posterior.save(tmp_path / "clinic.fit")
    for fitted in (posterior, load(tmp_path / "clinic.fit")):
        assert fitted.predict("ill", {"glucose": RAW}).probs["yes"].tolist() == pytest.approx(risks)
        assert fitted.predict("ill", {"glucose": [0, 1, 2]}).probs["yes"].tolist() == pytest.approx(risks[:3])
        assert fitted.log_prob(clinic) == pytest.approx(fitted.log_prob(binned.table))
        assert fitted.network().cuts == binned.cuts


def test_any_model_takes_raw_numbers(binned, clinic):
    posterior = fit(naive_bayes(binned.table, "ill"), binned.table)
    raw, labelled = (posterior.predict("ill", rows.drop(columns="ill")).probs for rows in (clinic, binned.table))
    assert raw.to_numpy() == pytest.approx(labelled.to_numpy())


@pytest.mark.filterwarnings("ignore:Saved")
@pytest.mark.parametrize("suffix", ["bif", "xmlbif", "net", "xdsl", "dsc", "uai", "json"])
def test_every_file_keeps_the_cuts(binned, risks, suffix, tmp_path):
    network = fit(bayes_net([("glucose", "ill")], binned.table), binned.table, estimate="ml").network()
    network = read_network(network.save(tmp_path / f"clinic.{suffix}"))
    glucose, ill = network.states
    assert network.cuts == {glucose: [100, 125]}
    assert [network.query(ill, {glucose: number}).iloc[1] for number in RAW] == pytest.approx(risks)
    assert network.query(ill, pd.DataFrame({glucose: RAW})).iloc[:, 1].tolist() == pytest.approx(risks)


def test_only_bins_that_divide_the_whole_line_take_a_number():
    def network(*states):
        return Network({"x": states}, {}, {"x": pd.Series([0.25, 0.75])})

    assert network("[1, inf)", "[-inf, 1)").log_prob({"x": 1}) == math.log(0.25)
    assert network("(-inf, 1]", "(1, inf)").log_prob({"x": "1.5"}) == math.log(0.75)
    for states in (["(0, 1]", "(1, 2]"], ["(-inf, 1]", "[1, inf)"], ["(-inf, 2]", "(1, inf)"]):
        with pytest.raises(DataError, match="known states"):
            network(*states).log_prob({"x": 1})
    for cell in (math.inf, "high"):
        with pytest.raises(DataError):
            network("(-inf, 1]", "(1, inf)").log_prob({"x": cell})


def test_a_number_is_no_code_for_a_bin():
    network = Network({"x": ["(-inf, 1]", "(1, inf)"]}, {}, {"x": [0.25, 0.75]})
    assert fit(network, {"x": [0, 1, 1]}).log_evidence == pytest.approx(3 * math.log(0.25))


def test_other_rows_go_in_the_same_bins(binned):
    assert binned.apply({"glucose": [*RAW, None]})["glucose"].cat.codes.tolist() == [*BINS, -1]
    assert binned.apply(binned.table).equals(binned.table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "quantil"}, "Did you mean 'quantile'"),
        ({"method": "mdl"}, "target="),
        ({"method": "width", "target": "ill"}, "no use for a target"),
        ({"target": "bmi"}, "must hold labels"),
        ({"target": "il"}, "Did you mean 'ill'"),
        ({"bins": 1}, "2 or more"),
        ({"cuts": {"bmi": [30, 25]}}, "increase"),
        ({"method": "hartemink", "bins": 5, "initial_bins": 4}, "at least the 5"),
    ],
)
def test_bad_options_are_named(clinic, options, message):
    with pytest.raises(PlateletError, match=message):
        discretize(clinic, **options)


def test_single_precision_falls_in_the_same_bin_as_a_row_and_as_evidence():
    rows = pd.DataFrame({"x": np.array([0.1, 0.2, 0.3, 0.4], np.float32)})
    binned = discretize(rows, cuts={"x": [0.1, 0.3]})
    assert binned.table["x"].cat.codes.tolist() == [0, 1, 1, 2]
    network = Network({"x": list(binned.table["x"].cat.categories)}, {}, {"x": [0.2, 0.3, 0.5]})
    assert network.query("x", rows).to_numpy().argmax(1).tolist() == [0, 1, 1, 2]


def test_one_row_as_a_dict_is_put_into_bins():
    binned = discretize({"x": [1.5, 2.5]}, cuts={"x": [2]})
    assert binned.apply({"x": 3})["x"].tolist() == ["(2, inf)"]
    with pytest.raises(DataError, match="none of the columns"):
        binned.apply({"y": [3]})


def test_the_other_bins_take_numbers_when_an_empty_one_is_lost():
    network = Network({"x": ["(2, inf)", "(-inf, 1]"]}, {}, {"x": [0.25, 0.75]})
    assert np.exp(network.log_prob(pd.DataFrame({"x": [1, 2.5]}))) == pytest.approx([0.75, 0.25])
    with pytest.raises(DataError, match="not one of the known states"):
        network.log_prob({"x": 2})


def test_a_frame_keeps_its_other_columns_and_their_types(clinic):
    rows = clinic.assign(zip=["01000", "02000"] * 150, day=pd.Timestamp("2020-01-01"), flag=True, id=range(300))
    found, others = discretize(rows.set_axis([0] * 300)), ["ill", "zip", "day", "flag", "id"]
    pd.testing.assert_frame_equal(found.table[others].reset_index(drop=True), rows[others])
    assert found.apply({"bmi": [20.0], "zip": ["01000"]})["zip"].tolist() == ["01000"]
