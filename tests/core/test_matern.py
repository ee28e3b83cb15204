"""The Matern effects against their definition by the Bessel function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import gamma, kv

import bayesmean as bm
from bayesmean.effects import Matern

TIMES = 10 + 8 * np.linspace(0, 1, 12) ** 1.5


def matern(nu, sd, length, distance):
    """Equation (4.14) of Rasmussen and Williams (2006)."""
    x = np.sqrt(2 * nu) * np.maximum(distance, 1e-30) / length
    return sd**2 * 2 ** (1 - nu) / gamma(nu) * x**nu * kv(nu, x)


def curves(nu, count):
    rng = np.random.default_rng(0)
    covariance = matern(nu, 3, 2, abs(TIMES - TIMES[:, None])) + 0.25 * np.eye(len(TIMES))
    return rng.multivariate_normal(5 * np.sin(TIMES / 2), covariance, count, method="cholesky")


def fitted(fit):
    """The process's sd and length."""
    process = fit.variance_components.sel(component=repr(fit.curve_effect))
    return float(process["sd"]), float(process["length_scale"])


@pytest.mark.parametrize("period", [None, 9])
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_covariance_is_the_bessel_functions(nu, period):
    fit = bm.fit(curves(nu, 30), t=TIMES, curve_effect=Matern(nu), period=period)
    t = np.array([10, 10.01, 10.7, 12, 15.5, 18])
    lag = t - t[:, None]
    distance = abs(period / np.pi * np.sin(np.pi * lag / period) if period else lag)
    assert_allclose(fit.covariance(t, calibrate=False), matern(nu, *fitted(fit), distance), 1e-9)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_search_finds_the_maximum_of_the_bessel_functions_likelihood(nu):
    """This needs the kernel's derivatives too. So many curves leave the priors no say."""
    y = curves(nu, 200_000)
    fit, scatter = bm.fit(y, t=TIMES, curve_effect=Matern(nu)), np.cov(y.T)

    def deviance(logs):
        sd, length, sigma = np.exp(logs)
        covariance = matern(nu, sd, length, abs(TIMES - TIMES[:, None])) + sigma**2 * np.eye(12)
        return np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, scatter))

    best = minimize(deviance, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-6})
    assert_allclose([*fitted(fit), fit.sigma], np.exp(best.x), rtol=1e-3)
