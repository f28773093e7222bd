"""The file: an uncompressed ZIP archive of `fit.json` and `arrays.bin`."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

from platelet.errors import DataError, LimitError, PlateletError
from platelet.files import write_file

FORMAT, VERSION = "platelet-fit", 1
MOST_BYTES = 2**32
MOST_JSON_BYTES = 2**28
_JSON, _ARRAYS = "fit.json", "arrays.bin"


def write_archive(path: str | os.PathLike[str], tree: Any, arrays: bytes | bytearray) -> Path:
    text = json.dumps({"format": FORMAT, "version": VERSION, "fit": tree}, allow_nan=False).encode()
    _check_size(path, len(text), len(arrays))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in ((_JSON, text), (_ARRAYS, arrays)):
            archive.writestr(zipfile.ZipInfo(name), content)  # with no date, so that equal fits make equal files
    return write_file(path, buffer.getvalue())


def read_archive(path: str | os.PathLike[str]) -> tuple[Any, bytes]:
    name = os.fspath(path)
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise DataError(f"Cannot read {name!r}: {error.strerror}.") from None
    with file, zipfile.ZipFile(file) as archive:
        members = archive.getinfo(_JSON), archive.getinfo(_ARRAYS)
        _check_size(path, *(member.file_size for member in members))
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise DataError(f"{name!r} has been compressed, which a saved fit never is. Use the file as it was saved.")
        header = json.loads(archive.read(_JSON))
        if header["format"] != FORMAT:
            raise DataError(f"{name!r} is not a saved fit.")
        if header["version"] != VERSION:
            raise PlateletError(
                f"{name!r} is in version {header['version']!r} of the format, and this Platelet reads version "
                f"{VERSION}. Upgrade Platelet."
            )
        return header["fit"], archive.read(_ARRAYS)


def _check_size(path: str | os.PathLike[str], text: int, arrays: int) -> None:
    if text > MOST_JSON_BYTES or text + arrays > MOST_BYTES:
        raise LimitError(
            f"{os.fspath(path)!r} needs {text + arrays:,} bytes, {text:,} of them for names and labels. The limits "
            f"are {MOST_BYTES:,} and {MOST_JSON_BYTES:,}. Save fewer draws, or leave the rows out."
        )
