"""Labelled input is matched by its labels, and no request is answered only in part."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayesmean as bm

COLUMNS = {"t": "t", "y": "y", "curve": "curve"}


@pytest.fixture(scope="module")
def table():
    return bm.simulate(20, 6, seed=0).assign(x=lambda d: np.cos(d.curve), arm=lambda d: d.curve % 2)


def test_a_data_arrays_groups_are_matched_by_their_labels():
    ids, rng = np.arange(10), np.random.default_rng(0)
    values = rng.normal(size=(10, 6)) + 10 * (ids > 4)[:, None]
    data = xr.DataArray(values, {"id": ids, "t": np.arange(6.0)})
    backwards = (data["id"] > 4)[::-1]
    for group in backwards, backwards.to_series():
        means = bm.fit(data, t="t", group=group).mean(2.0)
        np.testing.assert_allclose(means, [0, 10], atol=1)


def test_a_frame_of_weights_is_matched_by_its_columns():
    rng = np.random.default_rng(0)
    y, weights = pd.DataFrame(rng.normal(size=(10, 6))), pd.DataFrame(rng.random((10, 6)))
    shuffled = bm.fit(y, weights=weights.iloc[::-1, ::-1])
    xr.testing.assert_allclose(shuffled.mean(), bm.fit(y, weights=weights.to_numpy()).mean())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_points_of_a_surface_are_matched_by_their_columns(table, frame):
    fit = bm.fit(table, t=["t", "x"], y="y", curve=None)
    named = fit.mean(frame({"x": [0.1], "t": [0.9]}))
    np.testing.assert_allclose(named, fit.mean([[0.9, 0.1]]))


@pytest.mark.parametrize("lacking", ["x", "arm"])
def test_a_new_reading_is_never_dropped_for_a_missing_condition(table, lacking):
    fit = bm.fit(table, **COLUMNS, group="arm", covariates=["x"])
    new = {"t": [0.4, 0.5], "y": [9, 9], "x": [0, 0], "arm": [1, 1]} | {lacking: [1, np.nan]}
    with pytest.raises(ValueError, match=f"'{lacking}' has a missing value in row 1"):
        fit.predict(new=new)


def test_areas_and_peaks_hold_over_many_cycles(table):
    fit = bm.fit(table, **COLUMNS, period=1)
    cycle, part = (fit.mean(np.linspace(0.2, end, 4001)).integrate("t") for end in (1.2, 0.5))
    area = fit.area((0.2, 200.5))["estimate"]
    assert float(area) == pytest.approx(float(200 * cycle + part), rel=1e-6)
    assert float(fit.peak(between=(0, 400))["height"]) == pytest.approx(float(fit.peak()["height"]))


def test_a_curve_too_fine_for_the_quadrature_is_refused():
    t = np.linspace(0, 1, 8000)
    fit = bm.fit(t=t, y=np.cos(2 * np.pi * 999 * t), curve=None, lam=0)
    with pytest.raises(ValueError, match="shorter range"):
        fit.area()
    assert float(fit.area((0, 20 / 999))["estimate"]) == pytest.approx(0, abs=1e-5)


def test_the_dense_solver_agrees_on_a_single_curve():
    lone = bm.simulate(1, 80, seed=0)
    fast, dense = (bm.fit(lone, **COLUMNS, solver=solver) for solver in ("auto", "dense"))
    xr.testing.assert_allclose(fast.band(), dense.band(), atol=1e-6)
    assert dense.log_marginal_likelihood == pytest.approx(fast.log_marginal_likelihood)


def test_what_would_not_fit_in_memory_is_refused(monkeypatch):
    fit = bm.fit(np.random.default_rng(0).normal(size=(30, 6)), t=np.arange(6))
    with pytest.raises(ValueError, match="Lower n"):
        fit.draws(n=10**8)
    monkeypatch.setattr("bayesmean.data.frame.MOST_WRITTEN", 100)
    with pytest.raises(ValueError, match="180 readings one by one"):
        fit.residuals()
