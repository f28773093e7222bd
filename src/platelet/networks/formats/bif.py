"""The Bayesian Interchange Format, as bnlearn, JavaBayes and aGrUM write it."""

import itertools
import math
import re
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer

from platelet.errors import DataError, did_you_mean
from platelet.networks.definition import Definition, describe_row
from platelet.networks.formats.draft import Draft, as_table, not_a_chance_node, written_rows
from platelet.networks.formats.names import as_text, restored
from platelet.networks.formats.syntax import parse

# A list of names or of numbers is one token: a token for each would make large files slow to read.
_GRAMMAR = r"""
start: (network | variable | probability)*
network: "network" NAME* "{" _PROPERTY* "}"
variable: "variable" NAME "{" _PROPERTY* "type" NAME [SIZE BRACED] ";" _PROPERTY* "}"
probability: "probability" BRACKETED "{" (_PROPERTY | entry)* "}"
entry: (BRACKETED | KEYWORD) NUMBERS+ ";"

KEYWORD: "table" | "default"
NAME: /"[^"\n]*"|(?!\/[\/*])[^\s,;{}()\[\]|"]+/
SIZE: /\[\s*\d{1,9}\s*\]/
BRACED: /\{(?:[^{}"\/]++|"[^"\n]*"|\/\/.*|\/\*[\s\S]*?(?:\*\/|\Z)|\/)*+\}/
BRACKETED: /\((?:[^()"]++|"[^"\n]*")*+\)/
NUMBERS: /[-+.\d,][-+.\deE,\s]*/
_PROPERTY: /property\b(?:[^;"]++|"[^"]*")*+;/
%ignore /\s+|\/\/.*|\/\*[\s\S]*?\*\//
"""
_LISTED_NAME = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|("[^"\n]*"|(?:[^\s,|"/]|/(?![/*]))+)')
_BARE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


class _Blocks(Transformer):
    def start(self, blocks: list[Any]) -> list[Any]:
        return blocks

    def entry(self, parts: list[Token]) -> tuple[Token, list[str]]:
        return parts[0], " ".join(parts[1:]).replace(",", " ").split()


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Blocks())


def read(text: str) -> Draft:
    blocks = parse(_parser(), text, "BIF")
    draft = Draft()
    for name, kind, size, listed in (block.children for block in blocks if block.data == "variable"):
        node = restored(name.strip('"'))
        if kind != "discrete":
            raise not_a_chance_node(node, str(kind))
        draft.declare(node, _names(listed) if listed else [])
        if size and int(size[1:-1]) != len(draft.states[node]):
            raise DataError(
                f"Line {name.line}: node {node!r} announces {int(size[1:-1])} states, but lists "
                f"{len(draft.states[node])}. Correct the count, or quote the names that hold spaces."
            )
    for family, *entries in (block.children for block in blocks if block.data == "probability"):
        if not _names(family):
            raise DataError(f"Line {family.line}: this probability block names no node.")
        node, *parents = _names(family)
        draft.tables[node] = _table(draft, node, parents, entries)
    return draft


def _names(listed: str) -> list[str]:
    return [restored(name.strip('"')) for name in _LISTED_NAME.findall(listed[1:-1]) if name]


def _table(draft: Draft, node: str, parents: list[str], entries: list[tuple[Token, list[str]]]) -> np.ndarray:
    """Single rows go over a whole `table`, which goes over the `default` row."""
    shape = draft.connect(node, parents)
    codes = [{state: code for code, state in enumerate(draft.states[parent])} for parent in parents]
    wholes: dict[str, list[str]] = {}
    rows: dict[int, list[str]] = {}
    for head, words in entries:
        found: dict[Any, list[str]] = wholes if head.type == "KEYWORD" else rows
        key = str(head) if found is wholes else _row_number(node, parents, codes, head)
        if key in found:
            raise DataError(f"Line {head.line}: node {node!r} has the entry {head} twice. Remove one.")
        if key != "table" and len(words) != shape[-1]:
            raise DataError(
                f"Line {head.line}: the entry {head} has {len(words)} numbers, but {node!r} has "
                f"{shape[-1]} states. Decimals take a point, not a comma."
            )
        found[key] = words
    table = np.empty(shape)
    if "table" in wholes:
        table[...] = as_table(node, wholes["table"], shape, node_first=True)
    elif "default" in wholes:
        table[...] = as_table(node, wholes["default"], shape[-1:])
    elif len(rows) < math.prod(shape[:-1]):
        absent = np.unravel_index(next(row for row in itertools.count() if row not in rows), shape[:-1])
        row = describe_row(node, parents, draft.states, [int(code) for code in absent])
        raise DataError(f"The {row} is missing. Add it, or a `default` entry.")
    if rows:
        words = list(itertools.chain.from_iterable(rows.values()))
        table.reshape(-1, shape[-1])[list(rows)] = as_table(node, words, (len(rows), shape[-1]))
    return table


def _row_number(node: str, parents: list[str], codes: list[dict[str, int]], head: Token) -> int:
    labels = _names(head)
    if len(labels) != len(parents):
        raise DataError(
            f"Line {head.line}: the row {head} names {len(labels)} states, "
            f"but {node!r} has {len(parents)} parents."
        )
    number = 0
    for parent, known, label in zip(parents, codes, labels, strict=True):
        if label not in known:
            raise DataError(
                f"Line {head.line}: {parent!r} has no state {label!r}.{did_you_mean(label, known)}"
            )
        number = number * len(known) + known[label]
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
