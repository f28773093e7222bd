"""Write files so that a kill or a full disk leaves the old one whole."""

import os
import shutil
import uuid
from pathlib import Path

from platelet.errors import PlateletError


def write_file(path: str | os.PathLike[str], content: bytes | str) -> Path:
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise PlateletError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()
    return Path(path)
