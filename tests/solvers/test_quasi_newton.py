import numpy as np
import pytest
import torch
from scipy import optimize

from platelet.density.target import eager_target
from platelet.solvers.differences import confirm, curvature, probe
from platelet.solvers.quasi_newton import maximize
from tests.solvers import densities


def rosenbrock(size):
    return densities.target(size, lambda x: (-optimize.rosen(x), -optimize.rosen_der(x)))


def from_torch(log_density, size=1):
    return eager_target(log_density, size, "a test")


@pytest.mark.parametrize("unit", [1e-20, 1e-6, 1, 1e8])
@pytest.mark.parametrize("seed", range(3))
def test_regression_on_raw_covariates_is_solved_to_a_millionth_of_an_sd(unit, seed):
    rng = np.random.default_rng(seed)
    year = rng.uniform(1990, 2020, 300)
    design = np.column_stack([year**0, year, year**2, rng.normal(0, 1e-5, 300), rng.normal(5e4, 1e4, 300)])
    response = unit * (3000 + 5 * year + rng.normal(size=300))
    q, r = np.linalg.qr(design)
    best = np.linalg.solve(r, q.T @ response)
    noise = np.std(response - design @ best)

    optimum = maximize(densities.regression(design, response), rng.uniform(-2, 2, 6))
    assert optimum.converged
    assert np.all(np.abs(optimum.point[:-1] - best) < 1e-6 * noise * np.linalg.norm(np.linalg.inv(r), axis=1))
    assert np.exp(optimum.point[-1]) == pytest.approx(noise, rel=1e-7)


def test_a_curved_valley_and_an_iteration_cap():
    assert maximize(rosenbrock(2), np.array([-1.2, 1])).point == pytest.approx([1, 1], abs=1e-8)
    capped = maximize(rosenbrock(2), np.array([-1.2, 1]), max_iter=5)
    assert (capped.converged, capped.unbounded, capped.iterations) == (False, False, 5)
    assert "limit" in capped.reason


def test_many_coordinates_of_unlike_scales():
    shapes, units = np.linspace(1, 50, 3000), np.logspace(-5, 5, 3000)

    def stretched(x):
        value, gradient = densities.log_gamma(shapes).value_and_gradient(x / units)
        return value, gradient / units

    optimum = maximize(densities.target(3000, stretched), np.zeros(3000))
    assert optimum.converged
    assert optimum.point / units == pytest.approx(np.log(shapes), abs=1e-5)


def test_regions_outside_the_domain_are_stepped_back_from():
    target = from_torch(lambda p: (999 * p.log() + (1 - p).log()).sum())
    assert maximize(target, np.array([0.01])).point == pytest.approx([0.999], abs=1e-10)
    outside = maximize(target, np.array([2.0]))
    assert not outside.converged
    assert "not finite" in outside.reason


def test_a_maximum_against_a_wall_is_not_called_converged():
    optimum = maximize(densities.target(1, lambda x: (x[0] if x[0] < 50 else -np.inf, np.ones(1))), np.zeros(1))
    assert optimum.point == pytest.approx([50])
    assert not optimum.converged
    assert not optimum.unbounded


@pytest.mark.parametrize("rows", [1, 1e6])
def test_a_probability_going_to_zero_converges(rows):
    counts = rows * torch.tensor([0, 3, 1])
    optimum = maximize(from_torch(lambda x: (counts * x.log_softmax(0)).sum(), 3), np.zeros(3))
    assert optimum.converged
    assert torch.tensor(optimum.point).softmax(0).numpy() == pytest.approx([0, 0.75, 0.25], abs=1e-8)


def pole_at_one(x):
    p = torch.distributions.SigmoidTransform()(x[1])  # which clamps
    return 2 * p.log() - 0.5 * (-p).log1p() - x[0] ** 2


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: x[1] - x[0] ** 2,
        lambda x: (x[1] + 1).log() - x[0] ** 2,
        lambda x: -0.5 * x[1].exp().log() - x[1].exp() - x[0] ** 2,
        lambda x: -x[1] - ((50 - x[0]) / x[1].exp()) ** 2 / 2,
        lambda x: -x[1] - ((0.1 - 3 * x[0]) / x[1].exp()) ** 2 / 2,
        pole_at_one,
    ],
)
def test_an_unbounded_objective_names_its_coordinate(log_density):
    optimum = maximize(from_torch(log_density, 2), np.zeros(2))
    assert optimum.unbounded
    assert not optimum.converged
    assert optimum.runaway == (1,)


def test_a_saddle_is_left():
    optimum = maximize(from_torch(lambda x: -(x[0] ** 2) - (x[1] ** 2 - 1) ** 2, 2), np.array([1.0, 0]))
    assert np.abs(optimum.point) == pytest.approx([0, 1], abs=1e-8)


def test_flat_directions_do_not_wander():
    optimum = maximize(from_torch(lambda x: -((x[0] + x[1] - 3) ** 2), 3), np.zeros(3))
    assert optimum.converged
    assert optimum.point[:2].sum() == pytest.approx(3)
    assert np.abs(optimum.point).max() < 5


def test_kinks_give_the_soft_threshold():
    observed = torch.tensor([3.0, 0.4, -2.0, -0.1])
    optimum = maximize(from_torch(lambda x: -((x - observed) ** 2 / 2 + x.abs()).sum(), 4), np.ones(4))
    assert optimum.converged
    assert optimum.point == pytest.approx([2, 0, -1, 0], abs=1e-4)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e6])
def test_curvature_matches_autograd_in_any_units(unit):
    def log_density(x):
        return -(x[0] / unit).cosh() * x[1].exp() - (x[0] / unit * x[1]).sin()

    point = np.array([0.7 * unit, -0.3])
    expected = -torch.autograd.functional.hessian(log_density, torch.tensor(point)).numpy()
    assert curvature(from_torch(log_density, 2), point) == pytest.approx(expected, rel=1e-5, abs=0)


def quadratic(values):
    """With these curvatures along random axes; also the list of the points that it is asked about."""
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(len(values),) * 2)).Q
    matrix, asked = axes * values @ axes.T, []
    return densities.target(len(values), lambda x: asked.append(x) or (-x @ matrix @ x / 2, -matrix @ x)), asked


@pytest.mark.parametrize("odd", [0.0, -0.5, 1e-3, 100.0])
def test_one_odd_direction_among_many_spoils_a_confirmation(odd):
    target, _ = quadratic([odd, *np.linspace(0.5, 2, 199)])
    assert confirm(target, probe(target, np.zeros(200)), np.ones(200)) is None


def test_a_round_peak_costs_fewer_gradients_than_it_has_coordinates():
    target, asked = quadratic(np.linspace(0.5, 2, 200))
    found = maximize(target, np.ones(200))
    assert found.converged and np.abs(found.point).max() < 1e-6 and len(asked) < 60
    assert 0.01 < found.peak.least_curvature < 0.5
