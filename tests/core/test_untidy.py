"""Data as people keep it gives the fit of clean data, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial

COLUMNS = {"t": "t", "y": "y", "curve": "curve"}
CLEAN = bm.simulate(60, 5, seed=3).assign(t=lambda d: (d.t * 400).round())
T = np.arange(10.0, 400, 20)
DAY = pd.Timestamp("2020-01-01")
both_models = pytest.mark.parametrize("effect", [None, "auto"])


def assert_same(band, expected):
    gaps = (band.to_dataarray().values - expected.to_dataarray().values) / expected["sd"].values
    assert np.abs(gaps).max() < 0.02


def fit_of(data, effect="auto", **options):
    return bm.fit(data, **COLUMNS, curve_effect=effect, **options)


@both_models
@pytest.mark.parametrize(
    "untidy",
    [
        lambda d: d.sample(frac=1, random_state=0),
        lambda d: d.sort_values("t", ascending=False),
        lambda d: d.assign(t=d.t + 4e-11 * (np.arange(len(d)) % 3)),
        lambda d: d.astype(str),
        lambda d: d.astype({"t": "Int64", "y": "Float64", "curve": "category"}),
        lambda d: d.astype({"t": "float32", "y": "float32"}),
        lambda d: pd.concat([d, d.head(9).assign(y=np.nan), d.head(2) * np.nan]),
    ],
    ids=["shuffled", "newest first", "near ties", "text", "nullable", "float32", "missing"],
)
def test_untidy_tables_give_the_same_band(untidy, effect):
    assert_same(fit_of(untidy(CLEAN), effect).band(T), fit_of(CLEAN, effect).band(T))


@both_models
@pytest.mark.parametrize(
    "convert",
    [
        lambda t: 1.7e9 + 86400 * t,
        lambda t: 1e-3 * t,
        lambda t: pd.to_timedelta(t, unit="D"),
        lambda t: DAY + pd.to_timedelta(t, unit="D"),
        lambda t: DAY.tz_localize("Europe/Paris") + pd.to_timedelta(t, unit="D"),
        lambda t: (DAY + pd.to_timedelta(t, unit="D")).strftime("%Y-%m-%d"),
    ],
    ids=["unix", "small", "spans", "dates", "zoned", "iso"],
)
def test_units_of_time_do_not_matter(convert, effect):
    fit = fit_of(CLEAN.assign(t=convert(CLEAN.t.to_numpy())), effect)
    assert_same(fit.band(convert(T)), fit_of(CLEAN, effect).band(T))


@both_models
@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_of_y_do_not_matter(factor, offset, effect):
    fit, clean = fit_of(CLEAN.assign(y=CLEAN.y * factor + offset), effect), fit_of(CLEAN, effect)
    band = fit.band(T)
    band = band.assign({k: band[k] - offset for k in ("estimate", "lower", "upper")}) / factor
    assert_same(band, clean.band(T))
    assert_allclose([fit.lam, fit.sigma / factor], [clean.lam, clean.sigma], rtol=1e-3)


def test_results_keep_the_type_of_time():
    zoned = DAY.tz_localize("Asia/Tokyo") + pd.to_timedelta(CLEAN.t, unit="D")
    fit = fit_of(CLEAN.assign(t=zoned))
    assert str(fit.band().indexes["t"].tz) == "Asia/Tokyo"
    assert fit.mean(zoned[0])["t"].item() == zoned[0]
    assert_allclose(fit.mean(deriv=1), fit_of(CLEAN).mean(deriv=1), atol=1e-5)


@both_models
def test_a_matrix_with_gaps_is_its_long_table(effect):
    long = bm.simulate(40, 12, "common", seed=1)
    matrix = long.pivot(index="curve", columns="t", values="y")
    matrix.iloc[:10, 8:] = matrix.iloc[12] = matrix.iloc[:, 3] = np.nan
    before = matrix.copy()
    expected = fit_of(matrix.stack().rename("y").reset_index(), effect).band()
    assert_same(bm.fit(matrix, curve_effect=effect).band(), expected)
    masked = np.ma.masked_invalid(matrix.to_numpy())
    assert_same(bm.fit(masked, t=matrix.columns, curve_effect=effect).band(), expected)
    pd.testing.assert_frame_equal(matrix, before)


@pytest.mark.parametrize("ids", [np.zeros(300), np.arange(300)], ids=["one curve", "one reading"])
def test_without_repeats_the_rows_are_independent(ids):
    fit = fit_of(CLEAN.assign(curve=ids))
    assert fit.curve_effect is None
    assert_same(fit.band(T), bm.fit(CLEAN, t="t", y="y", curve=None).band(T))
    with pytest.raises(ValueError, match="Leave curve_effect out"):
        fit_of(CLEAN.assign(curve=ids), Polynomial(0))


@both_models
@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("times", [2, 3, 4])
def test_few_distinct_times(times, order, effect):
    data = bm.simulate(30, times, "common", seed=times)
    if times < order:
        with pytest.raises(ValueError, match=f"at least {order} distinct times"):
            fit_of(data, effect, order=order)
        return
    fit, by_time = fit_of(data, effect, order=order), data.groupby("t")["y"]
    band = fit.band(by_time.mean().index)
    assert np.all(np.abs(band["estimate"] - by_time.mean().values) < 2 * band["sd"])
    assert_allclose(band["sd"], by_time.sem(), rtol=0.4)
    assert fit.band(simultaneous=True)["sd"].max() < 2 * data.y.std()


@both_models
@pytest.mark.parametrize("design", ["common", "independent"])
@pytest.mark.parametrize(
    ("mean", "between", "noise"),
    [
        (np.sin, 0, 0),
        (lambda t: 0 * t + 7.3, 0, 0),
        (lambda t: 0 * t, 0, 0),
        (lambda t: 2 * t, 0, 0),
        (np.sin, 1, 0),
        (np.sin, 0, 0.1),
    ],
    ids=["identical", "constant", "zero", "line", "no noise", "no variation"],
)
def test_degenerate_data_give_a_finite_right_answer(mean, between, noise, design, effect):
    rng = np.random.default_rng(0)
    data = bm.simulate(30, 10, design, seed=0)
    offsets = between * rng.normal(size=30)
    data["y"] = (
        mean(3 * data.t) + np.repeat(offsets - offsets.mean(), 10) + rng.normal(0, noise, 300)
    )
    band = fit_of(data, effect).band(simultaneous=True)
    error = np.abs(band["estimate"] - mean(3 * band.t))
    assert np.isfinite(band.to_dataarray()).all()
    assert np.all(error <= (band["upper"] - band["estimate"]) + 1e-3)
    assert error.max() < (0.4 if between and effect is None else 0.1 if noise else 5e-3)


@pytest.mark.parametrize("options", [{}, {"curve_effect": None, "lam": "cv"}])
def test_long_curves_do_not_take_over(options):
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(203), [400] * 3 + [2] * 200)
    t, offsets = rng.random(len(ids)), np.r_[2, 2, 2, rng.normal(size=200)]
    fit = bm.fit(t=t, y=t + offsets[ids] + rng.normal(0, 0.2, len(t)), curve=ids, **options)
    assert abs(float(fit.area()["estimate"]) - 0.5 - offsets.mean()) < 0.1


@both_models
def test_a_query_does_not_depend_on_its_company(effect):
    fit, t = fit_of(CLEAN, effect), [250.0, 1e5, 17.0, 250.0, -3e4]
    together = fit.band(t)
    assert together.t.values.tolist() == t
    for k, one in enumerate(t):
        assert_allclose(fit.band(one).to_dataarray(), together.isel(t=k).to_dataarray(), rtol=1e-7)


@both_models
def test_beyond_the_data_is_a_line_with_a_growing_band(effect):
    fit = fit_of(CLEAN, effect, lam=1e-4)
    band, edge = fit.band(np.arange(400.0, 1000, 100)), CLEAN.t.max()
    assert_allclose(
        band["estimate"], fit.mean(edge).item() + (band.t - edge) * fit.mean(edge, 1).item()
    )
    assert np.all(np.diff(band["sd"]) > 0)


def test_smoothness_adapts():
    def narrow(t):
        return 12 * np.exp(-(((t - 0.4) / 0.015) ** 2))

    line, peak = (fit_of(bm.simulate(300, 10, mean=g, seed=0)) for g in (lambda t: 3 * t, narrow))
    assert line.edf < 4
    assert float(peak.mean(0.4)) == pytest.approx(12, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 5}, "order must be a whole number from 1 to 4"),
        ({"lam": -1}, "lam must be"),
        ({"lam": "reml"}, "lam must be"),
        ({"solver": "fast"}, "solver must be"),
        ({"curve_effect": Matern}, "curve_effect must be"),
        ({"group": ["late", "Curve"]}, "Did you mean"),
        ({"covariates": ["a", "b", "c"]}, r"\['a', 'b'\] are collinear with each other"),
        ({"covariates": ["c", "age"]}, r"\['age'\] are collinear with t"),
        ({"group": "late"}, r"\[True\] have not"),
    ],
)
def test_bad_options_are_named(options, message):
    a, c = np.random.default_rng(0).normal(size=(2, 300))
    data = CLEAN.assign(a=a, b=1 - 2 * a, c=c, age=CLEAN.t + 20, late=CLEAN.t == CLEAN.t.max())
    with pytest.raises((ValueError, TypeError), match=message):
        bm.fit(data, **COLUMNS, **options)


def test_a_dense_job_too_large_is_refused():
    with pytest.raises(ValueError, match=r'at most 5,000 readings.*solver="auto"'):
        fit_of(bm.simulate(20_000, 5, seed=0), solver="dense")
