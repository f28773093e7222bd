"""What an engine returns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from torch import Tensor

from platelet.density.joint import Worlds
from platelet.engines.conjugate import ClosedForm


class Locals(Protocol):
    """The posterior of the continuous locals at a point estimate."""

    @property
    def names(self) -> Collection[str]: ...

    def moments(self, name: str) -> tuple[Tensor, Tensor]:
        """A site's mean and variance."""

    def sample(self, count: int) -> Worlds: ...


@dataclass(frozen=True, eq=False)
class Belief:
    """Weighted worlds: values of the continuous latents, and of any discrete ones that were not summed out.

    The other discrete latents follow from a world by elimination, and sites that no data depends on by sampling.

    - "point": the first world is the estimate. Any others are as good: ties, or other values of what is undetermined.
    - "closed": a world for each hypothesis, with the exact posterior of the continuous latents in `forms`.
    - "draws": equally weighted draws, chain after chain.
    """

    kind: Literal["point", "closed", "draws"]
    worlds: Worlds
    weights: Tensor
    forms: Sequence[Sequence[ClosedForm]] = ()
    chains: int = 1
    locals: Locals | None = None  # of a point, if any were integrated out


@dataclass(frozen=True, eq=False)
class Result:
    belief: Belief
    exact: bool
    converged: bool
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what a user should know, in plain words
    log_evidence: Callable[[], float] | None = None  # computed when it is asked for
    evidence_kind: str | None = None  # "exact", "estimate" or "lower bound"
    log_likelihood: Callable[[], float] | None = None
    sample_stats: dict[str, Any] = field(default_factory=dict)  # (chains, draws) arrays, under ArviZ's names
