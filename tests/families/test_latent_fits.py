"""Student-t noise and censoring: the mean, single curves, and what they cannot go with."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesmean as bm
from bayesmean.effects import Polynomial

NAMES = {"t": "t", "y": "y", "curve": "id"}
GRID = np.linspace(0.02, 0.98, 25)


def study(seed, n=40, m=6):
    rng = np.random.default_rng(seed)
    t, own = rng.random((n, m)), rng.normal(0, [0.5, 0.3], (n, 2))
    y = (
        2 * np.sin(6 * t)
        + own[:, :1]
        + own[:, 1:] * np.cos(np.pi * t)
        + rng.normal(0, 0.5, t.shape)
    )
    table = pd.DataFrame({"id": np.arange(n).repeat(m), "t": t.ravel(), "y": y.ravel()})
    wild = (rng.random(n * m) < 0.05) * rng.uniform(5, 20, n * m)
    limit = table["y"].quantile(0.3)
    extra = {"wild": table["y"] + wild, "seen": table["y"].clip(limit), "low": table["y"] < limit}
    return table.assign(**extra, arm=table["id"] % 2, site=table["id"] // 5, word=table.index % 3)


KINDS = {
    "student": {"y": "wild", "family": "student"},
    "censored": {"y": "seen", "censored": "low"},
    "both": {"y": "seen", "censored": "low", "family": "student"},
}


@pytest.fixture(scope="module", params=KINDS)
def fit(request):
    return bm.fit(study(0), **NAMES | KINDS[request.param])


def test_outliers_cost_little_and_a_censored_band_covers():
    errors, held = [], []
    for table in map(study, range(15)):
        options = {}, KINDS["student"], KINDS["censored"]
        bands = [bm.fit(table, **NAMES | own).band(GRID) for own in options]
        gaps = [band["estimate"] - 2 * np.sin(6 * GRID) for band in bands]
        errors.append([float((gap**2).mean()) for gap in gaps[:2]])
        held.append(abs(gaps[2]) < bands[2]["upper"] - bands[2]["estimate"])
    clean, robust = np.mean(errors, axis=0)
    assert robust < 1.3 * clean
    assert np.mean(held) >= 0.92


def test_with_nothing_censored_the_fit_is_the_gaussian_one():
    table = study(1)
    options = NAMES | {
        "group": "arm",
        "cluster": "site",
        "curve_effect": Polynomial(1),
        "lam": 1e-5,
    }
    ours, plain = bm.fit(table, censored=table["y"] > 99, **options), bm.fit(table, **options)
    assert ours.log_marginal_likelihood == pytest.approx(plain.log_marginal_likelihood, abs=0.1)
    new = table[:4].drop(columns="site")
    for ask in (
        lambda x: x.band(GRID),
        lambda x: x.predict(GRID, curves=[7, 3], calibrate=False),
        lambda x: x.predict(GRID, new=new, target="reading", calibrate=False),
    ):
        xr.testing.assert_allclose(ask(ours), ask(plain), atol=0.02)
    pd.testing.assert_frame_equal(ours.residuals(), plain.residuals(), atol=0.03)


@pytest.mark.parametrize("noise", [stats.norm, stats.t(4)], ids=["gaussian", "student"])
def test_a_line_with_both_limits_is_the_tobit_regression(noise):
    rng = np.random.default_rng(0)
    t = rng.random(600)
    y = 10 + 30 * t + 8 * noise.rvs(size=600, random_state=rng)
    side = np.select([y < 15, y > 38], ["left", "right"], "none")
    y, family = y.clip(15, 38), "gaussian" if noise is stats.norm else "student"
    fit = bm.fit(t=t, y=y, curve=None, censored=side, family=family, lam=1e6)

    def deviance(x):
        z = (y - x[0] - x[1] * t) / x[2]
        terms = [noise.logcdf(z), noise.logsf(z)]
        return -np.select(
            [side == "left", side == "right"], terms, noise.logpdf(z) - np.log(x[2])
        ).sum()

    found = optimize.minimize(deviance, [10, 30, 8])
    hessian = optimize.approx_fprime(
        found.x, lambda x: optimize.approx_fprime(x, deviance, 1e-3), 1e-3
    )
    band, se = fit.band([0.0], calibrate=False), np.sqrt(np.linalg.inv(hessian).diagonal())
    assert band["estimate"].item() == pytest.approx(found.x[0], abs=0.1 * se[0])
    assert band["sd"].item() == pytest.approx(se[0], rel=0.1)
    assert fit.sigma == pytest.approx(found.x[2], abs=0.15 * se[2])


def test_a_new_subjects_curve_is_its_posterior_by_quadrature():
    fit = bm.fit(study(0, 400), **NAMES | KINDS["both"], curve_effect=Polynomial(0), adaptive=False)
    t, y, low = np.array([0.2, 0.4, 0.6, 0.75]), np.array([2.6, 30, -0.2, -2]), [0, 0, 0, 1]
    found = fit.predict([0.5], new={"t": t, "seen": y, "low": low})
    u = np.linspace(-4, 4, 801)
    z = (y - fit.mean(t).values - u[:, None]) / fit.sigma
    log = np.where(low, stats.t(4).logcdf(z), stats.t(4).logpdf(z)).sum(axis=1)
    weights = np.exp(log) * stats.norm.pdf(u, scale=fit.variance_components["sd"].values[0])
    mean = np.average(u, weights=weights)
    sd = np.sqrt(np.average((u - mean) ** 2, weights=weights))
    assert found["estimate"].item() == pytest.approx(fit.mean(0.5).item() + mean, abs=0.1 * sd)
    assert found["sd"].item() == pytest.approx(sd, rel=0.1)


def test_a_saved_fit_answers_the_same(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.band(GRID), fit.band(GRID))
    xr.testing.assert_allclose(loaded.predict(GRID), fit.predict(GRID))
    pd.testing.assert_frame_equal(loaded.residuals(), fit.residuals())
    assert repr(loaded) == repr(fit)


def test_residuals_and_plots_show_the_readings_themselves():
    table = study(0).sample(frac=1, random_state=0)
    fit = bm.fit(table, **NAMES | KINDS["student"])
    found, wild = fit.residuals(), table["wild"] != table["y"]
    assert_allclose(found["observed"], table["wild"])
    assert found["standardised"][wild].min() > 3 > found["standardised"][~wild].abs().max()
    drawn = fit.plot_curves(curves=list(range(40))).get_ylim()
    assert table["wild"].max() < drawn[1] < 1.5 * table["wild"].max()
    censored = bm.fit(table, **NAMES | KINDS["censored"])
    assert_allclose(censored.residuals()["standardised"].isna(), table["low"])
    assert "72 below" in repr(censored)


@pytest.mark.parametrize("kind", ["student", "censored"])
@pytest.mark.parametrize(
    "options",
    [
        {"curve_effect": None},
        {"curve": None, "adaptive": True},
        {"crossed": "word", "cluster": "site"},
    ],
    ids=["no effect", "single readings", "crossed"],
)
def test_other_designs_find_the_mean(kind, options):
    band = bm.fit(study(2), **NAMES | KINDS[kind] | options).band(GRID)
    clean = bm.fit(study(2), **NAMES | options).mean(GRID)
    assert (abs(band["estimate"] - clean) < 2 * band["sd"]).all()


def test_limits_are_taken_to_logarithms_with_the_readings():
    table = study(0)
    plain = bm.fit(table, **NAMES | KINDS["censored"])
    table["seen"] = np.exp(table["seen"])
    logged = bm.fit(table, **NAMES | KINDS["censored"], transform="log")
    assert_allclose(np.log(logged.mean(GRID)), plain.mean(GRID), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": "cv"}, "lam='cv' cannot go with `censored`"),
        ({"lam": 0}, "squared errors"),
        ({"noise": "varying"}, "squared residuals"),
        ({"solver": "dense"}, "textbook"),
        ({"strata": "arm"}, "pseudo-likelihood"),
        ({"family": "poisson", "y": "word"}, "which a limit hides"),
        ({"censored": "word"}, "has 2 in row 2"),
        ({"censored": [True]}, "one value for each"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(study(0), **NAMES | KINDS["censored"] | options)


def test_answers_for_gaussian_readings_are_refused(fit):
    for ask in (fit.outliers, fit.plot_diagnostics, fit.plot_lam, lambda: fit.plan(10, 5)):
        with pytest.raises(ValueError, match="Gaussian and uncensored"):
            ask()


def test_marks_are_doubted_on_the_highest_readings_and_refused_for_a_matrix():
    table = study(0)
    with pytest.warns(bm.DataWarning, match='mark them with "right"'):
        bm.fit(table, **NAMES, censored=table["y"] > 2.5, curve_effect=None)
    with pytest.raises(ValueError, match="long table"):
        bm.fit(np.eye(5), t=np.arange(5), censored=np.eye(5) > 0)
