"""Network files. The suffix names the format, and a further `.gz` compresses it."""

import gzip
import os
import zlib
from importlib import import_module
from pathlib import Path
from types import ModuleType

from platelet.errors import DataError, LimitError, PlateletError, listing
from platelet.files import decoded, write_file
from platelet.networks.definition import Definition, define

MOST_FILE_BYTES = 2**27  # after decompression

FORMATS = {
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
}


def read_definition(path: str | os.PathLike[str]) -> Definition:
    reader = _format_of(path)
    try:
        draft = reader.read(_read_text(Path(path)))
        return define(draft.states, draft.parents, draft.tables)
    except PlateletError as error:
        raise type(error)(f"Cannot read {str(path)!r}. {error}") from None


def write_definition(definition: Definition, path: str | os.PathLike[str]) -> Path:
    content = _format_of(path).write(definition).encode()
    if len(content) > MOST_FILE_BYTES:
        raise LimitError(
            f"{str(path)!r} was not written: at {len(content):,} bytes it would be over the "
            f"{MOST_FILE_BYTES:,} that can be read back."
        )
    return write_file(path, gzip.compress(content, 6, mtime=0) if _is_gzipped(Path(path)) else content)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _format_of(path: str | os.PathLike[str]) -> ModuleType:
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix not in FORMATS:
        raise DataError(
            f"The name {str(path)!r} does not say which format the network has. "
            f"End it in one of {listing(FORMATS)}, with '.gz' after that if it is compressed."
        )
    return import_module(f"{__name__}.{FORMATS[suffix]}")


def _read_text(path: Path) -> str:
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            content = file.read(MOST_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MOST_FILE_BYTES:
        raise LimitError(f"It holds more than {MOST_FILE_BYTES:,} bytes, the limit for a network file.")
    if (text := decoded(content)) is None:
        raise DataError("It is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
