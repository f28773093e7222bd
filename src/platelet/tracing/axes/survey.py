"""Name the axes of a program, and find which plates and which arrays run along each."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from platelet.ir.graph import ancestors
from platelet.ir.operations import RESHAPES
from platelet.ir.relations import lookups
from platelet.tracing.axes.columns import columns_of, shape_of
from platelet.tracing.axes.growth import find_counters
from platelet.tracing.axes.proofs import having, proved, relations_in, trail_along
from platelet.tracing.implied import ROWS
from platelet.tracing.program import Axis, Program
from platelet.tracing.roles import find_rows
from platelet.tracing.site import Plate
from platelet.tracing.trails import Trail, connected, trail_of


def surveyed(program: Program) -> Program:
    """With its axes, its groups and its plate of rows."""
    trails = {name: trail_along(program, plate) for name, plate in program.plates.items()}
    picks = [
        (lookup, plate)
        for lookup in lookups(program.nodes)
        for plate in trail_of(program, lookup.table, lookup.axis).plates
    ]
    indexed = {plate for _, plate in picks}
    program = replace(program, rows=find_rows(program, indexed))
    keys = _keys(program, trails, indexed)
    links: list[Collection[object]] = [[name, *trail.plates, *keys[name].items()] for name, trail in trails.items()]
    links += [[plate, (lookup.index.arguments, program.plates[plate].size)] for lookup, plate in picks]
    classes = [[name for name in trails if name in joined] for joined in connected(links)]
    axes = {names[0]: _axis(program, names, keys) for names in classes} | _unplated_axes(program)
    program = replace(program, axes=axes)
    groups: dict[str, dict[str, None]] = {}
    for lookup, plate in picks:
        groups.setdefault(lookup.column or min(lookup.index.arguments), {})[program.axis_of(plate)] = None
    program = replace(program, groups={column: tuple(own) for column, own in groups.items()})
    program = replace(program, counters=find_counters(program))
    for lookup, plate in picks:
        if not lookup.column and not program.is_empty and program.fixed(lookup.index).min() < 0:
            program = having(program, program.axis_of(plate), wraps=True)
    related = relations_in(program)
    for name in sorted(axes, key=lambda name: name != program.row_axis):
        if name in program.axes:
            own = [trails[plate] for plate in axes[name].repeats if plate in trails]
            program = proved(program, name, own, related)
    return program


def _keys(program: Program, trails: Mapping[str, Trail], indexed: Collection[str]) -> dict[str, dict[str, int]]:
    """The arrays along each plate: those that its trail reaches, and those that may be and that nothing else claims."""
    keys = {name: _named_keys(program, program.plates[name]) | trail.keys for name, trail in trails.items()}
    claimed, arrays = {key for own in keys.values() for key in own}, _arrays(program)
    for name, trail in trails.items():
        plate = program.plates[name]
        behind = {key for node in trail.stops for key in node.arguments}
        mixed = (program.sites[other] for node in trail.stops for other in node.sites)
        vectors = [*trail.unplated, *(site.name for site in mixed if not site.repeats and plate.size in site.shape)]
        behind |= {key for other in vectors for key in program.sites[other].arguments}
        dims = {key: _likely_dim(program, plate, key) for key in sorted(behind - keys[name].keys()) if arrays[key]}
        known = {key: dim for key, dim in keys[name].items() if key in arrays}
        lengths = [shape_of(program, key)[dim] for key, dim in (known or dims).items()]
        length = min((length for length in lengths if length >= plate.size), default=None)
        if name in indexed and plate != program.rows:  # what is gathered from the rows does not run along the groups
            dims, length = {key: dim for key, dim in dims.items() if key not in claimed}, plate.size
        of_groups = {key for other in indexed for key in keys[other]}
        keys[name] |= {key: dim for key, dim in dims.items() if arrays[key][dim] == length and key not in of_groups}
    if program.rows is not None:
        own = keys[program.rows.name]
        length = next((shape_of(program, key)[dim] for key, dim in own.items() if key in arrays), program.rows.size)
        spare = (
            arrays.keys() - claimed - (set() if program.binding.table.is_frame else _used_as_constants(program, length))
        )
        own |= {key: 0 for key in sorted(spare - own.keys()) if arrays[key][:1] == (length,)}
    return keys


def _arrays(program: Program) -> dict[str, tuple[int, ...]]:
    return {key: shape_of(program, key) for key in (*columns_of(program), *program.binding.absent)}


def _used_as_constants(program: Program, length: int) -> set[str]:
    """Arrays of this length that priors or rows use whole. Those that are only summed up are data."""
    sites = [site for site in program.sites.values() if site.plates or not site.is_evidence]
    steps = ancestors(
        (node for site in sites for node in site.nodes), lambda node: length in node.shape or bool(node.sites)
    )
    reshaped = {key for node in steps if length == 1 and node.op in RESHAPES for key in node.arguments}
    return {node.name for node in steps if node.op == "argument"} - reshaped  # one row may have lost its axis


def _named_keys(program: Program, plate: Plate) -> dict[str, int]:
    """What the sites in a plate could take by name."""
    keys = {}
    for site in program.sites.values():
        if plate in site.plates and site.kind == "sample":
            dim = site.data_axes.index(site.axis(plate))
            if site.name not in program.binding.parameters or (site.name in site.fed_by and site.observed is None):
                keys[site.name] = dim
            keys |= dict.fromkeys(site.columns or (), 0) if plate == program.rows else {}
    return keys


def _likely_dim(program: Program, plate: Plate, key: str) -> int:
    """A guess, which running the model with that axis longer then tests."""
    rank = len(shape_of(program, key))
    sites = [site for site in program.sites.values() if plate in site.plates and len(site.plates) == rank]
    return sites[0].plates.index(plate) if sites else 0


def _axis(program: Program, plates: list[str], keys: Mapping[str, dict[str, int]]) -> Axis:
    own = {key: dim for name in plates for key, dim in keys[name].items()}
    lengths = [shape_of(program, key)[dim] for key, dim in own.items() if key in program.binding.arrays]
    size = max(lengths + [program.plates[name].size for name in plates])
    return Axis(tuple(plates), size, size, own)


def _unplated_axes(program: Program) -> dict[str, Axis]:
    """Rows that are in loops, or in nothing."""
    if program.rows is not None:
        return {}
    binding = program.binding
    loops = dict.fromkeys(loop.name for site in program.sites.values() if site.holds_data for loop in site.loops[:1])
    keys = {key: 0 for key, shape in _arrays(program).items() if shape[:1] == (binding.traced_rows,)}
    name = next(iter(loops), ROWS if ROWS not in program.plates else "observations")
    return {name: Axis(tuple(loops), binding.traced_rows, binding.traced_rows, keys)}
