"""Clusters, crossed factors, surveys, and curves or groups that several columns name."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from bayesmean.data import Panel, Schema, read

pytestmark = pytest.mark.filterwarnings("error")
LONG = {"t": "t", "y": "y", "curve": "trial"}
SURVEY = {"cluster": ["site", "subject"], "strata": "region", "sampling_weights": "w"}


@pytest.fixture
def trials():
    """Two of each in every one of the next: trials, subjects, sites, regions. Ids start again."""
    names = ["region", "site", "subject", "trial", "t"]
    levels = [["north", "south"], [1, 2], ["a", "b"], [1, 2], [0, 1, 3]]
    table = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    curve = np.arange(48) // 3
    y = np.random.default_rng(0).normal(size=48)
    return table.assign(y=y, w=curve + 1.0, word=np.array(list("pqr"))[curve % 3], id=curve)


def described(frame):
    """For each curve's label: its clusters' labels, stratum, weight, crossed levels and values."""
    curves, schema, found = frame.curves(), frame.schema, {}
    for k, label in enumerate(frame.labels[curves.ids]):
        one = curves.take(np.array([k]))
        found[label] = (
            [
                labels[at]
                for labels, at in zip(frame.cluster_labels, one.units.clusters[0], strict=True)
            ],
            schema.strata[one.units.stratum[0]],
            round(one.units.weight[0], 9),
            schema.crossed_levels[one.design.crossed].tolist(),
            one.y.tolist(),
        )
    return found


def test_ids_that_start_again_are_told_apart(trials):
    frame = read(trials.sample(frac=1, random_state=0), **LONG, **SURVEY, crossed="word")
    assert (frame.n, frame.cluster_counts, frame.schema.nest) == (16, (4, 8), True)
    assert frame.labels.names == ["region", "site", "subject", "trial"]
    assert described(frame)["south", 1, "b", 1] == (
        [("south", 1), ("south", 1, "b")],
        "south",
        round(11 / 8.5, 9),
        ["q"] * 3,
        trials.y[30:33].tolist(),
    )


def test_unique_ids_stay_as_given(trials):
    table = trials.assign(site=trials.id // 4)
    frame = read(table, **LONG | {"curve": "id"}, **SURVEY)
    assert frame.labels.tolist() == list(range(16))
    assert frame.cluster_labels[0].tolist() == [0, 1, 2, 3]
    assert frame.cluster_labels[1][:3].tolist() == [(0, "a"), (0, "b"), (1, "a")]
    assert read(table, **LONG | {"curve": "id"}, crossed="word").curves().units is None


def test_every_form_gives_the_same_units(trials):
    options = SURVEY | {"crossed": "word"}
    trials.loc[4, "y"] = np.nan
    expected = described(read(trials, **LONG, **options))
    keys = ["region", "site", "subject", "trial", "w", "word"]
    wide = trials.pivot(index=keys, columns="t", values="y")
    flat = wide.reset_index()
    coords = {"t": [0, 1, 3]} | {key: ("row", flat[key].to_numpy()) for key in keys}
    for frame in (
        read(pl.DataFrame(trials.to_dict("list")), **LONG, **options),
        read(wide, curve="trial", **options),
        read(flat, curve="trial", **options),
        read(xr.DataArray(wide.to_numpy(), coords, ["row", "t"]), t="t", curve="trial", **options),
        read(
            wide.to_numpy(),
            t=[0, 1, 3],
            curve=flat.trial,
            cluster=[flat.site, flat.subject],
            strata=flat.region,
            sampling_weights=flat.w,
            crossed=flat.word,
        ),
    ):
        assert described(frame) == expected
    assert [type(part) for part in frame.parts].count(Panel) == 3


def test_each_row_may_be_a_curve(trials):
    trials.loc[0, "w"] = 0
    frame = read(trials, t="t", y="y", curve=None, **SURVEY)
    assert (frame.n, frame.dropped, frame.cluster_counts) == (47, 1, (4, 8))
    assert_allclose(frame.curves().units.weight, trials.w[1:] / trials.w[1:].mean())
    units = read(trials, t="t", y="y", curve=None, strata="region").curves().units
    assert units.clusters.shape == (48, 0)
    assert (units.weight.tolist(), units.stratum.tolist()) == ([1] * 48, [0] * 24 + [1] * 24)


def test_sampling_weights_count_each_curve_once(trials):
    frame = read(trials[2:], t="t", y="y", curve="id", sampling_weights="w", covariates="site")
    curves = trials[2::3]
    assert_allclose(frame.curves().units.weight, curves.w / curves.w.mean())
    assert_allclose(frame.schema.coding.centre, np.average(curves.site, weights=curves.w))


@pytest.mark.parametrize("name", ["region", "site", "subject", "w", "word"])
def test_rows_that_lack_part_of_the_design_are_dropped(trials, name):
    trials[name] = trials[name].mask(trials.index < 4)
    frame = read(trials, **LONG, **SURVEY, crossed="word")
    assert (frame.n, frame.dropped) == (15, 4)
    assert frame.curves().units.weight.mean() == pytest.approx(1)


def test_a_zero_sampling_weight_drops_the_curve(trials):
    frame = read(trials.assign(w=trials.w.mask(trials.id < 2, 0)), **LONG, **SURVEY)
    assert (frame.n, frame.dropped, frame.cluster_counts) == (14, 6, (4, 7))


@pytest.mark.parametrize(
    ("rows", "name", "value", "options", "message"),
    [
        ([4], "w", -1, SURVEY, "'w' has -1.0 in row 4"),
        ([4], "w", 0, SURVEY, r"\('w'\) is both 2.0 and 0.0 in curve 1\."),
        ([4], "region", "south", SURVEY, r"\('region'\) is both 'north' and 'south' in curve 1 "),
        ([4], "region", "south", {"strata": "region"}, "'south' in curve 1 of 'id'"),
        ([3, 4, 5], "region", "south", {"strata": "region", "cluster": "pair"}, "in cluster 0"),
        ([4], "subject", "a ", SURVEY, "'subject' has the levels 'a' and 'a '"),
        ([4], "y", 0, {"cluster": ["site", "sight"]}, "Did you mean 'site'"),
        ([4], "y", 0, {"cluster": ["site", "site"]}, "'site' twice"),
        ([4], "y", 0, {"crossed": ["site", "word"]}, "`crossed` takes one column"),
    ],
)
def test_inconsistent_designs_are_refused(trials, rows, name, value, options, message):
    trials.loc[rows, name] = value
    with pytest.raises((ValueError, TypeError), match=message):
        read(trials.assign(pair=trials.id // 2), t="t", y="y", curve="id", **options)


def test_several_columns_name_a_curve_or_a_group(trials):
    table = trials[3:].astype({"region": pd.CategoricalDtype(["south", "north"])})
    table = table[(table.region == "north") | (table.site == 2)]
    curve = ["region", "site", "subject", "trial"]
    frame = read(table, t="t", y="y", curve=curve, group=["region", "site"])
    schema = frame.schema
    assert (frame.n, frame.labels.names, schema.curve_names) == (11, curve, tuple(curve))
    assert schema.levels.tolist() == [("south", 2), ("north", 1), ("north", 2)]
    assert schema.group_names == tuple(schema.levels.names) == ("region", "site")
    rows = table.iloc[frame.source_rows]
    groups = schema.levels[frame.curves().design.group]
    assert groups.tolist() == list(zip(rows.region, rows.site, strict=True))
    assert read(table, t="t", y="y", curve=["id"], group=["site"]).schema.levels.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"unknown level \('south', 1\)"):
        schema.encode(trials)


def test_the_schema_survives_json_with_and_without_its_design(trials):
    frame = read(trials, **LONG, **SURVEY, crossed="word", group=["subject", "trial"])
    stored = json.loads(json.dumps(frame.schema.to_dict(), allow_nan=False))
    back = Schema.from_dict(stored)
    pd.testing.assert_index_equal(back.levels, frame.schema.levels)
    assert (back.to_dict(), back.cluster_names) == (stored, ("site", "subject"))
    assert back.encode(trials).labels.equals(frame.labels)
    stored = read(trials, t="t", y="y", curve="id", group="site").schema.to_dict()
    keys = ["axes", "y_name", "curve_name", "group_name", "levels", "coding", "weight_name"]
    assert Schema.from_dict({key: stored[key] for key in keys}).to_dict() == stored


def test_new_curves_may_name_their_clusters(trials):
    schema = read(trials[:24], **LONG, cluster=["site", "subject"], crossed="word").schema
    new = trials[12:24].assign(word=["p", "z", None] * 4, y=[np.nan] * 3 + [1.0] * 9)
    frame = schema.encode(new)
    assert frame.cluster_labels[1].tolist() == [(2, "a"), (2, "b")]
    assert frame.units.clusters[:, 1].tolist() == [0, 0, 1, 1]
    assert frame.curves().units.clusters[:, 1].tolist() == [0, 1, 1]
    assert frame.curves().design.crossed.tolist() == [0, -1, -1] * 3
    assert frame.unread[1].crossed.tolist() == [0]
    outer = schema.encode(new[:6].drop(columns="subject"))
    assert (outer.cluster_labels[0].tolist(), outer.cluster_counts) == ([2], (1, 2))
    alone = schema.encode(new[["t", "y"]])
    assert (alone.units, alone.curves().units, alone.cluster_labels) == (None, None, ())
    assert_array_equal(alone.curves().design.crossed, [-1] * 9)
    with pytest.raises(ValueError, match="has 'subject' but not 'site'"):
        schema.encode(new.drop(columns="site"))
    with pytest.raises(ValueError, match="'site' has a missing value in row 12"):
        schema.encode(new.assign(site=None))


def test_a_thousand_groups_are_read():
    t = np.arange(1000)
    assert_array_equal(read(t=t, y=t, curve=None, group=t).curves().design.group, t)
