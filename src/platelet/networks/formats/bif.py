"""The Bayesian Interchange Format, as bnlearn, JavaBayes and aGrUM write it."""

import itertools
import math
import re
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token

from platelet.errors import DataError, did_you_mean
from platelet.networks.definition import Definition, describe_row
from platelet.networks.formats.draft import Draft, as_table, not_a_chance_node, written_rows
from platelet.networks.formats.names import as_text, restored
from platelet.networks.formats.syntax import parse

# The grammar's tokens are whole statements: a token for each name and number is five times slower to read.
_VARIABLE = re.compile(r'variable\s*+("[^"\n]*"|[^\s,;{}()|"]++)\s*+\{')
_TYPE = re.compile(r'type\s++(\w++)\s*+(?:\[\s*+(\d{1,9})\s*+\]\s*+\{((?:[^{}";]++|"[^"\n]*")*+)\})?\s*+;')
_PROBABILITY = re.compile(r'probability\s*+\(((?:[^();"]++|"[^"\n]*")*+)\)\s*+\{')
_ENTRY = re.compile(r'(table|default|\((?:[^();"]++|"[^"\n]*")*+\))([-+.\deE,\s]*+);\s*+')
_GRAMMAR = rf"""
start: (network | variable | probability)*
network: _NETWORK PROPERTY* _END
variable: VARIABLE PROPERTY* TYPE PROPERTY* _END
probability: PROBABILITY (PROPERTY | ENTRIES)* _END

_NETWORK: /network\b(?:[^{{}};"]++|"[^"\n]*")*+\{{/
VARIABLE: /{_VARIABLE.pattern}\s*/
TYPE: /{_TYPE.pattern}\s*/
PROBABILITY: /{_PROBABILITY.pattern}\s*/
ENTRIES: /(?:{_ENTRY.pattern})++/
PROPERTY: /property\b(?:[^;"\n]++|"[^"]*")*+\s*+;?\s*/
_END: /\}}\s*/
%ignore /\s+/
"""
_QUOTE_OR_COMMENT = re.compile(r'("[^"\n]*")|(?<!:)//.*|/\*[\s\S]*?(?:\*/|\Z)')
_NAME = re.compile(r'"[^"\n]*"|[^\s,|"]+')
_BARE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def read(text: str) -> Draft:
    if "/" in text:
        text = _QUOTE_OR_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    blocks = parse(_parser(), text, "BIF").children
    draft = Draft()
    for head, *statements in (block.children for block in blocks if block.data == "variable"):
        node = _names(_VARIABLE.findall(head)[0])[0]
        kind, size, listed = _TYPE.findall(next(token for token in statements if token.type == "TYPE"))[0]
        if kind != "discrete":
            raise not_a_chance_node(node, kind)
        draft.declare(node, _names(listed))
        if size and int(size) != len(draft.states[node]):
            raise DataError(
                f"Line {head.line}: node {node!r} announces {size} states, but lists "
                f"{len(draft.states[node])}. Correct the count, or quote the names that hold spaces."
            )
    labels: dict[str, list[str]] = {}
    for head, *statements in (block.children for block in blocks if block.data == "probability"):
        if not (family := _names(_PROBABILITY.findall(head)[0])):
            raise DataError(f"Line {head.line}: this probability block names no node.")
        draft.tables[family[0]] = _table(draft, family[0], family[1:], statements, labels)
    return draft


def _names(listed: str) -> list[str]:
    return [restored(name.strip('"')) for name in _NAME.findall(listed)]


def _table(
    draft: Draft, node: str, parents: list[str], statements: list[Token], labels: dict[str, list[str]]
) -> np.ndarray:
    """Single rows go over a whole `table`, which goes over the `default` row."""
    shape = draft.connect(node, parents)
    rows = _entries(draft, node, parents, statements, labels)
    table = np.empty(shape)
    default, whole = rows.pop("default", None), rows.pop("table", None)
    if whole is not None:
        table[...] = as_table(node, whole, shape, node_first=True)
    elif default is not None:
        table[...] = as_table(node, default, shape[-1:])
    elif len(rows) < math.prod(shape[:-1]):
        absent = np.unravel_index(next(row for row in itertools.count() if row not in rows), shape[:-1])
        row = describe_row(node, parents, draft.states, [int(code) for code in absent])
        if any(re.match(r"property\s+function\b", statement) for statement in statements):
            raise DataError(
                f"The {row} is missing: the file leaves it to a `property function` (a noisy gate), "
                "whose rule BIF does not define. Write every row out, or use a noisy-max node in XDSL."
            )
        raise DataError(f"The {row} is missing. Add it, or a `default` entry.")
    if rows:
        words = list(itertools.chain.from_iterable(rows.values()))
        table.reshape(-1, shape[-1])[list(rows)] = as_table(node, words, (len(rows), shape[-1]))
    return table


def _entries(
    draft: Draft, node: str, parents: list[str], statements: list[Token], labels: dict[str, list[str]]
) -> dict[Any, list[str]]:
    """The numbers by row, or under "table" and "default". `labels` keeps each head's names, since heads repeat."""
    codes = [{state: code for code, state in enumerate(draft.states[parent])} for parent in parents]
    size = len(draft.states[node])
    rows: dict[Any, list[str]] = {}
    for head, numbers in _ENTRY.findall("".join(token for token in statements if token.type == "ENTRIES")):
        key = head
        if head[0] == "(":
            if head not in labels:
                labels[head] = _names(head[1:-1])
            key = _row_number(node, parents, codes, labels[head])
        if key in rows:
            raise DataError(f"The table of {node!r} has the entry {head} twice. Remove one.")
        rows[key] = words = numbers.replace(",", " ").split()
        if len(words) != size and head != "table":
            raise DataError(
                f"The entry {head} of {node!r} has {len(words)} numbers, but the node has "
                f"{size} states. Decimals take a point, not a comma."
            )
    return rows


def _row_number(node: str, parents: list[str], codes: list[dict[str, int]], labels: list[str]) -> int:
    if len(labels) != len(parents):
        raise DataError(
            f"The row ({', '.join(labels)}) of {node!r} names {len(labels)} states, "
            f"but the node has {len(parents)} parents."
        )
    number = 0
    for place, label in enumerate(labels):
        if label not in codes[place]:
            raise DataError(
                f"The row ({', '.join(labels)}) of {node!r} names {label!r}, which is not a state of "
                f"{parents[place]!r}.{did_you_mean(label, codes[place])}"
            )
        number = number * len(codes[place]) + codes[place][label]
    return number


def write(definition: Definition) -> str:
    states = {node: [_written(state) for state in labels] for node, labels in definition.states.items()}
    lines = ["network unknown {", "}"]
    for node, labels in states.items():
        listed = f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};"
        lines += [f"variable {_written(node)} {{", listed, "}"]
    for node, parents in definition.parents.items():
        given = f" | {', '.join(map(_written, parents))}" if parents else ""
        lines.append(f"probability ( {_written(node)}{given} ) {{")
        heads = itertools.product(*(states[parent] for parent in parents))
        for head, row in zip(heads, written_rows(definition.tables[node], ", "), strict=True):
            lines.append(f"  ({', '.join(head)}) {row};" if parents else f"  table {row};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _written(name: object) -> str:
    text = as_text(name)
    return text if _BARE.fullmatch(text) else f'"{text}"'
