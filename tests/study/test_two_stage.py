"""The two-stage estimate against SciPy's splines, t intervals and Proposition 3.3."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import make_smoothing_spline

import bayesmean as bm

COLUMNS = {"t": "t", "y": "y", "curve": "curve"}
GRID = np.linspace(0.35, 0.65, 7)


def uneven(seed, n=12):
    """Curves of 8 to 20 weighted readings, whose range holds GRID."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(8, 21, n)
    t = np.concatenate([(np.arange(m) + rng.uniform(0.1, 0.9, m)) / m for m in sizes])
    y = 50 + 10 * np.sin(5 * t) + np.repeat(rng.normal(0, 3, n), sizes) + rng.normal(size=len(t))
    w = rng.uniform(0.5, 2, len(t))
    return pd.DataFrame(
        {"curve": np.repeat(np.arange(n), sizes), "t": t, "y": y, "w": w / w.mean()}
    )


def splines(table, lam, deriv=0):
    """Equation (18) for each curve, on GRID."""
    fits = (
        make_smoothing_spline(rows["t"], rows["y"], w=rows["w"] / len(rows), lam=lam)
        for _, rows in table.groupby("curve")
    )
    return np.array([spline(GRID, deriv) for spline in fits])


def assert_average(staged, values, t=GRID, deriv=0, **where):
    plain, band = (staged.band(t, deriv=deriv, calibrate=c).sel(where) for c in (False, True))
    assert_allclose(band["estimate"], values.mean(axis=0), rtol=1e-7)
    assert_allclose(plain["sd"], stats.sem(values), rtol=1e-7)
    reach = (band["upper"] - band["estimate"]) / band["sd"]
    assert_allclose(reach, stats.t.ppf(0.975, len(values) - 1))


@pytest.mark.parametrize("deriv", [0, 1])
def test_it_is_the_average_of_scipys_splines_in_the_users_units(deriv):
    table = uneven(0)
    days = table.assign(t=10 * table["t"])
    staged = bm.two_stage(days, **COLUMNS, weights="w", domain=(0, 10), lam=1e-4)
    assert_average(staged, splines(table, 1e-4, deriv) / 10**deriv, 10 * GRID, deriv)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("lam", [0, 1e-5, "ml", "cv"])
def test_it_equals_the_pooled_spline_on_a_common_design(order, lam):
    table, t = bm.simulate(30, 8, "common", seed=1), np.linspace(0, 1, 21)
    staged = bm.two_stage(table, **COLUMNS, order=order, lam=lam)
    pooled = bm.fit(table, **COLUMNS, order=order, lam=lam, curve_effect=None)
    assert staged.lam == pooled.lam
    assert_allclose(staged.mean(t), pooled.mean(t), atol=1e-7)


def test_a_matrix_of_many_curves_keeps_their_spread():
    table = bm.simulate(60, 9, "common", seed=2).assign(w=1.0)
    matrix = table.pivot(index="curve", columns="t", values="y")
    staged = bm.two_stage(matrix.to_numpy(), t=matrix.columns, domain=(0, 1), lam=1e-4)
    assert_average(staged, splines(table, 1e-4))


def test_a_contrast_within_subjects_is_paired():
    a, b = uneven(3), uneven(4)
    table = pd.concat([a.assign(arm="a"), b.assign(arm="b")], ignore_index=True)
    staged = bm.two_stage(table, **COLUMNS, group="arm", weights="w", domain=(0, 1), lam=1e-4)
    assert_average(staged, splines(b, 1e-4), group="b")
    assert_average(staged.contrast("a", "b"), splines(a, 1e-4) - splines(b, 1e-4))


def test_the_band_allows_for_the_bias_that_sparse_curves_share():
    covered = np.zeros(2)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        t = rng.random((80, 6))
        y = rng.normal(np.exp(-40 * (t - 0.5) ** 2), 0.1)
        staged = bm.two_stage(t=t.ravel(), y=y.ravel(), curve=np.arange(480) // 6)
        for k, calibrate in enumerate((True, False)):
            band, truth = staged.band(GRID, calibrate=calibrate), np.exp(-40 * (GRID - 0.5) ** 2)
            covered[k] += float(((band["lower"] < truth) & (truth < band["upper"])).mean()) / 8
    assert covered[0] > 0.9
    assert covered[1] < 0.5


def test_draws_have_the_covariance_of_the_average():
    table = uneven(5)
    staged = bm.two_stage(table, **COLUMNS, weights="w", domain=(0, 1), lam=1e-4)
    draws = staged.draws(GRID, n=20_000, seed=0, calibrate=False)
    assert_allclose(np.cov(draws.T), np.cov(splines(table, 1e-4).T) / 12, rtol=0.05)


def test_it_plots_its_mean():
    staged = bm.two_stage(uneven(6), **COLUMNS)
    ax = staged.plot(Figure().subplots(), t=GRID)
    (line,) = (line for line in ax.lines if line.get_label() == "mean")
    assert_allclose(line.get_ydata(), staged.mean(GRID))


def test_short_curves_are_refused_by_name():
    tied = pd.DataFrame({"curve": 99, "t": [0.2, 0.2, 0.7], "y": 50.0})
    table = pd.concat([uneven(7), tied], ignore_index=True)
    assert np.isfinite(bm.two_stage(table, **COLUMNS).mean()).all()
    with pytest.raises(ValueError, match=r"1 of 13 curves are too short to smooth \(99\).*3 or"):
        bm.two_stage(table, **COLUMNS, order=3)
    with pytest.raises(ValueError, match="50 of 50 curves are too short"):
        bm.two_stage(bm.simulate(50, 1, seed=0), **COLUMNS)
    with pytest.raises(ValueError, match="too short to smooth"):
        bm.two_stage(table, t="t", y="y", curve=None)
    with pytest.raises(ValueError, match="two or more curves"):
        bm.two_stage(uneven(7, n=1), **COLUMNS)


@pytest.mark.parametrize(
    "name", ["curve_effect", "covariates", "noise", "period", "solver", "lamb"]
)
def test_other_arguments_are_refused_by_name(name):
    with pytest.raises(TypeError, match=f"two_stage takes no `{name}`"):
        bm.two_stage(uneven(8), **COLUMNS, **{name: 1})


def test_surfaces_are_refused():
    with pytest.raises(ValueError, match="two_stage needs one dimension"):
        bm.two_stage(uneven(9), t=["t", "w"], y="y", curve="curve")


def test_between_few_common_times_the_band_swells_like_the_pooled_splines():
    table = bm.simulate(2000, 5, "common", seed=0)
    times = np.unique(table["t"])
    between = (times[1:] + times[:-1]) / 2
    staged, pooled = bm.two_stage(table, **COLUMNS), bm.fit(table, **COLUMNS, curve_effect=None)
    assert (staged.band(between)["sd"] > 1.5 * staged.band(between, calibrate=False)["sd"]).all()
    assert_allclose(staged.band(between)["sd"], pooled.band(between)["sd"], rtol=0.05)
