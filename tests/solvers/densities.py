"""Densities whose moments and integrals are known."""

import ctypes
import functools

import numpy as np

from platelet.density.target import Native, Target

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # the eight schools (Rubin 1981)
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def target(size, function):
    return Target(size, np.errstate(all="ignore")(function))


def gaussian(mean, factor):
    """Normalised, with covariance factor @ factor.T."""
    whiten = np.linalg.inv(factor)
    constant = np.linalg.slogdet(whiten).logabsdet - len(mean) * np.log(2 * np.pi) / 2

    def value_and_gradient(x):
        z = whiten @ (x - mean)
        return constant - z @ z / 2, -z @ whiten

    return Target(len(mean), value_and_gradient)


def awkward_factor(size, seed=0):
    """Of a covariance with strong correlations, and sds that span eight orders of magnitude."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(size, size))).Q
    return np.logspace(-4, 4, size)[:, None] * rotation * np.logspace(0, -2, size)


def log_gamma(shapes):
    """The logs of independent Gamma(shape, 1) variables, unnormalised."""
    return target(len(shapes), lambda x: (shapes @ x - np.exp(x).sum(), shapes - np.exp(x)))


def regression(design, response):
    """Coefficients and the log of the noise's sd, with flat priors."""

    def value_and_gradient(x):
        residual, precision = response - design @ x[:-1], np.exp(-2 * x[-1])
        squares = precision * residual @ residual
        gradient = np.append(precision * residual @ design, squares - len(response))
        return -squares / 2 - len(response) * x[-1], gradient

    return target(design.shape[1] + 1, value_and_gradient)


def _schools(x, gradient, centred):
    """x is mu ~ N(0, 5), log tau with tau ~ half-Cauchy(5), then the schools' effects or their z-scores."""
    mu, tau, rest = x[0], np.exp(x[1]), x[2:]
    z = (rest - mu) / tau if centred else rest
    pull = (EFFECTS - mu - tau * z) / ERRORS**2
    gradient[0] = -mu / 25 + (z.sum() / tau if centred else pull.sum())
    gradient[1] = 1 - 2 * tau**2 / (25 + tau**2) + ((z * z - 1).sum() if centred else tau * (pull * z).sum())
    gradient[2:] = pull - z / tau if centred else tau * pull - z
    prior = -(mu**2) / 50 - np.log1p(tau**2 / 25) + (-7 if centred else 1) * x[1]
    return prior - (z * z + (pull * ERRORS) ** 2).sum() / 2


def schools(centred):
    def value_and_gradient(x):
        gradient = np.empty(10)
        return _schools(x, gradient, centred), gradient

    return target(10, value_and_gradient)


@functools.cache
def _independent_normals():
    import numba

    vector = numba.types.CPointer(numba.float64)

    @numba.cfunc(numba.float64(vector, vector, vector))
    def density(x, gradient, workspace):
        value = 0.0
        for i in range(int(workspace[0])):
            gradient[i] = -x[i] * workspace[1 + i]
            value += x[i] * gradient[i] / 2
        return value

    return density


def native_normals(sds):
    """Independent, with mean zero, as machine code."""
    density, workspace = _independent_normals(), np.append(len(sds), sds**-2.0)

    def value_and_gradient(x):
        arrays = np.array(x), np.empty(len(sds)), workspace
        return density.ctypes(*(a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in arrays)), arrays[1]

    return Target(len(sds), value_and_gradient, Native(density.address, workspace.copy))
