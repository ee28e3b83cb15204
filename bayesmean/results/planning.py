"""The methods of a fit for a future study."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmean._runtime import task
from bayesmean._types import Ints
from bayesmean.inference.estimation import estimate
from bayesmean.model.effects import default_effect
from bayesmean.model.model import Model
from bayesmean.results.fitted import Fitted
from bayesmean.results.grid import check_prob
from bayesmean.study.budget import MOST_CURVES, Budget, usual_readings
from bayesmean.study.forecast import Pilot
from bayesmean.study.schedules import Schedule, check_schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Designs = Schedule | Sequence[Schedule]


class Planning(Fitted):
    """The fit as the pilot of a future study, which is to be analysed with ``lam="ml"``.

    The study has n curves in each group and m readings of average weight on each. Its design is
    "independent" (each curve at its own uniform times), "common" (all at the paper's times,
    2j / (2m + 1) of the domain) or "even" (all at even steps, from end to end).
    """

    def plan(
        self, n: ArrayLike, m: ArrayLike, design: Designs = "independent", prob: float = 0.95
    ) -> xr.Dataset:
        """The error and the band to expect of future studies, from this fit's variances.

        Args:
            n: the number of curves in each group, or a list.
            m: the number of readings on each curve, or a list.
            design: "independent", "common" or "even", or a list.
            prob: the level of the pointwise band.

        Returns:
            ``ise``, the expected squared error of the mean, and ``half_width``, in the units of
            y. Both are averages over the domain and the groups, with a dimension for each list.
            They are infinite for a study that is too small to be fitted.
        """
        curves, readings, designs = _counts("n", n, 2), self._future_m(m), _designs(design)
        prob, scale = check_prob(prob), self._solution.standard.scale
        values = np.full((2, len(designs), len(curves), len(readings)), np.inf)
        with task("Planning"):
            for d, j in np.ndindex(len(designs), len(readings)):
                if forecast := self._pilot.forecast(int(readings[j]), designs[d]):
                    values[:, d, :, j] = np.transpose([forecast.at(int(k), prob) for k in curves])
        dims = ("design", "n", "m")
        plan = xr.Dataset(
            {"ise": (dims, values[0] * scale**2), "half_width": (dims, values[1] * scale)},
            {"design": designs, "n": curves, "m": readings},
            {"long_name": self._estimand.name, "prob": prob},
        )
        given: dict[str, Any] = {"design": design, "n": n, "m": m}
        return plan.squeeze([dim for dim in dims if np.ndim(given[dim]) == 0])

    def plot_plan(
        self,
        n: ArrayLike | None = None,
        m: ArrayLike | None = None,
        design: Designs = ("independent", "common"),
        prob: float = 0.95,
        show: Literal["half_width", "ise"] = "half_width",
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw `plan` against m, and mark where twice the readings gain less than a tenth.

        Args:
            n: by default as many curves in a group as the pilot has, and 4 and 16 times that.
            m: by default from 1 to 256, or to about 1,000 on a surface.
            design: one design or several.
            prob: the level of the pointwise band.
            show: which of the plan's two variables to draw.
            ax: the axes to draw on; by default those of a new figure.
        """
        from bayesmean.plots.plan import plot_plan

        if show not in ("half_width", "ise"):
            raise ValueError(f'show must be "half_width" or "ise", not {show!r}.')
        if n is None:
            n = max(round(self._solution.descriptives.group_curves.mean()), 2) * np.array(
                [1, 4, 16]
            )
        plan = self.plan(np.atleast_1d(n), self._future_m(m), _designs(design), prob)
        return plot_plan(plan, show, ax)

    def cheapest(
        self,
        half_width: float,
        *,
        curve_cost: float,
        reading_cost: float,
        m: ArrayLike | None = None,
        design: Designs = "independent",
        prob: float = 0.95,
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

        Returns:
            That study's `plan`, whose coordinates are its ``n`` (in each group), ``m`` and
            ``design``, with the ``cost`` of all groups together.

        Raises:
            ValueError: if no study of up to a million curves reaches the target.
        """
        amounts = {"half_width": half_width, "curve_cost": curve_cost, "reading_cost": reading_cost}
        for name, amount in amounts.items():
            if not isinstance(amount, Real) or not 0 <= amount < np.inf:
                raise ValueError(f"{name} must be a finite number, 0 or more, not {amount!r}.")
        if not curve_cost + reading_cost:
            raise ValueError("curve_cost and reading_cost are both 0. Give one of them a price.")
        readings, designs, solution = self._future_m(m), _designs(design), self._solution
        target = half_width / solution.standard.scale
        budget = Budget(target, check_prob(prob), curve_cost, reading_cost)
        with task("Planning"):
            best = budget.cheapest(self._pilot, readings.tolist(), designs)
        if best is None:
            limit = self.plan(MOST_CURVES, readings.max(), designs, prob).min()
            raise ValueError(
                f"No study reaches half_width={half_width:g}. Even {MOST_CURVES:,} curves of "
                f"{readings.max()} readings give {float(limit['half_width']):.3g}, with a typical "
                f"error of {float(limit['ise']) ** 0.5:.3g}. Raise half_width, or allow more "
                "readings or another design."
            )
        plan = self.plan(best.n, best.m, best.design, prob)
        return plan.assign(cost=best.cost * solution.model.mean.groups)

    @cached_property
    def _pilot(self) -> Pilot:
        """This fit or, if its options kept it from estimating a variance, one that does."""
        solution = self._solution
        model, descriptives = solution.model, solution.descriptives
        if len(solution.basis) <= model.mean.prior.flat_size:
            raise ValueError(
                f"The pilot's {len(descriptives.points)} distinct times say nothing of how the "
                "mean bends between them. Plan from a pilot with more times, or lower order."
            )
        effect = model.effect
        if effect is None and descriptives.size > descriptives.n:
            effect = default_effect(model.mean.prior.dims)
        if effect is not model.effect or self._lam_choice != "ml":
            problem = self._problem(purpose="Planning from a fit with lam or curve_effect set")
            problem = replace(problem, standard=descriptives.standard(equalise=False))
            solution = estimate(problem, Model(model.mean, effect, model.size), "ml")
        return Pilot(solution, self._noise)

    def _future_m(self, m: ArrayLike | None) -> Ints:
        """The checked numbers of readings; for None, the usual ones."""
        solution = self._solution
        repeated = solution.descriptives.size > solution.descriptives.n
        if m is None:
            m = usual_readings(solution.model.mean.prior.dims) if repeated else 1
        readings = _counts("m", m, 1)
        if readings.max() > 1 and not repeated:
            raise ValueError(
                f"m={readings.max()} needs a pilot that tells the curves' variation from noise, "
                "which takes several curves with several readings. This one can plan only n "
                "independent readings: pass m=1."
            )
        return readings


def _counts(name: str, given: ArrayLike, least: int) -> Ints:
    counts = np.atleast_1d(given)
    numeric = counts.dtype.kind in "iuf" and counts.ndim == 1 and counts.size
    if not numeric or not ((counts >= least) & (counts < 2**53) & (counts == counts.round())).all():
        raise ValueError(
            f"{name} must be a whole number, {least} or more, or a list of them, not {given!r}."
        )
    return counts.astype(np.int64)


def _designs(given: Designs) -> list[Schedule]:
    several = np.ndim(given) == 1 and len(given)
    return [check_schedule(design) for design in (given if several else [given])]
