"""One model of each conjugate shape, with twelve rows for it."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from platelet import models
from tests.engines.test_closed_forms import (
    binomial,
    exponential,
    fair_or_biased,
    known_noise,
    multinomial,
    normal_wishart,
    poisson,
    unknown_noise,
    unknown_variance,
)

RNG = np.random.default_rng(4)
N = 12
X = RNG.normal(size=(N, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=N) / 2
FLIPS = np.array([1, 0, 1, 1, 1, 0, 1, 1, 0, 1, 1, 1])
GROUPS = np.array(list("abcabccbaabc"))
TABLE = pd.DataFrame(
    {
        "kind": list("pqpqpqqppqpq"),
        "colour": ["red", "blue", "blue", "red", "red", None, "green", "blue", "red", "green", "red", None],
        "size": np.where(np.arange(N) == 7, np.nan, X[:, 0]),
        "mass": Y,
    }
)


def by_group(group, y):
    with pyro.plate("groups", 3):
        level = pyro.sample("level", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(group)):
        pyro.sample("obs", dist.Normal(level[group], 1.0), obs=y)


def which_slope(x, y):
    which = pyro.sample("which", dist.Categorical(torch.tensor([0.6, 0.4])))
    tau = pyro.sample("tau", dist.Gamma(3.0, 2.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 2 / tau.sqrt()))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(slope * x[:, which], 1 / tau.sqrt()), obs=y)


def bag_and_wait(n):
    bag = pyro.sample("bag", dist.Categorical(torch.tensor([0.5, 0.3, 0.2])))
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", n):
        pyro.sample("flip", dist.Bernoulli(torch.tensor([0.2, 0.5, 0.9])[bag]))
        pyro.sample("wait", dist.Exponential(rate))


def chosen_inputs(x, y):
    with pyro.plate("inputs", 2):
        used = pyro.sample("used", dist.Bernoulli(0.4))
        weight = pyro.sample("weight", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(x @ (used * weight), 1.0), obs=y)


def hidden_in_each_row(n):
    with pyro.plate("sensors", 2):
        sound = pyro.sample("sound", dist.Bernoulli(0.6))
    with pyro.plate("rows", n):
        which = pyro.sample("which", dist.Categorical(torch.tensor([0.3, 0.7])))
        pyro.sample("flip", dist.Bernoulli(0.5 + 0.3 * sound[which]))


def calibrated(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 3.0))
    pyro.sample("reference", dist.Normal(mean, 0.5), obs=torch.tensor(2.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mean, 1.0), obs=y)


CLUSTERED = pd.DataFrame({"u": X[:, 0], "v": Y})
EDGES = [("kind", "colour"), ("kind", "mass"), ("size", "mass")]
CASES = {
    "coin": (models.coin(), {"flip": np.array(["tails", "heads"])[FLIPS]}),
    "candy": (models.candy(), {"flavor": np.array(["cherry", "lime"])[FLIPS]}),
    "naive_bayes": (models.naive_bayes(TABLE, "kind"), TABLE),
    "bayes_net": (models.bayes_net(EDGES, TABLE), TABLE.assign(size=X[:, 0])),
    "binomial": (binomial, {"tries": 4 + np.arange(N), "hits": np.arange(N) // 2 + FLIPS}),
    "multinomial": (multinomial, {"words": RNG.multinomial(4, [0.3, 0.3, 0.4], N)}),
    "poisson": (poisson, {"exposure": RNG.uniform(1, 2, N), "counts": RNG.poisson(3, N)}),
    "exponential": (exponential, {"wait": RNG.exponential(size=N)}),
    "unknown_variance": (unknown_variance, {"y": Y}),
    "known_noise": (known_noise, {"x": X, "y": Y}),
    "unknown_noise": (unknown_noise, {"x": X, "y": Y}),
    "normal_wishart": (normal_wishart, {"x": X}),
    "by_group": (by_group, {"group": GROUPS, "y": Y}),
    "fair_or_biased": (fair_or_biased, {"flip": FLIPS}),
    "chosen_inputs": (chosen_inputs, {"x": X, "y": Y}),
    "hidden_in_each_row": (hidden_in_each_row, {"flip": FLIPS}),
    "calibrated": (calibrated, {"y": Y}),
    "known_clusters": (
        models.gaussian_mixture(CLUSTERED, 2),
        CLUSTERED.to_dict("list") | {"cluster": np.arange(N) % 2},
    ),
    "which_slope": (which_slope, {"x": X, "y": Y}),
    "bag_and_wait": (bag_and_wait, {"flip": FLIPS, "wait": RNG.exponential(size=N)}),
}


def part(data, start, stop):
    if isinstance(data, pd.DataFrame):
        return data.iloc[start:stop, ::-1] if start else data.iloc[:stop]
    return {key: data[key][start:stop] for key in (reversed(data) if start else data)}


def assert_same_fit(found, expected, rows, tolerance=1e-9):
    """In the parameters, the evidence or likelihood, and the predictive density of some rows."""
    for name, site in expected.program.sites.items():
        if site.role == "parameter":
            np.testing.assert_allclose(found.mean(name), expected.mean(name), tolerance, tolerance)
            np.testing.assert_allclose(found.sd(name), expected.sd(name), tolerance, tolerance**0.75)
    for total in ("log_evidence", "log_likelihood"):
        assert (getattr(found, total) is None) == (getattr(expected, total) is None)
        np.testing.assert_allclose(getattr(found, total) or 0, getattr(expected, total) or 0, tolerance, tolerance)
    np.testing.assert_allclose(found.log_prob(rows), expected.log_prob(rows), tolerance, tolerance)
    assert (found.n_rows, found.exact, found.notes) == (expected.n_rows, expected.exact, expected.notes)
