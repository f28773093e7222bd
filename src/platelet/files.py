"""Write files so that a kill or a full disk leaves the old one whole, and read bytes as text."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from platelet.errors import PlateletError, listing

# Given every code page, chardet reads the £, µ and ñ of a Western table as Polish or Chinese.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"),
)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the path's place if the block ends without an error."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        if target.exists() and not target.is_file():
            raise PlateletError(f"Cannot write {str(path)!r}: it is a folder or a device. Give a file's name.")
        if not target.parent.is_dir():
            raise PlateletError(f"Cannot write {str(path)!r}: there is no folder {str(Path(path).parent)!r}.")
        with draft.open("wb") as file:
            if target.exists():  # first, so that a private file's content is never open to others
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise PlateletError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(path: str | os.PathLike[str], content: bytes | str) -> Path:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return Path(path).expanduser()


def known_suffix(path: str | os.PathLike[str], known: Collection[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in known:
        raise PlateletError(f"Cannot tell a format from {str(path)!r}. End it in one of: {listing(known)}.")
    return suffix


def decoded(content: bytes) -> str | None:
    """None if the bytes are not text."""
    import chardet

    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    try:
        return content.decode(found["encoding"] or "utf-8")
    except UnicodeError:
        return None
