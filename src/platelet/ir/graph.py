"""The tensor operations of a program as a graph, which can be replayed with other values."""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

Shape = tuple[int, ...]
Key = TypeVar("Key", bound=Hashable)
_counter = itertools.count()
_NONE: frozenset[str] = frozenset()


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One tensor. `op` is "site", "argument" or "constant" for a leaf, and otherwise the operation's name.

    A deterministic site is an operation too: it has a `name`, and passes its input on.
    """

    op: str
    shape: Shape
    dtype: torch.dtype
    name: str = ""
    constant: Tensor | None = None
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()  # with a Node wherever the call had a tensor
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    origin: "Node | None" = None  # how a constant was computed, if from the likes of `arange` and `ones`
    inputs: tuple["Node", ...] = field(init=False)
    sites: frozenset[str] = field(init=False)  # the sample and param sites that it depends on
    arguments: frozenset[str] = field(init=False)  # and the model's arguments
    order: int = field(init=False)
    carried: list[dict[int, int]] | None = field(init=False, default=None)  # kept by `axes.carried_axes`

    def __post_init__(self) -> None:
        self.inputs = tuple(find(Node, (self.args, self.kwargs) if self.kwargs else self.args))
        sites = frozenset([self.name]) if self.op == "site" else _NONE
        arguments = frozenset([self.name]) if self.op == "argument" else _NONE
        order = next(_counter)
        for source in self.inputs:
            sites, arguments = _union(sites, source.sites), _union(arguments, source.arguments)
            order = max(order, source.order + 1)  # an input that came from another process was counted there
        self.sites, self.arguments, self.order = sites, arguments, order

    def __repr__(self) -> str:
        return f"<{self.op} {self.name} {self.shape}>"

    def with_inputs(self, inputs: Iterable["Node"], **changes: Any) -> "Node":
        fresh = iter(inputs)
        args, kwargs = swap(Node, lambda _: next(fresh), (self.args, self.kwargs))
        kept: dict[str, Any] = {
            "op": self.op,
            "shape": self.shape,
            "dtype": self.dtype,
            "name": self.name,
            "function": self.function,
        }
        return Node(**(kept | {"args": args, "kwargs": kwargs} | changes))


def _union(one: frozenset[str], other: frozenset[str]) -> frozenset[str]:
    """One of the two where that will do, so that a long graph shares its sets."""
    return one if one is other or other <= one else other if one <= other else one | other


_SEQUENCES = (tuple, list)
_CONTAINERS = (tuple, list, dict)


def flatten(items: Iterable[Any]) -> list[Any]:
    """What nested arguments hold."""
    leaves = []
    for item in items:
        if isinstance(item, _CONTAINERS):
            leaves += flatten(item.values() if isinstance(item, dict) else item)
        else:
            leaves.append(item)
    return leaves


def find(kind: type, tree: Any) -> list[Any]:
    """The objects of one kind among nested arguments."""
    return [leaf for leaf in flatten(tree if type(tree) is tuple else (tree,)) if isinstance(leaf, kind)]


def swap(kind: type, change: Callable[[Any], Any], tree: Any) -> Any:
    """Nested arguments with each object of one kind changed."""
    if isinstance(tree, _SEQUENCES):
        items = list(tree)
        for place, item in enumerate(tree):
            if isinstance(item, _CONTAINERS):
                items[place] = swap(kind, change, item)
            elif isinstance(item, kind):
                items[place] = change(item)
        return tuple(items) if isinstance(tree, tuple) else items
    if isinstance(tree, dict):
        return {key: swap(kind, change, item) for key, item in tree.items()}
    return change(tree) if isinstance(tree, kind) else tree


def ancestors(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The roots and all they are computed from, inputs first. The walk stops where `enter` is false."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if enter(node):
            for parent in node.inputs:
                if parent not in seen:
                    seen.add(parent)
                    pending.append(parent)
    return sorted(seen, key=lambda node: node.order)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    changed = dict(replacements)
    for node in ancestors(roots, lambda node: node not in replacements):
        if node not in changed and any(parent in changed for parent in node.inputs):
            changed[node] = node.with_inputs(changed.get(parent, parent) for parent in node.inputs)
    return [changed.get(root, root) for root in roots]


def constant(value: Tensor, origin: Node | None = None) -> Node:
    return Node("constant", tuple(value.shape), value.dtype, constant=value, origin=origin)


def blank(node: Node) -> Node:
    """A constant of the same shape that says nothing."""
    return constant(torch.ones((), dtype=node.dtype).expand(node.shape))


def postorder(roots: Iterable[Key], inputs: Callable[[Key], Iterable[Key]]) -> list[Key]:
    """Everything that the roots lead to, inputs first. It does not recurse, since a graph may be deep."""
    order: list[Key] = []
    seen: set[Key] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        key, is_ready = pending.pop()
        if is_ready:
            order.append(key)
        elif key not in seen:
            seen.add(key)
            pending.append((key, True))
            pending.extend((source, False) for source in inputs(key) if source not in seen)
    return order


def cast(node: Node, dtype: torch.dtype) -> Node:
    return node if node.dtype == dtype else Node("to", node.shape, dtype, function=Tensor.to, args=(node, dtype))


def unbroadcast(tensor: Tensor) -> Tensor:
    """The tensor with every expanded axis back at size one."""
    strides = tensor.stride()
    return tensor[tuple([slice(None) if stride else slice(1) for stride in strides])] if 0 in strides else tensor


# By function, since the operation "sub" is `b - a` too.
_IN_PLACE: dict[Any, Callable[..., Tensor]] = {
    getattr(owner, op): getattr(Tensor, f"{op}_") for op in ("add", "sub", "mul", "div") for owner in (torch, Tensor)
}
_LARGE = 2**16  # cells, from which fresh memory costs more than the arithmetic


def _overwriting(steps: Sequence[Node]) -> set[Node]:
    """The steps on large data that may take their first input's memory, since it is new and no other step reads it."""
    large = {node for node in steps if math.prod(node.shape) >= _LARGE and node.arguments and not node.sites}
    readers = Counter(source for node in steps for source in node.inputs) if large else {}
    return {
        node
        for node in large
        if node.function in _IN_PLACE and len(node.args) == 2 and not node.kwargs
        if isinstance(first := node.args[0], Node) and first in large and readers[first] == 1
        if (first.function in _IN_PLACE or first.op == "cat") and (first.shape, first.dtype) == (node.shape, node.dtype)
    }


class Replay:
    """Evaluates nodes, each once. `given` makes a replay that shares all work its new values do not affect."""

    def __init__(self, leaf: Callable[[Node], Tensor] | None = None) -> None:
        self._leaf = leaf
        self._known: dict[Node, Tensor] = {}
        self._values: Mapping[str, Tensor] = {}
        self._arguments: Mapping[str, Tensor] = {}
        self._base: Replay | None = None
        self.function_of: Callable[[Node], Any] | None = None  # in place of each node's own

    def given(self, values: Mapping[str, Tensor], arguments: Mapping[str, Tensor] | None = None) -> "Replay":
        arguments = arguments or {}
        child = Replay(lambda node: (values if node.op == "site" else arguments)[node.name])
        child._values, child._arguments, child._base = values, arguments, self
        return child

    def _owns(self, node: Node) -> bool:
        return self._base is None or not (
            self._values.keys().isdisjoint(node.sites) and self._arguments.keys().isdisjoint(node.arguments)
        )

    def __call__(self, root: Node) -> Tensor:
        if root.constant is not None:
            return root.constant
        known = self._known
        if root not in known:
            steps = [
                n for n in ancestors([root], lambda node: node not in known and self._owns(node)) if n not in known
            ]
            overwriting = _overwriting(steps) if self._base is None else ()
            for node in steps:
                if node in overwriting:
                    other = swap(Node, known.__getitem__, node.args[1])
                    known[node] = _IN_PLACE[node.function](known.pop(node.args[0]), other)
                else:
                    known[node] = self._compute(node)
        return known[root]

    def _compute(self, node: Node) -> Tensor:
        if self._base is not None and not self._owns(node):
            return self._base(node)
        if node.constant is not None:
            return node.constant
        if node.function is None:
            assert self._leaf is not None
            return self._leaf(node).expand(node.shape)
        args, kwargs = swap(Node, self._known.__getitem__, (node.args, node.kwargs))
        return (self.function_of(node) if self.function_of else node.function)(*args, **kwargs)


def varied(values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Less those that repeat one value along their first axis, as an estimate does among draws of its locals."""
    return {
        name: value for name, value in values.items() if len(value) > 1 and (value.stride(0) or value.requires_grad)
    }


def largest_step(roots: Iterable[Node], sites: Collection[str]) -> int:
    """The cells of the largest tensor that is computed from these sites on the way to the roots."""
    steps = ancestors(roots, lambda node: not node.sites.isdisjoint(sites))
    own = (node for node in steps if node.op != "expand" and not node.sites.isdisjoint(sites))
    return max((math.prod(node.shape) for node in own), default=1)


def for_each(function: Callable[[dict[str, Tensor]], Any], values: Mapping[str, Tensor], loop: bool = False) -> Any:
    """Apply a function along the first axis of the values, and stack what it returns (tensors or tuples of them)."""
    count = max(map(len, values.values()), default=1)
    varying = varied(values)
    if count > 1 and not loop:
        shared = {name: value[0] for name, value in values.items() if name not in varying}
        try:
            with warnings.catch_warnings():  # that vmap loops over some operation is nothing a user can act on
                warnings.filterwarnings("ignore", "There is a performance drop")
                # The second argument gives the count, even if nothing varies.
                return torch.vmap(lambda own, _: function(shared | own))(varying, torch.empty(count))
        except RuntimeError:  # an operation that vmap cannot batch; the loop reports any real fault
            pass
    results = [function({name: value[i % len(value)] for name, value in values.items()}) for i in range(count)]
    stacked = map(torch.stack, zip(*(find(Tensor, result) for result in results), strict=True))
    return swap(Tensor, lambda _: next(stacked), results[0])


def is_filter(node: Node) -> bool:
    """Whether it keeps the cells where a condition holds, so that values decide its size."""
    if node.op == "getitem":
        return any(index.dtype == torch.bool for index in node.inputs[1:])
    return node.op in ("nonzero", "argwhere", "masked_select") or (node.op == "where" and len(node.args) == 1)
