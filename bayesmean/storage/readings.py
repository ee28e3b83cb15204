"""The section "readings" of a saved fit. docs/saving.md lists its entries."""

from typing import Any

import numpy as np

from bayesmean.data import Curves, Design, ModelFrame, Panel, Part, RemoteFrame, Schema
from bayesmean.data.curves import Units
from bayesmean.data.labels import index_from_json, index_to_json


def write(frame: ModelFrame | RemoteFrame) -> dict[str, Any]:
    out = {"schema": frame.schema.to_dict(), "dropped": frame.dropped}
    if isinstance(frame, RemoteFrame):
        counts = {"curves": frame.n, "readings": frame.size, "clusters": frame.cluster_counts}
        return out | {"counts": counts, "parts": [_of_part(frame.few)]}
    return out | {
        "parts": [_of_part(part) for part in frame.parts],
        "curve_labels": index_to_json(frame.labels),
        "cluster_labels": [index_to_json(labels) for labels in frame.cluster_labels],
        "row_labels": None if frame.row_labels is None else index_to_json(frame.row_labels),
        "rows": frame.source_rows,
        "censored": frame.censored,
        "units": _of_units(frame.units),
    }


def read(stored: dict[str, Any]) -> ModelFrame | RemoteFrame:
    schema, parts = Schema.from_dict(stored["schema"]), tuple(map(_part, stored["parts"]))
    if counts := stored.get("counts"):
        assert isinstance(parts[0], Curves)
        sizes = counts["curves"], counts["readings"], stored["dropped"]
        return RemoteFrame(schema, *sizes, parts[0], tuple(counts["clusters"]))
    return ModelFrame(
        schema,
        parts,
        index_from_json(stored["curve_labels"]),
        stored["dropped"],
        stored["rows"],
        unread=(np.zeros(0, dtype=np.int64), parts[0].design[:0]),
        row_labels=stored["row_labels"] and index_from_json(stored["row_labels"]),
        units=_units(stored["units"]),
        cluster_labels=tuple(map(index_from_json, stored["cluster_labels"])),
        censored=stored.get("censored"),
    )


def _of_part(part: Part) -> dict[str, Any]:
    design = part.design
    out = {"t": design.t, "weight": design.weight, "group": design.group, "covariates": design.x}
    rest = {"crossed": design.crossed, "curves": part.ids, "units": _of_units(part.units)}
    if isinstance(part, Curves):
        return out | rest | {"y": part.y, "sizes": part.sizes}
    whole = all(map(np.array_equal, (part.rows, part.columns), map(np.arange, part.matrix.shape)))
    return (
        out | rest | {"y": part.matrix if whole else part.matrix[np.ix_(part.rows, part.columns)]}
    )


def _part(stored: dict[str, Any]) -> Part:
    design = Design(*(stored[key] for key in ("t", "weight", "group", "covariates", "crossed")))
    y, own = stored["y"], (stored["curves"], _units(stored["units"]))
    if y.ndim == 1:
        return Curves(design, y, stored["sizes"], *own)
    return Panel(design, y, np.arange(len(y)), np.arange(y.shape[1]), *own)


def _of_units(units: Units | None) -> dict[str, Any] | None:
    if units is None:
        return None
    return {"clusters": units.clusters, "weight": units.weight, "stratum": units.stratum}


def _units(stored: dict[str, Any] | None) -> Units | None:
    return Units(stored["clusters"], stored["weight"], stored["stratum"]) if stored else None
