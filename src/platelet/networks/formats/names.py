"""Carry any name through a format that forbids some characters.

A forbidden character is written as its code point, so that `a b` becomes `ax_0020_b`. The name holds all
that is needed to undo this, so it stays right when another program edits the file.
"""

import re
import sys

_ESCAPE = re.compile(r"x_([0-9A-F]{4,6})_")
_EMPTY = f"x_{sys.maxunicode + 1:X}_"
_LOOKS_ESCAPED = r"x(?=_[0-9A-F]{4,6}_)"
_NOT_IN_IDENTIFIER = re.compile(rf"{_LOOKS_ESCAPED}|\A[^A-Za-z]|[^A-Za-z0-9_]")
_NOT_IN_TEXT = re.compile(rf'{_LOOKS_ESCAPED}|\A\s|\s\Z|["\\\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]')


def as_identifier(name: object) -> str:
    """A letter, then letters, digits and underscores."""
    return _escaped(name, _NOT_IN_IDENTIFIER)


def as_text(name: object) -> str:
    """Safe between double quotes, and in an XML element whose reader trims spaces."""
    return _escaped(name, _NOT_IN_TEXT)


def restored(name: str) -> str:
    return _ESCAPE.sub(_character, name) if "x_" in name else name


def _escaped(name: object, forbidden: re.Pattern[str]) -> str:
    return forbidden.sub(lambda found: f"x_{ord(found[0]):04X}_", str(name)) or _EMPTY


def _character(escape: re.Match[str]) -> str:
    code = int(escape[1], 16)
    return chr(code) if code <= sys.maxunicode else "" if escape[0] == _EMPTY else escape[0]
