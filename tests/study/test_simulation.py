import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesmean.study.simulation import simulate, true_mean

K = np.arange(1, 51)
DESIGNS = ["common", "independent"]


def phi(t):
    """The paper's basis, term by term: shape (..., 50)."""
    return np.where(K == 1, 1, np.sqrt(2) * np.cos(np.pi * np.multiply.outer(t, K - 1)))


def test_true_mean_is_equation_20():
    t = np.linspace(0, 1, 60).reshape(3, 20)
    assert_allclose(true_mean(t), phi(t) @ (4 * (-1.0) ** (K + 1) / K**2), atol=1e-12)


def test_common_times_are_the_papers():
    table = simulate(2, 3, "common", seed=0)
    assert list(table) == ["curve", "t", "y"]
    assert table.curve.tolist() == [0, 0, 0, 1, 1, 1]
    assert_allclose(table.t, np.array([2, 4, 6, 2, 4, 6]) / 7)


def test_independent_times_are_uniform_and_sorted():
    table = simulate(500, 4, seed=0)
    assert stats.kstest(table.t, "uniform").pvalue > 0.001
    assert (np.diff(table.t.to_numpy().reshape(500, 4)) > 0).all()


@pytest.mark.parametrize("design", DESIGNS)
def test_noiseless_curves_have_independent_uniform_scores(design):
    n, m = 150, 500
    table = simulate(n, m, design, sigma=0, seed=1)
    t, y = (table[name].to_numpy().reshape(n, m) for name in "ty")
    basis, deviation = phi(t) * K**-0.55, (y - true_mean(t))[..., None]
    scores = np.linalg.pinv(basis) @ deviation
    assert_allclose(basis @ scores, deviation, atol=1e-9)
    assert stats.kstest(scores.ravel(), "uniform", (-(3**0.5), 2 * 3**0.5)).pvalue > 0.001
    assert np.abs(scores).max() < 3**0.5 + 1e-6
    assert np.unique(scores.round(9)).size > 0.999 * scores.size


def test_readings_have_the_models_mean_and_covariance():
    n = 40_000
    table = simulate(n, 4, "common", seed=2)
    t, y = table.t.to_numpy()[:4], table.y.to_numpy().reshape(n, 4)
    covariance = (phi(t) * K**-1.1) @ phi(t).T + 0.25 * np.eye(4)
    variance = covariance.diagonal().max()
    assert_allclose(y.mean(axis=0), true_mean(t), atol=4 * np.sqrt(variance / n))
    assert_allclose(np.cov(y.T), covariance, atol=4 * variance * np.sqrt(2 / n))


@pytest.mark.parametrize("design", DESIGNS)
def test_a_seed_fixes_all_but_the_mean_and_the_size_of_the_noise(design):
    paper = simulate(100, 20, design, seed=3)
    flat = simulate(100, 20, design, mean=lambda t: 0, seed=3)
    wave = simulate(100, 20, design, mean=np.sin, seed=3)
    clean = simulate(100, 20, design, sigma=0, seed=3)
    assert_allclose(paper.y - flat.y, true_mean(paper.t), atol=1e-12)
    assert_allclose(wave.y - flat.y, np.sin(paper.t), atol=1e-12)
    assert stats.kstest(paper.y - clean.y, stats.norm(0, 0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("n", "m"), [(100_000, 5), (5, 100_000)])
def test_memory_stays_near_the_size_of_the_table(n, m, design):
    tracemalloc.start()
    table = simulate(n, m, design, seed=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.memory_usage().sum() + 50e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 0}, "n must be an integer of at least 1, got 0"),
        ({"m": 2.5}, "m must be an integer of at least 1, got 2.5"),
        ({"sigma": -1}, "sigma must be"),
        ({"design": "grid"}, "design must be"),
        ({"mean": lambda t: t[:2]}, r"mean must return one value per time, got shape \(2,\)"),
    ],
)
def test_errors_name_the_argument(change, message):
    with pytest.raises(ValueError, match=message):
        simulate(**{"n": 3, "m": 3} | change)
