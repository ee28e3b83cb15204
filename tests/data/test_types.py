"""Columns of unusual types are read as their plain equivalents."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from bayesmean.data import Schema, index_to_json, read

NAMES = {"t": "t", "y": "y", "curve": "id"}
LABELS = [
    pa.array(["a", "b"]).dictionary_encode(),
    pa.array([Decimal("1.5"), Decimal("2.5")]),
    pa.array([b"a", b"\xff"]),
    pa.array([b"a", b"b"], pa.binary(1)),
    pa.array(["a", "b"], pa.large_string()),
    pa.array([1, 2], pa.uint64()),
    pa.array([True, False]),
    pa.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
    pa.array([dt.time(8), dt.time(9)]),
    pa.array([0, 1], pa.timestamp("s", "Europe/Paris")),
    pa.array([0, 1], pa.duration("ms")),
]


def arrow(values):
    return pd.arrays.ArrowExtensionArray(pa.array(values))


def nullable(values):
    return pd.arrays.FloatingArray(np.array(values), np.zeros(len(values), dtype=bool))


@pytest.mark.parametrize("wrap", [arrow, nullable, pl.Series])
@pytest.mark.parametrize("name", ["t", "y", "group"])
def test_nan_is_missing_like_null(table, wrap, name):
    columns = table.assign(group=[1, 1, 1, 2, 2, 2]).to_dict("list")
    columns[name] = wrap([np.nan, *map(float, columns[name][1:])])
    frame = read(columns, **NAMES, group="group")
    assert (frame.dropped, frame.schema.levels.tolist()) == (1, [1, 2])
    assert frame.schema.axes[0].start == 2


def test_whatever_labels_are_stored_come_back_without_pyarrow():
    stored, expected = [], []
    for labels in LABELS:
        frame = read(t=arrow([0, 1]), y=[1, 2], curve=arrow(labels), group=arrow(labels))
        assert frame.labels.tolist() == labels.to_pylist()
        stored.append([index_to_json(frame.labels), frame.schema.to_dict()])
        expected.append([list(map(str, x.tolist())) for x in (frame.labels, frame.schema.levels)])
        back = Schema.from_dict(json.loads(json.dumps(stored[-1][1])))
        new = {"t": [0, 1], "y": [1, 2], "group": arrow(labels)}
        assert (
            back.encode(new).curves().design.group.tolist() == frame.curves().design.group.tolist()
        )
    script = """
import json, sys; sys.modules["pyarrow"] = None
from bayesmean.data import Schema, index_from_json
pairs = [(index_from_json(a), Schema.from_dict(b).levels) for a, b in json.load(sys.stdin)]
print(json.dumps([[list(map(str, x.tolist())) for x in pair] for pair in pairs]))
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=json.dumps(stored), text=True, stdout=subprocess.PIPE)
    assert json.loads(done.stdout) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: pl.Series(x, dtype=pl.UInt64),
        lambda x: pd.array(x, dtype="UInt64"),
        lambda x: arrow(pa.array(x, pa.uint64())),
        lambda x: np.ma.masked_equal(np.array([k or 0 for k in x], dtype=np.uint64), 0),
    ],
)
def test_unsigned_integers_with_a_null_stay_exact(wrap):
    big = [2**64 - 5, None, 2**64 - 4, 2**64 - 1]
    frame = read(t=wrap(big), y=[1, None, 2, 3], curve=wrap(big))
    assert frame.labels.tolist() == [2**64 - 5, 2**64 - 4, 2**64 - 1]
    assert frame.curves().design.t.ravel().tolist() == [0, 0.25, 1]


def test_big_endian_arrays(readings):
    t, ids, y = np.tile([0, 1, 3], 2), np.repeat([5, 7], 3), np.arange(6.0)
    expected = readings(read(t=t, y=y, curve=ids))
    t, ids, y = t.astype(">i2"), ids.astype(">i4"), y.astype(">f4")
    matrix = y.reshape(2, 3)
    for frame in (
        read(t=t, y=y, curve=ids, group=ids, weights=ids),
        read(pd.DataFrame({"t": t, "y": y, "id": ids}), **NAMES),
        read(matrix, t=t[:3], curve=ids[::3]),
        read(pd.DataFrame(matrix, [5, 7], [0, 1, 3])),
        read(xr.DataArray(matrix, {"id": [5, 7], "x": ("k", t[:3])}, ["id", "k"]), t="x"),
    ):
        assert readings(frame) == expected


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dates_centuries_apart(unit):
    dates = pd.DatetimeIndex(["1700-01-01", "1850-01-01", "2000-01-01", "2200-01-01"]).as_unit(unit)
    frame = read(t=dates, y=[1, 2, 3, 4], curve=None)
    axis = Schema.from_dict(frame.schema.to_dict()).axes[0]
    assert_allclose(frame.curves().design.t.ravel(), [0, 0.3, 0.6, 1], atol=1e-4)
    assert axis.length == 182_621
    assert axis.unscale([0, 1]).tolist() == [dates[0], dates[-1]]
    assert_allclose(axis.scale(dates), frame.curves().design.t.ravel())
    recent = read(t=dates[2:], y=[1, 2], curve=None).schema.axes[0]
    early = np.array(["1700-01-01", "1500-01-01"], dtype="M8[s]")
    assert_allclose(recent.scale(early), [-1.5, -2.5], atol=1e-4)
