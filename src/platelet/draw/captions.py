"""A site's distribution as the model's code gives it, in a short line."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from platelet.draw import labels
from platelet.draw.factorization import step_name
from platelet.draw.families import Index, SiteFamily
from platelet.draw.labels import Typeset, joined
from platelet.draw.outline import Outline
from platelet.ir import operations
from platelet.ir.graph import Node, ancestors, unbroadcast

LONGEST = 28  # characters in one argument
DOTS = joined("…")
_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # how tightly a formula binds
_SIGNS = {"add": " + ", "sub": " − ", "mul": "·", "matmul": "·", "div": "/", "rdiv": "/", "rmatmul": "·"}
_KEYWORDS = {"logits": "logits=", "precision_matrix": "precision=", "scale_tril": "scale_tril="}
_NORMALISING = ("Categorical", "OneHotCategorical", "Multinomial", "MarkovChain")

Namer = Callable[[str, str], Typeset]
"""The symbol of a family or an input, with a step of its chain or with none."""


class _Formula(NamedTuple):
    text: Typeset
    binding: int = _ATOM

    def within(self, binding: int) -> Typeset:
        return self.text if self.binding >= binding else joined("(", self.text, ")")


class _UnwritableError(Exception):
    """The operation has no short spelling."""


def distribution(outline: Outline, families: Sequence[SiteFamily], namer: Namer) -> str:
    """Such as "∼ Normal(a + b·x, σ)". Of several families, or turns of a loop, it gives what they share."""
    writers = (_Writer(outline, family, at, namer) for family in families for at in _typical(outline, family))
    heads, arguments = zip(*(writer.parts() for writer in writers), strict=True)
    if len({*heads}) > 1 or len({*map(len, arguments)}) > 1:
        return ""
    shared = joined(*(texts[0] if len({*texts}) == 1 else DOTS for texts in zip(*arguments, strict=True)), between=", ")
    return joined(heads[0], "(", shared, ")") if shared and heads[0] != "= " else joined(heads[0], shared)


def _typical(outline: Outline, family: SiteFamily) -> list[Index]:
    """Every turn of a loop, but for a chain's opening steps, which cannot look as far back as its last does."""
    turns, chain = list(family.members), outline.chain_of(family)
    if len(turns) == 1 or chain not in family.loops:
        return turns
    places = {name: place for place, name in enumerate(outline.program.sites)}
    turns.sort(key=lambda at: places[family.members[at].name])  # a chain may count down
    axis, first, last = family.loops.index(chain), turns[0], turns[-1]
    parents = (outline.places[name] for name in outline.program.parents(family.members[last]))
    lags = [abs(last[axis] - at[parent.loops.index(chain)]) for parent, at in parents if chain in parent.loops]
    opening = max(min(max(lags, default=1), abs(last[axis] - first[axis]) - 1), 1)
    return [at for at in turns if abs(at[axis] - first[axis]) >= opening] or turns


def numbers(outline: Outline, node: Node) -> str:
    values = unbroadcast(outline.program.fixed(node)).double()
    if values.dim() == 2 and len(values) > 1 and torch.equal(values, torch.eye(len(values), dtype=values.dtype)):
        return "I"
    values = values.flatten()
    values = values[:1] if bool((values == values[0]).all()) else values
    if len(values) > 5:
        return "…"
    text = ", ".join(map(_number, values.tolist()))
    return text if len(values) == 1 else f"({text})"


def _number(value: float) -> str:
    return (f"{value:.3g}" if abs(value) < 1000 else f"{value:.5g}").replace("-", "−")


def _bare(node: Node) -> Node:
    while node.op in operations.SAME_CELLS and not node.name:
        node = node.inputs[0]
    return node


def _as_given(node: Node) -> Node:
    """Without the normalisation that the distribution's constructor adds."""
    bare = _bare(node)
    if (bare.op, len(bare.inputs)) in (("div", 2), ("sub", 2)):
        given, total = bare.inputs
        if total.op == {"div": "sum", "sub": "logsumexp"}[bare.op] and total.inputs == (given,):
            return given
    return node


class _Writer:
    """Spells the arguments of one member of a family."""

    def __init__(self, outline: Outline, family: SiteFamily, at: Index, namer: Namer) -> None:
        self.outline, self.family, self.namer = outline, family, namer
        self.at, self.site = at, family.members[at]
        self._meanings: dict[str, object] = {}  # of the symbols in the formula

    def parts(self) -> tuple[str, list[Typeset]]:
        spec, program = self.site.spec, self.outline.program
        unrecorded = program.read_in_python | (program.opacity.hidden_sources if program.opacity else frozenset())
        if not unrecorded.isdisjoint(program.parents(self.site)):  # the record has one run's numbers, on one path
            return "", []
        if self.site.kind == "deterministic" and self.site.expression:
            return "= ", [self._short(self.site.expression)]
        if spec is None:
            return "", []
        family = spec.family.__name__
        pairs = [(name, node) for name, node in zip(spec.names, spec.nodes, strict=False) if name != "sequence"]
        arguments = [joined(str(value)) for _, value in spec.options] + [
            joined(_KEYWORDS.get(name, ""), self._short(_as_given(node) if family in _NORMALISING else node))
            for name, node in pairs
        ]
        return f"∼ {family}", arguments

    def _short(self, node: Node) -> Typeset:
        """The formula, or failing that, what it is a function of."""
        try:
            text = self._formula(node, 8).text
            if len(text) <= LONGEST and "…" not in text:
                return text
        except _UnwritableError:
            pass
        leaves = [leaf for leaf in ancestors([node], lambda node: not node.name) if leaf.name]
        names = joined(*dict.fromkeys(map(self._name, leaves)), between=", ")
        return joined(labels.formula("f"), "(", names, ")") if 0 < len(names) <= LONGEST else DOTS

    def _name(self, node: Node) -> Typeset:
        if node.op == "argument":
            return self.namer(node.name, "")
        parent, at = self.outline.places[node.name]
        chain = self.outline.chain_of(self.family)
        if chain in parent.loops and chain in self.family.loops:
            lag = self.at[self.family.loops.index(chain)] - at[parent.loops.index(chain)]
            return self.namer(parent.name, step_name(self.outline.plates[chain].letter, lag))
        return self.namer(parent.name, "")

    def _symbol(self, node: Node) -> Typeset:
        """A symbol with no index cannot stand for one turn of a loop that is over, nor for two things at once."""
        if node.op != "argument" and not self.family.axes and self.outline.places[node.name][0].loops:
            raise _UnwritableError
        return self._meaning(self._name(node), node.name)

    def _meaning(self, text: Typeset, meaning: object, use: str = "") -> Typeset:
        if self._meanings.setdefault(f"{text}{use}", meaning) != meaning:
            raise _UnwritableError
        return text

    def _formula(self, node: Any, depth: int) -> _Formula:
        if isinstance(node, int | float):
            return _Formula(joined(_number(node)), _ATOM if node >= 0 else _PRODUCT)
        if not isinstance(node, Node) or not depth:
            raise _UnwritableError
        if self._is_truncated(node):
            raise _UnwritableError
        node = _bare(node)
        if node.name:
            return _Formula(self._symbol(node))
        if not node.sites and not node.arguments:
            return _Formula(labels.formula(numbers(self.outline, node)))
        if node.op == "getitem":
            return self._lookup(node, depth - 1)
        if node.kwargs or not 0 < len(node.args) <= 2:
            raise _UnwritableError
        operands = [self._formula(part, depth - 1) for part in node.args]
        if len(operands) == 1:
            return _unary(node.op, operands[0])
        is_reflected = getattr(node.function, "__name__", "").startswith("__r")
        is_scaling = node.op == "mul" and not isinstance(node.args[1], Node)
        return _binary(node.op, *(operands[::-1] if is_scaling or (is_reflected and node.op != "mul") else operands))

    def _is_truncated(self, node: Node) -> bool:
        """Whether a cast on the way to it drops the fraction of a continuous site."""
        bare, sites = _bare(node), self.outline.program.sites
        if not bare.dtype.is_floating_point or all(sites[name].is_discrete for name in bare.sites):
            return False
        return any(not step.dtype.is_floating_point for step in ancestors([node], lambda step: step is not bare))

    def _lookup(self, node: Node, depth: int) -> _Formula:
        """An index that only follows the loop or adds an axis is left out."""
        table, key = _bare(node.args[0]), node.args[1]
        parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None and part is not ...]
        if table.op == "argument" and self.at and type(parts[0] if parts else None) is int:
            letter = self.outline.plates[self.family.loops[-1]].letter
            if len(parts) > 1 or not self._follows_loop(table.name):
                raise _UnwritableError
            return _Formula(self.namer(table.name, step_name(letter, self.at[-1] - parts[0])))
        indices = [self._index(part, depth) for part in parts]
        while indices and indices[-1] == ":":
            indices.pop()
        text = self._formula(table, depth).within(_ATOM)
        if not indices:  # z[:, None] is not z[None, :]
            self._meaning(text, key, "[]")
        return _Formula(joined(text, "[", joined(*indices, between=", "), "]") if indices else text)

    def _follows_loop(self, argument: str) -> bool:
        found = self.outline.inputs.get(argument)
        return argument in self.outline.families or (found is not None and self.family.loops[-1] in found.axes.values())

    def _index(self, part: Any, depth: int) -> Typeset:
        if type(part) is int and self.at[-1:] == (part,):
            return labels.formula(self.outline.plates[self.family.loops[-1]].letter)
        if isinstance(part, slice):
            ends = ("" if end is None else str(end) for end in (part.start, part.stop, *filter(None, [part.step])))
            return joined(":".join(ends).replace("-", "−"))
        if isinstance(part, Node) and not part.sites and not part.arguments and part.shape:
            return joined("·")
        return self._formula(part, depth).text


def _unary(op: str, operand: _Formula) -> _Formula:
    if op == "neg":
        return _Formula(joined("−", operand.within(_PRODUCT)), _SUM)
    if op in ("sqrt", "rsqrt"):
        return _Formula(
            joined("√" if op == "sqrt" else "1/√", operand.within(_ATOM)), _POWER if op == "sqrt" else _PRODUCT
        )
    return _Formula(joined(op, "(", operand.text, ")"))


def _binary(op: str, left: _Formula, right: _Formula) -> _Formula:
    if op == "pow":
        if right.text in ("0.5", "−0.5"):
            return _unary("sqrt" if right.text == "0.5" else "rsqrt", left)
        return _Formula(joined(left.within(_ATOM), labels.raised(str(right.text), labels.ABOVE)), _POWER)
    if op not in _SIGNS:
        raise _UnwritableError
    binding = _SUM if op in ("add", "sub") else _PRODUCT
    is_inverse = op in ("sub", "div", "rdiv")
    return _Formula(joined(left.within(binding), _SIGNS[op], right.within(binding + is_inverse)), binding)
