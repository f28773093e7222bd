"""Join the sites' densities row by row, sum over the hidden states, and average over the samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from platelet.data import Table
from platelet.data.cells import all_finite
from platelet.posterior.averaging.mixture import Bells, picked
from platelet.posterior.averaging.routes import batches_of, pooled
from platelet.posterior.averaging.weighted import Average, Slice, average_of
from platelet.predict.compiled.columns import Batch, ColumnReader, require
from platelet.predict.compiled.densities import Regression, SiteDensity, Source
from platelet.predict.compiled.functions import Affine, RowFunction
from platelet.predict.prediction import Part, Prediction
from platelet.tracing import Site, isolated

_ZERO, _NONE = torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.bool)


@dataclass(frozen=True, eq=False)
class KernelTarget:
    site: Site
    source: Source | None = None  # if it has no states
    parents: tuple[str, ...] = ()
    samples: int = 1
    logits: RowFunction | None = None  # of a Bernoulli that nothing else bears on


@dataclass(frozen=True, eq=False)
class PredictionKernel:
    reader: ColumnReader
    terms: list[SiteDensity]
    sizes: dict[str, int]  # of the discrete sites
    hidden: list[str]  # those that are not given, the target first
    target: KernelTarget | None
    draws: int | None  # None for a point estimate or a closed form
    exact: bool
    notes: tuple[str, ...]
    most_rows: int  # on more, the general path is as quick, or thins the draws

    @cached_property
    def _states(self) -> dict[str, np.ndarray]:
        """Each hidden site's code in each of their joint states."""
        codes = np.indices([self.sizes[name] for name in self.hidden])
        return {name: own.reshape(-1, 1) for name, own in zip(self.hidden, codes, strict=True)}

    @cached_property
    def _n_states(self) -> int:
        return math.prod(self.sizes[name] for name in self.hidden)

    @cached_property
    def _regression(self) -> Regression | None:
        """The target's distribution, if that is the whole answer and cannot be undefined."""
        source = self.target and self.target.source
        if not isinstance(source, Regression) or not isinstance(source.mean, Affine) or self.terms or self.draws:
            return None
        return source if source.freedom is None or source.freedom > 2 else None

    def _read(self, table: Table) -> Batch:
        require((rows := table.n_rows or 0) <= self.most_rows, "there are too many rows")
        batch = self.reader.read(table, rows)
        require(all_finite(batch.numbers), "there are gaps")
        return batch

    def _cases(self, variables: tuple[str, ...], batch: Batch) -> np.ndarray:
        """The joint state of some variables, as (hidden states or 1, rows or 1)."""
        index = None
        for name in variables:
            codes = self._states[name] if name in self._states else batch.codes["site", name][None]
            index = codes if index is None else index * self.sizes[name] + codes
        return np.zeros((1, 1), int) if index is None else index

    def _log_joint(self, batch: Batch) -> np.ndarray:
        """(samples, hidden states, rows)"""
        rows = len(batch.numbers)
        total = np.zeros((self.draws or 1, self._n_states, rows))
        for variables, samples, table_for in self.terms:
            table = table_for(batch)
            table = table.reshape(samples, -1, table.shape[-1])
            if not variables or list(variables) == self.hidden:
                total += table
            elif table.shape[2] == 1:
                total += table[..., 0].take(self._cases(variables, batch), 1)
            else:
                total += table[:, self._cases(variables, batch), np.arange(rows)]
        return total

    def _conditioned(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood of each row in each sample, and the probabilities of its hidden states."""
        joint = self._log_joint(batch)
        peak = joint.max(1, keepdims=True)
        require(math.isfinite(peak.sum()), "a row is impossible or undefined")
        joint -= peak
        total = np.exp(joint, out=joint).sum(1, keepdims=True)
        joint /= total
        return (np.log(total) + peak)[:, 0], joint

    @np.errstate(all="ignore")
    def log_prob(self, table: Table) -> np.ndarray:
        likelihood, _ = self._conditioned(self._read(table))
        if not self.draws:
            return likelihood[0]
        peak = likelihood.max(0)
        return np.log(np.exp(likelihood - peak).mean(0)) + peak

    @np.errstate(all="ignore")
    def predict(self, table: Table, seed: int) -> Prediction:
        assert self.target is not None
        target, site, rows = self.target, self.target.site, table.n_rows or 0
        if self._regression is not None:
            average = Average(_ZERO.expand(rows), None, self._bells(self._regression, table))
        elif target.logits is not None:
            average = self._of_logits(target.logits(self._read(table)))
        else:
            average = (self._of_states if site.n_states else self._of_values)(target, self._read(table))
        site = site.but(shape=(rows, *site.shape[1:]), plates=(replace(site.plates[0], size=rows),))
        members = range(rows) if table.index is None else table.index
        return Prediction(site, [Part(average, _NONE.expand(rows))], 0, [members], self.exact, self.notes, seed)

    def _bells(self, regression: Regression, table: Table) -> Bells:
        assert isinstance(regression.mean, Affine)
        batch = self.reader.read(table, table.n_rows or 0)
        means = [regression.loc(batch)]  # a gap shows in them, which spares a pass over the rows
        require(all_finite(means[0]) and (regression.mean.slopes.all() or all_finite(batch.numbers)), "there are gaps")

        def loc() -> np.ndarray:
            return means.pop() if means else regression.loc(batch)

        return Bells(loc, partial(regression.scale, batch), regression.freedom, table)

    def _of_logits(self, logits: np.ndarray) -> Average:
        """No evidence weighs the draws, so each batch of them is a plain mean."""
        averages = []
        for part in batches_of(len(logits)):
            odds = np.exp(logits[part])
            against = 1 / (1 + odds)
            probs = np.stack([against.sum(0), (odds * against).sum(0)], 1) / len(odds)
            require(all_finite(probs), "a row is undefined")
            share = _ZERO + math.log(len(odds) / len(logits))
            averages.append(Average(share.expand(1), torch.from_numpy(probs), effective=_ZERO + len(odds)))
        if not self.draws:
            return averages[0]
        with isolated():
            return pooled(averages, is_weighed=True)

    def _of_states(self, target: KernelTarget, batch: Batch) -> Average:
        likelihood, joint = self._conditioned(batch)
        probs = joint.reshape(len(joint), target.site.n_states or 0, -1, len(batch.numbers)).sum(2)
        log_weights, by_row = torch.from_numpy(likelihood), torch.from_numpy(probs.transpose(0, 2, 1))
        if not self.draws:
            return Average(log_weights[0], by_row[0])
        with isolated():
            return self._pooled(Slice(log_weights[part], by_row[part]) for part in batches_of(self.draws))

    def _of_values(self, target: KernelTarget, batch: Batch) -> Average:
        assert target.source is not None
        rows, count = len(batch.numbers), self.draws or 1
        log_weights, shares = map(torch.from_numpy, self._conditioned(batch))
        settings = math.prod(self.sizes[name] for name in target.parents)
        cases = np.arange(target.samples)[:, None, None] * settings + self._cases(target.parents, batch)
        picks = torch.from_numpy(cases).expand(count, self._n_states, rows)
        with isolated():
            each = target.source.distribution(batch).expand((target.samples * settings, rows))
            slices = (
                Slice(log_weights[part], None, picked(each, picks[part].flatten(0, 1)), shares[part])
                for part in batches_of(count)
            )
            return self._pooled(slices) if self.draws else average_of(slices)

    def _pooled(self, slices: Iterator[Slice]) -> Average:
        return pooled([average_of([piece]) for piece in slices], is_weighed=True)
