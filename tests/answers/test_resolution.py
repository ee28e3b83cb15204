"""Default times follow the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm

HOURS = np.r_[0, 0.5, 1, 2, 4, 8, 24 * 7 * np.arange(1, 13)]


@pytest.fixture(scope="module")
def dosed():
    """Twelve weeks, in which the arms differ only in the first hours."""
    rng, arm = np.random.default_rng(0), np.repeat(["a", "b"], 20)
    y = np.outer(arm == "a", 3 * HOURS * np.exp(-HOURS / 1.5)) + rng.normal(0, 0.3, (40, 18))
    return y, bm.fit(y, t=HOURS, group=arm, order=1, lam=1e-9, curve_effect=None)


def test_the_first_hours_of_twelve_weeks_are_tested(dosed):
    y, fit = dosed
    gap = fit.contrast("a", "b")
    assert stats.ttest_ind(y[:20, 3], y[20:, 3]).pvalue < 1e-15
    assert gap.p_value() < 1e-10
    default = bm.fit(y, t=HOURS, group=np.repeat(["a", "b"], 20)).contrast("a", "b")
    first = default.stretches().iloc[0]
    assert first.start < 0.5 < 4 <= first.end < 8
    assert fit.test().p_value.item() == pytest.approx(gap.p_value(), rel=0.5)
    assert 1 <= gap.peak()["time"] <= 2
    x = gap.plot().lines[0].get_xdata()
    assert ((x > 0) & (x < 8)).sum() >= 5


def test_the_area_is_that_of_the_trapezoids(dosed):
    """At order 1 the mean is straight between the readings."""
    fit = dosed[1]
    assert_allclose(fit.area()["estimate"], fit.mean(HOURS).integrate("t"), atol=0.05)


def test_a_peak_in_the_first_of_four_decades():
    rng, t = np.random.default_rng(0), np.geomspace(1, 10_000, 60)
    y = np.exp(-2 * np.log(t / 5) ** 2) + rng.normal(0, 0.02, (20, 60))
    fit = bm.fit(y, t=t, curve_effect=None)
    peak = fit.peak()
    assert_allclose([peak["time"], peak["height"]], [5, 1], rtol=0.06)
    assert_allclose(np.interp(t, fit.mean().t, fit.mean()), fit.mean(t), atol=0.02)


def test_a_step_between_two_close_readings():
    rng, t = np.random.default_rng(0), np.r_[np.linspace(0, 5.011, 20), np.linspace(5.013, 10, 20)]
    fit = bm.fit((t > 5.012) + rng.normal(0, 0.01, (20, 40)), t=t, order=1, curve_effect=None)
    assert_allclose(np.interp(t, fit.mean().t, fit.mean()), fit.mean(t), atol=0.02)


@pytest.mark.parametrize(("m", "design"), [(5, "common"), (700, "common"), (10, "independent")])
def test_evenly_spread_data_keep_the_even_grid(m, design):
    data = bm.simulate(30, m, design=design, seed=0)
    t = bm.fit(data, t="t", y="y", curve="curve").band()["t"]
    assert_allclose(t, np.linspace(data.t.min(), data.t.max(), max(len(t), 201)))


def test_between_stands_for_a_grid(trial):
    gap, t = trial.contrast("drug", "placebo"), np.linspace(0, 1, 201)
    assert_allclose(trial.band(between=(None, 1))["upper"], trial.band(t)["upper"])
    assert gap.p_value(between=(0, 1)) == pytest.approx(gap.p_value(t), rel=1e-4)
    with pytest.raises(ValueError, match="not both"):
        gap.stretches(t, between=(0, 1))


def test_a_range_goes_round_a_cycle():
    rng, t = np.random.default_rng(0), np.arange(0, 1440, 30)
    fit = bm.fit(2 + np.cos(2 * np.pi * t / 1440) + rng.normal(0, 0.1, (20, 48)), t=t, period=1440)
    night = fit.area(between=(1320, 360))
    assert float(night["estimate"]) == pytest.approx(960 + 1.5 * 1440 / (2 * np.pi), rel=0.005)
    shade = next(c for c in fit.plot(mark=night).collections if c.get_gid() == "area")
    ends = [path.get_extents().intervalx for path in shade.get_paths()]
    assert_allclose(sorted(map(tuple, ends)), [[0, 360], [1320, 1440]])
