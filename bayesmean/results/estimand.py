"""What an answer is about: some functions made of the mean's terms."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.data import Axis, Schema
from bayesmean.inference.distributions import Distribution, Estimator
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.results.grid import Grid

#: Values in one simultaneous band or one draw. Their covariance is a square matrix.
MOST_JOINT = 6_000


@dataclass(frozen=True, eq=False)
class Estimand:
    """L functions of time, with all that is needed to give them in the user's units.

    Attributes:
        estimator: who answers: the solution itself, or draws from PyMC.
        loadings: (L, J) the weight of each term of the mean in each function.
        groups: the label of each function; None if there is only one and it needs none.
        name: what the values are, for axis labels.
    """

    schema: Schema
    solution: Solution
    estimator: Estimator
    loadings: Floats
    groups: pd.Index | None
    name: str

    @property
    def leading(self) -> dict[str, pd.Index]:
        """The dimensions that come before the points."""
        return {} if self.groups is None else {"group": self.groups}

    @property
    def detail(self) -> float:
        """The effective degrees of freedom of one spline."""
        return self.solution.edf / self.solution.model.mean.splines

    def grid(self, t: Any) -> Grid:
        return Grid.of(self.schema.axes, t, self.detail)

    def axis(self, purpose: str) -> Axis:
        """The one axis of time, for something that has no meaning on a surface."""
        if len(self.schema.axes) > 1:
            names = [axis.name for axis in self.schema.axes]
            raise ValueError(f"{purpose} needs one dimension of time, but this fit has {names}.")
        return self.schema.axes[0]

    def title(self, deriv: int) -> str:
        """The name of the values, differentiated so many times."""
        if not deriv:
            return self.name
        axis = self.schema.axes[0]
        power = ("", "", "²", "³")[deriv]
        return f"d{power}({self.name}) / d({axis.unit or axis.name}){power}"

    def distribution(self, t: Floats, deriv: int, joint: bool, calibrate: bool) -> Distribution:
        """The functions at (q, d) points of the unit scale, in the user's units."""
        self._check(deriv)
        query, standard = Query(t, self.loadings, deriv), self.solution.standard
        if not len(t):
            raise ValueError("t is empty. Give at least one time, or None for a grid.")
        if joint and len(query) > MOST_JOINT:
            raise ValueError(
                f"Draws and simultaneous bands take at most {MOST_JOINT:,} values, counting each "
                f"group, and this asks for {len(query):,}. Pass fewer points as t."
            )
        with task("Computing bands"):
            distribution = self.estimator.distribution(query, joint, calibrate)
        level = self.loadings[:, : self.solution.model.mean.groups].sum(axis=1, keepdims=True)
        factor = standard.scale / self.schema.axes[0].length ** deriv
        return distribution.rescaled(level * standard.centre * (deriv == 0), factor)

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
