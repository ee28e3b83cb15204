"""The sections of a saved fit that hold its numbers. docs/saving.md lists their entries."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesmean.data import Schema
from bayesmean.engine.blocks import Standard
from bayesmean.engine.posterior import KnotPosterior, Posterior
from bayesmean.engine.state_space import Series, StateSpacePosterior
from bayesmean.estimation.descriptives import Descriptives
from bayesmean.estimation.eventless import Eventless
from bayesmean.estimation.problem import layout_of
from bayesmean.estimation.solution import KnotSpace, Solution
from bayesmean.linalg.precision import BlockCovariance
from bayesmean.model.hyperparameters import Hyperparameters, Scales
from bayesmean.model.model import Model
from bayesmean.signals.solution import SignalSolution
from bayesmean.storage import model as models
from bayesmean.storage import signals
from bayesmean.uncertainty.band import Calibration

#: The stored name of each description of the data.
_DATA = {
    "curves": "n",
    "readings": "size",
    "inverse_sizes": "inverse_sizes",
    "longest": "longest",
    "curves_by_group": "group_curves",
    "mean": "centre",
    "variance": "variance",
    "distinct_times": "points",
    "first": "low",
    "last": "high",
    "schedule": "schedule",
    "gaps": "gaps",
    "clusters": "clusters",
}


def write(found: Solution) -> dict[str, Any]:
    standard, scales = found.standard, found.hyper.scales
    own = signals.write(found) if isinstance(found, SignalSolution) else _of_knot_space(found)
    return own | {
        "model": models.write(found.model),
        "data": {key: getattr(found.descriptives, name) for key, name in _DATA.items()},
        "standardisation": {
            "centre": standard.centre,
            "scale": standard.scale,
            "mean_size": standard.mean_size,
        },
        "hyperparameters": {
            "names": [parameter.name for parameter in found.hyper.parameters],
            "values": found.theta,
            "covariance": found.theta_covariance,
            "loose": found.loose,
            "scales": {"spread": scales.spread, "gap": scales.gap, "frequency": scales.frequency},
            "nodes": [
                {"log_tau": log_tau, "adaptations": list(map(models.write_adaptation, own))}
                for log_tau, own in found.nodes
            ],
        },
        "deviance": found.deviance,
        "edf": found.edf,
        "unit_weight": found.unit_weight,
        "eventless": found.eventless and asdict(found.eventless),
    }


def _of_knot_space(found: Solution) -> dict[str, Any]:
    band = found.calibration
    return {
        "basis": models.write_basis(found.basis),
        "layout": {"separate": found.layout.separate, "longest": found.layout.longest},
        "posterior": _of_posterior(found.on_basis, found),
        "exact": _of_posterior(found.exact, found),
        "interpolant": _of_posterior(found.interpolant, found),
        "band": {
            "error": _of_posterior(band.error, found),
            "undersmoothed": _of_posterior(band.undersmoothed, found),
            "support": band.support,
            "variances": band.variances,
            "units": band.units,
        },
    }


def read(stored: dict[str, Any], schema: Schema) -> Solution:
    model, own = models.read(stored["model"], schema), stored["hyperparameters"]
    standard, scales = stored["standardisation"], own["scales"]
    hyper = Hyperparameters(model, Scales(scales["spread"], scales["gap"], scales["frequency"]))
    values = dict(zip(own["names"], own["values"], strict=True))
    fields: dict[str, Any] = {
        "hyper": hyper,
        "descriptives": Descriptives(**{name: stored["data"][key] for key, name in _DATA.items()}),
        "standard": Standard(
            standard["centre"], standard["scale"], standard["mean_size"], model.design_based
        ),
        "theta": np.array([values[parameter.name] for parameter in hyper.parameters]),
        "deviance": stored["deviance"],
        "edf": stored["edf"],
        "nodes": tuple((node["log_tau"], _adaptations(node, model)) for node in own["nodes"]),
        "loose": own["loose"],
        "theta_covariance": own["covariance"],
        "unit_weight": stored.get("unit_weight", 1.0),
        "eventless": Eventless(**stored["eventless"]) if stored.get("eventless") else None,
    }
    if "signals" in stored:
        return signals.read(stored["signals"], fields)
    return Solution(**fields, **_in_knot_space(stored, schema, model, fields["descriptives"]))


def _adaptations(section: dict[str, Any], model: Model) -> Any:
    return tuple(models.read_adaptation(x, model.mean.prior) for x in section["adaptations"])


def _in_knot_space(
    stored: dict[str, Any], schema: Schema, model: Model, described: Descriptives
) -> dict[str, Any]:
    prior, band = model.mean.prior, stored["band"]
    basis = models.read_basis(stored["basis"], prior)
    loose = band.get("undersmoothed")
    crossed = 0 if schema.crossed_levels is None else len(schema.crossed_levels)
    layout = layout_of(model, described, basis, stored["layout"]["longest"], crossed)

    def on_basis(section: dict[str, Any]) -> KnotPosterior:
        its = models.read_basis(section["basis"], prior) if section["basis"] else basis
        covariance = BlockCovariance(section["blocks"], section["left"], section["right"])
        fit = section["coefficients"], covariance, section["tau2"], _adaptations(section, model)
        return KnotPosterior(model.mean, its, *fit)

    def posterior(section: dict[str, Any] | None) -> Posterior | None:
        if section is None or "coefficients" in section:
            return section and on_basis(section)  # type: ignore[return-value]
        series = Series(section["t"], section["y"], section["weight"], section["scatter"])
        return StateSpacePosterior(series, prior.order, section["sigma2"], section["tau2"])

    freedom = band["support"], band["variances"], band["units"]
    calibration = Calibration(on_basis(band["error"]), *freedom, on_basis(loose) if loose else None)
    layout = replace(layout, separate=stored["layout"]["separate"])
    return {
        "knot_space": KnotSpace(layout, on_basis(stored["posterior"]), calibration),
        "exact": posterior(stored["exact"]),
        "interpolant": posterior(stored["interpolant"]),
    }


def _of_posterior(posterior: Posterior | None, found: Solution) -> dict[str, Any] | None:
    """The dense one is not stored: it is N by N, and quick to compute again."""
    if isinstance(posterior, StateSpacePosterior):
        series = posterior.series
        pooled = {"t": series.t, "y": series.y, "weight": series.weight, "scatter": series.scatter}
        return pooled | {"sigma2": posterior.sigma2, "tau2": posterior.tau2}
    if not isinstance(posterior, KnotPosterior):
        return None
    return {
        "basis": None if posterior.basis is found.basis else models.write_basis(posterior.basis),
        "coefficients": posterior.beta,
        "blocks": posterior.covariance.blocks,
        "left": posterior.covariance.left,
        "right": posterior.covariance.right,
        "tau2": posterior.tau2,
        "adaptations": list(map(models.write_adaptation, posterior.adaptations)),
    }
