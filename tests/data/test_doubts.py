"""Data that were meant otherwise get a message, in memory and on Dask. Honest data get none."""

import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesmean as bm
from bayesmean.data import REQUIRED, DataWarning, read
from bayesmean.data.dask.spread import read_spread

pytestmark = pytest.mark.filterwarnings("error")
LONG = {"t": "t", "y": "y", "curve": "id"}
UNSET = dict.fromkeys(["t", "y", "group", "covariates", "weights", "domain", "period"])


def curves(times=tuple(range(1, 13)), n=30, seed=0):
    rng, m = np.random.default_rng(seed), len(times)
    y = 4 + np.sin(np.linspace(0, 5, m)) + rng.normal(0, 0.5, (n, 1)) + rng.normal(0, 0.2, (n, m))
    return pd.DataFrame(y, [f"P{k}" for k in range(n)], list(times))


def long(wide=None):
    wide = curves() if wide is None else wide
    table = wide.rename_axis(index="id", columns="t").stack().rename("y").reset_index()
    number = pd.factorize(table.id)[0]
    return table.assign(arm=np.where(number % 2, "a", "b"), age=20.0 + number)


def changed(table, rows, **values):
    table = table.copy()
    for name, value in values.items():
        table.loc[rows, name] = value
    return table


def on_dask(data, **arguments):
    lazy = dd.from_pandas(data, npartitions=3, sort=False)
    with dask.config.set(scheduler="synchronous"):
        return read_spread(lazy, UNSET | {"curve": REQUIRED} | arguments)[0]


@pytest.fixture(params=[read, on_dask])
def reader(request):
    return request.param


def only_warning(reader, data, match, **arguments):
    with pytest.warns(DataWarning, match=match) as caught:
        reader(data, **arguments)
    assert [warning.filename for warning in caught] == [__file__]


def test_ids_that_differ_by_spaces_are_refused(reader):
    with pytest.raises(ValueError, match=r"'id' has the levels 'P1 ?' and 'P1 ?'.*strip"):
        reader(changed(long(), [14], id="P1 "), **LONG)
    with pytest.raises(ValueError, match="'P1' and ' P1'"):
        reader(curves().rename(index={"P2": " P1"}))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"id": "p1"}, {}, "'id' has the levels '[Pp]1' and '[Pp]1'.*letter case"),
        ({"arm": "A"}, {"group": "arm"}, "'arm' has the levels 'A' and 'a'"),
        ({"arm": "A"}, {"covariates": "arm"}, "'arm' has the levels 'A' and 'a'"),
        ({"arm": "A"}, {"cluster": "arm"}, "'arm' has the levels"),
        ({"id": "Total"}, {}, "'Total' in 'id' is named like a summary"),
        ({"y": 9999}, {}, r"'y' has 9999.0 in row 14, apart.*NaN"),
        ({"y": -9}, {}, "'y' has -9.0 in row 14"),
        ({"y": np.float32(999.9)}, {}, "'y' has 999.9"),
        ({"y": 9.96921e36}, {}, "code for missing"),
        ({"age": 999}, {"covariates": "age"}, "'age' has 999.0 in row 14"),
        ({"t": 9999}, {}, "'t' has 9999 in row 14.*code for missing"),
        ({"t": 99999}, {}, "'t' has 99999 in row 14"),
        ({"t": -2024}, {}, "'t' has -2024 in row 14.*slip"),
    ],
)
def test_one_odd_cell(reader, values, options, message):
    only_warning(reader, changed(long(), [14], **values), message, **LONG | options)


def test_many_readings_with_codes(reader):
    table = changed(changed(long(), slice(0, None, 33), y=-999), [1], y=-99)
    only_warning(reader, changed(table, [2], y=np.nan), "-999.0 in row .* and in 10 more", **LONG)
    wide = curves()
    wide.iloc[3, 2] = -999
    only_warning(reader, wide, "-999.0 in row 'P3', column 2")
    assert read(np.ma.masked_equal(wide.to_numpy(), -999), t=wide.columns).dropped == 1


def test_a_date_far_from_all_others(reader):
    table = long(curves(pd.date_range("2024-01-01", periods=12)))
    stray = changed(table, [5], t=pd.Timestamp("1970-01-01"))
    only_warning(reader, stray, "1970-01-01 00:00:00 in row 5", **LONG)


@pytest.mark.parametrize(("form", "step"), [("%Y%m%d", "D"), ("%Y%m", "MS"), ("%Y%m%d%H%M", "h")])
def test_dates_as_integers(reader, form, step):
    wide = curves(pd.date_range("2024-01-28", periods=15, freq=step).strftime(form).astype(int))
    only_warning(reader, long(wide), f"look like dates.*format='{form}'", **LONG)
    only_warning(reader, wide, "look like dates")


@pytest.mark.parametrize(
    "times",
    [
        [0.25, 0.5, 1, 2, 4, 8, 24, 72],
        [1, 10, 100, 1000, 10_000],
        [0, 1, 2, 4, 8, 24, 168, 336, 2016],
        [0, 0.25, 0.5, 1, 2, 2016],
        [-9, 0, 7, 14, 28],
        range(990, 1000),
        range(20240101, 20240120),
        range(1995, 2013),
    ],
)
def test_honest_times(reader, times):
    assert reader(long(curves(times)), **LONG).n == reader(curves(times)).n == 30


@pytest.mark.parametrize("seed", range(5))
def test_skewed_counts_and_sharp_signals(seed):
    rng, shape = np.random.default_rng(seed), (40, 30)
    for values in (
        rng.poisson(rng.lognormal(0, 2, shape)),
        rng.poisson(0.02, shape),
        rng.poisson(30, shape) * (rng.random(shape) < 0.1),
        rng.standard_cauchy(shape),
        1000 * (np.arange(30) == 7) + rng.normal(0, 1e-3, shape),
        rng.integers(0, 100, shape),
        np.zeros(shape),
    ):
        assert read(pd.DataFrame(values)).n == read(long(pd.DataFrame(values)), **LONG).n == 40


@pytest.mark.parametrize("digits", [1, 9])
@pytest.mark.parametrize("nouns", [["sum"], ["mean"], ["sum", "mean"]])
def test_a_row_of_totals(nouns, digits):
    wide = (10 * curves()).round(digits)
    wide.iloc[4, 5] = np.nan
    table = pd.concat([wide[:7], wide.agg(nouns).round(digits), wide[7:]], ignore_index=True)
    only_warning(read, table, f"Row 7 is the {nouns[0]} of the other rows")


@pytest.mark.parametrize(
    "times",
    [np.linspace(0, 1, 8), np.arange(40), pd.date_range("2024-01-01", periods=60, freq="10min")],
)
def test_a_table_on_its_side(times):
    table = curves(times, n=12).reset_index(drop=True).T
    only_warning(read, table, r"labels 0, 1, 2 and 9 more.*data\.T")
    assert read(table.T).n == 12
    assert read(table, t=table.columns).n == len(times)


def test_a_table_on_its_side_on_dask():
    table = curves(np.linspace(0, 1, 90), n=12).reset_index(drop=True).T
    only_warning(on_dask, table, r"data\.T")


def test_days_by_hours(reader):
    days = curves(range(24), n=90).set_axis(pd.date_range("2024-03-01", periods=90, tz="CET"))
    assert reader(days.add(np.linspace(0, 20, 90), axis=0)).n == 90


def visits(hidden, repeats=10):
    rng, names = np.random.default_rng(0), ["repeat", "id", "t"]
    table = pd.MultiIndex.from_product([range(repeats), range(3), range(20)], names=names)
    table = table.to_frame(index=False)
    y = rng.normal(0, hidden, repeats)[table.repeat] + rng.normal(0, 0.5, len(table))
    return table.assign(y=y + np.sin(table.t) + table.id)


@pytest.mark.parametrize("order", [["repeat", "id", "t"], ["t", "id", "repeat"], ["id", "t"]])
def test_visits_of_several_subjects_are_told_from_replicates(reader, order):
    table = visits(hidden=1).sort_values(order)
    only_warning(reader, table, "of 'id' has 10 readings at t = 0.*cluster=", **LONG)
    assert reader(table, **LONG, cluster="repeat").n == 30
    assert reader(table, **LONG, group="repeat").n == 3
    assert reader(visits(hidden=0).sort_values(order), **LONG).n == 3


def test_repeats_in_shuffled_rows_and_over_cycles():
    only_warning(read, visits(hidden=1).sample(frac=1, random_state=0), "cluster=", **LONG)
    assert read(visits(hidden=0, repeats=3).sample(frac=1, random_state=0), **LONG).n == 3
    days = visits(hidden=1).assign(t=lambda rows: rows.t + 20 * rows.repeat)
    assert read(days, **LONG, period=20).n == 3


def test_a_group_that_a_covariate_empties(reader):
    table, options = long(), {"group": "arm", "covariates": ["age"]}
    message = "no group 'a' of 'arm', because its readings lack 'age'"
    only_warning(reader, changed(table, table.arm == "a", age=np.nan), message, **LONG, **options)
    wide = curves().assign(arm=["a", "b"] * 15, age=lambda x: x[1].where(x.arm == "b"))
    only_warning(reader, wide, message, **options)
    nearly = changed(table, (table.arm == "a") & (table.id != "P1"), age=np.nan)
    assert reader(nearly, **LONG, **options).schema.levels.tolist() == ["a", "b"]


def test_survey_weights_given_as_precisions(reader):
    table = long().assign(WTMEC2YR=lambda x: x.age, precision=lambda x: x.age, weight=lambda x: x.t)
    only_warning(reader, table, "'WTMEC2YR'.*`sampling_weights`", **LONG, weights="WTMEC2YR")
    only_warning(reader, table, "`sampling_weights`", **LONG, weights="age", strata="arm")
    for name in ("precision", "weight"):
        assert reader(table, **LONG, weights=name).schema.weight_name == name


def test_one_code_among_real_heights():
    growth, names = bm.datasets.growth(), {"t": "age", "y": "height", "curve": "child"}
    with warnings.catch_warnings(action="error"):
        assert read(growth, **names).n == 93
    only_warning(read, changed(growth, [100], height=9999), "in row 100", **names)


def test_sorted_binary_curves_are_not_a_table_on_its_side():
    answers = np.random.default_rng(0).random((500, 4)) < 0.2
    table = pd.DataFrame(answers.astype(int)).sort_values([3, 2, 1, 0], ignore_index=True)
    assert read(table).n == 500
