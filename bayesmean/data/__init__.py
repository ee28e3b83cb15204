"""From whatever the user has to one checked container of flat arrays."""

from bayesmean.data.axis import Axis
from bayesmean.data.checks.doubts import DataWarning
from bayesmean.data.coding import Coding, Marked, nonlinear, smooth
from bayesmean.data.curves import Curves, Design, Panel, Part, Units
from bayesmean.data.frame import ModelFrame, Schema
from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.data.lookup import REQUIRED, Required
from bayesmean.data.readers.reading import on_dask, read
from bayesmean.data.remote import RemoteFrame, refuse_dask, whole

__all__ = [
    "REQUIRED",
    "Axis",
    "Coding",
    "Curves",
    "DataWarning",
    "Design",
    "Marked",
    "ModelFrame",
    "Panel",
    "Part",
    "RemoteFrame",
    "Required",
    "Schema",
    "Units",
    "index_from_json",
    "index_to_json",
    "nonlinear",
    "on_dask",
    "read",
    "refuse_dask",
    "smooth",
    "whole",
]
