"""`platelet query` and `platelet sample`."""

import argparse
import math
import shlex
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from platelet.cli.output import CommandOutput, Records
from platelet.cli.values import pairs, stated_evidence
from platelet.data import write_table
from platelet.errors import PlateletError
from platelet.networks import Network, NormalMixture, read_network
from platelet.networks.normal_mixture import in_digits
from platelet.report.tables import fixed, significant
from platelet.report.wording import counted


def run_query(arguments: argparse.Namespace, output: CommandOutput) -> None:
    network = _network(arguments)
    for target in arguments.targets:
        if target not in network.parents and target.partition("=")[0] in network.parents:
            raise PlateletError(f"{target!r} is no node. For evidence, write --given {shlex.quote(target)}.")
    stated, do = pairs(arguments.given, "--given"), pairs(arguments.do, "--do")
    given = {node: stated_evidence(network.states, node, text) for node, text in stated.items()}
    conditions = [*(f"{n}={text}" for n, text in stated.items()), *(f"do({n}={text})" for n, text in do.items())]
    condition = f" | {', '.join(conditions)}" if conditions else ""
    output.say(given=stated, do=do, exact=True)
    if arguments.most_probable:
        table = _most_probable(arguments, network, given, do, output)
        output.table(table, fixed)
    else:
        table = _probabilities(arguments, network, given, do, condition, output)
    if given and arguments.samples is None:
        log_evidence = network.do(do).log_prob(given)
        measure = "probability" if network.states.keys() >= given.keys() else "density"
        output.say(
            f"The evidence has {measure} {np.exp(log_evidence):.4g} (log {log_evidence:.4f}).",
            log_evidence=log_evidence,
        )
    if arguments.output:
        output.save("output", "the answer", arguments.output, partial(write_table, table))
    if arguments.diagram:
        output.save("diagram", "the diagram", arguments.diagram, network.draw(given, do).save)


def run_sample(arguments: argparse.Namespace, output: CommandOutput) -> None:
    network = _network(arguments)
    rows = network.do(pairs(arguments.do, "--do")).sample(arguments.rows, arguments.seed)
    if arguments.output:
        output.save("output", counted(len(rows), "row"), arguments.output, partial(write_table, rows))
    else:
        output.say(rows=Records(rows))
        output.table(rows, significant)


def _network(arguments: argparse.Namespace) -> Network:
    if arguments.network.lower().endswith((".csv", ".tsv", ".parquet", ".xlsx")):
        raise PlateletError(
            f"{arguments.network!r} is a table, not a network. Learn one from it with `platelet learn DATA -o net.bif`."
        )
    network = read_network(arguments.network, encoding=arguments.encoding, order=arguments.order)
    return network.assume_identified() if arguments.assume_identified else network


def _most_probable(
    arguments: argparse.Namespace, network: Network, given: Any, do: Any, output: CommandOutput
) -> pd.DataFrame:
    if arguments.targets or arguments.samples is not None:
        raise PlateletError("--most-probable is exact and covers every node, so it takes no NODE and no --samples.")
    states = network.most_probable(given, do)
    probability = math.exp(network.do(do).log_prob(states) - network.do(do).log_prob(given))
    output.say(
        f"The most probable explanation, with probability {probability:.4g} given the evidence",
        most_probable=states,
        probability=probability,
    )
    return pd.DataFrame({"state": states}).rename_axis("node")


def _probabilities(
    arguments: argparse.Namespace, network: Network, given: Any, do: Any, condition: str, output: CommandOutput
) -> pd.DataFrame:
    sampling, targets = {"samples": arguments.samples, "seed": arguments.seed}, arguments.targets
    if not targets:
        marginals = network.marginals(given, do, **sampling)
    elif isinstance(joint := network.query(targets, given, do, **sampling), NormalMixture):
        marginals = {node: joint[node] for node in targets}
        output.say(targets=targets, covariance=joint.covariance)
    else:
        table = joint.rename("probability").reset_index(allow_duplicates=True)
        cases = [{"states": states, "probability": p} for *states, p in table.itertuples(index=False, name=None)]
        output.say(_heading(targets, condition, [joint], output), targets=targets, probabilities=cases)
        output.table(table := table.iloc[:, 1:].set_axis(pd.Index(table.iloc[:, 0])), fixed)
        return table
    output.say(_heading(targets, condition, list(marginals.values()), output))
    summaries = {node: own.summary().iloc[0] for node, own in marginals.items() if isinstance(own, NormalMixture)}
    output.say(marginals=marginals | summaries)
    rows = [(node, *cell) for node, own in marginals.items() if node not in summaries for cell in own.items()]
    tables = []
    if rows:
        tables.append(pd.DataFrame(rows, columns=["node", "state", "probability"]).set_index("node"))
        output.table(tables[-1], fixed)
    if summaries:
        tables.append(pd.DataFrame(summaries).T.rename_axis("node"))
        output.table(in_digits(tables[-1], significant), str, to_right=True)
    return pd.concat(tables)


def _heading(targets: list[str], condition: str, answers: list[Any], output: CommandOutput) -> str:
    heading = f"P({', '.join(targets) or 'each node'}{condition})"
    if not (errors := [max(answer.attrs["standard_error"]) for answer in answers if not answer.attrs["exact"]]):
        return f"{heading}, exact"
    output.say(exact=False, error=max(errors))
    return f"{heading}, estimated by sampling, with standard errors up to {max(errors):.2g}"
