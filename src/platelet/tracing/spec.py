"""A site's distribution as plain data: the nodes that it is made from, and how to make it from their values."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from platelet.ir.graph import Node
from platelet.torch_hooks import INVERSE_FIELD
from platelet.tracing.constructors import (
    INVERSE,
    Call,
    Slot,
)
from platelet.tracing.exact_zeros import REPLACEMENTS, WITH_LIMITS, Poisson

_STUDENTS = dist.StudentT, dist.MultivariateStudentT
_NORMAL_DF = 1e8  # with more, a Student t is no nearer to a normal than its log gammas are accurate


@dataclass(frozen=True, slots=True)
class Copy:
    """For a distribution that is not known by its constructor: the traced object, to be copied with other tensors."""

    template: Distribution = field(compare=False)
    settings: tuple[Any, ...]
    is_portable = False

    def build(self, tensors: Iterator[Tensor]) -> Distribution:
        return copied(self.template, lambda _: next(tensors), lambda _: None, {})


@dataclass(frozen=True, slots=True)
class Kept:
    """In a run that serves one evaluation, the distribution itself."""

    distribution: Distribution
    is_portable = False

    def build(self, tensors: Iterator[Tensor]) -> Distribution:
        return self.distribution


@dataclass(frozen=True)
class DistributionSpec:
    """The distribution inside any `to_event` and `mask` wrappers.

    A plain spec is a flat family, and `names` are its constructor's arguments. Any other has a `construction`.
    Unless that is a copy, the values of the nodes may have any batch shape.
    """

    family: type
    nodes: tuple[Node, ...]
    event_dim: int
    names: tuple[str, ...] = ()
    event_dims: tuple[int, ...] = ()  # of each node, how many trailing axes are not the site's cells; none for a copy
    options: tuple[tuple[str, Any], ...] = ()  # of a plain spec, the arguments that are not tensors
    construction: Call | Copy | Kept | None = None

    @property
    def is_plain(self) -> bool:
        return self.construction is None

    @property
    def is_portable(self) -> bool:
        """Whether it can be made again without the model's code."""
        return self.call.is_portable

    @property
    def samples_its_density(self) -> bool:
        """False for a user's subclass that has a `log_prob` of its own, but its parent's sampler."""
        for owner in self.family.__mro__:
            if owner.__module__.partition(".")[0] in ("torch", "pyro") or vars(owner).keys() & {"sample", "rsample"}:
                return True
            if "log_prob" in vars(owner):
                return False
        return True

    @property
    def form(self) -> tuple[Any, ...]:
        """What two specs must share to differ in their nodes alone."""
        family = self.family.__qualname__ if isinstance(self.construction, Copy) else self.family
        return family, self.names, self.options, self.construction, len(self.nodes)

    @property
    def call(self) -> Call | Copy | Kept:
        return self.construction or Call(self._exact_family, (*((name, Slot()) for name in self.names), *self.options))

    @property
    def _exact_family(self) -> type:
        if self.family in WITH_LIMITS:
            return WITH_LIMITS[self.family]
        may_vanish = self.family is dist.Poisson and self.nodes[0].op != "exp"
        return Poisson if may_vanish else REPLACEMENTS.get(self.family, self.family)

    @property
    def _freedoms(self) -> list[int]:
        """The places of a Student t's degrees of freedom, where latents decide them."""
        is_other = self.is_plain and self.family not in _STUDENTS
        slots = self.call.slots() if not is_other and isinstance(self.call, Call) else ()
        return [
            at for at, (kind, name) in enumerate(slots) if name == "df" and kind in _STUDENTS and self.nodes[at].sites
        ]

    def argument(self, name: str) -> Node:
        return self.nodes[self.names.index(name)]

    def with_nodes(self, nodes: Sequence[Node]) -> "DistributionSpec":
        return replace(self, nodes=tuple(nodes))

    def build(self, tensors: Sequence[Tensor], is_checked: bool = False) -> Distribution:
        """`is_checked` says that they are not proved in range, so that even an exponential may be zero."""
        if freedoms := self._freedoms:
            tensors = [own.clamp(max=_NORMAL_DF) if at in freedoms else own for at, own in enumerate(tensors)]
        if self.construction is None:
            family = Poisson if is_checked and self.family is dist.Poisson else self._exact_family
            return family(**dict(zip(self.names, tensors, strict=True)), **dict(self.options))
        built = self.construction.build(iter(tensors))
        # A mixture, for one, does not broadcast its parts against each other.
        cells = [tensor.shape[: -dims or None] for tensor, dims in zip(tensors, self.event_dims, strict=False)]
        batch_shape = np.broadcast_shapes(built.batch_shape, *cells)
        return built if batch_shape == built.batch_shape else built.expand(torch.Size(batch_shape))


def copied(item: Any, change: Callable[[Tensor], Tensor], note: Callable[[Any], None], copies: dict[int, Any]) -> Any:
    """A copy of a distribution with its tensors changed, down through its parts and transforms."""
    if isinstance(item, Tensor):
        return change(item)
    if isinstance(item, Constraint) and not any(isinstance(part, Tensor | Constraint) for part in vars(item).values()):
        return item  # such as `constraints.real`, which is compared by identity
    if type(item) in (list, tuple):
        return type(item)([copied(part, change, note, copies) for part in item])
    if isinstance(item, dict):
        return {key: copied(part, change, note, copies) for key, part in item.items()}
    if not hasattr(item, "__dict__") or isinstance(
        item, torch.nn.Module | type | FunctionType | MethodType | ModuleType
    ):
        note(item if isinstance(item, int | float | str) else type(item).__qualname__)
        return item
    if id(item) not in copies:
        copies[id(item)] = twin = copy.copy(item)
        note(type(item).__qualname__)  # a class that the model defines is another in each run
        for name, part in vars(item).items():
            is_cache = name == INVERSE_FIELD and not isinstance(item, INVERSE)  # a transform keeps its inverse
            part = (None, None) if name == "_cached_x_y" else part  # and its last input and output
            vars(twin)[name] = None if is_cache else copied(part, change, note, copies)
    return copies[id(item)]
