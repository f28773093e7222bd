"""Run a model under Pyro's handlers, and record its sites, its plates and the operations between them."""

from platelet.tracing.binding import Binding
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.reader import read_bound, read_program
from platelet.tracing.site import Loop, Observations, Plate, Site
from platelet.tracing.state import State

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
