"""Read a MarkovChain site as a site in the plate of its steps, whose cells are linked."""

from collections.abc import Callable

import torch
from torch import Tensor

from platelet.distributions import MarkovChain
from platelet.errors import ModelError
from platelet.ir.graph import Node
from platelet.tracing.composites import ChainSteps
from platelet.tracing.constructors import Call, Slot
from platelet.tracing.joined_chains import joined
from platelet.tracing.site import Plate, Site
from platelet.tracing.spec import DistributionSpec

_OWN_PLATE = "steps"
_NAMES = ("initial", "transition", "sequence")
_CALL = Call(ChainSteps, tuple((name, Slot()) for name in _NAMES))


def chain_spec(initial: Node, transition: Node, sequence: Node) -> DistributionSpec:
    return DistributionSpec(MarkovChain, (initial, transition, sequence), 0, _NAMES, (1, 2, 0), construction=_CALL)


def chain_site(site: Site, chain: MarkovChain, node_of: Callable[[Tensor], Node]) -> Site:
    if site.plates or site.mask is not None or site.scale is not None:
        raise ModelError(
            f"The MarkovChain {site.name!r} is inside a plate, a mask or a scale. Sample it outside them; for several "
            "sequences, put them end to end and pass sequence=."
        )
    nodes = tuple(map(node_of, (chain.initial, chain.transition, chain.sequence)))
    if nodes[2].sites:
        raise ModelError(f"The sequence numbers of {site.name!r} depend on a site. Pass them as an argument.")
    spec = chain_spec(*nodes)
    return site.but(spec=spec, event_dim=0, dtype=torch.long, plates=(Plate(_OWN_PLATE, site.shape[0], -1),))


def in_their_plates(sites: dict[str, Site]) -> dict[str, Site]:
    """Put each chain in the plate where its states are used."""
    placed = dict(sites)
    for name, site in sites.items():
        if site.is_chain:
            users = [child for child in sites.values() if name in child.sources]
            plates = [
                plate for child in users for plate in child.plates if (plate.size, plate.dim) == (*site.shape, -1)
            ]
            placed[name] = site.but(plates=tuple(plates[:1]) or site.plates)
    return placed


def with_shared_steps_joined(sites: dict[str, Site]) -> dict[str, Site]:
    """Hidden chains that meet in a site, as in a factorial model, are summed out as one."""
    chains = [site for site in sites.values() if site.is_chain and not site.holds_data and site.data is None]
    if len(chains) < 2:
        return sites
    reach = {site.name: {site.name} for site in chains}
    for site in sites.values():
        if site.kind != "deterministic" and not site.is_chain:
            reach[site.name] = set().union(*(reach.get(name, ()) for name in site.sources))
    met = set().union(*(own for own in reach.values() if len(own) > 1))
    members = [site for site in chains if site.name in met]
    if not members or not all(_has_same_steps(site, members[0]) for site in members) or not (new := joined(members)):
        return sites
    # The hidden chain comes after all that any of its members depends on, and so must they.
    names = list(sites)
    last = names.index(members[-1].name)
    early = {name: sites[name] for name in names[:last] if name not in met}
    if any(site.sources & met for site in (*early.values(), *members)):
        return sites
    return early | {site.name: site for site in new} | {name: sites[name] for name in names[last + 1 :]}


def _has_same_steps(site: Site, other: Site) -> bool:
    assert site.spec is not None and other.spec is not None
    own, others = site.spec.argument("sequence"), other.spec.argument("sequence")
    is_known = own.constant is not None and others.constant is not None
    return site.plates == other.plates and (own is others or (is_known and torch.equal(own.constant, others.constant)))  # type: ignore[arg-type]
