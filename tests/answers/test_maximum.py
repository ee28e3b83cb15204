"""Simultaneous bands against closed forms."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm
from bayesmean.uncertainty.distributions import Student
from bayesmean.uncertainty.maximum import Maximum, correlation_root, weighted


def multiplier(covariance, freedom=np.inf, prob=0.95):
    prediction = Student(np.zeros((1, len(covariance))), covariance, np.array([freedom]))
    return (prediction.interval(prob, True)[1] / prediction.sd).mean()


def circle(q):
    angle = np.linspace(0, np.pi, q, endpoint=False)
    return np.cos(angle[:, None] - angle)


@pytest.mark.parametrize("freedom", [4, np.inf])
def test_independent_values_get_sidaks_level(freedom):
    expected = stats.t.isf((1 - 0.95 ** (1 / 50)) / 2, freedom)
    assert multiplier(np.eye(50), freedom) == pytest.approx(expected, rel=0.02)


def test_a_whole_plane_gets_scheffes_multiplier_from_a_root_of_rank_two():
    assert multiplier(circle(2000)) == pytest.approx(stats.chi.ppf(0.95, 2), rel=0.02)
    root = correlation_root(circle(2000), 1e-8)
    assert root.shape == (2000, 2)
    assert_allclose(root @ root.T, circle(2000), atol=1e-10)


def test_rounding_does_not_move_the_multiplier_where_pivots_tie():
    t = np.linspace(0, 1, 201)
    covariance = np.exp(-(((t[:, None] - t) / 0.1) ** 2))
    noise = np.random.default_rng(0).normal(0, 1e-12, (5, 201, 201))
    found = [multiplier(covariance + each + each.T) for each in noise]
    assert_allclose(found, multiplier(covariance), rtol=1e-6)


@pytest.mark.parametrize("largest", [0.8, 2.5, 4.0, 7.0, 15.0])
def test_the_p_value_is_the_exact_inverse_of_the_band(largest):
    prediction = Student(largest * circle(40)[:1], circle(40), np.array([9.0]))
    p_value = prediction.p_values(True).min()
    assert prediction.interval(1 - p_value, True)[0].max() == pytest.approx(0, abs=1e-6)
    assert 1 <= p_value / (2 * stats.t.sf(largest, 9)) <= 40 + 1e-9


def test_the_order_of_rows_does_not_matter():
    data, columns = bm.simulate(20, 8, seed=0), {"t": "t", "y": "y", "curve": "curve"}
    fits = [bm.fit(rows, **columns) for rows in (data, data.sample(frac=1, random_state=0))]
    assert_allclose(*(fit.band(simultaneous=True)["upper"] for fit in fits), atol=1e-6)


def test_the_limit_on_values_is_for_each_function(trial):
    means, t = trial._estimand, np.linspace(0, 6, 100)
    many = replace(means, loadings=means.loadings[[0, 1] * 40], groups=pd.RangeIndex(80))
    found = bm.Estimate(many).band(t, simultaneous=True)
    assert_allclose(found["upper"][-2:], trial.band(t, simultaneous=True)["upper"])
    with pytest.raises(ValueError, match="80 x 100 values"):
        bm.Estimate(many).draws(t)


@pytest.mark.parametrize("change", [False, True])
def test_fewer_times_stand_for_many(trial, change, monkeypatch):
    gap, t = trial.contrast("drug", "placebo"), np.random.default_rng(0).uniform(1, 6, 900)
    gap = gap.change(since=0) if change else gap
    errors = gap.draws(t, 30_000, seed=0, calibrate=False) - gap.mean(t)
    expected = abs(errors / errors.std("draw")).max("t").quantile(0.95).item()
    monkeypatch.setattr("bayesmean.results.estimand.MOST_JOINT", 850)
    band = gap.band(t, simultaneous=True, calibrate=False)
    assert_allclose((band["upper"] - band["estimate"]) / band["sd"], expected, atol=0.06)  # 3 se


KERNELS = {
    "smooth": lambda d: np.exp(-((d / 0.1) ** 2)),
    "brownian": lambda d: np.exp(-d / 0.1),
    "fine": lambda d: np.exp(-((d / 0.004) ** 2)),
    "fine beside a level": lambda d: 0.95 + 0.05 * np.exp(-((d / 0.004) ** 2)),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_stretches_and_fewer_points_give_the_rate_of_all(kernel):
    t, asked = np.linspace(0, 1, 700)[:, None], []

    def covariance(some):
        asked.append(len(some))
        return KERNELS[kernel](np.abs(some - some.T))

    maximum = Maximum.over(t, covariance, partial(weighted, np.ones((1, 1))), 200)
    assert max(asked) < 250
    root = np.linalg.cholesky(covariance(t) + 1e-9 * np.eye(len(t))).astype("f")
    largest = np.abs(root @ np.random.default_rng(1).standard_normal((len(t), 10_000), "f")).max(0)
    limit = stats.norm.isf(maximum.pointwise(0.05) / 2)
    assert (largest > limit).mean() == pytest.approx(0.05, abs=0.01)  # 3 se


def test_tests_and_contrasts_take_any_number_of_points(trial):
    few, many = np.linspace(0, 1, 201), np.linspace(0, 1, 6500)
    assert_allclose(trial.test(many), trial.test(few), rtol=0.1)
    assert_allclose(trial.contrasts().p_value(many), trial.contrasts().p_value(few), rtol=0.1)


def test_a_single_curves_band_is_simultaneous_over_many_points(trial):
    curve = trial.trajectories(trial.predict(0)["curve"].values[:1])
    few, many = (curve.band(np.linspace(0, 6, q), simultaneous=True) for q in (101, 1001))
    widths = [(x["upper"] - x["lower"]).mean().item() for x in (few, many)]
    assert widths[1] == pytest.approx(widths[0], rel=0.03)


@pytest.mark.parametrize("deriv", [0, 1])
def test_vcov_is_the_covariance_behind_bands_and_draws(trial, deriv):
    t = [1, 2.5, 6]
    vcov = trial.vcov(t, deriv)
    assert vcov.dims == ("group", "t", "group_other", "t_other")
    sd = trial.band(t, deriv=deriv)["sd"].to_numpy().ravel()
    assert_allclose(vcov.to_numpy().reshape(6, 6).diagonal(), sd**2)
    drawn = trial.draws(t, 40_000, 0, deriv, calibrate=False).to_numpy().reshape(-1, 6)
    plain = trial.vcov(t, deriv, calibrate=False).to_numpy().reshape(6, 6)
    assert_allclose(np.cov(drawn.T), plain, atol=0.03 * plain.max())


def test_a_users_draws_give_bands_stretches_and_p_values(trial):
    drawn, gap = trial.draws(n=8000, seed=0), trial.contrast("drug", "placebo")
    own = drawn.sel(group="drug", drop=True) - drawn.sel(group="placebo", drop=True)
    exact = gap.band(simultaneous=True)
    assert_allclose(bm.band(own, simultaneous=True)["upper"], exact["upper"], atol=0.06)
    assert_allclose(bm.stretches(own), gap.stretches(), atol=0.3)
    early = own.sel(t=slice(0, 1))
    assert bm.p_value(early) == pytest.approx(gap.p_value(early.t.values), abs=0.03)
    assert bm.p_value(drawn).to_dict() == {"drug": 1 / 8000, "placebo": 1 / 8000}
    with pytest.raises(ValueError, match="along 'draw'"):
        bm.band(trial.mean())
    with pytest.raises(ValueError, match="NaN"):
        bm.p_value(own.where(own > 0))
