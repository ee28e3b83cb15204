"""The methods of a fit for checking it: residuals, outlying curves and the noise."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.data import Axis, Curves
from bayesmean.inference.singles.residuals import Residuals, residuals, tail
from bayesmean.inference.singles.state import Mixture
from bayesmean.results.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARM = 0.05  # the chance that a model which holds has any curve marked as outlying


class Checking(Fitted):
    """A fit that can be held against its readings."""

    def residuals(self) -> pd.DataFrame:
        """What the fit leaves of each reading.

        For long data the table has the caller's rows, in their order and with their index; rows
        that were dropped are missing. For a matrix it has a row for each cell that was used.

        Returns:
            The ``curve`` and ``t`` (wrapped, if periodic); the ``observed`` value; the fitted
            ``mean`` and ``trajectory``; the ``residual`` from the trajectory; and that residual
            ``standardised``, which is standard normal where the model holds.
        """
        frame = self._whole("residuals")
        table = self._residual_table(frame.curves(), self._residuals("residuals"))
        if frame.source_rows is None:
            return table
        table = table.set_axis(frame.source_rows).reindex(range(frame.size + frame.dropped))
        return table if frame.row_labels is None else table.set_axis(frame.row_labels)

    def outliers(self) -> pd.DataFrame:
        """How unusual each curve is under the model, the most unusual first.

        Returns:
            For each curve its number of ``readings``; its ``departure`` from the mean and the
            ``scatter`` of its readings about its own trajectory, each as a multiple of what is
            typical; a conservative ``p_value`` for the more extreme of the two; and whether it is
            ``outlying``, which means a p-value below 0.05 / n. Without a curve effect there is
            only the scatter, about the mean.
        """
        return self._outlier_table(self._whole("outliers").curves(), self._residuals("outliers"))

    def noise_sd(self, t: Any = None) -> xr.DataArray:
        """The standard deviation of the noise in a reading of average weight, over ``t``.

        It is `sigma` everywhere unless the fit was made with ``noise="varying"``.
        """
        grid = self._estimand.grid(t)
        labelled = grid.label({"noise_sd": np.sqrt(self._noise_variance(grid.t))}, {})["noise_sd"]
        return labelled.assign_attrs(long_name=f"noise sd of {self._estimand.name}")

    def plot_diagnostics(self) -> "Figure":
        """Draw four checks: outlying curves, the spread, the noise's size and its shape.

        Lines and bins summarise all readings. Of large data only a sample is drawn beneath them.
        """
        from bayesmean.plots.diagnostics import draw_diagnostics

        axis, solution = self._estimand.axis("plot_diagnostics"), self._solution
        frame = self._whole("plot_diagnostics")
        curves, found = frame.curves(), self._residuals("plot_diagnostics")
        t = curves.design.t
        variance = found.noise + solution.model.effect_covariance(solution.variances, t, t)
        table = self._residual_table(curves, found).assign(
            curve=np.repeat(curves.ids, curves.sizes),
            sd=np.sqrt(variance) * self._scale,
            predicted=curves.y - found.residual / found.share * self._scale,
        )
        outliers = self._outlier_table(curves, found)
        labels = outliers.index[outliers["outlying"]]
        outlying = dict(zip(frame.labels.get_indexer(labels), labels, strict=True))
        return draw_diagnostics(table, outlying, axis.name, self._estimand.name)

    @property
    def _scale(self) -> float:
        return self._solution.standard.scale

    @property
    def _mixture(self) -> Mixture:
        source = self._estimand.estimator
        assert isinstance(source, Mixture)
        return source

    def _noise_variance(self, t: Floats) -> Floats:
        """(q,) at (q, d) points, in units of y², averaged over the states."""
        model, states = self._solution.model, self._mixture.states()
        level = np.mean([model.variances(theta).sigma2 for theta, _ in states]) * self._scale**2
        return np.asarray(level * self._noise_shape(t))

    def _noise_shape(self, t: Floats) -> Floats:
        periodic = self._estimand.schema.periodic
        return np.ones(len(t)) if self._noise is None else self._noise.variance(t, periodic)

    def _residuals(self, purpose: str) -> Residuals:
        self._need_smoothing(purpose)
        with task("Computing residuals"):
            return residuals(self._solution, self._whole(purpose), self._solution.longest)

    def _residual_table(self, curves: Curves, found: Residuals) -> pd.DataFrame:
        axes, residual = self._estimand.schema.axes, found.residual * self._scale
        names = ["t"] if len(axes) == 1 else [axis.name for axis in axes]
        return pd.DataFrame(
            {
                "curve": self._whole("residuals").labels[np.repeat(curves.ids, curves.sizes)],
                **dict(zip(names, map(_times, axes, curves.design.t.T), strict=True)),
                "observed": curves.y,
                "mean": self._solution.standard.centre + found.mean * self._scale,
                "trajectory": curves.y - residual,
                "residual": residual,
                "standardised": found.standardised,
            }
        )

    def _outlier_table(self, curves: Curves, found: Residuals) -> pd.DataFrame:
        squares, expected = found.split(curves, self._solution.standard.values(curves.y))
        parts = slice(1 if self.curve_effect is None else 0, None)
        squares, expected, names = squares[parts], expected[parts], ["departure", "scatter"][parts]
        ratios, p_value = np.sqrt(squares / expected), tail(squares, expected)
        columns = {
            "readings": curves.sizes,
            **dict(zip(names, ratios, strict=True)),
            "p_value": p_value,
            "outlying": p_value < _FALSE_ALARM / len(p_value),
        }
        table = pd.DataFrame(columns, index=self._whole("outliers").labels)
        return table.iloc[np.lexsort([-ratios.max(axis=0), p_value])]

    def _need_smoothing(self, purpose: str) -> None:
        if self._solution.interpolant is not None:
            raise ValueError(
                f"{purpose} has no meaning at lam=0, where the mean passes through the noise. "
                'Fit with lam="ml".'
            )


def _times(axis: Axis, u: Floats) -> pd.Index:
    """The readings' times, rid of the rounding error of their round trip to the unit scale."""
    times = axis.unscale(u)
    return times if axis.unit else pd.Index(np.round(times, 12 - int(np.log10(axis.length))))
