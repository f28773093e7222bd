"""How a recorded tensor depends on some sites, proved from the operations between them."""

from collections.abc import Set

from platelet.ir import operations
from platelet.ir.graph import Node, ancestors


def _steps(node: Node, sites: Set[str]) -> list[Node]:
    def depends(step: Node) -> bool:
        return not step.sites.isdisjoint(sites)

    return [step for step in ancestors([node], depends) if step.inputs and depends(step)]


def _is_smooth(step: Node) -> bool:
    return step.dtype.is_floating_point and not step.kwargs.get("rounding_mode")


def obstacle_to_analytic(node: Node, sites: Set[str]) -> str | None:
    """An operation that is not known to be analytic in these sites, if there is one.

    Without one, a formula that gives the node's value at random points gives it everywhere.
    """
    return next((s.op for s in _steps(node, sites) if s.op not in operations.ANALYTIC or not _is_smooth(s)), None)


def obstacle_to_affine(node: Node, sites: Set[str]) -> str | None:
    """An operation that is not known to be affine in these sites, if there is one."""
    for step in _steps(node, sites):
        varying = [not source.sites.isdisjoint(sites) for source in step.inputs]
        is_affine = (
            step.op in operations.MOVES | operations.SUMS
            or (step.op in operations.PRODUCTS and sum(varying) == 1)
            or (step.op == "linear" and sum(varying[:2]) <= 1)
            or (step.op == "div" and step.args[0] is step.inputs[0] and not any(varying[1:]))
        )
        if not (is_affine and _is_smooth(step)):
            return step.op
    return None
