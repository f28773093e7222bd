"""Arguments that a model both observes and computes with, as `y` is by `obs=y[1:]` beside `y[:-1]`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from platelet.draw.elements import MOST_ROWS, coordinates, count_rows, spelled_out
from platelet.ir.graph import Shape
from platelet.tracing import Program, Site
from platelet.tracing.outlets import outlet_of

MOST_NEEDS = 16 * MOST_ROWS


@dataclass(frozen=True)
class Outcome:
    """For each cell of an argument, the site that observes it, or -1, and which of that site's cells does."""

    sites: list[Site]
    owners: np.ndarray
    cells: np.ndarray

    @staticmethod
    def of(program: Program, argument: str, shape: Shape) -> "Outcome | None":
        """None unless each observed value tells one cell of the argument, and no two tell the same."""
        sites = [site for site in program.sites.values() if argument in site.fed_by]
        if not 0 < math.prod(shape) <= MOST_ROWS:
            return None
        owners, cells = np.full((2, math.prod(shape)), -1)
        for number, site in enumerate(sites):
            outlet = outlet_of(program, site) if site.observed is not None else None
            if outlet is None or outlet.source.op != "argument" or outlet.source.name != argument:
                return None
            own = np.flatnonzero(outlet.places.numpy() >= 0)
            places = outlet.places.numpy()[own]
            if (owners[places] >= 0).any() or len(np.unique(places)) < len(places):
                return None
            owners[places], cells[places] = number, own
        return Outcome(sites, owners.reshape(shape), cells.reshape(shape))

    def is_too_many(self, needs: np.ndarray, times: int = 1) -> bool:
        return count_rows(needs, self.owners.shape) * times > MOST_NEEDS

    def split(self, needs: np.ndarray) -> Iterator[tuple[Site | None, np.ndarray]]:
        """Needs of the argument's cells as needs of each site's. Those that no site observes stay as they are."""
        needs = spelled_out(needs, self.owners.shape)
        owners, cells = (array[tuple(needs[:, 1:].T)] for array in (self.owners, self.cells))
        for number in np.unique(owners).tolist():
            if number < 0:
                yield None, needs[owners < 0]
            else:
                site, own = self.sites[number], owners == number
                yield site, np.column_stack([needs[own, 0], coordinates(cells[own], site.shape)])
