"""Answers for single curves follow the variation that is seen, where the model misses it."""

import numpy as np
import pandas as pd
import pytest
from joint_gaussian import VISITS, JointGaussian, Points, cohort, fitted
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.model.mean import Query

GRID = np.linspace(0, 10, 41)


def bump(t):
    return 5 * np.exp(-2 * (t - 7) ** 2)


def loud_late(t):
    return 0.1 + 0.06 * t


@pytest.mark.parametrize("options", [{}, {"group": "arm", "weights": "w"}, {"period": 10}])
def test_the_covariance_is_the_average_second_moment_of_the_effects(options):
    fit = fitted(cohort(0, times=VISITS, shape=bump), **options)
    joint, t = JointGaussian(fit), np.array([0.0, 1.3, 7.1, 9.9])
    u, no_mean = fit._estimand.grid(t).t, np.zeros((4, fit._record.solution.model.mean.terms))
    moments = []
    for label in fit._record.frame.labels:
        effect, covariance = joint.at(Points(u, no_mean, np.full(4, label, dtype=object)))
        effect -= joint.standard.centre
        moments.append(covariance + np.outer(effect, effect))
    assert_allclose(fit.covariance(t), np.mean(moments, axis=0), atol=1e-4)


@pytest.mark.parametrize("compress", [False, True])
def test_dense_curves_have_the_components_of_their_sample(compress, monkeypatch):
    monkeypatch.setattr("bayesmean.estimation.problem._CHEAP", 0 if compress else np.inf)
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 601)
    shapes = np.array([3 + 0 * t, bump(t), 0.5 * bump(t + 4.5)])
    curves = np.sin(t) + rng.normal(size=(60, 3)) @ shapes
    fit = bm.fit(rng.normal(curves, 0.2), t=t)
    assert (fit._record.solution.layout.longest < len(t)) == compress
    t, expected = t[::3], np.cov(curves[:, ::3].T)
    assert_allclose(fit.covariance(t), expected, atol=0.02 * expected.max())
    found, vectors = fit.components(3), np.linalg.eigh(expected)[1][:, :-4:-1]
    cosines = np.abs(np.diag(found["function"].to_numpy() @ vectors)) / np.sqrt(len(t))
    assert cosines.min() > 0.99
    moments = (found["score"] ** 2 + found["score_sd"] ** 2).mean("curve")
    assert_allclose(moments, found["variance"], rtol=1e-3)


@pytest.mark.usefixtures("not_nudged")
@pytest.mark.parametrize("is_new", [False, True])
def test_the_variance_is_that_of_the_same_estimate_under_the_covariance_that_is_seen(is_new):
    table = cohort(0, n=80, times=VISITS, shape=bump, noise=loud_late)
    fit, rows = fitted(table, weights="w"), table.query("curve == 'c3'").sort_values("t")
    t = np.append(rows["t"], [1.3, 7.1, 10.5])
    model, m = fit.covariance(t, calibrate=False).to_numpy(), len(rows)
    noise = fit.sigma**2 / np.append(rows["w"] / table["w"].mean(), np.ones(3))
    multiples = fit._record._variation.noise.variance(fit._estimand.grid(t).t, periodic=False)
    assert np.ptp(multiples) > 0.2  # so that the noise has a part in what follows
    excess = fit.covariance(t).to_numpy() - model + np.diag(noise * (multiples - 1))

    asked = {"new": rows} if is_new else {"curves": "c3"}
    if is_new:  # a new subject's readings also tell of the mean
        query = Query(fit._estimand.grid(t).t, np.ones((1, 1)))
        model = (
            model
            + fit._record.solution.posterior.moments(query, joint=True)[1] * fit._record.scale**2
        )
    weights = np.linalg.solve((model + np.diag(noise))[:m, :m], model[:m, m:])
    error = np.vstack([-weights, np.eye(3)])
    found, plain = (
        fit.predict(t[m:], target="reading", calibrate=calibrate, **asked)["sd"][0] ** 2
        for calibrate in (True, False)
    )
    assert_allclose(found - plain, np.diag(error.T @ excess @ error), rtol=1e-6)


def coverage(fit, table, known, **options):
    """At each time of the grid, the share of readings in the interval from the known ones."""
    new = table.assign(y=table["y"].where(table["t"].isin(known)))
    found = fit.predict(GRID, new=new, target="reading", **options)
    y = table.pivot(index="curve", columns="t", values="y").loc[found.indexes["curve"]].to_numpy()
    return ((found["lower"] < y) & (y < found["upper"])).mean("curve").drop_sel(t=known)


@pytest.mark.parametrize("known", [[], [0.0, 2.5, 5.0]])
def test_intervals_cover_where_the_curves_vary_most(known):
    first, later = (
        cohort(seed, n=n, m=41, times=GRID, shape=bump, noise=loud_late)
        for seed, n in ((0, 150), (1, 400))
    )
    fit = fitted(first)
    assert coverage(fit, later, known, calibrate=False).min() < 0.8
    assert_allclose(coverage(fit, later, known), 0.95, atol=0.05)


@pytest.mark.parametrize("curve", [None, "curve"])
def test_without_a_curve_effect_a_reading_has_the_spread_of_its_time(curve):
    rng, t = np.random.default_rng(0), np.tile(GRID, 60)
    table = pd.DataFrame({"t": t, "y": rng.normal(np.sin(t), loud_late(t))})
    fit = fitted(table.assign(curve=np.arange(len(t)) // 41), curve=curve, curve_effect=None)
    found = fit.predict([1, 5, 9], new={}, target="reading")["sd"][0]
    assert_allclose(found, loud_late(np.array([1, 5, 9])), rtol=0.1)


def test_constant_noise_is_seldom_given_a_shape():
    rng, spans = np.random.default_rng(0), []
    for _ in range(20):
        t = rng.random(40)
        fit = bm.fit(t=t, y=rng.normal(np.sin(4 * t), 0.3), curve=None)
        spans.append(np.ptp(fit._record._variation.noise.log_variance))
    assert np.mean(np.array(spans) == 0) >= 0.7


@pytest.mark.usefixtures("not_nudged")
def test_compressing_curves_changes_the_correction_little(request, monkeypatch):
    table, t = cohort(4, n=12, m=300, noise=loud_late), np.linspace(0.5, 9.5, 10)
    monkeypatch.setattr("bayesmean.estimation.problem._CHEAP", np.inf)
    whole = fitted(table, curve_effect=bm.effects.Polynomial(1) + bm.effects.Matern())
    request.getfixturevalue("always_compress")
    compressed = fitted(table, curve_effect=whole.curve_effect)
    assert compressed._record.solution.layout.longest < 300 <= whole._record.solution.layout.longest
    found, expected = (fit.predict(t, curves="c1")["sd"] for fit in (compressed, whole))
    assert_allclose(found, expected, rtol=0.1)
    assert expected[0, -1] > 2 * expected[0, 0]


def test_noise_is_not_taken_for_smaller_where_the_curves_pass_through_it():
    rng = np.random.default_rng(0)
    t = np.append(np.linspace(0, 1, 20), [4, 6, 8, 10])
    x = np.sqrt(3) * np.abs(t[:, None] - t)
    covariance = (1 + x) * np.exp(-x) + 0.3**2 * np.eye(len(t))
    fit = bm.fit(rng.multivariate_normal(0 * t, covariance, 200, method="cholesky"), t=t)
    assert_allclose(fit._record._variation.noise.log_variance, 0, atol=0.2)
