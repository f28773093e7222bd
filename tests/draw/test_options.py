"""What a user can change in a diagram, and what is folded unasked."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoNormal

from platelet import diagram, models
from platelet.cli import main
from platelet.errors import PlateletError
from tests.draw.test_diagram import drawn, edges, hmm, normal, plate_of_three
from tests.draw.test_layout import check_layout


def chain_of_three():
    normal("c", normal("b", normal("a")))


def test_labels_and_indices_reach_the_picture_and_the_formula():
    options = {"labels": {"theta": r"$\mathbf{w}$", "z": "$z^{(i)}$", "rows": "$N$"}, "indices": {"rows": "i"}}
    result = diagram(plate_of_three, unroll="both", **options)
    assert result.factorization("latex").endswith(r"P(z^{(i)} \mid x_{i}, \mathbf{w})")
    assert all(text in result.picture.tikz for text in (r"{$\mathbf{w}$}", "{$z^{(2)}$}", "{$N$}", "(theta) -- (z)"))
    assert "(3)" in diagram(plate_of_three).svg and "(3)" not in diagram(plate_of_three, sizes=False).svg
    assert "{$x$}" in diagram(plate_of_three, indices=False).picture.tikz


def test_a_member_has_its_sites_colour_unless_it_is_given_its_own():
    graph = diagram(plate_of_three, unroll=True, colors={"x": "red", "x[1]": "blue", ("x", "y"): "green"}).graph
    assert [graph.nodes[f"x[{row}]"]["color"] for row in range(3)] == ["red", "blue", "red"]
    assert graph.edges["x[2]", "y[2]"]["color"] == "green"


def test_pinned_nodes_are_where_they_were_put():
    pins = {"theta": (0.0, 0.0), "x": (2.0, 1.0), "z": (2.0, 0.0)}
    picture = diagram(plate_of_three, positions=pins).picture
    assert pins.items() <= picture.positions.items()
    check_layout(picture.panels[0][0])


def test_a_path_through_a_hidden_node_is_an_edge():
    result = diagram(chain_of_three, hide="b")
    assert set(result.graph.edges) == edges("a>c") and set(drawn(result.picture)) == {"a", "c"}
    assert result.factorization() == "P(a) P(b|a) P(c|b)"
    assert result.independent("a", "c", given="b")


def test_merged_sites_are_one_variable():
    result = diagram(plate_of_three, merge={"v": ["x", "y"]}, observed="y")
    assert result.factorization() == "P(θ) ∏ₙ P(vₙ) P(zₙ|vₙ,θ)"
    assert result.graph.nodes["v"]["partly_observed"]
    assert result.independent("v[0]", "z[1]") and not result.independent("v[0]", "z[0]")
    assert len(diagram(plate_of_three, merge={"v": ["x", "y"]}, unroll=True).graph) == 7


def coupled():
    a = b = torch.tensor(0.0)
    for t in pyro.markov(range(3)):
        a, b = normal(f"a_{t}", b), normal(f"b_{t}", a)
        normal(f"y_{t}", a + b)


def test_merged_chains_still_look_back():
    assert diagram(coupled, merge={"s": ["a", "b"]}).factorization() == "P(s₀) [∏ₜ₌₁ P(sₜ|sₜ₋₁)] ∏ₜ P(yₜ|sₜ)"


def test_parallel_chains_stack_by_time():
    nodes = drawn(diagram(coupled, unroll=True).picture)
    grid = np.array([[nodes[f"{name}[{t}]"].box.centre for t in range(3)] for name in "aby"])
    assert np.ptp(grid.real, axis=0) == pytest.approx(0, abs=0.01) and (np.diff(grid.real) > 0).all()
    assert np.ptp(grid.imag, axis=1) == pytest.approx(0, abs=0.01) and (np.diff(grid.imag, axis=0) > 0).all()


def test_numeric_arguments_are_dots_and_sizes_are_not():
    def model(y, alpha=2, sigma2=0.5, K=3, unused=1.0):
        w = pyro.sample("w", dist.Dirichlet(torch.full((K,), float(alpha))))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(w[0], sigma2**0.5), obs=y)

    result = diagram(model, hyperparameters=True)
    assert set(result.graph.edges) == edges("alpha>w w>y sigma2>y")
    assert result.factorization() == "P(w|α) ∏ₙ P(yₙ|w,σ²)"
    assert set(diagram(model, hyperparameters="alpha").graph) == {"alpha", "w", "y"}
    with pytest.raises(PlateletError, match="'K', but no distribution follows it"):
        diagram(model, hyperparameters=["K"])


DECODER, ENCODER = (torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 2)) for _ in range(2))


def autoencoder(x):
    pyro.module("decoder", DECODER)
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Normal(torch.zeros(2), 1.0).to_event(1))
        pyro.sample("pixels", dist.Normal(DECODER(z), 1.0).to_event(1), obs=x)


def encoding(images):
    pyro.module("encoder", ENCODER)
    with pyro.plate("rows", len(images)):
        pyro.sample("z", dist.Normal(ENCODER(images), 1.0).to_event(1))


def test_a_modules_weights_are_one_node_and_a_guide_is_dashed():
    data = {"x": np.ones((4, 2))}
    result = diagram(autoencoder, data, guide=encoding)
    assert set(result.graph.edges) == edges("z>pixels decoder>pixels pixels>z encoder>z")
    assert {(a, b) for a, b, dashed in result.graph.edges(data="dashed") if dashed} == edges("pixels>z encoder>z")
    assert result.factorization() == "∏ₙ P(zₙ) P(pixelsₙ|zₙ,decoder)"
    check_layout(result.picture.panels[0][0])
    assert len(diagram(autoencoder, data, merge=False).graph) == 6


def test_an_edge_of_both_model_and_guide_is_drawn_twice():
    layout, _ = diagram(chain_of_three, guide=lambda: normal("b", normal("a"))).picture.panels[0]
    assert sorted((edge.tail, edge.shaft.dashed) for edge in layout.edges) == [(0, False), (0, True), (1, False)]


TABLE = {"kind": ["p", "q"] * 10} | {name: np.arange(20) ** 0.5 + place for place, name in enumerate("abcd")}


def test_like_columns_fold_into_a_plate():
    model = models.naive_bayes(TABLE, "kind")
    result = diagram(model, TABLE)
    assert set(result.graph.edges) == edges("theta_kind>kind kind>x tau>mu tau>x mu>x")
    assert result.graph.nodes["x"]["sites"] == tuple("abcd") and result.graph.graph["plates"]["columns"].size == 4
    assert result.independent("a", "b", given="kind")
    assert len(diagram(model, TABLE, merge=False).graph) == 14
    assert diagram(model, TABLE, colors={"mu_b": "red"}).graph.nodes["x"]["sites"] == tuple("acd")
    assert not result.learning("b").graph.nodes["b[new]"]["observed"]


def test_the_columns_of_a_network_keep_their_names():
    table = {name: ["no", "yes"] * 3 for name in "abcde"}
    assert {*table} <= {*diagram(models.bayes_net(["ab", "bc", "bd", "be"], table), table).graph}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (plate_of_three, {"labels": {"thetta": "t"}}, "Did you mean 'theta'"),
        (plate_of_three, {"labels": {"theta": r"$\nonsense$"}}, "not mathematics"),
        (plate_of_three, {"labels": ["theta"]}, "takes a mapping"),
        (plate_of_three, {"colors": {("y", "x"): "red"}}, "drawn edges"),
        (plate_of_three, {"colors": {"x[0]": "red"}}, "not drawn"),
        (plate_of_three, {"shapes": {"x": "star"}}, "'diamond'"),
        (plate_of_three, {"direction": "sideways"}, "'right'"),
        (plate_of_three, {"positions": {"x": (0, 0)}, "unroll": True}, r"x\[0\]"),
        (plate_of_three, {"hide": "rows"}, "not drawn"),
        (plate_of_three, {"indices": {"row": "i"}}, "Did you mean 'rows'"),
        (plate_of_three, {"indices": {"rows": "ij"}}, "one letter"),
        (plate_of_three, {"merge": {"v": ["x", "theta"]}}, "different plates"),
        (plate_of_three, {"merge": {"z": ["x", "y"]}}, "another node"),
        (chain_of_three, {"merge": {"v": ["a", "c"]}}, "cycle"),
        (chain_of_three, {"guide": lambda: normal("d")}, "The guide samples 'd'"),
        (chain_of_three, {"guide": AutoNormal(chain_of_three)}, "automatic guide"),
        (hmm, {"hyperparameters": "x"}, "no numeric argument"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(model, options, message):
    with pytest.raises(PlateletError, match=message):
        diagram(model, **options)


def test_the_command_line_draws_what_python_does(tmp_path):
    flags = ["--label", r"theta=$\pi$", "--color", "theta->flip=red", "--index", "flips=i", "--shape", "theta=box"]
    flags += ["--position", "theta=-1,0", "--position", "flip=1,0", "--no-sizes", "--rows", "5"]
    assert main(["draw", "coin", *flags, "-o", str(tmp_path / "coin.svg")]) == 0
    options = {"labels": {"theta": r"$\pi$"}, "colors": {("theta", "flip"): "red"}, "indices": {"flips": "i"}}
    options |= {"shapes": {"theta": "box"}, "positions": {"theta": (-1, 0), "flip": (1, 0)}, "sizes": False}
    assert (tmp_path / "coin.svg").read_text(encoding="utf-8") == diagram(models.coin(), n=5, **options).svg


def test_tex_that_python_has_unescaped_is_refused():
    with pytest.raises(PlateletError, match="with the r"):
        diagram(lambda: pyro.sample("mu", dist.Normal(0.0, 1.0)), labels={"mu": "$\tau$"})
