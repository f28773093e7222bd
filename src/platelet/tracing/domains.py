"""Which of Pyro's constraints on a site's arguments and value hold always, by its graph, and which must be checked."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints
from torch.distributions.constraints import Constraint

from platelet.ir.axes import carried_axes
from platelet.ir.graph import Node, Replay
from platelet.ir.ranges import BELOW_ONE, Range, Ranges, is_selection, operands
from platelet.ir.singularities import Singularities
from platelet.tracing.constructors import Call, Slot
from platelet.tracing.fence import WEIGHTS, Fence
from platelet.tracing.site import Site
from platelet.tracing.spec import DistributionSpec
from platelet.tracing.supports import base_support, bounds_of, has_moving_bounds

_IMPLIES: dict[type, Constraint] = {
    type(constraints.simplex): WEIGHTS,
    type(constraints.corr_cholesky): constraints.lower_cholesky,
}


class Check(NamedTuple):
    """Of the argument at `place`, which has `axes` that are not cells. It must exceed the argument at `above`."""

    place: int
    constraint: Constraint
    axes: int
    above: int | None = None


class Domains:
    """For an `opaque` program, whose graph proves nothing, everything is checked.

    The arguments in `wholes` hold some rows of those tensors, and what is proved holds for any.
    """

    def __init__(
        self, sites: Mapping[str, Site], fixed: Replay, opaque: bool, wholes: Mapping[str, Tensor] | None = None
    ) -> None:
        self._sites, self._fixed, self._opaque = sites, fixed, opaque
        self._source = _Known(sites, fixed, wholes or {})
        self._ranges = Ranges(self._source)
        self.singularities = None if opaque else Singularities(self._ranges)
        self._checks: dict[int, tuple[DistributionSpec, list[Check]]] = {}

    def checks(self, spec: DistributionSpec) -> list[Check]:
        """Those of its arguments that are not proved valid."""
        if self._opaque:
            return list(_argument_checks(spec))
        if self._checks.get(id(spec), (None,))[0] is not spec:
            self._checks[id(spec)] = spec, [check for check in _argument_checks(spec) if not self._holds(spec, check)]
        return self._checks[id(spec)][1]

    def confined(self, spec: DistributionSpec, arguments: Sequence[Tensor], fence: Fence) -> list[Tensor]:
        """The arguments, with something valid wherever the fence finds them not to be."""
        arguments = list(arguments)
        for place, constraint, axes, above in self.checks(spec):
            constraint = constraint if above is None else constraints.greater_than(arguments[above])
            arguments[place] = fence.confine(constraint, arguments[place], axes)
        return arguments

    def is_proved(self, site: Site) -> bool:
        """Whether its arguments and value are always valid."""
        spec = site.spec
        if spec is None or site.is_flat:
            return True
        is_taken_apart = isinstance(spec.call, Call) and spec.family is not dist.TransformedDistribution
        return is_taken_apart and not self.checks(spec) and not may_leave_support(site)

    def _holds(self, spec: DistributionSpec, check: Check) -> bool:
        node, constraint = spec.nodes[check.place], check.constraint
        if check.above is not None:
            low, high = self._ranges(spec.nodes[check.above]), self._ranges(node)
            return low.is_finite and high.is_finite and (low.high < high.low or (low.high == 0 and high.is_positive))
        if constraint is constraints.real:
            return not self._ranges.may_be_nan(node)
        if constraint.event_dim:
            return self._inherits(node, constraint) or (constraint is WEIGHTS and self._is_positive(node))
        if constraint.is_discrete and not self._is_whole(node):
            return False
        return _is_within(self._ranges(node), constraint)

    def _is_positive(self, node: Node) -> bool:
        found = self._ranges(node)
        return found.is_finite and found.is_positive

    def _is_whole(self, node: Node) -> bool:
        while is_selection(node):
            node = node.args[0]
        if self._source.is_data(node):
            return bool((self._fixed(node).double() % 1 == 0).all())
        site = self._sites.get(node.name) if node.op == "site" else None
        return not node.dtype.is_floating_point or (site is not None and site.is_discrete)

    def _inherits(self, node: Node, constraint: Constraint) -> bool:
        """Whether its vectors or matrices are whole ones of a site or of the data that satisfy the constraint."""
        if self._source.is_data(node):
            fence = Fence()
            fence.confine(constraint, self._fixed(node))
            return fence.fits is None or bool(fence.fits.all())
        if node.op == "site":
            support = base_support(self._sites[node.name].support) if node.name in self._sites else None
            return support is constraint or _IMPLIES.get(type(support)) is constraint
        return self._keeps(node, constraint)

    def _keeps(self, node: Node, constraint: Constraint) -> bool:
        if node.op == "stack":
            return self._keeps_events(node, constraint) and all(self._inherits(n, constraint) for n in node.inputs)
        if node.op in ("mul", "div") and constraint in (constraints.positive_definite, constraints.lower_cholesky):
            orders = [operands(node), operands(node)[::-1]][: 1 if node.op == "div" else 2]
            return not node.kwargs and any(self._scales(factor, matrix, constraint) for matrix, factor in orders)
        if node.op == "div" and constraint is WEIGHTS and _is_normalisation(node):
            return self._inherits(node.inputs[0], constraint)
        if node.op == "inverse" and constraint is constraints.positive_definite:
            return self._inherits(node.inputs[0], constraint)
        return is_selection(node) and self._keeps_events(node, constraint) and self._inherits(node.args[0], constraint)

    def _scales(self, factor: Any, matrix: Any, constraint: Constraint) -> bool:
        """A positive number keeps a matrix definite, and any positive cells keep it a Cholesky factor."""
        if not isinstance(matrix, Node) or len(matrix.shape) < 2:
            return False
        shape, found = getattr(factor, "shape", ())[-2:], self._ranges.of(factor)
        is_even = math.prod(shape) == 1 or (constraint is constraints.lower_cholesky and matrix.shape[-1] > 1)
        return is_even and found.is_finite and found.is_positive and self._inherits(matrix, constraint)

    @staticmethod
    def _keeps_events(node: Node, constraint: Constraint) -> bool:
        events = range(-constraint.event_dim, 0)
        if node.op == "row":
            return node.args[1] not in events
        maps = carried_axes(node)[: None if node.op == "stack" else 1]
        return all(axes.get(axis) == axis for axes in maps for axis in events)


@dataclass(frozen=True, eq=False)
class _Known:
    sites: Mapping[str, Site]
    fixed: Replay
    wholes: Mapping[str, Tensor]

    def is_data(self, node: Node) -> bool:
        return not node.sites and node.arguments.isdisjoint(self.wholes)

    def __call__(self, node: Node) -> Range | None:
        if self.is_data(node):
            return Range.of(self.fixed(node))
        if node.op == "argument":
            return Range.of(self.wholes[node.name])
        if node.op != "site":
            return None
        site = self.sites.get(node.name)
        return Range(is_finite=True) if site is None else _range_of(site)


def _is_normalisation(node: Node) -> bool:
    """Whether it is `x / x.sum(-1, keepdim=True)`, as a Categorical makes of its probabilities."""
    parts = operands(node)
    total = parts[-1]
    is_total = isinstance(total, Node) and total.op == "sum" and total.args == (parts[0], -1)
    return is_total and total.kwargs == {"keepdim": True} and not node.kwargs  # type: ignore[attr-defined]


def _range_of(site: Site) -> Range:
    """By its support, since a prediction gives even an observed site other values."""
    support = base_support(site.support)
    is_open = site.data is None and not site.holds_data and not site.is_discrete
    if support is constraints.simplex:
        return Range(0.0, 1.0, is_open, True)
    if support is constraints.boolean:
        return Range(0.0, 1.0, False, True)
    low, high = (None, None) if has_moving_bounds(support) and (site.sources or site.arguments) else bounds_of(support)
    low = -math.inf if low is None else float(torch.as_tensor(low).min())
    high = math.inf if high is None else float(torch.as_tensor(high).max())
    is_nonzero = low > 0 or (is_open and not support.event_dim)
    return Range(low, BELOW_ONE if is_open and high == 1 else high, is_nonzero, True)


def _is_within(found: Range, constraint: Constraint) -> bool:
    low, high = bounds_of(constraint)
    if not found.is_finite or (low is None and high is None):
        return False
    is_strict = isinstance(constraint, constraints.greater_than)
    is_above = low is None or found.low > low or (found.low == low and (not is_strict or found.is_positive))
    is_closed = isinstance(constraint, constraints.interval | constraints.integer_interval)
    return is_above and (high is None or found.high < high or (found.high == high and is_closed))


def may_leave_support(site: Site) -> bool:
    """Data is checked once against fixed bounds, and a continuous latent is mapped onto its support."""
    if site.expression is not None:
        return True
    return has_moving_bounds(site.support) and (site.is_evidence or site.is_discrete)


def _argument_checks(spec: DistributionSpec) -> Iterator[Check]:
    if not isinstance(call := spec.call, Call):
        return
    for place, (family, name) in enumerate(_slots(call)):
        axes = spec.event_dims[place]
        if issubclass(family, torch.distributions.Uniform) and name == "high":
            yield Check(place, constraints.real, axes, above=place - 1)
        elif issubclass(family, torch.distributions.Wishart):
            matrix = constraints.lower_cholesky if name == "scale_tril" else constraints.positive_definite
            freedom = constraints.greater_than(spec.nodes[-1].shape[-1] - 1 if spec.is_plain else 0)
            yield Check(place, freedom if name == "df" else matrix, axes)
        elif issubclass(family, Transform):
            yield Check(place, constraints.real, axes)
        elif (constraint := declared(family).get(name)) is not None:
            yield Check(place, WEIGHTS if constraint is constraints.simplex else constraint, axes)


def declared(holder: Any) -> dict[str, Constraint]:
    """The constraints that Pyro checks on the arguments of a family or a distribution."""
    found = getattr(holder, "arg_constraints", None)
    if not isinstance(found, dict):
        return {}
    return {name: base_support(each) for name, each in found.items() if not constraints.is_dependent(each)}


def _slots(call: Call) -> Iterator[tuple[type, str]]:
    """The class and the parameter that each tensor goes to."""
    family = call.constructor if isinstance(call.constructor, type) else object
    for name, argument in call.arguments:
        for part in argument if isinstance(argument, tuple) else (argument,):
            yield from _slots(part) if isinstance(part, Call) else [(family, name)] * isinstance(part, Slot)


def check_copy(distribution: Distribution, fence: Fence, cells: torch.Size) -> None:
    """The arguments of a distribution that is not known by its constructor, and those of its parts."""
    own = vars(distribution)
    for name, constraint in declared(distribution).items():
        if isinstance(value := own.get(name), Tensor):
            is_by_cell = value.shape[: len(cells)] == cells
            fence.confine(constraint, value, value.dim() - len(cells) * is_by_cell)
    for part in own.values():
        if isinstance(part, Distribution):
            check_copy(part, fence, cells)
