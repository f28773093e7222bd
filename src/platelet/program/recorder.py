"""Watch the tensor operations that a model performs, and record those that depend on its sites or arguments."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from platelet.program import operations
from platelet.program.axes import carried_axes, index_terms
from platelet.program.graph import Node, Replay, ancestors, constant, find, swap, unbroadcast
from platelet.program.spelling import respell, widen


class NeedsValuesError(Exception):
    """The model wrote into a tensor, so it must be traced with all its rows."""


@dataclass(frozen=True)
class _Part:
    """One output of an operation that returns several."""

    function: Callable[..., Any]
    place: int

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.function(*args, **kwargs)[self.place]


@dataclass(frozen=True)
class _OnCopy:
    """An in-place operation, made to leave its input alone."""

    function: Callable[..., Any]

    def __call__(self, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = target.clone()
        self.function(target, *args, **kwargs)
        return target


class Interner:
    """Makes equal computations one node, so that two runs of a model are compared by identity."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}
        self._constants: dict[int, tuple[Tensor, int, Node]] = {}

    def __call__(self, node: Node) -> Node:
        key = node.op, node.name, node.shape, node.dtype, node.function, hashable((node.args, node.kwargs))
        return self._nodes.setdefault(key, node)

    def constant(self, tensor: Tensor) -> Node:
        known = self._constants.get(id(tensor))
        if known is None or known[1] != tensor._version:
            value = widen(unbroadcast(tensor.detach())).clone()
            key = tensor.shape, value.shape, value.dtype, hash(value.numpy().tobytes())
            node = self._nodes.setdefault(key, constant(value.expand(tensor.shape)))
            known = self._constants[id(tensor)] = tensor, tensor._version, node
        return known[2]


def hashable(tree: Any) -> Any:
    if isinstance(tree, Node):
        return tree
    if isinstance(tree, tuple | list):
        return tuple(map(hashable, tree))
    if isinstance(tree, dict):
        return hashable(list(tree.items()))
    if isinstance(tree, np.ndarray):
        return tree.shape, tree.tobytes()
    return repr(tree) if isinstance(tree, slice | int | float) else tree


class Recorder(TorchFunctionMode):
    """Records onto `interner`; without one it only promotes types, and every tensor counts as a constant.

    An axis of size `long` is not computed. Tensors that have it are hollow: they repeat their first row, which is
    enough to find shapes, and a replay fills them in if the model asks for their values.
    """

    def __init__(
        self,
        interner: Interner | None,
        replay: Replay,
        long: int | None = None,
        summaries: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.interner, self.replay, self.long = interner, replay, long
        self.escapes: list[tuple[str, Node]] = []  # values that left PyTorch, and how
        self.inspected: set[str] = set()  # arguments that the model searched for gaps
        self.stale = False  # a tensor was changed through a view, which the record does not follow
        self.summaries: dict[str, Tensor] = {}
        self.stand_ins: dict[int, Tensor] = {}  # for the parameters that a torch.nn module holds
        self.plate_indices: list[Tensor] = []
        self._frozen = summaries or {}
        self._summarised: set[Node] = set()
        self._spelled: Counter[str] = Counter()
        self._tracked: dict[int, tuple[Tensor, int, Node]] = {}
        self._hollow: set[Node] = set()
        self._paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def track(self, tensor: Tensor, node: Node, hollow: bool = False) -> Tensor:
        if self.interner is not None:
            node = self.interner(node)
            self._tracked[id(tensor)] = tensor, tensor._version, node
            if hollow:
                self._hollow.add(node)
        return tensor

    def node(self, tensor: Tensor) -> Node:
        with self.paused():
            tensor = self.stand_ins.get(id(tensor), tensor)
            if self.interner is None:
                return constant(widen(tensor))
            if id(tensor) not in self._tracked:
                return self.interner.constant(tensor)
            _, version, node = self._tracked[id(tensor)]
            self.stale |= version != tensor._version
            return node

    def is_hollow(self, tensor: Tensor) -> bool:
        return id(tensor) in self._tracked and self._tracked[id(tensor)][2] in self._hollow

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._paused or (op := operations.operation_name(function)) in operations.METADATA:
            return function(*args, **kwargs)
        if op == "tensor" and type(args[0]) is float and sys._getframe(1).f_globals["__name__"] == _BROADCASTER:
            return torch.tensor(args[0])  # Normal(0.5, integers) would otherwise round its mean
        return self.call(op, function, args, kwargs)

    def call(self, op: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self.stand_ins:
            args, kwargs = swap(Tensor, lambda tensor: self.stand_ins.get(id(tensor), tensor), (args, kwargs))
        if op in ("getitem", "index_select") and (whole := self._without_plate_indices(op, args)) is not None:
            if len(whole) == 1:
                return whole[0]
            args = whole
        if (result := respell(self.call, op, function, args, kwargs)) is not NotImplemented:
            return result
        if op in operations.LOOKALIKES or not any(id(t) in self._tracked for t in find(Tensor, (args, kwargs))):
            return function(*args, **kwargs)

        if op.endswith("_") and self.long is not None:
            raise NeedsValuesError
        self.stale |= kwargs.get("out") is not None
        node_args, node_kwargs = swap(Tensor, self.node, (args, kwargs))

        if op in operations.SEES_MISSING:
            self.inspected.update(*(node.arguments for node in find(Node, node_args)))

        def describe(value: Tensor, maker: Callable[..., Any] = function, shape: Any = None) -> Node:
            return Node(op, tuple(shape or value.shape), value.dtype, "", None, maker, node_args, node_kwargs)

        if self.long is not None and (hollow := self._sketch(op, function, args, kwargs, describe)) is not None:
            return hollow
        if self._hollow:
            args, kwargs = swap(Tensor, lambda t: self.replay(self.node(t)) if self.is_hollow(t) else t, (args, kwargs))
        if self._frozen and op in operations.SUMMARIES:  # one new row has no spread, but its summary is not used
            with warnings.catch_warnings(action="ignore"):
                result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)
        if op.endswith("_"):
            self.track(args[0], describe(args[0], _OnCopy(function)))
        elif isinstance(result, Tensor):
            if not any(result is tensor and id(tensor) in self._tracked for tensor in find(Tensor, args)):
                return self._keep(result, describe(result))
        elif isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
            return type(result)([self._keep(t, describe(t, _Part(function, i))) for i, t in enumerate(result)])
        else:
            self.escapes += [(op, node) for node in find(Node, (node_args, node_kwargs))]
        return result

    def _keep(self, result: Tensor, node: Node) -> Tensor:
        """Track a result. A summary of the data is noted in training, and recalled in prediction."""
        if node.op in operations.SUMMARIES and node.arguments and not node.sites:
            if -len(node.inputs[0].shape) not in carried_axes(node)[0] and (path := self._path_from_rows(node)):
                self._spelled[path] += 1
                key = f"{path} {self._spelled[path]}"
                if key in self._frozen:
                    return self._frozen[key].clone()
                self.summaries[key] = result.clone()
                self._summarised.add(self.interner(node) if self.interner else node)
        return self.track(result, node)

    def _path_from_rows(self, node: Node) -> str:
        """The operations between the data and a summary, less earlier summaries, which a prediction does not redo."""
        live: set[Node] = set()
        for step in ancestors([node], lambda step: step not in self._summarised):
            if step.op == "argument" or (step not in self._summarised and not live.isdisjoint(step.inputs)):
                live.add(step)
        return " ".join(sorted(step.name or step.op for step in live))

    def _without_plate_indices(self, op: str, args: Any) -> tuple[Any, ...] | None:
        """`y[i]`, where `i` is a whole plate, is just `y`."""
        table = args[0]

        def is_whole(term: Any, axis: int) -> bool:
            return any(term is index for index in self.plate_indices) and len(term) == table.shape[axis]

        if op == "index_select":
            return (table,) if len(args) == 3 and is_whole(args[2], args[1]) else None
        terms = index_terms(args[1], table.dim())
        others = [axis for axis, term in enumerate(terms) if not isinstance(term, slice | int)]
        if len(others) != 1 or not is_whole(terms[others[0]], others[0]):
            return None
        terms[others[0]] = slice(None)
        return (table,) if all(term == slice(None) for term in terms) else (table, tuple(terms))

    def _sketch(
        self, op: str, function: Callable[..., Any], args: Any, kwargs: Any, describe: Callable[..., Node]
    ) -> Tensor | None:
        """The hollow result of an operation that treats the long axis row by row; None for any other."""
        tensors = find(Tensor, (args, kwargs))
        sizes = {size for tensor in tensors for size in tensor.shape}
        if self.long not in sizes:
            return None
        taken = sizes | set(find(int, (args, kwargs)))
        few = next(size for size in range(11, 1000) if size not in taken)

        def cut(tensor: Tensor, size: int, rows: int) -> Tensor:
            for axis, length in enumerate(tensor.shape):
                tensor = tensor.narrow(axis, 0, min(rows, size)) if length == size else tensor
            return tensor

        small = swap(Tensor, lambda tensor: cut(tensor, self.long or 0, few), (args, kwargs))
        if op == "expand" or op in operations.RESHAPES:
            small = swap(int, lambda size: few if size == self.long else size, small)
        try:
            result = function(*small[0], **small[1])
        except (RuntimeError, IndexError):  # it reaches beyond the few rows
            return None
        if not isinstance(result, Tensor):
            return None
        if result is small[0][0]:
            return args[0]
        node = describe(result, shape=[self.long if size == few else size for size in result.shape])
        long_axes = [{a for a in range(-t.dim(), 0) if t.shape[a] == self.long} for t in tensors]
        carried = carried_axes(node)
        if node.shape.count(self.long) != 1 or any(a - c.keys() for a, c in zip(long_axes, carried, strict=True)):
            return None
        return self.track(cut(result, few, 1).expand(node.shape), node, hollow=True)


_BROADCASTER = torch.distributions.utils.__name__
