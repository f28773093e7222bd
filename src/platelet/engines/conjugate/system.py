"""What every conjugate family provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from platelet.density.factor import Factor
from platelet.density.joint import Samples
from platelet.density.terms import Table
from platelet.tracing import Program, Site

Values = dict[str, Tensor]


@dataclass(frozen=True)
class Step:
    """The most probable values given some statistics."""

    values: Values
    undetermined: tuple[str, ...] = ()  # sites with entries that could be anything


@dataclass(frozen=True)
class Predictive:
    """A child's distribution with the parameters integrated out."""

    distribution: Distribution  # its batch shape is (settings, *cell_shape), or broadcasts to that
    uses: list[Tensor]  # for each cell, the independent units of the posterior that it draws on
    state_probs: Tensor | None = None  # (settings, groups, cells, states), for a Bernoulli or Categorical
    table: Table | None = None  # the factor's, where it is had without a distribution for each row


@dataclass(frozen=True, eq=False)
class Child:
    """A site whose distribution a system's latents set."""

    factor: Factor

    @property
    def program(self) -> Program:
        return self.factor.program


class ClosedForm(ABC):
    """The exact posterior of a system's latents."""

    system: "System"

    @abstractmethod
    def moments(self) -> tuple[Values, Values]:
        """The mean and the variance of each site."""

    @abstractmethod
    def centre(self) -> Values:
        """A point well inside the posterior."""

    @abstractmethod
    def sample(self, count: int) -> Samples: ...

    @abstractmethod
    def log_density(self, values: Values) -> Tensor: ...

    @abstractmethod
    def distribution(self, name: str) -> Distribution:
        """A site's marginal posterior. Raises NotApplicableError if Pyro has no such distribution."""

    @abstractmethod
    def predictive(self, factor: Factor) -> Predictive:
        """For a child in any program of the same model. Raises NotApplicableError if there is no closed form."""


class System(ABC):
    """Latents that are conjugate to all of their children, and share none with other latents."""

    latents: list[Site]

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def statistics(self, marginals: Mapping[str, Tensor]) -> Any:
        """Sufficient statistics, expected under the posterior over each child's summed-out variables."""

    def statistics_at(self, marginals: Mapping[str, Tensor], values: Values | None) -> Any:
        """The same, with the missing entries of vectors expected under `values`, or roughly if there are none yet."""
        return self.statistics(marginals)

    @abstractmethod
    def maximise(self, statistics: Any, current: Values, spare: Values) -> Step:
        """Climb from `current`; in one step to the mode if `require_joint` passes. Undetermined entries take
        their `spare` values. Raises UndefinedError where the density is unbounded."""

    @abstractmethod
    def posterior(self, statistics: Any) -> ClosedForm: ...

    @abstractmethod
    def roots(self, values: Values) -> Tensor:
        """The values as a vector in which any point is valid: what must be positive is held by its square root."""

    @abstractmethod
    def from_roots(self, roots: Tensor) -> Values: ...

    @abstractmethod
    def metric(self, statistics: Any, values: Values) -> Tensor:
        """For each of the roots, about one over its standard error if nothing were hidden."""

    def require_joint(self) -> None:  # noqa: B027
        """Raise NotApplicableError if each latent is conjugate only given the others."""

    def terms(self, values: Values) -> dict[str, Table]:
        """The children's tables for `Joint.quick_tables`, where the system can make them faster than a replay."""
        return {}


class Packing:
    """Several sites as one flat tensor. `event` is the shape of the unit that is kept whole."""

    def __init__(self, sites: Sequence[Site], event: tuple[int, ...] = ()) -> None:
        self.sites, self.event = list(sites), event
        self.slices, self.size = {}, 0
        for site in sites:
            count = math.prod(site.shape) // math.prod(event)
            self.slices[site.name] = slice(self.size, self.size + count)
            self.size += count

    def pack(self, values: Mapping[str, Tensor]) -> Tensor:
        parts = [values[site.name].reshape(-1, *self.event) for site in self.sites]
        return torch.cat(parts) if parts else torch.zeros(0, *self.event)

    def unpack(self, flat: Tensor) -> Values:
        axis = flat.dim() - len(self.event) - 1
        lead = (slice(None),) * axis
        return {s.name: flat[(*lead, self.slices[s.name])].reshape((*flat.shape[:axis], *s.shape)) for s in self.sites}

    def names(self, marked: Tensor) -> tuple[str, ...]:
        return tuple(name for name, place in self.slices.items() if marked[place].any()) if marked.any() else ()


def family_name(site: Site) -> str:
    return site.spec.family.__name__ if site.spec else site.kind
