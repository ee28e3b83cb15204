"""The result of `bayesmean.fit`. Each method hands its work to a function of the fit's record."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.model.effects import CurveEffect
from bayesmean.results import (
    covariates,
    nonlinear,
    planning,
    sampling,
    saving,
    showing,
    subject_level,
    within_between,
)
from bayesmean.results.estimate import Contrast, Estimate
from bayesmean.results.families import need_gaussian
from bayesmean.results.planning import Designs
from bayesmean.results.record import Record
from bayesmean.results.sampling import Seed
from bayesmean.results.singles import checking, covariance, predicting
from bayesmean.results.singles.curves import SingleCurves
from bayesmean.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimate):
    """The fitted mean of each group, with the covariates at their averages over curves.

    It never changes: each method returns something new.
    """

    _record: Record

    @staticmethod
    def _of(record: Record) -> "Fit":
        return Fit(record.estimand, record)

    def _data(self) -> ModelFrame | RemoteFrame:
        return self._record.frame

    def _times(self, t: Any, between: Any) -> Any:
        return t if between is None else self._estimand.grid(t, between).coords["t"][1]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def lam(self) -> float:
        """The paper's lambda, for time rescaled to [0, 1]. The groups share it.

        Where the prior has `adapted`, it is that of the rough part, on average.
        """
        return self._record.lam

    @property
    def adapted(self) -> bool:
        """Whether the prior has departed from the kernel (10). `roughness` shows where."""
        return self._record.solution.adaptations[0] is not None

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of the mean, with all groups and covariates."""
        return self._record.solution.edf

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise in a reading of average weight, in units of y."""
        return float(np.sqrt(self._record.solution.variances.sigma2) * self._record.scale)

    @property
    def curve_effect(self) -> CurveEffect | None:
        """The curve effect that was fitted."""
        return self._record.curve_effect

    @property
    def log_marginal_likelihood(self) -> float:
        """The log density of y with the mean and the curve effects integrated out (REML).

        It is restricted, so it compares only fits with the same order, groups, covariates and
        transform: between others, its difference changes with the unit of y. To ask whether a
        group or a covariate matters, use `test`, or `az.loo` on `sample`. At lam = 0 it is -inf.
        """
        need_gaussian(self._estimand, "log_marginal_likelihood")
        return float(self._record.log_likelihood(self._record.solution.deviance))

    def at(self, values: Mapping[str, object] | None = None, /, **named: object) -> Estimate:
        """The means at given covariate values, as in ``fit.at(age=50, sex="f")``.

        Covariates that are not named stay at their average over curves, which for a categorical
        one is the observed mix of its levels.
        """
        return Estimate(covariates.at(self._estimand, {**(values or {}), **named}))

    def coefficient(self, name: str) -> Contrast:
        """One covariate's effect as a function of time, which is flat unless it is `smooth`.

        Args:
            name: the column, or for a categorical one its level too, as in ``"sex[m]"``.
        """
        return Contrast(covariates.coefficient(self._estimand, name))

    def effect(self, name: str) -> Contrast:
        """A `nonlinear` covariate's effect, whose ``t`` is the covariate's own value.

        It is centred on its average over the curves, as the fit's mean is. For the effect against
        one value, use ``.change(since=value)``.
        """
        return Contrast(nonlinear.effect(self._estimand, name))

    def coefficients(self, prob: float = 0.95, by: str | None = None) -> xr.Dataset:
        """The effects that are single numbers, over ``covariate``, with their intervals.

        Each is the change in y for one unit of the covariate, or against its first level, with
        its ``p_value``. With ``transform="log"`` or a family it is a ratio, or an odds ratio.

        Args:
            prob: the level of the intervals.
            by: the column of the curves or of some clusters. Each covariate that varies both
                within and between these then has three values over ``effect``: "within",
                "between", and the "difference" of the second from the first.
        """
        if by is not None:
            own = subject_level.gaussian(self._record, "coefficients with by")
            return within_between.coefficients(own, by, prob)
        return covariates.coefficients(self._estimand, prob)

    def roughness(self, t: Any = None) -> xr.DataArray:
        """How rough the prior lets the mean be over ``t``: its local tau over the average one.

        It is one everywhere unless the prior has adapted along the curve.
        """
        return showing.roughness(self._record, t)

    def plot_roughness(self, ax: "Axes | None" = None) -> "Axes":
        """Draw `roughness`, which shows where the prior has adapted."""
        return showing.plot_roughness(self._record, ax)

    @property
    def variance_components(self) -> xr.Dataset:
        """The sizes of the curve effects and of the noise, in the units of the data.

        Returns:
            ``sd`` over ``component``, from the variance averaged over the domain;
            ``length_scale``, for Matern processes (over ``axis`` too for a surface); and
            ``polynomial_covariance``, over ``term`` and ``other_term``. The terms are the powers
            of t, so ``Polynomial(1)`` gives the matrix of lme4's ``(t | curve)``. Dates and time
            spans count days from the start of the domain, and on periodic time the terms are
            the sines and cosines of the harmonics. With clusters or a crossed factor, components
            are named as in "subject: Matern(nu=1.5)", and the covariance lies over ``level`` too.
            With ``variances="by group"``, ``group_sd`` lies over ``group`` and ``component``.
        """
        return showing.variance_components(self._record)

    def summary(self) -> Summary:
        """The design, the smoothing, the covariates and the variance components, as a table."""
        return showing.summary(self._record)

    def plot_lam(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the log marginal likelihood against lam, with the edf along the top.

        The fit's lam is marked, and the highest point too if that lies elsewhere. The curve
        effect, the noise beside it and any smooth covariate's lam stay as fitted.
        """
        return showing.plot_lam(subject_level.gaussian(self._record, "plot_lam"), ax)

    def predict(
        self,
        t: Any = None,
        new: Any = None,
        target: Literal["curve", "reading"] = "curve",
        prob: float = 0.95,
        curves: Any = None,
        calibrate: bool = True,
        *,
        deriv: int = 0,
        level: str | None = None,
        between: Any = None,
    ) -> xr.Dataset:
        """The trajectory of each fitted curve, or of new subjects, with a pointwise interval.

        A trajectory is the mean plus the curve's own effect, and its interval holds the
        uncertainty of both. Where the group or a covariate changes within a curve, the trajectory
        is for their average over its readings.

        Args:
            t: where to evaluate it.
            new: a long table or mapping of new subjects' readings, with the fitted column names;
                without the curve column it is one subject. Nothing is refitted. Leave out the
                time and the value for subjects without readings, as in ``{"sex": "f"}``;
                ``{}`` is one such subject in each group, with average covariates. A cluster that
                was fitted keeps its effect, and new curves of one cluster inform each other.
            target: "curve" for the trajectory itself, or "reading" for a further reading of
                average weight, which adds the noise. For the mean, use `band`.
            prob: how often the interval should hold its target.
            curves: the label of one fitted curve, or a list of them; by default all.
            calibrate: False gives the plain Gaussian posterior at the fitted hyperparameters,
                which has the same centre. It covers less than it says for few or sparse curves,
                and wherever the curves vary more than the model can express.
            deriv: 1 gives each curve's rate of change.
            level: a `cluster` or `crossed` column, for the mean curve of each of its units.
            between: (start, end) of a grid, in place of ``t``.

        Returns:
            ``estimate``, ``sd``, ``lower`` and ``upper`` over ``curve`` and ``t``.
        """
        own = subject_level.of(self._record, "predict", target)
        return predicting.predict(
            own, self._times(t, between), new, target, prob, curves, calibrate, deriv, level
        )

    def trajectories(
        self, curves: Any = None, *, new: Any = None, level: str | None = None
    ) -> SingleCurves:
        """The curves of `predict`, to ask for each one's peak, area, draws or simultaneous band."""
        own = subject_level.of(self._record, "trajectories")
        return predicting.trajectories(own, curves, new, level)

    def plot_curves(
        self,
        t: Any = None,
        new: Any = None,
        target: Literal["curve", "reading"] = "curve",
        prob: float = 0.95,
        curves: Any = None,
        ax: "Axes | None" = None,
        *,
        deriv: int = 0,
        level: str | None = None,
        between: Any = None,
    ) -> "Axes":
        """Draw what `predict` gives, with the readings. By default, for the first three curves."""
        own = subject_level.of(self._record, "plot_curves", target)
        t = self._times(t, between)
        return predicting.plot_curves(own, t, new, target, prob, curves, ax, deriv, level)

    def covariance(
        self, t: Any = None, calibrate: bool = True, *, level: str | None = None
    ) -> xr.DataArray:
        """The covariance of a curve's departures from the mean, without noise, in units of y².

        It lies over ``t`` and ``t_other``; on a surface each dimension has such a twin.

        Args:
            t: where to evaluate it.
            calibrate: True follows the curves as far as their readings tell, and so is the sample
                covariance of dense ones. False gives the curve effect's own covariance.
            level: a `cluster` or `crossed` column, for the covariance of its effect.
        """
        own = subject_level.of(self._record, "covariance")
        return covariance.covariance(own, t, calibrate, level)

    def plot_covariance(
        self, t: Any = None, ax: "Axes | None" = None, *, level: str | None = None
    ) -> "Axes":
        """Draw `covariance` as a heat map."""
        own = subject_level.of(self._record, "plot_covariance")
        return covariance.plot_covariance(own, t, ax, level)

    def components(self, k: int | None = None, *, level: str | None = None) -> xr.Dataset:
        """The principal components of `covariance`, and each curve's scores on them.

        A curve's departure from the mean is the sum of ``score * function``. Each function has a
        mean square of one over the domain, so scores are in units of y, whatever those of ``t``.

        Args:
            k: how many; by default as many as hold 95% of the variance.
            level: as in `covariance`. The scores are then those of its units.

        Returns:
            ``function`` over ``component`` and ``t``; each one's ``variance`` and its ``share``
            of the total; ``score`` and ``score_sd`` over ``curve`` and ``component``.
        """
        own = subject_level.of(self._record, "components")
        return covariance.components(own, k, level)

    def plot_components(
        self, k: int | None = None, ax: "Axes | None" = None, *, level: str | None = None
    ) -> "Axes":
        """Draw how a curve departs from the mean at a score of one sd on each of `components`."""
        own = subject_level.of(self._record, "plot_components")
        return covariance.plot_components(own, k, ax, level)

    def variance_shares(self, t: Any = None, calibrate: bool = True) -> xr.Dataset:
        """The ``variance`` and ``share`` of each random effect and the noise, over ``level``."""
        own = subject_level.of(self._record, "variance_shares")
        return covariance.variance_shares(own, t, calibrate)

    def plot_variance_shares(
        self, t: Any = None, ax: "Axes | None" = None, *, relative: bool = True
    ) -> "Axes":
        """Draw `variance_shares` stacked; if not ``relative``, in units of y²."""
        own = subject_level.of(self._record, "plot_variance_shares")
        return covariance.plot_variance_shares(own, t, relative, ax)

    def residuals(self) -> pd.DataFrame:
        """What the fit leaves of each reading.

        For long data the table has the caller's rows, in their order and with their index; rows
        that were dropped are missing. For a matrix it has a row for each cell that was used.

        Returns:
            The ``curve`` and ``t`` (wrapped, if periodic); the ``observed`` value; the fitted
            ``mean`` and ``trajectory``; the ``residual`` from the trajectory; and that residual
            ``standardised``, which is standard normal where the model holds.
        """
        return subject_level.residuals(self._record)

    def outliers(self) -> pd.DataFrame:
        """How unusual each curve is under the model, the most unusual first.

        Returns:
            For each curve its number of ``readings``; its ``departure`` from the mean and the
            ``scatter`` of its readings about its own trajectory, each as a multiple of what is
            typical; a conservative ``p_value`` for the more extreme of the two; and whether it is
            ``outlying``, which means a p-value below 0.05 / n. Without a curve effect there is
            only the scatter, about the mean.
        """
        return checking.outliers(subject_level.gaussian(self._record, "outliers"))

    def noise_sd(self, t: Any = None) -> xr.DataArray:
        """The standard deviation of the noise in a reading of average weight, over ``t``.

        It is `sigma` everywhere unless the fit was made with ``noise="varying"``.
        """
        return checking.noise_sd(self._record, t)

    def plot_diagnostics(self) -> "Figure":
        """Draw four checks: outlying curves, the spread, the noise's size and its shape.

        Lines and bins summarise all readings. Of large data only a sample is drawn beneath them.
        """
        return checking.plot_diagnostics(subject_level.gaussian(self._record, "plot_diagnostics"))

    def priors(self, priors: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The priors that `sample` uses, with each hyperparameter's fitted value, in your units."""
        return sampling.priors(self._record, priors)

    def model(self, priors: Mapping[str, Any] | None = None) -> Any:
        """The `pm.Model` that `sample` draws from, with a variable for each of `priors`.

        The mean and the curve effects are integrated out, so the data are a `pm.Potential`.
        """
        return sampling.model(self._record, priors)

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
        log_likelihood: bool | Literal["reading"] = True,
        cores: int | None = None,
        target_accept: float | None = None,
        nuts_sampler: Literal["pymc", "nutpie"] = "pymc",
    ) -> Any:
        """The full posterior: NUTS over the hyperparameters, and an exact mean for each draw.

        A lam that was given, or chosen by "cv" or "gcv", stays fixed. Divergences, a high R-hat
        and a low effective sample size each raise a warning.

        Args:
            draws: in each chain. By default 500, and more up to 2,000 until R-hat is at most
                1.01 and the effective sample size at least 400.
            tune: draws in each chain that only adapt the sampler.
            chains: how many.
            seed: makes the draws repeat.
            t: where to give the mean.
            priors: replacements for any of `priors`, by name: a distribution such as
                ``pm.HalfNormal.dist(2)``, or a number to fix it. "lam" may stand in for "tau".
            predictive: also draw new curves at the observed times, as ``posterior_predictive``.
            log_likelihood: whether to keep each curve's density given all the others, with
                which `az.loo` and `az.compare` leave out one curve at a time. "reading" leaves
                out single readings, in ``posterior_predictive`` too, as `az.loo_pit` needs.
            cores: processes for the chains. By default all that there are where processes are
                forked, and otherwise one.
            target_accept: by default 0.8, and 0.98 once that has given a divergence.
            nuts_sampler: "nutpie" uses that package, which must be installed.

        Returns:
            ArviZ's result type. Its posterior has ``mu`` over ``t`` (and ``group``), ``lam``,
            ``sigma``, the variance components and the covariates' coefficients.
        """
        return sampling.sample(
            self._record,
            draws,
            tune,
            chains,
            seed,
            t,
            priors,
            predictive,
            log_likelihood,
            cores,
            target_accept,
            nuts_sampler,
        )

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
        return sampling.sample_prior(self._record, draws, seed, t, priors)

    def given(self, idata: Any) -> "Fit":
        """This fit with its curves, bands and predictions taken from the draws of `sample`.

        It answers at any ``t``, by drawing the mean anew for each draw of the hyperparameters.
        Its bands are those of the draws, so ``calibrate`` changes nothing. The numbers `lam`,
        `sigma` and `edf` stay those of the exact fit.
        """
        return Fit._of(sampling.given(self._record, idata))

    def plan(
        self,
        n: ArrayLike,
        m: ArrayLike,
        design: Designs = "independent",
        prob: float = 0.95,
        *,
        trials: ArrayLike | None = None,
    ) -> xr.Dataset:
        """The error and the band to expect of future studies, from this fit's variances.

        A study has n curves in each group and m readings of average weight on each, and is to be
        analysed with ``lam="ml"``. Its design is "independent" (each curve at its own uniform
        times), "common" (all at the paper's times, 2j / (2m + 1) of the domain) or "even" (all at
        even steps, from end to end).

        Args:
            n: the number of curves in each group, or a list.
            m: the number of readings on each curve, or a list.
            design: "independent", "common" or "even", or a list.
            prob: the level of the pointwise band.
            trials: with `cluster`, where n counts the clusters: the curves that each has in a
                group, or a list. By default as many as in the pilot.

        Returns:
            ``ise``, the expected squared error of the mean, and ``half_width``, in the units of
            y. Both are averages over the domain and the groups, with a dimension for each list.
            They are infinite for a study that is too small to be fitted.
        """
        return planning.plan(self._record, n, m, design, prob, trials)

    def plot_plan(
        self,
        n: ArrayLike | None = None,
        m: ArrayLike | None = None,
        design: Designs = ("independent", "common"),
        prob: float = 0.95,
        show: Literal["half_width", "ise"] = "half_width",
        ax: "Axes | None" = None,
        *,
        trials: ArrayLike | None = None,
    ) -> "Axes":
        """Draw `plan` against m, and mark where twice the readings gain less than a tenth.

        Args:
            n: by default as many curves in a group as the pilot has, and 4 and 16 times that.
            m: by default from 1 to 256, or to about 1,000 on a surface.
            design: one design or several.
            prob: the level of the pointwise band.
            show: which of the plan's two variables to draw.
            ax: the axes to draw on; by default those of a new figure.
            trials: with `cluster` the plot is against these, at one m, by default the pilot's.
        """
        return planning.plot_plan(self._record, n, m, design, prob, show, ax, trials)

    def cheapest(
        self,
        half_width: float,
        *,
        curve_cost: float,
        reading_cost: float,
        m: ArrayLike | None = None,
        design: Designs = "independent",
        prob: float = 0.95,
        cluster_cost: float = 0.0,
        trials: ArrayLike | None = None,
    ) -> xr.Dataset:
        """The cheapest study whose band is expected to be as narrow as ``half_width``.

        A design whose band is narrow only because it misses part of the mean does not count.

        Args:
            half_width: the target, averaged over the domain, in the units of y.
            curve_cost: the cost of a curve before any reading, such as recruiting a subject.
            reading_cost: the cost of each reading.
            m: the numbers of readings to choose from. By default every one up to 15, then steps
                of about 9% up to 256; on a surface, whole lattices of up to about 1,000 points.
            design: the design, or a list to choose from.
            prob: the level of the pointwise band.
            cluster_cost: with `cluster`, the cost of one before any curve.
            trials: the curves in a cluster to choose from, by default 1 to 100. m is then by
                default the pilot's.

        Returns:
            That study's `plan`, whose coordinates are its ``n`` (in each group), ``m`` and
            ``design``, with the ``cost`` of all groups together.

        Raises:
            ValueError: if no study of up to a million curves reaches the target.
        """
        costs = dict(curve_cost=curve_cost, reading_cost=reading_cost, cluster_cost=cluster_cost)
        return planning.cheapest(self._record, half_width, costs, m, design, prob, trials)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its readings, to one netCDF file that `bayesmean.load` reads.

        A file at ``path`` is replaced, and stays whole if saving fails.
        """
        saving.save(self._record, path)
