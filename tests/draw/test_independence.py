"""`independent` and `markov_blanket` against the joint table, written out by brute force."""

import itertools

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import PlateletError, diagram

ROWS = 2


def random_program(seed):
    """Binary sites with generic tables: two before a plate, three in it, and one after that reads row 0."""
    rng = np.random.default_rng(seed)
    names = "abxyzc"
    parents = {name: [p for p in names[:place] if rng.random() < 0.45] for place, name in enumerate(names)}
    tables = {name: rng.uniform(0.05, 0.95, [2] * len(parents[name])) for name in names}

    def model():
        values, rows = {}, pyro.plate("rows", ROWS)
        for name in names:
            index = tuple(
                values[p].long()[0] if name == "c" and p in "xyz" else values[p].long() for p in parents[name]
            )
            law = dist.Bernoulli(torch.tensor(tables[name])[index])
            if name in "xyz":
                with rows:
                    values[name] = pyro.sample(name, law)
            else:
                values[name] = pyro.sample(name, law)

    def member(name, row):
        return f"{name}[{row}]" if name in "xyz" else name

    cells = {member(name, row): (name, row if name in "xyz" else 0) for name in names for row in range(ROWS)}
    grid = dict(zip(cells, np.indices([2] * len(cells)), strict=True))
    joint = 1.0
    for node, (name, row) in cells.items():
        one = tables[name][tuple(grid[member(parent, row)] for parent in parents[name])]
        joint = joint * np.where(grid[node], one, 1 - one)
    return model, list(cells), joint


def are_independent(joint, nodes, a, b, given):
    def margin(*groups):
        kept = [node for node in nodes if any(name in (node, node[0]) for group in groups for name in group)]
        return joint.sum(tuple(axis for axis, node in enumerate(nodes) if node not in kept), keepdims=True)

    return np.abs(margin(a, b, given) * margin(given) / margin(a, given) / margin(b, given) - 1).max() < 1e-12


@pytest.mark.parametrize("seed", range(15))
def test_d_separation_agrees_with_the_joint_table(seed):
    model, nodes, joint = random_program(seed)
    result, rng = diagram(model, unroll=True), np.random.default_rng(seed)
    for names in (nodes, list("abxyzc")):
        for (a, b), _ in itertools.product(itertools.combinations(names, 2), range(4)):
            given = [name for name in names if name not in (a, b) and rng.random() < 0.3]
            answer = result.independent(a, b, given)
            assert answer == bool(are_independent(joint, nodes, [a], [b], given)), (a, b, given, answer)
            if not answer and names is nodes and "[" in a + b:
                assert (answer.path[0], answer.path[-1]) == (a, b)
                assert len(set(answer.path)) == len(answer.path)
                assert all(result.graph.to_undirected().has_edge(*step) for step in itertools.pairwise(answer.path))


@pytest.mark.parametrize("seed", range(5))
def test_the_markov_blanket_is_what_the_full_conditional_depends_on(seed):
    model, nodes, joint = random_program(seed)
    result = diagram(model)
    for node in nodes[2:-1]:
        others = [other for other in nodes if other != node]
        needed = [o for o in others if not are_independent(joint, nodes, [node], [o], set(others) - {o})]
        assert result.markov_blanket(node) == needed


def test_deterministic_sites_params_and_factors():
    def model():
        shift = pyro.param("shift", torch.zeros(()))
        a = pyro.sample("a", dist.Normal(shift, 1.0))
        b = pyro.deterministic("b", a**2)
        pyro.sample("c", dist.Normal(b, 1.0))
        pyro.sample("d", dist.Normal(b, 1.0))
        e, f = pyro.sample("e", dist.Normal(shift, 1.0)), pyro.sample("f", dist.Normal(0.0, 1.0))
        pyro.factor("tie", -((e - f) ** 2))

    result = diagram(model)
    assert not result.independent("c", "d")
    assert result.independent("c", "d", given="a")  # a settles b
    assert result.independent("a", "e")  # a param is not random
    assert result.independent("e", "f").path == ("e", "tie", "f")
    assert result.markov_blanket("a") == ["c", "d"]
    assert result.markov_blanket("e") == ["f"]


def test_a_branch_on_a_continuous_value_has_the_edges_of_both_paths_and_proves_no_independence():
    def model():
        c, a, b, _ = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "cabd")
        pyro.sample("y", dist.Normal(a if c > 3 else b, 1.0))

    drawn = diagram(model)
    assert set(drawn.graph.predecessors("y")) == {"a", "b", "c"}
    assert not drawn.independent("a", "y")
    with pytest.raises(PlateletError, match="could hide an edge"):
        drawn.independent("d", "y")
