"""The core of a fit: its numbers, and the curves that can be made of its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._types import Floats
from bayesmean.data import ModelFrame, RemoteFrame, whole
from bayesmean.data.batches import batches
from bayesmean.inference.estimation import Lam
from bayesmean.inference.noise_shape import NoiseShape
from bayesmean.inference.problem import Problem
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.model.effects import CurveEffect
from bayesmean.results.estimand import Estimand
from bayesmean.results.estimate import Contrast, Estimate
from bayesmean.results.grid import NO_POINTS


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Estimate):
    """The mean of each group, with the covariates at their averages over curves."""

    _frame: ModelFrame | RemoteFrame
    _lam_choice: Lam
    _noise: NoiseShape | None = None  # already folded into the sample's weights
    _variation_on_dask: Variation | None = None  # found while the readings were at hand

    @staticmethod
    def _means(frame: ModelFrame | RemoteFrame, solution: Solution) -> Estimand:
        schema, mean = frame.schema, solution.model.mean
        loadings = np.eye(mean.groups, mean.terms)
        return Estimand(schema, solution, solution, loadings, schema.levels, schema.y_name)

    @property
    def _solution(self) -> Solution:
        return self._estimand.solution

    def _whole(self, purpose: str) -> ModelFrame:
        """All the readings, which a fit of Dask data does not have."""
        return whole(self._frame, purpose)

    def _problem(self, each_curve: bool = False, purpose: str = "This method") -> Problem:
        frame, solution = self._whole(purpose), self._solution
        return Problem(
            batches(frame), solution.descriptives, solution.standard, each_curve, solution.longest
        )

    @property
    def lam(self) -> float:
        """The paper's lambda, for time rescaled to [0, 1]. The groups share it."""
        if isinstance(self._lam_choice, str):
            return float(np.exp(self._solution.theta[0]))
        return self._lam_choice

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of the mean, with all groups and covariates."""
        return self._solution.edf

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise in a reading of average weight, in units of y."""
        return float(np.sqrt(self._solution.variances.sigma2) * self._solution.standard.scale)

    @property
    def curve_effect(self) -> CurveEffect | None:
        """The curve effect that was fitted."""
        return self._solution.model.effect

    @property
    def log_marginal_likelihood(self) -> float:
        """The log density of y with the mean and the curve effects integrated out (REML).

        It compares fits with the same order, groups and covariates. At lam = 0 it is -inf.
        """
        return float(self._log_likelihood(np.array(self._solution.deviance)))

    def _log_likelihood(self, deviance: Floats) -> Floats:
        """The log likelihood of y, from the deviance of standardised y."""
        model, scale = self._solution.model, self._solution.standard.scale
        return np.asarray(-deviance / 2 - (model.size - model.mean.flat_size) * np.log(scale))

    def contrast(self, a: Any, b: Any) -> Contrast:
        """The mean of group ``a`` less that of group ``b``."""
        first, second = self._level(a), self._level(b)
        if first == second:
            raise ValueError(f"A contrast needs two different groups, but both are {a!r}.")
        estimand = self._estimand
        loadings = estimand.loadings[[first]] - estimand.loadings[[second]]
        if not (isinstance(a, str) and isinstance(b, str)):  # "1 - 0" would read as arithmetic
            a, b = (f"{estimand.schema.group_name} {level}" for level in (a, b))
        name = f"{estimand.name}: {a} \N{MINUS SIGN} {b}"
        return Contrast(replace(estimand, loadings=loadings, groups=None, name=name))

    def at(self, values: Mapping[str, object] | None = None, /, **named: object) -> Estimate:
        """The means at given covariate values, as in ``fit.at(age=50, sex="f")``.

        Covariates that are not named stay at their average over curves, which for a categorical
        one is the observed mix of its levels.
        """
        estimand = self._estimand
        loadings = estimand.loadings.copy()
        loadings[:, len(loadings) :] = estimand.schema.coding.at({**(values or {}), **named})
        return Estimate(replace(estimand, loadings=loadings))

    def coefficient(self, name: str) -> Contrast:
        """One covariate's effect as a function of time, which is flat unless it is `smooth`.

        Args:
            name: the column, or for a categorical one its level too, as in ``"sex[m]"``.
        """
        coding = self._estimand.schema.coding
        found = [k for k, c in enumerate(coding.columns) if name in (c, coding.sources[k])]
        if len(found) != 1:
            raise ValueError(
                f"{name!r} does not name one coefficient. This fit has {list(coding.columns)}."
            )
        title = f"{self._estimand.name} per {coding.columns[found[0]]}"
        return Contrast(replace(self._per_unit(found), name=title))

    def coefficients(self, prob: float = 0.95) -> xr.Dataset:
        """The effects that are single numbers, over ``covariate``, with their intervals.

        Each is the change in y for one unit of the covariate, or against its first level.
        """
        coding = self._estimand.schema.coding
        constant = [k for k, smooth in enumerate(coding.smooth) if not smooth]
        if not constant:
            raise ValueError(
                "This fit has no covariate with a constant effect. Pass `covariates` to fit, or "
                "use coefficient(name) for a smooth one."
            )
        anywhere = self._solution.basis.knots[:1]
        distribution = self._per_unit(constant).distribution(
            anywhere, 0, joint=False, calibrate=True
        )
        names = {"covariate": pd.Index([coding.columns[k] for k in constant])}
        return NO_POINTS.band(distribution, names, prob, False, self._estimand.name)

    def _per_unit(self, columns: list[int]) -> Estimand:
        mean, scale = self._solution.model.mean, self._estimand.schema.coding.scale
        loadings = np.eye(mean.terms)[mean.groups :] / scale[:, None]
        return replace(self._estimand, loadings=loadings[columns], groups=None)

    def _level(self, label: Any) -> int:
        levels = self._estimand.groups
        if levels is None:
            raise ValueError("This fit has no groups. Pass `group` to fit.")
        position = int(levels.get_indexer(pd.Index([label], tupleize_cols=False))[0])
        if position < 0:
            raise ValueError(f"There is no group {label!r}. The groups are {levels.tolist()}.")
        return position
