"""From a Pyro function to its folded and unrolled graphs."""

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.ops.indexing import Vindex
from torch.utils._python_dispatch import TorchDispatchMode

from platelet import diagram
from platelet.errors import LimitError, PlateletError
from platelet.networks import Network


def normal(name, mean=0.0, obs=None):
    return pyro.sample(name, dist.Normal(mean, 1.0), obs=obs)


def edges(text):
    return {tuple(edge.split(">")) for edge in text.split()}


def ground(model, data=None, **options):
    return set(diagram(model, data, unroll=True, **options).graph.edges)


def plate_of_three():
    theta = normal("theta")
    with pyro.plate("rows", 3):
        x = normal("x")
        normal("y", x)
        normal("z", x + theta)


def groups(g, x, y):
    with pyro.plate("groups", int(g.max()) + 1):
        a = normal("a")
    slope = pyro.param("slope", torch.zeros(()))
    with pyro.plate("rows", len(y)):
        normal("y", a[g] + slope * x, obs=y)


def hmm(x):
    start = pyro.sample("pi", dist.Dirichlet(torch.ones(2)))
    table = pyro.sample("A", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
    z = None
    for t in pyro.markov(range(len(x))):
        z = pyro.sample(f"z_{t}", dist.Categorical(start if z is None else table[z]))
        normal(f"x_{t}", z.double(), obs=x[t])


def test_a6_a_plate_of_three():
    folded = diagram(plate_of_three)
    assert dict(folded.graph.nodes(data="plates")) == {"theta": ()} | dict.fromkeys("xyz", ("rows",))
    assert folded.factorization() == "P(θ) ∏ₙ P(xₙ) P(yₙ|xₙ) P(zₙ|xₙ,θ)"
    assert folded.factorization("latex") == (
        r"P(\theta) \, \prod_{n} P(x_{n}) \, P(y_{n} \mid x_{n}) \, P(z_{n} \mid x_{n}, \theta)"
    )
    graph = diagram(plate_of_three, unroll=True).graph
    assert (len(graph), len(graph.edges)) == (10, 9)
    assert set(graph.edges) == edges(" ".join(f"x[{i}]>y[{i}] x[{i}]>z[{i}] theta>z[{i}]" for i in range(3)))
    assert folded.independent("z[1]", "z[2]", given=["theta"])
    assert not folded.independent("z[1]", "z[2]", given=["x", "y"])
    assert repr(folded.independent("z[1]", "z[2]")) == "False: the path z[1] ← theta → z[2] is open"


def test_b16_an_edge_through_a_python_branch():
    def model():
        a = pyro.sample("a", dist.Bernoulli(0.5))
        pyro.sample("b", dist.Bernoulli(0.5))
        pyro.sample("c", dist.Bernoulli(0.9 if a else 0.1))

    assert set(diagram(model).graph.edges) == set(diagram(model, {"a": 1}).graph.edges) == edges("a>c")


def test_an_edge_through_a_python_number():
    def model():
        a = normal("a")
        with pyro.plate("rows", 2):
            normal("b", a.item())

    assert ground(model) == edges("a>b[0] a>b[1]")


def test_b17_a_deterministic_site():
    def model():
        normal("c", pyro.deterministic("b", 2 * normal("a")))

    result = diagram(model, distributions=True)
    assert set(result.graph.edges) == edges("a>b b>c")
    assert [data["kind"] for data in result.graph.nodes.values()] == ["random", "deterministic", "random"]
    assert [data["caption"] for data in result.graph.nodes.values()] == [
        "∼ Normal(0, 1)",
        "= 2·a",
        "∼ Normal(b, 1)",
    ]
    assert not any(dict(result.graph.nodes(data="observed")).values())
    assert result.factorization() == "P(a) P(c|b), where b = f(a)"


def test_an_index_in_the_data_picks_one_parent_for_each_row():
    data = {"g": [2, 0, 2, 1], "x": [0.1, 0.2, 0.3, 0.4], "y": [1.0, None, 2.0, 3.0]}
    graph = diagram(groups, data, unroll=True).graph
    for row, group in enumerate(data["g"]):
        assert set(graph.pred[f"y[{row}]"]) == {f"a[{group}]", "slope", f"g[{row}]", f"x[{row}]"}
    assert [graph.nodes[f"y[{row}]"]["observed"] for row in range(4)] == [True, False, True, True]
    assert diagram(groups, data).graph.nodes["y"]["partly_observed"]


def test_without_data_nothing_is_read_into_the_stand_ins():
    result = diagram(groups)
    nodes = result.graph.nodes
    assert {name: nodes[name]["kind"] for name in nodes} == {
        "a": "random", "slope": "param", "g": "input", "x": "input", "y": "random"
    }  # fmt: skip
    assert nodes["y"]["observed"] and not nodes["a"]["observed"] and nodes["x"]["plates"] == ("rows",)
    assert [plate.size for plate in result.graph.graph["plates"].values()] == [None, None]
    assert not any(result.independent(f"a[{group}]", "y[0]") for group in range(3))


def test_arguments_of_the_usual_kinds_need_no_data():
    def model(X, n_topics, y=None, batch_size=None):
        with pyro.plate("topics", n_topics), pyro.plate("fixed", 3):
            normal("unused")
        w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([X.shape[1]]).to_event(1))
        with pyro.plate("rows", len(X), subsample_size=batch_size):
            pyro.sample("y", dist.Bernoulli(logits=X @ w), obs=y)

    graph = diagram(model).graph
    assert set(graph.edges) == edges("w>y X>y") and graph.nodes["y"]["observed"]
    assert {name: plate.size for name, plate in graph.graph["plates"].items()} == {
        "topics": None, "fixed": 3, "rows": None
    }  # fmt: skip


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (lambda x: x.exp() * 2, lambda i: {i}),
        (lambda x: x.flip(0), lambda i: {3 - i}),
        (lambda x: x.roll(1), lambda i: {(i - 1) % 4}),
        (lambda x: x.cumsum(0), lambda i: set(range(i + 1))),
        (lambda x: x - x.mean(), lambda i: {0, 1, 2, 3}),
        (lambda x: torch.cat([torch.zeros(1), x[:-1]]), lambda i: {i - 1} - {-1}),
        (lambda x: x.gather(0, torch.tensor([1, 1, 3, 0])), lambda i: {[1, 1, 3, 0][i]}),
        (lambda x: torch.where(torch.arange(4) == 2, x, x[0]), lambda i: {2 if i == 2 else 0}),
        (lambda x: torch.stack([x, -x], -1).logsumexp(-1), lambda i: {i}),
        (lambda x: x.reshape(2, 2).T.flatten(), lambda i: {[0, 2, 1, 3][i]}),
        (lambda x: x.sort().values, lambda i: {0, 1, 2, 3}),
    ],
)
def test_edges_follow_elements_through_operations(link, expected):
    def model():
        rows = pyro.plate("rows", 4)
        with rows:
            x = normal("x")
        with rows:
            normal("y", link(x))

    assert ground(model) == {(f"x[{j}]", f"y[{i}]") for i in range(4) for j in expected(i)}
    is_paired = all(expected(i) == {i} for i in range(4))
    assert diagram(model).factorization().endswith("P(yₙ|xₙ)" if is_paired else "P(yₙ|x)")


@pytest.mark.parametrize(
    "pick",
    [
        lambda mu, w, z: mu[z] + Vindex(w)[..., z],
        lambda mu, w, z: mu.gather(0, z) + w[torch.arange(2), z],
    ],
)
def test_a_random_index_may_pick_any_member_but_stays_in_its_row(pick):
    def model():
        with pyro.plate("components", 2):
            mu = normal("mu")
        with pyro.plate("rows", 2):
            w = pyro.sample("w", dist.Dirichlet(torch.ones(2)))
            normal("x", pick(mu, w, pyro.sample("z", dist.Categorical(torch.ones(2)))))

    assert ground(model) == {(p, f"x[{i}]") for i in range(2) for p in ("mu[0]", "mu[1]", f"z[{i}]", f"w[{i}]")}


def test_crossed_plates():
    def model():
        students, items = pyro.plate("students", 2, dim=-2), pyro.plate("items", 2, dim=-1)
        with students:
            a = normal("a")
        with items:
            b = normal("b")
        with students, items:
            normal("y", a - b)

    cells = [(s, i) for s in range(2) for i in range(2)]
    assert ground(model) == {(p, f"y[{s},{i}]") for s, i in cells for p in (f"a[{s}]", f"b[{i}]")}
    assert diagram(model).factorization() == "[∏ᵢ P(bᵢ)] ∏ₛ P(aₛ) ∏ᵢ P(yₛᵢ|aₛ,bᵢ)"
    assert diagram(model).independent("y[0, :]", "y[1, :]", given="b")
    assert not diagram(model).independent("y[:, 0]", "y[:, 1]", given="b")


def test_a_chain_is_folded():
    result = diagram(hmm, {"x": np.arange(6.0)})
    assert set(result.graph.edges) == edges("pi>z A>z z>z z>x")
    assert result.graph.edges["z", "z"]["lags"] == (1,)
    assert result.factorization() == "P(π) P(A) P(z₀|π) [∏ₜ₌₁ P(zₜ|zₜ₋₁,A)] ∏ₜ P(xₜ|zₜ)"
    assert result.markov_blanket("z_3") == ["A", "z[2]", "z[4]", "x[3]"]
    assert result.independent("x[0]", "x[5]", given=["z[2]", "A"])
    assert not result.independent("x[0]", "x[5]", given=["z[2]"])


def test_a_chain_takes_in_its_first_step_and_its_own_data():
    def model(y):
        z = normal("z0")
        normal("y0", z, obs=y[0])
        for t in pyro.markov(range(1, len(y))):
            z = normal(f"z{t}", z)
            normal(f"y{t}", z + y[t - 1], obs=y[t])

    data = {"y": [0.5, 1.0, 2.0]}
    assert set(diagram(model, data).graph.edges) == edges("z>z z>y y>y")
    assert ground(model, data) == edges("z[0]>z[1] z[1]>z[2] y[0]>y[1] y[1]>y[2] z[0]>y[0] z[1]>y[1] z[2]>y[2]")


def test_sequential_plates_are_folded_even_when_ragged():
    def model():
        for d in pyro.plate("documents", 2):
            first, second = normal(f"x1_{d}"), normal(f"x2_{d}")
            with pyro.plate(f"words_{d}", d + 1):
                normal(f"w_{d}", first + second)

    graph = diagram(model).graph
    assert dict(graph.nodes(data="plates")) == {
        "x1": ("documents",), "x2": ("documents",), "w": ("documents", "words")
    }  # fmt: skip
    assert [plate.size for plate in graph.graph["plates"].values()] == [2, None]
    assert ground(model) == {(f"x{k}[{d}]", f"w[{d},{i}]") for k in (1, 2) for d, i in [(0, 0), (1, 0), (1, 1)]}


def test_sites_named_by_label_fold_only_if_they_share_a_stem():
    def model():
        for i in pyro.plate("people", 2):
            name = ["ann", "abe"][i]
            normal(name, normal(f"mu_{name}"))

    assert set(diagram(model).graph.edges) == edges("mu>ann mu>abe")


def test_chains_inside_a_sequential_plate_are_one_chain():
    def model():
        for s in pyro.plate("sequences", 2):
            z = 0.0
            for t in pyro.markov(range(3)):
                z = normal(f"z_{s}_{t}", z)

    assert diagram(model).graph.nodes["z"]["plates"] == ("sequences", "steps")
    assert ground(model) == {(f"z[{s},{t}]", f"z[{s},{t + 1}]") for s in range(2) for t in range(2)}


def test_hyperparameters_are_drawn_but_are_no_factors():
    def model():
        pyro.sample("theta", dist.Beta(2.0, 3.5))

    result = diagram(model, hyperparameters=True)
    (constant,) = result.graph.pred["theta"]
    assert result.graph.nodes[constant]["label"] == "a = 2, b = 3.5"
    assert result.factorization() == "P(θ)"


def drawn(picture):
    return {node.name: node for layout, _ in picture.panels for node in layout.nodes}


def test_a_large_plate_is_drawn_without_its_middle():
    rows = 30_000
    data = {"g": np.arange(rows) % 7 + 2, "x": np.ones(rows), "y": np.ones(rows)}
    result = diagram(groups, data, unroll=True)
    nodes = drawn(result.picture)
    row = sorted((name for name in nodes if name.startswith("y")), key=lambda name: nodes[name].box.centre.real)
    assert row == ["y[0]", "y[1]", "y[…]", "y[29999]"]
    assert result.graph.has_edge("a[…]", "y[0]")
    assert result.independent("a", "x")
    with pytest.raises(LimitError, match="fewer rows"):
        result.independent("y[0]", "y[1]")


def test_the_work_does_not_grow_with_the_rows():
    class Counting(TorchDispatchMode):
        calls = 0

        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **(kwargs or {}))

    def calls(rows):
        with Counting() as counting:
            data = {"g": np.arange(rows) % 3, "x": np.ones(rows), "y": np.ones(rows)}
            assert f"({rows:,})" in diagram(groups, data, unroll="both").svg
        return counting.calls

    assert calls(1_000_000) == calls(30_000)


def test_both_sides_of_the_equals_sign():
    picture = diagram(plate_of_three, unroll="both").picture
    assert [len(layout.nodes) for layout, _ in picture.panels] == [4, 10]
    assert ">=</text>" in picture.svg


def test_the_learning_picture():
    nodes = drawn(diagram(plate_of_three, observed=["x", "y", "z"]).learning("y"))
    shaded = {name for name, node in nodes.items() if node.attributes["observed"]}
    assert shaded == {"x", "y", "z", "x[new]", "z[new]"}
    assert {name for name, node in nodes.items() if node.attributes["plates"]} == {"x", "y", "z"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: diagram(plate_of_three, observed="thetta"), "Did you mean 'theta'"),
        (lambda: diagram(plate_of_three, unroll="yes"), "'both'"),
        (lambda: diagram(plate_of_three, n=0), "1 or more"),
        (lambda: diagram(lambda: plate_of_three), "no sites"),
        (lambda: diagram(lambda table: normal("a", table.age)), "a few rows"),
        (lambda: diagram(plate_of_three).independent("x[3]", "y"), r"x\[0\] to x\[2\]"),
        (lambda: diagram(plate_of_three).independent("theta[0]", "y"), "in no plate"),
        (lambda: diagram(plate_of_three).independent("z", "z"), "both sides"),
        (lambda: diagram(plate_of_three).markov_blanket("thetta"), "Did you mean 'theta'"),
        (lambda: diagram(plate_of_three).factorization("tex"), "no format 'tex'"),
        (lambda: diagram(plate_of_three).learning("theta"), "no site in a plate"),
        (lambda: diagram(hmm).learning(), "form a chain"),
    ],
)
def test_bad_requests_name_the_fix(call, message):
    with pytest.raises(PlateletError, match=message):
        call()


def test_a_long_memory_is_abbreviated():
    def model():
        past = []
        for t in pyro.markov(range(9), history=8):
            past.append(normal(f"z_{t}", sum(past, 0.0)))

    assert diagram(model).factorization() == "P(z₀) ∏ₜ₌₁ P(zₜ|zₜ₋₁,…,z₀)"
    assert len(ground(model)) == 9 * 8 // 2


def test_a_product_that_is_not_last_is_bracketed():
    def model():
        with pyro.plate("components", 2):
            mu = normal("mu")
        normal("x", mu.sum())

    assert diagram(model).factorization() == "[∏ₖ P(μₖ)] P(x|μ)"


def test_a_prior_scaled_to_the_data_makes_no_cycle():
    def model(y):
        mu = normal("mu", y.mean())
        for i in pyro.plate("rows", len(y)):
            normal(f"y_{i}", mu, obs=y[i])

    assert set(diagram(model, {"y": [1.0, 2.0]}).graph.edges) == edges("y′>mu mu>y")


def test_a_gap_in_a_loop_is_not_shaded():
    def walk(y):
        z = torch.tensor(0.0)
        for t in pyro.markov(range(len(y))):
            z = normal(f"z_{t}", z)
            pyro.sample(f"y_{t}", dist.Normal(z, 1.0), obs=y[t])

    rows = {"y": [1.0, None, 2.0]}
    nodes = diagram(walk, rows, unroll=True).graph.nodes
    assert [nodes[f"y[{t}]"]["observed"] for t in range(3)] == [True, False, True]
    assert diagram(walk, rows).graph.nodes["y"]["partly_observed"]


@pytest.mark.parametrize("n", [None, 4])
def test_a_network_is_drawn_as_running_it_would_draw_it(n):
    parents = {"c": ["b", "a"], "a": [], "b": ["a"]}
    tables = {node: np.full((2,) * (len(own) + 1), 0.5) for node, own in parents.items()}
    network = Network(dict.fromkeys(parents, ("no", "yes")), parents, tables)
    declared, run = diagram(network, n=n), diagram(lambda n: network(n), n=n)
    assert declared.svg == run.svg and nx.utils.graphs_equal(declared.graph, run.graph)
    assert declared.factorization() == run.factorization() and not declared.independent("a[0]", "c[0]", given="b")
