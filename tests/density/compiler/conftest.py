import numpy as np
import pyro
import pytest
import torch

from platelet.density.compiler import compile_density
from platelet.density.target import eager_target


@pytest.fixture(autouse=True)
def double_precision_without_validation():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    with pyro.validation_enabled(False), torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    torch.set_default_dtype(before)


@pytest.fixture
def agrees():
    """Compile a density, and compare value and gradient with PyTorch's at fresh random points."""

    def check(log_density, size, tolerance=1e-10):
        random = np.random.default_rng(size)
        target = compile_density(log_density, torch.tensor(random.normal(size=size)))
        assert target.why_eager is None
        assert target.native is not None
        reference = eager_target(log_density, size, "reference")
        for point in random.normal(size=(3, size)):
            value, gradient = target.value_and_gradient(point)
            expected, expected_gradient = reference.value_and_gradient(point)
            assert np.isfinite(expected)
            np.testing.assert_allclose(value, expected, rtol=tolerance, atol=tolerance)
            slack = tolerance * (1 + np.abs(expected_gradient).max())
            np.testing.assert_allclose(gradient, expected_gradient, atol=slack, rtol=0, equal_nan=False)
        return target

    return check


@pytest.fixture
def agrees_on_arrays(agrees):
    """The same for a function of arrays with the given shapes, each element of whose result counts."""

    def check(function, *shapes, tolerance=1e-10):
        sizes = [int(np.prod(shape)) for shape in shapes]

        def log_density(x):
            result = function(*[part.reshape(shape) for part, shape in zip(x.split(sizes), shapes, strict=True)])
            return (result.reshape(-1) * torch.arange(1.0, result.numel() + 1).cos()).sum()

        return agrees(log_density, sum(sizes), tolerance)

    return check
