"""Check a model against a file of version 1, which has for each site a hash of its graph and sums of its constants."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.ir.graph import Node, ancestors, swap, unbroadcast
from platelet.storage.version_1.records import scattered
from platelet.tracing import Observations, Program, Site, isolated
from platelet.tracing.recording.interner import hashable
from platelet.tracing.spec import Copy

_SHAPING = ("reshape", "unsqueeze", "squeeze", "flatten", "unflatten", "ravel", "expand", "arange")
_LIBRARIES = ("torch.", "pyro.", "platelet.")


def is_idle(node: Node) -> bool:
    """A cast that changes nothing, which version 1 did not record."""
    return node.op in ("long", "to", "type") and node.dtype == node.inputs[0].dtype == torch.long


def changed(marks: Mapping[str, Mapping[str, Any]], program: Program, unplated: Collection[str]) -> str | None:
    """The first way in which the program differs, in words; None if it is the same."""
    for name in sorted(marks.keys() ^ program.sites.keys()):
        return f"it has {'no' if name in marks else 'a new'} site {name!r}"
    marker, is_aligned = _Marker(program), True
    for name, site in program.sites.items():
        structure, numbers = marker.mark(site, name in unplated)
        if _was_recorded_otherwise(site):
            is_aligned = False  # a constant was listed under the first site that used it
            continue
        if structure != marks[name]["structure"]:
            return f"site {name!r} has another shape, distribution or formula"
        old = marks[name]["numbers"]
        if not (_are_same(old, numbers, site) if is_aligned else _are_among(old, marker.all_numbers())):
            return f"a constant behind site {name!r} has changed"
    return None


def _was_recorded_otherwise(site: Site) -> bool:
    """Version 1 listed the attributes of a nested distribution, and left a `one_hot` to count its own classes."""
    is_nested = site.spec is not None and site.spec.is_portable and not (site.spec.is_plain or site.is_chain)
    return is_nested or any(node.op == "one_hot" for node in ancestors(site.nodes))


def _are_same(old: np.ndarray, new: np.ndarray, site: Site) -> bool:
    if old.shape != new.shape:
        return False
    if (np.abs(old - new) <= 1e-12 * old[:, 1:]).all():
        return True
    # Constants that go into the likes of `zeros(n) + 1` are now met earlier.
    may_be_reordered = any(node.origin is not None for node in ancestors(site.nodes))
    return may_be_reordered and _are_among(old, new) and _are_among(new, old)


def _are_among(some: np.ndarray, others: np.ndarray) -> bool:
    return all((np.abs(others - pair) <= 1e-12 * pair[1]).all(1).any() for pair in some)


class _Marker:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._digests: dict[Node, str] = {}
        self._firsts: dict[Node, Node] = {}  # equal computations were one node
        self._by_content: dict[Any, Node] = {}
        self._sketches: list[tuple[float, float]] = []

    def all_numbers(self) -> np.ndarray:
        return np.array(self._sketches).reshape(-1, 2)

    def mark(self, site: Site, is_unplated: bool) -> tuple[str, np.ndarray]:
        numbers: list[Any] = []
        for node in ancestors(site.nodes, lambda node: node not in self._digests):
            if node not in self._digests:
                self._note(node, numbers)
        spec, form = site.spec, None
        if spec is not None:
            options = (
                (("settings", spec.construction.settings),) if isinstance(spec.construction, Copy) else spec.options
            )
            form = spec.family.__name__, spec.names, list(_parts(options, numbers))
        if site.data is not None and not site.is_flat:
            numbers.append(_present(site.data))
        if spec is not None and not spec.family.__module__.startswith(_LIBRARIES):
            with isolated():
                numbers.append(self._program.at({}).log_prob(site, site.example))
        plates = [("rows", site.shape[0])] if is_unplated else [(plate.name, plate.size) for plate in site.plates]
        nodes = *(spec.nodes if spec else ()), site.expression, site.mask, site.scale
        roots = [node and self._digests[node] for node in nodes]
        sketches = [*map(_sketch, numbers)]
        self._sketches += sketches
        structure = _digest(site.kind, site.shape, plates, site.columns, site.is_flat, form, roots)
        return structure, np.array(sketches).reshape(-1, 2)

    def _note(self, node: Node, numbers: list[Any]) -> None:
        first = self._firsts[node] = self._first_like(node)
        if first is not node:
            self._digests[node] = self._digests[first]
            return
        settings = () if node.op in _SHAPING else (node.args, sorted(node.kwargs.items()))
        parts = list(_parts(settings, numbers)), [self._digests[source] for source in node.inputs]
        self._digests[node] = _digest(node.op, node.name, node.shape, parts)
        numbers += [] if node.constant is None else [unbroadcast(node.constant)]

    def _first_like(self, node: Node) -> Node:
        if is_idle(node):
            return self._firsts[node.inputs[0]]
        first = self._by_content.setdefault(self._content(node), node)
        is_made_apart = node.constant is not None and node.origin is first.origin  # as those that merge branches are
        return node if is_made_apart else first

    def _content(self, node: Node) -> Any:
        if node.constant is not None:
            return node.shape, node.dtype, hashable(unbroadcast(node.constant).numpy())
        if not node.inputs:
            return node
        return node.op, node.name, node.function, hashable(swap(Node, self._firsts.get, (node.args, node.kwargs)))


def _parts(setting: Any, numbers: list[Any]) -> Iterator[str]:
    """Describe an operation's arguments, moving their numbers to a list."""
    if isinstance(setting, slice):
        setting = setting.start, setting.stop, setting.step
    if isinstance(setting, tuple | list):
        yield "("
        for item in setting:
            yield from _parts(item, numbers)
        yield ")"
    elif isinstance(setting, int | float | np.number | np.ndarray):
        numbers.append(setting)
        yield "number"
    else:
        yield setting if isinstance(setting, str) else getattr(setting, "__name__", type(setting).__name__)


def _digest(*parts: Any) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _sketch(constant: Any) -> tuple[float, float]:
    """A weighted mean of it, and of its size."""
    values = np.nan_to_num(np.arcsinh(np.asarray(constant, np.float64).ravel()), nan=777.0, posinf=888.0, neginf=-888.0)
    weights = 1 + scattered(len(values))
    weights /= weights.sum()
    return weights @ values, weights @ np.abs(values)


def _present(data: Observations) -> Tensor:
    if data.values.is_sparse:
        return data.values.coalesce().values()
    return data.values if data.missing is None else data.values[~data.missing]
