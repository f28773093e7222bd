"""The Bayesian Interchange Format, as bnlearn, JavaBayes and aGrUM write it."""

import itertools
import re
from typing import Any, NamedTuple

from platelet.networks.annotations import Annotations
from platelet.networks.definition import Definition
from platelet.networks.formats.draft import Draft, written_rows
from platelet.networks.formats.names import NOT_IN_LINE, Forbidden, code_points
from platelet.networks.formats.properties import read_properties, written_properties
from platelet.networks.formats.rows import declare, family_of, name_of, read_table, without_comments
from platelet.networks.formats.syntax import invalid

_NOT_BARE = rf'{NOT_IN_LINE}|[,;(){{}}|"]|/(?=[/*])'  # no other tool takes a quoted name as it is meant
FORBIDDEN = Forbidden(_NOT_BARE, _NOT_BARE, rf'{NOT_IN_LINE}|[;{{}}"]|\\\Z')

# Blocks do not nest, so each statement is one pattern. A general parser took as long as all the rest of reading.
_HEADS = {
    "network": re.compile(r'network\b((?:[^{};"]++|"[^"\n]*")*+)\{\s*+'),
    "variable": re.compile(r'variable\s*+("[^"\n]*"|[^\n;{}"]++)\s*+\{\s*+'),
    "probability": re.compile(r'probability\s*+\(((?:[^{};"]|"[^"\n]*")*?)\)\s*+\{\s*+'),
}
_STATEMENTS = {  # what each kind of block holds beside properties
    "variable": re.compile(
        r'type\s++(\w++)\s*+(?:\[\s*+(\d{1,9})\s*+\]\s*+\{((?:[^{}"]++|"[^"\n]*"|")*+)\})?\s*+;\s*+'
    ),
    "probability": re.compile(r'(table|default|\((?:[^()"]++|"[^"\n]*"|")*+\))([-+.\deE,\s]*+);\s*+'),
}
_PROPERTY = re.compile(r'property\b((?:[^;"\n]++|"[^"]*")*+)\s*+;?\s*+')
_KIND, _END = re.compile("|".join(_HEADS)), re.compile(r"\}\s*+")
# pgmpy takes these words for the start of a block, so a network's property that holds one is hidden in a comment.
_BLOCK_WORD = "v(?=ariable)|p(?=robability)"
_HIDDEN = re.compile(r"//platelet (?=property )")


class _Block(NamedTuple):
    head: str
    line: int
    statements: list[Any]
    properties: list[str]


def read(text: str) -> Draft:
    blocks, draft = _blocks(without_comments(_HIDDEN.sub("", text))), Draft()
    for block in blocks["network"]:
        draft.annotations.name = name_of(block.head)
        read_properties(draft, None, block.properties)
    for block in blocks["variable"]:
        node, (kind, size, listed) = name_of(block.head), block.statements[0]
        declare(draft, node, kind, size, listed, block.line)
        if block.properties:
            read_properties(draft, node, block.properties)
    for block in blocks["probability"]:
        family = family_of(block.head, draft.states, block.line)
        is_gate = any(re.match(r"function\b", text) for text in block.properties)
        read_table(draft, family, block.statements, draft.states.__getitem__, is_gate)
    return draft


def _blocks(text: str) -> dict[str, list[_Block]]:
    """By kind."""
    blocks: dict[str, list[_Block]] = {kind: [] for kind in _HEADS}
    start, place, line = 0, len(text) - len(text.lstrip()), 1
    while place < len(text):
        kind = _KIND.match(text, place)
        if not (kind and (head := _HEADS[kind[0]].match(text, place))):
            raise invalid(text, place, "BIF")
        start, line = place, line + text.count("\n", start, place)
        blocks[kind[0]].append(block := _Block(head[1], line, [], []))
        place = _fill(block, kind[0], text, head.end())
    return blocks


def _fill(block: _Block, kind: str, text: str, place: int) -> int:
    """Read a block's body, and return the place after it. A variable has exactly one statement, its type."""
    statement = _STATEMENTS.get(kind)
    while True:
        if statement and (found := statement.match(text, place)):
            block.statements.append(found.groups(""))
            statement = None if kind == "variable" else statement
        elif found := _PROPERTY.match(text, place):
            block.properties.append(found[1].strip())
        elif (found := _END.match(text, place)) and (block.statements or kind != "variable"):
            return found.end()
        else:
            raise invalid(text, place, "BIF")
        place = found.end()


def write(definition: Definition) -> str:
    shown = definition.annotations
    name = f'"{code_points(shown.name, _BLOCK_WORD)}"' if shown.name else "unknown"
    lines = [f"network {name} {{"]
    lines += [f"  //platelet {line.strip()}" if re.search(_BLOCK_WORD, line) else line for line in _lines(shown, None)]
    lines.append("}")
    for node, states in definition.states.items():
        listed = f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        lines += [f"variable {node} {{", listed, *_lines(shown, node), "}"]
    for node, parents in definition.parents.items():
        given = f" | {', '.join(parents)}" if parents else ""
        lines.append(f"probability ( {node}{given} ) {{")
        heads = itertools.product(*(definition.states[parent] for parent in parents))
        for head, row in zip(heads, written_rows(definition.tables[node], ", "), strict=True):
            lines.append(f"  ({', '.join(head)}) {row};" if parents else f"  table {row};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _lines(shown: Annotations, node: str | None) -> list[str]:
    return [
        f"  property {key} = {value};"
        if key == "position" and node in shown.positions
        else f'  property {key} = "{value}";'
        for key, value in written_properties(shown, node).items()
    ]
