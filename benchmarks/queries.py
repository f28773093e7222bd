"""Queries on fixed-table networks, against pyAgrum: `python -m benchmarks.queries`.

pyAgrum keeps one engine for all the evidence sets, and its time is that of its fastest set-up among those
tried. Both sides start from labels, end with their own result objects, and have run once on other evidence.
Agreement is the largest difference between two probabilities; pyAgrum reads a file's numbers as float32.
"""

import gzip
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyagrum

from platelet.networks import Network, read_network

NETWORKS = Path(__file__).resolve().parents[2] / "shared" / "data" / "networks"
THREADS = sorted({1, pyagrum.getNumberOfLogicalProcessors()})

Evidence = list[dict[str, str]]


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The shortest time of some runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def line(work: str, peer: str, peer_time: float, our_time: float, target: int, difference: float) -> str:
    times = " | ".join(f"{1e3 * seconds:,.2f} ms" for seconds in (peer_time, our_time))
    return f"| {work} | pyAgrum{peer} | {times} | {peer_time / our_time:.1f}x | {target}x | {difference:.0e} |"


def engines(peer: Any, kinds: list[Any]) -> Iterator[tuple[str, Any]]:
    for kind in kinds:
        for threads in THREADS:
            engine = kind(peer)
            engine.setNumberOfThreads(threads)
            yield f" {kind.__name__}, {threads} thread{'s' * (threads > 1)}", engine


def evidence_sets(network: Network, count: int, size: int) -> Evidence:
    """Each set observes other nodes, in states drawn from the network."""
    random = np.random.default_rng(0)
    rows = network.sample(count).to_dict("records")
    return [{node: row[node] for node in random.choice(list(row), size, replace=False).tolist()} for row in rows]


def all_marginals(name: str, count: int) -> str:
    network, peer = read_network(NETWORKS / f"{name}.bif"), pyagrum.loadBN(str(NETWORKS / f"{name}.bif"))
    nodes = list(network.states)
    size = max(5, len(nodes) // 10)
    sets = evidence_sets(network, 2 * count, size)
    warm_up, sets = sets[:count], sets[count:]

    def ours(sets: Evidence) -> list[dict[str, pd.Series]]:
        return [network.marginals(given) for given in sets]

    def theirs(engine: Any, sets: Evidence) -> list[dict[str, Any]]:
        results = []
        for given in sets:
            engine.setEvidence(given)
            engine.makeInference()
            results.append({node: engine.posterior(node) for node in nodes})
        return results

    ours(warm_up)
    our_time, answers = timed(partial(ours, sets), 3)
    runs = []
    for label, engine in engines(peer, [pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference]):
        theirs(engine, warm_up[:1])
        runs.append((*timed(partial(theirs, engine, sets), 3), label))
    peer_time, expected, label = min(runs, key=lambda run: run[0])
    pairs = zip(answers, expected, strict=True)
    difference = max(abs(a[node].to_numpy() - b[node].toarray()).max() for a, b in pairs for node in nodes)
    work = f"all marginals, {name}, {size} nodes observed"
    return line(work, label, peer_time / count, our_time / count, 2, difference)


def one_target(name: str, target: str, gaps: float) -> str:
    """The evidence is every leaf, as in diagnosis from findings. Each side plans within its time."""
    network, peer = read_network(NETWORKS / f"{name}.bif"), pyagrum.loadBN(str(NETWORKS / f"{name}.bif"))
    leaves = [node for node, children in network.graph.out_degree if not children and node != target]
    rows = network.sample(10_000)[leaves].astype(str)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < gaps)
    sets = [{n: s for n, s in row.items() if isinstance(s, str)} for row in rows.to_dict("records")]

    def theirs(engine: Any, sets: Evidence) -> np.ndarray:
        engine.setTargets({target})
        # Without gaps the observed nodes stay the same, and updating them keeps the junction tree.
        observe = engine.setEvidence if gaps else engine.updateEvidence
        results = []
        for given in sets:
            observe(given)
            results.append(engine.posterior(target).toarray())
        return np.array(results)

    kinds = [pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference, pyagrum.VariableElimination]
    label, engine = min(engines(peer, kinds), key=lambda pair: timed(partial(theirs, pair[1], sets[:100]), 2)[0])
    peer_time, expected = timed(partial(theirs, engine, sets))
    network.query(leaves[0], rows[leaves[1:]])
    our_time, answers = timed(partial(network.query, target, rows))
    work = f"one target, 10,000 rows, {name}, {len(leaves)} leaves, {gaps:.0%} missing"
    return line(work, label, peer_time, our_time, 20, abs(answers.to_numpy() - expected).max())


def reading(name: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{name}.bif"
        path.write_bytes(gzip.decompress((NETWORKS / f"{name}.bif.gz").read_bytes()))
        peer_time, peer = timed(partial(pyagrum.loadBN, str(path)), 5)
        our_time, network = timed(partial(read_network, path), 5)
    difference = 0.0
    for node, table in network.tables.items():
        axes = list(reversed(peer.cpt(node).names))
        order = [axes.index(member) for member in (*network.parents[node], node)]
        difference = max(difference, abs(table - peer.cpt(node).toarray().transpose(order)).max())
    return line(f"read {name}.bif", "", peer_time, our_time, 1, difference)


def main() -> None:
    if not NETWORKS.is_dir():
        sys.exit(f"The reference networks are not at {NETWORKS}.")
    print("| work | peer | peer time | our time | ratio | target | agreement |")
    print("|---|---|---|---|---|---|---|")
    for name, count in [("alarm", 100), ("hepar2", 30), ("andes", 10), ("pigs", 8)]:
        print(all_marginals(name, count), flush=True)
    for name, target, gaps in [
        ("alarm", "LVFAILURE", 0),
        ("alarm", "LVFAILURE", 0.2),
        ("hepar2", "Cirrhosis", 0),
    ]:
        print(one_target(name, target, gaps), flush=True)
    print(reading("link"))


if __name__ == "__main__":
    main()
