"""Run a model under Pyro's handlers, and record its sites, its plates and the operations between them."""

from platelet.program.binding import Binding
from platelet.program.isolation import isolated
from platelet.program.program import Program
from platelet.program.reader import read_bound, read_program
from platelet.program.site import Loop, Observations, Plate, Site
from platelet.program.state import State

__all__ = [
    "Binding",
    "Loop",
    "Observations",
    "Plate",
    "Program",
    "Site",
    "State",
    "isolated",
    "read_bound",
    "read_program",
]
