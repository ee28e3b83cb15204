import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from bayesmean.data import Curves, Panel, read
from bayesmean.data.readers import matrix

nan = np.nan
GRID = [4, 0, 9, 2]
VALUES = np.array([[nan, 1, nan, 2], [3, 4, nan, 5], [nan] * 4, [6, 7, nan, 8], [9, 1, nan, nan]])


def as_long(values=VALUES, **per_curve):
    n, m = values.shape
    columns = {name: np.repeat(given, m) for name, given in per_curve.items()}
    return {"t": np.tile(GRID, n), "y": values.ravel(), "id": np.repeat(range(n), m), **columns}


@pytest.mark.parametrize(
    ("data", "t"),
    [
        (VALUES, GRID),
        (VALUES, [4, 0, nan, 2]),
        (VALUES.tolist(), GRID),
        (VALUES.astype(np.float32), GRID),
        (np.ma.array(np.nan_to_num(VALUES, nan=np.inf), mask=np.isnan(VALUES)), GRID),
        (pd.DataFrame(VALUES), GRID),
        (pd.DataFrame(VALUES, columns=GRID).astype("Int64"), None),
        (pd.DataFrame(VALUES, columns=map(str, GRID)).astype(str), None),
        (pl.DataFrame(VALUES, schema=list(map(str, GRID))).fill_nan(None), None),
        (xr.DataArray(VALUES, dims=["id", "time"], coords={"time": GRID}), "time"),
        (xr.DataArray(VALUES.T, dims=["visit", "id"], coords={"age": ("visit", GRID)}), "age"),
    ],
)
def test_every_wide_form_equals_the_long_table(data, t, readings):
    frame = read(data, t=t)
    assert readings(frame) == readings(read(as_long(), t="t", y="y", curve="id"))
    assert [type(part) for part in frame.parts] == [Panel, Curves]
    assert (frame.dropped, frame.labels.tolist()) == (10, [0, 1, 3, 4])


def test_curves_come_in_the_order_asked():
    frame = read(VALUES, t=GRID, group=["a", "b", "unused", "a", "a"])
    assert [part.ids.tolist() for part in frame.parts] == [[2], [1], [0, 3]]
    curves = frame.curves([3, 1, 0, 2, 1])
    assert curves.ids.tolist() == [3, 1, 0, 2, 1]
    assert curves.y.tolist() == [1, 9, 4, 5, 3, 1, 2, 7, 8, 6, 4, 5, 3]
    assert curves.design.group.tolist() == [0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]
    assert len(frame.curves([]).y) == 0


def test_groups_covariates_and_weights_equal_the_long_table():
    extra = {"g": list("abbab"), "x": [1, 2, 3, nan, 9], "w": [1, 2, nan, 3, 4]}
    names = {"group": "g", "covariates": ["x"], "weights": "w"}
    long = read(as_long(**extra), t="t", y="y", curve="id", **names)
    wide = pd.DataFrame(VALUES, columns=GRID).assign(**extra)
    coords = {"t": GRID} | {name: ("id", values) for name, values in extra.items()}
    array = xr.DataArray(VALUES, coords, ["id", "t"])
    cells = np.tile(extra["w"], (4, 1)).T
    for frame in (
        read(wide, **names),
        read(wide[GRID], group=wide.g[::-1], covariates=wide[["x"]][::-1], weights=wide.w[::-1]),
        read(array.T, t="t", **names),
        read(array, t="t", **names | {"weights": array.copy(data=cells).T}),
        read(VALUES, t=GRID, group=extra["g"], covariates={"x": extra["x"]}, weights=cells),
    ):
        assert frame.dropped == long.dropped
        for name in ("t", "weight", "group", "x"):
            assert_allclose(*(getattr(x.curves().design, name) for x in (frame, long)))


def test_stacked_images_in_any_layout(readings):
    values = np.random.default_rng(0).normal(size=(4, 3, 2))
    images = xr.DataArray(values, {"id": list("abcd"), "x": [5, 1, 3], "z": [0, 7]}, name="y")
    domain = [(0, 10), None]
    long = read(images.to_dataframe(), t=["x", "z"], y="y", curve="id", domain=domain)
    assert readings(long)[0] == ("a", 0.1, 0, values[0, 1, 0])
    for dims in (("id", "x", "z"), ("z", "x", "id"), ("x", "id", "z")):
        layout = images.transpose(*dims)
        layout = layout.copy(data=np.ascontiguousarray(layout))
        assert readings(read(layout, t=["x", "z"], domain=domain)) == readings(long)
    points = [(x, z) for x in (5, 1, 3) for z in (0, 7)]
    flat = read(values.reshape(4, 6), t=points, curve=list("abcd"), domain=domain)
    assert readings(flat) == readings(long)


def test_a_small_matrix_is_copied():
    values = np.ones((3, 4))
    frame = read(values, t=GRID)
    values[:] = 0
    assert_array_equal(frame.curves().y, 1)


@pytest.mark.parametrize("form", ["array", "frame", "transposed", "images"])
def test_a_large_matrix_is_read_in_place(form, monkeypatch):
    monkeypatch.setattr(matrix, "COPY_BYTES", 1000)
    values = np.ones((4000, 2000), dtype=np.float32, order="F")
    values[:, 5] = values[7, 9] = nan
    data, t = {
        "array": (values, np.arange(2000)),
        "frame": (pd.DataFrame(values, copy=False), None),
        "transposed": (xr.DataArray(values.T, dims=["t", "id"]), "t"),
        "images": (xr.DataArray(values.T.reshape(40, 50, -1), dims=["z", "x", "id"]), ["x", "z"]),
    }[form]
    tracemalloc.start()
    frame = read(data, t=t)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(frame.parts[0].matrix, values)
    assert frame.size == 4000 * 1999 - 1
    assert peak < values.nbytes / 4


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (VALUES, {}, "`t` is missing"),
        (VALUES.T, {"t": GRID}, "4 values, but there are 5 columns"),
        (VALUES, {"t": GRID, "group": [1, 2]}, "2 values, but there are 5 curves"),
        (VALUES, {"t": GRID, "curve": list("abcad")}, "'a' in row 3. An earlier row"),
        (VALUES, {"t": GRID, "weights": -np.ones((5, 4))}, "-1.0 in row 0, column 1"),
        (VALUES, {"t": GRID, "weights": np.ones((4, 5))}, "shape"),
        (VALUES * nan, {"t": GRID}, "nothing to fit"),
        (np.empty((0, 4)), {"t": GRID}, "nothing to fit"),
        ([[1, 2], [3, np.inf]], {"t": [0, 1]}, "inf in row 1, column 1"),
        ([[1, 2], [3]], {"t": [0, 1]}, "differ in length"),
        ("data.csv", {"t": GRID}, "type str"),
        (xr.DataArray(VALUES, dims=["id", "time"]), {"t": "Time"}, "Did you mean 'time'"),
        (xr.DataArray(np.ones((2, 2, 2))), {"t": "dim_0"}, "all but one"),
    ],
)
def test_bad_matrices(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        read(data, **arguments)


def test_a_matrix_too_large_to_write_out_is_refused(monkeypatch):
    monkeypatch.setattr(matrix, "MOST_WRITTEN_BYTES", 1000)
    values = np.ones((50, 4))
    assert read(values, t=GRID).size == 200
    with pytest.raises(ValueError, match=r"covariates or weights, 200 readings.*limit.*Dask"):
        read(values, t=GRID, covariates={"age": range(50)})
    values[1:, 0] = nan
    with pytest.raises(ValueError, match="rows with gaps, 147 readings"):
        read(values, t=GRID)
