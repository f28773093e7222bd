"""One seed's model, spelling and data, in the forms that Platelet and the oracle take."""

import random
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from platelet import fit
from tests.properties.grammar import Data, Model, Rows, draw_data, draw_model, pick, present
from tests.properties.oracle import Truth, assert_same_density, summarise
from tests.properties.spelling import IMPORTS, Spelling, spell


@dataclass(frozen=True)
class Case:
    seed: int
    model: Model
    spelling: Spelling
    data: Data

    def __post_init__(self):
        assert_same_density(self.model, self.spelling, self.data.train, self.data.constants)

    def rng(self, purpose):
        """A generator that the other checks do not disturb."""
        return random.Random(f"{self.seed} {purpose}")

    def with_data(self, **changes):
        return replace(self, data=replace(self.data, **changes))

    def respelled(self):
        model, rng = self.model, self.rng("respelled")
        if model.panel or (model.groups and model.linear and (model.estimate == "bayes" or model.population)):
            model = replace(model, noncentred=not model.noncentred)
        return replace(self, model=model, spelling=spell(model, rng, self.data.gaps, self.spelling.has_target))

    @property
    def function(self):
        return self.spelling.function()

    def table(self, rows):
        """Rows as the data of a fit, with every argument."""
        sizes = {"N": rows.count, "J": self.model.n_groups}
        constants = self.data.constants | {name: sizes[name] for name in self.spelling.sizes}
        return present(self.model, rows, constants, self.data.container)

    def further(self, rows, target=True):
        """Rows for a call after the fit. What the fit can supply is left out, as is the target if it can be."""
        rng, columns = self.rng("further"), Rows(rows)
        sizes = {"N": rows.count} if "N" in self.spelling.sizes and rng.random() < 0.5 else {}
        if self.model.trials == "scalar" and rows["trials"][0] == self.data.train["trials"][0]:
            del columns["trials"]
        has_covariates = set(columns) - {"y", "trials"}
        if not target and has_covariates and not (self.model.lags_target and rows.count > 1) and rng.random() < 0.7:
            del columns["y"]
        return present(self.model, columns, sizes, self.data.container)

    @cached_property
    def posterior(self):
        options = {} if self.data.weights is None else {"weights": self.data.weights}
        table = self.table(self.data.train)
        if options and self.data.container == "frame" and not isinstance(table, dict):
            table, options = table.assign(times=self.data.weights), {"weights": "times"}
        return fit(self.function, table, estimate=self.model.estimate, **options)

    @cached_property
    def train(self):
        """The training rows, each as often as its weight."""
        return self.data.train.repeated(self.data.weights)

    def truth(self, seen, unseen, summaries=None):
        """The truth about the rows `seen` followed by `unseen`, and the positions of the latter."""
        summaries = summarise(self.model, self.train) if summaries is None else summaries
        counts = np.arange(seen.count + unseen.count) < seen.count
        return Truth(self.model, seen.then(unseen), self.data.constants, summaries, counts), np.flatnonzero(~counts)

    @cached_property
    def expected(self):
        return self.truth(self.train, self.data.new)

    def features(self):
        return [*self.model.features(), f"likelihood={self.spelling.likelihood}", *self.data.features()]

    def script(self):
        """A program that repeats the fit, and holds the rows that the checks use."""

        def literal(table):
            return repr({name: np.asarray(table[name]).tolist() for name in table})

        data = self.data
        tables = {"train": self.table(data.train), "new": self.further(data.new), "last": self.further(data.last)}
        if self.model.takes_new_groups:
            tables["strangers"] = self.further(data.strangers)
        weights = None if data.weights is None else data.weights.tolist()
        return "\n".join(
            [
                f"# seed {self.seed}: {', '.join(self.features())}",
                IMPORTS + "from numpy import nan\n\nfrom platelet import fit\n",
                self.spelling.source + "\n",
                *(f"{name} = {literal(table)}" for name, table in tables.items()),
                f"posterior = fit(model, train, estimate={self.model.estimate!r}, weights={weights})",
            ]
        )


def draw_case(seed):
    rng = random.Random(seed)
    n = pick(rng, {5: 2, 6: 2, 8: 2, 10: 3, 12: 2, 17: 1})
    model = draw_model(rng, n)
    data = draw_data(rng, model, n)
    return Case(seed, model, spell(model, rng, data.gaps), data)
