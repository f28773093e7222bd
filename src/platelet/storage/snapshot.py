"""A fit as plain values, and back. The fields of these records are the format of the file."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from platelet.engines import exact
from platelet.engines.likelihood_summary import EARLIER_ROWS
from platelet.engines.problem import Options, Problem
from platelet.engines.result import Belief, ClosedForms, Draws, PointEstimate, Result
from platelet.errors import LimitError, ModelError, PlateletError
from platelet.posterior.evidence import evidence_of
from platelet.posterior.fit import Fit
from platelet.posterior.inputs import Blank, Inputs, inputs_of
from platelet.posterior.memory import Memory
from platelet.posterior.signature import Signature, difference, signature_of
from platelet.posterior.stored_locals import StoredLocals, stored_locals
from platelet.posterior.updating.reweighting import Particles
from platelet.tracing import Program, isolated
from platelet.tracing.binding import Model

MOST_BLANK_CELLS = 200_000_000


@dataclass(frozen=True, eq=False)
class Snapshot:
    """It has `inputs` if it holds the rows, and otherwise `memory`."""

    signature: Signature
    inputs: Inputs | None
    memory: Memory | None
    options: dict[str, Any]
    method: str
    reason: str
    kind: str
    samples: dict[str, Tensor]
    weights: Tensor
    chains: int
    forms: list[list[Any]]
    locals: StoredLocals | None
    particles: Particles | None
    exact: bool
    converged: bool
    diagnostics: dict[str, Any]
    notes: tuple[str, ...]
    log_evidence: float | None
    evidence_kind: str | None
    log_likelihood: float | None
    sample_stats: dict[str, Any]


def snapshot_of(posterior: Fit) -> Snapshot:
    result, belief, memory = posterior.result, posterior.result.belief, posterior.memory
    options = {field.name: getattr(posterior.options, field.name) for field in dataclasses.fields(Options)}
    del options["executor"], options["device"]  # they belong to this machine, and not to the fit
    log_evidence = None
    with contextlib.suppress(PlateletError):  # an estimate of the evidence may fail where the fit is sound
        log_evidence = evidence_of(posterior).value if result.log_evidence else None
    return Snapshot(
        _signature(posterior.program),
        None if memory else inputs_of(posterior.program),
        memory,
        {name: value for name, value in options.items() if value is not None},
        posterior.method,
        posterior.reason,
        {PointEstimate: "point", ClosedForms: "closed", Draws: "draws"}[type(belief)],
        dict(belief.samples),
        belief.weights,
        belief.chains,
        [[form.serialised() for form in forms] for forms in belief.forms] if memory else [],
        stored_locals(posterior.program, belief.locals),
        posterior.particles,
        result.exact,
        result.converged,
        result.diagnostics,
        result.notes,
        log_evidence,
        result.evidence_kind,
        posterior.log_likelihood,
        dict(result.sample_stats),
    )


def restore(snapshot: Snapshot, model: Model, is_rebuilt: bool = False) -> Fit:
    memory, options = snapshot.memory, Options.of(**snapshot.options)
    inputs = memory.outline.inputs if memory else snapshot.inputs
    assert inputs is not None
    _check_size(inputs)
    try:
        program = inputs.read(model)
    except PlateletError as error:
        raise _mismatch(f"it cannot be read as it was then. {error}".rstrip(".")) from error
    if memory and set(program.withheld) <= program.sites.keys():
        program = memory.outline.silenced(program)
    if not is_rebuilt and (change := difference(snapshot.signature, _signature(program))):
        raise _mismatch(change)
    _check_samples(snapshot, program)
    belief: Belief = {
        "point": PointEstimate(snapshot.samples, snapshot.weights, snapshot.locals),
        "closed": ClosedForms(snapshot.samples, snapshot.weights),
        "draws": Draws(snapshot.samples, snapshot.weights, snapshot.chains),
    }[snapshot.kind]
    with isolated(options.seed):
        if memory and memory.likelihood:
            program = memory.likelihood.attached(program)
            if isinstance(belief, ClosedForms):
                belief = replace(
                    belief, forms=memory.likelihood.forms(program, program.withheld, _named(snapshot.forms))
                )
        elif isinstance(belief, ClosedForms):
            belief = exact.prepare(Problem(program, options)).run().belief
    result = Result(
        belief,
        snapshot.exact,
        snapshot.converged,
        dict(snapshot.diagnostics),
        tuple(snapshot.notes),
        _known(snapshot.log_evidence),
        snapshot.evidence_kind,
        _known(snapshot.log_likelihood),
        snapshot.sample_stats,
    )
    return Fit(program, options, snapshot.method, snapshot.reason, result, memory, snapshot.particles)


def _named(forms: list[list[Any]]) -> list[list[dict[str, Tensor]]]:
    """Format 1 lists a closed form's arrays without their names."""
    names = {1: ["concentration"], 4: ["mean", "covariance", "shape", "rate"]}
    return [[f if isinstance(f, dict) else dict(zip(names[len(f)], f, strict=True)) for f in case] for case in forms]


def _signature(program: Program) -> Signature:
    return signature_of(program, program.sites.keys() - {EARLIER_ROWS})


def _known(value: float | None) -> Callable[[], float] | None:
    return None if value is None else lambda: value


def _mismatch(change: str) -> ModelError:
    return ModelError(f"This is not the model that was fitted: {change}. Pass the model as it was, or fit again.")


def _check_size(inputs: Inputs) -> None:
    blanks = sum(abs(math.prod(array.shape)) for array in inputs.arrays.values() if isinstance(array, Blank))
    if (cells := max(blanks, inputs.n_rows, *inputs.sizes.values())) > MOST_BLANK_CELLS:
        raise LimitError(f"The fit's model would be read on {cells:,} cells, and the limit is {MOST_BLANK_CELLS:,}.")


def _check_samples(snapshot: Snapshot, program: Program) -> None:
    (count,) = snapshot.weights.shape
    if snapshot.kind not in ("point", "closed", "draws") or not 0 < snapshot.chains <= count:
        raise ValueError("the posterior is of no known kind")
    for name, value in snapshot.samples.items():
        if value.shape != (count, *program.sites[name].shape):
            raise ValueError(f"the values of {name!r} have the wrong shape")
