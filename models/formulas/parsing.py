"""Read a formula as terms. Formulaic does their algebra and chooses the contrasts, and evaluates nothing."""

import ast
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from platelet.errors import ModelError

_TEXT = r"""(?P<text>"[^"]*"|'[^']*'|%in%|\b(?:True|False)\b)"""
_NAME = r"(?<![\w.])(?P<name>[^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))"  # not a function's, nor an option's
_WORDS = re.compile(rf"{_TEXT}|`(?P<quoted>[^`]+)`|{_NAME}|(?P<power>\^)")
_DOT = re.compile(rf"{_TEXT}|(?<![\w.])\.(?![\w.])")
_SUBTRACTED = re.compile(r"-\s*c(\d+)\s*(?=[-+]|$)(?![^(]*\))(?![^{]*\})")  # a whole term, outside any brackets
_EXAMPLE = "as in 'y ~ x + (1 | group)'"


class _Pi(float):
    """It keeps its name in a term's label."""

    def __repr__(self) -> str:
        return "pi"


_CONSTANTS = {"pi": _Pi(math.pi), "np.pi": _Pi(math.pi), "TRUE": True, "FALSE": False}


@dataclass(frozen=True)
class Factor:
    """An expression whose names are those of columns, however they are spelled."""

    key: str
    tree: ast.expr = field(compare=False)

    def __str__(self) -> str:
        return ast.unparse(self.tree)


Term = tuple[Factor, ...]
Coded = list[tuple[Factor, bool]]  # a term's factors, each with whether its first label is left out


@dataclass(frozen=True)
class Terms:
    has_intercept: bool
    terms: tuple[Term, ...]

    def coded(self, is_label: Callable[[Factor], bool]) -> list[Coded]:
        """Products that span the terms with no column to spare."""
        factors = list(dict.fromkeys(factor for term in self.terms for factor in term))
        if not any(map(is_label, factors)):
            return [[(factor, False) for factor in term] for term in self.terms]
        import formulaic
        import pandas as pd

        names = {factor: f"f{place}" for place, factor in enumerate(factors)}
        kinds = {name: pd.Categorical(["a", "b"]) if is_label(factor) else [0.0, 1.0] for factor, name in names.items()}
        spelled = ["1"] * self.has_intercept + [":".join(names[factor] for factor in term) for term in self.terms]
        spec = formulaic.Formula(spelled, _ordering="none").get_model_matrix(pd.DataFrame(kinds)).model_spec
        products = []
        for term, found in zip(self.terms, spec.structure[self.has_intercept :], strict=True):
            for scoped in found.scoped_terms:
                reduced = {part.factor.expr: part.reduced for part in scoped.factors}
                products.append([(factor, reduced[names[factor]]) for factor in term if names[factor] in reduced])
        return products


@dataclass(frozen=True)
class GroupTerm:
    effects: Terms
    columns: tuple[str, ...]
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    outcome: Factor
    fixed: Terms
    groups: tuple[GroupTerm, ...]

    @property
    def factors(self) -> Iterator[Factor]:
        for terms in (self.fixed, *(group.effects for group in self.groups)):
            yield from (factor for term in terms.terms for factor in term)


def columns_in(tree: ast.AST) -> list[str]:
    functions = {part for node in ast.walk(tree) if isinstance(node, ast.Call) for part in ast.walk(node.func)}
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]


def call_of(tree: ast.expr, *functions: str) -> ast.Call | None:
    return tree if isinstance(tree, ast.Call) and ast.unparse(tree.func) in functions else None


def parse(
    formula: str, others: Callable[[Collection[str]], Sequence[str]], is_column: Callable[[str], object] = bool
) -> Formula:
    """`others` gives the columns that a dot stands for, but for those that it is given. A column hides a constant."""
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise ModelError(f"The formula comes first and is text, {_EXAMPLE}, but this is a {type(formula).__name__}.")
    try:
        return _Parser(formula, is_column).formula(others)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        why = re.split(r"\n| \(<", str(error))[0].rstrip(".")
        why = re.sub(r" between `.*", "", why)
        raise ModelError(f"The formula {formula!r} cannot be read: {why}. Write it {_EXAMPLE}.") from None


class _Parser:
    """Columns go by plain stand-in names meanwhile, so that `yield` or `Sepal.Length` is one inside a call too."""

    def __init__(self, text: str, is_column: Callable[[str], object]) -> None:
        self.text, self.columns = text, list[str]()
        self.constants = {name: value for name, value in _CONSTANTS.items() if not is_column(name)}

    def _stand_in(self, column: str) -> str:
        if column not in self.columns:
            self.columns.append(column)
        return f"c{self.columns.index(column)}"

    def _word(self, match: re.Match[str]) -> str:
        return "**" if match["power"] else match["text"] or self._stand_in(match["quoted"] or match["name"])

    def _refusal(self, why: str) -> ModelError:
        return ModelError(f"The formula {self.text!r} {why}, {_EXAMPLE}.")

    def formula(self, others: Callable[[Collection[str]], Sequence[str]]) -> Formula:
        left, tilde, right = _WORDS.sub(self._word, self.text).partition("~")
        if not (tilde and left.strip() and right.strip()):
            raise self._refusal("needs an outcome, a ~ and then the predictors")
        outcomes = self._terms(left).terms
        if len(outcomes) != 1 or len(outcomes[0]) != 1:
            raise self._refusal("needs one outcome, with any arithmetic inside I()")
        right, groups = self._without_groups(right)
        taken = [*columns_in(outcomes[0][0].tree), *(name for group in groups for name in group.columns)]
        taken += [self.columns[int(place)] for place in _SUBTRACTED.findall(right)]
        right = _DOT.sub(lambda match: match["text"] or self._sum_of(others(taken)), right)
        return Formula(outcomes[0][0], self._terms(right), tuple(dict.fromkeys(groups)))

    def _sum_of(self, columns: Sequence[str]) -> str:
        if not columns:
            raise self._refusal("has a dot, but the data has no other columns. Name the predictors")
        return f"({' + '.join(map(self._stand_in, columns))})"

    def _without_groups(self, text: str) -> tuple[str, list[GroupTerm]]:
        from formulaic.parser.algos.tokenize import tokenize

        groups, depth, start, bar, rest = list[GroupTerm](), 0, 0, None, list(text)
        for token in tokenize(text):
            place = token.source_start or 0
            depth += (token.token == "(") - (token.token == ")")
            if token.token == "(" and depth == 1:
                start = place
            elif token.token in ("|", "||"):
                if depth != 1 or bar is not None:
                    raise self._refusal("needs one pair of brackets around each group term")
                bar = place
            elif token.token == ")" and depth == 0 and bar is not None:
                before, after = text[:start].rstrip(), text[place + 1 :].lstrip()
                if before[-1:] not in ("", "+") or after[:1] not in ("", "+", "-"):
                    raise self._refusal("can only add a group term to the others")
                groups += self._groups(text[start + 1 : bar], text[bar + 1 : place])
                rest[start : place + 1], bar = "group".ljust(place + 1 - start), None
        return "".join(rest), groups

    def _groups(self, effects: str, grouping: str) -> list[GroupTerm]:
        """`a/b` is the two groupings `a` and `a:b`."""
        own, groupings = self._terms(effects), self._terms(grouping.removeprefix("|")).terms
        if not (groupings and effects.strip() and (own.terms or own.has_intercept)):
            raise self._refusal("needs effects before each bar, and a column after it")
        if not all(isinstance(factor.tree, ast.Name) for term in groupings for factor in term):
            raise self._refusal("can group only by columns as they stand")
        return [GroupTerm(own, tuple(map(str, term)), not grouping.startswith("|")) for term in groupings]

    def _terms(self, text: str) -> Terms:
        import formulaic

        found = formulaic.Formula(text)
        if not isinstance(found, formulaic.SimpleFormula):
            raise self._refusal("needs a single ~")
        terms = [[factor.expr for factor in term.factors] for term in found]
        own = tuple(tuple(map(self._factor, term)) for term in terms if term not in (["1"], ["group"]))
        return Terms(["1"] in terms, own)

    def _factor(self, text: str) -> Factor:
        tree = ast.parse(text.strip(), mode="eval").body
        columns = {f"c{place}": name for place, name in enumerate(self.columns)}
        functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node not in functions:
                node.id = columns.get(node.id, node.id)
        tree = _WithConstants(self.constants).visit(tree)
        return Factor(ast.dump(tree), tree)


@dataclass
class _WithConstants(ast.NodeTransformer):
    constants: Mapping[str, float]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(self.constants[node.id]) if node.id in self.constants else node
