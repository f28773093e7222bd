import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from platelet import Network, PlateletError, diagram, fit, load, read_network
from platelet.errors import LimitError, UndefinedError
from platelet.models import bayes_net, candy, gaussian_mixture, naive_bayes

PAIRS = pd.DataFrame({"A": list("uuuuvvv"), "B": list("xxxyxyy")})


def test_tables_are_the_smoothed_counts(tmp_path):
    model = bayes_net([("A", "B")], PAIRS)
    for estimate, share in (("ml", 3 / 4), ("map", 4 / 6), ("bayes", 5 / 8)):
        network = fit(model, PAIRS, estimate=estimate).network()
        assert network.states == {"A": ["u", "v"], "B": ["x", "y"]} and network.parents == {"A": (), "B": ("A",)}
        assert read_network(network.save(tmp_path / "a.bif")).table("B").loc["u", "x"].item() == pytest.approx(share)


def test_an_interval_is_the_betas():
    network, beta = fit(bayes_net([("A", "B")], PAIRS), PAIRS).network(), stats.beta(5, 3)
    for answer in (network.query("B", {"A": "u"}, interval=0.9), network.query("B", do={"A": "u"}, interval=0.9)):
        assert answer.probability["x"] == pytest.approx(5 / 8, abs=1e-12)
        assert answer.sd["x"] == pytest.approx(beta.std(), abs=0.01)
        error = 4.5 * (0.05 * 0.95 / 3000) ** 0.5
        assert beta.cdf(answer.loc["x", ["lower", "upper"]]) == pytest.approx([0.05, 0.95], abs=error)
    rows = network.query("B", pd.DataFrame({"A": ["v", "u"]}, ["one", "two"]), interval=0.9)
    pd.testing.assert_frame_equal(rows.loc["two"], network.query("B", {"A": "u"}, interval=0.9))


def test_intervals_need_a_posterior_and_a_probability(garden):
    model = bayes_net([("A", "B")], PAIRS)
    with pytest.raises(PlateletError, match="estimate='bayes'"):
        fit(model, PAIRS, estimate="map").network().query("B", interval=0.9)
    with pytest.raises(PlateletError, match="between 0 and 1"):
        fit(model, PAIRS).network().query("B", interval=90)


def test_answers_are_predictive_averages_when_gaps_tie_the_tables(garden, with_gaps):
    rows = with_gaps(garden.sample(25), 0.4)
    posterior = fit(bayes_net(garden, rows), rows, method="gibbs", draws=50)
    network, theta = posterior.network(), {node: posterior.draws(f"theta_{node}") for node in garden.states}
    joint = np.einsum("ijc,ijcs,ijcr,ijrsw->csrw", *theta.values()) / 200
    expected = joint[..., 1].sum((1, 2)) / joint[..., 1].sum()
    assert network.query("cloudy", {"wet": "yes"}).to_numpy() == pytest.approx(expected)
    assert network.marginals({"wet": "yes"})["cloudy"].to_numpy() == pytest.approx(expected)
    assert network.query("cloudy", pd.DataFrame({"wet": ["yes"]})).to_numpy()[0] == pytest.approx(expected)
    assert network.log_prob({"wet": "yes"}) == pytest.approx(np.log(joint[..., 1].sum()))
    assert not network.query("cloudy").attrs["exact"]


def test_a_parameter_that_two_tables_share():
    def twins(n):
        p = pyro.sample("p", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", n):
            for name in "ab":
                pyro.sample(name, dist.Bernoulli(p), infer={"states": ["no", "yes"]})

    network = fit(twins, {"a": ["yes"], "b": ["no"]}).network()
    # Seeing a tells about p, so this is the mean of Beta(3, 2), where the mean tables would say a half.
    assert network.query("b", {"a": "yes"})["yes"] == pytest.approx(0.6, abs=4.5 * 0.2 / 3000**0.5)


def test_a_users_own_tables_and_a_plate_of_features():
    def model(label, words):
        weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with pyro.plate("rows", len(label), dim=-2):
            sick = pyro.sample("sick", dist.Bernoulli(0.4), obs=label, infer={"states": ["well", "ill"]})
            with pyro.plate("features", 3, dim=-1):
                pyro.sample("word", dist.Bernoulli(logits=weight * sick), obs=words)

    data = {"label": np.array([[1.0], [0], [1], [1]]), "words": np.array([[1.0, 0, 1]] * 3 + [[1.0, 1, 0]])}
    posterior = fit(model, data, estimate="map")
    network = posterior.network()
    assert list(network.graph.edges) == [("sick", f"word[{place}]") for place in range(3)]
    chance = torch.sigmoid(torch.tensor(posterior.mean("weight")))[1].item()
    assert network.query("word[1]", {"sick": "ill"})[1] == pytest.approx(chance)


def test_a_model_with_no_plate_and_python_branches():
    def model():
        a = pyro.sample("a", dist.Bernoulli(0.3))
        pyro.sample("c", dist.Bernoulli(0.9 if a else 0.1))

    assert fit(model).network().query("a", {"c": 1})[1] == pytest.approx(0.27 / 0.34)


def test_hypotheses_are_averaged_exactly():
    assert fit(candy(), {"flavor": ["lime"] * 2}).network().query("flavor")["lime"] == pytest.approx(0.730769, abs=1e-6)


def test_rows_that_no_data_reached_answer_nothing():
    rows = PAIRS.assign(A=pd.Categorical(PAIRS.A, ["u", "v", "w"]))
    network = fit(bayes_net([("A", "B")], rows), rows, estimate="ml").network()
    assert network.query("B")["x"] == pytest.approx(4 / 7)
    with pytest.raises(UndefinedError, match="undetermined"):
        network.query("B", do={"A": "w"})
    with pytest.warns(UserWarning, match="2 of 2 rows"):
        assert network.query("B", pd.DataFrame({"B": [None, None]}), do={"A": "w"}).isna().all(axis=None)


def test_other_models_are_refused():
    def by_dose(dose):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(dose)):
            pyro.sample("cured", dist.Bernoulli(logits=slope * dose))

    points = pd.DataFrame({"u": [0.1, 0.5, 2.2, 3.1]})
    with pytest.raises(PlateletError, match="'x' has no finite set of states"):
        fit(gaussian_mixture(points, 1), points, estimate="map").network()
    with pytest.raises(PlateletError, match="row to row"):
        fit(by_dose, {"dose": [0.5, 1.5], "cured": [1, 1]}, estimate="map").network()


def test_naive_bayes_is_a_network():
    posterior = fit(naive_bayes(PAIRS, "A"), PAIRS)
    expected = posterior.predict("A", {"B": ["x"]}).probs.iloc[0].to_numpy()
    assert posterior.network().query("A", {"B": "x"}).to_numpy() == pytest.approx(expected)


def test_a_network_as_the_prior(garden, tmp_path):
    rows = pd.DataFrame({"cloudy": ["yes"] * 4, "rain": ["heavy"] * 4})
    posterior = fit(bayes_net(garden, rows, prior=(garden, 20)), rows)
    network = posterior.network()
    assert network.states == garden.states
    assert network.query("rain", {"cloudy": "yes"}).to_numpy() == pytest.approx(np.array([2, 4, 8]) / 14)
    assert network.query("wet", {"sprinkler": "on", "rain": "none"})["yes"] == pytest.approx(0.8)
    again = load(posterior.save(tmp_path / "fit.platelet"))
    assert again.mean("theta_rain") == pytest.approx(posterior.mean("theta_rain"))


def test_equivalent_graphs_have_the_same_evidence_under_a_network_prior(garden):
    rows = garden.sample(30)[["cloudy", "wet"]]
    one, other = (fit(bayes_net([edge], rows, prior=garden), rows) for edge in (("cloudy", "wet"), ("wet", "cloudy")))
    assert one.log_evidence == pytest.approx(other.log_evidence)


def test_data_that_the_prior_network_does_not_know(garden):
    with pytest.raises(PlateletError, match="drizzle"):
        bayes_net(garden, pd.DataFrame({"rain": ["drizzle"]}), prior=garden)
    with pytest.raises(PlateletError, match="Did you mean 'rain'"):
        bayes_net([("cloudy", "rainn")], garden.sample(3), prior=garden)


def test_a_network_is_a_model(garden, with_gaps):
    rows = with_gaps(garden.sample(20), 0.3)
    assert fit(garden, rows).log_evidence == pytest.approx(garden.log_prob(rows).sum())
    expected = garden.query("rain", {"wet": "yes"}).to_numpy()
    assert fit(garden, {"wet": ["yes"]}).probs("rain").to_numpy()[0] == pytest.approx(expected)
    assert set(diagram(garden).graph.edges) == set(garden.graph.edges)
    awkward = Network({"n": [0, 1], "rows": [0, 1]}, {}, {"n": [0.3, 0.7], "rows": [0.5, 0.5]})
    assert fit(awkward, {"n": [1], "rows": [0]}).log_evidence == pytest.approx(np.log(0.35))


def test_missing_leaves_leave_the_counts_alone():  # B12
    rows = pd.DataFrame({"A": [0] * 4 + [1] * 6, "B": [0, 0, 0, 1, 0, 1] + [None] * 4})
    tables = fit(bayes_net([("A", "B")], rows), rows, estimate="ml").network().tables
    assert tables["A"][1] == pytest.approx(0.6) and tables["B"][:, 1] == pytest.approx([0.25, 0.5])


def test_a_hidden_node_leaves_the_symmetric_point():  # B13
    rows = pd.DataFrame({name: [0] * 7 + [1] * 3 for name in "XYZ"})
    network = fit(bayes_net([("H", name) for name in "XYZ"], rows, {"H": 2}), rows, estimate="ml").network()
    assert sorted(network.tables["H"]) == pytest.approx([0.3, 0.7], abs=1e-6)
    assert network.log_prob(rows).sum() == pytest.approx(-6.1086, abs=1e-4)


def test_a_hidden_disease_saves_parameters():  # A7
    causes, symptoms = ["smoking", "diet", "exercise"], ["s1", "s2", "s3"]
    rows = pd.DataFrame(np.random.default_rng(0).integers(3, size=(30, 6)), columns=causes + symptoms)
    through = [(cause, "disease") for cause in causes] + [("disease", symptom) for symptom in symptoms]
    direct = [(earlier, symptom) for place, symptom in enumerate(symptoms) for earlier in causes + symptoms[:place]]
    assert fit(bayes_net(through, rows, {"disease": 3}), rows, method="svi", restarts=1).network().n_parameters == 78
    assert fit(bayes_net(direct, rows), rows).network().n_parameters == 708


def test_too_many_parents_are_refused_at_once():  # B21
    rows = pd.DataFrame({f"p{number}": [0, 1] for number in range(34)} | {"child": [0, 1]})
    with pytest.raises(LimitError, match=r"'child' has 34 parents.*34,359,738,368"):
        bayes_net([(name, "child") for name in rows.columns[:-1]], rows)
