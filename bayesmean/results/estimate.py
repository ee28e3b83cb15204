"""A curve with its uncertainty: the questions that a mean, a contrast and a coefficient share."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.results import features
from bayesmean.results.estimand import Estimand
from bayesmean.results.plotting import Bands, plot_curves, plot_surfaces

_MOST_DRAWN = 100_000_000  # values in one call of `draws`, which then take 0.8 GB


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """An estimated function of time, or one for each group.

    Wherever a method takes ``t``, it is one time or several, in any order and in the type and
    units of the data. For a surface it is a (k, d) array or a table of points. None is an even
    grid over the domain. Derivatives are per unit of ``t``, or per day for dates and time spans.
    """

    _estimand: Estimand

    def mean(self, t: Any = None, deriv: int = 0) -> xr.DataArray:
        """The estimate, or its derivative, over ``t`` (and ``group``)."""
        estimand, grid = self._estimand, self._estimand.grid(t)
        estimate = estimand.distribution(grid.t, deriv, joint=False, calibrate=False).estimate
        labelled = grid.label({"estimate": estimate}, estimand.leading)["estimate"]
        return labelled.assign_attrs(long_name=estimand.title(deriv))

    def band(
        self,
        t: Any = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        deriv: int = 0,
        calibrate: bool = True,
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

        Returns:
            ``estimate``, ``sd``, ``lower`` and ``upper`` over ``t`` (and ``group``). The
            calibrated band has Student-t tails, and ``sd`` is their scale.
        """
        estimand, grid = self._estimand, self._estimand.grid(t)
        with task("Computing bands"):
            distribution = estimand.distribution(grid.t, deriv, simultaneous, calibrate)
            return grid.band(
                distribution, estimand.leading, prob, simultaneous, estimand.title(deriv)
            )

    def draws(
        self,
        t: Any = None,
        n: int = 1000,
        seed: int | np.random.Generator | None = None,
        deriv: int = 0,
        calibrate: bool = True,
    ) -> xr.DataArray:
        """``n`` whole curves from the distribution behind `band`, over ``draw`` and ``t``."""
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be a whole number of draws, 1 or more, not {n!r}.")
        estimand, grid = self._estimand, self._estimand.grid(t)
        if n * len(grid.t) * len(estimand.loadings) > _MOST_DRAWN:
            raise ValueError(
                f"n={n:,} draws at {len(grid.t):,} points, in each group, are more than the limit "
                f"of {_MOST_DRAWN:,} values. Lower n, or pass fewer points as t."
            )
        with task("Drawing curves"):
            distribution = estimand.distribution(grid.t, deriv, joint=True, calibrate=calibrate)
            values = distribution.draws(n, np.random.default_rng(seed))
        labelled = grid.label({"draws": values}, {"draw": pd.RangeIndex(n)} | estimand.leading)
        return labelled["draws"].assign_attrs(long_name=estimand.title(deriv))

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
        with task("Finding the peak"):
            return features.peak(self._estimand, deriv, between, trough, prob)

    def area(self, between: Any = None, prob: float = 0.95) -> xr.Dataset:
        """The integral ``between`` (start, end), with its interval. None is the domain's end."""
        return features.area(self._estimand, between, prob)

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
    ) -> Any:
        """Draw the estimate within its bands, with a colour for each group.

        A contrast also shows zero, and where its simultaneous band leaves that out. A surface is
        drawn as maps of the estimate and its sd, and takes only ``ax``, ``prob`` and ``label``.

        Args:
            ax: the matplotlib Axes to draw on; by default those of a new figure. For a surface,
                one or two for each group.
            t: the times at which to draw it.
            prob: the level of the bands.
            deriv: which derivative to draw.
            bands: "pointwise", "simultaneous", "both" or None.
            curves: whether to draw the data behind a fit's mean. Of large data a random part is
                drawn, far outliers are left off the scale, and the legend says so.
            mark: what `peak` or `area` returned, or a list of those, to show on the curve.
            color: a colour, or a list with one for each group.
            label: the estimate's name in the legend.

        Returns:
            The Axes; for a surface, an array of them with a row for each group.
        """
        estimand, tested = self._estimand, isinstance(self, Contrast)
        if (
            label is None
            and estimand.groups is not None
            and estimand.groups.inferred_type != "string"
        ):
            label = estimand.schema.group_name
        if len(estimand.schema.axes) > 1:
            given = {"t": t, "mark": mark, "color": color}
            unused = {name: value is not None for name, value in given.items()}
            unused |= {"deriv": deriv != 0, "bands": bands != "both"}
            return plot_surfaces(estimand, ax, prob, label, unused)
        if label is None and estimand.groups is None:
            label = "difference" if tested else "estimate" if self._data() is None else "mean"
        return plot_curves(
            estimand,
            ax,
            t=t,
            prob=prob,
            deriv=deriv,
            bands=bands,
            frame=self._data() if curves else None,
            mark=mark,
            color=color,
            label=label,
            tested=tested,
        )

    def _data(self) -> ModelFrame | RemoteFrame | None:
        """The curves of which this is the mean, if it is one."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._estimand.name}>"


class Contrast(Estimate):
    """The difference between two groups' means, or that which one unit of a covariate makes."""

    def stretches(self, t: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """The stretches of ``t`` on which the simultaneous band leaves out zero.

        Returns:
            A row for each, with its ``start``, its ``end`` and the difference's ``sign``.
        """
        with task("Computing bands"):
            return features.stretches(self._estimand, t, prob)

    def p_value(self, t: Any = None) -> float:
        """The global test of no difference anywhere in ``t``, by the largest standardised one.

        It is below 0.05 just when the simultaneous 95% band leaves out zero somewhere.
        """
        points = self._estimand.grid(t).t
        with task("Computing bands"):
            return float(
                self._estimand.distribution(points, 0, joint=True, calibrate=True).p_value()[0]
            )
