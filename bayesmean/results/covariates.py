"""Answers about the covariates of a fit."""

from collections.abc import Mapping
from dataclasses import replace

import xarray as xr

from bayesmean.results.bands import band
from bayesmean.results.comparing import per_unit
from bayesmean.results.estimand import Estimand
from bayesmean.results.grid import NO_POINTS


def at(means: Estimand, values: Mapping[str, object]) -> Estimand:
    loadings = means.loadings.copy()
    loadings[:, len(loadings) :] = means.schema.coding.at(values)
    return replace(means, loadings=loadings)


def coefficient(means: Estimand, name: str) -> Estimand:
    coding = means.schema.coding
    found = [k for k, c in enumerate(coding.columns) if name in (c, coding.sources[k])]
    if any(term.waves and term.name == name for term in coding.terms):
        raise ValueError(f"{name!r} is nonlinear, so it has no one slope. Use effect({name!r}).")
    if len(found) != 1:
        known = [c for c, wave in zip(coding.columns, coding.wave, strict=True) if not wave]
        raise ValueError(f"{name!r} does not name one coefficient. This fit has {known}.")
    effect = per_unit(means, found)
    title = f"{effect.label} per {coding.columns[found[0]]}"
    return replace(effect, groups=None, label=title)


def coefficients(means: Estimand, prob: float) -> xr.Dataset:
    coding = means.schema.coding
    constant = coding.single
    if not constant:
        raise ValueError(
            "This fit has no covariate with a constant effect. Pass `covariates` to fit, or "
            "use coefficient(name) for a smooth one and effect(name) for a nonlinear one."
        )
    anywhere = replace(NO_POINTS, t=means.solution.knots[:1])
    return band(per_unit(means, constant), anywhere, prob, False).rename(group="covariate")
