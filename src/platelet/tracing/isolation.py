"""Borrow Pyro's and PyTorch's global state, and give it back as it was."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pyro
import torch

from platelet.executors import PROCESS_MARK, Outcome
from platelet.threads import threads_for
from platelet.torch_hooks import validates_arguments
from platelet.tracing.pyro_hooks import no_handlers

# The handler stack and the default dtype are shared by all threads, so they take turns.
_LOCKS: dict[int, Any] = {}  # by process, since a fork may copy one that another thread holds
_BORROWED: ContextVar[Any] = ContextVar("borrowed", default=None)
_LENT: dict[str, Any] = {}  # for the threads that work for the one that holds the lock
_VALIDATORS = (pyro.distributions, pyro.infer, pyro.poutine)


def _broadcast_shapes(*shapes: Any) -> torch.Size:
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(str(error)) from None


@contextmanager
def isolated(seed: int = 0, cells: int = 0) -> Iterator[None]:
    """Work in float64 with a private random state, parameter store and handler stack, and no validation.

    The work has one thread, unless its largest tensor has many `cells`.
    """
    lock = _BORROWED.get() or _LOCKS.setdefault(os.getpid(), threading.RLock())
    with lock, threads_for(cells), ExitStack() as undo:
        undo.enter_context(no_handlers())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)

        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)

        undo.callback(torch.distributions.Distribution.set_default_validate_args, validates_arguments())
        for module in _VALIDATORS:
            undo.callback(module.enable_validation, module.is_validation_enabled())
            module.enable_validation(False)

        # PyTorch's own version imports SymPy on first use, which takes longer than most fits.
        undo.callback(setattr, torch, "broadcast_shapes", torch.broadcast_shapes)
        torch.broadcast_shapes = _broadcast_shapes

        store = pyro.get_param_store()
        undo.enter_context(store.scope(store.get_state()))
        undo.enter_context(torch.no_grad())
        yield


@contextmanager
def lending() -> Iterator[Callable[[Callable[..., Outcome]], Callable[..., Outcome]]]:
    """While this thread waits, tasks that it wraps run isolated: in another process, or in turn on its own lock."""
    loan = uuid4().hex
    _LENT[loan] = threading.RLock()
    try:
        yield lambda function: partial(_borrowing, (PROCESS_MARK, os.getpid()), loan, function)
    finally:
        with _LENT[loan]:  # after a failure, a task may still be running
            del _LENT[loan]


def _borrowing(lender: tuple[str, int], loan: str, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    with ExitStack() as undo:
        if lender == (PROCESS_MARK, os.getpid()):
            lock = _LENT.get(loan) or threading.RLock()
            undo.enter_context(lock)
            if loan not in _LENT:
                raise CancelledError
            undo.callback(_BORROWED.reset, _BORROWED.set(lock))
        with isolated():
            return function(*arguments)
