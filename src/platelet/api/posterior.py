"""What `fit` returns: a fit, with everything that can be asked of it."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from platelet.data import read_every_row
from platelet.data.partitions import is_partitioned
from platelet.posterior.fit import Fit
from platelet.posterior.simulation import replicate
from platelet.posterior.standard_errors import StandardErrors
from platelet.posterior.summary import default_sites, summarise
from platelet.predict import queries, sequences
from platelet.predict.compiled import KernelCache
from platelet.predict.prediction import Prediction
from platelet.tracing.binding import Model
from platelet.tracing.checks import NoSuchMemberError

if TYPE_CHECKING:
    import pandas as pd

    from platelet.networks import Network
    from platelet.posterior.evidence import LogEvidence

_FEW = 500  # parameters
_TITLES = {"ml": "Maximum likelihood", "map": "MAP estimate", "bayes": "Posterior"}


class Posterior(Fit):
    """What a fit learned. Under "ml" and "map" it is a point in the parameters, and a posterior over the locals."""

    @classmethod
    def of(cls, fit: Fit) -> "Posterior":
        return cls(**{each.name: getattr(fit, each.name) for each in fields(fit)})

    @cached_property
    def _kernels(self) -> KernelCache:
        return KernelCache(self.program, self.result)

    def _is_plain(self, unknown: str, seed: int) -> bool:
        """Whether a kernel may answer. It needs neither option, and leaves wrong ones to be refused."""
        return self.options.device is None and unknown in ("error", "missing") and type(seed) is int and seed >= 0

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

    def summary(
        self, sites: Sequence[str] | None = None, *, interval: float = 0.9, standard_errors: bool | None = None
    ) -> "pd.DataFrame":
        """A row for each entry of each latent, and for each state of a discrete one. Per-row sites must be named.

        The central intervals hold the probability `interval`. A point estimate comes with its standard errors: by
        default, if it has no more than 500 parameters.
        """
        if sites is None and not self.has_rows:
            sites = [site.name for site in default_sites(self.program) if self.holds(site.name)]
        is_wanted = self.estimate != "bayes" and (
            self.n_parameters <= _FEW if standard_errors is None else standard_errors
        )
        return summarise(self, sites, self._errors if is_wanted else None, interval)

    @cached_property
    def _errors(self) -> StandardErrors:
        return StandardErrors(Fit(self.program, self.options, self.method, self.reason, self.result, self.memory))

    def standard_error(self, site: str) -> np.ndarray:
        """Of a parameter or a deterministic site under ML or MAP. NaN in entries on an edge, or undetermined."""
        return self._errors.of(site)

    def predict(
        self,
        target: str,
        given: Any = None,
        *,
        do: Mapping[str, Any] | None = None,
        assume_identified: bool = False,
        new: str | Collection[str] | None = None,
        unknown: str = "error",
        seed: int = 0,
    ) -> Prediction:
        """P(target | given, training data), for new members of the plates in `new`: by default the target's innermost.

        `do` sets sites from outside, so that they tell nothing of their causes. An effect that a hidden confounder
        leaves open is refused, unless you `assume_identified`.

        `unknown="missing"` sums out labels that the fit has not seen, instead of refusing them. If `given` is in
        partitions, the prediction's probabilities and moments are Dask collections.
        """
        target = self.program.key_for(target)
        predict = partial(self._predict, target, new, unknown, seed, do=do or None, assume_identified=assume_identified)
        if is_partitioned(given):
            from platelet.predict.lazy import LazyPrediction, Rows

            return cast(Prediction, LazyPrediction(Rows.of(self, given), partial(predict, is_batch=True)))
        return predict(given)

    def _predict(
        self,
        target: str,
        new: Any,
        unknown: str,
        seed: int,
        given: Any,
        is_batch: bool = False,
        do: Any = None,
        assume_identified: bool = False,
    ) -> Prediction:
        table, device = read_every_row(given), self.options.device
        is_plain = new is None and do is None and self._is_plain(unknown, seed)
        if is_plain and (quick := self._kernels.predict(target, table, seed)):
            return quick
        try:
            query = queries.Query(self.program, target, table, new, unknown, do, assume_identified)
            return query.predict(self.result, seed, is_batch, device)
        except NoSuchMemberError:
            from platelet.predict.forecasting.forecasts import at_later_times

            is_asked_plainly = new is None and do is None
            if not (is_asked_plainly and (later := at_later_times(self.program, self.result, target, table, seed))):
                raise
            return later

    def log_prob(self, rows: Any, *, unknown: str = "error", seed: int = 0) -> np.ndarray:
        """The predictive log density of each new row, with its missing cells summed out.

        For rows in partitions it is a Dask Series.
        """
        if is_partitioned(rows):
            from platelet.predict.lazy import Rows

            return Rows.of(self, rows).numbers(partial(self.log_prob, unknown=unknown, seed=seed), "log_prob")
        table = read_every_row(rows)
        if self._is_plain(unknown, seed) and (quick := self._kernels.log_prob(table)) is not None:
            return quick
        return queries.log_prob(self.program, self.result, table, unknown, seed, device=self.options.device)

    def most_probable(self, site: str, given: Any = None) -> np.ndarray:
        """The jointly most probable states of a discrete site (Viterbi for a chain), in training rows or `given`."""
        if given is None:
            self._site(site)  # which refuses one that needs rows that the fit does not hold
        return sequences.most_probable(
            self.program, self.result, site, None if given is None else read_every_row(given)
        )

    def forecast(self, target: str, steps: int = 1, given: Any = None, *, seed: int = 0) -> Prediction:
        """The steps after the training rows. `given` has their covariates, or another sequence of a MarkovChain."""
        if given is None:
            self.require_rows("A forecast with no given=")
        from platelet.predict.forecasting.forecasts import forecast

        target, table = self.program.key_for(target), None if given is None else read_every_row(given)
        return forecast(self.program, self.result, target, steps, table, seed, self.options.device)

    def replicate(
        self, seed: int = 0, *, draws: int | None = None, sites: Sequence[str] | None = None
    ) -> "pd.DataFrame | dict[str, np.ndarray]":
        """The training rows drawn again from one draw of the posterior, for predictive checks.

        With `draws` it is a dictionary of the `sites`, by default all, each with a first axis of draws.
        """
        self.require_rows("Drawing the rows again")
        return replicate(self.program, self.result.belief, seed, draws, sites)

    def prior_sensitivity(self, sites: Sequence[str] | None = None) -> "pd.DataFrame":
        """How far each entry's posterior moves when the prior, or the likelihood, counts a little more or less."""
        from platelet.posterior.sensitivity import prior_sensitivity

        return prior_sensitivity(self, sites)

    def update(self, rows: Any, *, weights: Any = None, executor: Any = None) -> "Posterior":
        """The fit after these further rows too. This one is unchanged. `executor` serves a refit, or partitions."""
        from platelet.posterior.updating.update import update

        return update(self, rows, weights, executor)

    def network(self) -> "Network":
        """The learned Bayes net with fixed tables: the estimate or, under Bayes, the posterior means."""
        from platelet.posterior.learned_network import network_of

        if own := getattr(self.program.binding.model, "network_from", None):  # one whose rows are not independent
            return own(self.mean)
        return network_of(self)

    def derivation(self, format: str = "text", *, target: str | None = None, given: Any = None) -> str:
        """A closed form worked out as "text" or "latex": prior, statistics, posterior, and the three predictions.

        They are of the `target`, by default each observed site, with covariates as `given` or at typical values.
        """
        from platelet.api.derivation import derivation

        return derivation(self, format, target, given)

    def plot(self, *sites: str, **options: Any) -> Any:
        """A picture of the posterior of these sites, or of the parameters."""
        from platelet.api.plots import plot_posterior

        return plot_posterior(self, *sites, **options)

    def to_arviz(self, **options: Any) -> Any:
        """The draws, with labelled dimensions, in the form that ArviZ reads."""
        from platelet.posterior.export import to_arviz

        return to_arviz(self, **options)

    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> Path:
        """Write a file that `platelet.load` reads. It holds the training rows only if `rows` is true."""
        from platelet.storage import save

        return save(self, path, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        from platelet.storage.saving import reduced

        return _revived, reduced(self)

    def __deepcopy__(self, _: object) -> "Posterior":
        from platelet.storage.saving import reduced

        content, others, _ = reduced(self)
        return _revived(content, others, self.program.binding.model)

    def __repr__(self) -> str:
        status = "exact" if self.exact else "converged" if self.converged else "NOT converged"
        how = status if status == self.method else f"{self.method}, {status}"
        heading = f"{_TITLES[self.estimate]} ({how})"
        table = self.summary(standard_errors=False)
        if self.estimate != "bayes" and "sd" in table:  # only the locals have a spread
            table = table.astype(object).fillna(dict.fromkeys(table.columns[1:], ""))
        body = table.to_string(max_rows=40, float_format="{:.4g}".format) if len(table) else self._locals_text()
        is_prior = not self.program.has_evidence and self.has_rows
        return "\n".join([heading, body, *self.notes, *(["No site has data, so this is the prior."] * is_prior)])

    def _locals_text(self) -> str:
        """For a model with no parameters, such as a hidden Markov model with known tables."""
        sites = [s for s in self.program.sites.values() if s.is_latent and not s.holds_data and self.holds(s.name)]
        if not sites:
            return "There are no parameters to show."
        if self.program.is_empty or sum(math.prod(site.shape) * (site.n_states or 1) for site in sites) > 40:
            return f"There are no parameters. For the locals, ask as in .summary([{sites[0].name!r}])."
        table = self.summary([site.name for site in sites], standard_errors=False)
        return table.to_string(float_format="{:.4g}".format)


def load(path: str | os.PathLike[str], model: Model | None = None) -> Posterior:
    """Read what `Posterior.save` wrote. The model is needed only if its graph is not the whole of it."""
    from platelet import storage

    return Posterior.of(storage.load(path, model))


def _revived(*parts: Any) -> Posterior:
    from platelet.storage.saving import revived

    return Posterior.of(revived(*parts))
