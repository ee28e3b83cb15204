import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesmean as bm
from bayesmean.data import read, smooth

NAMES = {"t": "t", "y": "y", "curve": "id"}
CLEAN = [("b", 0, 1), ("b", 0.25, 2), ("b", 1, 3), ("a", 0.5, 4), ("c", 0.25, 5), ("c", 0.75, 6)]


def test_every_long_form_gives_the_same_readings(table, readings):
    lists = table.to_dict("list")
    for data in (table, lists, pl.DataFrame(lists), table.set_index(["id", "t"])):
        assert readings(read(data, **NAMES)) == CLEAN
    frame = read(t=lists["t"], y=table.y.to_numpy(), curve=table.id)
    assert readings(frame) == CLEAN
    assert (frame.n, frame.size, frame.dropped, frame.sizes.tolist()) == (3, 6, 0, [3, 1, 2])
    assert (frame.schema.y_name, frame.schema.curve_name) == ("y", "curve")


@pytest.mark.filterwarnings("ignore::bayesmean.data.DataWarning")
@pytest.mark.parametrize("d", [1, 2, 3])
def test_rows_in_any_order_are_sorted_and_ties_kept(d):
    rng = np.random.default_rng(d)
    t, curve, y = rng.integers(0, 5, (400, d)), rng.integers(0, 9, 400), rng.normal(size=400)
    frame = read(t=t, y=y, curve=curve)
    curves, rows = frame.curves(), frame.source_rows
    assert frame.labels.tolist() == list(dict.fromkeys(curve))
    assert sorted(rows) == list(range(400))
    assert_array_equal(curves.y, y[rows])
    assert_array_equal(curves.design.t, t[rows] / 4)
    assert_array_equal(np.repeat(frame.labels, curves.sizes), curve[rows])
    keys = list(zip(np.repeat(curves.ids, curves.sizes), *t[rows].T, strict=True))
    assert keys == sorted(keys)


def test_independent_rows_keep_their_order():
    frame = read(t=[3, 1, 2, 1 + 1e-13], y=[1, 2, None, 4], curve=None)
    assert frame.schema.curve_name is None
    assert isinstance(frame.labels, pd.RangeIndex)
    assert frame.curves().y.tolist() == [1, 2, 4]
    assert frame.source_rows.tolist() == [0, 1, 3]
    assert frame.sizes.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [str, object, "Int64", "Float32", "category", "uint8", "float16"])
def test_numbers_in_any_type(table, readings, dtype):
    assert readings(read(table.astype({"t": dtype, "y": dtype}), **NAMES)) == CLEAN


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", " "])
def test_missing_readings_are_dropped_and_counted(table, readings, gap):
    extra = pd.DataFrame({"id": ["z", "a", gap], "t": [99, gap, gap], "y": [gap, 1, gap]})
    frame = read(pd.concat([extra[[True, False, True]], table, extra[1:2]]), **NAMES)
    assert readings(frame) == CLEAN
    assert (frame.dropped, frame.n) == (3, 3)
    assert frame.source_rows.tolist() == [2, 3, 4, 5, 6, 7]


def test_masked_values_and_polars_nulls_are_missing():
    y = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    assert read(t=[0, 1, 2], y=y, curve=None).curves().y.tolist() == [1, 3]
    data = pl.DataFrame({"id": [2**60, None, 2**60 + 1], "t": [0, None, 2], "y": [1.0, None, 3.0]})
    assert read(data, **NAMES).labels.tolist() == [2**60, 2**60 + 1]


def test_ids_come_back_as_given():
    given = {"t": [0, 1, 2], "y": [1, 2, 3]}
    assert read(**given, curve=["7", "007", "<b>&$"]).labels.tolist() == ["7", "007", "<b>&$"]
    assert read(**given, curve=["7", 7, 7]).labels.tolist() == ["7", 7]
    for ids in (
        pd.Categorical(["x", "z", "x"], ["z", "unused", "x"]),
        pl.Series(["x", "z", "x"], dtype=pl.Enum(["z", "unused", "x"])),
    ):
        frame = read(**given, curve=ids, group=ids)
        assert frame.labels.tolist() == frame.schema.levels.tolist() == ["z", "x"]
        assert frame.curves().y.tolist() == [2, 1, 3]
        assert frame.curves().design.group.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("y", "1,5", "Column 'y' has '1,5' in row 104"),
        ("t", "soon", "Column 't' has 'soon' in row 104"),
        ("y", np.inf, "Column 'y' has inf in row 104"),
        ("t", -np.inf, "Column 't' has -inf in row 104"),
        ("id", None, "Column 'id' has a missing value in row 104"),
        ("id", " ", "Column 'id' has ' ' in row 104"),
        ("age", "unknown", "Column 'age' has 'unknown' in row 104"),
    ],
)
def test_bad_cells_are_named(table, name, value, message):
    table = table.astype(object).set_axis(range(100, 106))
    table.loc[104, name] = value
    with pytest.raises(ValueError, match=message):
        read(table, **NAMES, covariates="age")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": "Y"}, "columns: 'id', 't', 'y', 'sex', 'age'. Did you mean 'y'"),
        ({"group": "sexx"}, "Did you mean 'sex'"),
        ({"weights": [1, 2]}, "`weights` has 2 values, but there are 6"),
        ({"weights": [1, 1, -1, 1, 1, 1]}, "-1 in row 2"),
        ({"weights": [1, 1, None, 1, 1, 1]}, "missing value in row 2"),
        ({"y": [np.nan] * 6}, "nothing to fit"),
        ({"t": [3] * 6}, "single distinct time, 3"),
        ({"domain": (0, 7)}, "runs from 0 to 8, outside"),
        ({"domain": (8, 0)}, "must start before"),
        ({"domain": 8}, "must be a pair"),
        ({"period": -1}, "positive number"),
        ({"period": "24h"}, "holds numbers"),
        ({"t": ["t", "age"], "period": 1}, "one axis"),
        ({"t": ["t", "age"], "domain": (0, 100)}, "must be a pair"),
        ({"t": np.ones((6, 4))}, "1 to 3 columns"),
        ({"covariates": {"k": [2] * 6}}, "'k' is 2 for every reading"),
        ({"covariates": {"k": ["1,5", "2,5"] * 3}}, "not a number"),
        ({"covariates": ["age", smooth("age")]}, "given 2 times"),
    ],
)
def test_bad_arguments(table, change, message):
    with pytest.raises(ValueError, match=message):
        read(table, **NAMES | change)


def test_forgotten_arguments(table):
    with pytest.raises(TypeError, match="curve=None"):
        read(table, t="t", y="y")
    with pytest.raises(ValueError, match="`y` is missing"):
        read(table, t="t", curve="id")
    with pytest.raises(ValueError, match="For long data give"):
        read(table)
    with pytest.raises(TypeError, match="collect"):
        read(pl.LazyFrame({"t": [1]}), **NAMES)


def test_an_id_as_group_or_covariate_is_refused():
    t = np.arange(1001)
    with pytest.raises(ValueError, match=r"1,001 levels.*id column"):
        read(t=t, y=t, curve=None, group=t)
    with pytest.raises(ValueError, match=r"1000 coded columns.*'who'"):
        read(t=t, y=t, curve=None, covariates={"who": [f"s{i}" for i in t]})


def test_weights_average_one_and_zero_drops_the_row(table):
    frame = read(table, **NAMES, weights=[2, 2, 0, 4, 6, 6])
    assert frame.curves().design.weight.tolist() == [0.5, 0.5, 1, 1.5, 1.5]
    assert frame.schema.axes[0].length == 6


def test_covariates_count_each_curve_once(table):
    frame = read(table.astype({"age": str}), **NAMES, covariates=[smooth("age"), "sex"])
    coding = frame.schema.coding
    assert (coding.columns, coding.sources) == (("age", "sex[m]"), ("age", "sex"))
    assert coding.smooth == (True, False)
    assert_allclose(coding.centre, [30, 1 / 3])
    assert_allclose(coding.scale, [np.std([10, 20, 60]), np.std([1, 0, 0])])
    x = frame.curves().design.x
    assert_allclose(
        x * coding.scale + coding.centre, np.c_[table.age, table.sex == "m"], atol=1e-14
    )
    assert_allclose(coding.at({"age": 10, "sex": "m"}), x[0])
    assert_allclose(coding.at({"sex": "f"}), [0, x[3, 1]])
    assert coding.at(None).tolist() == [0, 0]
    assert coding.describe() == "age = 30, sex = 67% f / 33% m"
    for values, message in [
        ({"Age": 1}, "Did you mean 'age'"),
        ({"sex": "x"}, "unknown level 'x'"),
        ({"age": [1, 2]}, "one value"),
        ({"age": np.nan}, "one value"),
    ]:
        with pytest.raises(ValueError, match=message):
            coding.at(values)


def test_categoricals_and_booleans_are_levels(table):
    covariates = {"dose": pd.Categorical(table.age, [60, 5, 10, 20]), "old": table.age > 15}
    coding = read(table, **NAMES, covariates=covariates).schema.coding
    assert coding.columns == ("dose[10]", "dose[20]", "old[True]")
    assert_allclose(coding.at({"dose": 20, "old": True}) * coding.scale + coding.centre, [0, 1, 1])


def test_booleans_with_a_gap_are_readings(table):
    yes = (table.age > 15).astype(object)
    expected = read(table.assign(yes=yes.astype(float)).iloc[1:], **NAMES | {"y": "yes"})
    found = read(table.assign(yes=yes.where(table.index > 0)), **NAMES | {"y": "yes"})
    assert (found.dropped, found.curves().y.tolist()) == (1, expected.curves().y.tolist())


@pytest.mark.parametrize(
    ("label", "doubt"), [("St\N{NO-BREAK SPACE}Ives", "spacing"), ("Total", "like a summary")]
)
def test_an_odd_cluster_is_doubted(label, doubt):
    data = bm.simulate(6, 3, seed=0)
    sites = np.array(["St Ives", "Ely", label])[data["curve"] % 3]
    with pytest.warns(bm.DataWarning, match=doubt):
        read(data.assign(site=sites), t="t", y="y", curve="curve", cluster="site")


def test_a_missing_group_or_covariate_drops_the_row(table):
    table.loc[0, "sex"], table.loc[5, "age"] = None, np.nan
    frame = read(table, **NAMES, group="sex", covariates=["age"])
    assert (frame.dropped, frame.curves().y.tolist()) == (2, [2, 3, 4, 5])
    assert frame.schema.levels.tolist() == ["f", "m"]


def test_no_memory_is_shared_with_the_caller():
    t, y, x = np.linspace(0, 1, 5), np.arange(5.0), np.arange(5.0) ** 2
    for curve in (None, np.zeros(5)):
        curves = read(t=t, y=y, curve=curve, covariates={"x": x}, weights=x + 1).curves()
        ours = (curves.y, curves.design.t, curves.design.x)
        assert not any(np.shares_memory(a, b) for a in ours for b in (t, y, x))
    assert_array_equal(x, np.arange(5) ** 2)


def test_polars_needs_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
from bayesmean.data import read
assert "polars" not in sys.modules
import polars as pl
table = pl.DataFrame({"t": [1, 2], "y": [1, 2], "id": ["a", "b"]})
table = table.with_columns(pl.col("t").cast(pl.Date), pl.col("id").cast(pl.Categorical))
assert read(table, t="t", y="y", curve="id").labels.tolist() == ["a", "b"]
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("role", [{"group": "sex"}, {"covariates": ["sex"]}])
def test_levels_that_differ_only_by_spaces_are_refused(table, role):
    table["sex"] = ["m", "m", " m ", "f ", "f ", "f "]
    with pytest.raises(ValueError, match=r"'sex' has the levels ' m ' and 'm'.*strip"):
        read(table, t="t", y="y", curve="id", **role)
    assert read(table.drop(2), t="t", y="y", curve="id", **role).size == 5


@pytest.mark.parametrize("dims", [1, 2])
def test_shuffled_rows_are_sorted_exactly_however_close_their_times(dims):
    rng = np.random.default_rng(0)
    t = rng.integers(0, 4, (5000, dims)) + rng.integers(0, 50, (5000, dims)) * 1e-15
    curves = read(t=t, y=np.arange(5000), curve=rng.integers(0, 300, 5000)).curves()
    keys = [curves.y, *curves.design.t.T[::-1], np.repeat(curves.ids, curves.sizes)]
    assert np.lexsort(keys).tolist() == list(range(5000))
    assert sorted(curves.y) == list(range(5000))
