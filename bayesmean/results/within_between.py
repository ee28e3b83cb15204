"""Covariates' effects within curves or clusters, beside those between them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean.data import Schema
from bayesmean.data.messages import not_among
from bayesmean.estimation.between import with_averages
from bayesmean.latent.options import propagated
from bayesmean.results.bands import band
from bayesmean.results.comparing import per_unit
from bayesmean.results.grid import NO_POINTS
from bayesmean.results.record import Record
from bayesmean.results.tables import Table
from bayesmean.signals.solve import long_signals

#: Each effect as a sum of the coefficients of a covariate and of its units' averages.
_EFFECTS = {"within": (1, 0), "between": (1, 1), "difference": (0, 1)}


def unit_names(schema: Schema) -> list[str]:
    """The columns within which a covariate may vary, outermost first."""
    return [*schema.cluster_names, *filter(None, [schema.curve_name])]


def coefficients(fit: Record, by: str, prob: float) -> xr.Dataset:
    """See `Fit.coefficients`."""
    if by not in (names := unit_names(fit.schema)):
        raise ValueError(f"by is {by!r}, {not_among(by, names, 'curves and clusters')}")
    fit.need_smoothing("coefficients with by")
    if (found := split(fit, by, prob)) is None:
        raise ValueError(
            f"No covariate with a constant effect varies both within and between the levels of "
            f"{by!r}, apart from the time and the other terms. Leave out by."
        )
    return found


def split(fit: Record, by: str, prob: float) -> xr.Dataset | None:
    """The effects over ``effect`` and ``covariate``; None if no covariate has both."""
    if not fit.schema.coding.single or propagated(fit.schema):
        return None
    if (key := f"averages by {by}") not in fit.memo:
        with task("Separating the effects"):
            kept = fit.laid_out("coefficients with by")
            fit.memo[key] = with_averages(kept, unit_names(fit.schema).index(by), long_signals)
    if fit.memo[key] is None:
        return None
    columns, solution = fit.memo[key]
    own = replace(per_unit(fit.estimand, list(columns)), solution=solution, estimator=solution)
    averages = np.diag(1 / fit.schema.coding.scale[columns])
    anywhere = replace(NO_POINTS, t=solution.knots[:1])
    bands = [
        band(
            replace(own, loadings=np.hstack([a * own.loadings, b * averages])),
            anywhere,
            prob,
            False,
        )
        for a, b in _EFFECTS.values()
    ]
    found = xr.concat(bands, pd.Index(list(_EFFECTS), name="effect"))
    return Table.of(found.rename(group="covariate"))
