"""The curves that a prediction is about: some of those that were fitted, or new ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Ints
from bayesmean.data import ModelFrame, Schema
from bayesmean.data.censoring import with_censoring
from bayesmean.data.lookup import Lookup
from bayesmean.data.transform import transformed
from bayesmean.engine.dense import MOST_READINGS
from bayesmean.model.families import FAMILIES


def positions(fitted: pd.Index, labels: Any) -> Ints:
    """Those of one label or of a list of them, in that order; for None, all."""
    if labels is None:
        return np.arange(len(fitted))
    one = isinstance(labels, tuple) or not pd.api.types.is_list_like(labels)
    wanted = pd.Index([labels] if one else list(labels), tupleize_cols=False).unique()
    if not len(wanted):
        raise ValueError("curves is empty. Give at least one label, or None for all curves.")
    ids = fitted.to_flat_index().get_indexer(wanted)
    if (ids < 0).any():
        raise ValueError(
            f"curves holds {wanted[ids < 0].tolist()[0]!r}, which is not among the fitted curves, "
            f"such as {fitted[:3].tolist()}. For another subject pass its readings as new."
        )
    return np.asarray(ids, dtype=np.int64)


def taken(frame: ModelFrame, ids: Ints) -> ModelFrame:
    """These curves alone, numbered anew in this order."""
    curves = replace(frame.curves(ids), ids=np.arange(len(ids)))
    return replace(
        frame, parts=(curves,), labels=frame.labels[ids], source_rows=None, units=curves.units
    )


def newcomers(schema: Schema, new: Any) -> ModelFrame:
    """New subjects, from a table of their readings or from one that only describes them."""
    if isinstance(new, Mapping):
        scalars = all(np.ndim(value) == 0 for value in new.values())
        new = pd.DataFrame(dict(new), index=[0] if scalars else None)
    lookup = Lookup(new)
    if not len(new):
        raise ValueError("new has no rows. For a subject without readings, pass new={}.")
    if not any(lookup.has(name) for name in (schema.y_name, *(a.name for a in schema.axes))):
        return _without_readings(schema, lookup)
    needed = [axis.name for axis in schema.axes] + [schema.y_name, *schema.group_names]
    needed += [term.name for term in schema.coding.terms]
    if absent := [name for name in needed if name is not None and not lookup.has(name)]:
        raise ValueError(
            f"new lacks the columns {absent}. Readings need their time, value, group and "
            "covariates, under the names that the fit has for them."
        )
    frame = transformed(schema.encode(new), schema.transform, FAMILIES[schema.family])
    if schema.censored_name and lookup.has(schema.censored_name):
        frame = with_censoring(frame, new, schema.censored_name)
    if (longest := frame.sizes.max()) > MOST_READINGS:
        raise ValueError(
            f"A subject in new has {longest:,} readings, and the limit is {MOST_READINGS:,}. "
            "Average neighbouring readings, or include the subject in the fit."
        )
    return frame


def _without_readings(schema: Schema, lookup: Lookup) -> ModelFrame:
    """A subject for each row, or for each group if there is one row and it names none."""
    covariates = [term.name for term in schema.coding.terms]
    units = *schema.cluster_names, schema.crossed_name, *schema.curve_names
    known = [name for name in dict.fromkeys([*units, *schema.group_names, *covariates]) if name]
    read = [axis.name for axis in schema.axes] + [schema.y_name]
    if unknown := [name for name in lookup.names if str(name) not in known]:
        raise ValueError(
            f"new has the column {unknown[0]!r} but no readings. Readings need the columns {read}; "
            f"a subject without any is described by {known} alone."
        )
    columns = {str(name): lookup.get(name, "new").values for name in lookup.names}
    table = pd.DataFrame(columns, index=None if columns else [0])
    labels: pd.Index = pd.RangeIndex(len(table))
    if schema.levels is not None and not set(schema.group_names) & set(table) and len(table) == 1:
        labels = schema.levels
        levels = {name: labels.get_level_values(k) for k, name in enumerate(schema.group_names)}
        table = table.iloc[[0] * len(labels)].assign(**levels)
    elif naming := [name for name in known if name in units and name in table]:
        labels = table.set_index(naming).index
    missing = dict.fromkeys([name for name in read + covariates if name not in table], np.nan)
    missing |= {schema.weight_name: 1.0} if schema.weight_name else {}
    # Each row is a subject, also where the fitted rows were independent and had no curve column.
    name = "_".join([*known, *read, "curve"])
    table = table.assign(**missing, **{name: np.arange(len(table))})
    return replace(
        replace(schema, curve_name=name, curve_names=(name,)).encode(table),
        schema=schema,
        labels=labels,
    )
