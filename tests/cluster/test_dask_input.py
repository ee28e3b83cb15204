"""What Dask data is read as. These run on Dask's own scheduler, with no cluster."""

import pickle
import re
import shutil

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.data.dask import cluster, spread

LONG = {"t": "t", "y": "y", "curve": "id"}


@pytest.fixture(autouse=True)
def small_chunks():
    with dask.config.set({"scheduler": "synchronous", "array.chunk-size": "1kB"}):
        yield


@pytest.fixture
def array():
    rng, t = np.random.default_rng(1), np.linspace(0, 1, 10)
    values = np.sin(6 * t) + rng.normal(0, 0.5, (40, 1)) + rng.normal(0, 0.2, (40, 10))
    values[3, 4:] = values[7] = values[:13, 0] = np.nan
    coords = {"t": t, "arm": ("id", np.arange(40) // 20), "age": ("id", rng.random(40))}
    return xr.DataArray(values, coords, ("id", "t"), "level")


@pytest.mark.parametrize(
    "options",
    [
        {"group": "arm", "covariates": ["age", "site"], "weights": "w"},
        {"t": "when", "period": "7 days"},
        {"curve": None},
        {"t": ["t", "w"], "curve_effect": None},
    ],
)
def test_a_frame_with_split_curves_fits_as_in_memory(table, options, assert_same):
    frame = dd.from_pandas(table, npartitions=3, sort=False)
    assert_same(bm.fit(frame, **LONG | options), bm.fit(table, **LONG | options))


def test_the_same_solver_gives_the_same_numbers(table, assert_same):
    options = LONG | {"group": "arm", "curve_effect": None, "lam": "cv"}
    frame = dd.from_pandas(table, npartitions=3, sort=False)
    fits = bm.fit(frame, **options), bm.fit(table, **options)
    assert_same(*fits, share=1e-6, calibrate=False)
    assert_same(*fits, share=1e-3)  # each batch ends its own series for the leverages at 1e-3


def test_untypical_and_empty_partitions_give_the_same_schema(table):
    table = table.sort_values("site").assign(
        arm=table.arm.astype(pd.CategoricalDtype(["b", "unused", "a"])),
        dose=table.age.round().astype(str),
    )
    parts = [table[:0], table[:20], table[20:30].assign(y=np.nan), table[30:], table[:0]]
    names = LONG | {"group": "arm", "covariates": ["site", "dose"], "weights": "w", "lam": 1e-4}
    found = bm.fit(dd.from_map(lambda k: parts[k], range(5)), **names)._record.frame.schema
    expected = bm.fit(pd.concat(parts), **names)._record.frame.schema
    assert found.coding.columns == expected.coding.columns == ("site[a]", "site[b]", "dose")
    assert found.levels.tolist() == expected.levels.tolist() == ["b", "a"]
    assert found.axes[0].to_dict() == expected.axes[0].to_dict()
    assert_allclose(found.coding.centre, expected.coding.centre)
    assert_allclose(found.coding.scale, expected.coding.scale)
    assert_allclose(found.weight_mean, expected.weight_mean)


def test_ids_in_the_index_and_chunks_worth_several_tasks(table, assert_same, monkeypatch):
    monkeypatch.setattr(spread, "_WORK", 500)
    frame = dd.from_pandas(table.set_index("id"), npartitions=2, sort=False)
    assert_same(bm.fit(frame, **LONG), bm.fit(table, **LONG))


@pytest.mark.parametrize("count", [1, 5])
def test_fewer_curves_than_partitions(table, count, assert_same):
    table = table.assign(id=np.arange(len(table)) % count)
    assert_same(bm.fit(dd.from_pandas(table, npartitions=8), **LONG), bm.fit(table, **LONG))


def test_data_arrays_and_wide_frames(array, assert_same):
    lazy, weights = array.T.chunk(t=3), (1 + 0 * array + array.t).fillna(1)
    assert_same(bm.fit(lazy, t="t", group="arm"), bm.fit(array, t="t", group="arm"))
    assert_same(
        bm.fit(lazy, t="t", covariates=["age"], weights=weights.chunk(id=7)),
        bm.fit(array, t="t", covariates=["age"], weights=weights),
    )
    assert_same(bm.fit(dd.from_pandas(array.to_pandas(), npartitions=2)), bm.fit(array, t="t"))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, {"y": "Y"}),
        ({}, {"domain": (0, 0.5)}),
        ({"t": 1.0}, {}),
        ({"y": np.nan}, {}),
        ({"age": 3}, {"covariates": ["age"]}),
        ({"y": lambda rows: rows.y.mask(rows.index == 40, np.inf)}, {}),
        ({"id": lambda rows: rows.id.mask(rows.index == 40)}, {}),
        ({"arm": lambda rows: rows.arm.mask(rows.t > 0.9, "a ")}, {"group": "arm"}),
    ],
)
def test_mistakes_get_the_same_message_as_in_memory(table, columns, options):
    table = table.assign(**columns)
    with pytest.raises(ValueError, match=r"\w") as expected:
        bm.fit(table, **LONG | options)
    with pytest.raises(ValueError, match=re.escape(str(expected.value))):
        bm.fit(dd.from_pandas(table, npartitions=3, sort=False), **LONG | options)


def test_what_dask_data_cannot_do_is_refused_by_name(table, array):
    frame = dd.from_pandas(table, npartitions=2)
    for name, value in {"solver": "dense", "noise": "varying"}.items():
        with pytest.raises(ValueError, match=rf'{name}="{value}" needs.*compute'):
            bm.fit(frame, **LONG, **{name: value})
    with pytest.raises(TypeError, match="`group` must name a column"):
        bm.fit(frame, **LONG, group=table.arm)
    with pytest.raises(ValueError, match="An earlier row has the same label"):
        bm.fit(array.assign_coords(id=np.arange(40) % 39).chunk(), t="t")
    fit = bm.fit(frame, **LONG)
    for name in ("residuals", "outliers", "predict", "components", "plot_lam"):
        with pytest.raises(ValueError, match=rf"{name}.* needs all the readings.*compute"):
            getattr(fit, name)()


def test_the_fit_outlives_its_data(table, tmp_path):
    dd.from_pandas(table, npartitions=2).to_parquet(tmp_path / "data")
    options = LONG | {"group": "arm"}
    fit, expected = bm.fit(dd.read_parquet(tmp_path / "data"), **options), bm.fit(table, **options)
    shutil.rmtree(tmp_path / "data")
    fit.save(tmp_path / "fit.nc")
    new = table[table.id == "003"]
    for kept in (bm.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        xr.testing.assert_allclose(kept.predict(new=new), expected.predict(new=new), atol=0.005)
        xr.testing.assert_allclose(kept.contrast("a", "b").band(), fit.contrast("a", "b").band())
        assert f"N = {table.y.count()}; {table.y.isna().sum()} dropped" in repr(kept)
        legend = kept.plot(ax=Figure().subplots()).get_legend()
        assert f"{expected._record.frame.n} curves" in [
            text.get_text() for text in legend.get_texts()
        ]


def test_what_comes_back_does_not_grow_with_the_data(monkeypatch):
    rng, largest, computed = np.random.default_rng(2), {}, cluster._computed

    def measured(task):
        result = computed(task)
        largest[n] = max(largest.get(n, 0), len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(cluster, "_computed", measured)
    for n in (500, 5000):
        ids = pd.Categorical(np.arange(4 * n) % n)
        table = pd.DataFrame({"id": ids, "t": rng.integers(0, 9, 4 * n), "y": rng.random(4 * n)})
        bm.fit(dd.from_pandas(table, npartitions=2), **LONG, curve_effect=bm.effects.Polynomial(0))
    assert largest[5000] < 1.05 * largest[500]


@pytest.mark.parametrize("types", [("M8[s]", "M8[ns]"), ("M8[ns]", "M8[ms]"), ("int64", "float64")])
def test_ids_whose_type_differs_between_partitions(table, types, assert_same):
    table = table.assign(id=table.id.astype(int).astype("M8[s]" if "M" in types[0] else int))
    parts = [table[k::2].astype({"id": dtype}) for k, dtype in enumerate(types)]
    frame = dd.from_map(lambda k: parts[k], range(2), enforce_metadata=False)
    assert_same(bm.fit(frame, **LONG), bm.fit(table, **LONG))


@pytest.mark.parametrize("ascending", [True, False])
def test_unknown_categories_are_sorted_as_in_memory(table, ascending):
    table = table.sort_values("site", ascending=ascending)
    frame = dd.from_pandas(table, npartitions=5, sort=False).astype({"site": "category"})
    schema = bm.fit(frame, **LONG, covariates=["site"], lam=1e-4)._record.frame.schema
    assert schema.coding.columns == ("site[a]", "site[b]")
