"""The discrete latents that are summed out, and the proof that each row of one affects only its own row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from platelet.errors import LimitError, NotApplicableError
from platelet.ir.axes import one_row
from platelet.ir.graph import ancestors
from platelet.tracing import Plate, Program, Site

MOST_JOINT_STATES = 2**16


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable for each member of `plates`. Its states run through all values of the site's other cells."""

    site: Site
    plates: tuple[Plate, ...]
    alias: str | None = None  # the chain, if this is one of its states

    @property
    def name(self) -> str:
        return self.alias or self.site.name

    @cached_property
    def joint_shape(self) -> tuple[int, ...]:
        shape = list(self.site.cell_shape)
        for plate in self.plates:
            shape[self.site.cell_axis(plate)] = 1
        return tuple(shape)

    @cached_property
    def size(self) -> int:
        return (self.site.n_states or 0) ** math.prod(self.joint_shape)

    @cached_property
    def codes(self) -> Tensor:
        """The site's codes in each state: (size, *joint_shape)."""
        base = self.site.n_states or 0
        places = base ** torch.arange(math.prod(self.joint_shape)).flip(0)
        return (torch.arange(self.size)[:, None] // places % base).reshape(self.size, *self.joint_shape)

    def values_for(self, states: Tensor) -> Tensor:
        """The site's values, from states with a leading axis and then the plates' batch axes."""
        site = self.site
        n_batch = len(site.shape) - site.event_dim
        states = states.reshape(len(states), *[1] * n_batch, *states.shape[1:])
        states = states.reshape(
            len(states), *states.shape[states.dim() - n_batch :], *[1] * (len(site.cell_shape) - n_batch)
        )
        codes = self.codes.expand(self.size, *site.cell_shape).gather(0, states.expand(len(states), *site.cell_shape))
        return site.decode(codes)


def as_variable(program: Program, site: Site, children: Sequence[Site]) -> Variable:
    if site.n_states is None:
        family = site.spec.family.__name__ if site.spec else ""
        raise NotApplicableError(
            f"Site {site.name!r} is an unobserved {family} with too many states to sum over, and other sites depend "
            "on it. Observe it, or write it as a Categorical over the values that matter."
        )
    if site.scale is not None:
        raise NotApplicableError(
            f"Site {site.name!r} is discrete and inside poutine.scale, which has no meaning once it is summed out. "
            "Pass row frequencies as fit(..., weights=) instead."
        )
    spoilers = {
        plate: next((child for child in children if program.opacity or not _is_row_wise(site, plate, child)), None)
        for plate in site.plates
    }
    variable = Variable(site, tuple(plate for plate, spoiler in spoilers.items() if spoiler is None))
    if math.prod(variable.joint_shape) * math.log(site.n_states) > math.log(MOST_JOINT_STATES) + 1e-9:
        spoiler = next((child for child in spoilers.values() if child is not None), None)
        why = "its cells are not in a plate" if spoiler is None else f"{spoiler.name!r} mixes its members"
        raise LimitError(
            f"Site {site.name!r} has {site.n_states}^{math.prod(variable.joint_shape)} joint states, because "
            f"{program.opacity.reason if program.opacity else why}, and at most {MOST_JOINT_STATES:,} can be summed "
            "over. Put it in a plate, and put the sites that use it inside that plate, each using its own member."
        )
    if site.is_chain and not variable.plates:
        raise NotApplicableError(f"The chain {site.name!r} can be summed out only if each step uses its own state.")
    is_linked = site.is_chain or program.rows not in variable.plates
    if program.weights is not None and program.rows in site.plates and is_linked and not program.is_empty:
        raise NotApplicableError(f"Rows cannot be weighted, since the rows of {site.name!r} affect one another.")
    return variable


def _is_row_wise(parent: Site, plate: Plate, child: Site) -> bool:
    if plate not in child.plates:
        return False
    if plate.size == 1:
        return True
    roots = one_row([(node, axis) for node, axis in child.node_axes(plate) if parent.name in node.sites])
    for node in ancestors(roots, lambda node: node.op != "row" and parent.name in node.sites):
        if parent.name in node.sites and node.op == "site":
            return False
        if parent.name in node.sites and node.op == "row":
            source, axis = node.args
            if source.op != "site" or axis != parent.axis(plate):
                return False
    return True
