"""A fit in PyMC: its priors, its model and its draws."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import progress_shown, task
from bayesmean._types import Floats
from bayesmean.basis.knots import basis_on
from bayesmean.curves.replicates import by_id_and_time, replicates
from bayesmean.data import ModelFrame
from bayesmean.engine.held_out import held_out_densities
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.sampled import Sampled
from bayesmean.results.comparing import per_unit
from bayesmean.results.grid import NO_POINTS, Grid
from bayesmean.results.idata import DRAWS, inference_data
from bayesmean.results.record import Record
from bayesmean.uncertainty.distributions import Draws

if TYPE_CHECKING:
    from bayesmean.pymc.priors import Priors

Seed = int | np.random.Generator | None


def priors(fit: Record, priors: Mapping[str, Any] | None) -> pd.DataFrame:
    return _priors(fit, priors).table(fit.solution.theta)


def model(fit: Record, priors: Mapping[str, Any] | None) -> Any:
    from bayesmean.pymc.geometry import Geometry

    with task("Building the model"):
        geometry = Geometry.of(fit.kept("model"), _priors(fit, priors))
    return geometry.marginal.model()


def sample(
    fit: Record,
    draws: int | None,
    tune: int,
    chains: int,
    seed: Seed,
    t: Any,
    priors: Mapping[str, Any] | None,
    predictive: bool,
    log_likelihood: bool,
    cores: int | None,
    target_accept: float | None,
    nuts_sampler: Literal["pymc", "nutpie"],
) -> Any:
    from bayesmean.pymc.geometry import Geometry
    from bayesmean.pymc.sampler import Settings, sample
    from bayesmean.pymc.variables import variables

    settings = Settings(draws, tune, chains, cores, target_accept, nuts_sampler)
    chosen, grid, rng = _priors(fit, priors), _joint_grid(fit, t), np.random.default_rng(seed)
    solution = fit.solution
    if progress_shown():
        print(chosen.table(solution.theta).to_string(float_format="{:.3g}".format))
    with task("Finding the mode"):
        geometry = Geometry.of(kept := fit.kept("sample"), chosen)
    thetas, stats = sample(geometry, settings, partial(variables, _default_priors(fit)), rng)

    densities = []

    def record(conditional: Conditional) -> None:
        found = conditional.over_batches(partial(held_out_densities, fit.scale))
        densities.append(np.bincount(*map(np.concatenate, zip(*found, strict=True))))

    shape, likelihood = thetas.shape[:2], geometry.marginal.likelihood
    basis, flat = likelihood.layout.basis, np.vstack(list(thetas))
    with task("Drawing curves"):
        check = likelihood.at(flat[0]).deviance
        if log_likelihood:
            likelihood = kept.each_curve().likelihood(likelihood.layout, solution.hyper)
        sampled = Sampled.posterior(
            solution, likelihood, flat, rng, record if log_likelihood else id
        )
        groups = {
            "posterior": _variables(fit, sampled, shape, grid),
            "sample_stats": stats,
            "observed_data": _observed(fit),
            "constant_data": xr.Dataset({"knots": (("knot", "axis"), basis.knots)}),
            "unconstrained_posterior": xr.Dataset(
                {"theta": ((*DRAWS, "hyperparameter"), thetas)},
                attrs={"first_deviance": check},
            ),
        }
        if log_likelihood:
            groups["log_likelihood"] = _by_unit(kept.frame, np.reshape(densities, (*shape, -1)))
        if predictive:
            groups["posterior_predictive"] = _replicates(fit, sampled, shape, rng)
    return inference_data(groups)


def sample_prior(
    fit: Record, draws: int, seed: Seed, t: Any, priors: Mapping[str, Any] | None
) -> Any:
    if not isinstance(draws, Integral) or draws < 1:
        raise ValueError(f"draws must be a whole number, 1 or more, not {draws!r}.")
    chosen, grid, rng = _priors(fit, priors), _joint_grid(fit, t), np.random.default_rng(seed)
    solution = fit.solution
    with task("Drawing curves"):
        likelihood = fit.kept("sample_prior").likelihood
        fitted = likelihood.at(solution.theta, likelihood.penalties(solution.adaptations))
        sampled = Sampled.prior(fitted, chosen.draw(draws, rng), rng)
        groups = {
            "prior": _variables(fit, sampled, (1, draws), grid),
            "prior_predictive": _replicates(fit, sampled, (1, draws), rng),
            "observed_data": _observed(fit),
        }
    return inference_data(groups)


def given(fit: Record, idata: Any) -> Record:
    try:
        drawn, knots = idata["unconstrained_posterior"], idata["constant_data"]["knots"]
    except (KeyError, TypeError):
        raise ValueError(
            "idata must be the whole result of fit.sample(), with its groups "
            "unconstrained_posterior and constant_data."
        ) from None
    solution, model = fit.solution, fit.solution.model
    thetas = drawn["theta"].to_numpy().reshape(-1, drawn.sizes["hyperparameter"])
    with task("Drawing curves"):
        if (thetas.shape[1], knots.shape[1]) == (len(solution.theta), model.mean.prior.dims):
            basis = basis_on(model.mean.prior, knots.to_numpy())
            problem = fit.kept("given").problem
            likelihood = problem.likelihood(problem.layout(basis), solution.hyper)
            deviance = drawn.attrs.get("first_deviance", np.nan)
            if np.isclose(likelihood.at(thetas[0]).deviance, deviance, rtol=1e-6, atol=1e-4):
                rng = np.random.default_rng(0)
                return fit.answered_by(Sampled.posterior(solution, likelihood, thetas, rng))
    raise ValueError(
        "idata was sampled from another fit, with other data or other arguments. Call given "
        "on the fit whose sample() made it; fit.save keeps that for later."
    )


def _by_unit(frame: ModelFrame, densities: Floats) -> xr.Dataset:
    """Densities of the curves, or of the outermost clusters if there are any."""
    if frame.cluster_labels:
        dim, labels = "cluster", frame.cluster_labels[0]
    else:
        dim, labels = "curve", frame.labels if frame.n > 1 else pd.RangeIndex(frame.size)
    return xr.Dataset({"y": ((*DRAWS, dim), densities)}, {dim: (dim, labels.to_flat_index())})


def _default_priors(fit: Record) -> "Priors":
    from bayesmean.pymc.priors import Priors

    return Priors.default(fit.solution, fit.schema)


def _priors(fit: Record, given: Mapping[str, Any] | None) -> "Priors":
    fit.whole("Sampling")
    fit.need_likelihood("Sampling")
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
    if not isinstance(given, Mapping | None):
        raise TypeError(f"priors must be a dict from names to distributions, not {given!r}.")
    priors = _default_priors(fit)
    if fit.lam_choice != "ml":
        priors = priors.replaced({f"lam{suffix}": fit.lam for suffix in priors.suffixes})
    return priors.replaced(given or {})


def _joint_grid(fit: Record, t: Any) -> Grid:
    """The grid for ``t``, which is refused now if it would be after the sampling."""
    grid = fit.estimand.grid(t)
    fit.estimand.distribution(grid.t, 0, joint=True, calibrate=False)
    return grid


def _variables(fit: Record, sampled: Sampled, shape: tuple[int, ...], grid: Grid) -> xr.Dataset:
    """The mean, the covariates' effects and the hyperparameters, over chains and draws."""
    from bayesmean.pymc.variables import variables

    drawn, coding = fit.answered_by(sampled).estimand, fit.estimand.schema.coding
    leading = {dim: pd.RangeIndex(size) for dim, size in zip(DRAWS, shape, strict=True)}
    wanted = [("mu", drawn, grid, drawn.leading)]
    for name, dim, smooth in (
        ("coefficient", "covariate", False),
        ("smooth_coefficient", "smooth_covariate", True),
    ):
        if columns := [k for k, kind in enumerate(coding.smooth) if kind == smooth]:
            labels = {dim: pd.Index([coding.columns[k] for k in columns])}
            wanted.append((name, per_unit(drawn, columns), grid if smooth else NO_POINTS, labels))
    out = xr.Dataset()
    for name, estimand, points, labels in wanted:
        distribution = estimand.distribution(
            grid.t[: len(points.t)], 0, joint=True, calibrate=False
        )
        assert isinstance(distribution, Draws)
        values = estimand.scale().inverse(distribution.values)
        out.update(points.label({name: values}, leading | labels))
    out["mu"].attrs["long_name"] = fit.estimand.label
    return out.merge(variables(_default_priors(fit), sampled.thetas.reshape(*shape, -1)))


def _readings(fit: Record) -> tuple[Floats, dict[str, Any]]:
    """The values, by curve and then by time, and their coordinates."""
    frame, schema = fit.whole("Sampling"), fit.estimand.schema
    curves = frame.curves()
    ids = np.repeat(curves.ids, curves.sizes)
    order = by_id_and_time(ids, curves.design.t)
    design = curves.design[order]
    labels = {"curve": frame.labels[ids[order]]}
    for axis, u in zip(schema.axes, design.t.T, strict=True):
        labels["t" if len(schema.axes) == 1 else axis.name] = axis.unscale(u)
    if schema.levels is not None:
        labels["group"] = schema.levels[design.group]
    coords = {name: ("reading", index) for name, index in labels.items()}
    return curves.y[order], coords | {"reading": np.arange(len(order))}


def _observed(fit: Record) -> xr.Dataset:
    y, coords = _readings(fit)
    return xr.Dataset({"y": ("reading", y, {"long_name": fit.estimand.name})}, coords)


def _replicates(
    fit: Record, sampled: Sampled, shape: tuple[int, ...], rng: np.random.Generator
) -> xr.Dataset:
    standard = fit.solution.standard
    y = standard.centre + standard.scale * replicates(
        fit.kept("Sampling").each_curve(), sampled, rng
    )
    return xr.Dataset({"y": ((*DRAWS, "reading"), y.reshape(*shape, -1))}, _readings(fit)[1])
