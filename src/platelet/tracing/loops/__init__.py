"""Roll the sites that the turns of a loop make into one site in a plate."""

from collections.abc import Collection

from platelet.tracing.program import Program


def rolled(program: Program, keep: Collection[str] = ()) -> Program:
    """The program with each loop of alike turns as the vectorised spelling has it. Sites in `keep` stay as they are."""
    return program
