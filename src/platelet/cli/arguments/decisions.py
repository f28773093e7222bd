"""The options of the commands for decisions, and for networks over time."""

from typing import Any

from platelet.cli.arguments.common import DATA, Parser, add_columns, add_command, add_given, add_reading

_NETWORK = "a .bif, .xmlbif, .net, .xdsl, .dsc or .uai file"


def _add_evidence(parser: Parser, summary: str = "evidence: rain=yes, or level=low,medium for one of several") -> None:
    add_given(parser, summary)
    parser.add_argument("--encoding", metavar="NAME", help="the file's encoding, if it is detected wrongly")


def _add_steps(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help=f"{DATA}, with a row for each step")
    parser.add_argument("--sequence", metavar="COLUMN", help="the column that says which sequence each row is in")
    add_reading(parser)


def _decide(commands: Any) -> None:
    parser = add_command(commands, "decide", "decisions", "find an influence diagram's best policies")
    parser.add_argument("network", metavar="DIAGRAM", help="a .xdsl, .net or .xmlbif file with decisions and utilities")
    _add_evidence(parser, "evidence, or a decision that is taken already")
    parser.add_argument("--forget", action="store_true", help="a decision knows only its parents, as in Hugin")
    parser.add_argument("--information", action="store_true", help="add what it would be worth to know each node")
    parser.add_argument("--before", metavar="DECISION", help="the same, for a node learned just before this decision")
    parser.add_argument("--diagram", metavar="FILE", help="draw it, with each node's probabilities under the policies")


def _information(commands: Any) -> None:
    parser = add_command(commands, "information", "decisions", "rank a network's nodes by what they tell about one")
    parser.add_argument("network", metavar="NETWORK", help=_NETWORK)
    parser.add_argument("target", metavar="NODE", help="the node to learn about")
    _add_evidence(parser)


def _sensitivity(commands: Any) -> None:
    parser = add_command(commands, "sensitivity", "decisions", "rank a network's entries by how they move an answer")
    parser.add_argument("network", metavar="NETWORK", help=_NETWORK)
    parser.add_argument("target", metavar="NODE=STATE", help="whose probability is the answer")
    _add_evidence(parser)


def _dynamics(commands: Any) -> None:
    parser = add_command(commands, "dynamics", "dynamics", "learn a dynamic network from rows in order of time")
    _add_steps(parser)
    parser.add_argument("--one-sequence", action="store_true", help="the rows are one sequence, so no column names it")
    parser.add_argument("--graph", metavar="EDGES", help="as in 'rain[t-1]->rain->wet' (default: learned)")
    parser.add_argument("--max-parents", type=int, metavar="N", help="the most parents of one node, if it is learned")
    parser.add_argument("-o", "--output", metavar="FILE", help=f"write the two slices: {_NETWORK}")
    parser.add_argument("--diagram", metavar="FILE", help="draw the two slices")
    add_columns(parser)


def _track(commands: Any) -> None:
    parser = add_command(commands, "track", "dynamics", "filter, smooth or forecast with a dynamic network")
    parser.add_argument("network", metavar="NETWORK", help="a network file of two slices, as `dynamics` writes")
    _add_steps(parser)
    parser.add_argument("targets", metavar="NODE", nargs="*", help="the nodes to show (default: all)")
    parser.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="leave a column out")
    parser.add_argument("--smooth", action="store_true", help="use the later rows too")
    parser.add_argument("--forecast", type=int, metavar="STEPS", help="go on past the last row")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the answer: .csv, .tsv or .parquet")


COMMANDS = [_decide, _information, _sensitivity, _dynamics, _track]
