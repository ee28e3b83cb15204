"""Nested designs and surveys are read on Dask as they are in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from bayesmean.data import REQUIRED, Curves, read
from bayesmean.data.dask import spread

UNSET = dict.fromkeys(["t", "y", "group", "covariates", "weights", "domain", "period"])
UNSET["curve"] = REQUIRED
SURVEY = {"cluster": ["psu", "home"], "strata": "stratum", "sampling_weights": "w"}
LONG = {"t": "t", "y": "y", "curve": "person"}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(spread, "_WORK", 50)
    with dask.config.set({"scheduler": "synchronous", "array.chunk-size": "500B"}):
        yield


@pytest.fixture
def survey():
    names = ["stratum", "psu", "home", "person", "t"]
    levels = [list("abc"), [1, 2], [1, 2, 3], [1, 2], [0, 1, 3]]
    table = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    rng, curve = np.random.default_rng(0), np.arange(108) // 3
    own = {"w": rng.random(36), "age": rng.random(36), "word": rng.integers(0, 4, 36)}
    table = table.assign(y=rng.normal(size=108), **{key: x[curve] for key, x in own.items()})
    return table.assign(y=table.y.mask(table.index == 7)).sample(frac=1, random_state=0)


def joined(parts):
    return Curves.join([part.take(np.arange(len(part.ids))) for part in parts])


def assert_read_alike(lazy, data, **arguments):
    remote, batches = spread.read_spread(lazy, UNSET | arguments)
    frame = read(data, **arguments)
    for name in ("n", "size", "dropped", "cluster_counts"):
        assert getattr(remote, name) == getattr(frame, name)
    batches = [joined(batch) for batch in batches.gather()]
    assert len(batches) > 1
    assert sum(len(set(batch.units.clusters[:, 0])) for batch in batches) == frame.cluster_counts[0]
    ours, theirs = (
        curves.take(np.argsort(curves.y[curves.starts[:-1]]))
        for curves in (Curves.join(batches), frame.curves())
    )
    for name in ("t", "group", "x", "crossed"):
        assert_allclose(getattr(ours.design, name), getattr(theirs.design, name), atol=1e-12)
    assert_allclose(ours.units.weight, theirs.units.weight)
    assert ours.units.stratum.tolist() == theirs.units.stratum.tolist()
    for one, other in zip(ours.units.clusters.T, theirs.units.clusters.T, strict=True):
        assert pd.factorize(one)[0].tolist() == pd.factorize(other)[0].tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"curve": None}, {"group": ["stratum", "person"], "covariates": ["age"]}],
)
def test_a_long_table(survey, options):
    lazy = dd.from_pandas(survey, npartitions=4, sort=False)
    assert_read_alike(lazy, survey, **LONG | SURVEY | options, crossed="word")


def test_wide_frames_and_data_arrays(survey):
    keys = ["w", "word", "stratum", "psu", "home", "person"]
    wide = survey.pivot(index=keys, columns="t", values="y").reset_index()
    options = SURVEY | {"curve": "person", "crossed": "word"}
    assert_read_alike(dd.from_pandas(wide, npartitions=3), wide, **options)
    coords = {"t": [0, 1, 3]} | {key: ("row", wide[key].to_numpy()) for key in keys}
    array = xr.DataArray(wide[[0, 1, 3]].to_numpy(), coords, ["row", "t"])
    assert_read_alike(array.chunk(row=5), array, t="t", **options)


def test_a_cluster_in_two_strata_is_refused(survey):
    survey["psu"] = survey.stratum + survey.psu.astype(str)
    survey.loc[[0, 1, 2], "stratum"] = "b"
    with pytest.raises(ValueError, match="in cluster 'a1' of 'psu'"):
        spread.read_spread(dd.from_pandas(survey, 3, sort=False), UNSET | LONG | SURVEY)
