"""The default band against closed forms, brute force and known truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar

import bayesmean as bm
from bayesmean.effects import Polynomial
from bayesmean.estimation.spectrum import Spectrum

COLUMNS = {"t": "t", "y": "y", "curve": "curve"}
FLAT = {"order": 1, "lam": 1e9}  # the mean is a constant


def levels(n, spread, seed, m=6):
    rng = np.random.default_rng(seed)
    return rng.normal(0, spread, (n, 1)) + rng.normal(0, 0.3, (n, m))


@pytest.mark.parametrize("n", [5, 30])
def test_band_of_a_constant_is_the_t_interval_of_the_curves_averages(n):
    y = levels(n, 1, n)
    band = bm.fit(y, t=np.arange(6), curve_effect=None, **FLAT).band(2, prob=0.9)
    expected = stats.ttest_1samp(y.mean(axis=1), 0).confidence_interval(0.9)
    assert_allclose([band["lower"], band["upper"]], expected, atol=1e-3)


def test_contrast_of_constants_is_welchs_test():
    a, b = levels(10, 3, 0) + 1, levels(40, 1, 1)
    group = ["a"] * 10 + ["b"] * 40
    fit = bm.fit(np.vstack([a, b]), t=np.arange(6), group=group, curve_effect=Polynomial(0), **FLAT)
    welch = stats.ttest_ind(a.mean(axis=1), b.mean(axis=1), equal_var=False)
    band = fit.contrast("a", "b").band(3)
    assert_allclose([band["lower"], band["upper"]], welch.confidence_interval(), atol=1e-3)
    assert fit.contrast("a", "b").p_value() == pytest.approx(welch.pvalue, abs=0.015)


def test_a_covariate_costs_a_degree_of_freedom():
    y, x = levels(6, 1, 0), np.random.default_rng(1).normal(size=6)
    curve, t = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"curve": curve, "t": t, "y": y.ravel(), "x": x[curve]})
    fit = bm.fit(data, **COLUMNS, covariates=["x"], curve_effect=Polynomial(0), **FLAT)
    line, found = stats.linregress(x, y.mean(axis=1)), fit.coefficients()
    assert_allclose(found["estimate"], line.slope, rtol=1e-6)
    assert_allclose((found["upper"] - found["estimate"]) / found["sd"], stats.t.ppf(0.975, 6 - 2))


def test_a_group_of_two_curves_borrows_the_pooled_spread():
    a, b = levels(2, 1, 0), levels(20, 1, 1)
    group = ["a"] * 2 + ["b"] * 20
    fit = bm.fit(np.vstack([a, b]), t=np.arange(6), group=group, curve_effect=Polynomial(0), **FLAT)
    pooled = stats.ttest_ind(a.mean(axis=1), b.mean(axis=1)).confidence_interval()
    band = fit.contrast("a", "b").band(3)
    assert_allclose([band["lower"], band["upper"]], pooled, atol=0.03 * np.ptp(pooled))


def test_p_value_is_the_level_at_which_the_simultaneous_band_touches_zero():
    data = bm.simulate(40, 6, seed=0).assign(arm=lambda d: d.curve % 2)
    contrast, t = bm.fit(data, **COLUMNS, group="arm").contrast(0, 1), np.linspace(0, 1, 30)
    band = contrast.band(t, prob=1 - contrast.p_value(t), simultaneous=True)
    assert abs(band["estimate"] / (band["upper"] - band["estimate"])).max() == pytest.approx(
        1, 0.01
    )


def test_band_of_a_line_is_the_sandwich_filled_by_the_model():
    rng = np.random.default_rng(0)
    curve, t = np.repeat(np.arange(9), 4), rng.random(36)
    y = 3 * t * rng.normal(size=9)[curve] + rng.normal(0, 0.3, 36)
    fit = bm.fit(t=t, y=y, curve=curve, lam=1e9, curve_effect=None)

    x = np.column_stack([np.ones(36), t])
    bread = np.linalg.inv(x.T @ x)
    residuals, seen, expected = y - x @ bread @ x.T @ y, 0, 0
    for own in curve == np.arange(9)[:, None]:
        rest = np.eye(4) - x[own] @ bread @ x[own].T
        score = x[own].T @ rest @ residuals[own]
        seen, expected = (
            seen + np.outer(score, score),
            expected + x[own].T @ rest @ rest @ rest @ x[own],
        )
    variances = [np.diag(x @ bread @ meat @ bread @ x.T) for meat in (seen, expected, x.T @ x)]
    rho = np.mean(variances[0] / variances[2]) / np.mean(variances[1] / variances[2])
    covariance = x @ bread @ (seen + rho * (x.T @ x - expected)) @ bread @ x.T
    assert_allclose(fit.vcov(t), covariance, atol=1e-5 * covariance.max())


def test_with_many_curves_the_band_is_that_of_the_column_means_at_every_time():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 41)
    pulse = 2 * np.exp(-(((t - 0.5) / 0.07) ** 2))
    y = pulse * rng.normal(1, 0.5, (1000, 1)) + rng.normal(0, 0.1, (1000, 1))
    y += rng.normal(0, 0.01, y.shape)
    ratio = bm.fit(y, t=t).band(t)["sd"].values / stats.sem(y)
    assert_allclose(ratio[pulse > 0.2], 1, atol=0.05)
    assert_allclose(ratio, 1.1, atol=0.15)  # where the curves hardly vary, it allows for bias


def conditional_of(fit):
    return fit._record.kept("a test").likelihood.at(fit._record.solution.theta)


@pytest.mark.parametrize("group", [None, "arm", "phase"])
def test_one_decomposition_gives_the_likelihood_at_every_lam(group):
    data = bm.simulate(40, 5, seed=0).assign(arm=lambda d: d.curve % 2, phase=lambda d: d.index % 2)
    here = conditional_of(bm.fit(data, **COLUMNS, group=group, adaptive=False))
    spectrum, shifts = Spectrum.of(here), np.array([-3.0, 0.5, 2.0])
    others = [here.likelihood.at(here.theta - s / 2 * np.eye(len(here.theta))[0]) for s in shifts]
    assert_allclose(here.deviance + spectrum.deviances(shifts, False), [o.deviance for o in others])
    assert_allclose(np.diff(spectrum.edf(shifts)), np.diff([o.edf for o in others]))
    expected = others[1].deviance - here.deviance, -others[1].derivatives().gradient[0] / 2
    assert_allclose(spectrum.with_slope(0.5), expected)


def test_the_rescaled_deviance_is_the_least_over_sigma():
    here = conditional_of(bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None))
    least = minimize_scalar(
        lambda x: here.likelihood.at(here.theta + x - [2, 0]).deviance, (0, 0.1)
    )
    found = Spectrum.of(here).deviances(np.array([4.0]), rescale=True)
    assert_allclose(here.deviance + found, least.fun)


def test_between_few_times_the_band_is_a_brownian_bridge_at_the_median_tau():
    """Under a flat prior on tau, the six squared steps over their variance are chi-squared(5)."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=7) + rng.normal(0, 0.01, (20, 7))
    band = bm.fit(y, t=np.arange(7), order=1, curve_effect=None).band(2.5)
    of_step = (np.diff(y.mean(axis=0)) ** 2).sum() / stats.chi2.median(5)
    assert_allclose(band["sd"] ** 2, of_step / 4, rtol=0.02)


def test_lam_is_averaged_under_a_flat_prior_on_tau():
    fit = bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None)
    here, logs = conditional_of(fit), np.linspace(-2, 2, 200)  # of multiples of the fitted tau
    deviances = np.array([here.with_prior(here.log_tau + x).deviance for x in logs])
    weights = np.exp(logs + (deviances.min() - deviances) / 2)
    median = np.interp(0.5, (np.cumsum(weights) - weights / 2) / weights.sum(), logs)
    sd = np.sqrt(np.average((logs - median) ** 2, weights=weights))
    nodes = np.sort([log_tau[0] - here.log_tau[0] for log_tau, _ in fit._record.solution.nodes])
    assert_allclose(nodes, [median - sd, median + sd], atol=0.005)
    fixed = bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None, lam=fit.lam)
    assert 1.01 < (fit.band()["sd"] / fixed.band()["sd"]).mean() < 1.1


def test_uncertain_variances_add_the_spread_of_the_estimates_they_give():
    data = bm.datasets.chickweight()
    fit = bm.fit(data, t="Time", y="weight", curve="Chick", lam=1e-6, curve_effect=Polynomial(1))
    best = conditional_of(fit)
    likelihood, hyper = best.likelihood, best.likelihood.hyper

    def gradient(theta):
        return (likelihood.at(theta).derivatives().gradient - 2 * hyper.log_priors(theta)[1])[1:]

    steps = 1e-5 * np.eye(len(best.theta))[1:]
    hessian = np.array([gradient(best.theta + s) - gradient(best.theta) for s in steps]) / 1e-5
    moves = (
        np.array([likelihood.at(best.theta + s).beta - best.beta for s in steps])[:, 0, :, 0] / 1e-5
    )
    expected = 2 * moves.T @ np.linalg.solve(hessian, moves)
    added = fit._record.solution.calibration.error.covariance
    assert 2 * np.vdot(added.left, added.right) == pytest.approx(expected.trace(), rel=0.35)


@pytest.mark.parametrize("same", [True, False])
def test_smoothing_bias_cancels_only_between_groups_of_one_shape(same):
    rng = np.random.default_rng(0)
    t = np.linspace(0, 1, 30)
    a, b = (np.sin(9 * t + phase) + rng.normal(0, 1, (60, 30)) for phase in (0, 0 if same else 3))
    options = {"t": t, "curve_effect": None, "lam": 1e-5}
    fit = bm.fit(np.vstack([a, b]), group=np.repeat([0, 1], 60), **options)
    ratio = (fit.contrast(0, 1).band()["sd"] ** 2).mean() / (fit.band()["sd"] ** 2).sum(
        "group"
    ).mean()
    assert ratio == pytest.approx(0.8 if same else 1.0, abs=0.05 if same else 1e-6)


@pytest.mark.parametrize("options", [{}, {"curve_effect": None}, {"solver": "dense"}])
@pytest.mark.parametrize("deriv", [0, 1])
def test_draws_agree_with_the_bands(options, deriv):
    fit, t = bm.fit(bm.simulate(9, 8, seed=1), **COLUMNS, **options), np.linspace(0, 1, 25)
    draws = fit.draws(t, n=20_000, seed=0, deriv=deriv)
    for simultaneous in (False, True):
        band = fit.band(t, prob=0.9, simultaneous=simultaneous, deriv=deriv)
        inside = (band["lower"] < draws) & (draws < band["upper"])
        assert (inside.all("t") if simultaneous else inside).mean() == pytest.approx(0.9, abs=0.012)
    assert draws[:5].equals(fit.draws(t, n=20_000, seed=0, deriv=deriv)[:5])


def test_binned_rows_calibrate_like_the_rows():
    rng = np.random.default_rng(0)
    t = rng.random(60_000)
    fit = bm.fit(t=t, y=rng.normal(1 + t, 0.1 + t), curve=None, lam=1e3)
    x, ends = np.column_stack([np.ones_like(t), t]), np.array([[1, 0], [1, 1]])
    bread = np.linalg.inv(x.T @ x)
    seen = ((ends @ bread @ (x.T * (0.1 + t) ** 2) @ x @ bread) * ends).sum(axis=1)
    assert_allclose(fit.band([0, 1])["sd"], np.sqrt(seen), rtol=0.03)


def test_bands_cover_a_known_mean():
    t, hits = np.linspace(0.05, 0.95, 19), []
    for seed in range(80):
        band = bm.fit(bm.simulate(30, 6, seed=seed), **COLUMNS).band(t)
        hits.append((band["lower"] < bm.true_mean(t)) & (bm.true_mean(t) < band["upper"]))
    assert 0.92 < np.mean(hits) < 0.985


def test_peak_and_area_of_a_known_mean():
    rng = np.random.default_rng(0)
    t = np.linspace(10, 30, 41)
    y = 5 - (t - 18) ** 2 / 20 + rng.normal(0, 0.2, (40, 1)) + rng.normal(0, 0.1, (40, 41))
    fit = bm.fit(y, t=t)
    peak, area = fit.peak(), fit.area(between=(12, 24))
    assert peak["time_lower"] < 18 < peak["time_upper"] < peak["time_lower"] + 2
    assert peak["height_lower"] < 5 < peak["height_upper"] < peak["height_lower"] + 0.2
    assert area["lower"] < 60 - 7.2 < area["upper"]
    assert area["sd"] == pytest.approx(12 * 0.2 / np.sqrt(40), rel=0.3)
    with pytest.warns(UserWarning, match="at an end of the range"):
        assert fit.peak(trough=True)["time"] == 30
    with pytest.raises(ValueError, match="Fit with order=3"):
        fit.peak(deriv=2)


def test_a_periodic_peak_may_lie_at_the_join():
    t = np.arange(24.0)
    y = np.cos(2 * np.pi * t / 24) + np.random.default_rng(0).normal(0, 0.3, (30, 24))
    peak = bm.fit(y, t=t, period=24).peak()
    width = peak["time_upper"] - peak["time_lower"]
    assert -peak["time_lower"] % 24 < width < 3


def test_stretches_are_where_the_groups_differ():
    rng = np.random.default_rng(0)
    t = np.linspace(0, 10, 51)
    gap = np.exp(-2 * (t - 3) ** 2) - np.exp(-2 * (t - 7) ** 2)
    y = np.vstack([gap + levels(30, 0.2, 1, 51), levels(30, 0.2, 2, 51)])
    order = rng.permutation(60)
    contrast = bm.fit(y[order], t=t, group=np.repeat(["a", "b"], 30)[order]).contrast("a", "b")
    found = contrast.stretches()
    assert found["sign"].tolist() == [1, -1]
    assert_allclose(found[["start", "end"]], [[2.1, 3.9], [6.1, 7.9]], atol=0.3)
    assert contrast.p_value() < 1e-6


def test_covariates_are_in_their_own_units():
    rng = np.random.default_rng(0)
    data = bm.simulate(80, 6, sigma=0.01, seed=0)
    data = data.assign(dose=rng.normal(500, 40, 480), age=rng.uniform(20, 80, 480))
    data["site"] = pd.Categorical(rng.choice(["x", "y"], 480))
    data["y"] = data.t + 0.02 * data.dose + 0.1 * data.t * data.age + 2 * (data.site == "y")
    data["y"] += rng.normal(0, 0.01, 480)
    fit = bm.fit(data, **COLUMNS, covariates=["dose", "site", bm.smooth("age")])
    assert_allclose(fit.coefficients()["estimate"], [0.02, 2], rtol=0.005)
    assert_allclose(fit.coefficient("age").mean([0.2, 0.8]), [0.02, 0.08], atol=1e-3)
    assert fit.at(dose=100, age=50, site="y").mean(0.5) == pytest.approx(7, abs=0.03)
    average = 0.5 + 0.02 * data.dose.mean() + 0.05 * data.age.mean() + 2 * (data.site == "y").mean()
    assert fit.mean(0.5) == pytest.approx(average, abs=0.01)


@pytest.mark.parametrize("rare", [1, 2, 4])
def test_a_covariate_that_few_curves_have_gets_an_honest_interval(rare):
    hits = 0
    for seed in range(60):
        y, x = levels(25, 1, seed), {"x": 1.0 * (np.arange(25) < rare)}
        found = bm.fit(y, t=np.arange(6), covariates=x, curve_effect=Polynomial(0)).coefficients()
        hits += (found["lower"] < 0 < found["upper"]).item()
    assert hits >= 53


def test_a_mean_too_fine_for_any_basis_still_allows_for_the_curves(monkeypatch):
    monkeypatch.setattr("bayesmean.estimation.resolution.MOST_KNOTS", 60)
    t = np.linspace(0, 1, 900)
    y = 3 * np.sin(200 * t) + levels(40, 1, 0, len(t))
    fit = bm.fit(y, t=t, curve_effect=None)
    assert fit.edf > 60
    assert fit.area()["sd"] == pytest.approx(stats.sem(y.mean(axis=1)), rel=0.35)
