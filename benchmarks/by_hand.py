"""The learning benchmarks' models as a user might write them, with other priors and indexing than the builders'."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import networkx as nx
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex

from platelet.distributions import MarkovChain


def network(graph: Any, states: Mapping[str, Sequence[Any]]) -> Callable[[int], None]:
    parents = {node: sorted(graph.predecessors(node)) for node in nx.topological_sort(graph)}

    def model(n: int) -> None:
        tables = {}
        for node, causes in parents.items():
            flat = dist.Dirichlet(torch.ones([len(states[name]) for name in (*causes, node)]))
            tables[node] = pyro.sample(f"theta_{node}", flat.to_event(len(causes)))
        with pyro.plate("patients", n):
            row: dict[str, torch.Tensor] = {}
            for node, causes in parents.items():
                probs = Vindex(tables[node])[(*(row[cause] for cause in causes), slice(None))]
                row[node] = pyro.sample(node, dist.Categorical(probs))

    return model


def mixture(components: int, size: int) -> Callable[[torch.Tensor], None]:
    def model(x: torch.Tensor) -> None:
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(components)))
        with pyro.plate("components", components):
            means = pyro.sample("means", dist.Normal(torch.zeros(size), 10.0).to_event(1))
            precisions = pyro.sample("precisions", dist.Wishart(torch.tensor(size + 1.0), torch.eye(size)))
        with pyro.plate("points", len(x)):
            z = pyro.sample("z", dist.Categorical(weights))
            pyro.sample("point", dist.MultivariateNormal(means[z], precision_matrix=precisions[z]), obs=x)

    return model


def gaussian_classifier(columns: Sequence[str], classes: int) -> Callable[[int], None]:
    def model(n: int) -> None:
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(classes)))
        loc = pyro.sample("loc", dist.Normal(0.0, 10.0).expand([classes, len(columns)]).to_event(2))
        scale = pyro.sample("scale", dist.HalfNormal(5.0).expand([classes, len(columns)]).to_event(2))
        with pyro.plate("data", n):
            label = pyro.sample("label", dist.Categorical(shares))
            for j, column in enumerate(columns):
                pyro.sample(column, dist.Normal(loc[label, j], scale[label, j]))

    return model


def table_classifier(columns: Sequence[str], classes: int, states: int) -> Callable[[int], None]:
    def model(n: int) -> None:
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(classes)))
        theta = pyro.sample("theta", dist.Dirichlet(torch.ones(len(columns), classes, states)).to_event(2))
        with pyro.plate("data", n):
            label = pyro.sample("label", dist.Categorical(shares))
            for j, column in enumerate(columns):
                pyro.sample(column, dist.Categorical(theta[j][label]))

    return model


def hmm(states: int) -> Callable[[torch.Tensor], None]:
    def model(y: torch.Tensor) -> None:
        initial = pyro.sample("initial", dist.Dirichlet(torch.ones(states)))
        transition = pyro.sample("transition", dist.Dirichlet(torch.ones(states, states)).to_event(1))
        mu = pyro.sample("mu_y", dist.Normal(torch.zeros(states), 10.0).to_event(1))
        tau = pyro.sample("tau_y", dist.Gamma(torch.ones(states), 1.0).to_event(1))
        z = pyro.sample("z", MarkovChain(initial, transition, len(y)))
        with pyro.plate("time", len(y)):
            pyro.sample("obs", dist.Normal(mu[z], tau[z].rsqrt()), obs=y)

    return model
