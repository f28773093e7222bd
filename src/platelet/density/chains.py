"""A chain's density as two small factors, its first state's and one move's, which count as often as they occur."""

from dataclasses import replace

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.density.factor import Factor
from platelet.density.variables import Variable
from platelet.factors.discrete.chain import Steps
from platelet.ir.graph import Node, constant
from platelet.tracing import Observations, Program, Site
from platelet.tracing.spec import DistributionSpec


def steps_of(program: Program, site: Site) -> Steps:
    assert site.spec is not None
    return Steps.of(program.fixed(site.spec.argument("sequence")))


def _part(site: Site, name: str, probs: Node, shape: tuple[int, ...] = ()) -> Site:
    spec = DistributionSpec(dist.Categorical, (probs,), 0, ("probs",), (1,))
    return replace(site, name=f"{site.name}.{name}", spec=spec, shape=shape, plates=(), data=None)


def hidden_chain(program: Program, site: Site) -> list[Factor]:
    """Their scopes name the chain once and twice, and their marginals are expected counts."""
    assert site.spec is not None
    initial, transition, _ = site.spec.nodes
    before = Node("site", (), torch.long, site.name)
    row = Node("getitem", initial.shape, torch.float64, function=Tensor.__getitem__, args=(transition, before))
    first, move = _part(site, "initial", initial), _part(site, "transition", row)
    own, previous, following = (Variable(part, (), site.name) for part in (first, move, move))
    return [Factor(program, first, [], own, False, True), Factor(program, move, [previous], following, False, True)]


def observed_chain(program: Program, site: Site) -> list[Factor]:
    """Every possible start and move is observed once, scaled by how often it occurs."""
    assert site.spec is not None and site.n_states is not None
    (initial, transition, _), size, steps = site.spec.nodes, site.n_states, steps_of(program, site)
    states = steps.by_step(site.observed_values())
    starts = torch.bincount(states[steps.starts], minlength=size)
    moves = torch.bincount((states.roll(1) * size + states)[~steps.starts], minlength=size**2).reshape(size, size)
    rows = Node("unsqueeze", (size, 1, size), torch.float64, function=Tensor.unsqueeze, args=(transition, 1))
    factors = []
    for name, probs, counts in (("initial", initial, starts), ("transition", rows, moves)):
        data = Observations(torch.arange(size).expand(counts.shape))
        part = replace(_part(site, name, probs, tuple(counts.shape)), data=data, scale=constant(counts.double()))
        factors.append(Factor(program, part, [], None, False, True))
    return factors
