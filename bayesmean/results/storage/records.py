"""The records of a fit as JSON values and named arrays, and back.

`_KINDS` is the file format. A dataclass is stored field by field, so a new one needs only a row
there, and a new field nothing but a default, which is what older files then get. A field that is
renamed in the code keeps its stored name by an entry in its row.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmean.data import (
    Curves,
    Design,
    ModelFrame,
    Panel,
    RemoteFrame,
    Schema,
    index_from_json,
    index_to_json,
)
from bayesmean.inference.calibration import Calibration
from bayesmean.inference.descriptives import Descriptives
from bayesmean.inference.noise_shape import NoiseShape
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.model.effects import Matern, Polynomial, Spline, Sum
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean
from bayesmean.model.model import Model
from bayesmean.results.storage.netcdf import Arrays
from bayesmean.solvers.basis import ThinPlateBasis
from bayesmean.solvers.bsplines import SplineBasis
from bayesmean.solvers.bundles import Standard
from bayesmean.solvers.knot_space import KnotPosterior
from bayesmean.solvers.state_space import Series, StateSpacePosterior

# A basis is stored with its own arrays. Built anew from its knots, it would have the signs and
# rotations of another machine's eigenvectors, and the stored coefficients would not match it.
_BASIS = {name: name for name in ("prior", "knots", "precision", "transform", "sites")}

#: Each stored kind: its class, and the stored names of its attributes. For a dataclass, only
#: the names that differ are listed.
_KINDS: dict[str, tuple[type, dict[str, str]]] = {
    "readings": (ModelFrame, {}),
    "excerpt of readings": (RemoteFrame, {}),
    "curves": (Curves, {}),
    "panel": (Panel, {}),
    "design": (Design, {"x": "covariates"}),
    "solution": (
        Solution,
        {"theta": "hyperparameters", "standard": "standardisation", "descriptives": "survey"},
    ),
    "survey": (Descriptives, {"points": "distinct_times"}),
    "standardisation": (Standard, {}),
    "model": (Model, {}),
    "mean": (Mean, {}),
    "spline prior": (SplinePrior, {}),
    "sum of effects": (Sum, {}),
    "polynomial effect": (Polynomial, {}),
    "matern effect": (Matern, {}),
    "spline effect": (Spline, {}),
    "posterior on a basis": (KnotPosterior, {"beta": "coefficients"}),
    "posterior from pooled readings": (StateSpacePosterior, {"series": "pooled"}),
    "pooled readings": (Series, {}),
    "calibration": (Calibration, {}),
    "noise shape": (NoiseShape, {}),
    "variation": (Variation, {}),
    "b-spline basis": (SplineBasis, _BASIS),
    "thin-plate basis": (ThinPlateBasis, _BASIS | {"_radial": "radial", "_flat": "polynomial"}),
}
_KIND_OF = {cls: kind for kind, (cls, _) in _KINDS.items()}


@dataclass
class Packer:
    """Turns records into JSON values. What several of them share is stored once.

    Attributes:
        arrays: the arrays met so far, by their paths.
    """

    arrays: Arrays = field(default_factory=dict)
    _paths: dict[int, str] = field(default_factory=dict)

    def pack(self, value: Any, path: str) -> Any:
        match value:
            case np.generic():
                return self.pack(value.item(), path)
            case float() if not np.isfinite(value):
                return {"kind": "number", "value": str(value)}
            case None | str() | int() | float():
                return value
            case tuple() | list():
                return [self.pack(item, f"{path}_{k}") for k, item in enumerate(value)]
            case pd.Index():
                return {"kind": "labels", "value": index_to_json(value)}
            case Schema():
                return {"kind": "schema", "value": value.to_dict()}
        if (first := self._paths.setdefault(id(value), path)) != path:
            return {"kind": "same", "as": first}
        if isinstance(value, np.ndarray):
            if value.size:  # to netCDF, a length of zero means an unlimited one
                self.arrays[path] = value
            return {"kind": "array", "dtype": value.dtype.name, "shape": value.shape}
        if type(value) not in _KIND_OF:
            raise TypeError(
                f"This fit holds a {type(value).__name__}, which the file format has no place "
                "for. Use pickle."
            )
        kind = _KIND_OF[type(value)]
        return {"kind": kind} | {
            name: self.pack(getattr(value, attribute), f"{path}/{name}")
            for attribute, name in _names(kind).items()
        }


@dataclass
class Unpacker:
    """Reverses a `Packer`, given its arrays and then its results in the same order."""

    arrays: Arrays
    _made: dict[str, Any] = field(default_factory=dict)

    def unpack(self, stored: Any, path: str) -> Any:
        if isinstance(stored, list):
            return tuple(self.unpack(item, f"{path}_{k}") for k, item in enumerate(stored))
        if not isinstance(stored, dict):
            return stored
        self._made[path] = self._build(stored, path)
        return self._made[path]

    def _build(self, stored: dict[str, Any], path: str) -> Any:
        match kind := stored["kind"]:
            case "number":
                return float(stored["value"])
            case "labels":
                return index_from_json(stored["value"])
            case "schema":
                return Schema.from_dict(stored["value"])
            case "same":
                return self._made[stored["as"]]
            case "array":
                array = self.arrays[path] if all(stored["shape"]) else np.empty(stored["shape"])
                return array.astype(stored["dtype"], copy=False)
        cls, attributes = _KINDS[kind][0], {name: key for key, name in _names(kind).items()}
        values = {
            attributes[name]: self.unpack(item, f"{path}/{name}")
            for name, item in stored.items()
            if name != "kind"
        }
        if is_dataclass(cls):
            return cls(**values)
        record: Any = object.__new__(cls)
        vars(record).update(values)
        return record


def _names(kind: str) -> dict[str, str]:
    """The stored name of each attribute."""
    cls, listed = _KINDS[kind]
    own = fields(cls) if is_dataclass(cls) else ()
    return {each.name: each.name for each in own if each.init} | listed
