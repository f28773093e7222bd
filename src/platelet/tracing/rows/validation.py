"""Check other rows that were bound to a graph, as the training rows were checked when it was read."""

from platelet.errors import DataError
from platelet.ir.graph import ancestors
from platelet.tracing import checks
from platelet.tracing.axes.rebinding import with_supports
from platelet.tracing.program import Program


def validated(program: Program, training: Program, checks_gaps: bool = True) -> Program:
    changed = {name: site for name, site in program.sites.items() if site.nodes != _nodes(training, name)}
    if checks_gaps:
        checks.check_covariates(program.binding, changed)
    checks.check_indices(program)
    for site in changed.values():
        for node in ancestors(site.nodes, lambda node: bool(node.sites and node.arguments)):
            if node.arguments and not node.sites and node.arguments.isdisjoint(program.binding.absent):
                try:
                    program.fixed(node)
                except (RuntimeError, IndexError) as error:
                    raise DataError(
                        f"Site {site} cannot take the new {', '.join(sorted(node.arguments))}: {error}"
                    ) from None
    program = with_supports(program, changed)
    checks.check_values(program, changed)
    return program


def _nodes(program: Program, name: str) -> tuple[object, ...] | None:
    return program.sites[name].nodes if name in program.sites and not program.sites[name].plates else None
