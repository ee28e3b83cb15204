"""What a fit is made of, as the functions behind its methods take it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves.state import Mixture, State
from bayesmean.curves.variation import Variation
from bayesmean.data import ModelFrame, RemoteFrame, Schema, whole
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.noise_shape import NoiseShape
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Lam
from bayesmean.latent.options import propagated
from bayesmean.latent.subjects import Subjects
from bayesmean.model.effects import CurveEffect
from bayesmean.results.estimand import Estimand
from bayesmean.signals.solution import SignalSolution
from bayesmean.storage.saved import Saved
from bayesmean.uncertainty.distributions import Estimator


@dataclass(frozen=True, eq=False)
class Record:
    """The parts of a fit, with the means that they estimate.

    Attributes:
        memo: what answers have worked out and may use again. It is not pickled.
    """

    parts: Saved
    estimand: Estimand
    memo: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(parts: Saved, kept: Kept | None = None) -> "Record":
        """With the readings as the fit laid them out, if they are at hand."""
        means = Estimand.means(parts.frame.schema, parts.solution)
        return Record(parts, means, {"kept": kept} if kept else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self.parts, self.estimand)

    def answered_by(self, estimator: Estimator) -> "Record":
        return replace(self, estimand=replace(self.estimand, estimator=estimator))

    @property
    def frame(self) -> ModelFrame | RemoteFrame:
        return self.parts.frame

    @property
    def schema(self) -> Schema:
        return self.parts.frame.schema

    @property
    def solution(self) -> Solution:
        return self.parts.solution

    @property
    def noise(self) -> NoiseShape | None:
        return self.parts.noise

    @property
    def lam_choice(self) -> Lam:
        return self.parts.lam

    @property
    def lam(self) -> float:
        choice = self.parts.lam
        return float(np.exp(self.solution.log_lam[0])) if isinstance(choice, str) else choice

    @property
    def curve_effect(self) -> CurveEffect | None:
        return self.solution.model.effect

    @property
    def scale(self) -> float:
        """The unit of standardised y."""
        return self.solution.standard.scale

    @property
    def exact(self) -> bool:
        """Whether the answers are the exact fit's, and not from draws."""
        return self.estimand.estimator is self.solution

    @property
    def long(self) -> SignalSolution | None:
        """The solution, if it answers for single curves in state space."""
        found = self.solution
        here = self.exact and isinstance(self.frame, ModelFrame)
        return found if here and isinstance(found, SignalSolution) else None

    def whole(self, purpose: str) -> ModelFrame:
        """All the readings, which a fit of Dask data does not have."""
        return whole(self.frame, purpose)

    def kept(self, purpose: str) -> Kept:
        """All the readings, laid out, for an answer that needs each curve's likelihood."""
        self.need_likelihood(purpose)
        return self.laid_out(purpose)

    def laid_out(self, purpose: str) -> Kept:
        """All the readings, laid out."""
        kind = Subjects if propagated(self.schema) else Kept
        found: Kept = self.memo.setdefault("kept", kind(self.whole(purpose), self.solution))
        return found

    def as_gaussian(self, new: ModelFrame) -> ModelFrame:
        """New subjects, with the normal readings that stand for theirs."""
        return new

    def log_likelihood(self, deviance: Floats | float) -> Floats:
        """The log likelihood of y, from the deviance of standardised y."""
        freedom = self.solution.descriptives.size - self.solution.model.mean.flat_size
        return np.asarray(-deviance / 2 - freedom * np.log(self.scale))

    def states(self, observed: bool = False) -> list[State]:
        """The model at each theta; for ``observed`` curves, with their crossed effects too."""
        self.need_likelihood("An answer for single curves")
        estimator = self.estimand.estimator
        assert isinstance(estimator, Mixture)
        states = State.all_of(self.solution, estimator)
        if not (observed and self.solution.model.crossed):
            return states
        likelihood = getattr(estimator, "likelihood", None) or self.kept("predict").likelihood
        return [state.with_crossed(likelihood) for state in states]

    def variation_if(self, calibrate: bool) -> Variation | None:
        """Answers from draws are the posterior's own, so only an exact fit is corrected."""
        return self._variation if calibrate and self.exact else None

    @cached_property
    def _variation(self) -> Variation:
        if self.parts.variation:
            return self.parts.variation
        problem = self.kept("An answer for single curves").problem
        return Variation.of(self.solution, problem, self.states(observed=True)[0])

    def noise_variance(self, t: Floats) -> Floats:
        """(q,) at (q, d) points, in units of y², averaged over the states."""
        each = [self.long] if self.long else self.states()
        level = np.mean([own.variances.sigma2 for own in each]) * self.scale**2
        return np.asarray(level * self.noise_shape(t))

    def noise_shape(self, t: Floats) -> Floats:
        return (
            np.ones(len(t)) if self.noise is None else self.noise.variance(t, self.schema.periodic)
        )

    def need_likelihood(self, purpose: str) -> None:
        if (family := self.solution.model.family).link != "identity":
            raise ValueError(
                f'{purpose} needs Gaussian readings, and this fit has family="{family.name}". '
                "Its readings can be checked with residuals() and sample(predictive=True)."
            )

    def need_smoothing(self, purpose: str) -> None:
        if self.solution.interpolant is not None:
            raise ValueError(
                f"{purpose} has no meaning at lam=0, where the mean passes through the noise. "
                'Fit with lam="ml".'
            )

    def need_effect(self, purpose: str, otherwise: str = "") -> None:
        if self.curve_effect is None:
            raise ValueError(
                f"{purpose} needs a curve effect, and this fit has none. Fit several curves of "
                f'several readings with curve_effect="auto"{otherwise}.'
            )
