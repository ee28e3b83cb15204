import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import tz

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline

RNG = np.random.default_rng(0)
ID = np.repeat(np.arange(16), 6)
TABLE = pd.DataFrame({"id": ID, "t": RNG.random(96), "s": RNG.random(96), "arm": ID % 2})
TABLE["age"], TABLE["w"] = RNG.normal(size=16)[ID], RNG.uniform(0.5, 2, 96)
TABLE["y"] = np.sin(6 * TABLE.t) + RNG.normal(0, 0.5, 16)[ID] + RNG.normal(0, 0.2, 96)
SPANS = pd.to_timedelta((TABLE.t * 500).round(), unit="h")
DATES = pd.Timestamp("2024-03-20", tz="UTC") + SPANS
GRID = np.linspace(0, 1, 8)
MATRIX = np.sin(6 * GRID) + RNG.normal(0, 0.5, (20, 1)) + RNG.normal(0, 0.2, (20, 8))


def long(columns=(), **options):
    return TABLE.assign(**dict(columns)), {"t": "t", "y": "y", "curve": "id"} | options


def labelled(*labels):
    arm = pd.Series(list(labels), dtype=object)[ID % len(labels)].to_numpy()
    return long({"arm": arm}, group="arm")


KINDS = {
    "default": long(),
    "state space": long(curve_effect=None, order=3),
    "independent": long(curve=None),
    "dense": long(solver="dense"),
    "dense interpolant": long({"t": TABLE.t.round(1)}, solver="dense", lam=0),
    "interpolant": long({"t": TABLE.t.round(1)}, lam=0),
    "plain interpolant": long(curve_effect=None, lam=0),
    "fixed lam": long(lam=1e-4),
    "cv": long(lam="cv"),
    "effects": long(curve_effect=Polynomial(np.int64(1)) + Spline(2) + Matern(0.5)),
    "groups": long({"arm": np.where(ID % 2, "<b>$é", "007")}, group="arm"),
    "covariates": long({"arm": ID % 3 == 0}, covariates=["arm", bm.smooth("age")], weights="w"),
    "varying noise": long(noise="varying"),
    "periodic": long(period=1),
    "surface": long(t=["t", "s"]),
    "dates": long({"t": DATES.dt.tz_localize(None)}),
    "spans": long({"t": SPANS}),
    "zone": long({"t": DATES.dt.tz_convert("Europe/Paris")}, period="24h"),
    "dateutil zone": long({"t": DATES.dt.tz_convert(tz.gettz("Europe/Paris"))}, period="24h"),
    "dateutil offset": long({"t": DATES.dt.tz_convert(tz.tzoffset(None, 19800))}),
    "bins": long({"arm": pd.qcut(TABLE.age, 2)}, group="arm"),
    "mixed labels": labelled(7, "7"),
    "date labels": labelled(dt.date(2024, 1, 1), dt.date(2025, 1, 1)),
    "byte labels": labelled(b"\xff", b"a"),
    "tuple ids": long({"id": [(k % 3, str(k)) for k in ID]}),
    "arrow ids": long({"id": DATES[ID].astype("timestamp[us, tz=UTC][pyarrow]").array}),
    "matrix": (MATRIX, {"t": GRID, "group": np.arange(20) % 2}),
    "gaps": (np.where(MATRIX > 1.5, np.nan, MATRIX).astype(np.float16), {"t": GRID}),
    "yes or no": (MATRIX > 0, {"t": GRID}),
    "data array": (xr.DataArray(MATRIX.T, {"hour": GRID}, ("hour", "day")), {"t": "hour"}),
}


def assert_same_answers(new, old):
    for name in ("lam", "edf", "sigma", "log_marginal_likelihood"):
        assert getattr(new, name) == pytest.approx(getattr(old, name), rel=1e-10)
    assert new.curve_effect == old.curve_effect
    ours, theirs = new.band(), old.band()
    xr.testing.assert_allclose(ours, theirs, rtol=1e-8)
    for name, index in theirs.indexes.items():
        assert list(map(str, ours.indexes[name])) == list(map(str, index))
    assert [(type(x), x) for x in new._record.frame.labels] == [
        (type(x), x) for x in old._record.frame.labels
    ]
    np.testing.assert_equal(
        vars(new._record.frame.curves().design), vars(old._record.frame.curves().design)
    )
    np.testing.assert_array_equal(new._record.frame.curves().y, old._record.frame.curves().y)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_or_unpickled_fit_answers_as_before(kind, tmp_path):
    data, options = KINDS[kind]
    fit = bm.fit(data, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert_same_answers(loaded, fit)
    assert_same_answers(pickle.loads(pickle.dumps(loaded)), fit)


@pytest.mark.parametrize("kind", ["default", "surface"])
def test_loading_decomposes_nothing(kind, tmp_path, monkeypatch):
    data, options = KINDS[kind]
    fit = bm.fit(data, **options)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(type(fit._record.solution.basis), "__init__", None)
    assert_same_answers(bm.load(tmp_path / "fit.nc"), fit)


@pytest.mark.parametrize("kind", ["default", "independent", "covariates", "zone", "matrix"])
def test_later_edits_to_the_data_change_nothing(kind):
    data, options = KINDS[kind]
    data = data.copy()
    fit = bm.fit(data, **options)
    before = pickle.loads(pickle.dumps(fit))
    for values in [data] if kind == "matrix" else [data[name].array for name in data]:
        values[:] = values[::-1].copy()
    assert_same_answers(fit, before)


def test_later_edits_to_arrays_change_nothing():
    arrays = {"t": TABLE.t, "y": TABLE.y, "curve": ID, "group": ID % 2, "weights": TABLE.w}
    arrays = {name: np.array(values) for name, values in arrays.items()}
    fit = bm.fit(**arrays)
    before = pickle.loads(pickle.dumps(fit))
    for values in arrays.values():
        values += 1
    assert_same_answers(fit, before)


def test_edits_to_a_matrix_too_large_to_copy_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesmean.data.readers.matrix.COPY_BYTES", 100)
    values = MATRIX.copy()
    fit = bm.fit(values, t=GRID)
    fit.save(tmp_path / "fit.nc")
    band, predicted = fit.band(), fit.predict()
    values[[0, 1]] = values[[1, 0]]
    xr.testing.assert_identical(fit.band(), band)
    xr.testing.assert_allclose(bm.load(tmp_path / "fit.nc").predict(), predicted)
    for ask in (fit.predict, fit.residuals, fit.plot, lambda: fit.save(tmp_path / "fit.nc")):
        with pytest.raises(ValueError, match="has been edited since the fit"):
            ask()


@pytest.mark.parametrize("kind", ["covariates", "varying noise", "matrix"])
def test_a_loaded_fit_answers_for_single_curves(kind, tmp_path):
    data, options = KINDS[kind]
    fit = bm.fit(data, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.predict(target="reading"), fit.predict(target="reading"))
    xr.testing.assert_allclose(loaded.draws(n=3, seed=0), fit.draws(n=3, seed=0))
    pd.testing.assert_frame_equal(loaded.residuals(), fit.residuals())
    assert repr(loaded) == repr(fit)
