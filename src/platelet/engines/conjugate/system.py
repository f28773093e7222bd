"""What a conjugate family provides: a `System`, its `Statistics` and its `ClosedForm`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, Self, TypeVar, cast

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from platelet.density.coordinates import Coordinates
from platelet.density.factor import Factor
from platelet.density.joint import Samples
from platelet.density.terms import Table
from platelet.engines.conjugate.statistics import Arrays, Statistics
from platelet.errors import NotApplicableError
from platelet.tracing import Program, Site

Values = dict[str, Tensor]
Own = TypeVar("Own", bound=Statistics)


@dataclass(frozen=True)
class MStep:
    """The most probable values given some statistics."""

    values: Values
    undetermined: tuple[str, ...] = ()  # sites with entries that could be anything


@dataclass(frozen=True)
class Conflict:
    """Several modes given the same statistics, as when a prior is at odds with the data."""

    best: Values
    margin: float  # in log density, over the next best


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


@dataclass(frozen=True, eq=False)
class Component:
    """Latents that share no factor with any other continuous latent."""

    program: Program
    latents: list[Site]
    factors: list[Factor]  # those that count and hold any of the latents, priors included
    priors: frozenset[str]  # the latents whose priors count

    @property
    def children(self) -> list[Factor]:
        names = {site.name for site in self.latents}
        return [factor for factor in self.factors if factor.site.name not in names]


class ClosedForm(ABC):
    """The exact posterior of a system's latents."""

    system: "System"

    @abstractmethod
    def moments(self) -> tuple[Values, Values]:
        """The mean and the variance of each site."""

    def centre(self) -> Values:
        """A point well inside the posterior."""
        return self.moments()[0]

    @abstractmethod
    def sample(self, count: int) -> Samples: ...

    @abstractmethod
    def log_density(self, values: Values) -> Tensor: ...

    @abstractmethod
    def expected_logs(self) -> dict[str, Tensor]:
        """For each child that has summed-out variables, its expected table less its table at the centre."""

    @abstractmethod
    def serialised(self) -> Arrays:
        """The numbers that define it, for `System.restored`. Saved fits hold them, so their names are fixed."""

    def distribution(self, name: str) -> Distribution:
        """A site's marginal posterior. Raises NotApplicableError if Pyro has no such distribution."""
        raise NotApplicableError(f"the posterior of {name!r} is no distribution of Pyro's")

    def predictive(self, factor: Factor) -> Predictive:
        """For a child in any program of the same model. Raises NotApplicableError if there is no closed form."""
        raise NotApplicableError(f"the predictive distribution of {factor.site.name!r} has no closed form")


class System(ABC, Generic[Own]):
    """A component whose latents are conjugate to all of their children. Each subclass is a family."""

    family: ClassVar[str]  # its name in saved fits
    statistics_type: ClassVar[type[Statistics]]

    def __init__(self, component: Component) -> None:
        """Raises NotApplicableError, with the reason, unless every prior and every child fits the family."""
        self.program, self.latents, self.priors = component.program, component.latents, component.priors

    @staticmethod
    @abstractmethod
    def supports(site: Site) -> bool:
        """Whether the family has latents with this site's support."""

    @classmethod
    def recognise(cls, component: Component, earlier: Own | None = None) -> Self:
        """The system, ready for statistics that include the `earlier` ones of other rows."""
        return cls(component)

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def statistics(self, marginals: Mapping[str, Tensor], values: Values | None = None) -> Own:
        """Expected under the posterior over each child's summed-out variables.

        The missing entries of vectors are expected under `values`, or roughly if there are none yet.
        """

    @abstractmethod
    def maximise(self, statistics: Own, current: Values, spare: Values) -> MStep:
        """Climb from `current`; in one step to the mode if `require_joint` passes. Undetermined entries take
        their `spare` values. Raises UndefinedError where the density is unbounded."""

    @abstractmethod
    def posterior(self, statistics: Own) -> ClosedForm: ...

    @abstractmethod
    def restored(self, arrays: Mapping[str, Tensor]) -> ClosedForm:
        """The closed form that was serialised."""

    @abstractmethod
    def log_kernel(self, statistics: Own, values: Values) -> Tensor:
        """The log likelihood of the rows that gave these statistics, up to a constant."""

    @abstractmethod
    def reference(self, statistics: Own) -> Values:
        """A point at which those rows' likelihood is moderate, so that its logarithm keeps its digits."""

    # The rest serve a family as they are, unless its latents are coupled or it has a faster way.

    def require_shapes(self, arrays: Mapping[str, Tensor], **shapes: Sequence[int]) -> None:
        """For `restored`, whose arrays may come from a file."""
        if any(arrays[name].shape != tuple(shape) for name, shape in shapes.items()):
            raise NotApplicableError(f"the closed form of {self.latents[0].name!r} has another shape in this model")

    def require_joint(self) -> None:
        """Raise NotApplicableError if each latent is conjugate only given the others."""

    @cached_property
    def is_joint(self) -> bool:
        try:
            self.require_joint()
        except NotApplicableError:
            return False
        return True

    def conflict(self, statistics: Own, in_logarithms: bool) -> Conflict | None:
        """None if steps in turn end at one mode from every start. `in_logarithms` measures scales as mass does."""
        return None

    def empty_statistics(self) -> Own:
        return self.statistics({}).scaled(0.0)

    def compressed(self, statistics: Own) -> Own:
        """The same statistics, in a size that does not grow with the rows."""
        return statistics

    def drawn_statistics(self, marginals: Mapping[str, Tensor], values: Values) -> Own:
        """Given marginals that are certain, and with a draw of any entries that vectors lack."""
        return self.statistics(marginals, values)

    def conditional(self, statistics: Own, current: Values, at_random: bool) -> Values:
        """A Gibbs step from `current`: a draw, or else the centre."""
        form = self.posterior(statistics)
        return {name: draws[0] for name, draws in form.sample(1).items()} if at_random else form.centre()

    def softened(self, values: Values, n_rows: int) -> Values:
        """Values fitted to a sample, moved so that they rule out none of the other rows."""
        return values

    @cached_property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.program, self.latents)

    def unconstrained(self, values: Values) -> Tensor:
        """The values as a vector in which any point is valid, for EM to extrapolate in."""
        return torch.from_numpy(self._coordinates.vector(values))

    def constrained(self, vector: Tensor) -> Values:
        return self._coordinates.values(vector.numpy())

    def metric(self, statistics: Own, values: Values) -> Tensor:
        """For each entry of that vector, about one over its standard error if nothing were hidden."""
        return torch.ones(self._coordinates.size)

    def terms(self, values: Values) -> dict[str, Table]:
        """The children's tables for `Joint.quick_tables`, where the system can make them faster than a replay."""
        return {}

    @property
    def quick_priors(self) -> Collection[str]:
        """The latents whose priors `log_prior` adds up, faster than a replay."""
        return ()

    def log_prior(self, values: Values) -> float:
        return 0.0

    @property
    def has_cliffs(self) -> bool:
        """Whether a prior is too steep for a sampler that follows gradients."""
        return False

    @classmethod
    def merged(cls, systems: Sequence[Self]) -> Sequence[Self]:
        """The same latents in fewer systems, whose steps take a few large operations instead of many small ones."""
        return systems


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


def prior_not_conjugate(site: Site) -> NotApplicableError:
    return NotApplicableError(f"the {family_name(site)} prior of {site.name!r} is not conjugate")


def child_not_conjugate(site: Site, has_prior: bool) -> NotApplicableError:
    """Maximum likelihood has no prior to blame."""
    child = f"the {family_name(site)} site {site.name!r}"
    return NotApplicableError(
        f"the prior is not conjugate to {child}" if has_prior else f"no formula maximises the likelihood of {child}"
    )


@dataclass(frozen=True)
class _ByValue:
    """Stands in for a distribution, so that a factor lays a function out with its masks and gaps."""

    log_prob: Callable[[Tensor], Tensor]
    support = constraints.real


def table_of(factor: Factor, by_value: Callable[[Tensor], Tensor]) -> Tensor:
    """The factor's table, if this function of the site's value were its log density.

    A continuous latent has no one value, so for it the function must be a constant.
    """
    state = factor.program.at({factor.site.name: factor.site.example} if factor.is_valued else {})
    return factor.from_distribution(cast(Distribution, _ByValue(by_value)), state)
