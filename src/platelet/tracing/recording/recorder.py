"""Watch the tensor operations that a model performs, and record those that depend on its sites or arguments."""

import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary

from platelet.distributions.special import DIFFERENTIABLE
from platelet.ir import operations
from platelet.ir.axis_rules import index_terms
from platelet.ir.functions import OnCopy, Output
from platelet.ir.graph import Node, Replay, constant, find, flatten, is_filter, swap
from platelet.torch_hooks import version_of
from platelet.tracing.recording.counting import MANY
from platelet.tracing.recording.frozen import FrozenSummaries
from platelet.tracing.recording.interner import Interner
from platelet.tracing.recording.labelled import Codebooks
from platelet.tracing.recording.origins import Origins
from platelet.tracing.recording.shape_inference import infer_shape, is_by_row
from platelet.tracing.recording.spelling import NARROW, respell, widen
from platelet.tracing.recording.views import DIAGONAL, Views

Outcome = TypeVar("Outcome")
KEEP_GRADIENT = ("bool", "int", "index")  # ways out of PyTorch whose results are flat anyway
_WIDE_LOOKUP = 2**20  # cells
_BROADCASTER = torch.distributions.utils.__name__


class NeedsValuesError(Exception):
    """The model wrote into a tensor, or may have read one unseen, so it must be traced with all its rows."""


class WideRowsError(Exception):
    """A lookup such as `precisions[cluster]` gives each row so much that the rows are best traced as long."""


class _Call(NamedTuple):
    """An operation, with a node in place of each tensor."""

    interner: Interner
    op: str
    function: Callable[..., Any]
    args: Any
    kwargs: Any

    def node(self, result: Tensor, function: Callable[..., Any] | None = None) -> Node:
        shape = tuple(result.shape)
        return self.interner.node(self.op, shape, result.dtype, "", function or self.function, self.args, self.kwargs)


def _is_rounding(op: str, result: Tensor) -> bool:
    """`x.long()` does nothing to whole numbers, but later rows may have fractions."""
    return op in ("long", "to", "type") and result.dtype == torch.long


# A tensor, which is held so that no other takes its id; its version when it was tracked; its node.
_Tracked = tuple[Tensor, object, Node]


class Recorder(TorchFunctionMode):
    """Records onto `interner`; without one it only promotes types, and every tensor counts as a constant.

    An axis of size `long` is not computed. Tensors that have it are shape-only: they repeat their first row, which is
    enough to find shapes, and a replay fills them in if the model asks for their values.

    An untracked tensor is one that no watched operation made. It comes from outside the model, or from code that
    PyTorch does not report, such as `torch.Tensor([p, 1 - p])` or TorchScript, and so may hide a dependence.
    """

    def __init__(
        self,
        interner: Interner | None,
        replay: Replay,
        long: int | None = None,
        summaries: Mapping[str, Tensor] | None = None,
        stand_ins: Mapping[int, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.interner, self.replay, self.long = interner, replay, long
        self.rows: int | None = None  # the size of an axis that may yet be traced as long
        self.before_long_loop: Callable[[], None] | None = None  # as one over a tensor begins
        self.escapes: list[tuple[str, Node]] = []  # values that left PyTorch, and how
        self.inspected: set[str] = set()  # arguments that the model searched for gaps
        self.stale: set[Node] = set()  # of tensors that were changed through a view, which the record does not follow
        self.writes_out = False
        self.draws: set[Node] = set()  # operations that drew random numbers
        self.untracked: dict[int, Tensor] = {}
        self.is_lookup_at_fault = False  # an index that came from the data was out of range
        self.frozen = FrozenSummaries(summaries or {})
        self.codebooks = Codebooks()
        self.stand_ins = dict(stand_ins or {})  # for the parameters that a torch.nn module holds
        self._origins = None if interner is None else Origins(interner)
        self._tracked: dict[int, _Tracked] = {}
        self._shape_only: set[int] = set()
        self._arguments: list[Tensor] = []
        self._constants: dict[int, Tensor] = {}  # every tensor met that is not tracked
        self._plates: set[int] = set()  # the ids of the indices of whole plates
        self._lent: dict[int, tuple[Tensor, bytes]] = {}  # memory that NumPy shares, by address, with what it held
        self._views = Views()
        self._is_busy = False

    def unwatched(self, work: Callable[..., Outcome], *args: Any) -> Outcome:
        """Do Platelet's own work on tensors. PyTorch lifts a mode while it answers, so this costs nothing more."""
        self._is_busy = True
        try:
            return handle_torch_function(work, (), *args) if has_torch_function_unary(None) else work(*args)
        finally:
            self._is_busy = False

    # What is known of tensors

    def track(
        self,
        tensor: Tensor,
        op: str,
        name: str = "",
        function: Callable[..., Any] | None = None,
        args: tuple[Any, ...] = (),
        is_shape_only: bool = False,
    ) -> Tensor:
        """Note that the tensor is a site or an argument of this name, or what a function makes of some nodes."""
        if self.interner is not None:
            node = self.interner.node(op, tuple(tensor.shape), tensor.dtype, name, function, args)
            self._link(tensor, node, is_shape_only)
            if op == "argument":
                self._arguments.append(tensor)
        return tensor

    def made(self, result: Any) -> Any:
        """Note that a result's tensors come from constants alone."""
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, Tensor):
                self._constants[id(tensor)] = tensor
        return result

    def plate_indices(self, size: int) -> Tensor:
        if size == self.long:
            indices = torch.zeros((), dtype=torch.long).expand(size)
            self.track(indices, "arange", "", torch.arange, (size,), is_shape_only=True)
        else:
            indices = self._constant("arange", torch.arange, (size,), {}, [])
        self._plates.add(id(indices))
        return indices

    def node(self, tensor: Tensor) -> Node:
        if self.stand_ins:
            tensor = self.stand_ins.get(id(tensor), tensor)
        if self.interner is None:
            return constant(widen(tensor))
        if (self._lent or id(tensor) not in self._tracked) and not self._is_tracked(tensor):
            return self.interner.constant(tensor, self._origins.of(tensor) if self._origins else None)
        _, version, node = self._tracked[id(tensor)]
        if version != version_of(tensor):
            self.stale.add(node)
        return node

    def known_node(self, tensor: Tensor) -> Node | None:
        """Its node, if it is tracked."""
        tracked = self._tracked.get(id(self.stand_ins.get(id(tensor), tensor)))
        return tracked and tracked[2]

    def is_shape_only(self, tensor: Tensor) -> bool:
        return id(tensor) in self._shape_only

    def filled_in(self, tensor: Tensor) -> Tensor:
        return self.replay(self.node(tensor)) if self.is_shape_only(tensor) else tensor

    def _link(self, tensor: Tensor, node: Node, is_shape_only: bool = False) -> Tensor:
        self._tracked[id(tensor)] = tensor, version_of(tensor), node
        if is_shape_only:
            self._shape_only.add(id(tensor))
        return tensor

    def _is_tracked(self, tensor: Tensor) -> bool:
        key = id(tensor)
        if self._lent and self._is_overwritten(tensor):  # its node no longer says what it holds
            self._tracked.pop(key, None)
            self.untracked[key] = self._constants[key] = tensor
        if key in self._tracked:
            return True
        if key not in self._constants:
            for argument in self._arguments:
                if _is_alias(tensor, argument):  # as `torch.Tensor(x)` is
                    self._link(tensor, self.node(argument), self.is_shape_only(argument))
                    return True
            self.untracked[key] = self._constants[key] = tensor
        return False

    def _lend(self, tensor: Tensor) -> None:
        if self.long is not None:
            raise NeedsValuesError
        whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
        self._lent.setdefault(whole.data_ptr(), (whole, whole.numpy(force=True).tobytes()))

    def _is_overwritten(self, tensor: Tensor) -> bool:
        """PyTorch does not count a write through NumPy."""
        if tensor.is_sparse or (lent := self._lent.get(tensor.untyped_storage().data_ptr())) is None:
            return False
        return lent[0].numpy(force=True).tobytes() != lent[1]

    # Operations

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self._is_busy or (op := operations.operation_name(function)) in operations.METADATA:
            if not self._is_busy and op == "format":  # f"{cell}" spells its code
                self.codebooks.follow(op, args[0], "")
            return function(*args, **kwargs) if kwargs else function(*args)
        if op == "tensor" and type(args[0]) is float and sys._getframe(1).f_globals["__name__"] == _BROADCASTER:
            return self.made(torch.tensor(args[0]))  # Normal(0.5, integers) would otherwise round its mean
        self._is_busy = True
        try:
            if function is Tensor.expand and not kwargs and len(args) == 2 and type(args[1]) is torch.Size:
                return self._expand(*args)
            result = self._call(op, function if kwargs else DIFFERENTIABLE.get(op, function), args, kwargs or {})
            if args and self.codebooks.books:
                self.codebooks.follow(op, args[0], result)
            return result
        finally:
            self._is_busy = False

    def _expand(self, tensor: Tensor, shape: torch.Size) -> Tensor:
        """Plates expand every argument of every distribution, which makes this half of all operations."""
        if tensor.dtype in NARROW or self.stand_ins or self.interner is None or self.frozen.values:
            return self._call("expand", Tensor.expand, (tensor, shape), {})
        if not self._is_tracked(tensor):
            return self._constant("expand", Tensor.expand, (tensor, shape), {}, [tensor])
        result = tensor.expand(shape)
        inputs = self.node(tensor), tuple(shape)
        node = self.interner.node("expand", tuple(result.shape), tensor.dtype, "", Tensor.expand, inputs)
        return self._link(result, node, id(tensor) in self._shape_only)

    def _call(self, op: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if op == "unbind" and self.before_long_loop and args[1:] == (0,) and len(args[0]) >= MANY:
            self.before_long_loop()
        if self.stand_ins:
            args, kwargs = swap(Tensor, lambda tensor: self.stand_ins.get(id(tensor), tensor), (args, kwargs))
        leaves = flatten((args, kwargs) if kwargs else args)
        if op in ("getitem", "index_select") and not self._plates.isdisjoint(map(id, leaves)):
            if (whole := self._without_plate_indices(op, args)) is not None:
                return whole[0] if len(whole) == 1 else self._call(op, function, whole, kwargs)
        if op in ("getitem", "setitem_") and (matrix := self._views.strided(*args[:2])) is not None:
            diagonal = self._call("diagonal", Tensor.diagonal, (matrix,), {})
            return diagonal if op == "getitem" else self._call(op, function, (diagonal, slice(None), args[2]), {})
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if (result := respell(self._call, op, function, args, kwargs, leaves, tensors)) is not NotImplemented:
            return result
        if op == "one_hot" and (*args, kwargs.get("num_classes", -1))[1] == -1:
            return self._call(op, function, (args[0], self._count_classes(args[0])), {})
        perform = partial(self._perform, op, function, args, kwargs, leaves, tensors)
        return self.frozen.recall(op, (args, kwargs), perform, self.made) if self.frozen.values else perform()

    def _count_classes(self, codes: Tensor) -> int:
        """A width that the data decides is a summary of it."""
        top = self._call("max", Tensor.max, (codes,), {})
        if (node := self.node(top)).arguments:
            self.escapes.append(("int", node))
        return int(self.filled_in(top)) + 1

    def _perform(
        self, op: str, function: Callable[..., Any], args: Any, kwargs: Any, leaves: list[Any], tensors: list[Tensor]
    ) -> Any:
        if self.interner is None:
            return function(*args, **kwargs)
        if op in operations.LOOKALIKES:  # one that is filled from a tensor stays untracked
            return function(*args, **kwargs) if len(tensors) > 1 else self._constant(op, function, args, kwargs, [])
        if not any(list(map(self._is_tracked, tensors))):
            return self._constant(op, function, args, kwargs, tensors)
        inputs, options = swap(Tensor, self.node, args), swap(Tensor, self.node, kwargs) if kwargs else kwargs
        call = _Call(self.interner, op, function, inputs, options)
        self.writes_out |= kwargs.get("out") is not None
        if op in ("numpy", "array"):
            self._lend(args[0])
        if op in operations.SEES_MISSING:
            self.inspected.update(*(node.arguments for node in find(Node, inputs)))
        if op in ("getitem", "index_select") and self._is_wide_lookup(call, args, kwargs, leaves):
            raise WideRowsError
        if self.long is not None:
            if (result := self._shape_only_result(call, args, kwargs, leaves)) is not None:
                return result
            if not self._shape_only.isdisjoint(map(id, leaves)):
                args, kwargs = swap(Tensor, self.filled_in, (args, kwargs))
        return self._recorded(call, args, kwargs, leaves)

    def _is_wide_lookup(self, call: "_Call", args: Any, kwargs: Any, leaves: list[Any]) -> bool:
        if self.rows is None or args[0].dim() < 2 or self.rows in args[0].shape:
            return False
        if args[0].numel() * self.rows < _WIDE_LOOKUP:
            return False
        result = infer_shape(call.op, call.function, args, kwargs, leaves, self.rows)
        return result is not None and result.numel() >= _WIDE_LOOKUP

    def _constant(self, op: str, function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        origins = self._origins
        result = origins.perform(op, function, args, kwargs, tensors) if origins else function(*args, **kwargs)
        if op == "getitem":
            self._views.note(op, args, kwargs, result)
        return self.made(result)

    def _shape_only_result(self, call: "_Call", args: Any, kwargs: Any, leaves: list[Any]) -> Tensor | None:
        assert self.long is not None
        if call.op.endswith("_"):
            raise NeedsValuesError
        result = infer_shape(call.op, call.function, args, kwargs, leaves, self.long)
        if result is args[0] and not _is_rounding(call.op, result):
            return result
        if result is None:
            return None
        if (node := call.node(result)) in call.interner.by_row or is_by_row(node, self.long):
            call.interner.by_row.add(node)
            return self._link(result.view(result.shape), node, is_shape_only=True)
        return None

    def _recorded(self, call: "_Call", args: Any, kwargs: Any, leaves: list[Any]) -> Any:
        op, function = call.op, call.function
        random_state = None if op in operations.REGISTRY else torch.get_rng_state()
        link_write = self._before_write(call, args[0]) if op.endswith("_") else None
        try:
            result = function(*args, **kwargs)
        except IndexError:
            self.is_lookup_at_fault = any(node.arguments for node in find(Node, call.args[1:]))
            raise
        except torch.linalg.LinAlgError:
            if op != "cholesky" or not any(node.sites for node in find(Node, call.args)):
                raise
            result = torch.full_like(args[0], torch.nan)  # the run's arbitrary values are outside the domain
        if link_write:
            link_write()
        elif isinstance(result, Tensor):
            if id(result) not in self._tracked or id(result) not in map(id, leaves):
                self._link(result, call.node(result))
                self._views.note(op, args, kwargs, result)
            elif _is_rounding(op, result) and call.args[0].arguments:
                result = self._link(result.view(result.shape), call.node(result))
        elif isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
            result = type(result)([self._link(t, call.node(t, Output(function, i))) for i, t in enumerate(result)])
        else:
            self._escape(call)
        self._note_if_empty(result[0] if op == "where" and len(args) == 1 else result)
        if random_state is not None and (kwargs.get("generator") or not torch.get_rng_state().equal(random_state)):
            self.draws.update(map(self.node, find(Tensor, result)))
        return result

    def _note_if_empty(self, result: Any) -> None:
        """Python may branch unseen on the length of `x[x > 9]`, and skip what it would do for such rows."""
        if isinstance(result, Tensor) and not result.numel():
            if is_filter(node := self.node(result)) and not node.sites:
                self.escapes.append(("len", node))

    def _escape(self, call: "_Call") -> None:
        if not (call.op == "bool" and _is_assertion_of_pyros()):
            self.escapes += [(call.op, node) for node in find(Node, (call.args, call.kwargs))]

    def _before_write(self, call: "_Call", target: Tensor) -> Callable[[], None]:
        """What is to be noted once an operation has changed the tensor, and with it any that it is a view of."""
        views = [(view, self.node(view.base)) for view in self._views.behind(target)]

        def link() -> None:
            self._link(target, call.node(target, OnCopy(call.function)))
            for view, before in views:
                part = self.node(view.tensor)
                if view.index is DIAGONAL:
                    self.track(view.base, "diagonal_scatter", "", torch.diagonal_scatter, (before, part))
                else:
                    self.track(view.base, "setitem_", "", OnCopy(Tensor.__setitem__), (before, view.index, part))
                self._views.keep(view)

        return link

    def _without_plate_indices(self, op: str, args: Any) -> tuple[Any, ...] | None:
        """`y[i]`, where `i` is a whole plate, is just `y`."""
        table = args[0]

        def is_whole(term: Any, axis: int) -> bool:
            return id(term) in self._plates and len(term) == table.shape[axis]

        if op == "index_select":
            return (table,) if len(args) == 3 and is_whole(args[2], args[1]) else None
        terms = index_terms(args[1], table.dim())
        others = [axis for axis, term in enumerate(terms) if not isinstance(term, slice | int)]
        if len(others) != 1 or not is_whole(terms[others[0]], others[0]):
            return None
        terms[others[0]] = slice(None)
        return (table,) if all(term == slice(None) for term in terms) else (table, tuple(terms))


def _is_assertion_of_pyros() -> bool:
    """Such a truth value picks no path: like validation, it can only stop the run."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return frame.f_globals.get("__name__", "").startswith("pyro.") and line.lstrip().startswith("assert ")


def _is_alias(tensor: Tensor, other: Tensor) -> bool:
    if tensor.shape == other.shape and tensor.dtype == other.dtype:
        with suppress(RuntimeError):  # a tensor inside `vmap` has no memory of its own
            return tensor.is_set_to(other)
    return False
