"""The target as it is predicted: before a censoring that only its outcome defines, and with states if it is finite."""

from dataclasses import replace

import torch
from torch.distributions import constraints

from platelet.distributions import Censored
from platelet.errors import listing
from platelet.ir.graph import Node
from platelet.tracing import Program, Site
from platelet.tracing.censoring import before_censoring
from platelet.tracing.constructors import Call
from platelet.tracing.recording.describing import MOST_COUNTS
from platelet.tracing.rows.request import NewRows
from platelet.tracing.supports import base_support, bounds_of, has_moving_bounds

_BOUNDS = ("lower", "upper", "total_count")


def with_predicted_target(rows: NewRows, trained: Site) -> tuple[NewRows, list[str]]:
    """With notes on what changed."""
    program, site = rows.program, rows.site(trained.name)
    if site.spec is None or site.data is not None or (site.spec.is_plain and site.mask is None):
        return rows, []
    notes, sites, lacking = [], dict(program.sites), dict(rows.lacking)
    unknown = {*trained.fed_by, *program.binding.absent, *filter(None, [lacking.get(site.name)])}
    if uncensored := before_censoring(program, site, trained, unknown):
        needed, site = trained.arguments, uncensored
        lacking = {name: key for name, key in lacking.items() if name != site.name or key in site.arguments}
        notes.append(
            f"This is {trained.name!r} before censoring, whose bounds come from {listing(sorted(needed & unknown))}."
        )
    for factor in _stand_ins(program, site):
        del sites[factor.name]
        site = site.but(mask=None)
        notes.append(f"This is {trained.name!r} from its own distribution, also where {factor.name!r} takes its place.")
    if site.n_states is None and (count := _count_states(program, site)):
        site = site.but(n_states=count)
    return replace(rows, program=replace(program, sites=sites | {site.name: site}), lacking=lacking), notes


def without_stand_ins(rows: NewRows, training: Program) -> NewRows:
    """Rows that leave an observed site out leave out the factors that take its place too."""
    observed = (rows.twins.get(name, name) for name, site in training.sites.items() if site.holds_data)
    absent = (site for name in observed if (site := rows.program.sites.get(name)) and site.data is None)
    factors = {factor.name for site in absent for factor in _stand_ins(rows.program, site)}
    sites = {name: site for name, site in rows.program.sites.items() if name not in factors}
    return replace(rows, program=replace(rows.program, sites=sites)) if factors else rows


def is_before_censoring(program: Program, predicted: Site) -> bool:
    """Whether the data has only bounds on some of the values that are predicted."""
    site = program.site(predicted.name)
    if site.spec and predicted.spec and site.spec.family is Censored:
        return len(predicted.spec.nodes) < len(site.spec.nodes)
    return bool(_stand_ins(program, site))


def _stand_ins(program: Program, site: Site) -> list[Site]:
    """Factors of its value that count only in rows where it is masked, which is censoring written by hand."""

    def is_known(mask: Node | None) -> bool:
        return mask is not None and program.is_data(mask) and mask.arguments.isdisjoint(program.binding.absent)

    if program.opacity or not is_known(site.mask):
        return []
    factors = [other for other in program.sites.values() if other.kind == "factor" and site.name in other.sources]
    alike = [factor for factor in factors if factor.plates == site.plates and is_known(factor.mask)]
    assert site.mask is not None
    seen = program.fixed(site.mask)
    return [factor for factor in alike if factor.mask is not None and not (program.fixed(factor.mask) & seen).any()]


def _count_states(program: Program, site: Site) -> int | None:
    """If its values are whole numbers from zero up, to a bound that no latent moves."""
    spec = site.spec
    if spec is None or spec.event_dim or not site.is_discrete:
        return None
    support = base_support(site.support)
    if support is constraints.boolean:
        return 2
    if has_moving_bounds(support):
        names = spec.call.slot_names() if isinstance(spec.call, Call) else _BOUNDS[:1] * len(spec.nodes)
        nodes = [node for node, name in zip(spec.nodes, names, strict=True) if name in _BOUNDS]
        if program.opacity or not all(map(program.is_data, nodes)) or site.arguments & set(program.binding.absent):
            return None
        support = base_support(spec.build([program.fixed(node) for node in spec.nodes]).support)
    low, high = bounds_of(support)
    if low is None or high is None or torch.as_tensor(low).min() < 0 or not torch.as_tensor(high).max() < MOST_COUNTS:
        return None
    return int(torch.as_tensor(high).max()) + 1
