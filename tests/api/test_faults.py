"""Inputs on which other tools go wrong."""

import math

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import stats

from platelet import PlateletError, explain, fit
from platelet.models import bayes_net, candy, coin, gaussian_mixture, naive_bayes

NAN = math.nan


def normal_mean(y):
    mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mu, 1.0), obs=y)


def test_zero_stays_zero():
    assert fit(candy(), {"flavor": ["lime"] * 150 + ["cherry"]}).probs("bag")["h5"] == 0


def test_tiny_prior_and_an_exact_copy():
    def model():
        d = pyro.sample("d", dist.Bernoulli(1e-9))
        pyro.sample("s", dist.Bernoulli(d))

    assert fit(model, {"s": 1}).probs("d")[1] == 1


def test_prediction_is_no_echo_of_obs():
    posterior = fit(normal_mean, {"y": [1, 2, 3]})
    new = posterior.predict("y")
    assert (posterior.mean("mu"), posterior.sd("mu") ** 2) == approx((1.5, 0.25))
    assert (new.mean.item(), new.sd.item() ** 2, new.exact) == approx((1.5, 1.25, True))


@pytest.mark.parametrize("method", ["exact", "em", "optimize", "svi", "mcmc"])
def test_observations_never_broadcast(method):
    def twenty():
        theta = pyro.sample("theta", dist.Beta(2.0, 2.0))
        with pyro.plate("flips", 20):
            pyro.sample("flip", dist.Bernoulli(theta))

    estimate = "map" if method in ("em", "optimize") else "bayes"
    with pytest.raises(PlateletError, match=r"'obs'.*\(3,\).*\(3, 1\).*Drop the last axis"):
        fit(normal_mean, {"y": np.ones((3, 1))}, method=method, estimate=estimate)
    for one in (1, [1]):
        with pytest.raises(PlateletError, match=r"'flip'.*\(20,\)"):
            fit(twenty, {"flip": one}, method=method, estimate=estimate)


def test_unknown_key_suggests_the_nearest():
    with pytest.raises(PlateletError, match="Did you mean 'y'"):
        fit(normal_mean, {"yy": [1, 2, 3]})


@pytest.mark.parametrize("method", ["exact", "optimize"])
def test_missing_leaf(method):
    posterior = fit(normal_mean, {"y": [1, NAN, 3]}, estimate="ml", method=method)
    assert posterior.converged
    assert posterior.mean("mu") == approx(2)
    assert fit(normal_mean, {"y": [1, NAN, 3]}).exact


def test_one_row_and_none():
    assert fit(normal_mean, {"y": [2.0]}).mean("mu") == approx(1)
    for nothing in ({"y": []}, None):
        prior = fit(normal_mean, nothing)
        assert (prior.mean("mu"), prior.sd("mu"), prior.log_evidence) == approx((0, 1, 0))
        assert prior.predict("y").sd == approx(2**0.5)
    assert fit(coin(2, 3), {"flip": []}).predict("flip").probs["heads"].item() == approx(0.4)
    assert fit(coin(2, 3), {"flip": ["heads"]}).predict("flip").probs["heads"].item() == approx(0.5)


def test_mcmc_draws_discrete_sites_back():
    def model():
        mu = pyro.sample("mu", dist.Normal(0.0, 0.01))
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(mu + 10 * z, 1.0))

    posterior = fit(model, {"y": 10.0}, method="mcmc")
    assert posterior.probs("z")[1] == approx(1)
    assert posterior.draws("z").shape == posterior.draws("mu").shape
    assert posterior.draws("z").all()


def test_joint_is_averaged_before_it_is_normalised():
    def model(n):
        h = pyro.sample("h", dist.Bernoulli(0.5))
        with pyro.plate("rows", n):
            pyro.sample("c", dist.Bernoulli(0.1 + 0.8 * h))
            pyro.sample("v", dist.Bernoulli(0.1 + 0.8 * h))

    assert fit(model).predict("c", {"v": 1}).probs[1].tolist() == approx([0.82])
    assert fit(model).predict("c", {"v": [1, 1, 0]}).probs[1].tolist() == approx([0.82, 0.82, 0.18])


def two_clusters(count=60):
    rng = np.random.default_rng(0)
    return {"x": np.repeat([-3.0, 3.0], count // 2) + rng.normal(size=count) / 2}


@pytest.mark.parametrize("estimate", ["map", "bayes"])
def test_clusters_of_new_rows_are_inferred_afresh(estimate):
    data = two_clusters()
    posterior = fit(gaussian_mixture(data, 2), data, estimate=estimate)
    old = posterior.probs("cluster").to_numpy().argmax(1)
    new = posterior.predict("cluster", {"x": data["x"][::-1]}).probs.to_numpy().argmax(1)
    assert (new == old[::-1]).all()
    assert (new != old).all()


def test_new_group_has_the_populations_spread():
    def model(group, y):
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
        with pyro.plate("groups", 2):
            effect = pyro.sample("effect", dist.Normal(mu, 3.0))
        with pyro.plate("rows", len(group)):
            pyro.sample("obs", dist.Normal(effect[group], 0.5), obs=y)

    posterior = fit(model, {"group": ["a", "a", "b", "b"], "y": [5.0, 5.0, -3.0, -3.0]})
    variance = 1 / (1 + 2 / 9.125)  # of mu, from two group means that each have variance 9 + 0.25 / 2
    predicted = posterior.predict("y", {"group": ["new", "a"]})
    assert predicted.mean[0] == approx(variance * 2 / 9.125, abs=4 * predicted.error)
    assert predicted.sd[0] == approx(math.sqrt(variance + 9.25), rel=4 / math.sqrt(2 * 20_000))
    assert predicted.mean[1] == approx(posterior.mean("effect")[0])
    assert "'new'" in predicted.notes[0]
    assert posterior.predict("effect").sd == approx([math.sqrt(variance + 9)])


def test_missing_child_cells_still_count_for_the_parent():
    rows = pd.DataFrame([(0, 0)] * 3 + [(0, 1), (1, 0), (1, 1)] + [(1, NAN)] * 4, columns=["A", "B"])
    posterior = fit(bayes_net([("A", "B")], rows), rows, estimate="ml")
    assert posterior.exact
    assert posterior.mean("theta_A")[1] == approx(0.6)
    assert posterior.mean("theta_B")[:, 1] == approx([0.25, 0.5])


@pytest.mark.parametrize("method", ["em", "optimize"])
def test_hidden_node_escapes_the_symmetric_point(method):
    rows = pd.DataFrame([(0, 0, 0)] * 7 + [(1, 1, 1)] * 3, columns=list("XYZ"))
    model = bayes_net([("H", child) for child in "XYZ"], rows, hidden={"H": 2})
    posterior = fit(model, rows, estimate="ml", method=method)
    assert sorted(posterior.mean("theta_H")) == approx([0.3, 0.7], abs=1e-5)
    assert posterior.log_likelihood == approx(-6.1086, abs=1e-4)


def by_index(x):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    means = pyro.sample("means", dist.Normal(torch.zeros(2), 5.0).to_event(1))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(means[z], 0.5), obs=x)


def by_where(x):
    share = pyro.sample("share", dist.Beta(1.0, 1.0))
    left, right = (pyro.sample(name, dist.Normal(0.0, 5.0)) for name in ("left", "right"))
    pyro.deterministic("means", torch.stack([left, right]))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Bernoulli(share))
        pyro.sample("obs", dist.Normal(torch.where(z == 1, right, left), 0.5), obs=x)


@pytest.mark.parametrize("model", [by_index, by_where, gaussian_mixture(two_clusters(), 2)])
def test_labels_do_not_switch(model):
    data = two_clusters()
    posterior = fit(model, data, method="mcmc", chains=6)
    assert posterior.converged
    assert sorted(posterior.mean("means").ravel()) == approx(data["x"].reshape(2, -1).mean(1), abs=0.02)
    assert (posterior.sd("means") < 0.2).all()


def test_unbounded_modes_name_their_site():
    def sparse(n):
        shares = pyro.sample("shares", dist.Dirichlet(torch.full((3,), 0.5)))
        with pyro.plate("rows", n):
            pyro.sample("x", dist.Categorical(shares))

    for method in ("exact", "em", "optimize"):
        with pytest.raises(PlateletError, match=r"(?=.*unbounded)(?=.*'shares')"):
            fit(sparse, {"x": [0, 0, 1]}, estimate="map", method=method)
    data = {"x": [0.0, 1.0, 2.0, 3.0, 50.0]}
    with pytest.raises(PlateletError, match=r"unbounded.*'precisions'"):
        fit(gaussian_mixture(data, 2), data, estimate="ml")


def test_python_branch():
    def model():
        a = pyro.sample("a", dist.Bernoulli(0.3))
        pyro.sample("c", dist.Bernoulli(0.9 if a else 0.1))

    assert explain(model).sites.loc["c", "parents"] == "a"
    assert fit(model).probs("c")[1] == approx(0.34)
    assert fit(model, {"c": 1}).probs("a")[1] == approx(0.27 / 0.34)


ROWS = pd.DataFrame({"u": [0, 0, 1, 1], "v": [0, 1, 1, 1], "label": [0, 0, 1, 1]})


def test_naive_bayes_with_gaps_and_unseen_labels():
    posterior = fit(naive_bayes(ROWS, "label"), ROWS, estimate="map")
    assert posterior.predict("label", {"u": [None], "v": [1]}).probs.iloc[0].tolist() == approx([0.4, 0.6])
    with pytest.raises(PlateletError, match="7"):
        posterior.predict("label", {"u": 7, "v": 1})
    assert posterior.predict("label", {"u": 7, "v": 1}, unknown="missing").probs.iloc[0].tolist() == approx([0.4, 0.6])


def test_zero_counts_under_ml():
    posterior = fit(naive_bayes(ROWS, "label"), ROWS, estimate="ml")
    assert posterior.predict("label", {"u": 0, "v": 1}).probs.iloc[0].tolist() == [1, 0]
    with pytest.raises(PlateletError, match="0/0"):
        posterior.predict("label", {"u": 1, "v": 0})
    batch = posterior.predict("label", {"u": [1, 0], "v": [0, 1]})
    assert batch.probs.isna().all(axis=1).tolist() == [True, False]
    assert batch.notes[0].startswith("1 of 2")


def test_a_second_fit_leaves_the_first_alone():
    flips = np.array([1, 1, 1, 0])
    first = fit(coin(), {"flip": flips})
    flips[:] = 0
    fit(coin(), {"flip": flips})
    assert first.mean("theta") == approx(5 / 8)
    assert first.log_evidence == approx(math.log(2 * 3 * 4 * 2 / (4 * 5 * 6 * 7)))


def test_editing_a_frame_leaves_its_fit_alone():
    rows = pd.DataFrame({"y": [1.0, 2.0, 3.0]})
    posterior = fit(normal_mean, rows)
    rows.loc[0, "y"] = 100.0
    assert posterior.mean("obs").tolist() == [1, 2, 3]
    assert posterior.log_evidence == approx(stats.multivariate_normal(np.zeros(3), np.eye(3) + 1).logpdf([1, 2, 3]))
