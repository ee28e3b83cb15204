import datetime as dt
import json
import pickle
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesmean.data import Schema, index_from_json, index_to_json, read, smooth

DAYS = pd.date_range("2024-03-29", periods=6)


@pytest.fixture
def schema(table):
    names = {"group": "sex", "covariates": ["age"], "weights": "w"}
    return read(table.assign(w=4), t="t", y="y", curve="id", **names).schema


def through_json(stored):
    return json.loads(json.dumps(stored, allow_nan=False))


def test_new_data_uses_the_fitted_scales(schema):
    new = pd.DataFrame({"t": [16, 4], "y": [1, 2], "sex": "m", "age": 30})
    frame = schema.encode(new)
    design = frame.curves().design
    assert frame.n == 1
    assert (design.t.ravel().tolist(), design.group.tolist()) == ([0.5, 2], [1, 1])
    assert_allclose(design.x, 0, atol=1e-14)
    assert design.weight.tolist() == [1, 1]
    assert schema.encode(new.assign(w=[2, 8])).curves().design.weight.tolist() == [2, 0.5]
    with pytest.raises(ValueError, match="unknown level 'x'"):
        schema.encode(new.assign(sex="x"))
    with pytest.raises(ValueError, match="Did you mean 'ID'"):
        schema.encode(new.assign(ID=[1, 2]))


def test_subjects_without_readings_are_kept(schema, table):
    table.loc[[0, 1, 2, 4, 5], "y"] = np.nan
    table.loc[[0, 4, 5], "age"] = np.nan
    frame = schema.encode(table)
    ids, design = frame.unread
    assert (frame.labels.tolist(), frame.sizes.tolist()) == (["b", "a", "c"], [0, 1, 0])
    assert (ids.tolist(), design.group.tolist()) == ([0, 2], [1, 0])
    assert_allclose(design.x, [schema.coding.at({"age": 10}), [0]])
    assert frame.curves([0, 1]).ids.tolist() == [1]
    with pytest.raises(ValueError, match="Subject 'b' has no 'sex'"):
        schema.encode(table.assign(sex=[None, None, None, "f", "f", "f"]))


def test_empty_tables(schema, table):
    assert schema.encode(table[:0]).n == 0
    dated = read(t=DAYS, y=range(6), curve=[1] * 6).schema
    for new in ({"t": [], "y": []}, pd.DataFrame(columns=["t", "y"]), {"t": [None], "y": [None]}):
        frame = dated.encode(new)
        assert (frame.n, frame.size, frame.unread[0].tolist()) == (1, 0, [0])


@pytest.mark.parametrize(
    ("t", "period"),
    [
        (np.arange(6) / 7, None),
        (2**60 + np.arange(6), 4),
        (DAYS.as_unit("s"), None),
        (DAYS - DAYS[1], "36h"),
        (DAYS.tz_localize("Europe/Paris"), None),
        (DAYS.tz_localize("Europe/Paris").as_unit("ns"), "24h"),
        (DAYS.tz_localize("+05:30"), "7h"),
    ],
)
def test_a_schema_survives_json_and_pickle(table, t, period):
    table = table.assign(t=t, band=pd.cut(table.age, [0, 15, np.inf]))
    covariates = [smooth("age"), "sex"]
    frame = read(
        table, t="t", y="y", curve="id", group="band", covariates=covariates, period=period
    )
    old = frame.schema
    for new in (Schema.from_dict(through_json(old.to_dict())), pickle.loads(pickle.dumps(old))):
        assert new.to_dict() == old.to_dict()
        pd.testing.assert_index_equal(new.levels, old.levels, exact=True)
        u = [0, 0.3, 1]
        pd.testing.assert_index_equal(new.axes[0].unscale(u), old.axes[0].unscale(u), exact=True)
        for name, expected in vars(frame.curves().design).items():
            assert_array_equal(getattr(new.encode(table).curves().design, name), expected)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, name="curve"),
        pd.Index(["007", "7"]),
        pd.Index([True, False]),
        pd.Index([1, 2], dtype="Int32"),
        pd.Index([0.1, np.inf], dtype="float32"),
        pd.Index([7, "7", (1, "a"), dt.date(2024, 1, 1), DAYS[0], Decimal("1.0"), UUID(int=1)]),
        pd.CategoricalIndex(["b"], ["b", "a"], ordered=True),
        DAYS.tz_localize("UTC"),
        DAYS.to_period("M"),
    ],
)
def test_labels_survive_json(index):
    back = index_from_json(through_json(index_to_json(index)))
    assert (type(back), back.dtype, back.name) == (type(index), index.dtype, index.name)
    assert [(type(label), label) for label in back] == [(type(label), label) for label in index]
