"""Results that textbooks print."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx

from platelet import PlateletError, compare, fit, learning_curve
from platelet.models import bayes_net, candy, coin, gaussian_mixture

FLIPS = [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0, 1]


def limes(count):
    return {"flavor": ["lime"] * count}


def test_coin():
    posterior = fit(coin(), {"flip": FLIPS})
    beta = posterior.distribution("theta")
    assert (posterior.method, posterior.exact) == ("exact", True)
    assert (beta.concentration1, beta.concentration0) == (11, 13)
    assert posterior.log_evidence == approx(-14.723289, abs=1e-6)
    table = compare(coin(), {"flip": FLIPS}, "flip").table
    assert table["heads"].to_dict() == approx({"ml": 9 / 20, "map": 10 / 22, "bayes": 11 / 24}, abs=1e-14)


def test_fair_coin_has_more_evidence():
    def fair(n):
        with pyro.plate("flips", n):
            pyro.sample("flip", dist.Bernoulli(0.5))

    assert fit(fair, {"flip": FLIPS}).log_evidence == approx(-13.862944, abs=1e-6)


def test_candy_curves():
    curve = learning_curve(candy(), limes(10), "flavor")
    bayes, best, likeliest = (curve.table[estimate]["lime"] for estimate in ("bayes", "map", "ml"))
    assert bayes[[0, 1, 2, 3, 10]].tolist() == approx([0.5, 0.65, 0.730769, 0.796053, 0.973031], abs=1e-6)
    assert best[[1, 2, 3]].tolist() == approx([0.5, 0.75, 1])
    assert likeliest[1:].tolist() == approx([1] * 10)
    assert math.isnan(likeliest[0])
    assert any("tie" in note for note in curve.notes)


def test_candy_posterior():
    posterior = fit(candy(), limes(10))
    assert posterior.probs("bag")["h5"] == approx(0.895628, abs=1e-6)
    assert posterior.log_evidence == approx(-2.192355, abs=1e-6)


def test_a_tie_is_an_error_for_a_single_query():
    posterior = fit(candy(), limes(0), estimate="ml")
    assert posterior.diagnostics["ties"] == ["bag"]
    with pytest.raises(PlateletError, match="tie"):
        posterior.predict("flavor")


@pytest.mark.parametrize("cherries", [0, 3])
def test_candy_with_an_unknown_share(cherries):
    def model(n):
        share = pyro.sample("share", dist.Uniform(0.0, 1.0))
        with pyro.plate("candies", n):
            pyro.sample("flavor", dist.Bernoulli(share), infer={"states": ["lime", "cherry"]})

    table = compare(model, {"flavor": ["cherry"] * cherries + ["lime"] * (8 - cherries)}, "flavor").table
    assert table.loc["ml", "cherry"] == approx(cherries / 8, abs=0, rel=1e-14)
    assert table.loc["bayes", "cherry"] == approx((cherries + 1) / 10)


def test_joint_table():
    def fixed():
        cell = pyro.sample("cell", dist.Categorical(torch.tensor([0.04, 0.06, 0.01, 0.89])))
        pyro.sample("cavity", dist.Bernoulli((cell < 2).double()))
        pyro.sample("toothache", dist.Bernoulli((cell % 2 == 0).double()))

    def learned(n):
        table = pyro.sample("table", dist.Dirichlet(torch.ones(4)))
        with pyro.plate("rows", n):
            pyro.sample("cell", dist.Categorical(table))

    assert fit(fixed, {"toothache": 1}).probs("cavity")[1] == approx(0.8)
    assert fit(fixed).predict("cavity", {"toothache": 1}).probs.loc[0, 1] == approx(0.8)
    assert fit(learned, {"cell": [0, 3, 3]}).n_parameters == 3


@pytest.mark.parametrize("method", ["exact", "em", "optimize"])
def test_ml_variance_divides_by_n(method):
    def model(y):
        mu = pyro.sample("mu", dist.Normal(0.0, 10.0))
        sigma = pyro.sample("sigma", dist.HalfCauchy(1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu, sigma), obs=y)

    y = np.array([1.0, 2.0, 4.0, 9.0])
    posterior = fit(model, {"y": y}, estimate="ml", method=method)
    assert (posterior.mean("mu"), posterior.mean("sigma")) == approx((y.mean(), y.std()), rel=1e-5)


def test_hidden_node_saves_parameters():
    causes, symptoms = ["smoking", "diet", "exercise"], ["s1", "s2", "s3"]
    rows = pd.DataFrame({name: ["a", "b", "c"] * 2 for name in causes + symptoms})
    hidden = nx.DiGraph([(c, "disease") for c in causes] + [("disease", s) for s in symptoms])
    direct = nx.DiGraph([(p, s) for i, s in enumerate(symptoms) for p in causes + symptoms[:i]])
    assert fit(bayes_net(hidden, rows, {"disease": 3}), rows, estimate="map", restarts=1).n_parameters == 78
    assert fit(bayes_net(direct, rows), rows).n_parameters == 708


def test_two_hidden_bags(shared):
    rows = shared("data/tables/candy.csv")
    model = bayes_net([("bag", "flavor"), ("bag", "wrapper"), ("bag", "holes")], rows, hidden={"bag": 2})
    first = [[0.6, 0.4], [0.4, 0.6]]  # cherry is flavor 0; red and holes are states 1
    init = {
        "theta_bag": [0.6, 0.4],
        "theta_flavor": first,
        "theta_wrapper": first[::-1],
        "theta_holes": first[::-1],
    }

    def run(**options):
        return fit(model, rows, estimate="ml", weights="count", init=init, **options)

    assert run(max_iter=0).log_likelihood == approx(-2044.2604, abs=1e-4)
    step = run(max_iter=1)
    assert (step.method, step.converged) == ("em", False)
    assert step.log_likelihood == approx(-2021.0262, abs=1e-4)
    assert step.mean("theta_bag")[0] == approx(0.6124, abs=1e-4)
    assert step.mean("theta_flavor")[:, 0] == approx([0.6684, 0.3887], abs=1e-4)
    assert step.mean("theta_wrapper")[:, 1] == approx([0.6483, 0.3817], abs=1e-4)
    assert step.mean("theta_holes")[:, 1] == approx([0.6558, 0.3827], abs=1e-4)
    final = run()
    assert final.converged
    assert final.log_likelihood == approx(-1979.3601, abs=1e-4)


@pytest.mark.parametrize(("name", "components", "expected"), [("faithful", 2, -1130.264), ("iris", 3, -180.185)])
def test_gaussian_mixtures(shared, name, components, expected):
    path = shared(f"data/tables/{name}.csv")
    posterior = fit(gaussian_mixture(path, components), path, estimate="ml")
    assert (posterior.method, posterior.converged) == ("em", True)
    assert posterior.log_likelihood == approx(expected, abs=1e-3)
