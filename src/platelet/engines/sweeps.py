"""Two ways to take a Gibbs sweep: draw all the discrete sites given the continuous ones, and then the reverse."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from platelet.algebra.compiling import compiled
from platelet.algebra.contraction import pick_at_random
from platelet.algebra.dirichlet import Dirichlets
from platelet.algebra.flat_layout import strides_of
from platelet.density.factor import Factor
from platelet.density.joint import Joint, Worlds
from platelet.engines.conditionals import Conditionals, eliminate_at
from platelet.engines.conjugate.proportions import Proportions
from platelet.engines.conjugate.system import Packing, Values
from platelet.engines.gap_blocks import Blocks, Lookup
from platelet.engines.gap_kernel import draw_counts
from platelet.engines.problem import Problem
from platelet.errors import NotApplicableError
from platelet.solvers.threads import thread_pool

_WORTH_THREADS = 200_000  # of a block sweep's work


class Sweeper(ABC):
    @abstractmethod
    def cost(self, chains: int) -> float:
        """Roughly the seconds for one sweep of every chain. It is worked out, not timed, so that runs repeat."""

    @abstractmethod
    def run(self, starts: list[Values]) -> Iterator[Tensor]:
        """Sweep without end, and give the continuous latents after each as (chains, numbers)."""

    @abstractmethod
    def unpack(self, draws: Tensor) -> Worlds: ...


def sweeper_for(problem: Problem) -> Sweeper:
    weights = problem.program.weights
    if _is_network(problem) and (weights is None or not (weights % 1).any()):
        return BlockSweeper(problem)
    is_drawn_by_row = any(problem.program.rows in variable.plates for variable in problem.joint.variables.values())
    if weights is not None and (is_drawn_by_row or problem.conjugacy.others):
        raise NotApplicableError("a weighted row stands for several, each with unknown cells of its own")
    return WholeSweeper(problem)


class WholeSweeper(Sweeper):
    """For any conjugate program: eliminate in all rows at once, and draw backwards."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.packing, self.conditionals = problem, Packing(problem.joint.valued), Conditionals(problem)

    def cost(self, chains: int) -> float:
        joint = self.problem.joint
        return chains * (5e-4 * len(joint.factors) + 5e-9 * table_cells(joint))

    def run(self, starts: list[Values]) -> Iterator[Tensor]:
        while True:
            starts = [self._sweep(values) for values in starts]
            yield torch.stack([self.packing.pack(values) for values in starts])

    def unpack(self, draws: Tensor) -> Worlds:
        return self.packing.unpack(draws)

    def _sweep(self, values: Values) -> Values:
        marginals = self._draw_states(values) if self.problem.joint.variables else {}
        return self.conditionals.next(self.conditionals.statistics(marginals, values), values, at_random=True)

    def _draw_states(self, values: Values) -> dict[str, Tensor]:
        """One draw of the discrete sites, as marginals that are certain of it."""
        joint = self.problem.joint
        eliminated = eliminate_at(self.problem, values)
        states = eliminated.choose(pick_at_random, [1] * joint.program.depth, joint.variables)
        marginals, ones = {}, [1] * joint.program.depth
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


def _is_network(problem: Problem) -> bool:
    """Whether each row's unknown cells are discrete, and meet the parameters only by picking entries of tables."""
    joint, rows = problem.joint, problem.program.rows
    if not joint.variables or joint.chains or not all(isinstance(s, Proportions) for s in problem.conjugacy.systems):
        return False
    if not all(v.plates == v.site.plates == (rows,) and v.size == v.site.n_states for v in joint.variables.values()):
        return False
    return all(f.is_looked_up and f.site.scale is None for f in joint.factors.values() if f.variables)


class BlockSweeper(Sweeper):
    """For networks of tables: every Dirichlet of every chain is drawn at once, and the gaps block by block."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        (system,) = problem.conjugacy.completed.systems
        assert isinstance(system, Proportions)
        self.system, self.n_entries = system, len(system.prior.simplex)
        self.factors = [factor for factor in problem.joint.factors.values() if factor.variables]

    @cached_property
    def _cells(self) -> tuple[Tensor, Tensor]:
        """For each cell of the tables, which entry it is, or one past the last; and its value if it is none."""
        known = {child.factor: child for child in self.system.children}
        children = [known.get(factor) or self.system.read(factor) for factor in self.factors]
        return torch.cat([c.entry.flatten() for c in children]), torch.cat([c.fixed.flatten() for c in children])

    @cached_property
    def blocks(self) -> Blocks:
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
                lookups.append(Lookup(name, strides | {name: 1}, start, codes[name] >= 0))
            else:
                seen = torch.ones(count, grid.n_cells) if grid.cell_weights is None else grid.cell_weights
                for start, is_seen in zip(grid.positions.long().T.numpy(), (seen > 0).T.numpy(), strict=True):
                    lookups.append(Lookup(None, strides, first + start, is_seen))
            first += grid.n_settings * span
        copies = np.ones(count, np.int64) if program.weights is None else program.weights.long().numpy()
        return Blocks(lookups, codes, sizes, copies, first)

    def cost(self, chains: int) -> float:
        return 2e-4 + chains * (1e-5 + 1.5e-7 * self.n_entries + 1e-9 * self.blocks.work)

    def _given_known_cells(self, chains: int) -> Dirichlets:
        """Every chain's Dirichlets side by side, after the counts of the factors that have no variables."""
        nothing = {factor.site.name: torch.zeros_like(factor.blank()) for factor in self.factors}
        known = self.system.prior.updated(self.system.statistics(nothing))
        widths = known.simplex.bincount().repeat(chains)
        return Dirichlets(known.concentration.repeat(chains), torch.repeat_interleave(widths))

    def run(self, starts: list[Values]) -> Iterator[Tensor]:
        chains, blocks, (entry, fixed) = len(starts), self.blocks, self._cells
        known, kernel = self._given_known_cells(chains), compiled(draw_counts)
        randoms = np.random.default_rng(int(torch.randint(2**62, ()))).spawn(chains)
        memory, counts = np.ones((chains, blocks.n_memory)), np.empty((chains, blocks.n_given))
        tables, table_counts = (torch.from_numpy(array)[:, : len(entry)] for array in (memory, counts))
        entries = torch.stack([self.system.pack(values) for values in starts])

        is_ruled_out = self._rules_out_known(starts[0])

        def draw(chain: int) -> bool:
            return kernel(blocks.tape, memory[chain], counts[chain], randoms[chain])

        with thread_pool() as pool:
            each = pool.map if blocks.work > _WORTH_THREADS else map
            while True:
                padded = torch.nn.functional.pad(entries, (0, 1))
                tables[:], counts[:] = padded[:, entry] + fixed, blocks.known_counts
                if not all(list(each(draw, range(chains)))) or is_ruled_out:
                    raise self.problem.joint.impossible(self.problem.program.at(self.unpack(entries[0])))
                drawn = padded.zero_().index_add_(1, entry, table_counts)[:, :-1]
                entries = known.updated(drawn.flatten()).sample(1).reshape(chains, -1)
                yield entries

    def _rules_out_known(self, values: Values) -> bool:
        """Whether a fixed zero falls on cells that are observed, which no block looks at."""
        (entry, fixed), joint, state = self._cells, self.problem.joint, self.problem.program.at(values)
        is_zero = ((entry == self.n_entries) & (fixed == 0)).numpy()
        others = [factor for factor in joint.factors.values() if factor.site.is_evidence and not factor.variables]
        return bool(self.blocks.known_counts[: len(entry)][is_zero].any()) or any(
            factor.table(state).isneginf().any() for factor in others
        )

    def unpack(self, draws: Tensor) -> Worlds:
        return self.system.unpack(draws)
