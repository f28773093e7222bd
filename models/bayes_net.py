"""A Bayesian network with unknown tables.

    ∏ⱼ P(θⱼ) ∏ₙ ∏ⱼ P(xₙⱼ | parentsₙⱼ, θⱼ)

A discrete node has a table with a row for each state of its parents. A continuous node is a linear regression on
its continuous parents, with coefficients of its own for each state of its discrete ones. A discrete node with
continuous parents is a softmax regression in the same way, with its first state as the baseline.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.data import Table
from platelet.data.spelling import loose_name
from platelet.errors import LimitError, ModelError, did_you_mean, listing
from platelet.models.columns import (
    Feature,
    Namer,
    avoiding,
    describe,
    find_column,
    labels_of,
    positive,
    read_table,
    taking,
)
from platelet.models.priors import SHAPE, NormalGamma, Pilot, Priors, mixture_prior, regression_prior
from platelet.models.weight_scales import LEAST_SD, softmax_sd
from platelet.models.weighting import scaled_to_data

if TYPE_CHECKING:
    import networkx as nx

MOST_CELLS = 2**24
NETWORK_WEIGHT = 10  # the rows that a prior network is worth, unless told
_FAINT = 1e-6  # stands in for a zero in a prior network, which a Dirichlet cannot hold
Conditional = Callable[[Mapping[str, Tensor]], dist.Distribution]  # a node's distribution given its parents' values


@scaled_to_data
def bayes_net(
    graph: Any,
    data: Any,
    hidden: Mapping[str, int | Sequence[Any]] | None = None,
    prior: Any = 2,
    types: Mapping[str, str] | None = None,
) -> Callable[[int], None]:
    """`graph` is a networkx.DiGraph, its edges or a Network. `hidden` gives the states, or their number, of nodes with
    no column. A Network also says which columns of numbers are continuous, and which go into its states or bins.

    `prior` is a Dirichlet concentration for every cell, "k2" for 1, ("bdeu", equivalent sample size), a Network, or
    (a Network, equivalent sample size). A Network supplies the states, and its nodes need no column.
    """
    parents, table = _parents(graph, hidden or {}), read_table(data)
    prior = (prior, NETWORK_WEIGHT) if _is_network(prior) else prior
    unseen = {
        str(name): Feature(
            str(name),
            "categorical",
            "hidden",
            states=tuple(range(states) if isinstance(states, int) else states),
        )
        for name, states in (hidden or {}).items()
    }
    if isinstance(prior, tuple | list) and prior and _is_network(prior[0]):
        features, found = _features_of(prior[0], parents, table, unseen), {}
    else:
        seen = [name for name in parents if name not in unseen]
        found = describe(table, types, only=seen)
        kept = _kinds_kept(graph, table, found, types or {}) if _is_network(graph) else {}
        features = found | kept | unseen
        found = {name: feature for name, feature in found.items() if name not in kept}
    if ignored := [name for name in parents if name not in features]:
        raise ModelError(f"types= ignores {listing(ignored)}, but the graph has them. Remove them from the graph.")
    families = {name: _family(features[name], [features[parent] for parent in parents[name]]) for name in parents}
    tabled = {name: family for name, family in families.items() if all(member.states for member in family)}
    continuous = {name: family for name, family in families.items() if not family[-1].states}
    concentrations = {name: _concentration(prior, family) for name, family in tabled.items()}
    sds = {name: _softmax_sd(table, families[name], unseen) for name in families.keys() - {*tabled, *continuous}}
    priors = _regression_priors(table, continuous, unseen) if continuous else {}
    own, slopes = avoiding(features), _slope_sites(families)

    def model(n: int) -> None:
        conditionals = {}
        for name, (*causes, node) in families.items():
            if name in tabled:
                conditionals[name] = _sample_table(node, causes, concentrations[name], own)
            elif node.states:
                conditionals[name] = _sample_softmax(node, causes, sds[name], own, slopes[name])
            else:
                conditionals[name] = _sample_regression(node, causes, priors[name], own, slopes[name])
        with pyro.plate("rows", n):
            values: dict[str, Tensor] = {}
            for name, given in conditionals.items():
                values[name] = pyro.sample(name, given(values), infer={"states": features[name].states or None})

    # Later rows may show a hidden node, but a column that was there and was called hidden stays unread.
    nodes = [name for name in features if not (name in unseen and table.find(name))]
    return taking(model, table, dict.fromkeys(nodes) | labels_of(found.values()), features=features, priors=priors)


def _slope_sites(families: Mapping[str, list[Feature]]) -> dict[str, dict[str, str]]:
    """By node and continuous parent. Brackets part the two names where another pair would join to the same text."""
    inputs = {name: [cause.name for cause in family[:-1] if not cause.states] for name, family in families.items()}
    uses = Counter(f"{y}_{x}" for y, own in inputs.items() for x in own)
    return {
        y: {x: f"beta_{y}_{x}" if uses[f"{y}_{x}"] == 1 else f"beta_({y})_({x})" for x in own}
        for y, own in inputs.items()
    }


def _sample_table(node: Feature, causes: list[Feature], concentration: np.ndarray, own: Namer) -> Conditional:
    rows = dist.Dirichlet(torch.tensor(concentration)).to_event(len(causes))
    theta = pyro.sample(own(f"theta_{node.name}"), rows, infer={"axes": [f.states for f in (*causes, node)]})
    return lambda values: dist.Categorical(theta[tuple(values[cause.name] for cause in causes)])


def _sample_regression(
    node: Feature, causes: list[Feature], belief: NormalGamma, own: Namer, slopes: Mapping[str, str]
) -> Conditional:
    switches, inputs = [c for c in causes if c.states], [c for c in causes if not c.states]
    shape, axes = [len(switch.states) for switch in switches], [switch.states for switch in switches]

    def parameter(name: str, distribution: dist.Distribution) -> Tensor:
        whole = distribution.expand(shape).to_event(len(shape))
        return pyro.sample(own(name), whole, infer={"axes": axes})

    tau = parameter(f"tau_{node.name}", dist.Gamma(SHAPE, torch.tensor(belief.rate)))
    spread = (torch.tensor(belief.worth) * tau) ** -0.5
    mu = parameter(f"mu_{node.name}", dist.Normal(node.centre, spread))  # the mean at the inputs' centres
    betas = [parameter(slopes[x.name], dist.Normal(0.0, spread / x.variance**0.5)) for x in inputs]

    def given(values: Mapping[str, Tensor]) -> dist.Distribution:
        case = tuple(values[switch.name] for switch in switches)
        effects = [beta[case] * (values[x.name] - x.centre) for beta, x in zip(betas, inputs, strict=True)]
        return dist.Normal(sum(effects, mu[case]), tau[case] ** -0.5)

    return given


def _sample_softmax(
    node: Feature, causes: list[Feature], sd: float, own: Namer, slopes: Mapping[str, str]
) -> Conditional:
    switches, inputs = [c for c in causes if c.states], [c for c in causes if not c.states]
    axes = [*(switch.states for switch in switches), node.states[1:]]

    def parameter(name: str, spread: float) -> Tensor:
        whole = dist.Normal(torch.zeros([*map(len, axes)]), spread).to_event(len(axes))
        rivals = pyro.sample(own(name), whole, infer={"axes": axes})
        return torch.cat([torch.zeros(*map(len, axes[:-1]), 1), rivals], -1)

    alpha = parameter(f"alpha_{node.name}", sd)  # the log odds against the first state, at the inputs' centres
    betas = [parameter(slopes[x.name], sd / x.variance**0.5) for x in inputs]

    def given(values: Mapping[str, Tensor]) -> dist.Distribution:
        case = tuple(values[switch.name] for switch in switches)
        effects = [beta[case] * (values[x.name] - x.centre)[..., None] for beta, x in zip(betas, inputs, strict=True)]
        return dist.Categorical(logits=sum(effects, alpha[case]))

    return given


def _softmax_sd(table: Table, family: list[Feature], hidden: Collection[str]) -> float:
    *causes, node = family
    if node.name in hidden:
        return LEAST_SD
    switches, inputs = [c for c in causes if c.states and c.name not in hidden], [c for c in causes if not c.states]
    return softmax_sd(Pilot.of(table, node), node, inputs, switches)


def _regression_priors(table: Table, families: Mapping[str, list[Feature]], hidden: Collection[str]) -> Priors:
    priors, pilot = {}, Pilot.of(table, next(iter(families.values()))[-1])
    for name, (*causes, node) in families.items():
        switches, inputs = [c for c in causes if c.states], [c for c in causes if not c.states]
        x = np.stack([np.ones(len(pilot.places)), *map(pilot.standardised, inputs)], 1)
        if any(switch.name in hidden for switch in switches):
            priors[name] = mixture_prior(pilot, node, math.prod(len(s.states) for s in switches), x.shape[1], x=x)
        else:
            priors[name] = regression_prior(pilot, node, x, switches)
    return priors


def _is_network(candidate: Any) -> bool:
    return all(hasattr(type(candidate), name) for name in ("query", "states", "parents"))


def _concentration(prior: Any, family: list[Feature]) -> np.ndarray:
    shape = [len(feature.states) for feature in family]
    match prior:
        case "k2":
            return np.ones(shape)
        case ("bdeu", size):
            return np.full(shape, positive("The equivalent sample size in prior", size) / math.prod(shape))
        case (network, size) if _is_network(network):
            return _imagined_counts(network, family, positive("The equivalent sample size in prior", size))
    return np.full(shape, positive("prior", prior))


def _imagined_counts(network: Any, family: list[Feature], size: float) -> np.ndarray:
    """The counts expected in `size` rows from the network, whose graph may differ: Heckerman's BDe prior."""
    joint = network.query([feature.name for feature in family]).to_numpy()
    joint = joint.reshape([len(feature.states) for feature in family])
    share = joint.sum(-1, keepdims=True)
    probs = np.divide(joint, share, out=np.full(joint.shape, 1 / joint.shape[-1]), where=share > 0)
    return np.maximum(size * share, _FAINT) * np.maximum(probs, _FAINT)


def _features_of(
    network: Any, nodes: Collection[str], table: Table, unseen: Mapping[str, Feature]
) -> dict[str, Feature]:
    states, features = network.states, {}
    for name in nodes:
        if name in network.parents and name not in states:
            raise ModelError(f"A prior network gives only tables, but its node {name!r} is continuous.")
        if name not in states:
            raise ModelError(f"The prior network has no node {name!r}.{did_you_mean(name, states)}")
        if name in unseen and len(unseen[name].states) != len(states[name]):
            raise ModelError(f"The prior network gives {name!r} the states {listing(states[name])}, unlike hidden=.")
        column = None if name in unseen else table.find(name)
        n_missing = 0 if column is None else int((column.codes(states[name]) < 0).sum())
        reason = "hidden" if column is None else "a node of the prior network"
        features[name] = Feature(name, "categorical", reason, n_missing, tuple(states[name]))
    return features


def _kinds_kept(
    network: Any, table: Table, found: Mapping[str, Feature], types: Mapping[str, str]
) -> dict[str, Feature]:
    """The columns of numbers that the network reads otherwise than their values alone suggest."""
    kept, told = {}, set(map(loose_name, map(str, types)))
    for name, feature in found.items():
        column, states = find_column(table, name), network.states.get(name)
        if column.is_text or loose_name(name) in told:
            continue
        if states is None:
            own = describe(table, {name: "gaussian"}, only=[name])[name]
            kept[name] = replace(own, reason="continuous in the network")
        elif name in network.cuts or (
            not feature.states and (column.codes(states, "missing") < 0).sum() == feature.n_missing
        ):
            kept[name] = Feature(name, "categorical", "a node of the network", feature.n_missing, tuple(states))
    return kept


def directed(graph: Any) -> "nx.DiGraph":
    """From a graph or a list of edges. Names become text."""
    import networkx as nx

    if isinstance(graph, nx.Graph) and not graph.is_directed():
        raise ModelError("A Bayes net needs directed edges. Pass a networkx.DiGraph.")
    if isinstance(graph, Mapping):
        raise ModelError("A dict may list each node's parents or its children. Give a list of (parent, child) pairs.")
    return nx.relabel_nodes(nx.DiGraph(graph), str)


def _parents(graph: Any, hidden: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each node's parents, parents first. Names settle the order, so it does not depend on how the graph was built."""
    import networkx as nx

    graph = directed(graph.graph if _is_network(graph) else graph)
    if not nx.is_directed_acyclic_graph(graph):
        cycle = " → ".join(edge[0] for edge in nx.find_cycle(graph))
        raise ModelError(
            f"A Bayes net has no cycles, but the graph has {cycle} → {cycle.split(' → ')[0]}. Remove an edge."
        )
    if strangers := [name for name in map(str, hidden) if name not in graph]:
        raise ModelError(f"hidden= names {listing(strangers)}, which the graph lacks.")
    return {name: sorted(graph.predecessors(name)) for name in nx.lexicographical_topological_sort(graph)}


def _family(node: Feature, causes: list[Feature]) -> list[Feature]:
    if len(node.states) == 1:  # it has no odds for a number to move
        causes = [cause for cause in causes if cause.states]
    if (cells := math.prod(len(feature.states) or 1 for feature in (*causes, node))) > MOST_CELLS:
        raise LimitError(
            f"Node {node.name!r} has {len(causes)} parents, so its table would have {cells:,} cells; the limit is "
            f"{MOST_CELLS:,}. Give it fewer parents, or put hidden nodes between."
        )
    return [*causes, node]
