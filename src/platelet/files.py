"""Write files so that a kill or a full disk leaves the old one whole."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from platelet.errors import PlateletError


def write_file(path: str | os.PathLike[str], content: bytes | str) -> Path:
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        if target.exists() and not target.is_file():
            raise PlateletError(f"Cannot write {str(path)!r}: it is a folder or a device. Give a file's name.")
        with draft.open("wb") as file:
            if target.exists():  # first, so that a private file's content is never open to others
                shutil.copymode(target, draft)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise PlateletError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return Path(path)
