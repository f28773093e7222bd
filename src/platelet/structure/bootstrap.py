"""How much of a graph survives when the rows are drawn again (Friedman, Goldszmidt and Wyner, 1999)."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.errors import PlateletError
from platelet.structure.graphs import ARROW, CIRCLE, TAIL
from platelet.structure.learner import BY_TESTS, Learner
from platelet.structure.pc import AcyclicPattern
from platelet.structure.result import PartialAncestralGraph, Structure

if TYPE_CHECKING:
    import pandas as pd

    from platelet.draw import Picture

REPLICATES = 200


def run_bootstrap(learner: Learner, replicates: int = REPLICATES) -> "Bootstrap":
    size, finished = len(learner.constraints.required), True
    counts, forward = np.zeros((ARROW + 1, size, size), int), np.zeros((size, size))
    for marks, has_finished in learner.replicates(replicates):
        counts[marks, *np.indices(marks.shape)] += 1
        forward += (marks > 0) * (1.0 + (marks == ARROW) - (marks.T == ARROW)) / 2
        finished &= has_finished
    return Bootstrap(replicates, finished, learner, counts, forward)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    replicates: int
    finished: bool  # every search ended by itself, not at a limit
    _learner: Learner
    _counts: np.ndarray  # marks x a x b: replicates with that mark at b of an edge with a
    _forward: np.ndarray  # replicates with a → b, and half of those that do not say which way

    def __repr__(self) -> str:
        edges = int((self._strengths > self.threshold).sum()) // 2
        status = "" if self.finished else "; cut short"
        return f"<Bootstrap of {self.replicates} replicates; {edges} edges are in more than half{status}>"

    @cached_property
    def _strengths(self) -> np.ndarray:
        return (self._forward + self._forward.T) / self.replicates

    @property
    def threshold(self) -> float:
        """The strength that an edge must exceed to be significant (Scutari and Nagarajan, 2013).

        Their L1 fit to the strengths' distribution function is its value at one half, so this is the largest strength
        that is no majority.
        """
        return float(self._strengths[self._strengths <= 0.5].max())

    def confidence(self) -> "pd.DataFrame":
        """Parents by children, as `edge_probabilities` is: each strength times its direction."""
        table = self._learner.problem.square(self._forward / self.replicates)
        error = np.sqrt(self._strengths * (1 - self._strengths) / self.replicates).max()
        table.attrs = {"method": "bootstrap", "replicates": self.replicates, "error": float(error)}
        if self._learner.method.name not in BY_TESTS:
            table.attrs["score"] = self._learner.problem.score_name
        return table

    def table(self) -> "pd.DataFrame":
        """A row for each ordered pair: `from`, `to`, `strength` and `direction`, the strongest first.

        `strength` is the share of replicates that join the pair. `direction` is the share of those in which the edge
        points this way, where one that the replicate's class leaves undirected counts a half each way.
        """
        import pandas as pd

        square, names = self._learner.problem.square, np.array(self._learner.problem.order, object)
        directions = self._forward / np.maximum(self._forward + self._forward.T, 1)
        pairs = np.nonzero(~np.eye(len(names), dtype=bool))
        strength, direction = (square(shares).to_numpy()[pairs] for shares in (self._strengths, directions))
        table = pd.DataFrame(
            {"from": names[pairs[0]], "to": names[pairs[1]], "strength": strength, "direction": direction}
        )
        return table.sort_values(["strength", "direction"], ascending=False, ignore_index=True)

    def averaged(self, threshold: float | None = None) -> Any:
        """The edges that are stronger than `threshold`, or in every replicate, each in its commoner direction.

        It is a `Structure`, or after search="fci" a `PartialAncestralGraph`.
        """
        threshold = self.threshold if threshold is None else threshold
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise PlateletError(f"threshold= is a share of the replicates, from 0 to 1, but is {threshold!r}.")
        is_kept, learner = (self._strengths > threshold) | (self._strengths == 1), self._learner
        shared: dict[str, Any] = {"search": "bootstrap", "finished": self.finished, "_learner": learner}
        shared["_confidence"] = self.confidence
        if learner.method.name == "fci":  # a mark needs a majority of the replicates that have its edge
            has_majority = 2 * self._counts > self.replicates - self._counts[0]
            marks = np.select([~is_kept, has_majority[ARROW], has_majority[TAIL]], [0, ARROW, TAIL], CIRCLE)
            return PartialAncestralGraph(_marks=marks, **shared)

        pattern = AcyclicPattern([(a, b) for a, b in np.argwhere(np.triu(is_kept)).tolist()], learner.constraints)
        lead = is_kept * (self._forward - self._forward.T)
        for parent, child in sorted(np.argwhere(lead > 0).tolist(), key=lambda edge: -lead[tuple(edge)]):
            pattern.direct(parent, child)
        parents, arbitrary = pattern.completed()
        for child, own in enumerate(parents):
            required = learner.constraints.required[child]
            ranked = sorted(own, key=lambda parent: (parent not in required, -self._strengths[parent, child]))
            parents[child] = tuple(sorted(ranked[: learner.constraints.most_parents]))
        undecided = learner.undecided(parents) | arbitrary
        return Structure(score=learner.score(parents), _parents=parents, _undecided=undecided, **shared)

    def draw(self, threshold: float | None = None) -> "Picture":
        """The averaged network, with each edge's strength."""
        return self.averaged(threshold).draw(confidence=True)
