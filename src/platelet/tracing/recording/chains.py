"""Read a MarkovChain site as a site in the plate of its steps, whose cells are linked."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from platelet.distributions import MarkovChain
from platelet.errors import ModelError
from platelet.ir.graph import Node
from platelet.tracing.site import Plate, Site
from platelet.tracing.spec import DistributionSpec

_OWN_PLATE = "steps"


class _ByStep(MarkovChain):
    """A chain whose steps count as cells, as its site's do."""

    def expand(self, batch_shape: Any, _instance: Any = None) -> "_ByStep":
        return self

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_prob_by_step(value)


def _rebuild(tensors: Sequence[Tensor]) -> _ByStep:
    initial, transition, sequence = tensors
    return _ByStep(initial, transition, len(sequence), sequence)


def chain_site(site: Site, chain: MarkovChain, node_of: Callable[[Tensor], Node]) -> Site:
    if site.plates or site.mask is not None or site.scale is not None:
        raise ModelError(
            f"The MarkovChain {site.name!r} is inside a plate, a mask or a scale. Sample it outside them; for several "
            "sequences, put them end to end and pass sequence=."
        )
    nodes = tuple(map(node_of, (chain.initial, chain.transition, chain.sequence)))
    if nodes[2].sites:
        raise ModelError(f"The sequence numbers of {site.name!r} depend on a site. Pass them as an argument.")
    spec = DistributionSpec(MarkovChain, nodes, 0, ("initial", "transition", "sequence"), (1, 2, 0), rebuild=_rebuild)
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
