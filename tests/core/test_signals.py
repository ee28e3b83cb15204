"""Long curves on one grid: state space against the dense formula and the solver in knot space."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import sem

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial
from bayesmean.estimation.adaptive import Search
from bayesmean.model.adaptation import Lattice
from bayesmean.model.mean import Query
from bayesmean.signals import solve
from bayesmean.signals.means import Adaptive, Means
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import Prior, Timeline

T = np.sort(np.random.default_rng(0).uniform(0, 10, solve.LONG))
ARM = np.arange(9) % 3 == 0
POINTS = [7.3, -1.0, T[4], 0.5, 11.0, 5.02, 0.5]


def around(mean, n=9, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    drift = lfilter([0.15], [1, -0.95], rng.normal(size=(n, len(mean))))
    return mean + rng.normal(0, 0.5, (n, 1)) + drift + rng.normal(0, noise, drift.shape)


def long_fit(*data, **options):
    fit = bm.fit(*data, **options)
    assert isinstance(fit._record.solution, SignalSolution)
    return fit


def nested(subjects, trials, t=T, seed=0):
    """Trials within subjects, in two conditions that alternate, with two covariates."""
    subject = np.arange(subjects).repeat(trials)
    condition, x = (
        np.arange(len(subject)) % 2,
        np.random.default_rng(seed).normal(size=len(subject)),
    )
    y = around(np.sin(t), len(subject), seed) + around(0 * t, subjects, seed + 1, 0.0)[subject]
    y += np.outer(condition, t > 5) + np.outer(x, np.cos(t)) / 4
    columns = {"id": np.arange(len(y)), "subject": subject, "condition": condition, "x": x}
    table = pd.DataFrame(columns | {"arm": subject % 2, "site": subject // 2})
    return table.loc[table.index.repeat(len(t))].assign(t=np.tile(t, len(y)), y=y.ravel())


LONG = {"t": "t", "y": "y", "curve": "id"}
DESIGNS = {
    "order": {"order": 1},
    "unequal groups": {"group": "site", "lam": 1e-7},
    "two processes": {"order": 3, "curve_effect": Matern(0.5) + Matern(2.5)},
    "weights": {"curve_effect": Polynomial(1), "weights": "w"},
    "cycle": {"curve_effect": Polynomial(2), "period": 10.5, "order": 3},
    "clusters": {"cluster": "subject"},
    "paired": {"cluster": "subject", "group": "condition"},
    "covariate": {"group": "arm", "covariates": ["x"]},
    "smooth covariate": {"covariates": [bm.smooth("x"), "condition"]},
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_posterior_and_the_likelihood_are_the_dense_formulas(design):
    table = (nested(2, 4) if design == "paired" else nested(3, 2)).eval("w = 1 + t")
    options = LONG | DESIGNS[design] | {"adaptive": False}
    fit = long_fit(table, **options)
    dense = bm.fit(table, solver="dense", **options)
    assert_allclose(fit.log_marginal_likelihood, dense.log_marginal_likelihood, atol=1e-6)
    assert_allclose(fit.edf, dense.edf, atol=1e-6)
    for deriv in range(min(options.get("order", 2), 2)):
        assert_allclose(fit.mean(POINTS, deriv=deriv), dense.mean(POINTS, deriv=deriv), atol=1e-6)
        ours, theirs = (x.vcov(POINTS, deriv=deriv, calibrate=False) for x in (fit, dense))
        assert_allclose(ours, theirs, atol=1e-6 * float(theirs.max()))


@pytest.mark.parametrize("mean", [np.sin(T), 2.0 * (T > 5)], ids=["smooth", "step"])
def test_the_default_band_is_that_of_the_solver_in_knot_space(mean, monkeypatch):
    y = around(mean, n=18)
    fit = long_fit(y, t=T, group=np.tile(ARM, 2))
    monkeypatch.setattr(solve, "LONG", np.inf)
    other = bm.fit(y, t=T, group=np.tile(ARM, 2))
    assert_allclose(fit.sigma, other.sigma, rtol=0.02)
    for ours, theirs in [(fit, other), (fit.contrast(True, False), other.contrast(True, False))]:
        band, expected = ours.band(T), theirs.band(T)
        assert abs((band["estimate"] - expected["estimate"]) / expected["sd"]).max() < 0.35
        assert_allclose(band["sd"], expected["sd"], rtol=0.15)


@pytest.mark.parametrize("period", [None, 10.5])
def test_the_gradient_agrees_with_finite_differences(period):
    solution = long_fit(around(2.0 * (T > 5)), t=T, group=ARM, period=period)._record.solution
    signals, variances = solution.error.posterior.signals, solution.variances
    plain = Means(signals, Timeline(signals, variances, Prior(1.0)), 1.0, np.ones(1))
    lattice = Lattice.among(signals.t[:, None], bool(period))
    warp, sds = np.linspace(-1, 1, len(lattice)), 2 if period else 3
    search = Search(Adaptive(plain, lattice, warp), np.ones(1), lattice, warp, sds, 0.5)
    at = 2 + np.random.default_rng(0).normal(size=sds - 1 + len(lattice))
    differences = [
        (search.at(at + s).value - search.at(at - s).value) / 2e-5 for s in 1e-5 * np.eye(len(at))
    ]
    assert_allclose(search.at(at).gradient, differences, rtol=1e-4, atol=1e-4)


def test_the_covariance_holds_the_band_and_the_areas():
    fit, t = long_fit(around(np.sin(T)), t=T, group=ARM), np.linspace(-1, 11, 40)[::-1]
    matrix = fit.vcov(t).values.reshape(80, 80)
    assert_allclose(matrix.diagonal(), fit.band(t)["sd"].values.ravel() ** 2, rtol=1e-6)
    assert np.linalg.eigvalsh(matrix).min() > -1e-9


def test_no_limit_on_knots_hides_fine_detail():
    t = np.arange(5000.0)
    truth = np.sin(t * 1.5)
    y = around(truth, n=6)
    band = long_fit(y, t=t, adaptive=False).band(t)
    assert np.mean((band["estimate"].values - truth) ** 2) < 1.05 * np.mean(
        (y.mean(0) - truth) ** 2
    )
    assert np.mean((band["lower"] < truth) & (truth < band["upper"])) > 0.93
    assert np.median(band["sd"] / sem(y)) < 1.15


def test_a_shuffled_table_a_saved_file_and_single_curves_agree(tmp_path):
    y = around(2.0 * (T > 5))
    fit = long_fit(y, t=T)
    table = pd.DataFrame({"id": np.arange(9).repeat(len(T)), "t": np.tile(T, 9), "y": y.ravel()})
    other = long_fit(table.sample(frac=1, random_state=0), t="t", y="y", curve="id")
    xr.testing.assert_allclose(other.band(), fit.band(), rtol=1e-4, atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.band(), fit.band())
    curves = loaded.predict(T)["estimate"].values
    assert_allclose(curves.mean(axis=0), y.mean(axis=0), atol=0.4)
    assert_allclose((y - curves).std(), fit.sigma, rtol=0.15)


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_curves_without_noise_give_their_column_means(spread):
    y = np.sin(T) * (1 + spread * np.random.default_rng(0).normal(size=(9, 1)))
    band = long_fit(y, t=T).band(T)
    assert_allclose(band["estimate"], y.mean(axis=0), atol=0.02)
    assert_allclose(band["sd"].max(), sem(y).max(), rtol=0.15, atol=1e-4)


@pytest.mark.parametrize("gaps", ["scattered", "stretches"])
def test_heavy_gaps_give_nearly_the_answer_of_the_solver_in_knot_space(gaps, monkeypatch):
    t, rng = np.linspace(0, 10, 220), np.random.default_rng(1)
    y = around(np.sin(t), n=16)
    if gaps == "scattered":
        y[rng.random(y.shape) < 0.25] = np.nan
    else:
        y[(np.arange(len(t)) - rng.integers(len(t), size=(len(y), 1))) % len(t) < 55] = np.nan
    fit = long_fit(y, t=t, adaptive=False)
    monkeypatch.setattr(solve, "LONG", np.inf)
    other = bm.fit(y, t=t, adaptive=False)
    band, expected = fit.band(t), other.band(t)
    assert abs((band["estimate"] - expected["estimate"]) / expected["sd"]).max() < 0.3
    assert_allclose(band["sd"], expected["sd"], rtol=0.15)
    assert_allclose(fit.sigma, other.sigma, rtol=0.03)
    assert_allclose(fit.log_marginal_likelihood, other.log_marginal_likelihood, atol=3)


def test_nested_gaps_give_the_estimate_and_the_sandwich_of_generalised_least_squares():
    t = np.linspace(0, 1, 190)
    y = around(np.sin(10 * t), n=12)
    y[2:, :25] = y[6:, -30:] = np.nan
    solution = long_fit(y, t=t, adaptive=False)._record.solution
    variances, signals = solution.variances, solution.error.posterior.signals
    whole = variances.curve(t[:, None, None], t[:, None]) + variances.sigma2 * np.eye(len(t))
    precisions = np.array([np.linalg.pinv(whole * np.outer(x, x)) for x in np.isfinite(y)])
    covariance, y = (
        np.linalg.inv(precisions.sum(axis=0)),
        np.nan_to_num(solution.standard.values(y)),
    )
    mean = covariance @ np.einsum("ist,it->s", precisions, y)
    scores = covariance @ np.einsum("ist,it->si", precisions, y - mean)
    sd = np.sqrt(covariance.diagonal())
    assert_allclose(signals.values[0] / sd, mean / sd, atol=0.02)
    assert_allclose(
        (signals.scores[0] ** 2).sum(axis=1), (scores**2).sum(axis=1) * 12 / 11, rtol=0.02
    )
    added = signals.unseen[0] + variances.sigma2 * (1 / signals.read[0] - 1)
    assert_allclose((whole.diagonal() + added) / 12, sd**2, rtol=1e-6)


def test_a_tau_raised_by_the_risk_leaves_the_band_between_readings_as_it_was():
    t = np.linspace(0, 10, 200)
    fit = long_fit(nested(8, 6, t), **LONG, order=4)
    solution = fit._record.solution
    assert solution.by_risk
    raised = replace(solution.error, likely=np.ones(2))
    query = Query(np.array([[t[50] / 10], [1.1]]), np.ones((1, 1)))
    (read, beyond), (same, wider) = (x.moments(query)[1] for x in (solution.error, raised))
    assert read == pytest.approx(same, rel=1e-4)
    assert beyond < 0.9 * wider


def test_effects_within_and_between_subjects_are_told_apart():
    table = nested(12, 4).assign(z=lambda x: np.sin(x["id"]) + x["subject"] / 3)
    table["y"] += table["z"] - 2 * table.groupby("subject")["z"].transform("mean")
    fit = long_fit(table, **LONG, cluster="subject", covariates="z", adaptive=False)
    found = fit.coefficients(by="subject").sel(effect=["within", "between"]).squeeze()
    assert (abs(found["estimate"] - [1, -1]) < 2.5 * found["sd"]).all()
    assert found["sd"].max() < 0.3
    assert "in_knot_space" not in vars(fit._record.solution)


def test_predictions_follow_the_spread_of_the_curves_where_nothing_is_read():
    rng = np.random.default_rng(0)
    y = around(np.sin(T), n=40, noise=0.05) + rng.normal(size=(40, 1)) * 3 * np.exp(
        -4 * (T - 5) ** 2
    )
    fit = long_fit(y, t=T, adaptive=False)
    assert_allclose(fit.predict(T, new={})["sd"][0], y.std(axis=0, ddof=1), rtol=0.1)
    plain = fit.predict(T, new={}, calibrate=False)["sd"][0]
    assert (plain / y.std(axis=0)).min() < 0.5


def test_single_curves_of_a_cycle_join():
    found = long_fit(around(np.sin(T)), t=T, period=10.5).predict(T[0] + np.array([-1e-6, 0]))
    assert_allclose(found["estimate"][:, 0], found["estimate"][:, 1], atol=1e-4)


def test_copies_of_a_trial_add_nothing():
    y = around(np.sin(T), n=6)
    copied = long_fit(y.repeat(2, axis=0), t=T, cluster=np.arange(12) // 2, adaptive=False).band(T)
    band = long_fit(y, t=T, adaptive=False).band(T)
    assert abs((copied["estimate"] - band["estimate"]) / band["sd"]).max() < 0.5
    assert_allclose(copied["sd"], band["sd"], rtol=0.2)


def test_a_condition_keeps_its_band_where_its_partner_was_not_read():
    t = np.linspace(0, 10, 170)
    table = nested(4, 2, t).query("condition == 0 or t > 1")
    options = {"cluster": "subject", "group": "condition", "curve_effect": Polynomial(1)}
    sd = bm.fit(table, **LONG, **options, adaptive=False).band([0.1, 9.9])["sd"].sel(group=0)
    assert sd[0] < 2 * sd[1]


def test_many_small_groups_of_unequal_size_get_a_band():
    group = np.minimum(np.arange(14) // 3, 3)
    band = long_fit(around(np.sin(T), n=14), t=T, group=group).band(T)
    assert np.mean((band["lower"] < np.sin(T)) & (np.sin(T) < band["upper"])) > 0.9
