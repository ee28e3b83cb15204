"""The methods of a fit for PyMC."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import progress_shown, task
from bayesmean._types import Floats
from bayesmean.inference.distributions import Draws
from bayesmean.inference.knots import basis_on
from bayesmean.inference.predictive import by_id_and_time, held_out_densities, replicates
from bayesmean.inference.sampled import Sampled
from bayesmean.results.fitted import Fitted
from bayesmean.results.grid import NO_POINTS, Grid
from bayesmean.results.idata import DRAWS, inference_data
from bayesmean.solvers.knot_space import Conditional

if TYPE_CHECKING:
    from bayesmean.pymc.priors import Priors

Seed = int | np.random.Generator | None


class Sampling(Fitted):
    """The methods of a fit for PyMC."""

    def priors(self, priors: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The priors that `sample` uses, with each hyperparameter's fitted value, in your units."""
        return self._priors(priors).table(self._solution.theta)

    def model(self, priors: Mapping[str, Any] | None = None) -> Any:
        """The `pm.Model` that `sample` draws from, with a variable for each of `priors`.

        The mean and the curve effects are integrated out, so the data are a `pm.Potential`.
        """
        from bayesmean.pymc.geometry import Geometry

        with task("Building the model"):
            problem = self._problem(purpose="model")
            geometry = Geometry.of(problem, self._solution, self._priors(priors))
        return geometry.marginal.model()

    def sample(
        self,
        draws: int | None = None,
        *,
        tune: int = 200,
        chains: int = 4,
        seed: Seed = None,
        t: Any = None,
        priors: Mapping[str, Any] | None = None,
        predictive: bool = False,
        log_likelihood: bool = True,
        cores: int | None = None,
        target_accept: float | None = None,
        nuts_sampler: Literal["pymc", "nutpie"] = "pymc",
    ) -> Any:
        """The full posterior: NUTS over the hyperparameters, and an exact mean for each draw.

        A lam that was given, or chosen by "cv" or "gcv", stays fixed. Divergences, a high R-hat
        and a low effective sample size each raise a warning.

        Args:
            draws: in each chain. By default 500 at a time, up to 2,000, until R-hat is at most
                1.01 and the effective sample size at least 400.
            tune: draws in each chain that only adapt the sampler.
            chains: how many.
            seed: makes the draws repeat.
            t: where to give the mean.
            priors: replacements for any of `priors`, by name: a distribution such as
                ``pm.HalfNormal.dist(2)``, or a number to fix it. "lam" may stand in for "tau".
            predictive: also draw new curves at the observed times, as ``posterior_predictive``.
            log_likelihood: whether to keep each curve's density given all the others, with
                which `az.loo` and `az.compare` leave out one curve at a time.
            cores: processes for the chains; by default all that there are.
            target_accept: by default 0.8, and 0.98 once that has given a divergence.
            nuts_sampler: "nutpie" uses that package, which must be installed.

        Returns:
            ArviZ's result type. Its posterior has ``mu`` over ``t`` (and ``group``), ``lam``,
            ``sigma``, the variance components and the covariates' coefficients.
        """
        from bayesmean.pymc.geometry import Geometry
        from bayesmean.pymc.sampler import Settings, sample
        from bayesmean.pymc.variables import variables

        settings = Settings(draws, tune, chains, cores, target_accept, nuts_sampler)
        chosen, grid, rng = self._priors(priors), self._joint_grid(t), np.random.default_rng(seed)
        solution = self._solution
        if progress_shown():
            print(chosen.table(solution.theta).to_string(float_format="{:.3g}".format))
        with task("Finding the mode"):
            geometry = Geometry.of(self._problem(purpose="sample"), solution, chosen)
        thetas, stats = sample(geometry, settings, partial(variables, self._default_priors), rng)

        deviances, densities = [], []

        def record(conditional: Conditional) -> None:
            deviances.append(conditional.deviance)
            if log_likelihood:
                densities.append(held_out_densities(conditional, solution.standard.scale))

        shape, basis = thetas.shape[:2], geometry.marginal.likelihood.basis
        with task("Drawing curves"):
            likelihood = self._problem(log_likelihood).likelihood(solution.model, basis)
            sampled = Sampled.posterior(likelihood, np.vstack(list(thetas)), rng, record)
            groups = {
                "posterior": self._variables(sampled, shape, grid),
                "sample_stats": stats,
                "observed_data": self._observed(),
                "constant_data": xr.Dataset({"knots": (("knot", "axis"), basis.knots)}),
                "unconstrained_posterior": xr.Dataset(
                    {
                        "theta": ((*DRAWS, "hyperparameter"), thetas),
                        "deviance": (DRAWS, np.reshape(deviances, shape)),
                    }
                ),
            }
            if log_likelihood:
                y = (*DRAWS, "curve"), np.reshape(densities, (*shape, -1))
                whole = self._whole("Sampling")
                labels = whole.labels if whole.n > 1 else range(whole.size)
                groups["log_likelihood"] = xr.Dataset({"y": y}, {"curve": ("curve", labels)})
            if predictive:
                groups["posterior_predictive"] = self._replicates(sampled, shape, rng)
        return inference_data(groups)

    def sample_prior(
        self,
        draws: int = 500,
        *,
        seed: Seed = None,
        t: Any = None,
        priors: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draws from the priors, with the data that they predict at the observed times.

        A flat prior cannot be drawn from, so the mean's polynomial part and the constant effects
        of covariates are held at their fitted values.

        Returns:
            ArviZ's result type, with ``prior``, ``prior_predictive`` and ``observed_data``.
        """
        if not isinstance(draws, Integral) or draws < 1:
            raise ValueError(f"draws must be a whole number, 1 or more, not {draws!r}.")
        chosen, grid, rng = self._priors(priors), self._joint_grid(t), np.random.default_rng(seed)
        solution = self._solution
        with task("Drawing curves"):
            fitted = self._problem().likelihood(solution.model, solution.basis).at(solution.theta)
            sampled = Sampled.prior(fitted, chosen.draw(draws, rng), rng)
            groups = {
                "prior": self._variables(sampled, (1, draws), grid),
                "prior_predictive": self._replicates(sampled, (1, draws), rng),
                "observed_data": self._observed(),
            }
        return inference_data(groups)

    def given(self, idata: Any) -> Self:
        """This fit with its curves, bands and predictions taken from the draws of `sample`.

        It answers at any ``t``, by drawing the mean anew for each draw of the hyperparameters.
        Its bands are the posterior's own, so ``calibrate`` changes nothing. The numbers `lam`,
        `sigma` and `edf` stay those of the exact fit.
        """
        try:
            drawn, knots = idata["unconstrained_posterior"], idata["constant_data"]["knots"]
        except (KeyError, TypeError):
            raise ValueError(
                "idata must be the whole result of fit.sample(), with its groups "
                "unconstrained_posterior and constant_data."
            ) from None
        solution, model = self._solution, self._solution.model
        thetas = drawn["theta"].to_numpy().reshape(-1, drawn.sizes["hyperparameter"])
        with task("Drawing curves"):
            if (thetas.shape[1], knots.shape[1]) == (len(solution.theta), model.mean.prior.dims):
                basis = basis_on(model.mean.prior, knots.to_numpy())
                likelihood = self._problem(purpose="given").likelihood(model, basis)
                deviance = drawn["deviance"].to_numpy().flat[0]
                if np.isclose(likelihood.at(thetas[0]).deviance, deviance, rtol=1e-6, atol=1e-4):
                    return self._from(
                        Sampled.posterior(likelihood, thetas, np.random.default_rng(0))
                    )
        raise ValueError(
            "idata was sampled from another fit, with other data or other arguments. Call given "
            "on the fit whose sample() made it; fit.save keeps that for later."
        )

    def _from(self, sampled: Sampled) -> Self:
        return replace(self, _estimand=replace(self._estimand, estimator=sampled))

    @property
    def _default_priors(self) -> "Priors":
        from bayesmean.pymc.priors import Priors

        return Priors.default(self._problem(), self._solution, self._estimand.schema)

    def _priors(self, given: Mapping[str, Any] | None) -> "Priors":
        self._whole("Sampling")
        if self._lam_choice == 0:
            raise ValueError(
                "lam=0 gives the mean an infinite prior variance, so there is no posterior to "
                'sample. Fit with lam="ml" or a positive lam.'
            )
        if not isinstance(given, Mapping | None):
            raise TypeError(f"priors must be a dict from names to distributions, not {given!r}.")
        priors = self._default_priors
        if self._lam_choice != "ml":
            priors = priors.replaced({f"lam{suffix}": self.lam for suffix in priors.suffixes})
        return priors.replaced(given or {})

    def _joint_grid(self, t: Any) -> Grid:
        """The grid for ``t``, which is refused now if it would be after the sampling."""
        grid = self._estimand.grid(t)
        self._estimand.distribution(grid.t, 0, joint=True, calibrate=False)
        return grid

    def _variables(self, sampled: Sampled, shape: tuple[int, ...], grid: Grid) -> xr.Dataset:
        """The mean, the covariates' effects and the hyperparameters, over chains and draws."""
        from bayesmean.pymc.variables import variables

        drawn, coding = self._from(sampled), self._estimand.schema.coding
        leading = {dim: pd.RangeIndex(size) for dim, size in zip(DRAWS, shape, strict=True)}
        wanted = [("mu", drawn._estimand, grid, drawn._estimand.leading)]
        for name, dim, smooth in (
            ("coefficient", "covariate", False),
            ("smooth_coefficient", "smooth_covariate", True),
        ):
            if columns := [k for k, kind in enumerate(coding.smooth) if kind == smooth]:
                labels = {dim: pd.Index([coding.columns[k] for k in columns])}
                wanted.append(
                    (name, drawn._per_unit(columns), grid if smooth else NO_POINTS, labels)
                )
        out = xr.Dataset()
        for name, estimand, points, labels in wanted:
            distribution = estimand.distribution(
                grid.t[: len(points.t)], 0, joint=True, calibrate=False
            )
            assert isinstance(distribution, Draws)
            values = estimand.scale().inverse(distribution.values)
            out.update(points.label({name: values}, leading | labels))
        out["mu"].attrs["long_name"] = self._estimand.label
        return out.merge(variables(self._default_priors, sampled.thetas.reshape(*shape, -1)))

    def _readings(self) -> tuple[Floats, dict[str, Any]]:
        """The values, by curve and then by time, and their coordinates."""
        frame, schema = self._whole("Sampling"), self._estimand.schema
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

    def _observed(self) -> xr.Dataset:
        y, coords = self._readings()
        return xr.Dataset({"y": ("reading", y, {"long_name": self._estimand.name})}, coords)

    def _replicates(
        self, sampled: Sampled, shape: tuple[int, ...], rng: np.random.Generator
    ) -> xr.Dataset:
        standard = self._solution.standard
        y = standard.centre + standard.scale * replicates(self._problem(True), sampled, rng)
        return xr.Dataset({"y": ((*DRAWS, "reading"), y.reshape(*shape, -1))}, self._readings()[1])
