"""A curve with its uncertainty: the questions that a mean, a contrast and a coefficient share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.results import bands, comparing, features
from bayesmean.results.anova import anova
from bayesmean.results.estimand import Estimand
from bayesmean.results.links import Scale
from bayesmean.results.plotting import Bands, plot_estimate


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """An estimated function of time, or one for each group.

    Wherever a method takes ``t``, it is one time or several, in any order and in the type and
    units of the data. For a surface it is a (k, d) array or a table of points. None is an even
    grid over the domain, or over ``between=(start, end)``, with more times wherever it would step
    over detail in the data. Derivatives are per unit of ``t``, or per day for dates and time spans.
    """

    _estimand: Estimand

    def mean(self, t: Any = None, deriv: int = 0, *, between: Any = None) -> xr.DataArray:
        """The estimate, or its derivative, over ``t`` (and ``group``)."""
        return bands.mean(self._estimand, self._estimand.grid(t, between), deriv)

    def band(
        self,
        t: Any = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        deriv: int = 0,
        calibrate: bool = True,
        *,
        between: Any = None,
    ) -> xr.Dataset:
        """The estimate with a band around it.

        Args:
            t: where to evaluate it.
            prob: how often the band should hold the truth.
            simultaneous: whether it should hold it at all of ``t`` at once, in each group,
                and not just at each time by itself.
            deriv: which derivative, below the spline's order.
            calibrate: False gives the plain Gaussian posterior at the fitted hyperparameters,
                which has the same centre and covers less than it says.
            between: (start, end) of a grid, in place of ``t``.

        Returns:
            ``estimate``, ``sd``, ``lower`` and ``upper`` over ``t`` (and ``group``). The
            calibrated band has Student-t tails, and ``sd`` is their scale. A contrast or a change
            also has a ``p_value`` for no effect, which is adjusted if the band is simultaneous.
        """
        grid = self._estimand.grid(t, between)
        return bands.band(self._estimand, grid, prob, simultaneous, deriv, calibrate)

    def vcov(
        self, t: Any = None, deriv: int = 0, calibrate: bool = True, *, between: Any = None
    ) -> xr.DataArray:
        """The covariance matrix behind `band`, whose ``sd`` is the root of its diagonal.

        It lies over ``t`` and ``t_other`` and, with groups, ``group`` and ``group_other``.
        """
        return bands.vcov(self._estimand, self._estimand.grid(t, between), deriv, calibrate)

    def draws(
        self,
        t: Any = None,
        n: int = 1000,
        seed: int | np.random.Generator | None = None,
        deriv: int = 0,
        calibrate: bool = True,
        *,
        between: Any = None,
    ) -> xr.DataArray:
        """``n`` whole curves from the distribution behind `band`, over ``draw`` and ``t``."""
        grid = self._estimand.grid(t, between)
        return bands.draws(self._estimand, grid, n, seed, deriv, calibrate)

    def peak(
        self, deriv: int = 0, between: Any = None, trough: bool = False, prob: float = 0.95
    ) -> xr.Dataset:
        """When and how high the curve, or a derivative of it, is at its highest.

        Args:
            deriv: 1 finds the fastest rise, such as the age of peak height velocity.
            between: (start, end) of the range to search. None is the domain's end.
            trough: find the lowest value instead.
            prob: the level of the intervals, which come from draws.

        Returns:
            ``time`` and ``height``, each with ``_lower`` and ``_upper`` (over ``group``).
        """
        return features.peak(self._estimand, deriv, between, trough, prob)

    def area(self, between: Any = None, prob: float = 0.95) -> xr.Dataset:
        """The integral ``between`` (start, end), with its interval. None is the domain's end.

        On a cycle, an end before the start goes round it. ``p_value`` is that of `average`.
        """
        return features.area(self._estimand, between, prob)

    def average(self, between: Any = None, prob: float = 0.95) -> xr.Dataset:
        """The average ``between`` (start, end), with its interval. A ratio's is geometric.

        ``p_value`` tests whether it is zero, or one for a ratio. Means that cannot be zero, such
        as geometric ones, have none.
        """
        return features.average(self._estimand, between, prob)

    def change(self, since: Any, scale: Scale | None = None) -> "Contrast":
        """The change from the time ``since``, as a function of time.

        Args:
            since: one time, such as a trial's baseline.
            scale: as in `contrast`. By default a difference, but a ratio changes by a ratio.
        """
        return Contrast(comparing.change(self._estimand, since, scale))

    def equal_at(self, t: Any) -> "Estimate":
        """The groups' means, given that they are equal at the time ``t``, as randomised arms are.

        This adjusts their contrasts for the chance difference at baseline, as analysis of
        covariance does.
        """
        return Estimate(comparing.equal_at(self._estimand, t))

    def contrast(self, a: Any, b: Any = None, scale: Scale | None = None) -> "Contrast":
        """The mean of group ``a`` against that of group ``b``, or any weighted sum of the groups.

        Args:
            a: a group, or a dict from groups to weights, as in ``{"x": 1, "y": -0.5, "z": -0.5}``.
            b: the group to compare it with.
            scale: "difference", "ratio" or "odds" (their ratio); for the last two, weights are
                powers. By default a difference, except with ``transform="log"``.
        """
        return Contrast(comparing.contrast(self._estimand, a, b, scale))

    def contrasts(self, control: Any = None, scale: Scale | None = None) -> "Contrasts":
        """All pairs of groups, or each against ``control``, with the error controlled over all."""
        return Contrasts(comparing.contrasts(self._estimand, control, scale))

    def test(self, t: Any = None, *, between: Any = None) -> pd.DataFrame:
        """Whether each group column, interaction and covariate matters anywhere in ``t``.

        Each group counts the same, whatever its size, and has its own spread. Covariates are
        tested by a fit itself, and not by what is derived from it. The curves are smoothed less
        than for a band, so a test can find a local effect that no band shows.

        Returns:
            For each ``term`` the largest of Welch's F over ``t`` and the average as ``statistic``,
            its ``df`` and ``df_denominator``, and a ``p_value`` that allows for that search.
        """
        return anova(self._estimand, self._estimand.grid(t, between).t, self._data() is not None)

    def plot(
        self,
        ax: Any = None,
        *,
        t: Any = None,
        prob: float = 0.95,
        deriv: int = 0,
        bands: Bands = "both",
        curves: bool = True,
        mark: xr.Dataset | list[xr.Dataset] | None = None,
        color: Any = None,
        label: str | None = None,
        between: Any = None,
        facet: bool | None = None,
    ) -> Any:
        """Draw the estimate within its bands, with a colour for each group.

        A contrast also shows zero, and where its simultaneous band leaves that out. A surface is
        drawn as maps of the estimate and its sd, and takes only ``ax``, ``prob`` and ``label``.

        Args:
            ax: the matplotlib Axes to draw on; by default those of a new figure. With facets,
                one for each group; for a surface, one or two for each group.
            t: the times at which to draw it.
            prob: the level of the bands.
            deriv: which derivative to draw.
            bands: "pointwise", "simultaneous", "both" or None.
            curves: whether to draw the data behind a fit's mean. Of large data a random part is
                drawn, far outliers are left off the scale, and the legend says so.
            mark: what `peak` or `area` returned, or a list of those, to show on the curve.
            color: a colour, or a list with one for each group.
            label: the estimate's name in the legend.
            between: (start, end) of the range to draw, in place of ``t``.
            facet: whether each group gets a panel of its own, with the others' means in grey. By
                default only several contrasts or changes do, and not on one given ``ax``.

        Returns:
            The Axes. With facets, an array of them; for a surface, with a row for each group.
        """
        return plot_estimate(
            self._estimand,
            ax,
            t=t,
            between=between,
            prob=prob,
            deriv=deriv,
            bands=bands,
            frame=self._data(),
            curves=curves,
            mark=mark,
            color=color,
            label=label,
            facet=facet,
        )

    def _data(self) -> ModelFrame | RemoteFrame | None:
        """The curves of which this is the mean, if it is one."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._estimand.label}>"


class Contrast(Estimate):
    """An effect as a function of time: between groups, since a time, or of a covariate.

    No effect is a value of zero, or of one for a ratio.
    """

    def stretches(self, t: Any = None, prob: float = 0.95, *, between: Any = None) -> pd.DataFrame:
        """The stretches of ``t`` on which the simultaneous band shows an effect.

        Returns:
            A row for each, with its ``start``, its ``end`` and the effect's ``sign``, after its
            ``group`` or ``contrast`` if there are several.
        """
        self._estimand.axis("stretches")
        return features.stretches(self.band(t, prob, simultaneous=True, between=between))

    def p_value(self, t: Any = None, *, between: Any = None) -> Any:
        """The global test of no effect anywhere in ``t``, by the largest standardised one.

        It is below 0.05 just when the simultaneous 95% band shows an effect somewhere.

        Returns:
            A number, or a Series over the groups or contrasts if there are several.
        """
        band = self.band(t, simultaneous=True, between=between)
        return features.p_value(band, list(self._estimand.leading))


class Contrasts(Contrast):
    """Several contrasts, over the dimension ``contrast``.

    Simultaneous bands, stretches, p-values, areas and averages hold for all of them at once.
    Pointwise bands and peaks are for each by itself.
    """

    def to_dataframe(self, between: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """Each contrast's `average` with its interval, and its `p_value` of no effect anywhere."""
        table = self.average(between, prob).to_dataframe()[["estimate", "lower", "upper"]]
        return table.add_prefix("average_").assign(p_value=self.p_value(between=between))
