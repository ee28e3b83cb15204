"""Changes, baselines and ratios against t tests, analysis of covariance and hand formulas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import bayesmean as bm
from bayesmean.results.links import LOGIT

T = np.arange(7.0)


def limits(band):
    return np.array([band["lower"], band["upper"]])


def test_a_change_has_the_paired_t_interval(trial, visits):
    change, y = trial.change(since=0), visits[0][:30]
    paired = stats.ttest_rel(y[:, 4], y[:, 0]).confidence_interval()
    assert_allclose(limits(change.band(4))[:, 0], paired, atol=0.125 * np.ptp(paired))
    start = change.band(simultaneous=True).isel(t=0)
    assert_allclose(
        start.to_dataframe()[["estimate", "lower", "upper", "p_value"]], [[0, 0, 0, 1]] * 2
    )
    assert_allclose(change.band(T, deriv=1)["sd"], trial.band(T, deriv=1)["sd"], rtol=0.02)
    assert set(change.stretches().group) == set(change.p_value().index) == {"drug", "placebo"}


def test_changes_and_contrasts_commute(trial):
    one = trial.change(since=0).contrast("drug", "placebo")
    other = trial.contrast("drug", "placebo").change(since=0)
    assert_allclose(limits(one.band(T)), limits(other.band(T)))
    assert trial.change(since=0).test().p_value.item() < 1e-3


def test_an_average_is_the_t_interval_of_the_curves_averages(trial, visits):
    averages = np.trapezoid(visits[0][:, 2:], axis=1) / 4
    welch = stats.ttest_ind(averages[:30], averages[30:], equal_var=False).confidence_interval()
    gap = trial.contrast("drug", "placebo")
    assert_allclose(limits(gap.average(between=(2, 6))), welch, atol=0.05 * np.ptp(welch))
    assert_allclose(limits(gap.area(between=(2, 6))), 4 * limits(gap.average(between=(2, 6))))


def test_equal_baselines_give_the_analysis_of_covariance(trial, visits):
    y, arm = visits
    x = np.column_stack([arm == "drug", np.ones(60), y[:, 0]])
    beta, (squares,), *_ = np.linalg.lstsq(x, y[:, 4])
    exact = stats.t.interval(
        0.95, 57, beta[0], np.sqrt(squares / 57 * np.linalg.inv(x.T @ x)[0, 0])
    )
    means = trial.equal_at(0)
    gap = means.contrast("drug", "placebo")
    assert_allclose(limits(gap.band(4)), exact, atol=0.15 * np.ptp(exact))
    assert gap.band(4)["sd"] < 0.7 * trial.contrast("drug", "placebo").band(4)["sd"]
    assert np.ptp(means.mean(0).values) < 0.01 * np.ptp(trial.mean(0).values)
    assert gap.band(0)["p_value"] == 1
    assert gap.mean(4) == pytest.approx(gap.band(4)["estimate"])
    with pytest.raises(ValueError, match="call it first"):
        trial.change(since=0).equal_at(0)


def test_a_log_transform_gives_the_ratio_of_geometric_means(constants):
    fit, (a, b) = constants([10, 25], [1, 0.5], [0.8, 0.4], exponent=True, transform="log")
    welch, ratio = stats.ttest_ind(a, b, equal_var=False), fit.contrast("a", "b").band(2)
    assert_allclose(limits(ratio), np.exp(welch.confidence_interval()), rtol=2e-3)
    assert ratio["p_value"] == pytest.approx(welch.pvalue, rel=0.02)
    assert ratio.long_name == "geometric mean of y: a / b"
    means, gap = np.exp([a.mean(), b.mean()]), fit.contrast("a", "b", "difference").band(2)
    assert_allclose(fit.mean(2), means, rtol=1e-4)
    assert gap["estimate"] == pytest.approx(means[0] - means[1], rel=1e-3)
    assert gap["sd"] == pytest.approx(np.hypot(*means * [stats.sem(a), stats.sem(b)]), rel=0.01)


def test_a_ratio_of_plain_means_has_the_delta_methods_sd(constants):
    fit, (a, b) = constants([10, 25], [8, 5], [0.8, 0.4])
    ratio = fit.contrast("a", "b", scale="ratio").band(2)
    assert ratio["estimate"] == pytest.approx(a.mean() / b.mean(), rel=1e-4)
    relative = np.hypot(stats.sem(a) / a.mean(), stats.sem(b) / b.mean())
    assert ratio["sd"] / ratio["estimate"] == pytest.approx(relative, rel=0.01)


def test_a_logit_link_gives_chances_and_odds_ratios(constants):
    fit, (a, b) = constants([10, 25], [1, -0.5], [0.8, 0.4])
    chances = bm.Estimate(replace(fit._estimand, link=LOGIT))
    assert_allclose(limits(chances.band(2)), expit(limits(fit.band(2))))
    odds = np.exp(stats.ttest_ind(a, b, equal_var=False).confidence_interval())
    assert_allclose(limits(chances.contrast("a", "b", "odds").band(2)), odds, rtol=2e-3)
    p = expit([a.mean(), b.mean()])
    gap = chances.contrast("a", "b").band(2)
    sd = np.hypot(*p * (1 - p) * [stats.sem(a), stats.sem(b)])
    assert_allclose([gap["estimate"], gap["sd"]], [p[0] - p[1], sd], rtol=0.01)


@pytest.fixture(scope="module")
def levels():
    data = bm.simulate(30, 8, seed=0).assign(x=lambda d: np.cos(d.curve))
    return data.assign(y=np.exp(data.y / 3))


@pytest.fixture(scope="module")
def both(levels):
    """A fit with the transform, and one of the logarithms."""
    options = {"t": "t", "y": "y", "curve": "curve", "covariates": ["x"], "order": 3}
    logged = levels.assign(y=np.log(levels.y))
    return bm.fit(levels, **options, transform="log"), bm.fit(logged, **options)


def test_transformed_answers_are_in_the_datas_units(both, levels, tmp_path):
    fit, logs = both
    new = levels[levels.curve == 0]
    fit.save(tmp_path / "fit.nc")
    for ours, theirs in [
        (fit.band(simultaneous=True), logs.band(simultaneous=True)),
        (bm.load(tmp_path / "fit.nc").band(), logs.band()),
        (fit.coefficients(), logs.coefficients()),
        (fit.predict(new=new), logs.predict(new=new.assign(y=np.log(new.y)))),
        (fit.change(0.2, "ratio").band(), logs.change(0.2).band()),
    ]:
        assert_allclose(limits(ours), np.exp(limits(theirs)), rtol=1e-6)
    curves = next(c for c in fit.plot().collections if c.get_gid() == "curves")
    assert_allclose(np.sort(np.vstack(curves.get_segments())[:, 1]), np.sort(levels.y))
    assert repr(fit).startswith("Geometric mean of y")


@pytest.mark.parametrize("deriv", [1, 2])
def test_derivatives_on_the_datas_scale_follow_the_chain_rule(both, deriv):
    fit, logs = both
    t = np.linspace(0.1, 0.9, 9)
    g, slope, bend = (logs.mean(t, k) for k in range(3))
    exact = np.exp(g) * (slope if deriv == 1 else bend + slope**2)
    assert_allclose(fit.mean(t, deriv), exact, atol=2e-3 * abs(exact).max().item())
    fine = fit.draws(np.linspace(0.48, 0.52, 5), 20_000, seed=0, calibrate=False)
    drawn = np.gradient(fine, 0.01, axis=1)[:, 2] if deriv == 1 else np.diff(fine, 2)[:, 1] / 1e-4
    assert fit.band(0.5, deriv=deriv, calibrate=False)["sd"] == pytest.approx(drawn.std(), rel=0.06)


def test_an_area_on_the_datas_scale_is_that_of_the_draws(both):
    areas, found = both[0].draws(n=8000, seed=0).integrate("t"), both[0].area()
    of_estimate = both[0].band()["estimate"].integrate("t")
    assert_allclose(found["estimate"], of_estimate, rtol=1e-4)
    # By Jensen's inequality the draws' areas lie above that, by half the variance of the logs.
    centred = areas.quantile([0.025, 0.975]) * of_estimate / areas.median()
    assert_allclose(limits(found), centred, rtol=0.005)
    assert "p_value" not in found


def test_a_reading_without_a_logarithm_is_named(levels):
    bad = levels.assign(y=levels.y.mask(levels.index == 17, 0.0)).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="'y' is 0 in row 17"):
        bm.fit(bad, t="t", y="y", curve="curve", transform="log")
    wide = pd.DataFrame(np.ones((3, 4)), index=list("uvw"))
    wide.loc["v", 2] = -1
    with pytest.raises(ValueError, match="is -1 in curve 'v', at t 2"):
        bm.fit(wide, transform="log")
    with pytest.raises(ValueError, match='None or "log"'):
        bm.fit(wide, transform="sqrt")


def test_dask_data_are_transformed_where_they_lie(levels):
    import dask.dataframe as dd

    options = {"t": "t", "y": "y", "curve": "curve", "transform": "log"}
    spread = bm.fit(dd.from_pandas(levels, npartitions=2), **options)
    xr.testing.assert_allclose(spread.band(), bm.fit(levels, **options).band(), rtol=1e-4)
