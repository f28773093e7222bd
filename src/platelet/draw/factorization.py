"""The joint distribution of a folded graph, as a product over its plates."""

import html
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from platelet.draw import labels, mathematics, symbols
from platelet.draw.nodes import FIXED_KINDS
from platelet.errors import require_known

MOST_LAGS = 3
MOST_PHASES = 4  # terms for one node of a chain
_RELATIONS = {(-1,): "<", (-1, 0): "≤", (0,): "", (0, 1): "≥", (1,): ">"}  # by the signs of a parent's turns


class _Range(NamedTuple):
    """What a product runs over. With no `start` it runs over the whole plate, and with no `stop` to its end."""

    letter: str
    start: str = ""
    stop: str = ""


class _TextStyle:
    bar, comma, space, dots = "|", ",", " ", "…"
    where, brackets = ", where ", ("[", "]")

    def variable(self, symbol: labels.Typeset) -> str:
        return str(symbol)

    def product(self, letter: str, start: str, stop: str) -> str:
        return "∏" + mathematics.script("_", f"{letter}={start}" if start else letter) + mathematics.script("^", stop)


class _HtmlStyle(_TextStyle):
    bar, comma = " | ", ", "

    def variable(self, symbol: labels.Typeset) -> str:
        return labels.html(symbol.label)

    def product(self, letter: str, start: str, stop: str) -> str:
        below = f"<i>{html.escape(letter)}</i>" + f"={start}" * bool(start)
        return f"∏<sub>{below}</sub>" + f"<sup>{stop}</sup>" * bool(stop)


class _LatexStyle(_TextStyle):
    bar, comma, space, dots = r" \mid ", ", ", r" \, ", r"\ldots"
    where, brackets = r", \quad \text{where } ", (r"\Big[", r"\Big]")

    def variable(self, symbol: labels.Typeset) -> str:
        return labels.latex(symbol.label)

    def product(self, letter: str, start: str, stop: str) -> str:
        sign = "=" if stop or "," in start else r"\ge"
        below = f"{letter} {sign} {start}".replace("…", self.dots) if start else letter
        return rf"\prod_{{{below}}}" + f"^{{{stop}}}" * bool(stop)


class _Term(NamedTuple):
    ranges: tuple[_Range, ...]  # of the products around it
    text: str
    position: int


Lags = tuple[int | None, ...]
"""How far back each mention of a parent looks. None stands for dots."""


class _Phase(NamedTuple):
    """Steps of a chain at which a node has the same parents. A node in no chain has one phase, with no steps."""

    steps: Sequence[int]
    parents: dict[str, Lags]  # a list that ends in dots goes on to the parent's first step


def factorization(graph: nx.DiGraph, format: str) -> str:
    styles = {"text": _TextStyle(), "latex": _LatexStyle(), "html": _HtmlStyle()}
    require_known("format", format, styles)
    style = styles[format]
    terms: list[_Term] = []
    definitions = []
    for node, kind in graph.nodes(data="kind"):
        for phase in () if kind in FIXED_KINDS else _phases(graph, node):
            text = _factor(graph, node, phase, style)
            if kind == "deterministic":
                definitions.append(text)
            else:
                terms.append(_Term(tuple(_ranges(graph, node, phase.steps)), text, len(terms)))
    joint = _nest(terms, 0, style) or "1"
    return labels.Printout(joint + (style.where + ", ".join(definitions) if definitions else ""))


def _phases(graph: nx.DiGraph, node: str) -> list[_Phase]:
    """No step is given a parent that does not exist."""
    turns = graph.nodes[node].get("turns", ())
    edges = {
        parent: edge
        for parent, edge in graph.pred[node].items()
        if graph.nodes[parent]["kind"] != "constant" or graph.nodes[parent].get("is_symbol")
    }
    if not turns:
        return [_Phase((), dict.fromkeys(edges, (0,)))]

    def lags_at(step: int) -> Iterator[tuple[str, Lags]]:
        for parent, edge in edges.items():
            if lags := tuple(lag for lag in edge["lags"] if "when" not in edge or step in edge["when"][lag]):
                yield parent, shortened(lags)

    alike = defaultdict(list)
    for step in turns:
        alike[tuple(lags_at(step))].append(step)
    if len(alike) <= MOST_PHASES:
        return [_Phase(steps, dict(parents)) for parents, steps in alike.items()]

    # Until the longest lag is within reach, a step is conditioned on all of the past.
    lagged = {parent: edge["lags"] for parent, edge in edges.items() if any(edge["lags"])}
    ready = max((_first_step(graph, parent) + max(lags) for parent, lags in lagged.items()), default=0)
    looks_ahead = any(min(lags) < 0 for lags in lagged.values())
    steady = [step for step in turns[1:] if step >= ready and ready < turns[-1] and not looks_ahead]
    early = turns[1 : len(turns) - len(steady)]
    pasts: dict[str, Lags] = {parent: (min(*lags, 1), None) for parent, lags in lagged.items()}
    phases = [
        _Phase(turns[:1], dict(lags_at(turns[0]))),
        _Phase(early, {parent: pasts.get(parent, (0,)) for parent in edges}),
        _Phase(steady, {parent: shortened(edge["lags"]) for parent, edge in edges.items()}),
    ]
    return [phase for phase in phases if phase.steps]


def _first_step(graph: nx.DiGraph, node: str) -> int:
    return graph.nodes[node].get("turns", (0,))[0]


def _ranges(graph: nx.DiGraph, node: str, steps: Sequence[int]) -> Iterator[_Range]:
    plates, chain = graph.graph["plates"], graph.nodes[node].get("chain")
    for plate in sorted(graph.nodes[node]["plates"], key=list(plates).index):
        letter = plates[plate].letter
        if plate != chain:
            yield _Range(letter)
        elif len(steps) > 1:
            others = (own["turns"] for own in graph.nodes.values() if own.get("chain") == chain)
            ends = [end for turns in others for end in (turns[0], turns[-1])]
            if steps[-1] - steps[0] >= len(steps):
                listed = steps if len(steps) <= 4 else [*steps[:3], "…", steps[-1]]
                yield _Range(letter, ",".join(map(str, listed)))
            elif steps[-1] < max(ends):
                yield _Range(letter, str(steps[0]), str(steps[-1]))
            else:
                yield _Range(letter, "" if steps[0] == min(ends) else str(steps[0]))


def _factor(graph: nx.DiGraph, node: str, phase: _Phase, style: _TextStyle) -> str:
    own, plates = graph.nodes[node], graph.graph["plates"]
    time = plates[own["chain"]].letter if phase.steps else None
    running = {plates[plate].letter for plate in own["plates"]}

    def mention(name: str, step: str, unpaired: Mapping[str, str] | None = None) -> str:
        """`unpaired` has the indices, by letter, along which a parent is not paired with its child."""
        data = graph.nodes[name]
        written = {letter: step if letter == time else letter for letter in running} | dict(unpaired or {})
        indices = [
            (letter, shown if shown != letter else written.get(letter, ""))
            for letter, shown in zip(data["letters"], data["subscripts"], strict=True)
        ]
        return style.variable(symbols.symbol(data.get("site", name), indices, data.get("label")))

    def step(lag: int) -> str:
        return str(phase.steps[0] - lag) if len(phase.steps) == 1 else step_name(time or "", lag)

    def unpaired(parent: str, lag: int | None) -> dict[str, str]:
        """No index, unless that would put a node among its own ancestors: then it says which turns are meant."""
        found = {}
        for plate in graph.edges[parent, node].get("whole", ()):
            relation = _RELATIONS.get(sides_of(graph, parent, node, plate, lag)) if plate in own["plates"] else None
            found[plates[plate].letter] = "" if relation is None else relation + plates[plate].letter
        return found

    def mentions(parent: str) -> Iterator[str]:
        lags = phase.parents[parent]
        if lags[-1] is None and (lags[0] or 0) < 0:  # it looks ahead too
            yield mention(parent, "")
            return
        yield from (style.dots if lag is None else mention(parent, step(lag), unpaired(parent, lag)) for lag in lags)
        if lags[-1] is None:
            yield mention(parent, str(_first_step(graph, parent)), unpaired(parent, None))

    nearest_first = sorted(phase.parents, key=lambda name: -len({*graph.nodes[name]["letters"]} & {*own["letters"]}))
    parents = style.comma.join(text for parent in nearest_first for text in mentions(parent))
    name = mention(node, step(0))
    if own["kind"] == "deterministic":
        return f"{name} = f({parents})"
    if own["kind"] == "factor":
        return f"{name}({parents})"
    return f"P({name}{style.bar + parents if parents else ''})"


def sides_of(graph: nx.DiGraph, parent: str, child: str, plate: str, lag: int | None = None) -> tuple[int, ...]:
    """For an edge on a cycle: −1 if it comes from earlier turns of a loop, 0 from the same, and 1 from later ones."""
    sides = graph.edges[parent, child].get("sides", ())
    signs = {sign for own, loop, sign in sides if loop == plate and lag in (None, own)}
    return tuple(sorted(signs)) if signs and nx.has_path(graph, child, parent) else ()


def shortened(lags: tuple[int, ...]) -> Lags:
    """A long list of lags has None for its middle."""
    return lags if len(lags) <= MOST_LAGS else (*lags[:2], None, lags[-1])


def step_name(letter: str, lag: int) -> str:
    return f"{letter}{-lag:+}".replace("-", "−") if lag else letter


def _nest(terms: list[_Term], depth: int, style: _TextStyle) -> str:
    """A product reaches to the end of the line, so it is bracketed unless it comes last."""
    groups = defaultdict(list)
    for term in terms:
        groups[term.ranges[depth] if len(term.ranges) > depth else term.position].append(term)
    parts = []
    for key, group in sorted(groups.items(), key=lambda item: item[1][-1].position):
        if isinstance(key, int):
            parts.append(group[0].text)
        else:
            product = f"{style.product(*key)} {_nest(group, depth + 1, style)}"
            parts.append(product if group[-1] is terms[-1] else product.join(style.brackets))
    return style.space.join(parts)
