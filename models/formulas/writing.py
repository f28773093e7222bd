"""The lines of a formula's model: the fixed terms, each group term, and the outcome."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from platelet.errors import DataError, ModelError
from platelet.models.columns import avoiding
from platelet.models.formulas.expressions import BASES, Scope
from platelet.models.formulas.families import Family, Outcome
from platelet.models.formulas.parsing import Formula, GroupTerm, Terms, call_of
from platelet.models.formulas.source import literal, rounded, tensor, wrapped
from platelet.models.formulas.terms import Block, blocks_of, finite, ones, own_spreads, side_by_side
from platelet.models.priors import MOST_WHOLE_ROWS, PILOT_ROWS, even_sample
from platelet.models.weight_scales import LEAST_SD, logistic_sd

_MOST_CELLS = 20_000  # of a grouping by several columns, unless the rows fill a tenth of them


@dataclass
class Writer:
    """`prior` is the priors' scale, in the family's unit."""

    formula: Formula
    family: Family
    outcome: Outcome
    scope: Scope
    prior: float | None

    def source(self, title: str) -> str:
        body = [*self._fixed(), *self._offset()]
        names: list[str] = []
        for group in self.formula.groups:
            name = ":".join(self.scope.feature(column).name for column in group.columns)
            body += ["", *self._group(group, f"{name}_{names.count(name) + 1}" if name in names else name)]
            names.append(name)
        body += ["", *self._likelihood()]
        lines = [*self._opening(title), *(f"    {line}".rstrip() for line in body), "", "", *self._facts()]
        return "\n".join(map(wrapped, [*_imports(body), "", "", *lines])) + "\n"

    def _opening(self, title: str) -> list[str]:
        variables = self.scope.variables
        renamed = {name: own for name, own in variables.items() if own != name}
        arguments = [own for name, own in variables.items() if own == name] + ["**columns"] * bool(renamed)
        is_plain = title.isprintable() and not {'"', "\\"} & set(title)
        return [
            f"def model({', '.join(arguments) or 'n: int'}):",
            f'    """{title}"""' if is_plain else f"    {literal(title)}",
            *(f"    {own} = columns[{literal(name)}]" for name, own in renamed.items()),
            *(f"    {own} = 1.0 * {own}  # as real numbers" for own in self.scope.computed),
        ]

    def _facts(self) -> list[str]:
        scope = self.scope
        labelled = [name for name in scope.variables if scope.features[name].states]
        labels = [f"{literal(name)}: {_as_tuple(scope.features[name].states)}" for name in labelled]
        others = [f"{literal(f.name)}: {bool(f.states)}" for f in scope.features.values() if f.name not in labelled]
        if self.outcome.obs and self.family.has_labels:  # a drawn `y > 0` gives no y, so it is read by its own name
            others.append(f"{literal(self.outcome.site)}: False")
        renamed = [name for name, own in scope.variables.items() if own != name]
        return [
            "# For Platelet: each argument's labels in the order of their codes, and the only columns to read.",
            f"model.labels = {{{', '.join(labels)}}}",
            f"model.columns = {{{', '.join(others)}}} | model.labels",
            *([f"model.keywords = {literal(renamed)}"] if renamed else []),
        ]

    def _site(self, name: str) -> str:
        return literal(avoiding([*self.scope.features, self.outcome.site])(name))

    def _sample(self, variable: str, site: str, prior: str, *axes: Sequence[str]) -> str:
        infer = f', infer={{"axes": {literal(axes)}}}' if axes else ""
        return f"{variable} = pyro.sample({self._site(site)}, {prior}{infer})"

    def _derived(self, site: str, value: str, *axes: Sequence[str]) -> list[str]:
        statement = f"pyro.deterministic({self._site(site)}, {value})"
        labelling = f'with pyro.poutine.infer_config(config_fn=lambda _: {{"axes": {literal(axes)}}}):'
        return [labelling, f"    {statement}"] if axes else [statement]

    @property
    def _boundaries(self) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(self.outcome.states)]

    @cached_property
    def _rivals(self) -> list[tuple[str, ...]]:
        """The axis of classes, if every coefficient has one."""
        return [self.outcome.states[1:]] if self.family.is_by_class else []

    def _spanning(self, prior: str, *widths: int) -> str:
        """A prior for one class and this many coefficients, as one for all the classes."""
        shape = [*map(len, self._rivals), *widths]
        return prior + f".expand({shape})" * bool(self._rivals) + f".to_event({len(shape)})" * bool(shape)

    @cached_property
    def _pilot(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have an outcome, or an even sample of them, with their weights."""
        weights = np.where(np.isnan(self.outcome.values), 0.0, self.scope.weights)
        if not weights.any():
            raise DataError(f"The outcome {self.outcome.site!r} is missing in every row, so there is nothing to learn.")
        if np.count_nonzero(weights) <= MOST_WHOLE_ROWS:
            return np.flatnonzero(weights), weights[weights > 0]
        return even_sample(weights, weights.sum(), MOST_WHOLE_ROWS), np.ones(MOST_WHOLE_ROWS)

    @cached_property
    def _offsets(self) -> dict[tuple[object, ...], str]:
        found: dict[tuple[object, ...], str] = {}
        for term in self.formula.fixed.terms:
            if len(term) == 1 and (call := call_of(term[0].tree, "offset")):
                if len(call.args) != 1 or call.keywords or self._rivals:
                    raise ModelError("offset() takes one expression, and is not for family='categorical'.")
                found[term] = finite(call.args[0], self.scope)
        return found

    def _offset(self) -> list[str]:
        return [f"linear = linear + ({code})" for code in self._offsets.values()]

    @cached_property
    def _location(self) -> tuple[float, float]:
        places, weights = self._pilot
        offset = sum((self.scope.evaluate(code, places) for code in self._offsets.values()), np.zeros(len(places)))
        return self.family.location(self.outcome.values[places], offset, weights)

    @cached_property
    def _scale(self) -> float:
        return rounded((self.prior or LEAST_SD) * self._location[1])

    def _widening(self, x: np.ndarray) -> float:
        """For classes that the standardised design nearly separates."""
        if self.prior or not self.family.is_logistic:
            return 1.0
        places, weights = self._pilot
        y, states = self.outcome.values[places], self.outcome.states
        if self.outcome.trials:
            trials = self.scope.evaluate(self.outcome.trials, places)
            classes, weights = np.c_[trials - y, y] / np.maximum(trials, 1)[:, None], weights * trials
        elif self.family.has_cutpoints:
            classes = np.c_[y < len(states) // 2, y >= len(states) // 2]
        else:
            classes = y[:, None] == np.arange(len(states) or 2)
        if len(x) > PILOT_ROWS:
            rows = even_sample(weights, weights.sum(), PILOT_ROWS)
            x, classes, weights = x[rows], classes[rows], np.ones(PILOT_ROWS)
        return logistic_sd(x, classes, weights) / LEAST_SD if weights.any() else 1.0

    def _fixed(self) -> list[str]:
        """The design is centred, so that the prior on the level does not depend on where zero is."""
        has_level = self.formula.fixed.has_intercept or self.family.has_cutpoints
        terms = Terms(has_level, tuple(term for term in self.formula.fixed.terms if term not in self._offsets))
        if not (blocks := blocks_of(terms, self.scope)):
            return self._without_slopes(has_level)
        design, (places, weights) = side_by_side(blocks), self._pilot
        x = self.scope.evaluate(design.code, places)
        centres = np.average(x, 0, weights) * has_level
        x = (x - centres) * (np.ptp(x, axis=0) > 0 if has_level else 1)
        spreads = own_spreads(x, weights)
        widening = self._widening(np.c_[np.ones((len(x), int(has_level))), x / spreads])
        scale = self._scale * widening if has_level else math.hypot(self._scale * widening, 2 * self._location[0])
        prior = self._spanning(f"dist.Normal(0.0, {tensor(map(rounded, scale / spreads))})", len(spreads))
        slopes = [f"prior = {prior}", self._sample("slopes", "slopes", "prior", *self._rivals, design.names)]
        weighted = "slopes.T" if self._rivals else "slopes"
        if not has_level:
            return [f"design = {design.code}", *slopes, f"linear = design @ {weighted}"]
        lines = [f"design = {design.code}", f"centres = {tensor(map(rounded, centres, spreads))}", *slopes]
        if self.family.has_cutpoints:
            return [
                *lines,
                *self._cutpoints("cutpoints", widening),
                *self._derived("thresholds", "cutpoints + slopes @ centres", self._boundaries),
                "linear = (design - centres) @ slopes",
            ]
        return [
            *lines,
            self._level("level", widening),
            *self._derived("intercept", "level - slopes @ centres", *self._rivals),
            f"linear = level + (design - centres) @ {weighted}",
        ]

    def _without_slopes(self, has_level: bool) -> list[str]:
        if self.family.has_cutpoints:
            return [*self._cutpoints("thresholds", 1.0), "linear = torch.zeros(())"]
        if has_level:
            return [self._level("intercept", 1.0), "linear = intercept"]
        return [f"linear = torch.zeros({len(self._rivals[0]) if self._rivals else '()'})"]

    def _level(self, name: str, widening: float) -> str:
        scale = rounded(self._scale * widening * (2 if self.family.is_logistic else 1))  # an outcome may be rare
        prior = self._spanning(f"dist.Normal({rounded(self._location[0], scale)}, {scale})")
        return self._sample(name, name, prior, *self._rivals)

    def _cutpoints(self, site: str, widening: float) -> list[str]:
        """A normal prior on the first, and on the log of each step to the next."""
        states, scale = self.outcome.states, self._scale * widening
        steps = len(states) - 2
        centres, sds = [rounded(-self._location[0], scale)] + [0.0] * steps, [rounded(2 * scale)] + [2.0] * steps
        ordered = "dist.TransformedDistribution(prior, dist.transforms.OrderedTransform())"
        return [
            f"prior = dist.Normal({tensor(centres)}, {tensor(sds)}).to_event(1)",
            self._sample("cutpoints", site, ordered, self._boundaries),
        ]

    def _group(self, group: GroupTerm, name: str) -> list[str]:
        members = ", ".join(self.scope.variable(column) for column in group.columns)
        blocks = [ones(self.scope)] * group.effects.has_intercept + blocks_of(group.effects, self.scope)
        design, (places, weights) = side_by_side(blocks), self._pilot
        scales = [rounded(self._scale / own) for own in own_spreads(self.scope.evaluate(design.code, places), weights)]
        is_single = len(blocks) == 1 and blocks[0].is_vector
        widths, axes = ([], self._rivals) if is_single else ([len(scales)], [*self._rivals, tuple(design.names)])
        half_normal = f"dist.HalfNormal({scales[0] if is_single else tensor(scales)})"
        lines = [self._sample("sd", f"sd_{name}", self._spanning(half_normal, *widths), *axes)]
        population = "dist.Normal(0.0, sd)" + f".to_event({len(axes)})" * bool(axes)
        if group.is_correlated and len(scales) > 1:
            lines += self._correlation(name, design.names)
            population = f"dist.MultivariateNormal(torch.zeros({len(scales)}), scale_tril=sd[..., None] * factor)"
            population += ".to_event(1)" * len(self._rivals)
        effect = self._sample("effect", f"effect_{name}", "prior")
        if axes:
            effect = f'{effect[:-1]}, infer={{"axes": [{"None, " * len(group.columns)}{literal(axes)[1:]}}})'
        lines += [f"prior = {population}", f"with {self._plates(group, name)}:", f"    {effect}"]
        return [*lines, f"linear = linear + {self._picked(f'effect[{members}]', group, blocks, is_single)}"]

    def _picked(self, effects: str, group: GroupTerm, blocks: list[Block], is_single: bool) -> str:
        by_class = "[:, None]" * len(self._rivals)
        if not is_single:
            return f"({effects} * {side_by_side(blocks).code}{by_class}).sum(-1)"
        return effects if group.effects.has_intercept else f"{effects} * ({blocks[0].code}){by_class}"

    def _correlation(self, name: str, effects: list[str]) -> list[str]:
        prior = f"dist.LKJCholesky({len(effects)}, 1.0)"
        prior += "".join(f".expand([{len(rivals)}]).to_event(1)" for rivals in self._rivals)
        first, second = np.tril_indices(len(effects), -1)
        pairs = [f"{effects[j]} & {effects[i]}" for i, j in zip(first, second, strict=True)]
        below = f"(factor @ factor.mT)[..., {literal(first)}, {literal(second)}]"
        return [
            self._sample("factor", f"cholesky_{name}", prior),
            *self._derived(f"correlation_{name}", below, *self._rivals, pairs),
        ]

    def _plates(self, group: GroupTerm, name: str) -> str:
        """A grouping by several columns has a member for each combination, so a new row's is known to be new."""
        sizes = {column: len(self.scope.feature(column).states) for column in group.columns}
        if len(sizes) == 1:
            return f"pyro.plate({self._site(f'each {name}')}, {sizes[group.columns[0]]})"
        seen = len(np.unique(np.column_stack([self.scope.cells(column) for column in sizes]), axis=0))
        if (count := math.prod(sizes.values())) > max(_MOST_CELLS, 10 * seen):
            raise ModelError(
                f"The grouping {name} has {count:,} combinations, of which the rows have {seen:,}. Group by one column "
                "that names each combination. If the inner labels never repeat across the outer, they are that column."
            )
        return ", ".join(
            f"pyro.plate({self._site(f'each {column} of {name}')}, {size}, dim={place - len(sizes)})"
            for place, (column, size) in enumerate(sizes.items())
        )

    def _likelihood(self) -> list[str]:
        outcome, fields = self.outcome, {"scale": self._scale, "trials": self.outcome.trials}
        lines = [self._sample(name, name, prior.format(**fields)) for name, prior in self.family.parameters]
        distribution = self.family.distribution.format(**fields)
        if outcome.event:
            lines += [f"upper = torch.where(({outcome.event}) == 0, {outcome.obs}, torch.inf)"]
            distribution = f"Censored({distribution}, upper=upper)"
        obs = f", obs={outcome.obs}" if outcome.obs else ""
        infer = f', infer={{"states": {literal(outcome.states)}}}' if outcome.states else ""
        rows = next((f"len({own})" for own in self.scope.variables.values()), "n")
        return [
            *lines,
            f"with pyro.plate({self._site('rows')}, {rows}):",
            f"    pyro.sample({literal(outcome.site)}, {distribution}{obs}{infer})",
        ]


def _as_tuple(labels: tuple[object, ...]) -> str:
    return f"({literal(labels)[1:-1]}{',' * (len(labels) == 1)})"


def _imports(body: list[str]) -> list[str]:
    called = set(re.findall(r"(\w+)\(", " ".join(body)))
    own = ["from platelet.distributions import Censored"] * ("Censored" in called)
    if bases := [name for name in BASES if name in called]:
        own.append(f"from platelet.models.bases import {', '.join(bases)}")
    return ["import pyro", "import pyro.distributions as dist", "import torch", *[""] * bool(own), *own]
