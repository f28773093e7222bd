"""Parse the text formats, and say where a file breaks their grammar."""

from typing import Any

from lark import Lark, UnexpectedInput

from platelet.errors import DataError


def parse(parser: Lark, text: str, format_name: str) -> Any:
    try:
        return parser.parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", None) == "$END":
            raise DataError(f"The {format_name} text ends inside a block. Was the file cut short?") from None
        found = text[error.pos_in_stream :][:40].partition("\n")[0].strip()
        raise DataError(
            f"Line {error.line}, column {error.column} is not valid {format_name}: found {found!r}. "
            "Look there, and just before it, for a typo or a missing bracket, quote or semicolon."
        ) from None
