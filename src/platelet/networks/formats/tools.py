"""What other tools cannot read, though the format allows it: pyAgrum 3.3, pgmpy 1.1 and bnlearn 5.1."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from platelet.errors import listing
from platelet.networks.definition import Definition
from platelet.networks.formats.names import Forbidden, escaped, whole

_MOST_LISTED = 40

Obstacle = Callable[[Definition], str]  # what no spelling can mend, or ""


def _about(nodes: list[str], words: str) -> str:
    return words.format(listing(nodes, _MOST_LISTED)) if nodes else ""


def _one_state(definition: Definition) -> str:
    nodes = [node for node, states in definition.states.items() if len(states) == 1]
    return _about(nodes, "cannot take nodes with one state: {}")


def _several_parents(definition: Definition) -> str:
    nodes = [node for node, parents in definition.parents.items() if len(parents) > 1]
    return _about(nodes, "gets wrong numbers for {}, as it takes their parents in the opposite order")


def _any_parent(definition: Definition) -> str:
    nodes = [node for node, parents in definition.parents.items() if parents]
    return _about(nodes, "gets wrong numbers for {}, as it takes their tables in another order")


def _alike_but_for_case(definition: Definition) -> str:
    counts = Counter(node.lower() for node in definition.states)
    return _about([node for node in definition.states if counts[node.lower()] > 1], "cannot tell {} apart")


def _shown_alike(definition: Definition) -> str:
    shown = {node: definition.annotations.display_names.get(node, node) for node in definition.states}
    counts = Counter(shown.values())
    return _about([node for node in shown if counts[shown[node]] > 1], "cannot tell {} apart by their display names")


@dataclass(frozen=True)
class Reader:
    forbidden: Forbidden
    obstacles: tuple[Obstacle, ...] = ()


_ANY = Forbidden()
_BIF_WORD = "|".join(
    [
        r"[^A-Za-z0-9_.?%-]",
        whole("network", "variable", "probability", "property", "type", "discrete", "table", "default"),
    ]
)
_BIF_START = r"[A-Za-z_]|[0-9]+[A-DF-Za-df-z_]"
# bnlearn and pgmpy search the text for keywords, even inside quotes.
_IN_DSC = r"[{}]|/(?=/)|p(?=robability)|t(?=ype\s*:?\s*discrete)|(?<=node)\s"
_BNLEARN_IN_BIF = r"t(?=ype\s+discrete)"
_BNLEARN_IN_NET = r"[{}]|(?<=node)\s|p(?=otential\s*\()|s(?=tates\s*=?\s*\()"
_PGMPY_IN_NET = r"/(?=[/*])|(?<=node)\s|p(?=otential\s*\()|s(?=tates\s*=)|d(?=ata\s*=)"

READERS: dict[str, dict[str, Reader]] = {
    "bif": {
        "pyAgrum": Reader(
            Forbidden(rf"{_BIF_WORD}|\A(?!{_BIF_START}).", rf"{_BIF_WORD}|\A(?!{_BIF_START}|-?[0-9]+\Z)."),
            (_one_state,),
        ),
        "pgmpy": Reader(Forbidden(r"\s|t(?=able[-+.eE0-9])|d(?=efault[-+.eE0-9])"), (_alike_but_for_case,)),
        "bnlearn": Reader(
            Forbidden(r"[^A-Za-z0-9_]", rf"{_BNLEARN_IN_BIF}|(?<=variable)\s", _BNLEARN_IN_BIF), (_one_state,)
        ),
    },
    "dsc": {
        "bnlearn": Reader(Forbidden("p(?=robability)|t(?=ypediscrete)", rf"{_IN_DSC}|\A,", _IN_DSC), (_one_state,))
    },
    "hugin": {
        "pyAgrum": Reader(Forbidden(state="[^ -~]"), (_one_state,)),
        "pgmpy": Reader(Forbidden(r"n(?=ode\Z)", rf"[^!-~]|[(),]|{_PGMPY_IN_NET}", _PGMPY_IN_NET)),
        "bnlearn": Reader(Forbidden(state=rf"[)%]|{_BNLEARN_IN_NET}", text=_BNLEARN_IN_NET), (_one_state,)),
    },
    "xmlbif": {"pyAgrum": Reader(_ANY, (_one_state,)), "pgmpy": Reader(Forbidden(text="="))},
    "xdsl": {"pyAgrum": Reader(_ANY, (_one_state, _several_parents, _shown_alike)), "pgmpy": Reader(_ANY)},
    "uai": {"pyAgrum": Reader(_ANY, (_one_state, _several_parents)), "pgmpy": Reader(_ANY, (_any_parent,))},
}


def troubles(definition: Definition, own: Forbidden, used: Forbidden, readers: dict[str, Reader]) -> list[str]:
    """What each reader will not see as it is, in a file that was respelled by `used` and whose format forbids `own`."""
    tools_by_trouble = defaultdict(list)
    for tool, reader in readers.items():
        for trouble in _troubles(definition, own | reader.forbidden, used, reader):
            tools_by_trouble[trouble].append(tool)
    return [f"{_joined(tools)} {trouble}." for trouble, tools in tools_by_trouble.items()]


def _troubles(definition: Definition, forbidden: Forbidden, used: Forbidden, reader: Reader) -> Iterator[str]:
    states = dict.fromkeys(str(state) for states in definition.states.values() for state in states)
    respelled, left = {}, []
    for names, pattern, applied in (
        (definition.states, forbidden.node, used.node),
        (states, forbidden.state, used.state),
    ):
        for name in filter(re.compile(rf"{pattern}|\A\Z").search, names):
            if re.search(pattern, written := escaped(name, applied)):
                left.append(name)
            else:
                respelled[name] = written
    if respelled:
        example = next(iter(respelled.values()))
        yield (
            _about(list(respelled), "cannot take the names {}")
            + f", and will see code points in them, as in {example!r}"
        )
    shown = definition.annotations
    texts = [
        ("the network", shown.name),
        ("the network", shown.comment),
        *shown.display_names.items(),
        *shown.comments.items(),
    ]
    texts += [(node, node) for node in definition.states if re.search(used.node, node)]  # shown as they were
    owners = dict.fromkeys(owner for owner, text in texts if re.search(reader.forbidden.text, escaped(text, used.text)))
    mend = ", and may fail or misread the file unless it is saved with tool="
    if left:
        yield _about(left, "cannot take the names {}") + mend
    if owners:
        yield _about(list(owners), "cannot take the display name or comment of {}") + mend
    yield from filter(None, (obstacle(definition) for obstacle in reader.obstacles))


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
