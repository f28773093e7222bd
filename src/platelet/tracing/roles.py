"""Say which plate holds the rows, which arguments pick groups, and which latents are local."""

import math
from collections.abc import Collection

from platelet.ir.axes import index_terms
from platelet.ir.graph import Node, ancestors
from platelet.tracing.program import Program
from platelet.tracing.site import Plate, Site


def find_rows(program: Program) -> Plate | None:
    """A plate of data that is as long as the table; failing that, the first plate of the largest data site."""
    binding = program.binding
    by_size = sorted(program.sites.values(), key=lambda site: -math.prod(site.shape))
    of_data = [plate for site in by_size if site.holds_data for plate in site.plates]
    sized_by_rows = "n" in binding.constants or binding.arrays or binding.absent or binding.table.columns
    others = [plate for site in reversed(program.sites.values()) for plate in site.plates if sized_by_rows]
    matching = [plate for plate in of_data + others if plate.size == binding.traced_rows]
    if of_data and not (matching and matching[0] in of_data):
        return of_data[0]
    return matching[0] if matching else None


def assign_roles(program: Program, targets: Collection[str]) -> dict[str, Site]:
    sites = program.sites
    predicted = {program.site(target).name for target in targets}
    of_data = {program.rows.name} if program.rows and program.is_empty else set()
    for site in sites.values():
        if site.kind == "sample" and (site.holds_data or site.name in predicted):
            of_data |= set(site.repeats)

    def role(site: Site) -> str | None:
        if not site.is_latent or site.role is not None:
            return site.role
        plates = {plate.name for plate in site.plates} | {loop.name for loop in site.loops if not loop.is_chain}
        latents = [
            sites[name] for name in program.sources(site) if sites[name].is_latent and sites[name].kind == "sample"
        ]
        is_random_effect = any(plates - set(latent.repeats) for latent in latents)
        is_local = site.holds_data or set(site.repeats) & of_data or is_random_effect
        return "local" if is_local else "parameter"

    return {name: site.but(role=role(site)) for name, site in sites.items()}


def find_groups(program: Program) -> dict[str, str]:
    """Arguments that index a plate's axis, as `g` does in `effect[g]`, with that plate."""
    groups: dict[str, str] = {}
    for table, axis, index in lookups(program):
        sources = [site for name, site in program.sites.items() if name in table.sites]
        plates = [plate for site in sources for plate in site.plates if plate.size == table.shape[axis]]
        for plate in sorted(plates, key=lambda plate: plate == program.rows)[:1]:
            groups.setdefault(index, plate.name)
    return groups


def lookups(program: Program) -> list[tuple[Node, int, str]]:
    """Each place where an argument, as it is, indexes an axis of a tensor."""
    found = []
    for node in ancestors((n for site in program.sites.values() for n in site.nodes), lambda n: bool(n.arguments)):
        if node.op == "getitem":
            terms = [term for term in index_terms(node.args[1], len(node.inputs[0].shape)) if term is not None]
            indices = list(enumerate(terms))
        elif node.op in ("index_select", "gather") and len(node.args) == 3:
            indices = [(node.args[1], node.args[2])]
        else:
            continue
        for axis, index in indices:
            while isinstance(index, Node) and index.op in ("long", "to", "reshape", "unsqueeze", "squeeze", "expand"):
                index = index.inputs[0]
            if isinstance(index, Node) and index.op == "argument" and "bool" not in str(index.dtype):
                found.append((node.inputs[0], axis, index.name))
    return found
