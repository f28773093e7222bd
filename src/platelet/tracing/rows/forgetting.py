"""A program that has let go of its rows. It keeps its graph, and the summaries that it took from them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from platelet.errors import NotApplicableError, PlateletError
from platelet.ir.graph import Node, ancestors
from platelet.ir.sizes import grows
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.columns import carried_over, columns_of, like_at, n_rows_at, resized_constants, with_members
from platelet.tracing.axes.growth import EXTRA
from platelet.tracing.axes.independence import stands_alone
from platelet.tracing.axes.proofs import relations_in, sites_along
from platelet.tracing.axes.rebinding import bound, extended, pooling, stub, with_supports
from platelet.tracing.axes.summaries import summaries
from platelet.tracing.binding import Binding
from platelet.tracing.program import Axis, Program
from platelet.tracing.reader import read_bound
from platelet.tracing.rows.branching import with_any_branches
from platelet.tracing.rows.request import default_new
from platelet.tracing.rows.rereading import with_roles_of
from platelet.tracing.site import Observations, Site
from platelet.tracing.trails import trail_of

MOST_SINGLE_OBSERVATIONS = 8  # more than this, outside any plate, are the rows of a loop
_FEW = 7  # the placeholder rows, where their number does not matter


def row_axes(program: Program) -> list[str]:
    """The axes of the data, less those of groups that its rows belong to."""
    data = [site for site in program.sites.values() if site.is_evidence or site.holds_data]
    data = [site for site in data if site.repeats and (site.kind == "sample" or program.rows in site.plates)]
    repeats = {program.rows.name} if program.rows and not data else set()
    parents = {name for site in data for name in site.sources}
    for site in sorted(data, key=lambda site: site.name in parents):
        is_group = site.name in parents and program.rows not in site.plates
        if repeats.isdisjoint(site.repeats) and not (is_group and repeats):
            repeats.add(_own_repeat(program, site))
    return [
        name for name, axis in program.axes.items() if repeats & set(axis.repeats) or (axis.loose and not axis.repeats)
    ]


def _own_repeat(program: Program, site: Site) -> str:
    rows = program.rows if program.rows in site.plates else None
    if not site.plates:
        return site.loops[0].name
    if rows and not any(other.plates == (rows,) and not other.holds_data for other in program.sites.values()):
        return rows.name
    if rows and len(site.plates) == 1:
        return rows.name
    try:
        return default_new(program, site)[0]
    except PlateletError:  # crossed plates
        return (rows or site.plates[0]).name


def obstacle_to_batches(program: Program) -> str | None:
    """None if further rows can be weighed apart from these: each has the same distribution wherever it stands."""
    names = row_axes(program)
    if program.rows is None or names != [program.row_axis]:
        return "its rows are not in one plate"
    axis = program.axes[names[0]]
    if chains := [site for site in sites_along(program, axis) if site.is_chain]:
        return f"a row of {chains[0]} depends on other rows"
    if axis.loose:
        return f"{program.sites[axis.loose[0]]} depends on all the rows at once"
    if len({(plate.size, plate.dim) for plate in program.plates.values() if plate.name in axis.repeats}) > 1:
        return "its rows are not in one plate"
    return axis.obstacle if axis.obstacle and (program.opacity or not stands_alone(program, names[0])) else None


def without_rows(program: Program, learned: Collection[str]) -> Program:
    """`learned` are the sites whose values the fit holds."""
    names = row_axes(program)
    inside = {site.name for name in names for site in sites_along(program, program.axes[name])}
    if any(site.data and not site.fed_by for site in map(program.sites.__getitem__, inside)):
        if nested := [k for k, v in program.binding.table.constants.items() if isinstance(v, list | tuple | dict)]:
            raise NotApplicableError(f"the rows may be inside {nested[0]!r}, which is not an array")
    program = with_any_branches(program)
    withheld, kept = _withheld(program, names, learned), summaries(program, names)
    if len(names) > 1:  # the graph is kept whole only along a single axis
        program = replace(program, axes=program.axes | {n: replace(program.axes[n], is_symbolic=False) for n in names})
    program = replace(program, axes=program.axes | {name: _without_pooled(program, name) for name in names})
    program = replace(program, axes=program.axes | {name: _settled(program, name) for name in names})
    axes = [program.axes[name] for name in names]
    is_row_wise = not any(axis.obstacle for axis in axes)
    # A model that is read again may use the number of its rows.
    is_shrunk = is_row_wise and not obstacle_to_batches(program) and not needs_model(program)
    sizes = {name: _FEW if is_shrunk else program.axes[name].size for name in names}
    binding = replace(_placeholders(program, sizes, withheld), summaries=kept)
    if needs_model(program):
        blank = _read_on_placeholders(program, binding)
    elif len(axes) == 1 and axes[0].is_symbolic:
        blank = extended(program, names[0], 0, binding)
        stubs = {name: stub(blank, name) for name in withheld if not grows(blank.sites[name].shape)}
        blank = replace(blank, sites=blank.sites | stubs)
    else:
        inside |= {site for axis in axes for site in axis.derived}
        stubbed = (withheld - inside if is_row_wise else withheld) | pooling(program, inside)
        blank = bound(program, sizes, binding, stubbed=stubbed)
    observed = [name for name in withheld if program.sites[name].data is not None]
    return silenced(with_supports(blank, withheld), withheld, observed)


def needs_model(program: Program) -> bool:
    """Whether its graph is not the whole of it."""
    return bool(program.opacity) or any(site.spec and not site.spec.is_portable for site in program.sites.values())


def rows_used_whole(program: Program, name: str, roots: Iterable[Node]) -> list[Node]:
    """The data behind these values that still holds the members of an axis, as `x` does in `(b * x).mean()`."""
    steps = [node for node in ancestors(roots, lambda node: not program.is_data(node)) if program.is_data(node)]
    related = relations_in(program) if any(node.sites or node.arguments for node in steps) else {}
    return [node for node in steps if node in related and related[node].holds(name)]


def _without_pooled(program: Program, name: str) -> Axis:
    """A deterministic site that uses all the rows at once is no longer computed for new ones, which would keep them."""
    axis = program.axes[name]

    def is_pooled(site: Site, dim: int) -> bool:
        assert site.expression is not None
        return bool(rows_used_whole(program, name, trail_of(program, site.expression, dim).whole))

    return replace(axis, derived={k: dim for k, dim in axis.derived.items() if not is_pooled(program.sites[k], dim)})


def _own_latents(program: Program, loose: Collection[str]) -> set[str]:
    """Of the turns of a loop that stays as written: the latents that one row alone observes."""
    observers = Counter(name for site in loose for name in program.sites[site].sources if program.sites[name].is_latent)
    own = {name for name, count in observers.items() if count == 1}
    return own if len(own) >= len(loose) > MOST_SINGLE_OBSERVATIONS else set()


def _settled(program: Program, name: str) -> Axis:
    """With the answers to the questions that will need the rows."""
    axis = program.axes[name]
    if not axis.obstacle:
        return axis
    if not axis.is_symbolic:
        return replace(axis, stands_alone=stands_alone(program, name))
    binding = with_members(program, axis, np.arange(axis.size + EXTRA[0]) % axis.size)
    inside = [site.name for site in sites_along(program, axis)]
    return replace(axis, is_symbolic=not disagreement(program, extended(program, name, EXTRA[0], binding), inside))


def _withheld(program: Program, names: list[str], learned: Collection[str]) -> set[str]:
    """The rows' sites, and those that are computed from them and are not `learned`."""
    axes = [program.axes[name] for name in names]
    found = {site.name for axis in axes for site in sites_along(program, axis)}
    found |= {site for axis in axes for site in (*axis.loose, *axis.derived)}
    found |= {site for axis in axes if not axis.repeats for site in _own_latents(program, axis.loose)}
    parents = {name for site in program.sites.values() if site.kind != "deterministic" for name in site.sources}
    related = relations_in(program)

    def uses_rows(site: Site) -> bool:
        if any(name in found and program.sites[name].is_latent for name in site.sources):
            return True
        steps = ancestors(site.nodes, lambda node: not program.is_data(node))  # a summary is not looked into
        return any(related[node].holds(axis) for node in steps for axis in names)

    for name, site in program.sites.items():
        is_array = site.holds_data and not site.repeats and math.prod(site.shape) > 1 and name not in parents
        if name not in found and (is_array or grows(site.shape) or (name not in learned and uses_rows(site))):
            found.add(name)
    return found


def _placeholders(program: Program, sizes: dict[str, int], withheld: Collection[str]) -> Binding:
    binding = program.binding
    keys = {key for name in sizes for key in program.axes[name].keys}
    keys |= {key for name in withheld for key in program.sites[name].fed_by}
    columns = {key: column for key, column in columns_of(program).items() if key not in keys}
    like = {key: (binding.array(key).shape, binding.array(key).dtype) for key in binding.arrays if key in keys}
    constants, rows = dict(binding.table.constants), binding.traced_rows
    for name, size in sizes.items():
        axis = program.axes[name]
        constants |= {
            k: v for k, v in resized_constants(program, axis, size).items() if program.counters.get(k) == name
        }
        rows = size if n_rows_at(program, axis, -1) < 0 else rows
    constants = {key: value for key, value in constants.items() if key not in keys}
    blank = carried_over(
        program, columns, constants=constants, rows=rows, like=like | like_at(program, sizes), is_training=False
    )
    labels = {key: own for key, own in blank.labels.items() if key in columns or _is_needed(program, key)}
    return replace(blank, labels=labels, forget=frozenset(withheld))


def _is_needed(program: Program, key: str) -> bool:
    """The labels of a column that only numbers the sequences, or is not used at all, may name the rows."""
    users = [site for site in program.sites.values() if any(key in node.arguments for node in site.every_node)]
    is_read_in_python = any(key in node.arguments for node in program.escapes)
    return bool(program.opacity) or is_read_in_python or any(not site.is_chain for site in users)


def _read_on_placeholders(program: Program, binding: Binding) -> Program:
    sizes = {name: plate.size for name, plate in program.plates.items()}
    if binding.n_rows != program.binding.traced_rows:
        sizes |= dict.fromkeys(program.axes[program.row_axis].repeats, binding.n_rows)
    try:
        blank = with_roles_of(program, read_bound(replace(binding, sizes=sizes)))
    except PlateletError as error:
        raise NotApplicableError(f"the model cannot be read without its rows ({error})") from error
    return with_axes_of(program, blank)


def with_axes_of(program: Program, blank: Program) -> Program:
    """A reading on placeholders, with what only real rows could show."""
    axes = {name: replace(axis, size=blank.axes.get(name, axis).size) for name, axis in program.axes.items()}
    sites = {name: site.but(fed_by=program.sites.get(name, site).fed_by) for name, site in blank.sites.items()}
    rows = program.rows and blank.plates[program.rows.name]
    return replace(blank, axes=axes, sites=sites, counters=program.counters, rows=rows)


def silenced(program: Program, withheld: Collection[str], observed: Collection[str]) -> Program:
    """The withheld sites stay evidence, which marks their ancestors as learned, but have no density."""

    def silence(site: Site) -> Site:
        if site.name not in observed or site.expression is not None:
            return site.but(is_flat=True) if site.is_evidence else site
        values = site.encode(site.example) if site.n_states else site.example.double()
        return site.but(data=Observations(values), holds_data=True, is_flat=True)

    sites = program.sites | {name: silence(program.sites[name]) for name in withheld}
    flattened = {name for name in withheld if sites[name].is_flat and not program.sites[name].is_flat}
    return replace(program, sites=sites, withheld=frozenset(withheld), silenced=frozenset(flattened), weights=None)
