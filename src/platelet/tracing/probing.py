"""Find the edges that run through Python, by changing one site at a time and seeing which others move."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from platelet.errors import PlateletError
from platelet.tracing.isolation import isolated
from platelet.tracing.site import Site
from platelet.tracing.state import Rerun
from platelet.tracing.supports import onto

_MOST_WORK = 2000  # suspects times sites
_SPREADS = (0.5, 2.0, 2.0, 10.0, 10.0, 100.0, 1e4)  # a threshold may lie at any scale


def probe_parents(sites: Mapping[str, Site], suspects: Collection[str], rerun: Rerun) -> dict[str, set[str]]:
    parents: dict[str, set[str]] = {}
    with isolated():
        start = {name: site.example for name, site in sites.items() if site.kind in ("sample", "param")}
        for name in sorted(suspects)[: max(_MOST_WORK // len(sites), 1)]:
            for spread in _SPREADS:
                others = start | {other: _redraw(sites[other], 1.0).abs() for other in suspects if spread == 2.0}
                try:
                    value = _redraw(sites[name], spread)
                    before, after = (rerun(others | {name: v}) for v in (value, _opposite(sites[name], value)))
                except (PlateletError, torch.linalg.LinAlgError):  # the model has no meaning this far out
                    continue
                moved = [child for child in before if child != name and _differ(before[child], after[child])]
                relays = {child for child in moved if sites[child].kind == "deterministic"}
                for child in moved:
                    if child in relays or not relays or name not in sites[child].sources:
                        parents.setdefault(child, set()).add(name)
    return parents


def _redraw(site: Site, spread: float) -> Tensor:
    if site.is_discrete:
        return site.decode(torch.randint(site.n_states or 5, site.cell_shape))
    transform = onto(site.support)
    return transform(spread * torch.randn(transform.inverse_shape(torch.Size(site.shape))))


def _opposite(site: Site, value: Tensor) -> Tensor:
    if site.is_discrete:
        return site.decode((site.encode(value) + 1) % (site.n_states or 5))
    transform = onto(site.support)
    return transform(-transform.inv(value))


def _differ(before: Site, after: Site) -> bool:
    if len(before.nodes) != len(after.nodes) or (before.spec and before.spec.family) != (
        after.spec and after.spec.family
    ):
        return True
    return any(
        old.shape != new.shape or not torch.allclose(old.constant, new.constant, 0, 0, equal_nan=True)  # type: ignore[arg-type]
        for old, new in zip(before.nodes, after.nodes, strict=True)
    )
