"""Save a fit and load it again."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from platelet.errors import DataError, ModelError, NotApplicableError, PlateletError
from platelet.models.recipes import BUILDERS, Recipe
from platelet.posterior.fit import Fit
from platelet.posterior.inputs import Blank, Cells, Inputs
from platelet.posterior.memory import Memory
from platelet.posterior.outline import Outline
from platelet.posterior.signature import Mark
from platelet.posterior.stored_locals import StoredLocals
from platelet.posterior.updating.reweighting import Particles
from platelet.storage.archive import read_archive, write_archive
from platelet.storage.codec import Decoder, Encoder, record_types
from platelet.storage.snapshot import Snapshot, restore, snapshot_of
from platelet.tracing.binding import Model

_RECORDS = record_types([Blank, Cells, Inputs, Mark, Memory, Outline, Particles, Snapshot, StoredLocals])


def save(posterior: Fit, path: str | os.PathLike[str], rows: bool = False) -> Path:
    """The file holds the training rows, and results for each of them, only if `rows` is true."""
    if rows:
        posterior.require_rows("Saving with rows=True")
    else:
        try:
            posterior = posterior.without_rows()
        except NotApplicableError as why:
            raise NotApplicableError(f"This fit can be saved only with rows=True, since {why}.") from None
    snapshot, model = snapshot_of(posterior), posterior.program.binding.model
    snapshot = _writable(snapshot, None if rows else posterior.n_rows)
    encode = Encoder(_RECORDS)
    name = getattr(model, "__name__", type(model).__name__)
    tree = encode({"model": name, "recipe": _checked_recipe(model, snapshot), "snapshot": snapshot})
    return write_archive(path, tree, encode.arrays)


def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """Read what `Posterior.save` wrote. A built-in model is rebuilt; any other must be passed, unchanged."""
    try:
        tree, arrays = read_archive(path)
        saved = Decoder(_RECORDS, arrays)(tree)
        if model is None and saved["recipe"] is None:
            raise ModelError(
                f"{os.fspath(path)!r} holds no code, so it needs the model that was fitted, {saved['model']!r}. "
                "Pass it as load(path, model), or with --model on the command line."
            )
        if model is None and saved["recipe"].builder not in BUILDERS:
            raise ModelError(f"There is no built-in model {saved['recipe'].builder!r}. Upgrade Platelet.")
        return restore(saved["snapshot"], saved["recipe"].follow() if model is None else model, model is None)
    except PlateletError:
        raise
    except Exception as error:  # a file may hold anything, and so fail anywhere
        raise DataError(
            f"{os.fspath(path)!r} is damaged, or is not a saved fit ({type(error).__name__}: {str(error)[:200]}). "
            "Restore it from a copy, or fit and save again."
        ) from error


def _is_plain(value: Any) -> bool:
    try:
        Encoder(_RECORDS)(value)
    except NotApplicableError:
        return False
    return True


def _is_by_row(value: Any, n_rows: int | None) -> bool:
    if isinstance(value, dict):
        return any(_is_by_row(item, n_rows) for item in value.values())
    return isinstance(value, np.ndarray | Tensor) and n_rows in value.shape


def _writable(snapshot: Snapshot, hidden_rows: int | None) -> Snapshot:
    """Options and diagnostics that are objects, such as a guide, are left out. A fit can do without them."""
    inputs = snapshot.memory.outline.inputs if snapshot.memory else snapshot.inputs
    assert inputs is not None
    for name, value in inputs.constants.items():
        if not _is_plain(value):
            raise NotApplicableError(
                f"The argument {name!r} is a {type(value).__name__}, which a saved fit cannot hold. Bind it to the "
                f"model instead, as in functools.partial(model, {name}=...), and fit again."
            )
    if snapshot.inputs and not _is_plain(inputs.index):
        snapshot = replace(snapshot, inputs=replace(inputs, index=[str(label) for label in inputs.index or ()]))
    options = {k: v for k, v in snapshot.options.items() if _is_plain(v) and not (k == "init" and snapshot.memory)}
    diagnostics = {k: v for k, v in snapshot.diagnostics.items() if _is_plain(v) and not _is_by_row(v, hidden_rows)}
    return replace(snapshot, options=options, diagnostics=diagnostics)


def _checked_recipe(model: Model, snapshot: Snapshot) -> Recipe | None:
    """A recipe that would not give the model back is better found now, while the user still has the model."""
    if (recipe := recipe_of(model)) is None:
        return None
    try:
        encode = Encoder(_RECORDS)
        tree = encode(recipe)
        restore(snapshot, Decoder(_RECORDS, bytes(encode.arrays))(tree).follow())
    except PlateletError as why:
        warnings.warn(
            f"Loading this fit will need its {recipe.builder} model, which cannot be rebuilt: {why}", stacklevel=4
        )
        return None
    return recipe


def recipe_of(model: Model) -> Recipe | None:
    """None for a wrapper around a built-in model, though `functools.wraps` copies the recipe onto it."""
    recipe = getattr(model, "recipe", None)
    return recipe if isinstance(recipe, Recipe) and not hasattr(model, "__wrapped__") else None


def reduced(posterior: Fit) -> tuple[Any, ...]:
    """For pickle and deepcopy. A built-in model is a closure, which pickle cannot name, so its recipe goes instead."""
    model = posterior.program.binding.model
    return _revived, (snapshot_of(posterior), recipe_of(model) or model)


def _revived(snapshot: Snapshot, model: Model | Recipe) -> Fit:
    return restore(snapshot, model.follow() if isinstance(model, Recipe) else model)
