"""The fits that the files of this folder hold, and what is asked of them. Only public names are used."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from scipy.sparse import csr_array

from platelet import Network, PlateletError, fit, models


def _wobble(rate):
    """Noise that does not depend on a library's random numbers."""
    return np.array([round(math.sin(rate * (place + 1) ** 2), 4) for place in range(28)])


TABLE = pd.DataFrame({"x": 50 + 4 * _wobble(1.1), "group": ["north", "south", "east", "north"] * 7})
TABLE["y"] = TABLE.x / 2 + 2 * (TABLE.group == "north") + 1.5 * _wobble(2.3)
TABLE["grade"] = np.where(TABLE.y + 2 * _wobble(0.7) > 26, "high", "low")
TABLE["a"], TABLE["b"] = (_wobble(3.1) > 0).astype(int), (_wobble(4.3) > -0.3).astype(int)
TABLE["c"] = TABLE.a * TABLE.b
TABLE["flip"], TABLE["flavor"] = np.where(TABLE.a, "heads", "tails"), np.where(TABLE.b, "lime", "cherry")
TABLE["sigma"], TABLE["visits"] = 3 + _wobble(5.9), np.maximum(np.round(3 * _wobble(6.7)), 0)
TABLE["part"] = np.where(np.arange(28) % 5 == 0, np.nan, TABLE.y)
TABLE.index = [f"patient-{place}" for place in range(28)]
ROWS, FURTHER = TABLE[:24], TABLE[24:]
WORDS = csr_array(np.round(np.abs(np.stack([_wobble(rate) for rate in (1.3, 1.7, 1.9, 2.9)], 1)) * 3))

POINT = {"estimate": "map", "restarts": 1}
FEW = {"chains": 2, "draws": 100, "warmup": 200}


def standardised(x, y):
    level = pyro.sample("level", dist.Normal(y.mean(), 10.0))
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    pyro.deterministic("slope", weight / x.std())
    line = pyro.deterministic("line", level + weight * (x - x.mean()) / x.std())
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(line, 1.0), obs=y)


def robust(x, y):
    level = pyro.sample("level", dist.Normal(25.0, 10.0))
    weight = pyro.sample("weight", dist.Laplace(0.0, 3.0))
    noise = pyro.sample("noise", dist.HalfCauchy(2.0))
    line = level + weight * (x - x.min()) / (x.max() - x.min()) + 0.01 * (x - x.median())
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.StudentT(4.0, line, noise), obs=y)


def grouped(group, y):
    centre = pyro.sample("centre", dist.Normal(25.0, 5.0))
    spread = pyro.sample("spread", dist.LogNormal(0.0, 0.5))
    with pyro.plate("groups", int(group.max()) + 1):
        level = pyro.sample("level", dist.Normal(centre, spread))
    with pyro.plate("rows", len(group)):
        pyro.sample("obs", dist.Normal(level[group], 1.5), obs=y)


def schools(sigma, y):
    centre = pyro.sample("centre", dist.Normal(20.0, 5.0))
    with pyro.plate("schools", len(sigma)):
        effect = pyro.sample("effect", dist.Normal(centre, 3.0))
        pyro.sample("obs", dist.Normal(effect, sigma), obs=y)


def switched(y):
    level = pyro.sample("level", dist.Laplace(25.0, 0.1))
    switch = pyro.sample("switch", dist.Bernoulli(0.5))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(level + switch, 6.0), obs=y)


def branching(y):
    level = pyro.sample("level", dist.Normal(25.0, 2.0))
    is_wide = pyro.sample("is_wide", dist.Bernoulli(0.5))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(level, 2.5 if is_wide else 2.0), obs=y)


def looped(x, y):
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    for place in pyro.plate("rows", len(x)):
        pyro.sample(f"y_{place}", dist.Normal(weight * x[place], 2.0), obs=y[place])


def opaque(x, y):
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    noise = 1.0 if weight > 10 else 2.0
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(weight * x, noise), obs=y)


def inflated(visits):
    rate = pyro.sample("rate", dist.TransformedDistribution(dist.Normal(0.0, 1.0), dist.transforms.ExpTransform()))
    gate = pyro.sample("gate", dist.Beta(2.0, 2.0))
    with pyro.plate("rows", len(visits)):
        pyro.sample("obs", dist.ZeroInflatedPoisson(rate, gate=gate), obs=visits)


def with_params(y):
    level = pyro.param("level", torch.tensor(20.0))
    noise = pyro.param("noise", torch.tensor(1.0), constraint=dist.constraints.positive)
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(level, noise), obs=y)


def closure():
    level = pyro.sample("level", dist.Normal(0.0, 50.0))
    with pyro.plate("rows", len(ROWS)):
        pyro.sample("obs", dist.Normal(level, 1.0), obs=torch.tensor(ROWS.y.to_numpy()))


def quartiles(x, y):
    low, high = x.quantile(0.25), x.quantile(0.75)
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    line = 25 + weight * (x - x.quantile(0.25)) / (high - low) + (x - x.mean()).abs().max() / 10
    pyro.sample("obs", dist.Normal(line, 1.0), obs=y)


def from_first_row(x, y):
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(25 + weight * (x - x[0]), 1.0), obs=y)


def trend(y):
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(weight * torch.arange(len(y)), 10.0), obs=y)


class Wide(dist.Normal):
    def log_prob(self, value):
        return dist.Normal(self.loc, 2 * self.scale).log_prob(value)


def own_class(y):
    level = pyro.sample("level", dist.Normal(25.0, 3.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", Wide(level, 1.0), obs=y)


@dataclass(frozen=True)
class Case:
    """`model` is the user's function; `build` makes a built-in one from the rows instead."""

    columns: str
    target: str | None
    options: dict[str, Any] = field(default_factory=dict)
    model: Callable | None = None
    build: Callable | None = None
    count: int = len(ROWS)
    make: Callable = fit

    @property
    def rows(self):
        return self._of(ROWS[: self.count], slice(self.count))

    @property
    def further(self):
        return self._of(FURTHER, slice(len(ROWS), None))

    def _of(self, table, places):
        if self.columns == "words grade":
            return {"words": WORDS[places], "grade": table.grade.to_numpy()}
        return table[self.columns.split()] if self.columns else None

    def fit(self):
        return self.make(self.model or self.build(self.rows), self.rows, **self.options)


def _partitioned(model, rows, **options):
    import dask.dataframe as dd

    return fit(model, dd.from_pandas(rows.reset_index(drop=True), npartitions=2), **options)


def _updated(model, rows, **options):
    return fit(model, rows[:-2], **options).update(rows[-2:])


def _naive_bayes(rows):
    return models.naive_bayes(rows, "grade", prior=3)


def _classes(rows):
    return models.latent_classes(rows, 2)


def _regression(rows):
    return models.linear_regression(rows, "y")


def _informed_net(rows):
    expert = Network({"grade": ["low", "high"]}, {}, {"grade": [0.9, 0.1]})
    return models.bayes_net(expert, rows, prior=(expert, 10))


def _hidden_net(rows):
    return models.bayes_net([("cause", "grade"), ("cause", "group")], rows, hidden={"cause": 2})


MIXED, NET = "x group y grade", nx.DiGraph([("group", "y"), ("x", "y")])
CASES = {
    # Every builder
    "bayes_net": Case("x group y", "y", build=lambda rows: models.bayes_net(NET, rows)),
    "bayes_net_hidden": Case("group grade", "grade", POINT, build=_hidden_net),
    "bayes_net_informed": Case("grade", "grade", build=_informed_net),
    "boltzmann": Case("a b c", "a", POINT, build=models.boltzmann),
    "candy_bag": Case("flavor", "flavor", build=lambda _: models.candy()),
    "coin_prior": Case("flip", "flip", build=lambda _: models.coin(3, 7)),
    "conjunction": Case("a b c", "c", build=lambda rows: models.conjunction(rows, "c"), count=3),
    "gaussian_mixture": Case("x y", "cluster", POINT, build=lambda rows: models.gaussian_mixture(rows, 2)),
    "hierarchical_regression": Case(
        "x group y", "y", FEW, build=lambda rows: models.hierarchical_regression(rows, "y", "group")
    ),
    "hmm": Case("y grade", "state", POINT, build=lambda rows: models.hmm(rows, 2)),
    "hmm_sequences": Case("y group", "y", POINT, build=lambda rows: models.hmm(rows, 2, sequence="group")),
    "latent_classes": Case(MIXED, "grade", POINT, build=_classes),
    "linear_regression": Case(MIXED, "y", build=_regression),
    "logistic_regression": Case(MIXED, "grade", POINT, build=lambda rows: models.logistic_regression(rows, "grade")),
    "naive_bayes": Case(MIXED, "grade", build=_naive_bayes),
    "naive_bayes_sparse": Case("words grade", "grade", build=_naive_bayes),
    "polynomial_regression": Case("x y", "y", build=lambda rows: models.polynomial_regression(rows, "y", degree=2)),
    "probabilistic_pca": Case("x y sigma", "scores", POINT, build=lambda rows: models.probabilistic_pca(rows, 1)),
    # Every engine
    "exact_ml": Case(MIXED, "grade", {"estimate": "ml"}, build=_naive_bayes),
    "em_gaps": Case("part grade", "grade", POINT | {"method": "em"}, build=_classes),
    "optimize": Case("x y", "y", POINT, robust),
    "svi": Case("x y", "y", {"method": "svi", "chains": 1, "draws": 200}, standardised),
    "cavi": Case("group grade", "grade", {"method": "cavi", "chains": 1, "draws": 200}, build=_classes),
    "nuts": Case("x y", "y", FEW | {"method": "nuts"}, robust),
    "gibbs": Case("group grade", "grade", FEW | {"method": "gibbs"}, build=_classes),
    "locals": Case("group y", "y", {"estimate": "ml"}, grouped),
    "partitioned": Case(MIXED, "grade", build=_naive_bayes, make=_partitioned),
    "partitioned_em": Case("y grade", "grade", POINT, build=_classes, make=_partitioned),
    "updated": Case(MIXED, "y", build=_regression, make=_updated),
    "reweighted": Case("x y", "y", FEW, robust, make=_updated),
    "weighted": Case("x y", "y", {"weights": np.arange(len(ROWS)) % 3}, standardised),
    # Users' models
    "summaries": Case("x y", "y", {}, standardised),
    "groups": Case("group y", "y", FEW, grouped),
    "row_effects": Case("sigma y", "y", {}, schools, count=6),
    "summed_out": Case("y", "y", FEW, switched),
    "branches": Case("y", "y", {}, branching),
    "loop": Case("x y", "weight", {}, looped, count=5),
    "opaque": Case("x y", "y", POINT, opaque),
    "nested_distributions": Case("visits", "visits", POINT, inflated),
    "params": Case("y", "y", {"estimate": "ml"}, with_params),
    "closure": Case("", "obs", {}, closure),
    "quartiles": Case("x y", "y", {}, quartiles),
    "own_class": Case("y", "y", POINT, own_class),
    # Their writer predicted wrongly, so only the rest of what it said is recorded.
    "first_row": Case("x y", None, {}, from_first_row),
    "trend": Case("y", None, {}, trend),
}


def answers(posterior, case, sites):
    """What a user can ask of a fit, as plain values. A question that is refused is left out."""
    facts = "n_rows has_rows method estimate exact converged log_evidence evidence_kind log_likelihood n_parameters"
    questions = {name: lambda name=name: getattr(posterior, name) for name in facts.split()}
    questions["notes"] = lambda: list(posterior.notes)
    if case.target:
        questions["prediction"] = lambda: _predicted(posterior, case)
    if case.target and case.model is not looped:  # for a loop the writer gave one number for all the rows
        questions["log_prob"] = lambda: posterior.log_prob(case.further).tolist()
    questions["moments"] = lambda: _moments(posterior, sites)
    questions["labels"] = lambda: list(posterior.summary().index)
    if posterior.method == "exact" and case.columns and case.target:
        questions["updated"] = lambda: _moments(posterior.update(case.further), sites)
    found = {}
    for name, ask in questions.items():
        try:
            found[name] = ask()
        except PlateletError:
            continue
    return found


def _predicted(posterior, case):
    given = case.further
    if given is not None:
        given = {name: given[name] for name in given if name != case.target} or None
    prediction = posterior.predict(case.target, given)
    values = {"mean": prediction.mean.tolist(), "sd": prediction.sd.tolist()}
    return values | {"states": prediction.states and list(prediction.states), "error": prediction.error}


def _moments(posterior, sites):
    held = [site for site in sites if posterior.holds(site)]
    return {site: {"mean": posterior.mean(site).tolist(), "sd": posterior.sd(site).tolist()} for site in held}
