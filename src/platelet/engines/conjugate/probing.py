"""Find the place of a system's latents in a child's distribution, by evaluating it at random values."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from platelet.density.factor import Factor
from platelet.density.grid import Found, once
from platelet.errors import NotApplicableError
from platelet.ir.graph import Node, swap
from platelet.tracing import Program, Site
from platelet.tracing.recording.interner import hashable


def probes(*shape: int) -> Tensor:
    """Two sets of numbers between 1 and 2. They are always the same, and leave the fit's random numbers alone."""
    return 1 + torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))


def nearest(entries: Tensor, found: Tensor) -> Tensor:
    """The index of the entry closest to each value found."""
    ordered, order = entries.sort()
    return order[torch.bucketize(found.contiguous(), (ordered[1:] + ordered[:-1]) / 2)]


def agree(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).abs() <= 1e-12 * other.abs() + 1e-15


class Alike:
    """Children that are the same function of their systems' latents, as the columns of a table often are, are
    probed once. `kinds` is all else that the probing depends on, for each latent."""

    def __init__(self, latents: Sequence[Site], kinds: Mapping[str, Hashable]) -> None:
        self._latents, self._kinds = latents, kinds

    @cached_property
    def _places(self) -> dict[str, int]:
        return {site.name: place for place, site in enumerate(self._latents)}

    @cached_property
    def _layout(self) -> Hashable:
        return tuple((site.shape, self._kinds[site.name]) for site in self._latents)

    def probed(self, factor: Factor, probe: Callable[[], Found]) -> Found:
        grid, spec = factor.grid, factor.grid.shared.spec
        if spec is None or not grid.is_shared:  # the result would be as long as the rows
            return probe()
        cases = tuple((parent.name, parent.plates) for parent in grid.parents), tuple(grid.context)
        key = self._layout, spec.form, factor.site.shape, grid.axis, cases, self._steps(spec.nodes)
        return once(factor.program, key, probe)

    def _steps(self, roots: Sequence[Node]) -> Hashable:
        """The computation, with the latents known by their places instead of their names."""
        numbers: dict[Node, int] = {}
        pending = list(roots)
        while pending:  # in an order that depends on the computation alone, and not on when its steps were taken
            if (node := pending.pop()) not in numbers:
                numbers[node] = len(numbers)
                pending += node.inputs

        def step(node: Node) -> Any:
            if node.constant is not None:
                return node
            name = self._places.get(node.name, node.name) if node.op == "site" else "" if node.inputs else node.name
            inputs = hashable(swap(Node, lambda source: (Node, numbers[source]), (node.args, node.kwargs)))
            return node.op, name, node.shape, node.dtype, node.function, inputs

        return tuple(map(step, numbers)), tuple(numbers[root] for root in roots)


def prior_arguments(program: Program, site: Site) -> dict[str, Tensor]:
    """A prior's arguments in the site's own batch shape. They must not depend on other latents."""
    assert site.spec is not None
    if unknown := sorted(name for name in site.sources if program.sites[name].is_latent):
        raise NotApplicableError(f"the prior of {site.name!r} depends on {unknown[0]!r}")
    arguments = zip(site.spec.names, program.at({}).arguments(site), site.spec.event_dims, strict=True)
    return {
        name: value.expand((*site.cell_shape, *value.shape[value.dim() - dims :])) for name, value, dims in arguments
    }
