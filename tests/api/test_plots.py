"""What is drawn is read back from the figure, and checked against the mathematics."""

import re
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from platelet import PlateletError, compare, fit, learning_curve
from platelet.api.plots import panels
from platelet.api.plots.curves import Entry, smoothed
from platelet.draw.plots import ESTIMATES, Plot
from platelet.models import candy, coin, naive_bayes

FLIPS = {"flip": [1] * 6 + [0] * 2}


def lines(axes):
    return {line.get_label(): np.array(line.get_data(), float) for line in axes.lines}


def regression(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("response", dist.Normal(slope * x, 1.0), obs=y)


def mixture(points):
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
    with pyro.plate("kinds", 2):
        centres = pyro.sample("centres", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with pyro.plate("rows", len(points)):
        kind = pyro.sample("kind", dist.Categorical(shares))
        pyro.sample("point", dist.Normal(centres[kind], 1.0).to_event(1), obs=points)


def test_prior_likelihood_posterior_and_points():
    drawn = lines(fit(coin(), FLIPS).plot().axes[0])
    grid = drawn["prior"][0]
    for name, (a, b) in {"prior": (2, 2), "likelihood (scaled)": (7, 3), "posterior": (8, 4)}.items():
        assert drawn[name][1] == pytest.approx(stats.beta.pdf(grid, a, b), abs=1e-3)
    assert (drawn["ML"][0, 0], drawn["MAP"][0, 0]) == pytest.approx((6 / 8, 7 / 10))


def test_maximum_likelihood_is_drawn_on_its_curve():
    drawn = lines(fit(coin(), FLIPS, estimate="ml").plot().axes[0])
    grid, heights = drawn["likelihood (scaled)"]
    assert heights == pytest.approx(stats.beta.pdf(grid, 7, 3), abs=5e-3)
    assert drawn["ML"][0, 0] == pytest.approx(6 / 8)


def test_the_likelihood_of_one_parameter_holds_the_others_at_their_estimates():
    def model(y):
        mu, sigma = pyro.sample("mu", dist.Normal(0.0, 1.0)), pyro.sample("sigma", dist.HalfNormal(1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu, sigma), obs=y)

    y = np.array([3.0, 5.0, 4.0, 8.0, 6.0])
    first, second = fit(model, {"y": y}, estimate="ml").plot().axes
    grid, heights = lines(first)["likelihood (scaled)"]
    assert heights == pytest.approx(stats.norm.pdf(grid, y.mean(), y.std() / 5**0.5), abs=1e-3)
    assert (first.get_xlabel(), second.get_xlabel()) == (r"$\mu$", r"$\sigma$")


def test_axes_stay_on_the_data_under_a_vague_prior():
    def model(y):
        mu = pyro.sample("mu", dist.Normal(0.0, 1000.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu, 1.0), obs=y)

    low, high = learning_curve(model, {"y": [3.0, 5.0, 4.0]}, "y").plot().axes[0].get_ylim()
    assert -10 < low < 3 and 5 < high < 15


@pytest.mark.parametrize("estimate", ESTIMATES)
def test_an_estimate_keeps_its_colour(estimate):
    posterior = fit(regression, {"x": [1.0, 2.0], "y": [2.0, 3.0]}, estimate=estimate)
    assert posterior.plot(kind="bands").axes[0].lines[0].get_color() == ESTIMATES[estimate]["color"]


def test_an_updated_fit_draws_no_likelihood_of_rows_that_it_forgot():
    posterior = fit(coin(), FLIPS).update({"flip": [1, 1]})
    drawn = lines(posterior.plot().axes[0])
    assert set(drawn) == {"prior", "posterior"}
    assert drawn["posterior"][1] == pytest.approx(stats.beta.pdf(drawn["posterior"][0], 10, 4))
    with pytest.raises(PlateletError, match="training rows"):
        posterior.plot(kind="check")


def test_hypotheses():
    axes = fit(candy(), {"flavor": ["lime"]}).plot().axes[0]
    heights = [[bar.get_height() for bar in bars] for bars in axes.containers]
    expected = [[0.1, 0.2, 0.4, 0.2, 0.1], [0, 0.1, 0.2, 0.3, 0.4], [0, 0.1, 0.4, 0.3, 0.2]]
    assert np.array(heights) == pytest.approx(np.array(expected))


def test_candy_curves():
    limes, sizes = {"flavor": ["lime"] * 10}, [0, 1, 2, 3, 10]
    bags = lines(learning_curve(candy(), limes, "bag", sizes=sizes).plot(estimate="bayes").axes[0])
    assert bags["h5"][1, [0, -1]] == pytest.approx([0.1, 0.895628])
    flavors = lines(learning_curve(candy(), limes, "flavor", sizes=sizes).plot().axes[0])
    assert flavors["Bayes"][1] == pytest.approx([0.5, 0.65, 0.730769, 0.796053, 0.973031])
    assert flavors["MAP"][1, 1:4] == pytest.approx([0.5, 0.75, 1])
    assert np.isnan(flavors["ML"][1, 0])


def test_intervals_keep_entries_with_their_labels():
    rows = {"c": ["p"] * 3 + ["q"] * 4, "x": list("aab") + list("bccc")}
    axes = fit(naive_bayes(rows, "c"), rows).plot("theta_c", "theta_x").axes[1]
    means = dict(zip((t.get_text() for t in axes.get_yticklabels()), lines(axes)["posterior mean"][0], strict=True))
    assert (means["x = a | c = p"], means["x = c | c = q"]) == pytest.approx((4 / 9, 5 / 10))


def test_bands_of_a_users_regression():
    x, y = np.array([1.0, 2.0, 3.0]), np.array([2.0, 3.0, 7.0])
    axes = fit(regression, {"x": x, "y": y}).plot(kind="bands", limits=(0, 4)).axes[0]
    precision = 1 + x @ x
    grid, mean = lines(axes)["predictive mean"]
    assert mean == pytest.approx(grid * (x @ y) / precision)
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(stats.norm.ppf(0.95, mean[-1], (1 + 16 / precision) ** 0.5), rel=1e-3)


def test_em_steps_of_a_users_mixture():
    points = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[-3, 0], [3, 0]], 30, 0)
    start = {"shares": [0.5, 0.5], "centres": [[-1.0, 0.5], [1.0, 0.5]]}
    posterior = fit(mixture, {"points": points}, estimate="ml", init=start)
    first, last = posterior.plot(kind="mixture", steps=[0, 20]).axes
    at_start = np.log(sum(0.5 * stats.norm.pdf(points, centre).prod(1) for centre in start["centres"])).sum()
    assert first.get_title() == f"start: log-likelihood {at_start:.1f}"
    for axes, centre in ((first, start["centres"][0]), (last, points[:30].mean(0))):
        one_sd = axes.collections[1].get_paths()[1].vertices
        assert np.linalg.norm(one_sd - centre, axis=1) == pytest.approx(1, abs=0.06)
    assert (np.diff(posterior.plot(kind="trace").axes[0].lines[0].get_ydata()) > -1e-9).all()


def test_traces_are_the_draws():
    posterior = fit(coin(), FLIPS, method="mcmc", chains=2, draws=100)
    drawn = lines(posterior.plot(kind="trace").axes[0])
    assert drawn["chain 2"][1] == pytest.approx(posterior.draws("theta")[1])


def test_checks_respect_weights_and_gaps():
    rows = pd.DataFrame({"c": ["p", "q", "q", None], "x": [0.5, 1.5, np.nan, 2.5]})
    posterior = fit(naive_bayes(rows.dropna(), "c"), rows.iloc[:3], weights=[6, 1, 1])
    shares, values = posterior.plot(kind="check", replicates=3).axes
    assert [segment[0, 1] for segment in shares.collections[1].get_segments()] == pytest.approx([0.75, 0.25])
    assert sorted({*values.lines[0].get_ydata()} - {0}) == pytest.approx([6 / 7, 1])


def test_calibration_bins():
    plot = Plot.of()
    forecasts, happened, weights = {"ml": np.array([0.11, 0.19, 1, np.nan])}, [0, 1, 1, 0], [3, 1, 1, 1]
    panels.calibration(plot.axes[0], forecasts, np.array(happened), np.array(weights))
    assert np.array(plot.axes[0].collections[0].get_offsets()) == pytest.approx(np.array([[0.13, 0.25], [1, 1]]))


def test_a_true_model_is_calibrated():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    drawn = lines(compare(regression, {"x": x, "y": x + random.normal(size=2000)}, "y", test=0.5).plot().axes[0])
    assert drawn["Bayes"][1] == pytest.approx(drawn["Bayes"][0], abs=4 * 0.5 / 1000**0.5)


def test_smoothing_does_not_sag_at_a_bound():
    draws = np.random.default_rng(0).random(40_000)
    assert smoothed(draws, np.linspace(0, 1, 50), 0, 1) == pytest.approx(1, abs=0.1)


def test_names_stay_text():
    states = ["$a^$", "_b", "<c>&\x01"]

    def model(n):
        pick = pyro.sample(r"$\oops$", dist.Categorical(torch.ones(3)), infer={"states": states})
        with pyro.plate("rows", n):
            pyro.sample("flip", dist.Bernoulli(torch.tensor([0.2, 0.5, 0.8])[pick]))

    plot = learning_curve(model, FLIPS, r"$\oops$", sizes=[0, 8]).plot(estimate="bayes")
    assert len(plot.legends[0].get_texts()) == 3
    with pytest.importorskip("matplotlib").rc_context({"svg.fonttype": "none"}):
        for picture in (plot, fit(model, FLIPS).plot()):
            text = "".join(ElementTree.fromstring(picture.render("svg")).itertext())
            assert all(name in text for name in (r"$\oops$", "$a^$", "_b", "<c>&"))


def test_saving_and_notebooks(tmp_path):
    plot = compare(coin(), FLIPS, "flip").plot()
    for suffix, start in {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}.items():
        assert plot.save(tmp_path / f"plot.{suffix}").read_bytes().startswith(start)
    assert plot._repr_png_().startswith(b"\x89PNG")
    assert "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()
    with pytest.raises(PlateletError, match=r"\.png"):
        plot.save(tmp_path / "plot.gif")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "trcae"}, "Did you mean 'trace'?"),
        ({"point": False}, "Did you mean 'points'?"),
        ({"kind": "trace"}, "Only MCMC and EM"),
        ({"kind": "bands"}, "nothing that could be this plot's x"),
        ({"kind": "mixture"}, "nothing that could be this plot's x"),
    ],
)
def test_a_plot_that_does_not_apply_says_why(options, message):
    with pytest.raises(PlateletError, match=re.escape(message)):
        fit(coin(), FLIPS).plot(**options)


def test_the_names_of_many_states_do_not_run_together():
    plot = Plot.of(2)
    panels.bars(plot.axes[0], range(100), {"bayes": np.full(100, 0.01)})
    plot.draw_without_rendering()
    labels = plot.axes[0].get_xticklabels()
    assert [int(label.get_text()) for label in labels] == plot.axes[0].get_xticks().tolist()
    assert np.diff([label.get_window_extent().x1 for label in labels]).min() > labels[0].get_fontsize() * plot.dpi / 72


@pytest.mark.parametrize("weights", [[800, 200, 5], [800.4, 200.1, 0.5]])
def test_a_check_draws_each_repeat_of_a_weighted_row(weights):
    """Under ML, a copy's share of heads is Binomial(1000, 0.8) / 1000, whose sd is 0.013."""
    posterior = fit(coin(), {"flip": [1, 0, None]}, weights=weights, estimate="ml")
    shares = np.array(posterior.plot(kind="check", replicates=10).axes[0].collections[0].get_offsets())[:, 1]
    assert np.maximum(shares, 1 - shares) == pytest.approx(0.8, abs=5 * 0.013) and len({*shares}) > 4


def test_the_histogram_of_a_mixture_counts_weights():
    def model(y):
        with pyro.plate("components", 2):
            means = pyro.sample("means", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(means[pyro.sample("z", dist.Bernoulli(0.5)).long()], 1.0), obs=y)

    posterior = fit(model, {"y": [0.0, 8.0]}, weights=[1, 9], estimate="ml", init={"means": [0.0, 8.0]})
    bars = posterior.plot(kind="mixture").axes[0].patches
    assert (bars[0].get_height(), bars[-1].get_height()) == pytest.approx((0.1, 0.9))


def test_the_marks_of_a_large_fit_come_from_its_statistics():
    flips = np.arange(120_000) % 3 == 0
    marks = lines(fit(coin(), {"flip": flips.astype(int)}).plot().axes[0])
    assert (marks["ML"][0, 0], marks["MAP"][0, 0]) == pytest.approx((1 / 3, 40_001 / 120_002), rel=1e-9)


def test_a_prior_is_zero_outside_its_support():
    def tanks(y):
        theta = pyro.sample("theta", dist.Pareto(1.0, 2.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(theta, 1.0), obs=y)

    entry = Entry(found := fit(tanks, {"y": [1.0, 3.0]}, draws=50), found.program.sites["theta"], 0)
    grid = np.linspace(-1, 5, 24)
    assert entry.curves(grid)["prior"] == pytest.approx(stats.pareto.pdf(grid, 2))


def test_bands_of_a_model_with_a_trend_are_those_of_the_next_row():
    def trend(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("response", dist.Normal(slope * x + torch.arange(len(x)), 1.0), obs=y)

    axes = fit(trend, {"x": [3.0, 1.0, 2.0], "y": [6.0, 3.0, 6.0]}, estimate="ml").plot(kind="bands").axes[0]
    grid, mean = axes.lines[0].get_data()
    assert (mean, axes.get_title()) == (pytest.approx(2 * grid + 3), "at the next row")


def test_bands_of_a_binomial_run_along_the_covariate_or_whole_trials():
    def doses(trials, dose, dead):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(dose)):
            pyro.sample("y", dist.Binomial(trials, logits=slope * dose), obs=dead)

    found = fit(doses, {"trials": [4, 8, 6], "dose": [1.0, 1.0, 0.0], "dead": [3, 6, 3]}, estimate="ml")
    grid, mean = found.plot(kind="bands").axes[0].lines[0].get_data()
    assert mean == pytest.approx(6 / (1 + 3.0**-grid), rel=1e-4)
    grid, mean = found.plot(kind="bands", x="trials").axes[0].lines[0].get_data()
    assert (list(grid), mean) == ([4, 5, 6, 7, 8], pytest.approx(0.75 * grid, rel=1e-4))
