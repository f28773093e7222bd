"""One model of each conjugate shape, with twelve rows for it."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from platelet import models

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


def binomial(tries, hits):
    p = pyro.sample("p", dist.Beta(2.0, 3.0))
    with pyro.plate("rows", len(tries)):
        pyro.sample("obs", dist.Binomial(tries, p), obs=hits)


def multinomial(words):
    p = pyro.sample("p", dist.Dirichlet(torch.tensor([1.0, 2.0, 3.0])))
    with pyro.plate("rows", len(words)):
        pyro.sample("obs", dist.Multinomial(4, p), obs=words)


def poisson(exposure, counts):
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", len(exposure)):
        pyro.sample("obs", dist.Poisson(rate * exposure), obs=counts)


def exponential(n):
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", n):
        pyro.sample("wait", dist.Exponential(rate))


def unknown_variance(n):
    variance = pyro.sample("variance", dist.InverseGamma(3.0, 2.0))
    with pyro.plate("rows", n):
        pyro.sample("y", dist.Normal(1.0, variance.sqrt()))


def known_noise(x, y):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 2.0).to_event(1))
    b = pyro.sample("b", dist.Normal(1.0, 3.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(x @ w + b, 0.5), obs=y)


def unknown_noise(x, y):
    tau = pyro.sample("tau", dist.Gamma(3.0, 2.0))
    w = pyro.sample("w", dist.MultivariateNormal(torch.zeros(2), 4 * torch.eye(2) / tau))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal((x * w).sum(-1), 1 / tau.sqrt()), obs=y)


def normal_wishart(x):
    precision = pyro.sample("precision", dist.Wishart(torch.tensor(5.0), torch.eye(2) / 3))
    mean = pyro.sample("mean", dist.MultivariateNormal(torch.ones(2), precision_matrix=2 * precision))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.MultivariateNormal(mean, precision_matrix=precision), obs=x)


def by_group(group, y):
    with pyro.plate("groups", 3):
        level = pyro.sample("level", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(group)):
        pyro.sample("obs", dist.Normal(level[group], 1.0), obs=y)


def fair_or_biased(n):
    fair = pyro.sample("fair", dist.Bernoulli(0.7))
    p = pyro.sample("p", dist.Beta(2.0, 2.0))
    with pyro.plate("rows", n):
        pyro.sample("flip", dist.Bernoulli(torch.where(fair == 1, 0.5, p)))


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
