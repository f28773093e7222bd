"""Recognise rows whose unknown cells are discrete, and meet the parameters only by picking entries of tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from platelet.density.factor import Factor
from platelet.density.joint import Joint
from platelet.engines.conjugate import System
from platelet.engines.conjugate.proportions import Proportions, TableChild


@dataclass(frozen=True, eq=False)
class TableNetwork:
    joint: Joint
    system: Proportions  # all the continuous latents

    @staticmethod
    def of(joint: Joint, systems: Sequence[System]) -> "TableNetwork | None":
        system = systems[0] if len(systems) == 1 else None
        if not isinstance(system, Proportions) or len(system.latents) != len(joint.valued) or joint.chains:
            return None
        variables, by_row = joint.variables.values(), (joint.program.rows,)
        if not variables or not all(
            v.plates == v.site.plates == by_row and v.size == v.site.n_states for v in variables
        ):
            return None
        network = TableNetwork(joint, system)
        return network if all(factor.is_looked_up and factor.site.scale is None for factor in network.hidden) else None

    @property
    def hidden(self) -> list[Factor]:
        """The factors that hold unknown cells."""
        return [factor for factor in self.joint.factors.values() if factor.variables]

    def tables(self, factors: Sequence[Factor]) -> list[TableChild]:
        """Which entry each of their cells is. A table that holds no parameter is all fixed cells."""
        known = {child.factor: child for child in self.system.children}
        return [known.get(factor) or self.system.read(factor) for factor in factors]
