import subprocess
import sys
from math import factorial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.stats import multivariate_normal

import bayesmean as bm

TIMES = np.array([10.0, 11.5, 14.0, 14.0, 19.0, 26.5, 30.0])
X = TIMES[:, None]


def fourier(s, t, order):
    """The periodic kernel as its Fourier series."""
    frequency = 2 * np.pi * np.arange(1, 2001)
    return 2 * np.cos(np.subtract.outer(s, t)[..., None] * frequency) @ frequency ** (-2 * order)


def cubic_kernel(t):
    u = (t - 10) / 20
    lag, b2 = abs(np.subtract.outer(u, u)), u**2 - u + 1 / 6
    return np.outer(b2, b2) / 4 - (lag**4 - 2 * lag**3 + lag**2 - 1 / 30) / factorial(4)


def test_pymc_loads_on_first_use():
    code = "import sys, bayesmean as bm; print('pymc' in sys.modules, hasattr(bm, 'pyro'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_symbolic_times_in_the_users_units(order):
    kernel, symbolic = bm.pymc.SplineKernel(order, domain=(10, 30)), pt.matrix(shape=(None, 1))
    expected = bm.kernel((TIMES - 10) / 20, (TIMES - 10) / 20, order)
    np.testing.assert_allclose(kernel(symbolic, X[:3]).eval({symbolic: X}), expected[:, :3])
    np.testing.assert_allclose(kernel(X, diag=True).eval(), expected.diagonal())


@pytest.mark.parametrize("order", [2, 3])
def test_periodic_kernel_is_its_fourier_series(order):
    kernel = bm.pymc.SplineKernel(order, period=7, input_dim=2, active_dims=[1])
    found = kernel(np.hstack([0 * X, X])).eval()
    np.testing.assert_allclose(found, fourier(TIMES / 7, TIMES / 7, order), atol=1e-12)


def test_marginal_and_latent_processes():
    y, kernel = np.sin(TIMES), bm.pymc.SplineKernel(2, domain=(10, 30))
    with pm.Model() as marginal:
        gp = pm.gp.Marginal(cov_func=pm.Flat("tau") ** 2 * kernel)
        gp.marginal_likelihood("y", X, y, sigma=0.5, jitter=0.0)
    expected = multivariate_normal(cov=81 * cubic_kernel(TIMES) + 0.25 * np.eye(7)).logpdf(y)
    assert marginal.compile_logp()({"tau": 9.0}) == pytest.approx(expected)

    with pm.Model() as latent:
        pm.gp.Latent(cov_func=81 * kernel).prior("f", X, reparameterize=False, jitter=0.01)
    expected = multivariate_normal(cov=81 * cubic_kernel(TIMES) + 0.01 * np.eye(7)).logpdf(y)
    assert latent.compile_logp()({"f": y}) == pytest.approx(expected)


def test_refusals():
    with pytest.raises(ValueError, match="outside SplineKernel's domain of 0"):
        bm.pymc.SplineKernel()(X).eval()
    with pytest.raises(ValueError, match="active_dims"):
        bm.pymc.SplineKernel(input_dim=2)
    with pytest.raises(ValueError, match="order must be"):
        bm.pymc.SplineKernel(5)
    with pytest.raises(ValueError, match="must start before it ends"):
        bm.pymc.SplineKernel(domain=(3, 1))
