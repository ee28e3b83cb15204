"""The hyperparameters as users see them: named, in their own units, each with a prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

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
from bayesmean.estimation.solution import Solution
from bayesmean.model.hyperparameters import Hyperparameters
from bayesmean.model.parameters import Parameter
from bayesmean.pymc.mode import uncompiled

_DISTRIBUTIONS = pm.Continuous, pm.Truncated.rv_type, pm.Mixture.rv_type


@dataclass(frozen=True)
class Prior:
    """One hyperparameter.

    Attributes:
        parameter: its row in the model's table, which has the default prior.
        unit: the size, in the user's units, of what that table calls one.
        given: what replaces the default: a PyMC distribution or a fixed value.
    """

    name: str
    parameter: Parameter
    unit: float
    given: Any = None

    @property
    def positive(self) -> bool:
        return self.parameter.positive

    @property
    def fixed(self) -> bool:
        return isinstance(self.given, float)

    @cached_property
    def median(self) -> float | None:
        """Roughly, of a given prior. PyMC's own start for a truncated one can be NaN."""
        if self.given is None:
            return None
        return float(np.median(_draw(self.given, 200, np.random.default_rng(0))))

    def distribution(self) -> Any:
        """The prior as an unnamed PyMC variable of its own."""
        if self.given is not None:
            return self.given.owner.clone().default_output()
        return getattr(pm, self.parameter.family).dist(**self._arguments)

    @property
    def _arguments(self) -> dict[str, float]:
        own = self.parameter
        if own.family == "LogNormal":
            return {"mu": np.log(own.median * self.unit), "sigma": own.scale}
        return {"beta" if own.family == "HalfCauchy" else "sigma": own.scale * self.unit}

    def __str__(self) -> str:
        if self.fixed:
            return f"fixed at {self.given:.4g}"
        if self.given is not None:
            return str(str_for_dist(rewrite_graph(self.given, clone=True)))
        arguments = ", ".join(f"{name}={value:.3g}" for name, value in self._arguments.items())
        return f"{self.parameter.family}({arguments})"


@dataclass(frozen=True)
class Priors:
    """A prior for each entry of theta. Their *values* are a vector in the user's units.

    A spline's entry is its tau or, where that is fixed or has a prior of the user's, its lam.

    Attributes:
        size: N, the number of readings.
        tau_units: (lams,) the unit of each tau.
        suffixes: what follows "lam" and "tau" in each one's name.
        as_lam: (lams,) whether each spline's entry is its lam.
        unused: the names that have no meaning in this model.
    """

    hyper: Hyperparameters
    size: int
    entries: tuple[Prior, ...]
    tau_units: Floats
    suffixes: tuple[str, ...]
    as_lam: Bools
    unused: tuple[str, ...] = ()

    @staticmethod
    def default(solution: Solution, schema: Schema) -> "Priors":
        """The exact fit's priors."""
        hyper, coding = solution.hyper, schema.coding
        smooth, spread = (
            np.flatnonzero(coding.smooth),
            hyper.scales.spread * solution.standard.scale,
        )
        suffixes = ("", *(f"_{coding.columns[k]}".replace("/", "_") for k in smooth))
        units = spread / np.append(1.0, coding.scale[smooth])
        length = schema.axes[0].length if len(schema.axes) == 1 else 1.0
        taus = zip(suffixes, hyper.parameters, units, strict=False)
        entries = [Prior(f"tau{suffix}", p, unit) for suffix, p, unit in taus] + [
            Prior(p.name.replace("/", "_"), p, {"length": length, "ratio": 1}.get(p.role, spread))
            for p in hyper.parameters[hyper.sigma :]
        ]
        size, as_lam = solution.descriptives.size, np.zeros(hyper.sigma, dtype=bool)
        return Priors(hyper, size, tuple(entries), units, suffixes, as_lam)

    def under_link(self, has_sigma: bool) -> "Priors":
        """For readings whose noise comes from their family, so that no lam relates tau to it."""
        idle = {} if has_sigma else {"sigma": self.entries[self.hyper.sigma].unit}
        return replace(self.replaced(idle), unused=(*(f"lam{x}" for x in self.suffixes), *idle))

    def replaced(self, given: Mapping[str, Any]) -> "Priors":
        """These priors with some replaced by PyMC distributions or by fixed values."""
        entries, as_lam = list(self.entries), self.as_lam.copy()
        places = {entry.name: k for k, entry in enumerate(entries)}
        places |= {f"lam{suffix}": k for k, suffix in enumerate(self.suffixes)}
        places = {name: k for name, k in places.items() if name not in self.unused}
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
                entry, as_lam[places[name]] = replace(entry, name=name, unit=1.0), True
            entries[places[name]] = replace(entry, given=_checked(entry, prior))
        return replace(self, entries=tuple(entries), as_lam=as_lam)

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
        lams = np.flatnonzero(self.as_lam)
        matrix[lams, lams], matrix[lams, self.hyper.sigma] = -0.5, 1.0
        offset[lams] = -np.log(self.size) / 2
        return matrix, offset

    def theta(self, values: Floats) -> tuple[Floats, Floats]:
        """Theta and its Jacobian. Past the range of safe arithmetic a value counts as its edge."""
        return _theta(
            values, self.units, self.positive, *self._map, self.hyper.bounds, self.hyper.sigma
        )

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

    def log_densities(self, thetas: Floats) -> dict[str, Floats]:
        """The log prior density of each free hyperparameter, in its own units."""
        values = np.moveaxis(self.values(thetas), -1, 0)
        free = {
            x.name: (x, own) for x, own in zip(self.entries, values, strict=True) if not x.fixed
        }
        with uncompiled():
            logs = [pm.logp(entry.distribution(), own) for entry, own in free.values()]
            return dict(zip(free, pm.compile([], logs)() if logs else [], strict=True))

    def table(self, theta: Floats) -> pd.DataFrame:
        """Each hyperparameter's prior, beside its value at the fitted theta."""
        names = pd.Index([entry.name for entry in self.entries])
        columns = {"prior": list(map(str, self.entries)), "fitted": self.values(theta)}
        return pd.DataFrame(columns, names)[~names.isin(self.unused)]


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
        and isinstance(getattr(prior.owner, "op", None), _DISTRIBUTIONS)
        and prior.dtype.startswith("float")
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
