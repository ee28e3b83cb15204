"""A fit in PyMC: its priors, its model and its draws.

Where readings are not Gaussian given their curve, all of it is of the subject-level model.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import progress_shown, task
from bayesmean.basis.basis import Basis
from bayesmean.basis.knots import basis_on
from bayesmean.engine.likelihood import Conditional, Likelihood
from bayesmean.estimation.sampled import Sampled
from bayesmean.latent.marginal_mean import marginal_mean
from bayesmean.latent.propagation import emulated
from bayesmean.latent.subjects import Subjects
from bayesmean.model.mean import Query
from bayesmean.results import bands, drawn, subject_level
from bayesmean.results.grid import Grid
from bayesmean.results.idata import DRAWS, inference_data
from bayesmean.results.record import Record

if TYPE_CHECKING:
    from bayesmean.pymc.priors import Priors

Seed = int | np.random.Generator | None

_AGREEMENT = 0.999  # the level of the band within which a subject-level model's mean must lie


def priors(fit: Record, priors: Mapping[str, Any] | None) -> pd.DataFrame:
    fit = _sampled(fit)
    return priors_of(fit, priors).table(fit.solution.theta)


def model(fit: Record, priors: Mapping[str, Any] | None) -> Any:
    from bayesmean.pymc.geometry import Geometry

    fit = _sampled(fit)
    with task("Building the model"):
        geometry = Geometry.of(fit.kept("model"), priors_of(fit, priors))
    return geometry.marginal.model()


def sample(
    exact: Record,
    draws: int | None,
    tune: int,
    chains: int,
    seed: Seed,
    t: Any,
    priors: Mapping[str, Any] | None,
    predictive: bool,
    log_likelihood: bool | Literal["reading"],
    cores: int | None,
    target_accept: float | None,
    nuts_sampler: Literal["pymc", "nutpie"],
) -> Any:
    from bayesmean.pymc.geometry import Geometry
    from bayesmean.pymc.sampler import Settings, sample
    from bayesmean.pymc.variables import variables

    settings = Settings(draws, tune, chains, cores, target_accept, nuts_sampler)
    if log_likelihood not in (True, False, "reading"):
        raise ValueError(
            f'log_likelihood must be True, False or "reading", not {log_likelihood!r}.'
        )
    fit, grid, rng = _sampled(exact), _joint_grid(exact, t), np.random.default_rng(seed)
    chosen, solution = priors_of(fit, priors), fit.solution
    if progress_shown():
        print(chosen.table(solution.theta).to_string(float_format="{:.3g}".format))
    with task("Finding the mode"):
        geometry = Geometry.of(fit.kept("sample"), chosen)
        _check_mean(exact, fit, geometry.at_centre())
    thetas, stats = sample(geometry, settings, partial(variables, _default_priors(fit)), rng)

    shape, flat = thetas.shape[:2], np.vstack(list(thetas))
    basis = geometry.marginal.likelihood.layout.basis
    with task("Drawing curves"):
        likelihood = _on_basis(fit, basis)
        check = likelihood.at(flat[0]).deviance
        likelihood, held_out = _leaving_out(fit, likelihood, log_likelihood, predictive and rng)
        likelihood = emulated(likelihood, flat, likelihood.penalties(solution.adaptations))
        sampled = Sampled.posterior(solution, likelihood, flat, rng, held_out or id)
        log_prior = chosen.log_densities(thetas)
        groups = {
            "posterior": _variables(fit, sampled, shape, grid),
            "sample_stats": stats,
            "log_prior": xr.Dataset({name: (DRAWS, x) for name, x in log_prior.items()}),
            "observed_data": drawn.observed(fit),
            "constant_data": xr.Dataset({"knots": (("knot", "axis"), basis.knots)}),
            "unconstrained_posterior": xr.Dataset(
                {"theta": ((*DRAWS, "hyperparameter"), thetas)},
                attrs={"first_deviance": check},
            ),
        } | (held_out.groups(shape) if held_out else {})
        if predictive and "posterior_predictive" not in groups:
            groups["posterior_predictive"] = drawn.replicated(fit, sampled, shape, rng)
    return inference_data(groups)


def sample_prior(
    fit: Record, draws: int, seed: Seed, t: Any, priors: Mapping[str, Any] | None
) -> Any:
    if not isinstance(draws, Integral) or draws < 1:
        raise ValueError(f"draws must be a whole number, 1 or more, not {draws!r}.")
    fit, grid, rng = _sampled(fit), _joint_grid(fit, t), np.random.default_rng(seed)
    chosen, solution = priors_of(fit, priors), fit.solution
    with task("Drawing curves"):
        likelihood = fit.kept("sample_prior").likelihood
        fitted = likelihood.at(solution.theta, likelihood.penalties(solution.adaptations))
        sampled = Sampled.prior(fitted, chosen.draw(draws, rng), rng)
        groups = {
            "prior": _variables(fit, sampled, (1, draws), grid),
            "prior_predictive": drawn.replicated(fit, sampled, (1, draws), rng),
            "observed_data": drawn.observed(fit),
        }
    return inference_data(groups)


def given(fit: Record, idata: Any) -> Record:
    solution, model = fit.solution, fit.solution.model
    if model.family.link != "identity":
        raise ValueError(
            f'With family="{model.family.name}" the drawn mean is no spline, so it exists only at '
            "the times that were sampled. Use bm.band(idata), or any function of its mu."
        )
    try:
        stored, knots = idata["unconstrained_posterior"], idata["constant_data"]["knots"]
    except (KeyError, TypeError):
        raise ValueError(
            "idata must be the whole result of fit.sample(), with its groups "
            "unconstrained_posterior and constant_data."
        ) from None
    thetas = stored["theta"].to_numpy().reshape(-1, stored.sizes["hyperparameter"])
    with task("Drawing curves"):
        if (thetas.shape[1], knots.shape[1]) == (len(solution.theta), model.mean.prior.dims):
            likelihood = _on_basis(fit, basis_on(model.mean.prior, knots.to_numpy()))
            hyper = solution.hyper
            deviance = stored.attrs.get("first_deviance", np.nan)
            if "deviance" in stored:  # from release 0.1, whose theta began with each log lam
                deviance, size = stored["deviance"].to_numpy().flat[0], solution.descriptives.size
                thetas = np.array([hyper.with_lam(x, x[: hyper.sigma], size) for x in thetas])
            if np.isclose(likelihood.at(thetas[0]).deviance, deviance, rtol=1e-6, atol=1e-4):
                rng = np.random.default_rng(0)
                return fit.answered_by(Sampled.posterior(solution, likelihood, thetas, rng))
    raise ValueError(
        "idata was sampled from another fit, with other data or other arguments. Call given "
        "on the fit whose sample() made it; fit.save keeps that for later."
    )


def priors_of(fit: Record, given: Mapping[str, Any] | None = None) -> "Priors":
    """The priors of the model that is sampled, with any replacements."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"priors must be a dict from names to distributions, not {given!r}.")
    priors, given = _default_priors(fit), given or {}
    fitted = dict(zip(priors.suffixes, priors.values(fit.solution.theta), strict=False))
    if fit.lam_choice != "ml" and fit.solution.model.family.link == "identity":
        held = {f"lam{suffix}": fit.lam for suffix in fitted}
    elif fit.lam_choice != "ml":
        held = {f"tau{suffix}": tau for suffix, tau in fitted.items()}
    elif fit.solution.by_risk:
        held = {
            f"tau{x}": tau for x, tau in fitted.items() if not {f"tau{x}", f"lam{x}"} & {*given}
        }
    else:
        held = {}
    return priors.replaced(held).replaced(given)


def _default_priors(fit: Record) -> "Priors":
    from bayesmean.pymc.priors import Priors

    priors, kept = Priors.default(fit.solution, fit.schema), fit.kept("Sampling")
    if fit.solution.model.family.link == "identity" or not isinstance(kept, Subjects):
        return priors
    return priors.under_link(kept.observations.has_sigma)


def _sampled(fit: Record) -> Record:
    """The record whose posterior is sampled. Refuses a fit that has none."""
    fit.whole("Sampling")
    if fit.solution.model.design_based:
        raise ValueError(
            "A survey's weights and strata make a pseudo-likelihood, whose posterior would not "
            "have the design's variance. Use the exact fit's band and draws, which do."
        )
    if fit.lam_choice == 0:
        raise ValueError(
            "lam=0 gives the mean an infinite prior variance, so there is no posterior to "
            'sample. Fit with lam="ml" or a positive lam.'
        )
    return subject_level.of(fit, "Sampling")


def _check_mean(exact: Record, fit: Record, mode: Conditional) -> None:
    """Refuse a subject-level model whose mean, at its mode, is not that of the data."""
    family = fit.solution.model.family
    if family.link == "identity":
        return
    grid = exact.estimand.grid(None)
    typical = mode.posterior.moments(Query(grid.t, exact.estimand.loadings))[0]
    variance = subject_level.subjects(fit).variance(mode.variances, grid.t)
    mean = marginal_mean(family.link, typical.reshape(-1, len(grid.t)), variance).ravel()
    band = bands.band(exact.estimand, grid, _AGREEMENT, simultaneous=True)
    estimate, lower, upper = (band[x].to_numpy().ravel() for x in ("estimate", "lower", "upper"))
    if (beyond := np.maximum(lower - mean, mean - upper) / (upper - lower)).max() > 0:
        worst = (mean / estimate)[beyond.argmax()]
        raise ValueError(
            f"These curves do not vary as normal effects on the {family.link} scale do: under such "
            f"a model their mean would in places be {worst:.3g} times what the readings show. So "
            "its draws would not be of the mean of the curves. Use fit.band() and fit.draws(), "
            "which do not rely on that model."
        )


def _on_basis(fit: Record, basis: Basis) -> Likelihood:
    problem = fit.kept("Drawing curves").problem
    return problem.likelihood(problem.layout(basis), fit.solution.hyper)


def _leaving_out(
    fit: Record, likelihood: Likelihood, what: bool | str, rng: Any
) -> tuple[Likelihood, drawn.HeldOutUnits | drawn.HeldOutReadings | None]:
    """A likelihood that can leave out units or readings, and what gathers their densities."""
    kept, layout = fit.kept("sample"), likelihood.layout
    if what and not isinstance(kept, Subjects):
        longest = fit.solution.descriptives.longest if what == "reading" else layout.longest
        likelihood = kept.each_curve().likelihood(
            replace(layout, longest=longest), likelihood.hyper
        )
    if what == "reading":
        return likelihood, drawn.HeldOutReadings(fit, likelihood, rng or None)
    return likelihood, drawn.HeldOutUnits(fit) if what else None


def _joint_grid(fit: Record, t: Any) -> Grid:
    """The grid for ``t``, which is refused now if it would be after the sampling."""
    grid = fit.estimand.grid(t)
    fit.estimand.distribution(grid.t, 0, joint=True, calibrate=False)
    return grid


def _variables(fit: Record, sampled: Sampled, shape: drawn.Shape, grid: Grid) -> xr.Dataset:
    """The hyperparameters first, so that a summary opens with them."""
    from bayesmean.pymc.variables import variables

    found = variables(_default_priors(fit), sampled.thetas.reshape(*shape, -1))
    return found.merge(drawn.curves(fit, sampled, shape, grid))
