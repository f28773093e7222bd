"""Values to and from JSON, with their arrays and the nodes of their graph kept aside.

Whatever JSON lacks is an object whose "$" names its kind. Decoding calls only the `make` of a listed kind.
"""

import dataclasses
import datetime
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from platelet.data.cells import is_instance
from platelet.errors import LimitError
from platelet.ir.graph import Node, postorder, unbroadcast

MOST_NESTING = 100
MOST_CELLS = 2**32  # of an array that repeats its entries, and so may be larger than the file
Json = None | bool | int | float | str | list["Json"] | dict[str, "Json"]
Fields = dict[str, Any]


class UnwritableError(Exception):
    """A value that only pickle could hold. The message names it, as in "a function"."""


class Kind(NamedTuple):
    """Values of one type, each of which `make` gives back from its `fields`."""

    name: str
    type: type
    fields: Callable[[Any], Fields]
    make: Callable[..., Any]


def record(name: str, cls: type) -> Kind:
    """A dataclass. A field at its default is left out, so that a later release may add one."""
    defaults = {field.name: field.default for field in dataclasses.fields(cls) if field.init}

    def fields(value: Any) -> Fields:
        given = {name: getattr(value, name) for name in defaults}
        return {name: part for name, part in given.items() if not _is_default(part, defaults[name])}

    return Kind(name, cls, fields, cls)


def _is_default(value: object, default: object) -> bool:
    return value is default or (type(value) is type(default) and type(value) in (tuple, frozenset) and value == default)


def _as_text(name: str, cls: type, write: Callable[[Any], str], read: Callable[[str], Any]) -> Kind:
    return Kind(name, cls, lambda value: {"text": write(value)}, lambda text: read(text))


def _as_items(name: str, cls: type, listed: Callable[[Any], list[Any]] = list) -> Kind:
    return Kind(name, cls, lambda value: {"items": listed(value)}, lambda items: cls(items))


def _sparse_matrix(parts: list[np.ndarray], shape: list[int]) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array(tuple(parts), tuple(shape))
    matrix.check_format()  # SciPy's compiled routines trust the indices
    return matrix


def _sparse_tensor(places: Tensor, values: Tensor, shape: list[int]) -> Tensor:
    return torch.sparse_coo_tensor(places, values, shape, is_coalesced=True, check_invariants=True)


def _repeated(tensor: Tensor, shape: list[int]) -> Tensor:
    if math.prod(shape) > MOST_CELLS:
        raise LimitError(f"A saved fit has an array of {math.prod(shape):,} cells, and the limit is {MOST_CELLS:,}.")
    return tensor.expand(shape)


_TIMES = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_PLAIN_KINDS = (
    _as_items("tuple", tuple),
    _as_items("dict", dict, lambda value: [*map(list, value.items())]),
    _as_items("set", set, lambda value: sorted(value, key=repr)),
    _as_items("frozenset", frozenset, lambda value: sorted(value, key=repr)),
    Kind("range", range, lambda value: {"items": [value.start, value.stop, value.step]}, lambda items: range(*items)),
    Kind("slice", slice, lambda value: {"items": [value.start, value.stop, value.step]}, lambda items: slice(*items)),
    Kind("ellipsis", type(...), lambda _: {}, lambda: ...),
    _as_text("float", float, repr, float),
    _as_text("decimal", Decimal, str, Decimal),
    *(_as_text(name, cls, cls.isoformat, cls.fromisoformat) for name, cls in _TIMES.items()),  # type: ignore[attr-defined]
)
_ARRAY_MAKERS = {"sparse": _sparse_matrix, "sparse tensor": _sparse_tensor, "repeated": _repeated}


class Encoder:
    """`named` are objects, such as classes, that stand for themselves. They are told apart by identity.

    Given `others`, it adds there whatever is of no kind, instead of refusing it.
    """

    def __init__(
        self,
        kinds: Iterable[Kind] = (),
        named: Mapping[str, object] | None = None,
        others: dict[str, object] | None = None,
    ) -> None:
        self._others = others
        self.arrays: dict[str, np.ndarray] = {}
        self.nodes: list[Json] = []  # inputs first
        self._kinds = {kind.type: kind for kind in (*_PLAIN_KINDS, *kinds)}
        self._names = {id(value): name for name, value in (named or {}).items()}
        self._places: dict[Node, int] = {}
        self._keys: dict[tuple[np.dtype, tuple[int, ...], bytes], str] = {}  # so that equal arrays are written once

    def __call__(self, value: Any, depth: int = 0) -> Json:
        _check_depth(depth)
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return [self(item, depth + 1) for item in value]
        if isinstance(value, Mapping) and all(type(key) is str and key != "$" for key in value):
            return {key: self(item, depth + 1) for key, item in value.items()}
        if isinstance(value, Node):
            return {"$": "node", "at": self._place(value)}
        if isinstance(value, Tensor | np.ndarray) or is_instance(value, "scipy.sparse", "csr_array"):
            return self._array(value, depth)
        if id(value) in self._names:
            return {"$": "named", "name": self._names[id(value)]}
        return self._of_kind(value, depth)

    def _of_kind(self, value: object, depth: int) -> Json:
        for cls in type(value).__mro__:
            if kind := self._kinds.get(cls):
                return self._tagged(kind.name, depth, **kind.fields(value))
        if self._others is None:
            raise UnwritableError(f"a {type(value).__name__}")
        self._others[name := f"other {len(self._others)}"] = value
        return {"$": "named", "name": name}

    def _tagged(self, kind: str, depth: int, /, **fields: Any) -> Json:
        return {"$": kind} | {name: self(part, depth + 1) for name, part in fields.items()}

    def _place(self, root: Node) -> int:
        def sources(node: Node) -> Iterable[Node]:
            return () if node in self._places else (*node.inputs, *filter(None, [node.origin]))

        for node in postorder([root], sources):  # a graph may be too deep to recurse through
            if node not in self._places:
                self.nodes.append(self._of_kind(node, 0))
                self._places[node] = len(self._places)
        return self._places[root]

    def _array(self, value: Any, depth: int) -> Json:
        if isinstance(value, np.ndarray):
            return self._stored("array", value) if value.dtype.kind in "biuf" else self(value.tolist(), depth)
        shape = [*map(int, value.shape)]
        if not isinstance(value, Tensor):
            return self._tagged("sparse", depth, parts=[value.data, value.indices, value.indptr], shape=shape)
        if value.is_sparse:
            value = value.coalesce()
            return self._tagged("sparse tensor", depth, places=value.indices(), values=value.values(), shape=shape)
        if (distinct := unbroadcast(value)).shape != value.shape:
            return self._tagged("repeated", depth, tensor=distinct, shape=shape)
        if value.is_complex():
            raise UnwritableError("a complex tensor")
        return self._stored("tensor", value.numpy(force=True))

    def _stored(self, kind: str, array: np.ndarray) -> Json:
        content = array.dtype, array.shape, array.tobytes()
        key = self._keys.setdefault(content, str(len(self._keys)))
        if key not in self.arrays:
            self.arrays[key] = np.array(array, order="C")  # a copy, since a view brings all that it is a view of
        return {"$": kind, "key": key}


class Decoder:
    """`makers` gives each kind of value from its fields."""

    def __init__(self, makers: Mapping[str, Callable[..., Any]]) -> None:
        self._makers: dict[str, Any] = {kind.name: kind.make for kind in _PLAIN_KINDS} | _ARRAY_MAKERS | dict(makers)

    def __call__(self, tree: Json, depth: int = 0) -> Any:
        _check_depth(depth)
        if isinstance(tree, list):
            return [self(item, depth + 1) for item in tree]
        if not isinstance(tree, dict):
            return tree
        fields = {key: self(item, depth + 1) for key, item in tree.items()}
        return self._makers[fields.pop("$")](**fields) if "$" in fields else fields


def decoded(
    tree: Json,
    arrays: Mapping[str, np.ndarray],
    nodes: Iterable[Json] = (),
    kinds: Iterable[Kind] = (),
    named: Mapping[str, object] | None = None,
) -> Any:
    """What an encoder with these kinds and names was given."""
    made: list[Node] = []
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    places = {
        "array": lambda key: arrays[key],
        "tensor": lambda key: tensors[key],
        "node": lambda at: made[at],
        "named": lambda name: (named or {})[name],
    }
    decode = Decoder({kind.name: kind.make for kind in kinds} | places)
    for node in nodes:
        made.append(decode(node))
    return decode(tree)


def _check_depth(depth: int) -> None:
    if depth > MOST_NESTING:
        raise LimitError(f"A saved fit holds values nested at most {MOST_NESTING} deep. Flatten the model's arguments.")
