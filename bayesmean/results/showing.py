"""A fit's summary, its variance components, and the plots of how it was smoothed."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmean._runtime import task
from bayesmean.estimation.profile import lam_profile
from bayesmean.results import components
from bayesmean.results.record import Record
from bayesmean.results.summary import Summary, lam_choice, prior_in_words, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def variance_components(fit: Record) -> xr.Dataset:
    return components.variance_components(fit.solution, fit.schema)


def summary(fit: Record) -> Summary:
    return summarise(fit, variance_components(fit))


def plot_lam(fit: Record, ax: "Axes | None") -> "Axes":
    from bayesmean.plots.lam import draw_profile

    with task("Profiling lam"):
        lam, deviance, edf = lam_profile(fit.laid_out("plot_lam"))
    caption = f"lam = {fit.lam:.3g} ({lam_choice(fit)}), edf {fit.solution.edf:.1f}"
    if fit.solution.edf < fit.solution.model.mean.flat_size + 0.05:
        caption += "\nonly the unpenalised part is left:\na larger lam changes nothing"
    return draw_profile(ax, lam, fit.log_likelihood(deviance), edf, fit.lam, caption)


def roughness(fit: Record, t: Any) -> xr.DataArray:
    grid, adaptation = fit.estimand.grid(t), fit.solution.adaptations[0]
    values = adaptation.factors(grid.t)[0] if adaptation else np.ones(len(grid.t))
    labelled = grid.label({"roughness": values}, {})["roughness"]
    return labelled.assign_attrs(long_name=f"roughness of {fit.estimand.name}")


def plot_roughness(fit: Record, ax: "Axes | None") -> "Axes":
    from bayesmean.plots.smoothness import draw_roughness

    if len(fit.schema.axes) > 2:
        raise ValueError("plot_roughness draws one or two axes. Take a slice of fit.roughness().")
    return draw_roughness(roughness(fit, None), prior_in_words(fit), ax)
