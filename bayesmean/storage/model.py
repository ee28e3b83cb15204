"""The sections "model" and "basis" of a saved fit. docs/saving.md lists their entries."""

from dataclasses import asdict, replace
from typing import Any

from bayesmean.basis.basis import Basis
from bayesmean.basis.bsplines import SplineBasis
from bayesmean.basis.thin_plate import ThinPlateBasis
from bayesmean.data import Schema
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.model.effects import CurveEffect, Matern, Polynomial, Spline, Sum
from bayesmean.model.families import FAMILIES
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean, Ridge
from bayesmean.model.model import Level, Model

#: Each effect's stored name, and its one argument.
_EFFECTS: dict[str, tuple[type, str]] = {
    "polynomial": (Polynomial, "degree"),
    "matern": (Matern, "nu"),
    "spline": (Spline, "order"),
}
# A basis is stored with its own arrays. Built anew from its knots, it would have the signs and
# rotations of another machine's eigenvectors, and the stored coefficients would not match it.
_BASIS = {name: name for name in ("knots", "precision", "transform", "sites")} | {
    "derivatives": "_derivatives",
    "radial": "_radial",
    "polynomial": "_flat",
}


def write(model: Model) -> dict[str, Any]:
    return {
        "order": model.mean.prior.order,
        "curve_effect": _of_effect(model.effect),
        "levels": [_of_level(level) for level in model.levels],
        "by_condition": model.by_condition,
        "crossed": model.crossed and _of_level(model.crossed),
        "design_based": model.design_based,
        "adaptive": model.adaptive,
        "unequal_variances": model.unequal,
        "ridges": [asdict(ridge) for ridge in model.mean.ridges],
    }


def read(stored: dict[str, Any], schema: Schema) -> Model:
    ridges = tuple(Ridge(**ridge) for ridge in stored.get("ridges", ()))
    return Model(
        replace(Mean.of(schema, stored["order"]), ridges=ridges),
        _effect(stored["curve_effect"]),
        tuple(map(_level, stored["levels"])),
        stored["by_condition"],
        stored["crossed"] and _level(stored["crossed"]),
        stored["design_based"],
        stored["adaptive"],
        FAMILIES[schema.family],
        unequal=tuple(stored.get("unequal_variances", ())),
    )


def write_basis(basis: Basis) -> dict[str, Any]:
    return {key: getattr(basis, name) for key, name in _BASIS.items() if hasattr(basis, name)}


def read_basis(stored: dict[str, Any], prior: SplinePrior) -> Basis:
    basis = object.__new__(SplineBasis if prior.dims == 1 else ThinPlateBasis)
    vars(basis).update({_BASIS[key]: array for key, array in stored.items()}, prior=prior)
    return basis


def write_adaptation(found: Adaptation | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "smooth": found.smooth,
        "nodes": found.lattice.axes,
        "warp": found.warp,
        "local": found.local,
        "step": found.step,
        "beyond": found.beyond,
    }


def read_adaptation(stored: dict[str, Any] | None, prior: SplinePrior) -> Adaptation | None:
    if stored is None:
        return None
    lattice = Lattice(tuple(stored["nodes"]), prior.periodic)
    return Adaptation(
        stored["smooth"], lattice, *(stored[key] for key in ("warp", "local", "step", "beyond"))
    )


def _of_level(level: Level) -> dict[str, Any]:
    return {"name": level.name, "effect": _of_effect(level.effect)}


def _level(stored: dict[str, Any]) -> Level:
    return Level(stored["name"], _effect(stored["effect"]))


def _of_effect(effect: CurveEffect | None) -> list[tuple[str, float]]:
    names, out = {kind: (name, argument) for name, (kind, argument) in _EFFECTS.items()}, []
    for term in effect.terms if effect else ():
        if type(term) not in names:
            raise TypeError(
                f"This fit holds a {type(term).__name__}, which the file format has no place "
                "for. Use pickle."
            )
        name, argument = names[type(term)]
        out.append((name, getattr(term, argument)))
    return out


def _effect(stored: list[tuple[str, float]]) -> CurveEffect | None:
    terms = tuple(_EFFECTS[name][0](argument) for name, argument in stored)
    return Sum(terms) if len(terms) > 1 else terms[0] if terms else None
