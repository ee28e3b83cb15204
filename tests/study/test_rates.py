import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesmean.study.rates import minimax_rate, phase_boundary


def test_rates_equal_values_worked_by_hand():
    assert minimax_rate(100, 10, "common") == pytest.approx(0.0001 + 0.01)
    assert minimax_rate(8, 4, "independent") == pytest.approx(1 / 16 + 1 / 8)
    assert minimax_rate(25, 5, "independent", order=1) == pytest.approx(1 / 25 + 1 / 25)
    assert minimax_rate(100, 10, "common", dims=2) == pytest.approx(0.01 + 0.01)
    assert minimax_rate(100, 10, "independent", dims=2) == pytest.approx(0.01 + 0.01)
    assert_allclose(phase_boundary([16, 81, 10_000]), [2, 3, 10])


@pytest.mark.parametrize("design", ["common", "independent"])
@pytest.mark.parametrize(("order", "d"), [(1, 1), (2, 1), (2, 2), (3, 2), (2, 3)])
def test_both_terms_are_equal_on_the_boundary(design, order, d):
    n = np.array([10, 1_000, 10**6])
    assert_allclose(minimax_rate(n, phase_boundary(n, order, d), design, order, d), 2 / n)


def test_the_independent_design_wins_only_below_the_boundary():
    n, m = np.array([[100], [10_000]]), np.array([1, 2, 5, 20])
    wins = minimax_rate(n, m, "independent") < minimax_rate(n, m, "common")
    assert wins.tolist() == [[True, True, False, False], [True, True, True, False]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": [5, 0]}, "n must be positive, got 0"),
        ({"m": np.nan}, "m must be positive, got nan"),
        ({"order": -1}, "order must be positive"),
        ({"dims": 0}, "dims must be positive"),
        ({"design": "random"}, "design must be 'common'.*got 'random'"),
    ],
)
def test_errors_name_the_argument(change, message):
    with pytest.raises(ValueError, match=message):
        minimax_rate(**{"n": 5, "m": 5, "design": "common"} | change)
