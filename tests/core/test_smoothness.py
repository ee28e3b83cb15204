"""The prior's share of a surface's band, against means of known smoothness."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.inference.smoothness import detail
from bayesmean.inference.spectrum import Spectrum


@pytest.mark.parametrize("tilt", [0.0, 0.5, 1.0])
def test_the_decay_of_noisy_coefficients_is_recovered(tilt):
    rng, frequency = np.random.default_rng(0), np.arange(1, 1501) / 300
    variance = frequency ** (-2 * (1 + tilt))
    seen = rng.normal(0, np.sqrt(variance + 1))
    scales = np.geomspace(0.01, 1000, 200)[:, None]
    total = scales / frequency**2 + 1
    penalty = frequency**2 / scales[(np.log(total) + seen**2 / total).sum(axis=1).argmin()]
    scores, unit = np.sqrt(penalty) * seen / (1 + penalty), np.eye(len(seen))
    found = detail(Spectrum(penalty / (1 + penalty), scores, unit, unit, 0.0, 0), penalty)
    assert_allclose((found / penalty)[150:600], variance[150:600], rtol=0.4)


def test_the_band_of_a_smooth_surface_is_as_wide_as_its_errors():
    rng = np.random.default_rng(0)
    points = rng.random((200, 2))
    truth = np.sin(4 * points[:, 0]) * np.cos(3 * points[:, 1])
    squares = np.zeros(3)
    for _ in range(25):
        table = {"a": points[:, 0], "b": points[:, 1], "y": rng.normal(truth, 0.3)}
        fit = bm.fit(table, t=["a", "b"], y="y", curve=None)
        band, plain = fit.band(points), fit.band(points, calibrate=False)
        squares += [(x**2).sum() for x in (band["estimate"] - truth, band["sd"], plain["sd"])]
    error, calibrated, plain = squares
    assert calibrated / error == pytest.approx(1, abs=0.25)
    assert plain / error > 1.3


def test_the_bias_of_equal_surfaces_cancels_and_no_more():
    rng = np.random.default_rng(0)
    points = np.tile(rng.random((100, 2)), (2, 1))
    table = {"a": points[:, 0], "b": points[:, 1], "arm": np.repeat([0, 1], 100)}
    squares = np.zeros(2)
    for _ in range(25):
        y = rng.normal(np.sin(4 * points[:, 0]) * np.cos(3 * points[:, 1]), 0.2)
        fit = bm.fit(table | {"y": y}, t=["a", "b"], y="y", curve=None, group="arm")
        band = fit.contrast(0, 1).band(points[:100])
        squares += [(band[name] ** 2).sum() for name in ("estimate", "sd")]
    assert squares[1] / squares[0] == pytest.approx(1, abs=0.15)
