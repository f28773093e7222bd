"""Borrow Pyro's and PyTorch's global state, and give it back as it was."""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK

# The handler stack and the default dtype are shared by all threads, so they take turns.
_LOCK = threading.RLock()
_VALIDATORS = (pyro.distributions, pyro.infer, pyro.poutine)


def _broadcast_shapes(*shapes: Any) -> torch.Size:
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(str(error)) from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """A long graph is many small objects and no garbage; searching them would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Work in float64 with a private random state, parameter store and handler stack, and no validation."""
    with _LOCK, ExitStack() as undo:
        undo.callback(_PYRO_STACK.__setitem__, slice(None), list(_PYRO_STACK))
        _PYRO_STACK.clear()

        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)

        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)

        base = torch.distributions.Distribution
        undo.callback(base.set_default_validate_args, base._validate_args)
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
