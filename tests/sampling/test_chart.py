"""The sampler's coordinates, fitted to draws and their gradients."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize, stats

from bayesmean.pymc.chart import Chart, Skew

PLAIN = Chart(np.zeros(2, dtype=bool), np.zeros(2), np.zeros(2), np.eye(2))


def test_a_gaussian_is_whitened_by_draws_that_have_seen_only_part_of_it():
    mean, covariance = np.array([2.0, -1]), np.array([[4, 1.5], [1.5, 1]])
    z = np.random.default_rng(0).multivariate_normal(mean + 1, covariance / 2, 400)
    chart = PLAIN.refitted(z, (mean - z) @ np.linalg.inv(covariance))
    assert_allclose(chart.skew.lean, 0, atol=1e-9)
    assert_allclose(chart.centre, mean, atol=0.06)
    assert_allclose(chart.root @ chart.root.T, covariance, rtol=0.05)


def test_skewed_draws_become_normal():
    shapes = np.array([2.0, 4.0])
    u = np.log(np.random.default_rng(0).gamma(shapes, size=(400, 2))) * [1, -1]
    chart = PLAIN.refitted(u, (shapes - np.exp(u * [1, -1])) * [1, -1])
    z = np.array([chart.z(x) for x in u])
    assert (abs(stats.skew(z)) < abs(stats.skew(u)) / 2).all()
    assert_allclose([chart.u(x) for x in z], u, atol=1e-10)


def test_the_density_of_z_has_the_jacobian_and_its_own_gradient():
    skew = Skew(np.array([-0.5, 0.3]), np.array([0.2, 1]), np.array([1.5, 0.5]))
    chart = Chart(np.array([True, False]), np.zeros(2), np.ones(2), np.tril(np.ones((2, 2))), skew)
    z = np.array([-1.3, 0.7])

    def density(z):
        return chart.pulled_back(lambda u: (-u @ u / 2, -u), z)

    stretch = np.linalg.det(optimize.approx_fprime(z, chart.u))
    assert_allclose(density(z)[0], np.log(stretch) - chart.u(z) @ chart.u(z) / 2, rtol=1e-5)
    assert_allclose(density(z)[1], optimize.approx_fprime(z, lambda x: density(x)[0]), rtol=1e-5)
