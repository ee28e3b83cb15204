"""Choosing lam and the knots."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import minimize, minimize_scalar

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial
from bayesmean.estimation import newton, resolution

COLUMNS = {"t": "t", "y": "y", "curve": "curve"}


def curves(mean, n, m, noise=0.3, seed=0, common=False):
    rng = np.random.default_rng(seed)
    t = np.tile(np.linspace(0, 1, m), (n, 1)) if common else rng.random((n, m))
    y = (
        mean(t)
        + rng.normal(size=(n, 1))
        + rng.normal(size=(n, 1)) * t
        + rng.normal(0, noise, (n, m))
    )
    return pd.DataFrame({"curve": np.repeat(np.arange(n), m), "t": t.ravel(), "y": y.ravel()})


@pytest.mark.parametrize("name", ["chickweight", "sleepstudy"])
def test_no_other_optimiser_does_better(name):
    t, y, curve = {"chickweight": ("Time", "weight", "Chick")}.get(
        name, ("Days", "Reaction", "Subject")
    )
    fit = bm.fit(getattr(bm.datasets, name)(), t=t, y=y, curve=curve)
    solution, likelihood = fit._record.solution, fit._record.kept("a test").likelihood

    def objective(x):
        theta = np.append(solution.loose, x)
        return likelihood.at(theta).deviance - 2 * solution.hyper.log_priors(theta)[0].sum()

    found = solution.theta[1:]
    assert objective(found) - minimize(objective, found, method="BFGS").fun < 0.02


@pytest.mark.parametrize("options", [{}, {"group": "arm", "covariates": ["x", bm.smooth("z")]}])
def test_each_tau_has_the_highest_likelihood_at_the_fitted_variances(options):
    data = curves(lambda t: np.sin(6 * t), 60, 6, noise=0.8).assign(arm=lambda d: d.curve % 2)
    data = data.assign(x=np.sin(data.curve), z=np.cos(data.curve))
    data["y"] += data.z * np.cos(7 * data.t)
    fit = bm.fit(data, **COLUMNS, adaptive=False, **options)
    here = fit._record.kept("a test").likelihood.at(fit._record.solution.theta)
    best = minimize(lambda x: here.with_prior(x).deviance, here.log_tau + 0.3)
    assert here.deviance - best.fun < 0.005


def test_variance_components_are_recovered():
    rng = np.random.default_rng(1)
    t = rng.random((3000, 6))
    x = np.sqrt(3) * np.abs(t[:, :, None] - t[:, None]) / 0.2
    covariance = 4 + 1.5**2 * (1 + x) * np.exp(-x) + 0.5**2 * np.eye(6)
    y = np.sin(5 * t) + (np.linalg.cholesky(covariance) @ rng.normal(size=(3000, 6, 1)))[..., 0]
    ids = np.repeat(np.arange(3000), 6)
    fit = bm.fit(t=t.ravel(), y=y.ravel(), curve=ids, curve_effect=Polynomial(0) + Matern(1.5))
    variances, scale = fit._record.solution.variances, fit._record.solution.standard.scale
    sd, length = np.exp(variances.curve.processes[0][1])
    found = [fit.sigma, scale * np.sqrt(variances.curve.polynomial[0, 0]), scale * sd, length]
    assert_allclose(found, [0.5, 2, 1.5, 0.2], rtol=0.06)


@pytest.mark.parametrize("period", [None, 3.0])
def test_few_readings_keep_their_noise_where_the_likelihood_is_highest_at_none(period):
    y = [2.561, 1.513, 1.183, 1.13, -0.234, -1.735, -1.94, -0.955, -0.04, 0.974, 2.393, 3.802]
    t = np.linspace(0, 1, 12)
    fit = bm.fit(t=t, y=y, curve=None, period=period)
    assert fit.edf < 11
    assert 0.1 < fit.sigma < 0.5
    assert fit.band(t)["sd"].min() > 0.05
    interpolant = bm.fit(t=t, y=y, curve=None, period=period, lam=0)
    assert_allclose(interpolant.mean(t), y, atol=1e-6)
    assert interpolant.sigma == fit.sigma
    assert interpolant.band(t)["sd"].min() > 0.05


def test_a_failed_search_raises(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 2)
    with pytest.raises(bm.ConvergenceError, match="without settling"):
        bm.fit(bm.datasets.cd4(), t="month", y="cd4", curve="subject")


def test_cross_validation_is_refitting_without_each_curve():
    data = curves(lambda t: 2 * np.sin(6 * t), 12, 6)
    options = {**COLUMNS, "curve_effect": None, "domain": (0, 1)}

    def error(log_lam):
        lam = np.exp(log_lam) * 12 / 11  # the same prior, on one curve fewer
        return sum(
            ((own.y - bm.fit(data.drop(own.index), **options, lam=lam).mean(own.t)) ** 2).sum()
            for _, own in data.groupby("curve")
        )

    found = np.log(bm.fit(data, **options, lam="cv").lam)
    assert error(found) < min(error(found + step) for step in (-3, -0.05, 0.05, 3))


def test_gcv_minimises_its_criterion():
    rng = np.random.default_rng(2)
    t = np.linspace(0, 1, 60)
    y = np.sin(7 * t) + rng.normal(0, 0.3, 60)
    smoother = [make_smoothing_spline(t, unit, lam=1e-4)(t) for unit in np.eye(60)]
    penalty = (np.linalg.inv(smoother) - np.eye(60)) / 1e-4

    def criterion(log_lam):
        hat = np.linalg.inv(np.eye(60) + 60 * np.exp(log_lam) * penalty)
        return ((y - hat @ y) ** 2).sum() / (60 - hat.trace()) ** 2

    best = minimize_scalar(criterion, bounds=(-16, -6)).x
    assert np.log(bm.fit(t=t, y=y, curve=None, lam="gcv").lam) == pytest.approx(best, abs=1e-2)


@pytest.mark.parametrize("method", ["cv", "gcv"])
def test_validated_lam_works_with_a_curve_effect(method):
    band = bm.fit(curves(lambda t: np.sin(6 * t), 80, 8), **COLUMNS, lam=method).band()
    assert np.abs((band["estimate"] - np.sin(6 * band.t)) / band["sd"]).max() < 3.5


@pytest.mark.parametrize(
    ("n", "m", "common"), [(400, 10, False), (12, 300, False), (30, 400, True)]
)
def test_fast_oscillation_is_resolved(n, m, common):
    def mean(t):
        return 0.4 * np.sin(2 * np.pi * 25 * t)

    fit = bm.fit(curves(mean, n, m, common=common), **COLUMNS)
    t = np.linspace(0.01, 0.99, 700)
    error = fit.mean(t).values - mean(t)
    assert fit.edf > 75
    assert np.std(error - np.polyval(np.polyfit(t, error, 1), t)) < 0.1


@pytest.mark.usefixtures("always_compress")
@pytest.mark.parametrize("ripple", [0.0, 0.6])
def test_only_detail_that_curves_share_adds_knots(ripple):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 100)
    own = np.sin(2 * np.pi * (rng.uniform(10, 20, (30, 1)) * t + rng.random((30, 1))))
    y = rng.poisson(np.exp(2 + own + ripple * np.sin(2 * np.pi * 12 * t))) * 1.0
    y[rng.random(y.shape) < 0.1] = np.nan
    knots = len(bm.fit(y, t=t, family="poisson", adaptive=False)._record.solution.basis)
    assert knots > 60 if ripple else knots < 40


def test_running_out_of_knots_is_never_silent(monkeypatch):
    monkeypatch.setattr(resolution, "MOST_KNOTS", 40)
    with pytest.warns(RuntimeWarning, match="finer detail than the limit of 40 knots"):
        bm.fit(curves(lambda t: np.sin(300 * t), 200, 10), **COLUMNS)


@pytest.mark.parametrize("cycles", [1, 1500])
def test_many_independent_rows_give_the_right_curve(cycles):
    rng = np.random.default_rng(cycles)
    t = rng.random(200_000)
    fit = bm.fit(t=t, y=np.sin(2 * np.pi * cycles * t) + rng.normal(0, 0.3, len(t)), curve=None)
    band = fit.band(rng.random(2000))
    truth = np.sin(2 * np.pi * cycles * band.t)
    assert np.sqrt(((band["estimate"] - truth) ** 2).mean()) < (0.006 if cycles == 1 else 0.1)
    assert fit.sigma == pytest.approx(0.3, rel=0.05)
    assert ((band["lower"] < truth) & (truth < band["upper"])).mean() > 0.9


def test_binning_leaves_the_exact_optimum():
    data = bm.simulate(6000, 1, seed=0)
    fit = bm.fit(data, t="t", y="y", curve=None)
    for factor in (0.95, 1.05):
        other = bm.fit(data, t="t", y="y", curve=None, lam=fit.lam * factor)
        assert other.log_marginal_likelihood < fit.log_marginal_likelihood
