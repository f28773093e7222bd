"""The file: an uncompressed ZIP archive of `fit.json` and `arrays.bin`."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

from platelet.errors import DataError, LimitError, PlateletError
from platelet.files import replacing

FORMAT, VERSION = "platelet-fit", 2
MOST_BYTES = 2**32
MOST_JSON_BYTES = 2**28
_JSON, _ARRAYS = "fit.json", "arrays.bin"


def write_archive(path: str | os.PathLike[str], content: dict[str, Any], arrays: bytes) -> Path:
    text = json.dumps(
        {"format": FORMAT, "version": VERSION, **content}, allow_nan=False, separators=(",", ":")
    ).encode()
    _check_size(path, len(text), len(arrays))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, member in ((_JSON, text), (_ARRAYS, arrays)):
            archive.writestr(zipfile.ZipInfo(name), member)  # with no date, so that equal fits make equal files
    return Path(path).expanduser()


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], bytes]:
    name = os.fspath(path)
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {name!r}: {error.strerror}.") from None
    with file, zipfile.ZipFile(file) as archive:
        members = archive.getinfo(_JSON), archive.getinfo(_ARRAYS)
        _check_size(path, *(member.file_size for member in members))
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise DataError(f"{name!r} has been compressed, which a saved fit never is. Use the file as it was saved.")
        content = json.loads(archive.read(_JSON))
        if content["format"] != FORMAT:
            raise DataError(f"{name!r} is not a saved fit.")
        if content["version"] not in range(1, VERSION + 1):
            raise PlateletError(
                f"{name!r} is in version {content['version']!r} of the format, and this Platelet reads up to version "
                f"{VERSION}. Upgrade Platelet."
            )
        return content, archive.read(_ARRAYS)


def _check_size(path: str | os.PathLike[str], text: int, arrays: int) -> None:
    if text > MOST_JSON_BYTES or text + arrays > MOST_BYTES:
        raise LimitError(
            f"{os.fspath(path)!r} needs {text + arrays:,} bytes, {text:,} of them for the graph and its labels. The "
            f"limits are {MOST_BYTES:,} and {MOST_JSON_BYTES:,}. Save fewer draws, or leave the rows out."
        )
