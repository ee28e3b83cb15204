"""Derivatives, areas, peaks and draws of single curves."""

import numpy as np
import pandas as pd
import pytest
from joint_gaussian import VISITS, JointGaussian, Points, cohort, fitted
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm

TIMES = np.array([0.4, 2.6, 5.0, 8.7])
NEW = cohort(1, n=1, m=4, times=VISITS).assign(curve="new")


@pytest.fixture(scope="module")
def fit():
    effect = bm.effects.Polynomial(1) + bm.effects.Matern(2.5)
    return fitted(cohort(0, times=VISITS), order=3, curve_effect=effect)


def textbook(fit, label, t):
    others = [fit._record.schema.encode(NEW)] * (label == "new")
    points = Points(fit._estimand.grid(t).t, np.ones((len(t), 1)), np.full(len(t), label, object))
    return JointGaussian(fit, *others).at(points)


def asked(label):
    return {"new": NEW} if label == "new" else {"curves": label}


@pytest.mark.parametrize("label", ["c3", "new"])
@pytest.mark.parametrize("deriv", [1, 2])
def test_derivatives_are_the_differences_of_the_joint_gaussian(fit, label, deriv):
    step = 0.01
    estimate, covariance = textbook(fit, label, np.ravel(TIMES[:, None] + [-step, 0, step]))
    weights = np.kron(np.eye(4), [[-0.5, 0, 0.5], [1, -2, 1]][deriv - 1]) / step**deriv
    found = fit.predict(TIMES, deriv=deriv, calibrate=False, **asked(label)).squeeze()
    assert_allclose(found["estimate"], weights @ estimate, atol=2e-3)
    sd = np.sqrt(np.diag(weights @ covariance @ weights.T))
    assert_allclose(found["sd"], sd, rtol=(1e-3, 0.03)[deriv - 1])


@pytest.mark.usefixtures("not_nudged")
@pytest.mark.parametrize("label", ["c3", "new"])
def test_draws_and_areas_have_the_moments_of_the_joint_gaussian(fit, label, monkeypatch):
    t, curves = np.linspace(1, 8, 141), fit.trajectories(**asked(label))
    estimate, covariance = textbook(fit, label, t)
    draws = curves.draws(t[::35], n=20_000, seed=0, calibrate=False).squeeze("curve")
    some = covariance[::35, ::35]
    assert_allclose(draws.mean("draw"), estimate[::35], atol=0.03 * some.max() ** 0.5)
    assert_allclose(np.cov(draws.T), some, atol=0.04 * some.max())

    monkeypatch.setattr("bayesmean.results.record.Record.variation_if", lambda *_: None)
    weights = np.r_[0.5, np.ones(139), 0.5] / 20
    (area,) = curves.area((1, 8)).to_dataframe().itertuples()
    assert area.estimate == pytest.approx(weights @ estimate, abs=2e-3)
    assert area.sd == pytest.approx(np.sqrt(weights @ covariance @ weights), rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"cluster": "family"}])
@pytest.mark.parametrize("new", [None, NEW.assign(family="c1")])
def test_joint_answers_have_the_calibrated_sd_of_pointwise_ones(options, new):
    table = cohort(0).assign(
        family=lambda x: "c" + (x["curve"].str[1:].astype(int) // 3).astype(str)
    )
    curves = fitted(table, **options).trajectories(new=new)
    pointwise, joint = (curves.band(TIMES, simultaneous=kind) for kind in (False, True))
    assert_allclose(joint["sd"], pointwise["sd"], rtol=1e-8)
    assert (joint["upper"] > pointwise["upper"]).all()


def test_a_subjects_slope_holds_to_the_ends_of_the_readings():
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 11)
    slopes = rng.normal(size=12)
    y = rng.normal(slopes.repeat(3)[:, None] * t, 0.05)
    table = pd.DataFrame({"y": y.ravel(), "t": np.tile(t, 36), "curve": np.arange(y.size) // 11})
    fit = fitted(table.assign(subject=table["curve"] // 3), cluster="subject")
    found = fit.predict([0, 5, 10], deriv=1, level="subject")["estimate"]
    assert_allclose(found, np.tile(slopes[:, None], 3), atol=0.05)


def test_drug_levels_have_peaks_areas_and_slopes_in_their_own_units():
    rng, t, n = np.random.default_rng(0), np.linspace(1, 9, 17), 20
    top, when = rng.normal([[3], [5]], [[0.4], [0.5]], (2, n))

    def level(t):
        return np.exp(top[:, None] - (t - when[:, None]) ** 2 / 8)

    fit = bm.fit(level(t) * rng.lognormal(0, 0.05, (n, len(t))), t=t, transform="log")
    curves, fine = fit.trajectories(), np.linspace(1, 9, 801)
    peak, area = curves.peak().to_dataframe(), curves.area().to_dataframe()
    slope = fit.predict([3.0], deriv=1).to_dataframe()
    truths = [
        (peak, "time_", when),
        (peak, "height_", np.exp(top)),
        (area, "", np.trapezoid(level(fine), fine)),
        (slope, "", level(3.0)[:, 0] * (when - 3) / 4),
    ]
    for table, name, truth in truths:
        lower, upper = table[f"{name}lower"].to_numpy(), table[f"{name}upper"].to_numpy()
        assert ((lower < truth) & (truth < upper)).sum() >= stats.binom.ppf(0.005, n, 0.95)
        assert np.mean(upper - lower) < 1.2 * truth.std()
    draws = curves.draws([5.0], n=200, seed=0).to_dataframe()["draws"]
    assert_allclose(draws.groupby("curve").median(), level(5.0)[:, 0], rtol=0.06)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"deriv": 2}, "needs smoother curves"),
        ({"deriv": 3}, "higher order"),
        ({"deriv": -1}, "deriv must be"),
        ({"deriv": 1, "target": "reading"}, "Noise has no derivative"),
    ],
)
def test_derivatives_that_do_not_exist_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted(cohort(0, times=VISITS), order=3).predict(**arguments)
