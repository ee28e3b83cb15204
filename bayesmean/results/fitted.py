"""The core of a fit: its numbers, and the curves that can be made of its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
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
from bayesmean.results.bands import band
from bayesmean.results.comparing import per_unit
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
        return Estimand.means(frame.schema, solution)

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

        It is restricted, so it compares only fits with the same order, groups, covariates and
        transform: between others, its difference changes with the unit of y. To ask whether a
        group or a covariate matters, use `test`, or `az.loo` on `sample`. At lam = 0 it is -inf.
        """
        return float(self._log_likelihood(np.array(self._solution.deviance)))

    def _log_likelihood(self, deviance: Floats) -> Floats:
        """The log likelihood of y, from the deviance of standardised y."""
        model, scale = self._solution.model, self._solution.standard.scale
        return np.asarray(-deviance / 2 - (model.size - model.mean.flat_size) * np.log(scale))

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
        effect = self._per_unit(found)
        title = f"{effect.label} per {coding.columns[found[0]]}"
        return Contrast(replace(effect, groups=None, label=title))

    def coefficients(self, prob: float = 0.95) -> xr.Dataset:
        """The effects that are single numbers, over ``covariate``, with their intervals.

        Each is the change in y for one unit of the covariate, or against its first level, with
        its ``p_value``. With ``transform="log"`` it is a ratio.
        """
        coding = self._estimand.schema.coding
        constant = [k for k, smooth in enumerate(coding.smooth) if not smooth]
        if not constant:
            raise ValueError(
                "This fit has no covariate with a constant effect. Pass `covariates` to fit, or "
                "use coefficient(name) for a smooth one."
            )
        anywhere = replace(NO_POINTS, t=self._solution.basis.knots[:1])
        return band(self._per_unit(constant), anywhere, prob, False).rename(group="covariate")

    def _per_unit(self, columns: list[int]) -> Estimand:
        return per_unit(self._estimand, columns)
