"""One chain's memory, and the driving of several chains at once."""

import ctypes
from concurrent.futures import wait
from typing import NamedTuple

import numpy as np

from platelet.density.target import Target
from platelet.errors import ModelError
from platelet.progress import Progress
from platelet.solvers.nuts.machine import State, kernel
from platelet.solvers.nuts.metric import diagonal_metric
from platelet.solvers.nuts.trajectory import RECORD_SIZE
from platelet.solvers.threads import thread_pool

MAX_DEPTH = 10
POLL_SECONDS = 0.1
PADDING = 16


class Window(NamedTuple):
    """Consecutive draws. Each array starts with the axes (chains, draws)."""

    positions: np.ndarray
    gradients: np.ndarray  # of every draw only while adapting
    records: np.ndarray


class Chain:
    def __init__(self, target: Target, start: np.ndarray, seed: np.random.SeedSequence) -> None:
        size = target.size
        value, gradient = target.value_and_gradient(start)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise ModelError(
                "The log density or its gradient is not finite where a chain starts. "
                "Pass init= with values that the model allows."
            )
        self.target, self.random = target, np.random.default_rng(seed)
        self.metric = diagonal_metric(1 / np.sqrt(1 + np.abs(gradient)))
        self.tip, far_end, self.chosen, candidate = _private(4 * (1 + 4 * size)).reshape(4, -1)
        self.chosen[: 1 + 2 * size] = np.concatenate([[value], start, gradient])
        self.state = State.from_buffer(_private(ctypes.sizeof(State) // 8).data)
        self.state.size, self.state.step = size, 0.5
        bits = self.random.bit_generator.ctypes
        self.state.uniform = ctypes.cast(bits.next_double, ctypes.c_void_p)
        self.state.generator = bits.state_address
        self._alive: dict[str, np.ndarray] = {}
        self._point_at(tip=self.tip, far_end=far_end, chosen=self.chosen, candidate=candidate)
        self._point_at(stack=_private(3 * size * (MAX_DEPTH + 2)), scratch=_private(2 * size))
        if target.native:
            self.state.density = target.native.address
            self._point_at(workspace=target.native.new_workspace())

    def _point_at(self, **vectors: np.ndarray) -> None:
        self._alive.update(vectors)
        for name, vector in vectors.items():
            setattr(self.state, name, vector.ctypes.data)

    def prepare(self, window: Window, target_acceptance: float, max_depth: int) -> None:
        state = self.state
        self._point_at(**window._asdict(), **vars(self.metric))
        self.random.standard_normal(out=window.positions)
        state.rank = len(self.metric.stretch)
        state.draws, state.done = len(window.positions), 0
        state.gradient_stride = state.size if target_acceptance else 0
        state.target_acceptance, state.max_depth = target_acceptance, max_depth
        state.crossings, state.last_miss = 0, 0.0
        kernel().begin(state)

    def run_eagerly(self, progress: Progress) -> None:
        state, tip, size, advance = self.state, self.tip, self.target.size, kernel().advance
        while (done := state.done) < state.draws:
            tip[0], tip[1 + size : 1 + 2 * size] = self.target.value_and_gradient(tip[1 : 1 + size].copy())
            advance(state)
            progress.advance(state.done - done)


def _private(length: int) -> np.ndarray:
    """Zeros that share no cache line with anything that another core writes."""
    return np.zeros(length + 2 * PADDING)[PADDING:-PADDING]


def draw(
    chains: list[Chain],
    draws: int,
    progress: Progress,
    target_acceptance: float = 0.0,
    max_depth: int = MAX_DEPTH,
) -> Window:
    """Advance every chain. The steps adapt if a target acceptance rate is given."""
    count, target = len(chains), chains[0].target
    window = Window(
        np.empty((count, draws, target.size)),
        np.empty((count, draws if target_acceptance else 1, target.size)),
        np.empty((count, draws, RECORD_SIZE)),
    )
    for chain, *arrays in zip(chains, *window, strict=True):
        chain.prepare(Window(*arrays), target_acceptance, max_depth)
    if target.native:
        _run_in_threads(chains, progress)
    else:
        for chain in chains:  # one at a time, because all threads share Pyro's stack of handlers
            chain.run_eagerly(progress)
    return window


def _run_in_threads(chains: list[Chain], progress: Progress) -> None:
    """Each thread holds its chain: one that Ctrl-C catches as it starts is not waited for, and needs the memory."""
    states, run = [chain.state for chain in chains], kernel().run
    with thread_pool() as pool:
        try:
            running, reported = {pool.submit(lambda chain: run(chain.state), chain) for chain in chains}, 0
            while running:
                running = wait(running, POLL_SECONDS).not_done
                done = sum(state.done for state in states)
                progress.advance(done - reported)
                reported = done
        finally:
            for state in states:  # after Ctrl-C, each thread stops at its next leapfrog
                state.draws = 0
