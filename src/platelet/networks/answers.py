"""Put labels on answers, and say which are estimates and which do not exist."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.errors import UndefinedError, listing
from platelet.factors.averaging import mean_and_sd, shares_given
from platelet.factors.discrete.elimination import Scope
from platelet.networks.inference import Evidence, Inference, check_answer_size
from platelet.networks.sampling import estimate

if TYPE_CHECKING:
    import pandas as pd

_FEW_SAMPLES = 100  # below this many effective samples, the standard error is itself unreliable


class Answers:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._definition = inference, inference.definition
        self._indexes: dict[str, pd.Index] = {}
        self._categories: dict[str, pd.CategoricalDtype] = {}

    def index(self, nodes: Scope) -> pd.Index:
        import pandas as pd

        if len(nodes) > 1:
            return pd.MultiIndex.from_product([self.index((node,)) for node in nodes])
        if (node := nodes[0]) not in self._indexes:
            self._indexes[node] = pd.Index(self._definition.states[node], name=node, tupleize_cols=False)
        return self._indexes[node].view()  # so that renaming one answer's index renames no other

    def labels(self, node: str, codes: np.ndarray) -> pd.Categorical:
        import pandas as pd

        if node not in self._categories:
            self._categories[node] = pd.CategoricalDtype(self._definition.states[node])
        return pd.Categorical.from_codes(codes, dtype=self._categories[node], validate=False)

    def joint(self, targets: Scope, evidence: Evidence, samples: int | None, seed: int) -> pd.Series:
        if samples is not None:
            return self._sampled([targets], evidence, samples, seed)[0]
        log_totals, probs = self._inference.joint(targets, evidence)
        if log_totals[0, 0] == -np.inf:
            raise self._impossible(evidence)
        return self._series(targets, probs[0, 0])

    def marginals(self, evidence: Evidence, samples: int | None, seed: int) -> dict[str, pd.Series]:
        nodes = self._definition.states
        if samples is not None:
            return dict(zip(nodes, self._sampled([(node,) for node in nodes], evidence, samples, seed), strict=True))
        if (found := self._inference.marginals(evidence)) is None:
            raise self._impossible(evidence)
        return {node: self._series((node,), found[node]) for node in nodes}

    def most_probable(self, evidence: Evidence) -> dict[str, Any]:
        if (best := self._inference.most_probable(evidence)) is None:
            raise self._impossible(evidence)
        return {node: states[best[node]] for node, states in self._definition.states.items()}

    def log_prob(self, evidence: Evidence) -> np.ndarray:
        return self._inference.joint((), evidence)[0][0]

    def rows(self, targets: Scope, evidence: Evidence, index: pd.Index, samples: int | None, seed: int) -> pd.DataFrame:
        import pandas as pd

        attrs: dict[str, Any] = {"exact": samples is None}
        if samples is None:
            probs = self._inference.joint(targets, evidence)[1][0]
        else:
            cells = math.prod(self._inference.sizes[node] for node in targets)
            check_answer_size(len(index), cells)
            probs, errors = np.full((2, len(index), cells), np.nan)
            effective, random = np.full(len(index), np.nan), np.random.default_rng(seed)
            for row in range(len(index)):
                if found := estimate(self._definition, [targets], evidence.rows(slice(row, row + 1)), samples, random):
                    probs[row], errors[row], effective[row] = found[0]
            attrs |= sampled_attrs(errors, effective)
        frame = pd.DataFrame(probs, index, self.index(targets), copy=False)
        frame.attrs = attrs | {"undefined_rows": warn_of_undefined(index, probs, samples)}
        return frame

    def _series(self, nodes: Scope, probs: np.ndarray) -> pd.Series:
        import pandas as pd

        series = pd.Series(probs, self.index(nodes), name="probability", copy=False)
        series.attrs["exact"] = True
        return series

    def _sampled(self, joints: Sequence[Scope], evidence: Evidence, samples: int, seed: int) -> list[pd.Series]:
        check_answer_size(1, math.prod(self._inference.sizes[node] for node in joints[0]))
        estimates = estimate(self._definition, joints, evidence, samples, np.random.default_rng(seed))
        if estimates is None:
            raise self._unsampled(samples)
        answers = []
        for nodes, (probs, errors, effective) in zip(joints, estimates, strict=True):
            answers.append(self._series(nodes, probs).rename(f"estimate from {samples:,} samples"))
            answers[-1].attrs = sampled_attrs(errors, np.array(effective))
        return answers

    def _unsampled(self, samples: int) -> UndefinedError:
        return UndefinedError(
            f"None of {samples:,} samples agrees with the evidence, so it is impossible or very rare. "
            "Check it, or take more samples."
        )

    def _conflict(self, evidence: Evidence) -> list[str]:
        return self._inference.conflict(evidence)

    def _impossible(self, evidence: Evidence) -> UndefinedError:
        states = self._definition.states
        known = {node: states[node][own] if node in states else own for node, own in evidence.known().items()}
        parts = [
            f"{node} = {known[node]!r}" if node in known else f"the likelihood of {node}"
            for node in self._conflict(evidence)
        ]
        shown = ", ".join(parts[:20]) + (f" and {len(parts) - 20} more" if len(parts) > 20 else "")
        return UndefinedError(f"The evidence is impossible: {shown} has probability 0. Change or remove some of it.")


def warn_of_undefined(index: pd.Index, answers: np.ndarray, samples: int | None) -> int:
    """The number of rows that have no answer."""
    if undefined := index[np.isnan(answers[:, 0])].tolist():
        cause = "is impossible" if samples is None else "agrees with no sample"
        warnings.warn(
            f"The evidence {cause} in {len(undefined):,} of {len(index):,} rows, so their answers "
            f"are NaN: {listing(undefined)}.",
            stacklevel=4,
        )
    return len(undefined)


def credible_intervals(
    log_evidence: np.ndarray, answers: np.ndarray, prior: np.ndarray, mass: float | None
) -> dict[str, np.ndarray]:
    """From the answers under each set of tables, to rows x cells. Without a `mass`, only their average."""
    weights, answers = shares_given(log_evidence, prior), np.nan_to_num(answers)
    mean, sd = mean_and_sd(weights, answers)
    if mass is None:
        return {"probability": mean}
    shares = np.broadcast_to(np.nan_to_num(weights, nan=1.0), answers.shape)
    lower, upper = np.quantile(answers, [(1 - mass) / 2, (1 + mass) / 2], 0, method="inverted_cdf", weights=shares)
    return {"probability": mean, "sd": sd, "lower": lower + 0 * mean, "upper": upper + 0 * mean}


def sampled_attrs(errors: np.ndarray, effective: np.ndarray) -> dict[str, Any]:
    if (effective < _FEW_SAMPLES).any():
        warnings.warn(
            f"The evidence is so unlikely that the samples are worth only {np.nanmin(effective):.0f} "
            "independent ones, and the estimate may be further off than its error says. Take more samples.",
            stacklevel=5,
        )
    # Lists, because pandas compares attrs with == when it joins results.
    return {"exact": False, "standard_error": errors.tolist(), "effective_samples": effective.tolist()}
