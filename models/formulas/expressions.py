"""A formula's columns and arithmetic, as PyTorch code. Only the operations that are listed here pass."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from platelet.data import Table
from platelet.errors import DataError, ModelError, did_you_mean, listing
from platelet.models import bases
from platelet.models.columns import Feature, WeightedTable, describe, find_column
from platelet.models.formulas.parsing import call_of, columns_in
from platelet.models.formulas.source import identifier, literal, tensor
from platelet.models.predictors import one_feature

BASES = ("b_spline", "indicators", "interaction", "matrix", "natural_spline", "polynomials")
_OWN_NAMES = """pyro dist torch len model columns design centres level slopes intercept cutpoints linear noise shape
    freedom sd factor prior effect axes outcome upper Censored"""
_FUNCTIONS = ("abs", "cos", "exp", "expm1", "log", "log10", "log1p", "log2", "sin", "sqrt", "tanh")
_CLAMPS = {"pmax": "min", "pmin": "max", "np.maximum": "min", "np.minimum": "max"}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Scope:
    """The columns that a formula has used so far, each with its variable and its values in the builder's rows."""

    def __init__(self, table: Table, types: Mapping[str, str] | None) -> None:
        self.table = table
        self.kinds = {find_column(table, name).name: kind for name, kind in (types or {}).items()}
        describe(table, self.kinds, only=self.kinds)  # which refuses a kind that does not suit
        self.labelled: dict[str, Sequence[Any] | None] = {}
        self.groups: set[str] = set()
        self._looked_up: dict[str, int] = {}
        self.features: dict[str, Feature] = {}
        self.variables: dict[str, str] = {}
        self.computed: dict[str, None] = {}  # variables that must be real, since integers overflow
        self._values: dict[str, Any] = {"torch": torch, **{name: getattr(bases, name) for name in BASES}}
        weights = table.weights if isinstance(table, WeightedTable) else None
        if table.n_rows is None or not table.n_rows:
            raise DataError("A formula needs a table with some rows, whose columns are all of one length.")
        self.rows = np.arange(table.n_rows) if weights is None else np.flatnonzero(weights)
        self.weights = np.ones(table.n_rows) if weights is None else weights[self.rows].astype(float)

    def read_as_labels(self, name: str, levels: Sequence[Any] | None = None) -> None:
        """Whatever it holds, and in the order of `levels`. This comes before any other use of the column."""
        name = find_column(self.table, name).name
        if levels and (self.labelled.get(name) or levels) != levels:
            raise ModelError(f"The formula gives {name!r} two different lists of levels. Use one.")
        self.labelled[name] = levels or self.labelled.get(name)

    def is_label(self, name: str) -> bool:
        """Whether its bare name in a formula means labels."""
        column = find_column(self.table, name)
        if (kind := self.kinds.get(column.name)) in ("categorical", "gaussian"):
            return kind == "categorical"
        return (column.is_text and not column.is_dates) or column.declared_states is not None

    def is_truth(self, name: str) -> bool:
        column = find_column(self.table, name)
        return column.has_truth_values and column.name not in self.kinds

    def feature(self, name: str) -> Feature:
        name = find_column(self.table, name).name
        if name not in self.features:
            has_labels = name in self.labelled or self.is_label(name)
            found = one_feature(self.table, name, "categorical" if has_labels else "gaussian")
            self.features[name] = replace(found, states=self._states(found)) if has_labels else found
        return self.features[name]

    def _states(self, feature: Feature) -> tuple[Any, ...]:
        """A category that no row has is left out, since it could not be the baseline."""
        column, levels = self.table.columns[feature.name], self.labelled.get(feature.name)
        if levels is not None:
            return tuple(levels)
        if column.declared_states is None:
            return feature.states
        return tuple(feature.states[code] for code in np.unique(column.codes(feature.states)) if code >= 0)

    def cells(self, name: str) -> np.ndarray:
        """Numbers, or the codes of labels, with NaN for gaps."""
        feature = self.feature(name)
        column = self.table.columns[feature.name]
        if not feature.states:
            return column.numbers()[self.rows].astype(float)
        codes = column.codes(feature.states)[self.rows]
        return np.where(codes < 0, np.nan, codes)

    def variable(self, name: str) -> str:
        """The model takes this column as an argument."""
        feature = self.feature(name)
        if feature.name not in self.variables:
            own = identifier(feature.name, {*_OWN_NAMES.split(), *self._values})
            values = torch.from_numpy(self.cells(name))
            self.variables[feature.name] = own
            self._values[own] = values.nan_to_num(-1).long() if feature.states else values
        return self.variables[feature.name]

    def known(self, name: str) -> str:
        """Code for a column's codes. Any label may be a new group, but a look-up here refuses one that has no slope."""
        feature, own = self.feature(name), self.variable(name)
        if feature.name not in self.groups:
            return own
        # Columns that index equal tables would share their labels, so each table starts elsewhere.
        start, count = self._looked_up.setdefault(own, len(self._looked_up)), len(feature.states)
        return (
            f"(torch.arange({start}, {start + count})[{own}] - {start})" if start else f"torch.arange({count})[{own}]"
        )

    def evaluate(self, code: str, places: np.ndarray | None = None) -> np.ndarray:
        """Code that was written here, on all the rows or some."""
        names = dict(self._values)
        if places is not None:
            names |= {own: names[own][torch.from_numpy(places)] for own in self.variables.values()}
        found = np.asarray(eval(code, names), float)
        return found if found.ndim else np.full(len(self.rows if places is None else places), found)

    def where(self, name: str, place: int) -> str:
        return find_column(self.table, name).where(int(self.rows[place]))

    def number(self, tree: ast.expr) -> str:
        """Code for an expression's value in each row."""
        if isinstance(tree, ast.Name) and not self.feature(tree.id).states:
            return self.variable(tree.id)
        return self.real(tree)

    def real(self, tree: ast.expr) -> str:
        """The same, and never of an integer type."""
        return ast.unparse(self._translated(tree))

    def _translated(self, tree: ast.expr) -> ast.expr:
        match tree:
            case ast.Name(name):
                return _code(self._column(name))
            case ast.Constant(int() | float() as value):
                return _code(literal(float(value)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return ast.UnaryOp(sign, self._translated(operand))
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS):
                return ast.BinOp(self._translated(left), operator, self._translated(right))
            case ast.Compare(left, [operator], [right]) if isinstance(operator, _COMPARISONS):
                return _code(f"1.0 * ({self._comparison(left, operator, right)})")
            case ast.Call(ast.Name("log"), [argument, ast.Constant(int() | float() as base)], []) if 0 < base != 1:
                return ast.BinOp(self._applied("log", argument), ast.Div(), _code(literal(math.log(base))))
            case ast.Call(function, [_, _] as sides, []) if ast.unparse(function) in _CLAMPS and columns_in(tree):
                inner, limit = sides if columns_in(sides[0]) else sides[::-1]
                return _code(f"torch.clamp({self.real(inner)}, {_CLAMPS[ast.unparse(function)]}={self.real(limit)})")
            case ast.Call(ast.Name() | ast.Attribute(ast.Name("np")), [argument], []):
                return self._applied(ast.unparse(tree.func).removeprefix("np."), argument)
        raise ModelError(
            f"A formula cannot hold {ast.unparse(tree)!r}. It takes columns, numbers, arithmetic, single comparisons "
            f"and {', '.join(_FUNCTIONS)}, pmax, pmin. Compute anything else as a column first."
        )

    def _column(self, name: str) -> str:
        states, own = self.feature(name).states, self.variable(name)
        if not states:
            self.computed[own] = None
            return own
        if not all(isinstance(state, Real) for state in states):
            raise DataError(f"Column {name!r} holds labels ({listing(states)}), so it cannot be used as a number.")
        return f"{tensor(map(float, states))}[{own}]"

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> str:
        match left, operator, right:
            case ast.Name(name), ast.Eq() | ast.NotEq(), ast.Constant(label) if self.feature(name).states:
                if label not in (states := self.feature(name).states):
                    raise DataError(f"Column {name!r} has no label {label!r}. Its labels are {listing(states)}.")
                sides = [_code(self.known(name)), _code(str(states.index(label)))]
            case _:
                sides = [self._translated(left), self._translated(right)]
        return ast.unparse(ast.Compare(sides[0], [operator], sides[1:]))

    def _applied(self, function: str, argument: ast.expr) -> ast.expr:
        if function == "I":
            return self._translated(argument)
        if function not in (known := (*_FUNCTIONS, "center", "scale")):
            hint = did_you_mean(function, [*known, "I", "C", "bs", "ns", "poly", "offset"])
            raise ModelError(f"A formula cannot use {function}() here.{hint} Or compute that column first.")
        code = self.real(argument)
        if function in _FUNCTIONS:
            is_constant = not columns_in(argument)
            return _code(f"torch.{function}(torch.tensor({code}))" if is_constant else f"torch.{function}({code})")
        values = self.evaluate(code)
        values, weights = values[np.isfinite(values)], self.weights[np.isfinite(values)]
        if len(values) < 2 or not np.ptp(values):
            raise DataError(f"{function}() needs values that differ, but {ast.unparse(argument)!r} has none.")
        centre = np.average(values, weights=weights)
        sd = np.sqrt(weights @ (values - centre) ** 2 / max(weights.sum() - 1, weights.sum() / 2))
        return _code(f"(({code}) - {literal(centre)})" + (f" / {literal(sd)}" if function == "scale" else ""))


def _code(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def options_of(call: ast.Call, usage: str, *names: str) -> dict[str, Any]:
    """The plain values after a call's first argument, by name. R's `c(1, 2)` is a list."""
    given = dict(zip(names, call.args[1:], strict=False)) | {str(word.arg): word.value for word in call.keywords}
    try:
        if not call.args or len(given) != len(call.args) + len(call.keywords) - 1 or set(given) - set(names):
            raise ValueError
        lists = {name: ast.List(found.args) for name, tree in given.items() if (found := call_of(tree, "c"))}
        return {name: ast.literal_eval(tree) for name, tree in (given | lists).items()}
    except (ValueError, TypeError):
        raise ModelError(f"A formula cannot hold {ast.unparse(call)!r}. Write it as {usage}.") from None


def declared_labels(tree: ast.expr) -> tuple[str, Sequence[Any] | None] | None:
    """For `C(column)` or `factor(column)`: the column, and its `levels` if they are given."""
    if not (call := call_of(tree, "C", "factor")):
        return None
    usage = "C(column), or C(column, levels=['low', 'high']) with each label once"
    levels = options_of(call, usage, "levels").get("levels")
    are_labels = isinstance(levels, list | tuple) and all(isinstance(level, str | Real) for level in levels)
    if not isinstance(call.args[0], ast.Name) or not (levels is None or (are_labels and _are_distinct(levels))):
        raise ModelError(f"A formula cannot hold {ast.unparse(call)!r}. Write it as {usage}.")
    return call.args[0].id, levels


def _are_distinct(levels: Any) -> bool:
    return 0 < len(levels) == len(set(levels))
