"""The migration of format version 1, which stored the records of release 0.1 field by field.

The mean and the plain posterior carry over as they are. That release's band blended two
covariances in proportions that it found anew for each question; here they are the proportions
for the terms of the mean themselves, or one for all where the groups share curves.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data import ModelFrame, Schema
from bayesmean.estimation.descriptives import describe, gap_histogram
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.solution import KnotSpace, Solution
from bayesmean.model.hyperparameters import Hyperparameters, Scales
from bayesmean.model.mean import Mean
from bayesmean.storage import model as models
from bayesmean.uncertainty.sandwich import FEWEST_UNITS

_EFFECTS = {"polynomial effect": "degree", "matern effect": "nu", "spline effect": "order"}
_RENAMED = {
    "n": "curves",
    "size": "readings",
    "group_curves": "curves_by_group",
    "centre": "mean",
    "low": "first",
    "high": "last",
}


def migrated(tree: dict[str, Any]) -> dict[str, Any]:
    """The tree of version 2."""
    tree = _resolved(tree, "", {})
    old, readings = tree["solution"], _readings(tree["readings"])
    plain, band, size = old["posterior"], old["calibration"], old["model"]["size"]
    effect = old["model"]["effect"]
    terms = effect.get("parts", [effect]) if effect else []
    stored = {
        "order": old["model"]["mean"]["prior"]["order"],
        "curve_effect": [(x["kind"].split()[0], x[_EFFECTS[x["kind"]]]) for x in terms],
        "levels": [],
        "crossed": None,
    } | dict.fromkeys(("by_condition", "design_based", "adaptive"), False)
    model = models.read(stored, Schema.from_dict(readings["schema"]))
    scales = {"spread": old["model"]["spread"], "gap": 1.0, "frequency": 1.0}
    hyper = Hyperparameters(model, Scales(**scales))
    theta = hyper.with_lam(old["hyperparameters"], old["hyperparameters"][: hyper.sigma], size)
    tau2, mean = hyper.variances(theta).tau2, model.mean

    # Without a posterior on the basis, any serves: only the band's difference from it is used.
    on_basis = plain if plain and "coefficients" in plain else None
    beta = on_basis["coefficients"] if on_basis else np.zeros(len(band["modelled"]))
    covariance = on_basis["covariance"] if on_basis else band["modelled"]
    paired = old["survey"]["group_curves"].sum() > old["survey"]["n"]
    change, variances = _band(band, mean, models.read_basis(_basis(band), mean.prior), paired)
    data = {_RENAMED.get(key, key): value for key, value in old["survey"].items()}
    seen = tree.get("variation")
    return {
        "readings": readings,
        "options": {"lam": tree["lam"], "dense": plain is None},
        "log_noise_variance": tree.get("noise") and tree["noise"]["log_variance"],
        "variation": seen and seen | {"log_noise_variance": seen["noise"]["log_variance"]},
        "model": stored,
        "data": {"schedule": 0, "gaps": gap_histogram(np.zeros((1, 1)), np.ones(1, np.int64))}
        | {"clusters": np.zeros((2, 0), dtype=np.int64)}
        | data,
        "standardisation": old["standardisation"],
        "basis": _basis(band),
        "layout": {"separate": False, "longest": old["longest"]},
        "hyperparameters": {
            "names": [parameter.name for parameter in hyper.parameters],
            "values": theta,
            "covariance": old.get("theta_covariance"),
            "loose": None,
            "scales": scales,
            "nodes": [],
        },
        "deviance": old["deviance"],
        "edf": old["edf"],
        "posterior": _on_basis(mean, beta, covariance, tau2),
        "exact": None if on_basis else _posterior(mean, plain),
        "interpolant": _posterior(mean, old.get("interpolant")),
        "band": {
            "error": _on_basis(mean, beta, covariance + change, tau2 + band["added_tau2"]),
            "support": band["support"],
            "variances": variances,
            "units": band["n"],
        },
    }


def completed(frame: ModelFrame, solution: Solution, dense: bool) -> Solution:
    """With what version 1 did not store, and its readings give."""
    kept = Kept(frame, solution)
    gaps = kept.problem.batches.map(partial(describe, solution.model.mean.groups)).total().gaps
    described = replace(solution.descriptives, gaps=gaps)
    hyper = replace(kept.problem, descriptives=described).hyperparameters(
        solution.hyper.scales.spread
    )
    if dense:
        found, error = kept.likelihood.at(solution.theta).posterior, solution.calibration.error
        blocks = (
            error.covariance.blocks - solution.on_basis.covariance.blocks + found.covariance.blocks
        )
        error = replace(error, beta=found.beta, covariance=replace(error.covariance, blocks=blocks))
        band = replace(solution.calibration, error=error)
        solution = replace(solution, knot_space=KnotSpace(solution.layout, found, band))
    return replace(solution, descriptives=described, hyper=hyper)


def _resolved(stored: Any, path: str, met: dict[str, Any]) -> Any:
    """The tree with what it stored once, and elsewhere named by its path, in every place."""
    match stored:
        case {"kind": "same", "as": first}:
            return met[first]
        case {"kind": "labels" | "schema", "value": value}:
            return value
        case dict():
            stored = {key: _resolved(item, f"{path}/{key}", met) for key, item in stored.items()}
        case list():
            stored = [_resolved(item, f"{path}_{k}", met) for k, item in enumerate(stored)]
    met[path] = stored
    return stored


def _readings(old: dict[str, Any]) -> dict[str, Any]:
    out = {"schema": old["schema"], "dropped": old["dropped"]}
    if "few" in old:
        counts = {"curves": old["n"], "readings": old["size"], "clusters": []}
        return out | {"counts": counts, "parts": [_part(old["few"])]}
    return out | {
        "parts": list(map(_part, old["parts"])),
        "curve_labels": old["labels"],
        "cluster_labels": [],
        "row_labels": old.get("row_labels"),
        "rows": old["source_rows"],
        "units": None,
    }


def _part(old: dict[str, Any]) -> dict[str, Any]:
    out = old["design"] | {"crossed": None, "curves": old["ids"], "units": None}
    if "matrix" in old:
        return {**out, "y": old["matrix"][np.ix_(old["rows"], old["columns"])]}
    return {**out, "y": old["y"], "sizes": old["sizes"]}


def _basis(holder: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in holder["basis"].items() if key not in ("kind", "prior")}


def _terms(mean: Mean, count: int) -> Any:
    """The term of each of so many coefficients, which came term after term."""
    size = (count - len(mean.constant_terms)) // mean.splines
    return np.repeat(np.arange(mean.terms), np.where(mean.lam_of_term >= 0, size, 1))


def _on_basis(mean: Mean, beta: Floats, covariance: Floats, tau2: Floats) -> dict[str, Any]:
    order, none = (
        np.argsort(mean.lam_of_term[_terms(mean, len(beta))] < 0, kind="stable"),
        beta[:, None][:, :0],
    )
    parts = {"blocks": covariance[np.ix_(order, order)][None], "left": none, "right": none}
    return {
        "basis": None,
        "coefficients": beta[order],
        "tau2": tau2,
        "adaptations": [None] * mean.lams,
    } | parts


def _posterior(mean: Mean, old: dict[str, Any] | None) -> dict[str, Any] | None:
    if old is None or "pooled" in old:
        return old and old["pooled"] | {"sigma2": old["sigma2"], "tau2": old["tau2"]}
    return _on_basis(mean, old["coefficients"], old["covariance"], old["tau2"]) | {
        "basis": _basis(old)
    }


def _band(old: dict[str, Any], mean: Mean, basis: Basis, paired: bool) -> tuple[Floats, Floats]:
    """What the band adds to the plain covariance, and the variance that the data give each term."""
    term, values = (
        _terms(mean, len(old["added"])),
        basis.values(basis.some_knots(200)),
    )
    function = np.arange(len(term)) - np.searchsorted(term, term)
    gram = (values.T @ values)[np.ix_(function, function)] * (term[:, None] == term)
    modelled, observed = (
        np.bincount(term, (old[x] * gram).sum(axis=1)) for x in ("modelled", "observed")
    )
    ratio = np.full(mean.terms, observed.sum() / modelled.sum()) if paired else observed / modelled
    trusted = old["support"] >= FEWEST_UNITS
    of_model, of_data = np.sqrt(np.where(trusted, ratio / 2, 1.0))[term], np.sqrt(trusted / 2)[term]
    blend = old["modelled"] * np.outer(of_model, of_model) + old["observed"] * np.outer(
        of_data, of_data
    )
    return old["added"] - old["modelled"] + blend, observed
