"""The hyperparameters as users see them: named, in their own units, each with a prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm
from numba import njit
from pymc.distributions.shape_utils import change_dist_size
from pymc.printing import str_for_dist
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor import TensorVariable

from bayesmean._types import Bools, Floats
from bayesmean.data import Schema
from bayesmean.inference.problem import Problem
from bayesmean.inference.search import bounds
from bayesmean.inference.solution import Solution
from bayesmean.model.model import Model
from bayesmean.pymc.lengths import log_length
from bayesmean.pymc.mode import uncompiled

Family: TypeAlias = Literal["Normal", "HalfNormal", "HalfCauchy", "LogNormal"]


@dataclass(frozen=True)
class Prior:
    """One hyperparameter.

    Attributes:
        unit: the size, in the user's units, of what the solvers call one.
        family, scale, median: the default prior. Only a log-normal has a ``median``.
        given: what replaces the default: a PyMC distribution or a fixed value.
    """

    name: str
    unit: float
    family: Family
    scale: float
    median: float = 1.0
    given: Any = None

    @property
    def positive(self) -> bool:
        return self.family != "Normal"

    @property
    def fixed(self) -> bool:
        return isinstance(self.given, float)

    def distribution(self) -> Any:
        """The prior as an unnamed PyMC variable of its own."""
        if self.given is not None:
            return self.given.owner.clone().default_output()
        return getattr(pm, self.family).dist(**self._arguments)

    @property
    def _arguments(self) -> dict[str, float]:
        if self.family == "LogNormal":
            return {"mu": np.log(self.median), "sigma": self.scale}
        return {"beta" if self.family == "HalfCauchy" else "sigma": self.scale}

    def __str__(self) -> str:
        if self.fixed:
            return f"fixed at {self.given:.4g}"
        if self.given is not None:
            return str(str_for_dist(rewrite_graph(self.given, clone=True)))
        arguments = ", ".join(f"{name}={value:.3g}" for name, value in self._arguments.items())
        return f"{self.family}({arguments})"


@dataclass(frozen=True)
class Priors:
    """A prior for each entry of theta. Their *values* are a vector in the user's units.

    A spline's entry is its tau or, where that is fixed or has a prior of the user's, its lam.

    Attributes:
        tau_units: (lams,) the unit of each tau.
        suffixes: what follows "lam" and "tau" in each one's name.
    """

    model: Model
    entries: tuple[Prior, ...]
    tau_units: Floats
    suffixes: tuple[str, ...]

    @staticmethod
    def default(problem: Problem, solution: Solution, schema: Schema) -> "Priors":
        """The exact fit's weak priors, with half-Cauchy ones for flat, and narrower lengths."""
        model, coding = solution.model, schema.coding
        smooth = np.flatnonzero(coding.smooth)
        suffixes = ("", *(f"_{coding.columns[k]}".replace("/", "_") for k in smooth))
        units = solution.standard.scale / np.append(1.0, coding.scale[smooth])
        # Flat in tau up to both ten times the fitted one and a prior as wide as y itself.
        precision = solution.basis.precision[solution.basis.precision > 0]
        reach = np.sqrt(np.maximum(100 * solution.variances.tau2, min(precision, default=1.0)))
        entries = [
            Prior(f"tau{suffix}", unit, "HalfCauchy", unit * scale)
            for suffix, unit, scale in zip(suffixes, units, reach, strict=True)
        ]
        spread = model.spread * solution.standard.scale
        length = schema.axes[0].length if len(schema.axes) == 1 else 1.0
        for p in model.parameters[len(entries) :]:
            if p.name.endswith("_length"):
                centre, scale = log_length(p, model.polynomial, *problem.schedules)
                prior = Prior(p.name, length, "LogNormal", scale, length * np.exp(centre))
            else:
                prior = Prior(p.name, spread, _FAMILIES[p.prior], spread * p.scale)
            entries.append(prior)
        return Priors(model, tuple(entries), units, suffixes)

    def replaced(self, given: Mapping[str, Any]) -> "Priors":
        """These priors with some replaced by PyMC distributions or by fixed values."""
        entries = list(self.entries)
        places = {entry.name: k for k, entry in enumerate(entries)}
        places |= {f"lam{suffix}": k for k, suffix in enumerate(self.suffixes)}
        for name, prior in given.items():
            if name not in places:
                raise ValueError(f"priors has {name!r}, but this fit has only {list(places)}.")
            entry = entries[places[name]]
            if entry.given is not None:
                raise ValueError(
                    f"priors cannot set {name!r}, because {entry.name!r} is already "
                    f"{entry}, and lam = sigma^2 / (N tau^2). Set only one of them, and fit with "
                    'lam="ml" to leave it free.'
                )
            if name != entry.name:
                entry = replace(entry, name=name, unit=1.0)
            entries[places[name]] = replace(entry, given=_checked(entry, prior))
        return replace(self, entries=tuple(entries))

    @cached_property
    def positive(self) -> Bools:
        return np.array([entry.positive for entry in self.entries])

    @cached_property
    def units(self) -> Floats:
        return np.array([entry.unit for entry in self.entries])

    @cached_property
    def _map(self) -> tuple[Floats, Floats]:
        """M and c in theta = M x + c, where x holds the standardised values, or their logs."""
        matrix, offset = np.eye(len(self.entries)), np.zeros(len(self.entries))
        lams = self.model.mean.lams
        taus = [k for k in range(lams) if self.entries[k].name.startswith("tau")]
        matrix[taus, taus], matrix[taus, lams] = -2.0, 2.0
        offset[taus] = np.log(self.model.spread**2 / self.model.size)
        return matrix, offset

    @cached_property
    def _limits(self) -> Floats:
        return bounds(self.model, None)

    def theta(self, values: Floats) -> tuple[Floats, Floats]:
        """Theta and its Jacobian. Past the range of safe arithmetic a value counts as its edge."""
        lams = self.model.mean.lams
        return _theta(values, self.units, self.positive, *self._map, self._limits, lams)

    def values(self, theta: Floats) -> Floats:
        """The inverse of `theta`, for one theta or for one in each row."""
        matrix, offset = self._map
        x = (theta - offset) @ np.linalg.inv(matrix).T
        return np.asarray(np.exp(x, out=x, where=self.positive) * self.units)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, p) thetas from the priors."""
        columns = [
            np.full(count, entry.given) if entry.fixed else _draw(entry.distribution(), count, rng)
            for entry in self.entries
        ]
        return np.array([self.theta(values)[0] for values in np.column_stack(columns)])

    def table(self, theta: Floats) -> pd.DataFrame:
        """Each hyperparameter's prior, beside its value at the fitted theta."""
        names = pd.Index([entry.name for entry in self.entries])
        columns = {"prior": list(map(str, self.entries)), "fitted": self.values(theta)}
        return pd.DataFrame(columns, names)


@njit(cache=True, error_model="numpy")
def _theta(
    values: Floats,
    units: Floats,
    positive: Bools,
    matrix: Floats,
    offset: Floats,
    limits: Floats,
    lams: int,
) -> tuple[Floats, Floats]:
    theta, jacobian = offset.copy(), np.zeros_like(matrix)
    for k, value in enumerate(values):
        x = np.log(value / units[k]) if positive[k] else value / units[k]
        safe = x if k < lams else min(max(x, limits[0, k]), limits[1, k])
        slope = (safe == x) / (value if positive[k] else units[k])
        for row in range(len(theta)):
            theta[row] += matrix[row, k] * safe
            jacobian[row, k] = matrix[row, k] * slope
    for row in range(lams):
        if theta[row] < limits[0, row] or theta[row] > limits[1, row]:
            theta[row], jacobian[row] = min(max(theta[row], limits[0, row]), limits[1, row]), 0.0
    return theta, jacobian


_FAMILIES: Mapping[str, Family] = {
    "normal": "Normal",
    "half-normal": "HalfNormal",
    "flat": "HalfCauchy",
}


def _draw(distribution: Any, count: int, rng: np.random.Generator) -> Floats:
    with uncompiled():
        drawn = pm.draw(change_dist_size(distribution, count), random_seed=rng)
    return np.asarray(drawn, dtype=np.float64)


def _checked(entry: Prior, prior: Any) -> Any:
    what = f"priors[{entry.name!r}]"
    if isinstance(prior, Real) and not isinstance(prior, bool):
        if not (0 if entry.positive else -np.inf) < float(prior) < np.inf:
            kind = "positive" if entry.positive else "finite"
            raise ValueError(f"{what} must be {kind}, but is {prior!r}.")
        return float(prior)
    if not (
        isinstance(prior, TensorVariable)
        and isinstance(getattr(prior.owner, "op", None), pm.Continuous)
        and prior.ndim == 0
    ):
        raise TypeError(
            f"{what} must be a number or one continuous PyMC distribution, such as "
            f"pm.HalfNormal.dist(2.0), not {prior!r}."
        )
    try:
        lowest = _draw(prior, 2000, np.random.default_rng(0)).min()
    except NotImplementedError:
        raise ValueError(f"{what} is improper. Use a wide pm.HalfCauchy.dist instead.") from None
    if entry.positive and lowest < 0:
        raise ValueError(
            f"{what} allows negative values. Use a distribution of positive ones, such as "
            "pm.LogNormal.dist or pm.TruncatedNormal.dist(..., lower=0)."
        )
    return prior
