"""Independent pieces of work, run here or by a `concurrent.futures` executor."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from platelet.errors import PlateletError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

PROCESS_MARK = uuid4().hex  # a forked process keeps it, and any other has its own


def require_executor(executor: Any) -> None:
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise PlateletError(f"executor= must be a concurrent.futures executor or a Dask client, not {executor!r}.")


def each(executor: Any, function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map`, by the executor if there is one. There each task has its own copy of `function`, closure and all."""
    if executor is None:
        yield from map(function, items)
        return
    require_executor(executor)
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor(pure=False)
    shared = packed(partial(_with_warnings, function, PROCESS_MARK, os.getpid()))
    futures = [executor.submit(run_packed, shared, packed(item)) for item in items]
    try:
        for future in futures:
            outcome, raised = unpacked(future.result())
            for warning in raised:
                warnings.warn(warning, stacklevel=2)
            yield outcome
    finally:
        for future in futures:
            future.cancel()


def packed(value: Any) -> bytes:
    import cloudpickle  # models are closures, or live in a notebook, where plain pickle cannot follow

    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise PlateletError(
            f"The work cannot be sent to the executor: {error}. Keep such objects out of the model's closure."
        ) from error


def unpacked(value: bytes) -> Any:
    return pickle.loads(value)


def run_packed(function: bytes, *arguments: Any) -> bytes:
    return packed(unpacked(function)(*arguments))


def _with_warnings(
    function: Callable[[Item], Outcome], mark: str, pid: int, item: bytes
) -> tuple[Outcome, list[Warning | str]]:
    """Another process's warnings would be lost in its log. A thread's reach the caller by themselves."""
    if (mark, pid) == (PROCESS_MARK, os.getpid()):
        return function(unpacked(item)), []
    with warnings.catch_warnings(record=True) as caught:
        return function(unpacked(item)), [warning.message for warning in caught]
