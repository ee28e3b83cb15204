"""The block-by-block inverse Cholesky factors, against LAPACK's."""

import numpy as np
import pytest
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from bayesmean.linalg.ragged import Ragged, inverse_root


def test_blocks_of_any_size_are_whitened():
    rng, sizes = np.random.default_rng(0), np.array([30, *range(1, 14), 257, 67, 2])
    blocks = [x @ x.T for x in (rng.normal(size=(m, 2 * m)) for m in sizes)]
    roots, logdets = Ragged(np.concatenate([x.ravel() for x in blocks]), sizes, sizes).whitener()
    expected = [np.linalg.inv(cholesky(x, lower=True)).ravel() for x in blocks]
    np.testing.assert_allclose(roots.data, np.concatenate(expected), atol=1e-12)
    np.testing.assert_allclose(logdets, [np.linalg.slogdet(x)[1] for x in blocks])


@pytest.mark.parametrize("seed", range(5))
def test_a_covariance_that_is_all_but_singular_keeps_its_digits(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(80, 160)) * np.exp(-rng.uniform(0, 60, 160))
    covariance = features @ features.T
    covariance.flat[::81] *= 1 + 1e-13
    expected = solve_triangular(cholesky(covariance, lower=True), features, lower=True)
    assert np.abs(inverse_root(covariance)[0].T @ features - expected).max() < 0.05


@pytest.mark.parametrize("size", [3, 40, 300])
def test_an_indefinite_matrix_is_refused(size):
    with pytest.raises(LinAlgError):
        inverse_root(np.eye(size) - 2 / size)
