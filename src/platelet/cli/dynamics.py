"""`platelet dynamics` and `platelet track`."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any, cast

import pandas as pd

from platelet.cli.output import CommandOutput, Records
from platelet.cli.reading import read_rows
from platelet.data import write_table
from platelet.data.writing import check_table_name
from platelet.errors import PlateletError, require_known
from platelet.networks.dynamic import DynamicNetwork, read_dynamic_network
from platelet.report.tables import fixed

_SHOWN_ROWS = 20


def run_dynamics(arguments: argparse.Namespace, output: CommandOutput) -> None:
    import networkx as nx

    from platelet import fit, models
    from platelet.cli.models import column_arguments
    from platelet.cli.values import edges, paths
    from platelet.structure.dynamic import learn_dynamic_structure

    table = read_rows(arguments.data, arguments, output)
    columns = column_arguments(arguments) | {"sequence": arguments.sequence}
    if not isinstance(columns.get("hidden", {}), dict):
        raise PlateletError("--hidden takes NODE=STATES, as in regime=2.")
    if arguments.sequence and arguments.one_sequence:
        raise PlateletError("Pass --sequence or --one-sequence, not both.")
    if arguments.graph is None:
        unsaid: dict[str, Any] = {} if arguments.sequence or arguments.one_sequence else {"sequence": ...}
        graph = learn_dynamic_structure(
            table, seed=arguments.seed, max_parents=arguments.max_parents, **columns | unsaid
        )
    elif arguments.max_parents is not None:
        raise PlateletError("--max-parents is for a graph that is learned. Leave out that or --graph.")
    else:
        graph = nx.DiGraph(edges([arguments.graph], "--graph"))
        graph.add_nodes_from(node for path in paths(arguments.graph, "--graph") for node in path)
    posterior = fit(models.dynamic_bayes_net(graph, table, **columns), table, estimate="map", seed=arguments.seed)
    network = cast(DynamicNetwork, posterior.network())
    parents = {node: network.transition.parents[node] for node in network.states}
    output.say(
        f"A dynamic network with MAP tables, and a log-likelihood of {posterior.log_likelihood:,.2f}",
        parents=parents,
        log_likelihood=posterior.log_likelihood,
    )
    output.table(pd.DataFrame({"parents": {n: ", ".join(own) for n, own in parents.items()}}).rename_axis("node"), str)
    output.note(*posterior.notes)
    if arguments.output:
        output.save("output", "the network", arguments.output, network.save)
    if arguments.diagram:
        output.save("diagram", "the diagram", arguments.diagram, network.draw().save)


def run_track(arguments: argparse.Namespace, output: CommandOutput) -> None:
    if arguments.smooth and arguments.forecast is not None:
        raise PlateletError("Ask for --smooth or for --forecast, not both.")
    if arguments.output:
        check_table_name(arguments.output)
    network, table = read_dynamic_network(arguments.network), read_rows(arguments.data, arguments, output)
    for node in arguments.targets:
        require_known("node", node, network.states)
    for name in arguments.ignore:
        require_known("column", name, table.columns)
    table = replace(table, columns={name: own for name, own in table.columns.items() if name not in arguments.ignore})
    if arguments.forecast is not None:
        probs, heading = network.forecast(table, arguments.forecast, arguments.sequence), "after the last row"
    else:
        probs = (network.smooth if arguments.smooth else network.filter)(table, arguments.sequence)
        probs.index = pd.RangeIndex(1, len(probs) + 1, name="row")
        heading = "at each row, given its whole sequence" if arguments.smooth else "at each row, given those up to it"
    probs = probs[list(dict.fromkeys(arguments.targets or network.states))]
    answer = probs.set_axis([f"P({node}={state})" for node, state in probs.columns], axis=1).reset_index()
    if arguments.forecast is not None and (key := arguments.sequence and table.find(arguments.sequence)):
        spelled = dict(zip(key.codes(key.every_label()).tolist(), key.as_given(), strict=True))
        answer.isetitem(0, [spelled[code] for code in sorted(spelled) for _ in range(arguments.forecast)])
    output.say(f"Probabilities {heading}", probabilities=Records(answer))
    output.table(answer.set_index(answer.columns[0]), fixed, _SHOWN_ROWS)
    if arguments.output:
        output.save("output", "the answer", arguments.output, partial(write_table, answer))
