import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from bayesmean.data import read

DAYS = pd.DatetimeIndex(["2024-01-01", "2024-01-02", "2024-01-05"])
PARIS = DAYS.tz_localize("Europe/Paris")


def placed(t, **arguments):
    frame = read(t=t, y=np.ones(len(t)), curve=None, **arguments)
    return frame.schema.axes[0], frame.curves().design.t[:, 0].tolist()


@pytest.mark.parametrize(
    ("t", "expected"),
    [
        (DAYS, DAYS),
        (DAYS.date, DAYS),
        (DAYS.to_period("D"), DAYS),
        (DAYS.to_numpy().astype("M8[D]"), DAYS),
        (DAYS.strftime("%Y-%m-%d"), DAYS),
        (pd.Categorical(DAYS.strftime("%Y-%m-%d")), DAYS),
        (PARIS, PARIS),
        (PARIS.as_unit("ns"), PARIS),
        (PARIS.astype(str), PARIS.tz_convert("+01:00")),
        (pl.Series(PARIS.tz_convert(None).to_numpy()).dt.convert_time_zone("Europe/Paris"), PARIS),
        (DAYS - DAYS[0], DAYS - DAYS[0]),
        ((DAYS - DAYS[0]).astype(str), DAYS - DAYS[0]),
    ],
)
def test_dates_and_spans(t, expected):
    axis, u = placed(t)
    assert (u, axis.length, axis.unit) == ([0, 0.25, 1], 4, "day")
    for times in (axis.unscale(u), axis.index(t)):
        assert times.astype(str).tolist() == expected.astype(str).tolist()
    assert axis.scale(expected[1]).tolist() == [0.25]


def test_a_data_array_keeps_its_zone():
    frame = read(xr.DataArray(np.ones((2, 3)), {"id": [1, 2], "time": PARIS}), t="time")
    assert frame.schema.axes[0].unscale(1)[0] == PARIS[-1]


def test_origins_are_subtracted_exactly():
    ticks = 1_700_000_000_000_000_001 + np.array([0, 1, 4])
    for t in (ticks, ticks.astype("M8[ns]"), ticks.astype(str), pd.array([*ticks, None])):
        assert placed(t)[1] == [0, 0.25, 1]
    assert placed(np.array([-100, -50, 100], dtype=np.int8))[1] == [0, 0.25, 1]


def test_queries_keep_their_order_and_may_leave_the_domain():
    axis, _ = placed([0.1, 0.7])
    assert_allclose(axis.scale([1.3, 0.1, 1.3, -0.5]), [2, 0, 2, -1])
    assert axis.unscale([0, 1]).tolist() == [0.1, 0.7]
    assert axis.scale(np.array(0.7)).tolist() == axis.scale(xr.DataArray(0.7)).tolist() == [1]
    assert axis.scale([]).shape == (0,)
    assert placed(PARIS)[0].scale(["2024-01-03", "2024-01-09"]).tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("t", "query", "message"),
    [
        ([0, 1], [0, np.nan], "missing value in row 1"),
        ([0, 1], "2024-01-01", "measured in numbers"),
        ([0, 1], [[0, 1], [2, 3]], "one-dimensional"),
        (DAYS, 3, "measured in dates"),
        (DAYS, PARIS, "has none"),
        (DAYS, "01/02/2024", "ambiguous"),
        (DAYS, ["2024-01-01", "2024-13-01"], "'2024-13-01' in row 1"),
        (DAYS, ["2024-01-01T00:00Z", "2024-01-02"], "all times or none"),
        (PARIS, "2024-03-31 02:30", "skip or repeat"),
    ],
)
def test_bad_queries(t, query, message):
    with pytest.raises((TypeError, ValueError), match=message):
        placed(t)[0].scale(query)


def test_ambiguous_dates_are_refused_by_name():
    with pytest.raises(ValueError, match=r"Column 'day' has '01/02/2024'.*ambiguous"):
        read({"day": ["01/02/2024", "01/03/2024"], "y": [1, 2]}, t="day", y="y", curve=None)


def test_domain():
    assert placed([3, 3], domain=(2, 6))[1] == [0.25, 0.25]
    assert placed(DAYS, domain=("2024-01-01", dt.date(2024, 1, 9)))[1] == [0, 0.125, 0.5]
    assert placed(np.float32([0, 0.1]), domain=(0, 0.1))[1] == [0, 1]


def test_readings_wrap_but_queries_do_not():
    axis, u = placed([6, 30, -6, 24, -1e-20], period=24)
    assert (u, axis.length, axis.periodic) == ([0.25, 0.25, 0.75, 0, 0], 24, True)
    assert axis.scale([30, -6]).tolist() == [1.25, -0.25]
    assert placed([0, 6, 12], period=24, domain=(6, 30))[1] == [0.75, 0, 0.25]
    assert placed([dt.time(6), dt.time(18)], period="24h")[1] == [0.25, 0.75]
    with pytest.raises(ValueError, match="time span such as"):
        placed(DAYS, period=24)


@pytest.mark.parametrize("t", [DAYS, PARIS])
def test_a_daily_cycle_takes_times_of_day(t):
    axis = placed(t, period="24h")[0]
    assert axis.scale(["06:00:00", "18:00:00"]).tolist() == [0.25, 0.75]
    assert axis.scale(dt.time(12)).tolist() == [0.5]
    with pytest.raises(ValueError, match="as in 08:30:00"):
        axis.scale("06:00")
    with pytest.raises(TypeError, match="Give dates"):
        placed(t, period="7 days")[0].scale("06:00:00")


def test_a_daily_cycle_follows_the_local_clock():
    t = pd.DatetimeIndex(["2024-03-30 06:00", "2024-03-31 06:00"], tz="Europe/Paris")
    axis, u = placed(t, period="24h")
    assert u == [0.25, 0.25]
    assert axis.scale(t.tz_convert("UTC")).tolist() == [0.25, 1.25]
    assert axis.unscale([0.25, 1.25]).tolist() == t.tolist()
    assert placed(t)[0].length == pytest.approx(23 / 24)
    assert_allclose(placed(t, period="10h")[1], [0.6, 0.9])
    assert placed(t.astype(str))[0].length == pytest.approx(23 / 24)
    with pytest.raises(ValueError, match="several UTC offsets"):
        placed(t.astype(str), period="24h")
