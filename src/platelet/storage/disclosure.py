"""What a fit that holds no rows still says about single ones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from platelet.errors import NotApplicableError, listing
from platelet.ir import operations
from platelet.ir.graph import Node, ancestors
from platelet.posterior.fit import AnyFit, Fit
from platelet.tracing import Program, Site, isolated
from platelet.tracing.axes.proofs import trail_along
from platelet.tracing.axes.summaries import by_fingerprint, is_pick, summary_nodes
from platelet.tracing.rows.forgetting import MOST_SINGLE_OBSERVATIONS, row_axes, rows_used_whole

_MOST_SHOWN = 6


def without_rows(posterior: AnyFit) -> AnyFit:
    """Raises NotApplicableError if the graph would keep the rows, as one with a knot at each of them does."""
    kept = posterior.without_rows()
    if kept is not posterior and posterior.n_rows > 1:
        for node, size in _used_whole(posterior.program, kept.program):
            if size in node.shape:
                raise NotApplicableError(f"its predictions use every row of {_columns(node)}")
    observed = [site for name, site in kept.program.sites.items() if site.data and name not in kept.program.withheld]
    for line, count in Counter(site.line for site in observed if not (site.plates or site.fed_by)).items():
        if count > MOST_SINGLE_OBSERVATIONS:
            raise NotApplicableError(f"the loop at {line} observes its rows outside any plate")
    return kept


def disclosures(posterior: Fit) -> str:
    """In words; empty if there are none."""
    with isolated():
        found = list(dict.fromkeys(_from_rows(posterior) if posterior.has_rows else _from_memory(posterior)))
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    return "; ".join(found[:_MOST_SHOWN]) + more


def _from_rows(posterior: Fit) -> Iterator[str]:
    program, blank = posterior.program, posterior.without_rows().program
    if not blank.withheld:
        return
    if posterior.n_rows == 1:
        yield "its only row"
        return
    yield from _picked(program, blank)
    for node, _ in _used_whole(program, blank):
        if node.op in operations.PICKS | operations.MOVES | {"unique", "sort", "topk"}:
            yield f"some rows of {_columns(node)}"
    if program.reads_rows:
        yield "whatever the model takes from its rows outside PyTorch"
    yield from _lone_groups(program)
    yield from _lone_classes(program)


def _from_memory(posterior: Fit) -> Iterator[str]:
    """The rows were let go before, so only what was kept of them can tell."""
    program, memory = posterior.program, posterior.memory
    if posterior.n_rows == 1:
        yield "its only row"
    steps = (fingerprint.split()[0] for fingerprint in program.binding.summaries)
    yield from (f"one row's value, through {step}()" for step in steps if step in operations.PICKS)
    observed = [site for site in program.sites.values() if site.holds_data]
    classes = {name for site in observed for name in site.sources if program.sites[name].holds_data}
    shares = frozenset().union(*(program.sites[name].sources for name in classes))
    for case in memory.likelihood.serialised()["systems"] if memory and memory.likelihood else ():
        for system in case:
            counts = system["arrays"].get("totals")
            if counts is not None and shares.intersection(system["latents"]) and (counts == 1).any():
                yield f"the one row behind an entry of {listing(system['latents'], 3)}"


def _picked(program: Program, blank: Program) -> Iterator[str]:
    """Summaries such as `x[0]` and `x.max()`. A loop's picks of each row in turn are not kept."""
    picks = [node for node in summary_nodes(program, row_axes(program)) if node.op in operations.PICKS]
    kept_sites = [site for site in blank.sites.values() if not site.is_stub and site.name in program.sites]
    used = set(ancestors(node for site in kept_sites for node in program.sites[site.name].nodes)) if picks else set()
    for node in picks:
        if node in used or by_fingerprint(program, {node: program.fixed(node)}).keys() & blank.binding.summaries.keys():
            yield f"one row of {_columns(node)}" if is_pick(node) else f"{node.op}() of {_columns(node)}"


def _used_whole(program: Program, blank: Program) -> Iterator[tuple[Node, int]]:
    """What the graph without rows keeps though it is no summary, with the size of the axis that it holds."""
    outside = [node for name, site in program.sites.items() if name not in blank.withheld for node in site.nodes]
    for name in row_axes(program):
        axis = program.axes[name]
        plates = [] if axis.obstacle else [program.plates[plate] for plate in axis.repeats if plate in program.plates]
        shared = [node for plate in plates for node in trail_along(program, plate).whole]
        yield from ((node, axis.size) for node in rows_used_whole(program, name, [*outside, *shared]))


def _columns(node: Node) -> str:
    return listing(sorted(node.arguments | node.sites))


def _lone_groups(program: Program) -> Iterator[str]:
    binding, counted = program.binding, program.frequencies > 0
    for key in (key for key in program.arguments if key in program.groups or binding.labels_of(key)):
        is_sequence = not any(
            key in node.arguments for s in program.sites.values() if not s.is_chain for node in s.nodes
        )
        if binding.array(key).shape == counted.shape and not is_sequence:
            codes, counts = np.unique(binding.array(key)[counted], return_counts=True)
            labels = binding.labels_of(key)
            for code in codes[counts == 1].tolist():
                yield f"the one row with {key}={labels[code] if labels else code!r}"


def _lone_classes(program: Program) -> Iterator[str]:
    """A row whose observed discrete parents have a joint state that no other row has."""

    def is_class(site: Site) -> bool:
        return site.data is not None and bool(site.n_states) and site.plates == (program.rows,) and len(site.shape) == 1

    observed = [site for site in program.sites.values() if site.data is not None]
    families = {tuple(sorted(name for name in site.sources if is_class(program.sites[name]))) for site in observed}
    for names in sorted(families - {()}):
        parents = [program.sites[name] for name in names]
        yield from (f"the one row with {states}" for states in _lone_states(parents, program.frequencies > 0))


def _lone_states(parents: list[Site], counted: np.ndarray) -> Iterator[str]:
    columns = []
    for site in parents:
        assert site.data is not None
        counted = counted if site.missing is None else counted & ~site.missing.numpy()
        columns.append(site.data.values.numpy())
    joint = np.ravel_multi_index([column[counted] for column in columns], [site.n_states or 1 for site in parents])
    _, first, counts = np.unique(joint, return_index=True, return_counts=True)
    for row in np.flatnonzero(counted)[first[counts == 1]]:
        yield " and ".join(f"{s.name}={s.labels[column[row]]!r}" for s, column in zip(parents, columns, strict=True))
