"""A compiled density at many points, in the subset of Python that `codegen.translate` turns into machine code."""

from collections.abc import Callable

from platelet.codegen.translate import Vector


class BatchState:
    size: int
    count: int
    density: Callable[[Vector, Vector, Vector], float]
    workspace: Vector
    uniform: Callable[[Vector], float]
    generator: Vector
    points: Vector
    gradient: Vector
    values: Vector


def run(state: BatchState) -> None:
    for row in range(state.count):
        state.values[row] = state.density(state.points[row * state.size :], state.gradient, state.workspace)
