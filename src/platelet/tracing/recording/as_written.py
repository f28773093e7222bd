"""Use the very distribution that the model made, whose code may read tensors that it does not show."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.constraints import Constraint

from platelet.ir.graph import Replay, find, flatten
from platelet.tracing.recording.recorder import KEEP_GRADIENT, Recorder
from platelet.tracing.spec import copied


@contextmanager
def untouched(fn: Distribution) -> Iterator[None]:
    """Undo what a distribution and its parts cache meanwhile. The model may keep them for its next run."""
    saved: dict[int, tuple[Any, dict[str, Any]]] = {}
    pending: list[Any] = [fn]
    while pending:
        if isinstance(part := pending.pop(), Distribution | Transform) and id(part) not in saved:
            saved[id(part)] = part, dict(vars(part))
            pending += flatten(vars(part).values())
    try:
        yield
    finally:
        for part, state in saved.values():
            vars(part).clear()
            vars(part).update(state)


class AsWritten(dist.TorchDistribution):
    """A distribution that computes as it would inside its run: in float64, and with that run's weights in modules."""

    arg_constraints: ClassVar[dict[str, Constraint]] = {}

    def __init__(self, fn: Distribution, stand_ins: Mapping[int, Tensor]) -> None:
        self._fn, self._stand_ins = fn, stand_ins
        super().__init__(fn.batch_shape, fn.event_shape)

    def _do(self, work: Callable[[], Any]) -> Any:
        with untouched(self._fn), Recorder(None, Replay(), stand_ins=self._stand_ins):
            return work()

    @property
    def support(self) -> Constraint | None:
        return self._do(lambda: self._fn.support)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "AsWritten":
        if tuple(batch_shape) == self.batch_shape:
            return self
        return AsWritten(self._do(lambda: self._fn.expand(batch_shape)), self._stand_ins)

    def log_prob(self, value: Tensor) -> Tensor:
        fresh = value.view(value.shape)  # a transform may have cached its inverse of `value`, under other weights
        return self._do(lambda: self._fn.log_prob(fresh))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._do(lambda: self._fn.sample(torch.Size(sample_shape)))


class Peek(Recorder):
    """What a distribution's `log_prob` does that a copy of it, with other tensors, would not follow.

    `reached` are the tensors that it reads, apart from those that it holds. `exits` are the ways in which it takes
    numbers out of PyTorch.
    """

    def __init__(self, fn: Distribution, value: Tensor, stand_ins: Mapping[int, Tensor]) -> None:
        super().__init__(None, Replay(), stand_ins=stand_ins)
        self.reached: list[Tensor] = []
        self.exits: list[str] = []
        twin, value = copied(fn, Tensor.detach, lambda _: None, {}), value.detach()
        with untouched(twin), suppress(Exception), self:  # one that is only drawn from needs no density
            self.reached += find(Tensor, twin.log_prob(value))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.reached += find(Tensor, (args, kwargs))
        return super().__torch_function__(function, types, args, kwargs)

    def _perform(
        self, op: str, function: Callable[..., Any], args: Any, kwargs: Any, leaves: list[Any], tensors: list[Tensor]
    ) -> Any:
        result = function(*args, **kwargs)
        is_number = result is not None and not find(Tensor, result)
        if is_number and op not in KEEP_GRADIENT and any(tensor.is_floating_point() for tensor in tensors):
            self.exits.append(op)
        return result
