"""What a command has to say, as text for people or as JSON for programs, and the files that it writes."""

import argparse
import hashlib
import itertools
import json
import math
import os
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from platelet.errors import PlateletError
from platelet.files import known_suffix, write_file
from platelet.report.wording import are_numbers, label_text

if TYPE_CHECKING:
    import pandas as pd

    from platelet.data import Table

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SEAL = re.compile(rb"(.*)<!-- platelet ([0-9a-f]{16}) -->\n", re.DOTALL)
_KEYWORDS = (
    "bins|initial_bins|cuts|"
    "estimate|method|seed|weights|chains|draws|warmup|restarts|max_iter|tol|batch_size|device|given|test|new|unknown|"
    "samples|score|search|max_parents|time_limit|target_accept|target|hidden|prior|components|encoding|separator|decimal|order|tool|"
    "alpha|replicates|sequence"
)
_LARGEST_SEALED = 2**26


def printable(text: str) -> str:
    """Control characters are spelled out, so that a label cannot drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def in_flags(message: str) -> str:
    """The library's advice, with its keyword arguments spelled as flags."""
    message = re.sub(r"(ask network\.|pass )assume_identified(\(\)|=True)", "pass --assume-identified", message)
    message = message.replace("sequence=None", "--one-sequence")
    message = message.replace("Otherwise leave the column out", "Otherwise leave it out with --ignore")
    message = re.sub(r"read_data\(\.\.\., (\w+=\{.*?'\})\)", r"\1", message)
    message = re.sub(r"\b(spelling|na|dates)=\{(['\"])(.+?)\2: '([^']+)'\}", _column_flag, message)
    message = re.sub(r"\btypes=\{'([^']+)': '(\w+)'\}", lambda m: f"--type {shlex.quote(f'{m[1]}={m[2]}')}", message)
    message = re.sub(rf"(?<![\w'-])({_KEYWORDS})=(?:'(\w+)')?", lambda m: f"--{m[1]} {m[2] or ''}".strip(), message)
    dashed = "initial_bins|max_iter|max_parents|batch_size|time_limit|target_accept"
    return re.sub(rf"(?<![\w'])(?:--)?({dashed})\b", _dashed, message)


def _column_flag(found: re.Match[str]) -> str:
    return f"--{found[1]} {shlex.quote(f'{found[3]}={found[4]}')}"


def _dashed(found: re.Match[str]) -> str:
    return f"--{found[1].replace('_', '-')}"


class CommandOutput:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._blocks: list[str] = []
        self._facts: dict[str, Any] = {}
        self._notes: list[str] = []
        self._written: list[str] = []
        self.tables: list[Table] = []  # those that the command read, with DATA first
        _check_destinations(arguments)

    def say(self, text: str = "", /, **facts: Any) -> None:
        """A paragraph for people, and the same facts for programs."""
        self._blocks += [_wrapped(text)] if text else []
        self._facts |= facts

    def code(self, text: str, /, **facts: Any) -> None:
        """As `say`, but its lines stay as they are."""
        self._blocks.append(text)
        self._facts |= facts

    def table(
        self, frame: "pd.DataFrame", number: Callable[[float], str], most: int | None = None, to_right: bool = False
    ) -> None:
        """A table for people: numbers to the right, text to the left unless told, and no more than `most` rows."""
        shown = frame.iloc[:most]
        columns = [_aligned(frame.index.name or "", shown.index.tolist(), str, to_right=False)]
        for name, cells in shown.items():
            columns.append(_aligned(name, cells.tolist(), number, to_right or are_numbers(cells)))
        lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        if len(shown) < len(frame):
            lines.append(f"  ... and {len(frame) - len(shown):,} more rows; --json prints them all")
        self._blocks.append("\n".join(lines))

    def note(self, *notes: str) -> None:
        self._notes += [note for note in map(in_flags, notes) if note not in self._notes]

    def report_reading(self) -> None:
        """After the command's work, since a column is read only when it is used."""
        for table in self.tables:
            self.note(*table.notes)
            used = {name: getattr(table.options, name) for name in ("encoding", "separator", "decimal")}
            self._facts.setdefault("reading", used)

    def save(self, key: str, what: str, path: str, write: Callable[[str], object]) -> None:
        """Write the file that the user named."""
        replacing = ", in place of the file that was there" if Path(path).exists() else ""
        write(path)
        self._written.append(f"Wrote {what} to {path}{replacing}.")
        self._facts[key] = path

    def save_unasked(self, key: str, what: str, name: str, markup: str) -> None:
        """Write SVG or HTML under a name of our choosing. Only our own unedited files are ever replaced."""
        first = Path(name)
        others = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
        path = next(path for path in itertools.chain([first], others) if _is_ours_or_free(path))
        content = markup.encode()
        write_file(path, content + b"<!-- platelet %s -->\n" % _digest(content))
        spared = "" if path == first else f", since {first} is not Platelet's to replace"
        self._written.append(f"Wrote {what} to {path}{spared}.")
        self._facts[key] = str(path)

    def text(self) -> str:
        notes = "\n".join(_wrapped(f"Note: {note}") for note in self._notes)
        return printable("\n\n".join(filter(None, [*self._blocks, notes, "\n".join(self._written)])))

    def json(self) -> str:
        indent = 2 if sys.stdout.isatty() else None  # indenting makes the encoder several times slower
        return json.dumps(_plain(self._facts | {"notes": self._notes}), indent=indent, allow_nan=False)


class Records(NamedTuple):
    """A fact that is a frame, as a list with an object for each row."""

    frame: "pd.DataFrame"


def _aligned(name: Any, cells: list[Any], number: Callable[[float], str], to_right: bool) -> list[str]:
    texts = [label_text(name), *(number(cell) if isinstance(cell, float) else label_text(cell) for cell in cells)]
    if not "".join(texts).isprintable():
        texts = [printable(text).replace("\n", r"\n") for text in texts]
    return list(map(str.rjust if to_right else str.ljust, texts, itertools.repeat(max(map(len, texts)))))


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False) for line in lines)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity: an undefined number is null, and an infinite one is "inf" or "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Records):
        names, columns = list(map(label_text, value.frame)), (_plain(c.tolist()) for _, c in value.frame.items())
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if hasattr(value, "items") and hasattr(value, "keys"):  # mappings, frames and series
        return {label_text(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return list(map(_plain, value)) if isinstance(value, list | tuple) else str(value)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _is_ours_or_free(path: Path) -> bool:
    if path.is_symlink():
        return False
    if not path.exists():
        return True
    try:
        sealed = path.is_file() and path.stat().st_size < _LARGEST_SEALED and _SEAL.fullmatch(path.read_bytes())
    except OSError:
        return False
    return bool(sealed and _digest(sealed[1]) == sealed[2])


def _check_destinations(arguments: argparse.Namespace) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy another file of the command."""
    given: Mapping[str, Any] = vars(arguments)
    if given.get("plot"):
        from platelet.draw.plots import format_of

        format_of(given["plot"])
    if given.get("diagram"):
        from platelet.draw.picture import FORMATS

        known_suffix(given["diagram"], FORMATS)
    if arguments.command in ("predict", "query", "sample", "discretize") and arguments.output:
        from platelet.data.writing import check_table_name

        check_table_name(arguments.output)
    inputs = [given[name] for name in ("data", "test", "fit", "network", "model") if given.get(name)]
    inputs += given.get("extras", {}).values()
    # An input may be written book.xlsx#Sheet or model.py:function.
    taken = [Path(name) for text in inputs for name in (text, text.rpartition("#")[0], text.rpartition(":")[0])]
    taken = [path for path in taken if os.path.isfile(path)]  # noqa: PTH113  long text is no file, and no error
    for name in filter(None, map(given.get, ("output", "diagram", "plot"))):
        path = Path(name)
        if path.is_dir() or not path.parent.is_dir():
            why = "it is a folder" if path.is_dir() else f"there is no folder {str(path.parent)!r}"
            raise PlateletError(f"Cannot write {name!r}: {why}.")
        if any(path.resolve() == o.resolve() or (path.exists() and o.exists() and path.samefile(o)) for o in taken):
            raise PlateletError(f"Cannot write {name!r}: this command also uses that file. Choose another name.")
        if given.get("data") and Path(given["data"]).resolve() in path.resolve().parents:
            raise PlateletError(f"Cannot write {name!r}: it would become part of the data's folder. Put it elsewhere.")
        taken.append(path)
