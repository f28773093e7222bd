import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

from platelet import Network, fit, read_network
from platelet.errors import DataError, LimitError, NotApplicableError, UndefinedError
from platelet.networks import Gaussian, Logistic, Softmax

NO_YES = ["no", "yes"]
CLINIC = Network(
    {"smoker": NO_YES, "ill": NO_YES},
    {"bmi": ["smoker"], "glucose": ["bmi"], "ill": ["glucose"]},
    {
        "smoker": [0.7, 0.3],
        "bmi": Gaussian({"yes": 24, "no": 28}, sd=[4, 3]),
        "glucose": Gaussian(60, {"bmi": 2}, sd=15),
        "ill": Logistic(-9, {"glucose": 0.07}),
    },
)
GRID = np.linspace(-13, 13, 261)


def random_network(seed, has_softmax):
    """Two continuous nodes among three discrete ones, in any order."""
    random = np.random.default_rng(seed)
    states = {"a": [0, 1], "b": [0, 1, 2], "c": [0, 1]}
    order, parents, tables = random.permutation([*states, "x", "y"]).tolist(), {}, {}
    for place, node in enumerate(order):
        allowed = [name for name in order[:place] if has_softmax or node not in states or name in states]
        parents[node] = [name for name in random.permutation(allowed).tolist() if random.random() < 0.7]
        shape = [len(states[name]) for name in (*parents[node], node) if name in states]
        slopes = {name: random.uniform(-1, 1, shape) for name in parents[node] if name not in states}
        if node not in states:
            tables[node] = Gaussian(random.uniform(-1, 1, shape), slopes, sd=random.uniform(0.6, 1.1, shape))
        elif slopes:
            tables[node] = Softmax(random.normal(size=shape), {name: 2 * own for name, own in slopes.items()})
        else:
            tables[node] = random.dirichlet(np.ones(shape[-1]), shape[:-1])
    return states, parents, tables


def on_a_grid(states, parents, tables, given, do):
    """Each node's values and the joint mass. Sums over a fine grid are exact for such smooth densities."""
    axes = {node: np.atleast_1d((given | do).get(node, states.get(node, GRID))) for node in tables}
    values = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij", sparse=True), strict=True))
    mass = np.ones([*map(len, axes.values())])
    for node in tables.keys() - do.keys():
        own, case = tables[node], tuple(values[name] for name in parents[node] if name in states)
        if isinstance(own, Gaussian):
            mean = own.intercept[case] + sum(slope[case] * values[name] for name, slope in own.slopes.items())
            mass = mass * stats.norm.pdf(values[node], mean, own.sd[case]) * (1 if node in given else 0.1)
        elif isinstance(own, Softmax):
            odds = [
                np.exp(own.intercept[*case, k] + sum(w[*case, k] * values[name] for name, w in own.slopes.items()))
                for k in states[node]
            ]
            mass = mass * sum(np.where(values[node] == k, odds[k], 0) for k in states[node]) / sum(odds)
        else:
            mass = mass * own[*case, values[node]]
    return values, mass


def assert_is_right(answer, node, values, mass):
    mass = mass / mass.sum()
    error = np.max(answer.attrs.get("standard_error", 0))
    if isinstance(answer, pd.Series):
        expected = [(mass * (values[node] == state)).sum() for state in answer.index]
        assert answer.tolist() == pytest.approx(expected, abs=6 * error + 1e-9)
    else:
        mean = (mass * values[node]).sum()
        assert answer.mean == pytest.approx(mean, abs=6 * error + 1e-8)
        sd = math.sqrt((mass * (values[node] - mean) ** 2).sum())
        assert answer.sd == pytest.approx(sd, abs=1e-7 if answer.attrs["exact"] else 3e-3 + 6 * error)


@pytest.mark.parametrize("has_softmax", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_random_networks_agree_with_a_grid(seed, has_softmax):
    parts, random = random_network(seed, has_softmax), np.random.default_rng(seed)
    network = Network(*parts)
    row = network.sample(1, seed).iloc[0].to_dict()
    row = {node: int(cell) if node in network.states else cell for node, cell in row.items()}
    roles = dict(zip(row, random.choice(["given", "do", ""], 5, p=[0.3, 0.1, 0.6]), strict=True))
    given, do = ({node: row[node] for node in row if roles[node] == role} for role in ("given", "do"))
    values, mass = on_a_grid(*parts, given, do)
    for node, answer in network.marginals(given, do).items():
        assert answer.attrs["exact"] or has_softmax
        assert np.max(answer.attrs.get("standard_error", 0)) < 2e-3
        assert_is_right(answer, node, values, mass)
    assert network.do(do).log_prob(given) == pytest.approx(math.log(mass.sum()), abs=2e-3 if has_softmax else 1e-9)
    for node in ("b", "x"):
        assert_is_right(network.query(node, given, do, samples=20_000), node, values, mass)
    joint = network.query(["y", "x"], given, do)
    cross = (mass * values["x"] * values["y"]).sum() / mass.sum() - joint.mean.prod()
    assert joint.covariance.loc["x", "y"] == pytest.approx(cross, abs=5e-3 if has_softmax else 1e-7)


def test_rows_with_gaps_are_answered_as_each_alone():
    network = Network(*random_network(3, has_softmax=True))
    rows = network.sample(8).mask(np.random.default_rng(0).random((8, 5)) < 0.5)
    states, numbers, log_probs = network.query(["c", "a"], rows), network.query("x", rows), network.log_prob(rows)
    for place in rows.index:
        given = rows.loc[place].dropna().to_dict()
        assert states.loc[place].tolist() == pytest.approx(network.query(["c", "a"], given).tolist(), abs=2e-3)
        assert numbers.loc[place].tolist() == pytest.approx(network.query("x", given).summary().iloc[0], abs=2e-2)
        assert log_probs[place] == pytest.approx(network.log_prob(given), abs=2e-3)
    assert network.query("x", rows[:0]).shape == (0, 4)


def test_a_gaussian_network_is_its_multivariate_normal():
    random, names = np.random.default_rng(0), [f"x{place}" for place in range(30)]
    weights = np.tril(random.normal(0, 0.5, (30, 30)) * (random.random((30, 30)) < 0.2), -1)
    intercepts, sds = random.normal(0, 5, 30), random.uniform(0.5, 2, 30)
    slopes = [{names[place]: row[place] for place in row.nonzero()[0]} for row in weights]
    tables = {name: Gaussian(b, w, sd=sd) for name, b, w, sd in zip(names, intercepts, slopes, sds, strict=True)}
    network = Network({}, {name: list(own.slopes) for name, own in tables.items()}, tables)
    effects = np.linalg.inv(np.eye(30) - weights)
    mean, covariance = effects @ intercepts, effects * sds**2 @ effects.T
    seen, given = slice(20, 30), dict(zip(names[20:], mean[20:] + 1, strict=True))
    gain = np.linalg.solve(covariance[seen, seen], covariance[seen, :20]).T
    answer = network.query(names[:20], given)
    assert answer.attrs["exact"]
    assert answer.mean.to_numpy() == pytest.approx(mean[:20] + gain.sum(1))
    assert answer.covariance.to_numpy() == pytest.approx(covariance[:20, :20] - gain @ covariance[seen, :20], abs=1e-9)
    assert network.log_prob(given) == pytest.approx(
        stats.multivariate_normal(mean[seen], covariance[seen, seen]).logpdf(mean[seen] + 1)
    )
    shifted = network.marginals(do={"x3": mean[3] + 2})
    assert [own.mean for own in shifted.values()] == pytest.approx(mean + 2 * effects[:, 3])


def test_quantiles_of_a_mixture():
    def cdf(x):
        return 0.7 * stats.norm.cdf(x, 28, 4) + 0.3 * stats.norm.cdf(x, 24, 3)

    bmi = CLINIC.query("bmi")
    assert bmi.attrs["exact"]
    assert bmi.cdf(30) == pytest.approx(cdf(30))
    assert cdf(np.array(bmi.interval(0.998))) == pytest.approx([0.001, 0.999])
    assert CLINIC.query("bmi", {"bmi": 31.1}).summary().iloc[0].tolist() == [31.1, 0, 31.1, 31.1]


@pytest.mark.parametrize(("slope", "threshold"), [(1, 0), (1000, 0), (5, 6), (1000, 8)])
def test_sharp_and_rare_softmax_evidence(slope, threshold):
    tables = {"x": Gaussian(sd=1), "y": Logistic(-slope * threshold, {"x": slope})}
    network = Network({"y": NO_YES}, {"y": ["x"]}, tables)

    def mass(end, power=0):
        def density(x):
            return x**power * math.exp(-(x**2) / 2) * special.expit(slope * (x - threshold)) / math.sqrt(math.tau)

        kinks = [x for x in threshold + np.array([-0.05, 0, 0.05]) if x < end]
        return integrate.quad(density, -10, end, points=kinks, epsabs=0, epsrel=1e-8, limit=200)[0]

    answer = network.query("x", {"y": "yes"})
    assert not answer.attrs["exact"]
    assert answer.mean == pytest.approx(mass(20, 1) / mass(20), abs=6 * answer.attrs["standard_error"][0])
    median = optimize.brentq(lambda x: mass(x) / mass(20) - 0.5, answer.mean - 1, answer.mean + 1)
    assert answer.quantile(0.5) == pytest.approx(median, abs=0.01 * answer.sd)
    assert network.log_prob({"y": "yes"}) == pytest.approx(math.log(mass(20)), abs=2e-3)


def test_densities_beyond_the_range_of_floats():
    tables = {"a": [0.5, 0.5], "x": Gaussian([0, 100], sd=1), "y": Gaussian([0, 100], sd=1)}
    network = Network({"a": NO_YES}, {"x": ["a"], "y": ["a"]}, tables)
    assert network.query("a", {"x": 0, "y": 100.01})["yes"] == pytest.approx(special.expit(1))


def test_a_softmax_that_has_no_bearing_leaves_the_answer_exact():
    answer = CLINIC.query("smoker", {"glucose": 150, "ill": "yes"})
    joint = np.array([0.7, 0.3]) * stats.norm.pdf(150, [116, 108], np.hypot([8, 6], 15))
    assert answer.tolist() == pytest.approx(joint / joint.sum())
    assert CLINIC.query("smoker", {"bmi": 30, "ill": "yes"}).attrs["exact"]
    soft = CLINIC.query("bmi", {"smoker": {"no": 0.3, "yes": 0.7}})
    assert soft.mean == pytest.approx(26)


def test_too_many_switches_are_refused_and_can_be_sampled():
    tables, parents = {"x0": Gaussian(sd=1)}, {}
    for step in range(1, 31):
        tables |= {f"s{step}": [0.5, 0.5], f"x{step}": Gaussian([0, 1], {f"x{step - 1}": 1}, sd=1)}
        parents[f"x{step}"] = [f"s{step}", f"x{step - 1}"]
    network = Network({node: NO_YES for node in tables if node[0] == "s"}, parents, tables)
    with pytest.raises(LimitError, match="samples="):
        network.query("x30")
    estimate = network.query("x30", samples=10_000)
    assert estimate.mean == pytest.approx(15, abs=5 * math.sqrt(38.5 / 10_000))
    assert network.query("x30", {"x27": 0}).mean == pytest.approx(1.5)


def test_it_is_a_pyro_model():
    rows = CLINIC.sample(5)
    bmi = stats.norm.logpdf(rows["bmi"], *np.array([[28, 24], [4, 3]])[:, rows["smoker"].cat.codes])
    ill = stats.bernoulli.logpmf(rows["ill"].cat.codes, special.expit(0.07 * rows["glucose"] - 9))
    rest = stats.norm.logpdf(rows["glucose"], 60 + 2 * rows["bmi"], 15) + np.log([0.7, 0.3])[rows["smoker"].cat.codes]
    assert CLINIC.log_prob(rows) == pytest.approx(bmi + ill + rest)
    assert fit(CLINIC, rows).log_evidence == pytest.approx((bmi + ill + rest).sum())
    forced = fit(CLINIC.do({"glucose": 100}), rows[["ill"]])
    assert forced.log_evidence == pytest.approx(stats.bernoulli.logpmf(rows["ill"].cat.codes, special.expit(-2)).sum())


def test_a_file_keeps_every_digit(tmp_path):
    parts = random_network(1, has_softmax=True)
    network = Network(*parts, name="né", positions={"x": (1, 2.5)}, comments={"a": 'say "a"\n'}).do({"y": 0.1})
    for copy in (read_network(network.save(tmp_path / "network.json.gz")), pickle.loads(pickle.dumps(network))):
        for part in ("states", "parents", "name", "positions", "comments"):
            assert getattr(copy, part) == getattr(network, part)
        assert all(copy.table(node).equals(network.table(node)) for node in network.parents)
    with pytest.raises(DataError, match=r"End the name in '\.json'"):
        network.save(tmp_path / "network.bif")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sd": -1}, "above zero"),
        ({"sd": [1, 2]}, "one number"),
        ({"sd": None}, "finite"),
        ({"slopes": {}}, "no slope"),
        ({"slopes": [2]}, "dict by parent"),
        ({"slope": 1}, "unknown entry"),
        ({"parents": [["bmi"]]}, "list of names"),
        ({"states": NO_YES}, "needs"),
        ({"properties": {"a b": "c"}}, "plain words"),
    ],
)
def test_a_faulty_file_is_explained(change, message, tmp_path):
    path = CLINIC.save(tmp_path / "clinic.json")
    content = json.loads(path.read_text())
    content["nodes"]["glucose"] |= change
    path.write_text(json.dumps(content))
    with pytest.raises(DataError, match=message):
        read_network(path)


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda: CLINIC.query(["ill", "bmi"]), DataError, "all discrete or all continuous"),
        (lambda: CLINIC.query("ill", {"bmi": "high"}), DataError, "numbers are needed"),
        (lambda: CLINIC.query("ill", {"bmi": math.inf}), DataError, "infinite"),
        (lambda: CLINIC.query("ill", {"bmi": [1, 2]}), DataError, "one number"),
        (lambda: CLINIC.query("ill", do={"bmi": None}), DataError, "single"),
        (lambda: CLINIC.query("ill", {"bmi": 20}, {"bmi": 30}), UndefinedError, "bmi = 20.0"),
        (lambda: CLINIC.query("bmi", {"smoker": "no"}, {"smoker": "yes"}), UndefinedError, "smoker = 'no'"),
        (CLINIC.most_probable, NotApplicableError, "table at every node"),
        (lambda: CLINIC.with_table("bmi", [0.5, 0.5]), DataError, "needs a Gaussian"),
        (lambda: CLINIC.with_table("ill", [0.5, 0.5]), DataError, "Logistic or a Softmax"),
        (lambda: CLINIC.with_table("ill", Softmax(-9, {"glucose": 1})), DataError, "use Logistic"),
        (lambda: CLINIC.with_table("bmi", Gaussian(0, {"smoker": 1}, sd=1)), DataError, "for each of its states"),
        (lambda: CLINIC.with_table("smoker", Gaussian(sd=1)), DataError, "has states"),
    ],
)
def test_refusals(ask, error, message):
    with pytest.raises(error, match=message):
        ask()


def test_an_impossible_row_has_no_answer():
    rows = pd.DataFrame({"smoker": ["yes", "no", "yes"]})
    with pytest.warns(UserWarning, match="impossible in 1 of 3"):
        answer = CLINIC.query("bmi", rows, do={"smoker": "yes"})
    assert answer["mean"].tolist() == pytest.approx([24, math.nan, 24], nan_ok=True)


def test_a_picture_tells_doing_from_seeing(tmp_path):
    pictures = [CLINIC.draw(**{verb: {node: value}}) for verb, (node, value) in SETTINGS]
    texts = [picture.save(tmp_path / "clinic.svg").read_text() for picture in pictures]
    assert ["do(" in text for text in texts] == [False, False, True, True]
    assert "120 ± 15" in texts[0]


SETTINGS = list(itertools.product(["given", "do"], [("bmi", 30), ("smoker", "yes")]))


def test_true_is_no_number(tmp_path):
    for given in ({"bmi": True}, {"bmi": np.False_}, {"bmi": "true"}, pd.DataFrame({"bmi": [True, None]})):
        with pytest.raises(DataError, match="'bmi' is continuous, but its evidence is true or false"):
            CLINIC.query("ill", given)
    with pytest.raises(DataError, match="true or false"):
        CLINIC.do({"bmi": True})
    path = CLINIC.save(tmp_path / "clinic.json")
    text = path.read_text()
    for number in ("15.0", "3.0", "60.0", "2.0"):
        path.write_text(text.replace(f" {number}", " true"))
        with pytest.raises(DataError, match="not true or false"):
            read_network(path)


def test_slopes_whose_names_join_to_the_same_text_stay_apart():
    from platelet.models import bayes_net

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=["a", "a_b", "b_c", "c"])
    edges = [("c", "a_b"), ("b_c", "a")]
    found = fit(bayes_net(edges, rows), rows, estimate="ml").network().regressions
    for x, y in edges:
        assert found[y].slopes[x] == pytest.approx(stats.linregress(rows[x], rows[y]).slope)
