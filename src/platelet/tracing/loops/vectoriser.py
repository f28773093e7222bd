"""Prove that the turns of a loop compute alike, and write what they compute as operations on all turns at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from platelet.ir import operations
from platelet.ir.axis_rules import index_terms
from platelet.ir.graph import Node, Replay, Shape, cast, constant, swap
from platelet.tracing.recording.interner import hashable

Turns = tuple[Node, ...]  # one value in each turn
_ALL = slice(None)
# These give the same result for a number as for a tensor that holds it.
_TAKE_NUMBERS = ("add", "sub", "rsub", "mul", "div", "rdiv", "pow", "eq", "ne", "lt", "le", "gt", "ge", "where")
_TAKE_DIM = ("sum", "mean", "prod", "std", "var", "amax", "amin", "logsumexp", "softmax", "log_softmax", "cumsum")


class UnrollableError(Exception):
    """The turns differ, or an operation has no rule."""


def require(condition: object) -> None:
    if not condition:
        raise UnrollableError


class Vectoriser:
    """Gives the turns' own node if it is the same in all, and otherwise one that has a first axis of turns.

    `named` says what the turns' sites of these names, deterministic ones too, become. `replay` finds shapes.
    """

    def __init__(self, replay: Replay, named: Mapping[tuple[str, ...], Node]) -> None:
        self._replay, self._named = replay, named
        self._done: dict[Turns, Node] = {}

    def __call__(self, turns: Turns) -> Node:
        if len(set(turns)) == 1:
            return turns[0]
        if turns not in self._done:
            require(len({(node.shape, node.dtype) for node in turns}) == 1)
            self._done[turns] = self._vectorised(turns)
        return self._done[turns]

    def aligned(self, turns: Turns, rank: int) -> Node:
        """Such that it broadcasts against values that have this many axes in each turn."""
        node = self(turns)
        return self._padded(node, rank) if _varies(node, turns[0]) else node

    def spread(self, turns: Turns) -> Node:
        """With an axis of turns, even if they are all the same."""
        node = self(turns)
        return node if _varies(node, turns[0]) else self.make(Tensor.expand, node, (len(turns), *node.shape))

    def stack(self, node: Node) -> Node:
        """What takes the place of a `torch.stack` of all turns."""
        axis = _dim(node, node.shape, 0)[0]
        whole = self.spread(node.inputs)
        return whole if axis == -len(node.shape) else self.make(Tensor.movedim, whole, 0, axis)

    def make(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        values, options = swap(Node, self._replay, (args, kwargs))
        try:
            value = function(*values, **options)
        except (RuntimeError, TypeError, IndexError):
            raise UnrollableError from None
        require(isinstance(value, Tensor))
        op = operations.operation_name(function)
        return Node(op, tuple(value.shape), value.dtype, function=function, args=args, kwargs=kwargs)

    def _padded(self, node: Node, rank: int) -> Node:
        while len(node.shape) <= rank:
            node = self.make(Tensor.unsqueeze, node, 1)
        return node

    def _vectorised(self, turns: Turns) -> Node:
        first = turns[0]
        if first.name:
            names = tuple(node.name for node in turns)
            require(names in self._named or len(set(names)) == 1)
            return self._named.get(names, first)
        if first.constant is not None:
            return self._with_origin(turns) or self._by_turn([_known(node) for node in turns])
        require(len({(node.op, node.function) for node in turns}) == 1)
        if _same([swap(Node, lambda _: Node, (node.args, node.kwargs)) for node in turns]):
            inputs = [self(sources) for sources in zip(*(node.inputs for node in turns), strict=True)]
            if not any(map(_varies, inputs, first.inputs)):
                return first.with_inputs(inputs)
        node = self._rule(first)(turns)
        require((node.shape, node.dtype) == ((len(turns), *first.shape), first.dtype))
        return node

    def _with_origin(self, turns: Turns) -> Node | None:
        """Constants that were made from positions, as `(torch.arange(n) / n)[i]` is, still say how."""
        origins = tuple(node.origin for node in turns if node.origin)
        with suppress(UnrollableError):
            require(len(origins) == len(turns))
            return constant(torch.stack([self._replay(node) for node in turns]), self.spread(origins))
        return None

    def _rule(self, node: Node) -> Callable[[Turns], Node]:
        op = "maximum" if node.op in ("max", "min") and len(node.inputs) == 2 else node.op
        rules = [
            (("getitem", "select"), self._indexed),
            (("expand", *operations.RESHAPES), self._reshaped),
            (("matmul", "dot", "inner"), self._product),
            (("stack", "cat"), self._joined),
            (("linear", "one_hot"), self._on_last_axis),
            (operations.POINTWISE, self._pointwise),
            (_TAKE_DIM, self._along_axes),
        ]
        for names, rule in rules:
            if op in names:
                return rule
        raise UnrollableError

    def _by_turn(self, items: Sequence[Any]) -> Node:
        """Numbers, constants or nodes. Whole numbers in equal steps count the turns, and go on doing so."""
        if all(isinstance(item, Node) for item in items):
            return self(tuple(items))
        if isinstance(items[0], Tensor | Real) and all(isinstance(item, Node) for item in items[1:]):
            return self._after(torch.as_tensor(items[0]), tuple(items[1:]))
        require(any(all(isinstance(item, kind) for item in items) for kind in (Tensor, Real)))
        values = torch.stack(list(items)) if isinstance(items[0], Tensor) else torch.tensor(items)
        if values.dim() == 1 and values.dtype != torch.bool and values.isfinite().all():
            start, step = int(values[0]), int(values[1] - values[0])
            if step and (values == start + step * torch.arange(len(items))).all():
                counted = self.make(torch.arange, len(items))
                counted = counted if step == 1 else self.make(Tensor.mul, counted, step)
                return cast(self.make(Tensor.add, counted, start) if start else counted, values.dtype)
        return constant(values)

    def _after(self, start: Tensor, rest: Turns) -> Node:
        """Data that is carried from each turn to the next, with a constant for the first."""
        later = self.spread(rest)
        require(not later.sites and start.shape == rest[0].shape and (start.to(later.dtype) == start).all())
        return self.make(torch.cat, [constant(start.to(later.dtype)[None]), later])

    def _pointwise(self, turns: Turns) -> Node:
        first = turns[0]
        require(len({(len(node.args), *node.kwargs) for node in turns}) == 1)

        def argument(items: Sequence[Any], may_be_number: bool = False) -> Any:
            if all(isinstance(item, Node) for item in items):
                return self.aligned(tuple(items), len(first.shape))
            if _same(items):
                return items[0]
            require(may_be_number and first.op in _TAKE_NUMBERS and first.function is not Tensor.__rpow__)
            return self._padded(self._by_turn(items), len(first.shape))

        args = [argument(items, True) for items in zip(*(node.args for node in turns), strict=True)]
        return self._again(first, *args, **{k: argument([node.kwargs[k] for node in turns]) for k in first.kwargs})

    def _again(self, node: Node, *args: Any, **kwargs: Any) -> Node:
        assert node.function is not None
        made = self.make(node.function, *args, **kwargs)
        return made.with_inputs(made.inputs, op=node.op)

    def _on_last_axis(self, turns: Turns) -> Node:
        first = turns[0]
        return self._again(first, self(_first_arguments(turns)), *first.args[1:], **first.kwargs)

    def _reshaped(self, turns: Turns) -> Node:
        first, sources = turns[0], _first_arguments(turns)
        if first.op == "expand":
            return self.make(Tensor.expand, self.aligned(sources, len(first.shape)), (len(turns), *first.shape))
        return self.make(Tensor.reshape, self(sources), (len(turns), *first.shape))

    def _along_axes(self, turns: Turns) -> Node:
        first, sources = turns[0], _first_arguments(turns)
        dim, options = _dim(first, sources[0].shape, None)
        return self._again(first, self(sources), dim=dim, **options)

    def _joined(self, turns: Turns) -> Node:
        first = turns[0]
        require(first.args and all(len(node.inputs) == len(node.args[0]) == len(first.inputs) for node in turns))
        require(_same([(node.args[1:], node.kwargs) for node in turns]))
        parts = [self.spread(sources) for sources in zip(*(node.inputs for node in turns), strict=True)]
        return self._again(first, parts, dim=_dim(first, first.shape, 0)[0])

    def _product(self, turns: Turns) -> Node:
        first = turns[0]
        require(len(first.args) == len(first.inputs) == 2)
        left, right = (self(sources) for sources in zip(*(node.inputs for node in turns), strict=True))
        left_rank, right_rank = (len(source.shape) for source in first.inputs)
        require(max(left_rank, right_rank) <= (2 if first.op == "matmul" else 1))
        if not _varies(right, first.inputs[1]):
            return self.make(torch.matmul, left, right)
        require(right_rank == 1)
        if not _varies(left, first.inputs[0]):
            return self.make(torch.matmul, right, left if left_rank == 1 else self.make(Tensor.t, left))
        return self.make(Tensor.sum, self.make(Tensor.mul, left, self._padded(right, left_rank)), -1)

    def _indexed(self, turns: Turns) -> Node:
        tables = tuple(node.inputs[0] for node in turns)
        table, indices = self(tables), [_index(node) for node in turns]
        require(len(set(map(len, indices))) == 1)
        columns = list(zip(*indices, strict=True))
        varying = [place for place, column in enumerate(columns) if not _same(column)]
        terms = [self._by_turn(column) if place in varying else column[0] for place, column in enumerate(columns)]
        varying = [place for place in varying if _varies(terms[place], columns[place][0])]
        tensors = [place for place, term in enumerate(terms) if isinstance(term, Node)]
        # The axes of tensor indices stay in place only if no other axis lies between them.
        require(not tensors or not _count_axes(terms[tensors[0] : tensors[-1]]))
        if _varies(table, tables[0]):
            if not varying:
                return self.make(Tensor.__getitem__, table, (_ALL, *terms))
            require(varying == [0] and all(term == _ALL for term in terms[1:]))
            return self._gathered(table, terms[0])
        require(varying)
        rank = max(len(getattr(columns[place][0], "shape", ())) for place in tensors)
        axis = _count_axes(terms[: tensors[0]])
        if len(varying) == 1 and not rank and (run := _run(columns[varying[0]])):
            size = table.shape[sum(term is not None for term in terms[: varying[0]])]
            terms[varying[0]] = slice(run.start or None, run.stop if run.stop < size else None)
        else:
            terms = [self._padded(term, rank) if place in varying else term for place, term in enumerate(terms)]
        node = self._looked_up(table, terms)
        return self.make(Tensor.movedim, node, axis, 0) if axis else node

    def _looked_up(self, table: Node, terms: list[Any]) -> Node:
        while terms and terms[-1] == _ALL:
            terms = terms[:-1]
        return self.make(Tensor.__getitem__, table, terms[0] if len(terms) == 1 else tuple(terms)) if terms else table

    def _gathered(self, tables: Node, index: Node) -> Node:
        """Each turn's entry of its own table. `gather` takes no negative index, which arithmetic could give."""
        source = index
        while source.op in operations.COPIES:
            source = source.inputs[0]
        require(len(index.shape) == 1 and (source.op == "site" or not source.sites))
        count, _, *entry = tables.shape
        index = self.make(Tensor.expand, self._padded(index, 1 + len(entry)), (count, 1, *entry))
        return self.make(Tensor.squeeze, self.make(Tensor.gather, tables, 1, index), 1)


def _varies(node: Node, of_one_turn: object) -> bool:
    return not isinstance(of_one_turn, Node) or len(node.shape) > len(of_one_turn.shape)


def _known(node: Node) -> Node | Tensor:
    return node if node.constant is None else node.constant


def _same(items: Sequence[Any]) -> bool:
    return len(set(hashable(list(items)))) == 1


def _first_arguments(turns: Turns) -> Turns:
    """Of calls that differ in nothing else."""
    require(all(node.args and isinstance(node.args[0], Node) for node in turns))
    require(_same([(node.args[1:], node.kwargs) for node in turns]))
    return tuple(node.args[0] for node in turns)


def _dim(node: Node, shape: Shape, default: int | None) -> tuple[int | tuple[int, ...], dict[str, Any]]:
    """The axes that a call works along, counted from the right, and its other options."""
    options = dict(node.kwargs)
    require(shape and len(node.args) <= 2)
    given = node.args[1] if len(node.args) == 2 else options.pop("dim", options.pop("axis", default))
    dims = range(len(shape)) if given is None else given if isinstance(given, tuple | list) else [given]
    require(dims and all(type(dim) is int for dim in dims))
    from_right = tuple(dim % len(shape) - len(shape) for dim in dims)
    return from_right[0] if len(from_right) == 1 else from_right, options


def _index(node: Node) -> list[Any]:
    """A term for each axis, with constant whole numbers as integers."""
    require(not node.kwargs)
    rank = len(node.inputs[0].shape)
    index = node.args[1] if node.op == "getitem" else (*[_ALL] * (node.args[1] % rank), node.args[2])
    terms = index_terms(index, rank)
    for place, term in enumerate(terms):
        if isinstance(term, Node):
            require(term.dtype in (torch.long, torch.int))
            terms[place] = term if term.shape or term.constant is None else int(term.constant)
        elif isinstance(term, slice):
            require(not any(isinstance(end, Tensor) for end in (term.start, term.stop, term.step)))
        elif term is not None:
            require(isinstance(term, Integral) and not isinstance(term, bool))
            terms[place] = int(term)
    return terms


def _count_axes(terms: Sequence[Any]) -> int:
    return sum(term is None or isinstance(term, slice) for term in terms)


def _run(column: Sequence[Any]) -> range | None:
    """The positions, if each is the one after the last."""
    if type(column[0]) is not int or column[0] < 0:
        return None
    run = range(column[0], column[0] + len(column))
    return run if list(run) == list(column) else None
