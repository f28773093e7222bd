"""Parse the text formats, and say where a file breaks their grammar."""

from typing import TYPE_CHECKING, Any

from platelet.errors import DataError

if TYPE_CHECKING:
    from lark import Lark


def parse(parser: "Lark", text: str, format_name: str) -> Any:
    from lark import UnexpectedInput

    try:
        return parser.parse(text)
    except UnexpectedInput as error:
        has_ended = getattr(getattr(error, "token", None), "type", None) == "$END"
        raise invalid(text, len(text) if has_ended else error.pos_in_stream or 0, format_name) from None


def invalid(text: str, place: int, format_name: str) -> DataError:
    if place == len(text):
        return DataError(f"The {format_name} text ends inside a block. Was the file cut short?")
    line, column = text.count("\n", 0, place) + 1, place - text.rfind("\n", 0, place)
    found = text[place : place + 40].partition("\n")[0].strip()
    return DataError(
        f"Line {line}, column {column} is not valid {format_name}: found {found!r}. "
        "Look there, and just before it, for a typo or a missing bracket, quote or semicolon."
    )
