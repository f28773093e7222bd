"""Two ways to take a Gibbs sweep: draw all the discrete sites given the continuous ones, and then the reverse."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from platelet.codegen.kernels import kernel
from platelet.codegen.memory import private
from platelet.density.factor import Factor
from platelet.density.joint import Joint, Samples
from platelet.engines.conjugate.system import Packing, Values
from platelet.engines.gibbs import gap_kernel
from platelet.engines.gibbs.gap_blocks import GapBlocks, NodePlace
from platelet.engines.problem import Problem
from platelet.engines.shared.conditionals import Conditionals
from platelet.engines.shared.table_network import TableNetwork
from platelet.errors import NotApplicableError
from platelet.factors.compiling import repeated
from platelet.factors.discrete.contraction import pick_at_random
from platelet.factors.discrete.strides import strides_of
from platelet.solvers.threads import thread_pool
from platelet.solvers.workers import Workers

_TYPICAL_SWEEPS = 2000  # of all chains together

Start = tuple[np.ndarray, int]  # a chain's continuous latents, packed, and a seed


class Sweeper(ABC):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.conditionals = problem, Conditionals(problem)

    @abstractmethod
    def cost(self, chains: int) -> float:
        """Roughly the seconds for one sweep of every chain. It is worked out, not timed, so that runs repeat."""

    @abstractmethod
    def run(self, starts: list[Start], draws: int, sweeps: int) -> np.ndarray:
        """Each chain's next draws, `sweeps` apart, as (chains, draws, numbers)."""

    @abstractmethod
    def pack(self, values: Values) -> Tensor: ...

    @abstractmethod
    def unpack(self, draws: Tensor) -> Samples: ...


def sweeper_for(problem: Problem) -> Sweeper:
    weights, network = problem.program.weights, TableNetwork.of(problem.joint, problem.conjugacy.completed.systems)
    if network and (weights is None or not (weights % 1).any()):
        return BlockSweeper(problem, network)
    is_drawn_by_row = any(problem.program.rows in variable.plates for variable in problem.joint.variables.values())
    if weights is not None and (is_drawn_by_row or problem.conjugacy.others):
        raise NotApplicableError("a weighted row stands for several, each with unknown cells of its own")
    return WholeSweeper(problem)


class WholeSweeper(Sweeper):
    """For any conjugate program: eliminate in all rows at once, and draw backwards."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.packing = Packing(problem.joint.valued)
        self._workers = Workers(problem.options.executor, (self.conditionals, self.packing))

    def cost(self, chains: int) -> float:
        joint = self.problem.joint
        return chains * (5e-4 * len(joint.factors) + 5e-9 * table_cells(joint))

    def run(self, starts: list[Start], draws: int, sweeps: int) -> np.ndarray:
        return np.stack(list(self._workers.each(partial(_sweep_whole, draws, sweeps), starts)))

    def pack(self, values: Values) -> Tensor:
        return self.packing.pack(values)

    def unpack(self, draws: Tensor) -> Samples:
        return self.packing.unpack(draws)


def _sweep_whole(draws: int, sweeps: int, model: tuple[Conditionals, Packing], start: Start) -> np.ndarray:
    (conditionals, packing), (packed, seed), drawn = model, start, []
    values = packing.unpack(torch.tensor(packed))
    with torch.random.fork_rng(devices=[]), repeated(_TYPICAL_SWEEPS):
        torch.default_generator.manual_seed(seed)
        for _ in range(draws):
            for _ in range(sweeps):
                marginals = _draw_states(conditionals, values) if conditionals.joint.variables else {}
                values = conditionals.next(conditionals.statistics(marginals, values), values, at_random=True)
            drawn.append(packing.pack(values))
    return torch.stack(drawn).numpy()


def _draw_states(conditionals: Conditionals, values: Values) -> dict[str, Tensor]:
    """One draw of the discrete sites, as marginals that are certain of it."""
    joint = conditionals.joint
    marginals, ones = {}, [1] * joint.program.depth
    states = conditionals.eliminate_at(values).choose(pick_at_random, ones, joint.variables)
    for name in joint.chains:
        steps, size = joint.summed.chains[name].steps, joint.variables[name].size
        path = steps.by_step(states[name].flatten())
        moves = (path.roll(1) * size + path)[~steps.starts]
        marginals[f"{name}.initial"] = path[steps.starts].bincount(minlength=size).double().reshape(size, *ones)
        marginals[f"{name}.transition"] = moves.bincount(minlength=size**2).double().reshape(size, size, *ones)
    shared: dict[tuple[str, ...], Tensor] = {}
    for name, factor in joint.factors.items():
        if factor.scope and name not in marginals and name not in joint.blank:
            if factor.scope not in shared:
                shared[factor.scope] = _certain(factor, states)
            marginals[name] = shared[factor.scope]
    return marginals


def _certain(factor: Factor, states: dict[str, Tensor]) -> Tensor:
    sizes, place = [variable.size for variable in factor.variables], torch.zeros((), dtype=torch.long)
    for variable in factor.variables:
        place = place * variable.size + states[variable.name]
    return torch.zeros(math.prod(sizes), *place.shape).scatter_(0, place[None], 1.0).reshape(*sizes, *place.shape)


def table_cells(joint: Joint) -> int:
    """The numbers computed to fill the tables of the discrete sites, and to eliminate them."""
    factors = [factor for factor in joint.factors.values() if factor.variables]
    sizes = [math.prod((*factor.site.shape, *(variable.size for variable in factor.variables))) for factor in factors]
    # A vector with gaps has a covariance of its own.
    widths = [factor.site.shape[-1] ** 2 if factor.grid.is_partly_missing else 1 for factor in factors]
    return joint.summed.cost + sum(size * width for size, width in zip(sizes, widths, strict=True))


@dataclass(frozen=True)
class _BlockPlans:
    """What `gap_kernel` reads."""

    arrays: dict[str, np.ndarray]
    n_memory: int
    n_given: int

    def sweep(self, start: Start, draws: int, sweeps: int) -> np.ndarray | None:
        """None if some block is impossible."""
        (packed, seed), arrays, code = start, self.arrays, kernel(gap_kernel, vectorise=False)
        state, drawn = code.new_state(np.random.default_rng(seed)), np.empty((draws, len(packed)))
        state.n_patterns, state.n_cells = len(arrays["patterns"]), len(arrays["entry"])
        state.n_simplices, state.n_draws, state.sweeps = len(arrays["bounds"]) - 1, draws, sweeps
        entries, memory = private(len(packed) + 1), private(self.n_memory)
        entries[:-1], memory[:] = packed, 1.0
        state.point_at(**arrays, entries=entries, memory=memory, draws=drawn)
        state.point_at(concentration=private(len(entries)), counts=private(self.n_given))
        state.point_at(**{name: private(len(arrays["steps"]), np.int64) for name in ("setting", "left", "untried")})
        code.function("run")(state)
        return None if state.is_impossible else drawn


class BlockSweeper(Sweeper):
    """For networks of tables: the gaps are drawn block by block, and whole sweeps run as machine code."""

    def __init__(self, problem: Problem, network: TableNetwork) -> None:
        super().__init__(problem)
        self._network, self.system, self.factors = network, network.system, network.hidden
        self.n_entries = len(self.system.prior.simplex)

    @cached_property
    def _cells(self) -> tuple[Tensor, Tensor]:
        """For each cell of the tables, which entry it is, or one past the last; and its value if it is none."""
        children = self._network.tables(self.factors)
        return torch.cat([c.entry.flatten() for c in children]), torch.cat([c.fixed.flatten() for c in children])

    @cached_property
    def blocks(self) -> GapBlocks:
        program, variables = self.problem.program, self.problem.joint.variables
        count = self.factors[0].grid.n_rows
        codes = {name: np.full(count, -1) for name in variables}
        for name, variable in variables.items():
            if (data := variable.site.data) is not None and data.missing is not None:
                codes[name] = torch.where(data.missing, -1, data.values.long()).flatten().numpy()
        sizes = {name: variable.size for name, variable in variables.items()}
        lookups, first = [], 0
        for factor in self.factors:
            grid, size = factor.grid, factor.site.n_states or 0
            span = grid.n_groups * grid.n_cells * size
            settings = strides_of(tuple(parent.name for parent in factor.parents), sizes)
            strides = {name: stride * span for name, stride in settings.items()}
            if factor.own is not None:
                name, group = factor.own.name, torch.arange(grid.n_groups) if grid.group is None else grid.group
                start = first + size * group.expand(count).numpy()
                lookups.append(NodePlace(name, strides | {name: 1}, start, codes[name] >= 0))
            else:
                seen = torch.ones(count, grid.n_cells) if grid.cell_weights is None else grid.cell_weights
                for start, is_seen in zip(grid.positions.long().T.numpy(), (seen > 0).T.numpy(), strict=True):
                    lookups.append(NodePlace(None, strides, first + start, is_seen))
            first += grid.n_settings * span
        copies = np.ones(count, np.int64) if program.weights is None else program.weights.long().numpy()
        return GapBlocks(lookups, codes, sizes, copies, first)

    def cost(self, chains: int) -> float:
        return chains * (1e-6 + 6e-8 * self.n_entries + 1e-9 * self.blocks.work)

    @cached_property
    def _workers(self) -> Workers[_BlockPlans]:
        blocks, (entry, fixed) = self.blocks, self._cells
        nothing = {factor.site.name: torch.zeros_like(factor.blank()) for factor in self.factors}
        prior = self.system.prior.updated(
            self.system.statistics(nothing).totals
        )  # after the factors that have no variables
        counted = np.bincount(entry.numpy(), blocks.known_counts[: len(entry)], self.n_entries + 1)[:-1]
        arrays = {
            "entry": entry.long().numpy(),
            "fixed": fixed.double().numpy(),
            "known": prior.concentration.numpy() + counted,
            "bounds": np.append(0, prior.simplex.bincount().cumsum(0).numpy()),
        }
        tape = _BlockPlans(arrays | blocks.tape, blocks.n_memory, blocks.n_given)
        return Workers(self.problem.options.executor, tape, uses_torch=False)

    def run(self, starts: list[Start], draws: int, sweeps: int) -> np.ndarray:
        workers, values = self._workers, self.unpack(torch.tensor(starts[0][0]))
        sweep = partial(_BlockPlans.sweep, draws=draws, sweeps=sweeps)
        kernel(gap_kernel, vectorise=False)  # before each thread would compile it
        with thread_pool() as pool:
            here = workers.executor is None
            found = list(pool.map(partial(sweep, workers.held), starts) if here else workers.each(sweep, starts))
        drawn = [own for own in found if own is not None]
        if len(drawn) < len(starts) or self._rules_out_known(values):
            raise self.problem.joint.impossible(self.problem.program.at(values))
        return np.stack(drawn)

    def _rules_out_known(self, values: Values) -> bool:
        """Whether a fixed zero falls on cells that are observed, which no block looks at."""
        (entry, fixed), joint, state = self._cells, self.problem.joint, self.problem.program.at(values)
        is_zero = ((entry == self.n_entries) & (fixed == 0)).numpy()
        others = [factor for factor in joint.factors.values() if factor.site.is_evidence and not factor.variables]
        return bool(self.blocks.known_counts[: len(entry)][is_zero].any()) or any(
            factor.table(state).isneginf().any() for factor in others
        )

    def pack(self, values: Values) -> Tensor:
        return self.system.pack(values)

    def unpack(self, draws: Tensor) -> Samples:
        return self.system.unpack(draws)
