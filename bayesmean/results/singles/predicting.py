"""The methods of a fit for single curves: their trajectories, and how they vary."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.data import ModelFrame
from bayesmean.inference.singles import principal
from bayesmean.inference.singles.state import State
from bayesmean.inference.singles.trajectories import Pointwise, Trajectories, conditions
from bayesmean.inference.singles.variation import Variation
from bayesmean.results.estimand import MOST_JOINT
from bayesmean.results.grid import Grid, check_prob
from bayesmean.results.singles.checking import Checking
from bayesmean.results.singles.subjects import chosen, newcomers
from bayesmean.results.tables import square

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Curves times points in one prediction, whose four arrays then take 1 GB.
MOST_PREDICTED = 30_000_000
_MOST_DRAWN = 3  # curves in a plot, unless they are named
_MEANS_AT_ONCE = 200
#: Readings in a fit up to which the error in theta is worth a pass for each of its entries.
_FEW = 5_000


class Predicting(Checking):
    """A fit that answers for single curves."""

    def predict(
        self,
        t: Any = None,
        new: Any = None,
        target: Literal["curve", "reading"] = "curve",
        prob: float = 0.95,
        curves: Any = None,
        calibrate: bool = True,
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
                ``{}`` is one such subject in each group, with average covariates.
            target: "curve" for the trajectory itself, or "reading" for a further reading of
                average weight, which adds the noise. For the mean, use `band`.
            prob: how often the interval should hold its target.
            curves: the label of one fitted curve, or a list of them; by default all.
            calibrate: False gives the plain Gaussian posterior at the fitted hyperparameters,
                which has the same centre. It covers less than it says for few or sparse curves,
                and wherever the curves vary more than the model can express.

        Returns:
            ``estimate``, ``sd``, ``lower`` and ``upper`` over ``curve`` and ``t``.
        """
        frame = self._subjects(new, curves)
        return self._predict(frame, t, new is not None, target, prob, calibrate)

    def plot_curves(
        self,
        t: Any = None,
        new: Any = None,
        target: Literal["curve", "reading"] = "curve",
        prob: float = 0.95,
        curves: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw what `predict` gives, with the readings. By default, for the first three curves."""
        from bayesmean.plots.curves import draw_curves

        axis = self._estimand.axis("plot_curves")
        if new is None and curves is None:
            curves = self._whole("plot_curves without new=").labels[:_MOST_DRAWN]
        frame = self._subjects(new, curves)
        read = frame.curves()
        owners, times = np.repeat(read.ids, read.sizes), axis.unscale(read.design.t[:, 0])
        predicted = self._predict(frame, t, new is not None, target, prob, calibrate=True)
        return draw_curves(predicted, owners, times, self._estimand.link.inverse(read.y), ax)

    def covariance(self, t: Any = None, calibrate: bool = True) -> xr.DataArray:
        """The covariance of a curve's departures from the mean, without noise, in units of y².

        It lies over ``t`` and ``t_other``; on a surface each dimension has such a twin.

        Args:
            t: where to evaluate it.
            calibrate: True follows the curves as far as their readings tell, and so is the sample
                covariance of dense ones. False gives the curve effect's own covariance.
        """
        self._need_effect("covariance")
        grid = self._estimand.grid(t)
        if len(grid.t) > MOST_JOINT:
            raise ValueError(
                f"covariance takes at most {MOST_JOINT:,} points, and t has {len(grid.t):,}. "
                "Pass fewer."
            )
        with task("Computing the covariance"):
            matrix = self._covariance(grid.t, calibrate)
        first = grid.label({"covariance": matrix.diagonal()}, {})["covariance"]
        return square(matrix, first, f"covariance of {self._estimand.name}")

    def plot_covariance(self, t: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw `covariance` as a heat map."""
        from bayesmean.plots.curves import draw_covariance

        self._estimand.axis("plot_covariance")
        return draw_covariance(self.covariance(t), ax)

    def components(self, k: int | None = None) -> xr.Dataset:
        """The principal components of `covariance`, and each curve's scores on them.

        A curve's departure from the mean is the sum of ``score * function``. Each function has a
        mean square of one over the domain, so scores are in units of y, whatever those of ``t``.

        Args:
            k: how many; by default as many as hold 95% of the variance.

        Returns:
            ``function`` over ``component`` and ``t``; each one's ``variance`` and its ``share``
            of the total; ``score`` and ``score_sd`` over ``curve`` and ``component``.
        """
        self._need_smoothing("components")
        frame = self._whole("components")
        with task("Finding the components"):
            found, t, weights = self._components(k)
            asked = Trajectories(self._solution, self._states(), frame)
            score, variance, _ = asked.scores(t, weights, self._solution.longest)
        dims, sd = ("curve", "component"), np.sqrt(variance.clip(0))
        found = found.assign_coords(curve=("curve", frame.labels))
        return found.assign(score=(dims, score * self._scale), score_sd=(dims, sd * self._scale))

    def plot_components(self, k: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw how a curve departs from the mean at a score of one sd on each of `components`."""
        from bayesmean.plots.curves import draw_components

        self._estimand.axis("plot_components")
        with task("Finding the components"):
            return draw_components(self._components(k)[0], ax)

    def _subjects(self, new: Any, curves: Any) -> ModelFrame:
        if new is None:
            return chosen(self._whole("predict without new="), curves)
        if curves is not None:
            raise ValueError("curves chooses among the fitted curves. With new, leave it out.")
        frame = newcomers(self._estimand.schema, new)
        return frame if self._noise is None else self._noise.weigh(frame)

    def _predict(
        self, frame: ModelFrame, t: Any, new: bool, target: str, prob: float, calibrate: bool
    ) -> xr.Dataset:
        if target not in ("curve", "reading"):
            raise ValueError(
                f'target must be "curve" or "reading", not {target!r}. For the mean, use band.'
            )
        if target == "curve":
            self._need_effect('predict with target="curve"', ', or pass target="reading"')
        self._need_smoothing("predict")
        check_prob(prob)
        grid = self._estimand.grid(t)
        if not len(grid.t):
            raise ValueError("t is empty. Give at least one time, or None for a grid.")
        if frame.n * len(grid.t) > MOST_PREDICTED:
            raise ValueError(
                f"{frame.n:,} curves at {len(grid.t):,} points are more than the limit of "
                f"{MOST_PREDICTED:,} values. Pass fewer points as t, or fewer subjects as "
                f"{'new' if new else 'curves'}."
            )
        with task("Predicting"):
            distribution = self._distribution(frame, grid.t, new, target == "reading", calibrate)
        name, link = frame.schema.y_name, self._estimand.link
        band = grid.band(distribution, {"curve": frame.labels}, prob, False, name, link)
        band["curve"].attrs["long_name"] = frame.schema.curve_name or "curve"
        return band.assign_attrs(target=target)

    def _distribution(
        self, frame: ModelFrame, t: Floats, new: bool, noisy: bool, calibrate: bool
    ) -> Pointwise:
        """Draws hold the error in theta already. A fit allows for it here, if it is calibrated."""
        solution = self._solution
        variation = self._variation_if(calibrate)
        curves_less_terms = max(solution.descriptives.n - solution.model.mean.terms, 1)
        freedom = np.array(curves_less_terms if variation else np.inf)
        if self.curve_effect is None:
            estimate, variance = self._means_of(frame, t, calibrate)
            seen = variation.noise.variance(t, frame.schema.periodic) if variation else 1.0
            return Pointwise(estimate, (variance + seen * self._noise_variance(t)).ravel(), freedom)

        states = self._states()
        if (
            variation
            and solution.theta_covariance is not None
            and solution.descriptives.size <= _FEW
        ):
            states = [State.with_errors(solution, solution.theta_covariance)]
        asked, noise = (
            Trajectories(solution, states, frame, variation),
            noisy * self._noise_shape(t),
        )
        found = asked.new(t, noise) if new else asked.observed(t, noise, self._solution.longest)
        if states[0].nudged:
            freedom = 1 / found[2].clip(1 / freedom)
        estimate = solution.standard.centre + self._scale * found[0]
        return Pointwise(estimate, self._scale**2 * found[1].ravel(), freedom)

    def _means_of(self, frame: ModelFrame, t: Floats, calibrate: bool) -> tuple[Floats, Floats]:
        """Without a curve effect a subject's own readings add nothing to the mean's band."""
        loadings = conditions(frame, self._solution.model.mean)
        distinct, kind = np.unique(loadings, axis=0, return_inverse=True)
        distributions = [
            replace(self._estimand, loadings=some).distribution(t, 0, False, calibrate)
            for some in np.array_split(distinct, 1 + len(distinct) // _MEANS_AT_ONCE)
        ]
        estimate, sd = np.hstack(
            [[distribution.estimate, distribution.sd] for distribution in distributions]
        )
        return estimate[kind.ravel()], sd[kind.ravel()] ** 2

    def _components(self, k: int | None) -> tuple[xr.Dataset, Floats, Floats]:
        """The components, their (q, d) grid, and the (q, k) weights that give scores from it."""
        self._need_effect("components")
        grid = Grid.of(self._estimand.schema.axes, None)
        weights = principal.averaging_weights(list(grid.sizes.values()))
        matrix = self._covariance(grid.t, calibrate=True)
        variances, functions = principal.components(matrix, weights)
        shares = variances / variances.sum()
        if k is None:
            k = int(np.searchsorted(np.cumsum(shares), 0.95)) + 1
        if not isinstance(k, Integral) or not 1 <= k <= len(variances):
            raise ValueError(
                f"k must be a whole number from 1 to {len(variances)}, the number of components "
                f"that the curve effect {self.curve_effect} has here, not {k!r}."
            )
        numbers = {"component": pd.RangeIndex(1, k + 1)}
        found = grid.label({"function": functions.T[:k]}, numbers, long_name=self._estimand.name)
        found = found.assign(variance=("component", variances[:k]), share=("component", shares[:k]))
        return found, grid.t, weights[:, None] * functions[:, :k]

    def _covariance(self, t: Floats, calibrate: bool) -> Floats:
        states, variation = self._states(), self._variation_if(calibrate)
        excess = variation.covariance(states[0], t) if variation else 0.0
        return (principal.covariance(states, t) + excess) * self._scale**2

    def _variation_if(self, calibrate: bool) -> Variation | None:
        """Answers from draws are the posterior's own, so only an exact fit is corrected."""
        return self._variation if calibrate and self._estimand.estimator is self._solution else None

    @cached_property
    def _variation(self) -> Variation:
        if self._variation_on_dask:
            return self._variation_on_dask
        problem = self._problem(purpose="An answer for single curves")
        return Variation.of(self._solution, problem.batches)

    def _states(self) -> list[State]:
        return State.all_of(self._solution, self._mixture)

    def _need_effect(self, purpose: str, otherwise: str = "") -> None:
        if self.curve_effect is None:
            raise ValueError(
                f"{purpose} needs a curve effect, and this fit has none. Fit several curves of "
                f'several readings with curve_effect="auto"{otherwise}.'
            )
