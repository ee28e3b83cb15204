"""What an answer is about: some functions made of the mean's terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._runtime import task, tick
from bayesmean._types import Floats
from bayesmean.data import Axis, Schema
from bayesmean.estimation.solution import Solution
from bayesmean.model.links import LINKS
from bayesmean.model.mean import Query
from bayesmean.results.grid import Grid, unit_range
from bayesmean.results.links import IDENTITY, LOG, Link, relinked
from bayesmean.results.operations import Baseline, Comparison, differenced, stencil
from bayesmean.results.resolution import Resolution
from bayesmean.uncertainty.distributions import Distribution, Draws, Estimator
from bayesmean.uncertainty.maximum import Maximum, Standardiser

#: Values whose covariance is formed at once, as a square matrix.
MOST_JOINT = 6_000
_FEWEST = 48  # points in a part of a longer grid
_CHEAP = 1024  # such values whose covariance costs little; four times as many on a surface


@dataclass(frozen=True, eq=False)
class Estimand:
    """L functions of time, with all that is needed to give them in the user's units.

    They are sums of the mean's terms, held equal at a ``baseline`` if there is one, and then put
    through each of ``comparisons``.

    Attributes:
        estimator: who answers: the solution itself, or draws from PyMC.
        loadings: (L, J) the weight of each term of the mean in each sum.
        groups: the label of each function; None if there is only one and it needs none.
        name: the readings as they were modelled, such as "log y".
        label: what the functions are, for axis labels.
        link: the scale of the sums.
        kind: the functions' name in a legend, if they are comparisons.
        null_at: (d,) a point at which they are null by construction.
        family: (L, k) each function as a sum of the first k, if errors are controlled over all.
    """

    schema: Schema
    solution: Solution
    estimator: Estimator
    loadings: Floats
    groups: pd.Index | None
    name: str
    label: str
    resolution: Resolution
    link: Link = IDENTITY
    baseline: Baseline | None = None
    comparisons: tuple[Comparison, ...] = ()
    kind: str | None = None
    null_at: Floats | None = None
    family: Floats | None = None

    @staticmethod
    def means(schema: Schema, solution: Solution) -> "Estimand":
        """The mean of each group, with the covariates at their averages."""
        mean, y = solution.model.mean, schema.y_name
        link = LINKS[solution.model.family.link]
        name, label = (
            y if link == IDENTITY else f"{link.name} mean of {y}",
            _label(schema, solution),
        )
        if schema.transform == "log":
            name, label, link = f"log {y}", f"geometric mean of {y}", LOG
        loadings, times = np.eye(mean.groups, mean.terms), Resolution(solution)
        return Estimand(
            schema, solution, solution, loadings, schema.levels, name, label, times, link
        )

    def __len__(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    @property
    def leading(self) -> dict[str, pd.Index]:
        """The dimensions that come before the points."""
        dim = "group" if self.family is None else "contrast"
        return {} if self.groups is None else {dim: self.groups}

    @property
    def tested(self) -> bool:
        """Whether zero on the scale of `distribution` means "no effect"."""
        return bool(self.comparisons)

    @property
    def linear(self) -> bool:
        """Whether every comparison is on the scale of what it compares."""
        scales = [self.link, *(each.link.of_differences for each in self.comparisons)]
        return all(each.link == old for each, old in zip(self.comparisons, scales, strict=False))

    def scale(self, deriv: int = 0) -> Link:
        """The scale of `distribution`, on which bands are symmetric."""
        if deriv:
            return IDENTITY
        return self.comparisons[-1].link.of_differences if self.comparisons else self.link

    def direct(self, deriv: int) -> bool:
        """Whether the estimator gives each value by itself, with no need of any covariance."""
        combined = any(c.weights is not None or c.since is not None for c in self.comparisons)
        plain = self.linear and not combined and self.baseline is None
        return plain and (not deriv or self.link == IDENTITY)

    @property
    def at_once(self) -> int:
        """How many points' covariance to ask for, where it can be had part by part."""
        sums = len(self.loadings) + (len(self.baseline.differences) if self.baseline else 0)
        if len(self.schema.axes) > 1:
            return max(4 * _CHEAP // max(sums, 2), _FEWEST)
        # A long signal is passed over whole for each part, so a detailed curve has larger ones.
        wanted = max(_CHEAP // 4, min(self.resolution.count, _CHEAP * 7 // 8))
        return max(min(wanted, _CHEAP // sums), _FEWEST)

    def in_parts(self, t: Floats, deriv: int, calibrate: bool) -> Iterator[Distribution]:
        """The joint distribution at a few of the points after another."""
        for first in range(0, max(len(t), 1), self.at_once):
            yield self.distribution(t[first : first + self.at_once], deriv, True, calibrate)

    def whole(self, t: Floats) -> bool:
        """Whether to ask for all these points at once: if few, or if each call draws anew."""
        return len(t) <= self.at_once or isinstance(self.distribution(t[:1], 0, True, True), Draws)

    def largest(
        self, t: Floats, deriv: int, calibrate: bool, sums: Standardiser, df: int = 1
    ) -> Maximum:
        """The largest error of some sums of the functions, over any number of points."""

        def covariance(some: Floats) -> Floats:
            return self.distribution(some, deriv, True, calibrate).covariance

        return Maximum.over(t, covariance, sums, self.at_once, df)

    def take(self, rows: slice) -> "Estimand":
        """Some of the functions, with only the sums that they need."""
        loadings, comparisons = self.loadings[rows], list(self.comparisons)
        for k, comparison in enumerate(comparisons):
            if comparison.weights is not None:
                used = comparison.weights[rows].any(axis=0)
                comparisons[k] = replace(comparison, weights=comparison.weights[rows][:, used])
                loadings = self.loadings[used]
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, loadings=loadings, comparisons=tuple(comparisons), groups=groups, family=None
        )

    def each(self) -> Iterator["Estimand"]:
        """Each function by itself."""
        for k in range(len(self)):
            tick()
            yield self.take(slice(k, k + 1))

    def grid(self, t: Any, between: Any = None) -> Grid:
        """The user's points or, for None, the default ones over the domain or a range."""
        axes = self.schema.axes
        if t is not None and between is not None:
            raise ValueError("Give t or between, not both: between stands for a grid over it.")
        if t is not None or (len(axes) > 1 and between is None):
            return Grid.of(axes, t)
        return Grid.regular(axes, self.resolution.times(*unit_range(self.axis("between"), between)))

    def axis(self, purpose: str) -> Axis:
        """The one axis of time, for something that has no meaning on a surface."""
        if len(self.schema.axes) > 1:
            names = [axis.name for axis in self.schema.axes]
            raise ValueError(f"{purpose} needs one dimension of time, but this fit has {names}.")
        return self.schema.axes[0]

    def title(self, deriv: int) -> str:
        """The name of the values, differentiated so many times."""
        if not deriv:
            return self.label
        axis = self.schema.axes[0]
        power = ("", "", "²", "³")[deriv]
        return f"d{power}({self.label}) / d({axis.unit or axis.name}){power}"

    def distribution(self, t: Floats, deriv: int, joint: bool, calibrate: bool) -> Distribution:
        """The functions at (q, d) points of the unit scale, in the user's units, on `scale`."""
        self._check(deriv)
        if not len(t):
            raise ValueError("t is empty. Give at least one time, or None for a grid.")
        if self.direct(deriv):
            return self._sums(Query(t, self.loadings, deriv), joint, calibrate)
        if not deriv:
            return self._compared(t, calibrate)
        # A query holds one derivative, and the chain rule needs several together.
        step = self.resolution.spacing(t[:, 0])
        around = relinked(
            self._compared(stencil(t, step, deriv), calibrate), self.scale(), IDENTITY
        )
        return differenced(around, step * self.schema.axes[0].length, deriv)

    def _compared(self, t: Floats, calibrate: bool) -> Distribution:
        """The functions themselves, from the sums at these points and those they refer to."""
        baseline, link = self.baseline, self.link
        points = [t, *(each.since for each in self.comparisons if each.since is not None)]
        if baseline is None:
            found = self._sums(Query(np.vstack(points), self.loadings), True, calibrate)
        else:
            loadings = np.vstack([self.loadings, baseline.differences])
            query = Query(np.vstack([*points, baseline.point]), loadings)
            found = baseline.imposed(self._sums(query, True, calibrate))
        column = len(t)
        for comparison in self.comparisons:
            found = comparison.applied(relinked(found, link, comparison.link), column)
            link, column = comparison.link.of_differences, column + (comparison.since is not None)
        free = np.ones(len(t), dtype=bool)
        if self.null_at is not None:  # there, rounding error over rounding error would be tested
            gaps = t - self.null_at
            free = np.abs(gaps - gaps.round() * self.schema.periodic).max(axis=1) > 1e-7
        return found.mapped(lambda values: values[..., : len(t)] * free)

    def _sums(self, query: Query, joint: bool, calibrate: bool) -> Distribution:
        if joint and len(query) > MOST_JOINT:
            raise ValueError(
                f"This needs the covariance of {len(query.loadings):,} x {len(query.t):,} values "
                f"(functions by points), and the limit is {MOST_JOINT:,} values. Pass fewer "
                "points as t."
            )
        with task("Computing bands"):
            distribution = self.estimator.distribution(query, joint, calibrate)
        standard = self.solution.standard
        level = query.loadings[:, : self.solution.model.mean.groups].sum(axis=1, keepdims=True)
        factor = standard.scale / self.schema.axes[0].length ** query.deriv
        return distribution.rescaled(level * standard.centre * (query.deriv == 0), factor)

    def _check(self, deriv: object) -> None:
        order = self.solution.model.mean.prior.order
        if not isinstance(deriv, Integral) or deriv < 0:
            raise ValueError(f"deriv must be a whole number, 0 or more, not {deriv!r}.")
        if deriv:
            self.axis("deriv")
        if int(deriv) >= order:
            advice = f"Fit with order={int(deriv) + 1}." if deriv < 4 else "The highest is 3."
            raise ValueError(
                f"deriv={deriv} needs a spline of higher order than {order}: only derivatives "
                f"below `order` have a finite band. {advice}"
            )


def _label(schema: Schema, solution: Solution) -> str:
    """Counts are averaged per trial, or per unit of exposure."""
    per_unit = solution.model.family.size_argument and schema.weight_name
    return f"{schema.y_name} / {schema.weight_name}" if per_unit else schema.y_name
