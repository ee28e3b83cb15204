"""The marginal model against closed forms, estimating equations and known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmean as bm

NAMES = {"t": "t", "y": "y", "curve": "id"}
GRID = np.linspace(0, 1, 11)


def long(t, y, **columns):
    t = np.broadcast_to(t, y.shape)
    each = {name: np.repeat(x, y.shape[1]) for name, x in columns.items()}
    ids = np.repeat(np.arange(len(y)), y.shape[1])
    return pd.DataFrame({"id": ids, "t": t.ravel(), "y": y.ravel(), **each})


def estimating_equations(x, y, ids, inverse, slope, variance, weight=1.0):
    """Liang and Zeger's estimate under independence, and its robust standard errors."""
    beta = np.zeros(x.shape[1])
    for _ in range(100):
        eta = x @ beta
        gain = weight * slope(eta) / variance(inverse(eta))
        bread = np.linalg.inv(x.T * (gain * slope(eta)) @ x)
        scores = x * (gain * (y - inverse(eta)))[:, None]
        beta += (bread @ scores.sum(axis=0)).clip(-1, 1)
    by_curve = pd.DataFrame(scores).groupby(np.asarray(ids)).sum().to_numpy()
    return beta, np.sqrt(np.diag(bread @ by_curve.T @ by_curve @ bread))


FORMS = {
    "binomial": (special.expit, stats.logistic.pdf, lambda mu: mu * (1 - mu)),
    "poisson": (np.exp, np.exp, lambda mu: mu),
    "gamma": (np.exp, np.exp, np.square),
}


def readings(family, rng, eta):
    if family == "binomial":
        return rng.binomial(1, special.expit(eta))
    return rng.poisson(np.exp(eta)) if family == "poisson" else rng.gamma(4, np.exp(eta) / 4)


@pytest.mark.parametrize("family", FORMS)
@pytest.mark.parametrize("curve_effect", [None, "auto"])
def test_a_large_lam_gives_the_estimating_equations_of_a_line(family, curve_effect):
    rng = np.random.default_rng(0)
    t, x = np.linspace(0, 1, 4), rng.integers(2, size=600)
    y = readings(family, rng, -0.5 + t + (0.4 * x + rng.normal(0, 0.7, 600))[:, None])
    data = long(t, y, x=x)
    design = np.column_stack([np.ones(len(data)), data["t"], data["x"]])
    beta, se = estimating_equations(design, data["y"].to_numpy(), data["id"], *FORMS[family])
    fit = bm.fit(data, **NAMES, covariates="x", family=family, lam=1e6, curve_effect=curve_effect)
    effect = fit.coefficients().isel(covariate=0)
    assert np.log(effect["estimate"]) == pytest.approx(beta[2], abs=0.25 * se[2])
    assert effect["sd"] / effect["estimate"] == pytest.approx(se[2], rel=0.06)
    expected = FORMS[family][0](beta[0] + beta[1] * t)
    np.testing.assert_allclose(fit.at(x=0).mean(t), expected, rtol=0.02)


def test_toenail_agrees_with_statsmodels():
    # statsmodels.formula.api.gee("severe ~ month + treatment", "patient", toenail,
    #     family=Binomial(), cov_struct=Independence()).fit(), by the visits of those who made all 7
    data = bm.datasets.toenail()
    data = data[data.groupby("patient")["visit"].transform("size") == 7]
    model = {"t": "month", "y": "severe", "curve": "patient", "covariates": "treatment"}
    fit = bm.fit(data, **model, family="binomial", lam=1e6, curve_effect=None)
    effect = fit.coefficients().isel(covariate=0)
    assert np.log(effect["estimate"]) == pytest.approx(-0.0883, abs=0.005)
    assert effect["sd"] / effect["estimate"] == pytest.approx(0.2569, rel=0.03)


def test_the_answer_is_the_mean_of_the_curves_and_not_the_typical_one():
    rng = np.random.default_rng(1)
    t = rng.random((2000, 5))
    y = rng.poisson(np.exp(np.sin(5 * t) + rng.normal(0, 0.8, (2000, 1))))
    y *= rng.random((2000, 1)) < 0.7
    mean = bm.fit(long(t, y), **NAMES, family="poisson").mean(GRID)
    np.testing.assert_allclose(mean, 0.7 * np.exp(np.sin(5 * GRID) + 0.32), rtol=0.15)


def test_the_band_covers_under_overdispersion_and_dropout():
    held = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        t = np.sort(rng.random((150, 6)))
        y = rng.poisson(2 * np.exp(np.sin(4 * t)) * rng.gamma(2, 0.5, (150, 1)))
        leaves = (y > 5) & (rng.random(y.shape) < 0.5)
        data = long(t, y)[(leaves.cumsum(axis=1) == leaves).ravel()]
        band, truth = (
            bm.fit(data, **NAMES, family="poisson").band(GRID),
            2 * np.exp(np.sin(4 * GRID)),
        )
        held.append((band["lower"] <= truth) & (truth <= band["upper"]))
    assert np.mean(held) > 0.88


def test_trials_and_exposure_give_the_pooled_share_and_rate():
    rng = np.random.default_rng(2)
    size = rng.integers(1, 40, (80, 5))
    data = long(rng.random((80, 5)), rng.binomial(size, 0.3)).assign(n=size.ravel())
    pooled, flat = data["y"].sum() / size.sum(), {"order": 1, "lam": 1e9, "curve": None}
    share = bm.fit(data, t="t", y="y", family="binomial", trials="n", **flat).band(0.5)
    assert share["estimate"] == pytest.approx(pooled, rel=1e-3)
    assert share["sd"] == pytest.approx(np.sqrt(0.21 / size.sum()), rel=0.15)
    rate = bm.fit(data, t="t", y="y", family="poisson", exposure=size.ravel() * 1e6, **flat)
    assert rate.mean(0.5) == pytest.approx(pooled / 1e6, rel=1e-3)


@pytest.mark.parametrize(("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
@pytest.mark.parametrize("curve", ["id", None])
def test_readings_that_are_all_alike_give_about_the_rule_of_three(family, value, curve):
    data = long(np.random.default_rng(3).random((50, 6)), np.full((50, 6), value))
    band = bm.fit(data, t="t", y="y", curve=curve, family=family).band(GRID)
    near, far = (band["upper"], band["lower"]) if value else (band["lower"], band["upper"])
    assert (near == value).all()
    assert (abs(band["estimate"] - value) < 1 / 300).all()
    assert (abs(far - value) > 3 / 300).all()
    assert abs(far[5] - value) < 20 / 300


def test_a_group_without_events_leaves_the_other_alone():
    rng = np.random.default_rng(4)
    arm = np.arange(120) % 2
    y = rng.binomial(1, special.expit(rng.normal(size=(120, 1)) + 0 * GRID)) * arm[:, None]
    fit = bm.fit(long(GRID, y, arm=arm), **NAMES, group="arm", family="binomial")
    none, some = (fit.band(0.5).sel(group=k) for k in (0, 1))
    assert none["lower"] == 0
    assert 3 / 660 < none["upper"] < 0.05
    assert some["estimate"] == pytest.approx(y[1::2].mean(), abs=0.04)
    assert fit.contrast(1, 0).p_value() < 1e-6


def test_the_band_holds_exact_zeros_and_ones_around_an_onset():
    rng = np.random.default_rng(5)
    t = np.linspace(0, 1, 21)
    y = t > 0.3 + 0.4 * rng.beta(2, 2, (60, 1))
    band = bm.fit(long(t, y), **NAMES, family="binomial").band(t)
    assert (band["lower"][:7] == 0).all()
    assert (band["upper"][14:] == 1).all()
    assert (band["upper"][:5] < 0.06).all()
    np.testing.assert_allclose(band["estimate"], y.mean(axis=0), atol=0.08)


def test_swapping_yes_and_no_mirrors_the_band():
    data, model = bm.datasets.bacteria(), {"t": "week", "y": "y", "curve": "ID"}
    yes = bm.fit(data, **model, family="binomial").band([0, 5, 11])
    no = bm.fit(data.assign(y=data["y"] == 0), **model, family="binomial").band([0, 5, 11])
    np.testing.assert_allclose(yes["lower"], 1 - no["upper"], atol=1e-4)


def test_gamma_follows_the_unit_of_the_readings():
    data, model = bm.datasets.chickweight(), {"t": "Time", "y": "weight", "curve": "Chick"}
    grams = bm.fit(data, **model, family="gamma").band([0, 10])
    tiny = bm.fit(data.assign(weight=data["weight"] * 1e-12), **model, family="gamma").band([0, 10])
    np.testing.assert_allclose(tiny["upper"] * 1e12, grams["upper"], rtol=2e-3)
    assert grams["estimate"][1] == pytest.approx(
        data.query("Time == 10")["weight"].mean(), rel=0.03
    )


def test_a_survey_gives_the_weighted_share_with_its_design_error():
    rng = np.random.default_rng(6)
    high = rng.random(400) < 0.5
    y, w = rng.binomial(1, np.where(high, 0.7, 0.2)[:, None], (400, 5)), np.where(high, 1.0, 4.0)
    data, flat = long(np.arange(5), y, w=w), {"order": 1, "lam": 1e9}
    band = bm.fit(data, **NAMES, sampling_weights="w", family="binomial", **flat).band(2)
    share = np.average(y.mean(axis=1), weights=w)
    assert band["estimate"] == pytest.approx(share, abs=0.005)
    error = np.linalg.norm(w * (y.mean(axis=1) - share)) / w.sum()
    assert band["sd"] == pytest.approx(error, rel=0.06)


@pytest.mark.parametrize("crossed", [None, "item"])
def test_clusters_set_the_width_of_the_band(crossed):
    rng = np.random.default_rng(7)
    subject, item = np.divmod(np.arange(120), 6)
    y = rng.poisson(3 * rng.gamma(4, 0.25, 20)[subject, None], (120, 8))
    data = long(np.arange(8), y, subject=subject, item=item)
    fit = bm.fit(data, **NAMES, cluster="subject", crossed=crossed, family="poisson")
    each, average = y.reshape(20, -1).mean(axis=1), fit.average()
    assert average["estimate"] == pytest.approx(each.mean(), rel=0.03)
    assert average["sd"] == pytest.approx(stats.sem(each), rel=0.2)


def test_a_cycle_joins_and_its_slope_peak_and_area_are_on_the_scale_of_the_data():
    rng = np.random.default_rng(8)
    t = rng.random((400, 8))
    y = rng.poisson(5 * np.exp(np.sin(2 * np.pi * t)))
    fit = bm.fit(long(t, y), **NAMES, family="poisson", period=1)
    assert fit.mean(0) == pytest.approx(float(fit.mean(1)))
    assert fit.mean(0.0, deriv=1) == pytest.approx(10 * np.pi, rel=0.15)
    assert fit.peak()["time"] == pytest.approx(0.25, abs=0.02)
    assert fit.peak()["height"] == pytest.approx(5 * np.e, rel=0.04)
    assert fit.area()["estimate"] == pytest.approx(5 * special.i0(1), rel=0.02)


def test_contrasts_on_each_scale_follow_from_the_means():
    model = {"t": "month", "y": "severe", "curve": "patient", "group": "treatment"}
    fit = bm.fit(bm.datasets.toenail(), **model, family="binomial")
    b, a = fit.mean(6).to_numpy()
    expected = {"difference": a - b, "ratio": a / b, "odds": a / (1 - a) / (b / (1 - b))}
    for scale, value in expected.items():
        contrast = fit.contrast("terbinafine", "itraconazole", scale=scale)
        assert contrast.mean(6) == pytest.approx(value)


@pytest.mark.parametrize("columns", [12, 400])
def test_a_matrix_gives_its_column_means(columns):
    rng = np.random.default_rng(9)
    t = np.linspace(0, 1, columns)
    y = rng.random((500, columns)) < special.expit(2 * np.sin(5 * t) + rng.normal(size=(500, 1)))
    band = bm.fit(y, t=t, family="binomial").band(t)
    errors = (band["estimate"] - y.mean(axis=0)) / stats.sem(y * 1.0)
    assert np.sqrt(np.mean(errors**2)) < 1


@pytest.mark.parametrize(("curve", "seed"), [("id", 10), ("id", 11), ("id", 13), (None, 10)])
def test_a_time_that_separates_no_from_yes_is_found(curve, seed):
    t = np.random.default_rng(seed).random((80, 6))
    fit = bm.fit(long(t, t > 0.5), t="t", y="y", curve=curve, family="binomial")
    band = fit.band([0.25, 0.75])
    assert band["upper"][0] < 0.1
    assert band["lower"][1] > 0.9


def test_rate_ratios_within_and_between_curves_are_told_apart():
    rng = np.random.default_rng(11)
    level, own = rng.normal(size=(300, 1)), rng.normal(size=(300, 5))
    own -= own.mean(axis=1, keepdims=True)
    data = long(np.arange(5), rng.poisson(np.exp(1 + 0.5 * level - 0.2 * own)))
    fit = bm.fit(data.assign(x=(level + own).ravel()), **NAMES, covariates="x", family="poisson")
    ratios = fit.coefficients(by="id")["estimate"].sel(effect=["within", "between"])
    np.testing.assert_allclose(np.log(ratios).squeeze(), [-0.2, 0.5], atol=0.04)
