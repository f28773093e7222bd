"""What each tab says, read back from its HTML and checked against the mathematics."""

import html
import itertools
import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from platelet import PlateletError, explore, models, simulate
from platelet.cli import main
from platelet.distributions import MarkovChain
from platelet.explorer.controls import Choice, Slider, combinations, within_budget
from platelet.explorer.page import reply
from platelet.explorer.views.paths import open_edges
from platelet.networks import Network
from platelet.structure import score_structure
from tests.explorer.cases import FLIPS, POINTS, lawn, line, slope_of


def tab(explorer, title="ML, MAP and Bayes"):
    return next(view for view in explorer.views if view.title == title)


def table(view, settings):
    rows = re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', "".join(view.answer(settings)["parts"]))
    numbers = {name: re.findall("<td>([^<]+)</td>", cells) for name, cells in rows}
    return {
        html.unescape(name): [float(c.replace("undefined", "nan")) for c in cells] for name, cells in numbers.items()
    }


def close(expected):
    return pytest.approx(expected, rel=6e-4, nan_ok=True)  # four digits are shown


def test_the_three_estimates_follow_the_prior_and_the_rows():
    view = tab(explore(models.coin(), FLIPS, "flip"))
    assert [control.key for control in view.controls] == ["rows seen", "theta.concentration1", "theta.concentration0"]
    found = table(view, {"rows seen": "12", "theta.concentration0": "7"})
    assert found["P(next flip = heads)"] == close([9 / 12, 10 / 19, 11 / 21])
    assert found["θ"] == close([9 / 12, 10 / 19, 11 / 21, stats.beta.std(11, 10)])
    assert table(view, {"rows seen": "0"})["P(next flip = heads)"] == close([np.nan, 0.5, 0.5])


def test_arguments_priors_and_edits_of_a_regression():
    view, (x, y) = tab(explore(line, POINTS)), POINTS.values()
    edits = json.dumps([{"remove": 2}, {"add": {"x": 9, "y": 9}}, {"add": {"x": 0.5, "y": 4}}, {"remove": 5}])
    settings = {"noise": "3", "slope.loc": "-1", "slope.scale": "0.5", "rows seen": "3", "edits": edits}
    x, y = np.append(x[[0, 2]], 0.5), np.append(y[[0, 2]], 4)
    assert table(view, settings)["slope"][:3] == close([x @ y / (x @ x), *[slope_of(x, y, 3, -1, 0.5)] * 2])


def test_ml_stands_while_a_prior_moves_and_follows_all_else():
    view, (x, y) = tab(explore(line, POINTS)), POINTS.values()
    removed = {"slope.loc": "3", "edits": json.dumps([{"remove": 1}])}
    steps = [({}, slice(None), 0), ({"slope.loc": "3"}, slice(None), 3), (removed, slice(1, None), 3)]
    for settings, kept, loc in [*steps, ({"rows seen": "2"}, slice(2), 0)]:
        own, seen = x[kept], y[kept]
        found = table(view, settings | {"noise": "1", "slope.scale": "1"})["slope"]
        assert found[:2] == close([own @ seen / (own @ own), slope_of(own, seen, 1, loc, 1)])


def test_ml_follows_the_priors_of_random_effects_and_the_bounds_of_a_parameter():
    def groups(y):
        mu = pyro.sample("mu", dist.Normal(0.0, 10.0))
        top = pyro.sample("top", dist.Uniform(1.0, 5.0))
        with pyro.plate("groups", 2):
            effect = pyro.sample("effect", dist.Normal(mu, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(effect[torch.arange(len(y)) % 2], top), obs=y)

    experiment = tab(explore(groups, {"y": [0.1, 2.0, 0.7, 3.5]})).experiment
    settings = {slider.key: "2" for slider in experiment.sliders}
    assert settings.keys() - experiment.seen_by_ml(settings).keys() == {"mu.loc", "mu.scale"}
    assert {"effect.scale", "top.high"} <= settings.keys()


def test_a_click_is_rounded_and_a_typed_count_is_not():
    def counts(y):
        rate = pyro.sample("rate", dist.Gamma(1.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Poisson(rate), obs=y)

    view = tab(explore(counts, {"y": [1, 2]}))
    assert table(view, {"edits": '[{"click": {"y": 5.7}}]'})["rate"][0] == close(3)
    for typed, message in ((2.5, "y takes a whole number, not 2.5"), (-1, "outside the support")):
        found = reply(view, {"edits": json.dumps([{"add": {"y": typed}}])})
        assert found["key"] == "edits" and message in found["error"]


def level_of(name, observed):
    def model(y):
        level = pyro.sample("level", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample(name, dist.Normal(level, 1.0), obs=observed(y))

    return model


@pytest.mark.parametrize("name", ["obs", "y"])
@pytest.mark.parametrize("observed", [torch.log, lambda y: (y - 1) / 2])
def test_an_added_value_is_that_of_the_site(name, observed):
    view, seen = tab(explore(level_of(name, observed), {"y": [2, 5]})), observed(torch.tensor([2.0, 5.0])).tolist()
    assert table(view, {"edits": json.dumps([{"add": {name: -0.7}}])})["level"][0] == close(np.mean([*seen, -0.7]))


@pytest.mark.parametrize("observed", [torch.sqrt, torch.abs])
def test_a_value_that_no_data_gives_is_refused_in_place(observed):
    found = reply(tab(explore(level_of("obs", observed), {"y": [2.0, 5.0]})), {"edits": '[{"add": {"obs": -2}}]'})
    assert found["key"] == "edits" and "obs" in found["error"]


def test_a_face_that_is_counted_from_one_can_be_added():
    def die(face):
        sides = pyro.sample("sides", dist.Dirichlet(torch.ones(3)))
        with pyro.plate("rows", len(face)):
            pyro.sample("face", dist.Categorical(sides), obs=face - 1)

    found = table(tab(explore(die, {"face": [1, 3]})), {"edits": json.dumps([{"add": {"face": 0}}] * 2)})
    assert [found[f"P(next face = {code})"][0] for code in range(3)] == close([3 / 4, 0, 1 / 4])


def test_rows_can_be_added_to_no_data():
    edits = json.dumps([{"add": {"flip": 1}}] * 3)
    assert table(tab(explore(models.coin())), {"edits": edits})["θ"][:3] == close([1, 4 / 5, 5 / 7])


def test_a_prior_that_follows_an_argument_has_one_slider():
    view = tab(explore(models.coin, FLIPS, build={"b": 3}))
    assert [control.key for control in view.controls] == ["rows seen", "a", "b"]
    assert table(view, {"a": "0.5"})["θ"][2] == close(9.5 / 23.5)


def test_a_slider_for_each_hypothesis():
    found = table(tab(explore(models.candy(), {"flavor": ["lime"]})), {"bag.probs[h5]": "0.6"})
    joint = np.array([0.1, 0.2, 0.4, 0.2, 0.6]) * [0, 0.25, 0.5, 0.75, 1]
    assert [found[f"P(bag = h{k})"][2] for k in range(1, 6)] == close(joint / joint.sum())


def test_priors_in_plates_loops_and_those_made_from_the_data():
    def model(group, y):
        with pyro.plate("groups", 2):
            level = pyro.sample("level", dist.Normal(y.mean(), 1.0), infer={"role": "parameter"})
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(level[group], 1.0), obs=y)
        for k in pyro.plate("coins", 4):
            share = pyro.sample(f"p_{k}", dist.Beta(1.0, 1.0), infer={"role": "parameter"})
            pyro.sample(f"toss_{k}", dist.Bernoulli(share), obs=torch.ones(()))

    view = tab(explore(model, {"group": ["a", "a", "b"], "y": [1.0, 2.0, 6.0]}, "obs"))
    keys = [control.key for control in view.controls if control.key.endswith("concentration0")]
    found = table(view, {"level.loc": "1", "level.scale": "2"} | dict.fromkeys(keys, "3"))
    assert [found[f"level[{group}]"][2] for group in "ab"] == close([(3 + 4 / 4) / 2.25, (6 + 4 / 4) / 1.25])
    assert [numbers[2] for name, numbers in found.items() if name.startswith("p")] == close([2 / 5] * 4)


def test_the_next_row_of_a_sequence_goes_on_from_the_last():
    def weather(n):
        moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
        pyro.sample("sky", MarkovChain(torch.tensor([0.5, 0.5]), moves, n))

    found = table(tab(explore(weather, {"sky": [0, 0, 1, 1, 1, 1, 0]})), {"rows seen": "6"})
    assert found["P(next sky = 1)"] == close([1, 1, 4 / 5])


def test_weighted_rows():
    view = tab(explore(models.coin(), pd.DataFrame({"flip": [1, 0, 1], "count": [5, 2, 9]}), weights="count"))
    assert table(view, {"rows seen": "2"})["θ"][2] == close(7 / 11)


@pytest.mark.parametrize(
    ("settings", "key", "message"),
    [
        ({"slope.scale": "-1"}, "slope.scale", "must be positive"),
        ({"slope.scale": "0"}, None, "scale"),
        ({"noise": "-1"}, None, "scale"),
        ({"noise": "nan"}, "noise", "Type a number"),
        ({"rows seen": "5"}, "rows seen", "from 0 to 4"),
        ({"edits": '[{"remove": 5}]'}, "edits", "from 1 to 4"),
        ({"edits": '[{"add": {"x": null}}]'}, "edits", "needs a number for x"),
        ({"edits": "{"}, "edits", "cannot be read"),
    ],
)
def test_an_invalid_setting_has_a_message(settings, key, message):
    found = reply(tab(explore(line, POINTS)), settings)
    assert found["key"] == key and message in found["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sliders": {"nose": [1]}}, "Did you mean 'noise'"),
        ({"sliders": {"noise": 3}}, "list of numbers"),
        ({"given": {"z": 1}}, "cannot set 'z'"),
        ({"target": "z"}, "'z'"),
        ({"estimate": "ml"}, "all three"),
        ({"drwas": 1}, "Did you mean 'draws'"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(PlateletError, match=message):
        explore(line, POINTS, **options)


def test_open_paths_agree_with_networkx():
    graph = nx.DiGraph(["ab", "ac", "bd", "cd", "de", "fc"])
    for given in itertools.chain.from_iterable(itertools.combinations("acde", size) for size in range(4)):
        above = set(given).union(*(nx.ancestors(graph, node) for node in given))
        expected = set()
        for path in nx.all_simple_paths(graph.to_undirected(), "b", "f"):
            chain = nx.DiGraph(edge for edge in graph.edges if any({*edge} == {*p} for p in itertools.pairwise(path)))
            colliders = {node for node in chain if chain.in_degree(node) == 2}
            if nx.is_d_separator(chain, "b", "f", ({*given} & {*chain}) | (colliders & above)) is False:
                expected |= set(chain.edges)
        assert open_edges(graph, "b", ["f"], given) == expected
        assert bool(expected) != nx.is_d_separator(graph, "b", "f", set(given))


def test_a_network_is_explored_as_its_own_graph():
    states = {"a": ["no", "yes"], "b": ["no", "yes"]}
    explorer = explore(Network(states, {"b": ["a"]}, {"a": [0.75, 0.25], "b": [[0.9, 0.1], [0.1, 0.9]]}))
    assert tab(explorer, "Evidence").answer({"given b": "2"})["nodes"]["a"]["label"] == "a: no 25.0%, yes 75.0%"
    assert tab(explorer, "Independence").answer({})["edges"] == [("a", "b")]


def test_em_shows_the_textbook_step():
    def mixture(y):
        with pyro.plate("kinds", 2):
            centre = pyro.sample("centre", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y)):
            kind = pyro.sample("kind", dist.Categorical(torch.tensor([0.5, 0.5])))
            pyro.sample("obs", dist.Normal(centre[kind], 1.0), obs=y)

    y, centres = np.array([-2.0, -1.5, 0.2, 1.0, 2.5, 3.0]), np.array([0.0, 0.5])
    view = tab(explore(mixture, {"y": y}, init={"centre": centres}), "EM")
    for step in range(5):
        assert [numbers[0] for numbers in table(view, {"step": str(step)}).values()] == close(centres)
        shares = stats.norm.pdf(y[:, None], centres)
        shares /= shares.sum(1, keepdims=True)
        centres = y @ shares / shares.sum(0)


def test_a_hill_climb_shows_each_move_with_its_score():
    rows = simulate(lawn, n=200)
    view = tab(explore(models.naive_bayes(rows, "wet"), rows), "Hill climb")
    heading, picture, _ = view.answer({"move": "2"})["parts"]
    edges = re.findall(r'data-tail="(\w+)" data-head="(\w+)"', picture)
    assert (
        len(edges) == 2 and f"{score_structure(edges, rows, types=dict.fromkeys(rows, 'categorical')):.2f}" in heading
    )


def test_a_grid_keeps_the_start_and_the_stops_that_were_named():
    named = Slider("a", "a", 2, [1, 2, 3, 4], is_chosen=True)
    controls = within_budget([Slider("b", "b", 7, range(50)), Choice("c", "c", "xy"), named], 40)
    grid = list(combinations(controls))
    assert {} in grid and len(grid) == 40 and controls[-1].values == named.values


def test_the_command_exports_a_page(tmp_path, capsys):
    pd.DataFrame(FLIPS).to_csv(data := tmp_path / "flips.csv", index=False)
    words = ["explore", "coin", str(data), "--slider", "a=1,5", "--most", "3", "--export"]
    assert main([*words, str(tmp_path / "coin.html")]) == 0
    assert not re.search(r"""(src|href)=["'](?!data:)""", (tmp_path / "coin.html").read_text("utf-8"))
    assert main([*words, str(data)]) == 1 and "also uses that file" in capsys.readouterr().err


def test_a_model_with_a_trend_predicts_the_next_row():
    def trend(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(slope * x + torch.arange(len(x)), 1.0), obs=y)

    view = tab(explore(trend, {"x": [3.0, 1.0, 2.0], "y": [6.0, 3.0, 6.0]}))
    assert table(view, {})["mean of the next obs"][:2] == close([2 * 2 + 3, 28 / 15 * 2 + 3])


def test_an_added_row_follows_a_slider_in_obs():
    def shifted(y, shift=1.0):
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("z", dist.Normal(mu, 1.0), obs=y - shift)

    view = tab(explore(shifted, {"y": [1.0, 2.0, 6.0]}))
    assert table(view, {"shift": "2", "edits": json.dumps([{"add": {"z": 5}}])})["μ"][:2] == close([8 / 4, 8 / 5])


def test_a_prior_that_python_computes_from_the_rows_is_reported():
    def centred(y):
        mu = pyro.sample("mu", dist.Normal(y.mean().item(), 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu, 1.0), obs=y)

    view = tab(explore(centred, {"y": [1.0, 2.0, 6.0]}))
    assert "mu.loc, which is 1.5 here" in view.answer({"rows seen": "2"})["parts"][-1]
    assert "mu.loc" not in view.answer({"rows seen": "2", "mu.loc": "1"})["parts"][-1]


def test_a_model_with_no_plate_counts_no_rows():
    def tosses(k, n):
        pyro.sample("heads", dist.Binomial(n, pyro.sample("p", dist.Beta(1.0, 1.0))), obs=torch.tensor(float(k)))

    heading = tab(explore(tosses, {"k": 7, "n": 10})).answer({})["parts"][0]
    assert "Beta(8, 4)" in heading
    assert "0 rows" not in heading
