"""The result of a fit."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from platelet.data import Table, read_data
from platelet.data.partitions import is_partitioned
from platelet.density.coordinates import Coordinates
from platelet.engines.problem import Options
from platelet.engines.result import Result
from platelet.errors import NotApplicableError, PlateletError, UndefinedError
from platelet.posterior import predicting, sequences
from platelet.posterior.marginals import Marginals
from platelet.posterior.prediction import Prediction, probability_table
from platelet.posterior.sampler import Sampler
from platelet.posterior.simulation import draw_data
from platelet.posterior.summary import default_sites, members_of, summarise
from platelet.program import Program, Site, isolated

if TYPE_CHECKING:
    import pandas as pd

    from platelet.networks import Network
    from platelet.posterior.evidence import LogEvidence
    from platelet.posterior.memory import Memory
    from platelet.posterior.reweighting import Particles

DRAWS = 1000  # a chain, where the engine made none
_TITLES = {"ml": "Maximum likelihood", "map": "MAP estimate", "bayes": "Posterior"}


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What a fit learned. Under "ml" and "map" it is a point in the parameters, and a posterior over the locals."""

    program: Program
    options: Options
    method: str
    reason: str
    result: Result = field(repr=False)
    memory: "Memory | None" = None  # in place of the rows, if it holds none; `program` is then read on blanks
    particles: "Particles | None" = None  # behind draws that were reweighted

    def __post_init__(self) -> None:
        if self.options.executor is not None:  # it may be shut down long before the posterior is done with
            object.__setattr__(self, "options", replace(self.options, executor=None))

    @property
    def estimate(self) -> str:
        return self.options.estimate

    @property
    def exact(self) -> bool:
        return self.result.exact

    @property
    def converged(self) -> bool:
        return self.result.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """Anything that limits the result, in plain words."""
        return self.result.notes

    @property
    def diagnostics(self) -> dict[str, Any]:
        return self.result.diagnostics | {"notes": list(self.notes)}

    @property
    def n_rows(self) -> int:
        """How many rows it has learned from."""
        return self.memory.n_rows if self.memory else self.program.n_rows or self.program.binding.n_rows

    @property
    def has_rows(self) -> bool:
        """False after a fit by partition, an exact update, or loading a fit that was saved without its rows."""
        return self.memory is None

    def holds(self, site: str) -> bool:
        """Whether it has results for this site, which for a per-row site needs the rows."""
        return self.memory is None or self.program.site(site).name not in self.memory.outline.withheld

    def require_rows(self, task: str) -> None:
        if not self.has_rows:
            raise NotApplicableError(
                f"{task} needs the training rows, which this fit does not hold: it was fitted by partition, saved "
                "without them, or updated exactly. Fit all the rows at once in memory, and save with rows=True."
            )

    def without_rows(self) -> "Posterior":
        """The same fit, holding no training rows and no per-row results."""
        if self.memory or (self.program.is_empty and not any(site.data for site in self.program.sites.values())):
            return self
        return self._without_rows

    @cached_property
    def _without_rows(self) -> "Posterior":
        from platelet.posterior.memory import without_rows

        program, result, memory = without_rows(self.program, self.options, self.result)
        particles = self.particles
        if particles is not None:  # discrete latents that were just drawn have no place among the engine's own draws
            worlds = {name: value for name, value in particles.worlds.items() if name in result.belief.worlds}
            particles = replace(particles, worlds=worlds) if worlds.keys() == result.belief.worlds.keys() else None
        return replace(self, program=program, result=result, memory=memory, particles=particles)

    def _site(self, name: str) -> Site:
        if not self.holds(name):
            self.require_rows(f"A result for {name!r}")
        return self.program.site(name)

    def _answerable(self, target: str | None, given: Any, new: str | Collection[str] | None = None) -> Table:
        table, program = read_data(given), self.program
        if self.memory is not None and (target is None or target in program.sites or target in program.aliases):
            site = None if target is None else program.site(target)
            if name := self.memory.lacks(program, self.result.belief, site, table, new):
                self.require_rows(f"This prediction uses {name!r}, so it")
        return table

    @cached_property
    def n_parameters(self) -> int:
        """The number of free values among the parameters. A table of k probabilities has k - 1."""
        sites = [self._site(name) for name, s in self.program.sites.items() if s.role == "parameter" and s.is_latent]
        with isolated():
            continuous = Coordinates(self.program, [site for site in sites if not site.is_discrete]).size
        return continuous + sum(math.prod(site.cell_shape) for site in sites if site.is_discrete)

    @cached_property
    def _evidence(self) -> "LogEvidence | None":
        from platelet.posterior.evidence import evidence_of

        is_estimable = self.method == "mcmc" and self.converged and self.has_rows
        return evidence_of(self) if self.result.log_evidence or is_estimable else None

    @property
    def log_evidence(self) -> float | None:
        """log P(data) under Bayes. After MCMC that converged, it is estimated from the draws when first asked for."""
        return None if self._evidence is None else self._evidence.value

    @property
    def evidence_kind(self) -> str | None:
        """One of "exact", "estimate", "lower bound", and "undefined" under an improper prior."""
        return None if self._evidence is None else self._evidence.kind

    @property
    def evidence_error(self) -> float | None:
        """The Monte Carlo standard error of an estimate."""
        return None if self._evidence is None else self._evidence.error

    @cached_property
    def log_likelihood(self) -> float | None:
        """log P(data | estimate) under ML and MAP, with the locals summed or integrated out."""
        with isolated():
            return self.result.log_likelihood() if self.result.log_likelihood else None

    @cached_property
    def shape_of_draws(self) -> tuple[int, int]:
        belief = self.result.belief
        if belief.kind == "draws":
            return belief.chains, len(belief.weights) // belief.chains
        return self.options.chains, self.options.draws or DRAWS

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.program, self.result.belief, math.prod(self.shape_of_draws), self.options.seed)

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self.program, self.result.belief, lambda: self._sampler, self.options.seed)

    def _defined(self, site: Site, values: Tensor, lead: int = 0) -> Tensor:
        """Drop the row that stands in for none, and refuse an answer that is undefined throughout."""
        if self.program.is_empty and self.program.rows in site.plates and self.program.rows:
            return values.narrow(lead + len(site.shape) + site.axis(self.program.rows), 0, 0)
        if self.result.belief.kind == "point" and self.notes and values.isnan().all():
            raise UndefinedError(f"There is no single estimate of {site.name!r}. {' '.join(self.notes)}")
        return values

    def mean(self, site: str) -> np.ndarray:
        """In the site's own shape; NaN in entries that the data leaves undetermined."""
        found = self._site(site)
        return self._defined(found, self._marginals.moments(found)[0]).numpy().copy()

    def sd(self, site: str) -> np.ndarray:
        found = self._site(site)
        return self._defined(found, self._marginals.moments(found)[1]).sqrt().numpy()

    def draws(self, site: str) -> np.ndarray:
        """(chains, draws, *shape), with states as codes. The draws of different sites belong together."""
        found = self._site(site)
        with isolated():
            values = self._defined(found, self._sampler.draws(found.name), lead=1)
        return values.reshape(*self.shape_of_draws, *values.shape[1:]).numpy().copy()

    def probs(self, site: str) -> "pd.Series | pd.DataFrame":
        """Of a discrete site: a Series by state or, in a plate, a DataFrame of rows by states."""
        found = self._site(site)
        if not found.n_states:
            raise PlateletError(f"Site {site!r} has no states. Use .mean(), .sd() or .draws().")
        probs = self._defined(found, self._marginals.probs(found))
        table = probability_table(probs, found, members_of(self.program, found)[: probs.dim() - 1])
        return table if found.cell_shape else table.iloc[0].rename(found.name)

    def distribution(self, site: str) -> Distribution:
        """The site's posterior in closed form."""
        found, belief = self._site(site), self.result.belief
        with isolated():
            if found.n_states and found.law and (self.exact or belief.kind == "point"):
                probs = self._defined(found, self._marginals.probs(found))
                return dist.Bernoulli(probs[..., 1]) if found.law.family is dist.Bernoulli else dist.Categorical(probs)
            if belief.kind == "point" and found.name in belief.worlds:
                return dist.Delta(torch.tensor(self.mean(site)), event_dim=found.event_dim)
            try:
                closed = self._marginals.closed_form(found)
            except NotApplicableError as why:
                raise NotApplicableError(
                    f"The posterior of {site!r} has no closed form: {why}. Use .draws()."
                ) from None
            return closed.to_event(max(found.event_dim - len(closed.event_shape), 0))

    def summary(self, sites: Sequence[str] | None = None) -> "pd.DataFrame":
        """A row for each entry of each latent, and for each state of a discrete one. Per-row sites must be named."""
        if sites is None and not self.has_rows:
            sites = [site.name for site in default_sites(self.program) if self.holds(site.name)]
        return summarise(self, sites)

    def predict(
        self,
        target: str,
        given: Any = None,
        *,
        new: str | Collection[str] | None = None,
        unknown: str = "error",
        seed: int = 0,
    ) -> Prediction:
        """P(target | given, training data), for new members of the plates in `new`: by default the target's innermost.

        `unknown="missing"` sums out labels that the fit has not seen, instead of refusing them. If `given` is in
        partitions, the prediction's probabilities and moments are Dask collections.
        """
        predict = partial(self._predict, target, new, unknown, seed)
        if is_partitioned(given):
            from platelet.posterior.lazy import LazyPrediction, Rows

            return cast(Prediction, LazyPrediction(Rows.of(self, given), partial(predict, is_batch=True)))
        return predict(given)

    def _predict(
        self, target: str, new: Any, unknown: str, seed: int, given: Any, is_batch: bool = False
    ) -> Prediction:
        table, device = self._answerable(target, given, new), self.options.device
        return predicting.predict(self.program, self.result, target, table, new, unknown, seed, is_batch, device=device)

    def log_prob(self, rows: Any, *, unknown: str = "error", seed: int = 0) -> np.ndarray:
        """The predictive log density of each new row, with its missing cells summed out.

        For rows in partitions it is a Dask Series.
        """
        if is_partitioned(rows):
            from platelet.posterior.lazy import Rows

            return Rows.of(self, rows).numbers(partial(self.log_prob, unknown=unknown, seed=seed), "log_prob")
        table = self._answerable(None, rows)
        return predicting.log_prob(self.program, self.result, table, unknown, seed, device=self.options.device)

    def most_probable(self, site: str, given: Any = None) -> np.ndarray:
        """The jointly most probable states of a discrete site (Viterbi for a chain), in training rows or `given`."""
        if given is None:
            return sequences.most_probable(self.program, self.result, self._site(site).name, None)
        return sequences.most_probable(self.program, self.result, site, read_data(given))

    def forecast(self, target: str, steps: int = 1, given: Any = None, *, seed: int = 0) -> Prediction:
        """The next steps after the last training sequence, or after `given`."""
        if given is None:
            self.require_rows("A forecast with no given=")
        history = None if given is None else read_data(given)
        return sequences.forecast(self.program, self.result, target, steps, history, seed, device=self.options.device)

    def replicate(self, seed: int = 0) -> "pd.DataFrame | dict[str, np.ndarray]":
        """The training rows drawn again from one draw of the posterior, for predictive checks."""
        self.require_rows("Drawing the rows again")
        return draw_data(self.program, self.result.belief, seed)

    def update(self, rows: Any, *, weights: Any = None, executor: Any = None) -> "Posterior":
        """The fit after these further rows too. This one is unchanged. `executor` serves a refit, or partitions."""
        from platelet.posterior.updating import update

        return update(self, rows, weights, executor)

    def network(self) -> "Network":
        """The learned Bayes net with fixed tables: the estimate or, under Bayes, the posterior means."""
        from platelet.posterior.learned_network import network_of

        return network_of(self)

    def plot(self, *sites: str, **options: Any) -> Any:
        """A picture of the posterior of these sites, or of the parameters."""
        from platelet.posterior.plotting import plot_posterior

        return plot_posterior(self, *sites, **options)

    def to_arviz(self, **options: Any) -> Any:
        """The draws, with labelled dimensions, in the form that ArviZ reads."""
        from platelet.posterior.export import to_arviz

        return to_arviz(self, **options)

    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> Path:
        """Write a file that `platelet.load` reads. It holds the training rows only if `rows` is true."""
        from platelet.posterior.storage import save

        return save(self, path, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        from platelet.posterior.storage.saving import reduced

        return reduced(self)

    def __repr__(self) -> str:
        status = "exact" if self.exact else "converged" if self.converged else "NOT converged"
        heading = f"{_TITLES[self.estimate]} ({self.method}, {status})"
        return "\n".join([heading, self.summary().to_string(max_rows=40, float_format="{:.4g}".format), *self.notes])
