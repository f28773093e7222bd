"""What a user can be told."""

import difflib
import traceback
from collections.abc import Collection, Iterable
from numbers import Integral
from types import FrameType
from typing import Any

_LIBRARIES = ("platelet.", "IPython.", "pyro.", "torch.", "contextlib.", "functools.")


def runs_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(packages)


class PlateletError(Exception):
    """Base of every error that is the user's to fix."""

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show: the user's own lines, and the message."""
        frames = traceback.walk_tb(self.__traceback__)
        own = [(frame, line) for frame, line in frames if not runs_in(frame, _LIBRARIES)]
        lines = traceback.StackSummary.extract(iter(own)).format()
        return [*map(str.rstrip, lines), f"{type(self).__name__}: {self}"]


class DataError(PlateletError, ValueError):
    """The data cannot be read, or does not fit the model."""


class ModelError(PlateletError):
    """The model fails, or asks for something that no engine can do."""


class NotApplicableError(PlateletError):
    """An engine or a shortcut does not apply to this program; the message says why."""


class UndefinedError(PlateletError):
    """The question has no answer: impossible evidence, 0/0, or a tie."""


class NotIdentifiedError(UndefinedError):
    """Models that fit the data equally well give an intervention different effects."""


class LimitError(PlateletError):
    """The work would not fit in memory or time, and was not started."""


def needing_rows(task: str) -> NotApplicableError:
    return NotApplicableError(
        f"{task} needs the training rows, which this fit does not hold: it was fitted by partition, saved "
        "without them, or updated exactly. Fit all the rows at once in memory, and save with rows=True."
    )


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """An option that counts something. A float such as 1e6 will do."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not (is_whole and int(value) >= least):
        raise PlateletError(f"{name}= must be a whole number, {least} or more, but it is {value!r}.")
    return int(value)


def require_known(what: str, name: object, known: Collection[object]) -> None:
    """For an option that names one of a few choices."""
    if name not in known:
        raise PlateletError(f"There is no {what} {name!r}.{did_you_mean(name, known)}")


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A sentence that suggests the nearest known name, or lists them. It starts with a space."""
    names = [str(candidate) for candidate in known]
    in_other_case = [each for each in names if each != name and each.casefold() == str(name).casefold()]
    if close := in_other_case or difflib.get_close_matches(str(name), names, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Expected one of: {listing(names)}." if names else ""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
