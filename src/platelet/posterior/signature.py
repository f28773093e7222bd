"""Tell whether two programs are the same model: the same sites, operations and constants."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from platelet.ir import operations
from platelet.ir.graph import Node, ancestors, unbroadcast
from platelet.posterior.inputs import scattered
from platelet.tracing import Observations, Program, Site, isolated
from platelet.tracing.spec import Copy

_SHAPING = operations.RESHAPES | {"expand", "arange"}  # their arguments say no more than their shape
_NESTED = "nested "
_LIBRARIES = ("torch.", "pyro.", "platelet.")


@dataclass(frozen=True, eq=False)
class Mark:
    """Of one site. Constants are compared within rounding, which differs between machines, so they are not hashed."""

    structure: str
    numbers: np.ndarray  # (constants, 2): a weighted mean of each, and of its size

    def has_numbers_of(self, other: "Mark") -> bool:
        if self.numbers.shape != other.numbers.shape:
            return False
        return bool((np.abs(self.numbers - other.numbers) <= 1e-12 * self.numbers[:, 1:]).all())


Signature = dict[str, Mark]


def signature_of(program: Program, names: Collection[str], with_data: bool = True) -> Signature:
    digests: dict[Node, str] = {}
    marks = {}
    for site in program.sites.values():
        if site.name not in names:
            continue
        numbers: list[Any] = []
        for node in ancestors(site.nodes, lambda node: node not in digests):
            if node not in digests:
                settings = () if node.op in _SHAPING else (node.args, sorted(node.kwargs.items()))
                parts = list(_parts(settings, numbers)), [digests[source] for source in node.inputs]
                digests[node] = _digest(node.op, node.name, node.shape, parts)
                numbers += [] if node.constant is None else [unbroadcast(node.constant)]
        spec, plates = site.spec, [(plate.name, plate.size) for plate in site.plates]
        is_copy = spec is not None and isinstance(spec.construction, Copy)
        options = spec and ((("settings", spec.construction.settings),) if is_copy else spec.options)
        form = spec and (spec.family.__name__, spec.names, list(_parts(options, numbers)))
        if with_data and site.data is not None and not site.is_flat:  # a model may close over its data
            numbers.append(_present(site.data))
        if spec is not None and not spec.family.__module__.startswith(_LIBRARIES):
            numbers.append(_own_density(program, site))
        roots = [
            node and digests[node] for node in (*(spec.nodes if spec else ()), site.expression, site.mask, site.scale)
        ]
        described = site.kind, site.shape, plates, site.columns, site.is_flat, form, roots
        is_nested = spec is not None and not (spec.is_plain or is_copy or site.is_chain)
        structure = _NESTED + _digest(*described) if is_nested else _digest(*described)
        marks[site.name] = Mark(structure, np.array([*map(_sketch, numbers)]).reshape(-1, 2))
    return marks


def difference(old: Signature, new: Signature) -> str | None:
    """The first way in which the new program differs, in words; None if it is the same."""
    for name in sorted(old.keys() ^ new.keys()):
        return f"it has {'no' if name in old else 'a new'} site {name!r}"
    for name, mark in old.items():
        if new[name].structure.startswith(_NESTED) and not mark.structure.startswith(_NESTED):
            continue  # it was described by the attributes of the traced object
        if mark.structure != new[name].structure:
            return f"site {name!r} has another shape, distribution or formula"
        if not mark.has_numbers_of(new[name]):
            return f"a constant behind site {name!r} has changed"
    return None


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
    """No entry can be read back from this, yet a change in any of them shows."""
    values = np.arcsinh(np.asarray(constant, np.float64).ravel())
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, nan=777.0, posinf=888.0, neginf=-888.0)
    weights = 1 + scattered(len(values))
    weights /= weights.sum()
    return weights @ values, weights @ np.abs(values)


def _present(data: Observations) -> Tensor:
    if data.values.is_sparse:
        return data.values.coalesce().values()
    return data.values if data.missing is None else data.values[~data.missing]


def _own_density(program: Program, site: Site) -> Tensor:
    """The record does not reach inside a user's own distribution, so its density at one point stands for its code."""
    with isolated():
        return program.at({}).log_prob(site, site.example)
