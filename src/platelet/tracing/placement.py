"""Run the work over a program's rows on another device, such as a GPU.

Programs, engines and results stay on the CPU. A method marked `on_device` runs on its object's twin: a copy whose
tensors are on the device, made once. Its arguments go there and its results come back, with their gradients.
"""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.constraints import Constraint
from torch.utils.weak import WeakIdKeyDictionary

from platelet.errors import LimitError, PlateletError
from platelet.factors.compiling import repeated
from platelet.ir.graph import Node, ancestors, swap, unbroadcast
from platelet.tracing.binding import Binding
from platelet.tracing.program import Program
from platelet.tracing.state import State

Item = TypeVar("Item")
Method = TypeVar("Method", bound=Callable[..., Any])

CPU = torch.device("cpu")


class Device:
    """A device, with the twins that one fit has sent to it. Each lasts as long as its original."""

    def __init__(self, place: torch.device) -> None:
        self.place, self._twins = place, WeakIdKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _if_present, (self.place,)

    def __repr__(self) -> str:
        return repr(str(self.place))

    def twin(self, item: Item) -> Item:
        """For what never changes."""
        return _Mover(self.place, self._twins, remembers=True).move(item)

    def send(self, item: Item) -> Item:
        """For what changes from call to call. Any parts that have twins are not sent again."""
        return _Mover(self.place, self._twins).move(item)

    @contextmanager
    def working(self) -> Iterator[None]:
        """New tensors are made on the device, and no compiled loop pays."""
        try:
            with self.place, repeated(0):
                yield
        except torch.OutOfMemoryError as error:
            raise LimitError(f"Device {self} ran out of memory. Use fewer rows, or leave device= out.") from error
        except RuntimeError as error:
            if "device" not in str(error) and not isinstance(error, NotImplementedError):
                raise
            raise PlateletError(f"The model cannot run on device {self}, so leave device= out. {error}") from error


def find_device(name: Any) -> Device | None:
    """The device that `device=` names, once it has shown that it computes in float64. None for the CPU."""
    if name is None or isinstance(name, Device):
        return name
    try:
        place = torch.device(name) if isinstance(name, str | torch.device) else None
    except RuntimeError:
        place = None
    if place is None:
        raise PlateletError(f"device= takes a PyTorch device, such as 'cuda', 'cuda:1' or 'cpu', but it is {name!r}.")
    if place.type == "cpu":
        return None
    try:
        (one := torch.ones((), dtype=torch.float64, device=place)).item()
    except Exception as error:  # each backend has its own way to say that it is absent
        why = str(error).strip().split("\n")[0].split(". ")[0].rstrip(".")
        raise PlateletError(
            f"Device {str(place)!r} is not available, or cannot compute in float64: {why}. "
            "Leave device= out to use the CPU."
        ) from None
    return Device(one.device)


def _if_present(place: torch.device) -> Device | None:
    """A copy in another process uses the CPU if that process lacks the device."""
    with suppress(PlateletError):
        return find_device(place)
    return None


@dataclass(frozen=True, eq=False)
class _Placed(Program):
    device: Device | None = None


def placed(program: Program, device: Device | None) -> Program:
    """The program, with its row-sized work on this device. An opaque one runs the model's own code, so it stays."""
    if device is device_of(program) or program.opacity:
        return program
    return _Placed(**{each.name: getattr(program, each.name) for each in fields(Program)}, device=device)


def device_of(program: Program) -> Device | None:
    return program.device if isinstance(program, _Placed) else None


def on_device(method: Method) -> Method:
    """Run a method on the device of its object's `program`, if that has one."""

    @wraps(method)
    def run(self: Any, *arguments: Any) -> Any:
        if (device := device_of(self.program)) is None:
            return method(self, *arguments)
        with device.working():
            twin = device.twin(self)
            # A state is made again from its values, so that all that follows from them is computed there.
            sent = [
                twin.program.at(device.send(each.values)) if isinstance(each, State) else device.send(each)
                for each in arguments
            ]
            return fetched(method(twin, *sent))

    return run  # type: ignore[return-value]


def fetched(item: Item) -> Item:
    """The same on the CPU."""
    return _Mover(CPU, WeakIdKeyDictionary()).move(item)


class _Mover:
    """Copies objects down to their tensors. What they have cached is left to be worked out again."""

    def __init__(self, place: torch.device, twins: WeakIdKeyDictionary, remembers: bool = False) -> None:
        self._place, self._twins, self._remembers = place, twins, remembers
        self._made: dict[int, Any] = {}

    def move(self, item: Any) -> Any:
        if isinstance(item, dict):
            return {self.move(key): self.move(value) for key, value in item.items()}
        if type(item) in (tuple, list, frozenset):
            return type(item)(map(self.move, item))
        if isinstance(item, MethodType):
            return MethodType(item.__func__, self.move(item.__self__))
        if isinstance(item, Node):
            return self._node(item)
        if isinstance(item, Device):
            return None  # a twin is there already
        if not (isinstance(item, Tensor) or _may_hold_tensors(item)):
            return item
        if id(item) not in self._made:
            if (twin := self._twins.get(item)) is None:
                twin = self._tensor(item) if isinstance(item, Tensor) else self._object(item)
                if self._remembers and twin is not item:
                    self._twins[item] = twin
            self._made[id(item)] = twin
        return self._made[id(item)]

    def _tensor(self, tensor: Tensor) -> Tensor:
        if tensor.device == self._place:
            return tensor
        if tensor.is_sparse or tensor.requires_grad or 0 not in tensor.stride():
            return tensor.to(self._place)
        return unbroadcast(tensor).to(self._place).expand(tensor.shape)

    def _object(self, item: Any) -> Any:
        self._made[id(item)] = twin = copy.copy(item)
        vars(twin).clear()
        for name, part in vars(item).items():
            if not isinstance(getattr(type(item), name, None), cached_property):
                vars(twin)[name] = None if isinstance(part, weakref.ref) else self.move(part)  # a transform's inverse
        return twin

    def _node(self, root: Node) -> Node:
        made = self._made
        for node in ancestors([root], lambda node: id(node) not in made):  # a graph may be too deep to recurse through
            if id(node) not in made:
                args, kwargs = swap(Node, lambda parent: made[id(parent)], (node.args, node.kwargs))
                args, kwargs = swap(torch.device, lambda _: self._place, (args, kwargs))  # as in `.to(x.device)`
                made[id(node)] = Node(
                    node.op, node.shape, node.dtype, node.name, self.move(node.constant), node.function, args, kwargs
                )
        return made[id(root)]


def _may_hold_tensors(item: Any) -> bool:
    if isinstance(item, Constraint):  # those such as `constraints.real` are compared by identity
        return any(isinstance(part, Tensor) or _may_hold_tensors(part) for part in vars(item).values())
    if isinstance(item, Distribution | Transform):
        return True
    is_ours = type(item).__module__.startswith("platelet.") and hasattr(item, "__dict__")
    return is_ours and not isinstance(item, Binding | int)
