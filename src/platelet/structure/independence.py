"""Tests of conditional independence, for discrete, Gaussian and mixed columns, with or without gaps.

A test uses the rows that are complete in its columns. If other cells say which rows those are, that selection can
make independent columns look dependent, though never the reverse (Tu et al., 2019). The corrected test then compares
two likelihoods of all the rows, over the tested columns and those that predict their gaps.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from platelet.data import read_data
from platelet.errors import DataError, PlateletError, did_you_mean, listing, require_known
from platelet.factors.grouping import members
from platelet.structure.discrete import refine
from platelet.structure.gap_layout import missing_cells
from platelet.structure.gap_network import GapNetwork
from platelet.structure.softmax import fit_softmax
from platelet.structure.variables import Variables, read_variables

DISCRETE, GAUSSIAN, MIXED = ("g2", "chi2"), ("t", "fisher_z"), ("likelihood_ratio",)
NOTHING_LEFT = 1e-9  # of a column's variance
GAP_LEVEL = 0.05  # for all of a column's tests of whether another predicts its gaps
MOST_PREDICTORS = 4  # of the gaps in one test, whose cost grows exponentially with them
ROWS_PER_FREEDOM = 5  # with fewer, the chi-squared approximation is rough
FEW_COLUMNS = 16  # up to here, a search's tests take less time than loading Numba
MOST_COMPILED_CELLS = 1 << 24  # if each row were a group with a table of its own


class Statistic(NamedTuple):
    value: float
    df: int
    p_value: float


@dataclass(frozen=True, repr=False)
class IndependenceTest:
    x: str
    y: str
    given: tuple[str, ...]
    test: str
    statistic: float
    df: int
    p_value: float  # small where the columns depend on each other
    rows: int  # that the test used
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        claim = f"{self.x} independent of {self.y}" + (f" given {', '.join(self.given)}" if self.given else "")
        return (
            f"{claim}: p = {self.p_value:.3g} ({self.test} = {self.statistic:.4g}, df = {self.df}, {self.rows:,} rows)"
        )

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"Note: {note}" for note in self.notes)])


def independence_test(
    data: Any,
    x: str,
    y: str,
    given: str | Iterable[str] = (),
    *,
    test: str = "auto",
    types: Mapping[str, str] | None = None,
    weights: Any = None,
) -> IndependenceTest:
    """Test whether the columns `x` and `y` are independent given others. A small `p_value` says that they are not.

    `test` is "g2" or "chi2" for discrete columns, "t" or "fisher_z" for continuous ones, and "likelihood_ratio" for
    a mix; "auto" takes the first that applies. `types` and `weights` are as in `learn_structure`.
    """
    require_known("test", test, ("auto", *DISCRETE, *GAUSSIAN, *MIXED))
    names = [str(name) for name in (x, y, *([given] if isinstance(given, str | int) else given))]
    if len(set(names)) < len(names):
        raise PlateletError(f"A test needs different columns as x, y and given, but found {listing(names)}.")
    data = read_data(data).repeated(weights)
    if absent := [name for name in names if name not in data.columns]:
        raise DataError(f"The test names {absent[0]!r}, which is not a column.{did_you_mean(absent[0], data.columns)}")
    variables, _ = read_variables(data, types, only=names)
    if ignored := [name for name in names if name not in variables.names]:
        raise PlateletError(f"The test needs {listing(ignored)}, which types= leaves out.")
    if variables.incomplete:  # any column may predict the gaps
        kinds = zip(variables.names, variables.states, strict=True)
        variables, _ = read_variables(
            data, {**(types or {}), **{n: "categorical" if s else "gaussian" for n, s in kinds}}
        )
    tests, (one, other, *rest) = IndependenceTests(variables), [variables.names.index(name) for name in names]
    fitting = _fitting_tests([variables.states[node] for node in (one, other, *rest)])
    if test not in ("auto", *fitting):
        raise PlateletError(
            f"test={test!r} does not suit the kinds of {listing(names)}. Use {listing(fitting)}, or change a kind "
            "with types=."
        )
    test, notes = fitting[0] if test == "auto" else test, []
    rows = int(tests.complete_rows([one, other, *rest]).sum())
    found = tests.run(one, other, rest, test)
    if found is None:
        raise DataError(
            f"Nothing can be said of {names[0]!r} and {names[1]!r}: one of them is constant"
            + (f" given {listing(names[2:])}" if rest else "")
            + f", or {rows:,} complete rows are too few."
        )
    if rows < ROWS_PER_FREEDOM * found.df and test not in GAUSSIAN:
        notes.append(f"{rows:,} rows are few for {found.df:,} degrees of freedom, so the p-value is rough.")
    if predictors := tests.gap_predictors([one, other, *rest]):
        found, test, rows = tests.corrected(one, other, rest, found), MIXED[0], int(variables.rows)
        notes.append(
            f"The gaps depend on {listing(variables.names[node] for node in predictors)}, so this is a "
            "likelihood-ratio test on all the rows, with the gaps summed out."
        )
    return IndependenceTest(names[0], names[1], tuple(names[2:]), test, *found, rows, tuple(notes))


def _fitting_tests(states: Sequence[int]) -> tuple[str, ...]:
    return DISCRETE if all(states) else MIXED if any(states) else GAUSSIAN


class IndependenceTests:
    """On one table. A test gives None where the rows can say nothing."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self._predictors: dict[int, list[int]] = {}

    @cached_property
    def _missing(self) -> np.ndarray:
        return missing_cells(self.variables)

    @cached_property
    def _products(self) -> np.ndarray:
        numbers = self.variables.standardised * ~self._is_constant[:, None]
        return np.einsum("ur,vr->uv", numbers, numbers)

    @cached_property
    def _bytes(self) -> tuple[np.ndarray, np.ndarray, set[int]]:
        """The codes and numbers of states, and the variables that they hold: those with no gaps and few states."""
        variables, states = self.variables, self.variables.states
        held = {node for node, count in enumerate(states) if 0 < count <= 256 and not self._missing[node].any()}
        codes = np.zeros((len(states), len(variables.values[0])), np.uint8)
        for node in held:
            codes[node] = variables.values[node]
        return codes, np.array(states), held

    @cached_property
    def _is_constant(self) -> np.ndarray:
        columns = zip(self.variables.values, self._missing, strict=True)
        return np.array([len(np.unique(values[~gaps])) < 2 for values, gaps in columns])

    def complete_rows(self, nodes: Sequence[int]) -> np.ndarray:
        return np.logical_and.reduce(~self._missing[list(nodes)])

    def columns(self, nodes: Sequence[int]) -> tuple[list[np.ndarray], list[int]]:
        """On the rows that are complete in them all, and their numbers of states."""
        rows = self.complete_rows(nodes) if self.variables.incomplete else slice(None)
        return [self.variables.values[node][rows] for node in nodes], [self.variables.states[node] for node in nodes]

    def run(self, one: int, other: int, given: Sequence[int], test: str = "auto") -> Statistic | None:
        nodes = [*given, *sorted((one, other))]
        if not self.variables.incomplete and not any(self.variables.states[node] for node in nodes):
            return _correlation_test(self._products[np.ix_(nodes, nodes)], int(self.variables.rows), test)
        if len(self.variables.names) > FEW_COLUMNS and test == "auto":
            codes, states, held = self._bytes
            if held.issuperset(nodes) and codes.shape[1] * states[one] * states[other] <= MOST_COMPILED_CELLS:
                from platelet.structure.contingency import g_squared

                return _chi_squared(*g_squared(codes, states, np.array(nodes)))
        return _test(*self.columns(nodes), test)

    def p_value(self, one: int, other: int, given: Sequence[int]) -> float | None:
        if found := self.run(one, other, given):
            return found.p_value
        return 1.0 if self._is_constant[[one, other]].any() else None

    def corrected_p_value(self, one: int, other: int, given: Sequence[int]) -> float | None:
        """None too where there is nothing to correct."""
        plain = self.run(one, other, given) if self.gap_predictors([one, other, *given]) else None
        return plain and self.corrected(one, other, given, plain).p_value

    def gap_predictors(self, nodes: Sequence[int]) -> list[int]:
        """The columns that predict these ones' gaps, and then those that predict theirs: the strongest few."""
        found: list[int] = []
        waiting = sorted(nodes)
        while waiting:
            for node in set(waiting).difference(self._predictors):
                self._predictors[node] = self._select_predictors(node)
            ranked = chain.from_iterable(zip_longest(*(self._predictors[node] for node in waiting)))
            waiting = [node for node in dict.fromkeys(ranked) if node is not None and node not in found]
            waiting = waiting[: MOST_PREDICTORS - len(found)]
            found += waiting
        return found

    def _select_predictors(self, node: int) -> list[int]:
        """Forward selection."""
        is_gap, size = self._missing[node], len(self._missing)
        chosen: list[int] = []
        while is_gap.any() and len(chosen) < MOST_PREDICTORS:
            best = (GAP_LEVEL / size, -math.inf, -1)
            for other in set(range(size)) - {node, *chosen}:
                values, states = self.columns([*chosen, other])
                flags = is_gap[self.complete_rows([*chosen, other])].astype(np.intp)
                if found := _test([*values, flags], [*states, 2], "auto"):
                    best = min(best, (found.p_value, -found.value, other))
            if best[-1] < 0:
                break
            chosen.append(best[-1])
        return chosen

    def corrected(self, one: int, other: int, given: Sequence[int], plain: Statistic) -> Statistic:
        """The likelihood-ratio test on all the rows, in place of the `plain` one on complete rows."""
        variables, states = self.variables, self.variables.states

        def labels_first(nodes: Iterable[int]) -> list[int]:
            return sorted(nodes, key=lambda node: (not states[node], -states[node], node))

        tested = [*labels_first(given), *labels_first((one, other))]
        nodes = [*tested, *labels_first(set(self.gap_predictors(tested)).difference(tested))]
        table = Variables(
            names=[variables.names[node] for node in nodes],
            states=[states[node] for node in nodes],
            values=[variables.values[node] for node in nodes],
            labels=[variables.labels[node] for node in nodes],
        )
        full = [tuple(range(place)) for place in range(len(nodes))]
        apart = [own[:-1] if place == len(tested) - 1 else own for place, own in enumerate(full)]
        networks = GapNetwork(table, full), GapNetwork(table, apart)
        joined, separate = (network.fit(tol=1e-4).objective for network in networks)
        # Complete rows count the combinations that occur; a regression's df are its residual ones.
        return _chi_squared(2 * (joined - separate), plain.df if any(table.states[: len(tested)]) else 1) or plain


def _test(values: list[np.ndarray], states: list[int], test: str) -> Statistic | None:
    """Of the last two columns, given the others."""
    rows = len(values[0])
    if rows < 2:
        return None
    if not any(states):
        centred = np.array(values) - np.array(values)[:, :1]  # exactly zero for a constant
        centred -= centred.mean(axis=1, keepdims=True)
        return _correlation_test(np.einsum("ur,vr->uv", centred, centred), rows, test)
    if all(states):
        return _table_test(*_distinct(values, states), states, test)
    groups = label_groups(values[:-2], states[:-2], rows)
    # The response is continuous if either is, and otherwise has the fewer states.
    (cause, is_label), (response, is_choice) = sorted(zip(values[-2:], states[-2:], strict=True), key=lambda c: -c[1])
    numbers = [_standardised(column) for column, count in zip(values[:-2], states, strict=False) if not count]
    design = np.array([np.ones(rows), *numbers])
    if is_choice:
        return _softmax_test(groups, design, cause, response)
    return _regression_test(
        groups, design, cause if is_label else _standardised(cause), _standardised(response), is_label
    )


def label_groups(values: Sequence[np.ndarray], states: Sequence[int], rows: int) -> np.ndarray:
    """Each row's combination of the discrete columns, numbered among those that occur."""
    groups, count = np.zeros(rows, np.intp), 1
    for codes, number in zip(values, states, strict=True):
        if number:
            groups, count = refine(groups, count, codes, number)
    return _renumbered(groups)[0]


def _renumbered(codes: np.ndarray) -> tuple[np.ndarray, int]:
    """Among the codes that occur; and how many do."""
    numbers = (np.bincount(codes) > 0).cumsum()
    return numbers[codes] - 1, int(numbers[-1])


def _standardised(column: np.ndarray) -> np.ndarray:
    return (column - column.mean()) / column.std() if np.ptp(column) else np.zeros(len(column))


def _chi_squared(value: float, df: int) -> Statistic | None:
    from scipy.special import chdtrc

    return Statistic(max(float(value), 0.0), int(df), float(chdtrc(df, max(value, 0.0)))) if df > 0 else None


def _distinct(values: Sequence[np.ndarray], states: Sequence[int]) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """The rows with their frequencies. Equal ones are merged where a table of all combinations is the shorter."""
    if math.prod(states) > len(values[0]):
        return values, np.ones(len(values[0]))
    cells = values[0].astype(np.intp)
    for codes, count in zip(values[1:], states[1:], strict=True):
        cells *= count
        cells += codes
    counts = np.bincount(cells)
    return np.unravel_index(np.flatnonzero(counts), states), counts[counts > 0]


def _table_test(values: Sequence[np.ndarray], weights: np.ndarray, states: list[int], test: str) -> Statistic | None:
    """Each group's table has degrees of freedom only for the states that occur in it."""
    groups, (one, other) = label_groups(values[:-2], states[:-2], len(weights)), values[-2:]
    count, height, width = int(groups.max()) + 1, int(one.max()) + 1, int(other.max()) + 1
    by_one, by_other = groups * height + one, groups * width + other
    downs, acrosses = np.bincount(by_one, weights, count * height), np.bincount(by_other, weights, count * width)
    df = ((downs.reshape(count, -1) > 0).sum(axis=1) - 1) @ ((acrosses.reshape(count, -1) > 0).sum(axis=1) - 1)
    cells, _ = refine(by_one, count * height, other, width)
    # For each row, its cell's count over the count that independence expects.
    ratios = np.bincount(cells, weights)[cells] * np.bincount(groups, weights)[groups]
    ratios /= downs[by_one] * acrosses[by_other]
    return _chi_squared((weights * (ratios - 1 if test == "chi2" else 2 * np.log(ratios))).sum(), df)


def _correlation_test(products: np.ndarray, rows: int, test: str) -> Statistic | None:
    """Of the partial correlation, from centred sums of products. A given column that adds nothing is passed over."""
    from scipy.special import ndtr, stdtr

    left, floors, df = products, NOTHING_LEFT * products.diagonal(), rows - 2
    for floor in floors[:-2]:
        pivot, column, left = left[0, 0], left[1:, :1], left[1:, 1:]
        if pivot > floor:
            left, df = left - column * column.T / pivot, df - 1
    if df <= (test == "fisher_z") or (left.diagonal() <= floors[-2:]).any():
        return None
    correlation = max(min(left[0, 1] / math.sqrt(left[0, 0] * left[1, 1]), 1 - 1e-16), 1e-16 - 1)
    if test == "fisher_z":
        z = math.atanh(correlation) * math.sqrt(df - 1)
        return Statistic(z, df - 1, float(2 * ndtr(-abs(z))))
    t = float(correlation * math.sqrt(df / (1 - correlation**2)))
    return Statistic(t, df, float(2 * stdtr(df, -abs(t))))


def _regress(design: np.ndarray, response: np.ndarray) -> tuple[float, int, bool]:
    """Twice the log-likelihood less a constant, the number of parameters, and whether the fit is perfect."""
    coefficients, _, rank, _ = np.linalg.lstsq(design.T, response, rcond=math.sqrt(NOTHING_LEFT))
    variance = float(np.mean((response - coefficients @ design) ** 2))
    return -len(response) * math.log(max(variance, NOTHING_LEFT)), int(rank) + 1, variance < NOTHING_LEFT


def fits_perfectly(design: np.ndarray, response: np.ndarray) -> bool:
    return _regress(design, response)[2]


def _regression_test(
    groups: np.ndarray, design: np.ndarray, cause: np.ndarray, response: np.ndarray, is_label: int
) -> Statistic | None:
    """A linear regression in each group, with and without the cause. Groups too small for one are left out."""
    value, df, fewest = 0.0, 0, 2 * (len(design) + 1)
    for rows in members(groups):
        parts = [rows[own] for own in members(cause[rows])] if is_label else [rows]
        if not (parts := [own for own in parts if len(own) >= fewest]):
            continue
        kept = np.concatenate(parts)
        without, parameters, is_perfect = _regress(design[:, kept], response[kept])
        if not is_perfect:
            wider = design if is_label else np.vstack([design, cause])
            fits = [_regress(wider[:, own], response[own]) for own in parts]
            value += sum(fit[0] for fit in fits) - without
            df += sum(fit[1] for fit in fits) - parameters
    return _chi_squared(value, df)


def _softmax_test(groups: np.ndarray, design: np.ndarray, cause: np.ndarray, response: np.ndarray) -> Statistic | None:
    """A softmax regression in each group, with and without an intercept for each state of the cause."""
    value, df = 0.0, 0
    for rows in members(groups):
        (causes, height), (responses, width) = _renumbered(cause[rows]), _renumbered(response[rows])
        if min(height, width) > 1:
            counts = 1.0 * (responses == np.arange(width)[:, None])
            without = fit_softmax(design[:, rows], counts)[0]
            if without < -1e-3:  # the given columns do not separate the response's states
                wider = np.vstack([design[:, rows], causes == np.arange(1, height)[:, None]])
                value += 2 * (fit_softmax(wider, counts)[0] - without)
                df += (height - 1) * (width - 1)
    return _chi_squared(value, df)
