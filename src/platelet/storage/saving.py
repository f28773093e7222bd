"""Save a fit and load it again."""

import os
import pickle
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from platelet.collector import collector_paused
from platelet.errors import DataError, ModelError, NotApplicableError, PlateletError
from platelet.posterior.fit import Fit
from platelet.storage.archive import read_archive, write_archive
from platelet.storage.codec import Encoder, Json, UnwritableError, decoded
from platelet.storage.disclosure import disclosures, without_rows
from platelet.storage.kinds import KINDS, NAMED
from platelet.storage.programs import StoredProgram, require_readable
from platelet.storage.snapshot import Snapshot, restore, snapshot_of
from platelet.tracing import Program
from platelet.tracing.binding import Model
from platelet.tracing.rows.branching import with_any_branches


@dataclass(frozen=True)
class Content:
    """A fit as JSON and arrays."""

    program: Json
    fit: Json
    nodes: list[Json]
    arrays: dict[str, np.ndarray]
    lacks_graph: bool = False

    @staticmethod
    def of(
        program: Program, stored: StoredProgram, snapshot: Snapshot, others: dict[str, object] | None = None
    ) -> "Content":
        """`others` is for a pickle, which can hold any object, and trusts its model."""

        def encoded(stored: StoredProgram) -> Content:
            encode = Encoder(KINDS, NAMED, others)
            with collector_paused():
                trees = encode(stored if others is not None else stored.signed(program)), encode(snapshot)
            return Content(*trees, encode.nodes, encode.arrays, bool(stored.lacks))

        try:
            return encoded(stored)
        except UnwritableError as what:
            require_readable(program, str(what))
            return encoded(stored.without_graph(f"its graph has {what}"))

    def read(self, others: dict[str, object] | None = None) -> tuple[StoredProgram, Snapshot]:
        with collector_paused():
            return decoded([self.program, self.fit], self.arrays, self.nodes, KINDS, NAMED | (others or {}))


@collector_paused()
def save(posterior: Fit, path: str | os.PathLike[str], rows: bool = False) -> Path:
    """The file holds the training rows, and results for each of them, only if `rows` is true."""
    if rows:
        posterior.require_rows("Saving with rows=True")
    try:
        kept = posterior if rows else without_rows(posterior)
    except NotApplicableError as why:
        raise NotApplicableError(f"This fit can be saved only with rows=True, since {why}.") from None
    stored = _with_plain_arguments(StoredProgram.of(with_any_branches(kept.program)))
    snapshot = snapshot_of(kept)
    options = {name: value for name, value in snapshot.options.items() if _is_plain(value)}  # not a guide, say
    diagnostics = {name: value for name, value in snapshot.diagnostics.items() if _is_plain(value)}
    try:
        content = Content.of(kept.program, stored, replace(snapshot, options=options, diagnostics=diagnostics))
    except UnwritableError as what:
        raise NotApplicableError(f"A saved fit cannot hold {what}. Use text or numbers for labels.") from None
    if not rows and (shown := disclosures(posterior)):
        warnings.warn(f"The saved fit holds no rows, but it gives away {shown}.", stacklevel=4)
    trees = {"program": content.program, "fit": content.fit, "nodes": content.nodes}
    return write_archive(path, trees, safetensors.numpy.save(content.arrays))


@collector_paused()
def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """Read what `Posterior.save` wrote. A model that is passed must be the one that was fitted."""
    name = os.fspath(path)
    try:
        content, arrays = read_archive(path)
        if content["version"] == 1:
            from platelet.storage.version_1 import migrated

            return restore(*migrated(content["fit"], arrays, model, name))
        trees = content["program"], content["fit"], content["nodes"]
        stored, snapshot = Content(*trees, safetensors.numpy.load(arrays)).read()
        if stored.lacks and model is None:
            raise ModelError(
                f"{name!r} holds no code, and it needs the model that was fitted, since {stored.lacks}. Pass it as "
                "load(path, model), or with --model on the command line."
            )
        return restore(snapshot, stored.program(model))
    except PlateletError:
        raise
    except Exception as error:  # a file may hold anything, and so fail anywhere
        raise DataError(
            f"{name!r} is damaged, or is not a saved fit ({type(error).__name__}: {str(error)[:200]}). "
            "Restore it from a copy, or fit and save again."
        ) from error


def _is_plain(value: Any) -> bool:
    try:
        Encoder(KINDS, NAMED)(value)
    except UnwritableError:
        return False
    return True


def _with_plain_arguments(stored: StoredProgram) -> StoredProgram:
    for name, value in stored.constants.items():
        if not _is_plain(value):
            raise NotApplicableError(
                f"The argument {name!r} is a {type(value).__name__}, which a saved fit cannot hold. Bind it to the "
                f"model instead, as in functools.partial(model, {name}=...), and fit again."
            )
    return stored if _is_plain(stored.index) else replace(stored, index=[str(label) for label in stored.index or ()])


def reduced(posterior: Fit) -> tuple[Content, dict[str, object], Model | None]:
    """For pickle. The model is left out if it cannot be pickled, as a builder's cannot, and the graph will do."""
    program, others = with_any_branches(posterior.program), dict[str, object]()
    content = Content.of(program, StoredProgram.of(program), snapshot_of(posterior), others)
    is_run_for_new_rows = any(axis.obstacle and not axis.is_symbolic for axis in program.axes.values())
    is_needed = content.lacks_graph or (program.binding.columns is None and is_run_for_new_rows)
    return content, others, program.binding.model if is_needed or _can_pickle(program.binding.model) else None


def revived(content: Content, others: dict[str, object], model: Model | None) -> Fit:
    stored, snapshot = content.read(others)
    return restore(snapshot, stored.program(model, is_checked=False))


def _can_pickle(model: Model | None) -> bool:
    try:
        pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True
