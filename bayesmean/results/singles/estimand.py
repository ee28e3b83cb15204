"""Single curves as the functions of an estimand, so that a mean's answers serve for them too."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from bayesmean._runtime import task
from bayesmean._types import Floats, Ints
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.trajectories import Prediction, Trajectories
from bayesmean.latent.marginal_mean import marginal_mean
from bayesmean.latent.subjects import Subjects
from bayesmean.model.effects import Matern, Spline, processes_of
from bayesmean.model.mean import Query
from bayesmean.results.estimand import MOST_JOINT, Estimand
from bayesmean.results.record import Record
from bayesmean.results.singles.long import LongQuestion
from bayesmean.results.singles.targets import NewTargets, Targets
from bayesmean.uncertainty.distributions import Distribution, Pointwise, Student

#: Curves times points in one prediction, whose four arrays then take 1 GB.
MOST_PREDICTED = 30_000_000
_HELD = 2_000_000  # entries of covariances that are worked out together
_MEANS_AT_ONCE = 200
_STEP = 0.01  # on the scale of a link, for a slope


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predictions about some targets, for standardised y.

    Attributes:
        noisy: whether they are about a further reading.
    """

    fit: Record
    targets: Targets
    noisy: bool = False

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        """Each row of the query's loadings holds a target's position. Only one may be joint."""
        which, q = query.loadings[:, 0].astype(np.int64), len(query.t)
        solution = self.fit.solution
        variation = calibrate if self.fit.long else self.fit.variation_if(calibrate)
        most = max(solution.descriptives.n - solution.model.mean.terms, 1) if variation else np.inf
        if solution.model.independent:
            return Pointwise(*self._without_effects(query.t, which, calibrate), np.array(most))
        if not joint:
            found = self._prediction(
                Probe.derivative(query.t, query.deriv, False), which, calibrate
            )
            freedom = 1 / found.inverse_freedom.clip(1 / most) if variation else np.array(most)
            return Pointwise(found.estimate, found.variance.ravel(), freedom)
        run, at = divmod(int(which.item()), count := max(_HELD // q**2, 1))
        found = self._run(query.t.tobytes(), query.deriv, calibrate, run, count)
        spread, inverse = found.variance[at].reshape(q, q), found.inverse_freedom[at].mean()
        freedom = np.array([1 / max(inverse, 1 / most) if variation else most])
        return Student(found.estimate[at, None], (spread + spread.T) / 2, freedom)

    @cached_property
    def _run(self) -> Callable[[bytes, int, bool, int, int], Prediction]:
        """Joint predictions are asked for curve by curve, but cost far less in runs of curves."""

        @lru_cache(4)
        def run(points: bytes, deriv: int, calibrate: bool, number: int, count: int) -> Prediction:
            t = np.frombuffer(points).reshape(-1, len(self.fit.schema.axes)).copy()
            which = np.arange(number * count, min((number + 1) * count, len(self.targets.labels)))
            return self._prediction(Probe.derivative(t, deriv, True), which, calibrate)

        return run

    def _prediction(self, probe: Probe, which: Ints, calibrate: bool) -> Prediction:
        """Draws hold the error in theta already. A fit allows for it here, if it is calibrated."""
        if self.fit.long:
            return self.targets.prediction(
                LongQuestion(self.fit, probe, self.noisy, calibrate), which
            )
        fit, variation = self.fit, self.fit.variation_if(calibrate)
        states = [self._states[0].with_errors(fit.solution)] if variation else self._states
        noise = fit.noise_shape if self.noisy else None
        return self.targets.prediction(Trajectories(states, probe, variation, noise), which)

    @cached_property
    def _states(self) -> list[State]:
        return self.fit.states(observed=True)

    def _without_effects(self, t: Floats, which: Ints, calibrate: bool) -> tuple[Floats, Floats]:
        """A subject's own readings then add nothing to the mean's band."""
        fit, variation = self.fit, self.fit.variation_if(calibrate)
        distinct, kind = np.unique(self.targets.loadings[which], axis=0, return_inverse=True)
        found = [
            fit.estimand.estimator.distribution(Query(t, some), False, calibrate)
            for some in np.array_split(distinct, 1 + len(distinct) // _MEANS_AT_ONCE)
        ]
        estimate, sd = np.hstack([[each.estimate, each.sd] for each in found])[:, kind.ravel()]
        seen = variation.noise.variance(t, fit.schema.periodic) if variation else 1.0
        return estimate, np.ravel(sd**2 + seen * fit.noise_variance(t) / fit.scale**2)


@dataclass(frozen=True, eq=False)
class CurveEstimand(Estimand):
    """Its ``loadings`` hold the position of each curve among the predictor's targets."""

    predictor: Predictor = field(kw_only=True)

    @staticmethod
    def of(fit: Record, targets: Targets, noisy: bool = False) -> "CurveEstimand":
        if fit.solution.model.independent and not noisy:
            fit.need_effect('predict with target="curve"', ', or pass target="reading"')
        fit.need_smoothing("predict")
        shared = {each.name: getattr(fit.estimand, each.name) for each in fields(Estimand)}
        found = CurveEstimand(**shared, predictor=Predictor(fit, targets, noisy))
        positions = np.arange(len(labels := targets.labels), dtype=np.float64)[:, None]
        label = fit.schema.y_name if fit.schema.transform else found.label
        return replace(found, loadings=positions, groups=labels, label=label)

    @property
    def leading(self) -> dict[str, pd.Index]:
        assert self.groups is not None
        return {"curve": self.groups}

    def distribution(self, t: Floats, deriv: int, joint: bool, calibrate: bool) -> Distribution:
        self._check(deriv)
        if deriv and not self.schema.periodic:
            # Shared effects are level beyond the readings, so no difference may step over an end.
            low, high = self.solution.descriptives.low, self.solution.descriptives.high
            step = Probe.step(deriv) if self.direct(deriv) else self.resolution.spacing(t)
            inward = t.clip(low + step * deriv / 2, high - step * deriv / 2)
            t = np.where((low <= t) & (t <= high), inward, t)
        return super().distribution(t, deriv, joint, calibrate)

    def _sums(self, query: Query, joint: bool, calibrate: bool) -> Distribution:
        if joint and len(query.t) > MOST_JOINT:
            raise ValueError(
                f"This needs the covariance of {len(query.t):,} values of a curve, and the limit "
                f"is {MOST_JOINT:,}. Pass fewer points as t."
            )
        with task("Predicting"):
            found = self.predictor.distribution(query, joint, calibrate)
        standard = self.solution.standard
        factor = standard.scale / self.schema.axes[0].length ** query.deriv
        estimate = standard.centre * (query.deriv == 0) + factor * found.estimate
        found = replace(found, estimate=estimate, spread=factor**2 * found.spread)
        linked = self.solution.model.family.link != "identity"
        level = self.predictor.targets.level
        return self._averaged(found, query.t, level) if linked and level is not None else found

    def _averaged(self, typical: Student, t: Floats, level: int) -> Student:
        """From a unit's typical curve to the mean of its curves, which a link makes another."""
        model, variances = self.solution.model, self.solution.variances
        own = variances.shared[level : max(len(model.levels), level + 1)]
        subjects = self.predictor.fit.kept("predict")
        assert isinstance(subjects, Subjects)
        variance = subjects.variance(variances, t) - sum(effect(t, t) for effect in own)

        def mean(eta: Floats) -> Floats:
            return self.link(marginal_mean(model.family.link, eta, variance.clip(0)))

        moved = typical.transformed(
            mean, lambda x: (mean(x + _STEP) - mean(x - _STEP)) / (2 * _STEP)
        )
        return replace(typical, estimate=moved.estimate, spread=moved.spread)

    def _check(self, deriv: object) -> None:
        super()._check(deriv)
        assert isinstance(deriv, int | np.integer)
        if deriv and self.predictor.noisy:
            raise ValueError('Noise has no derivative. With deriv, use target="curve".')
        for process in processes_of(self.solution.model.effect) if deriv else []:
            order = process.order if isinstance(process, Spline) else 0
            if deriv >= (process.nu if isinstance(process, Matern) else order):
                raise ValueError(
                    f"deriv={deriv} needs smoother curves than those of {process}. Fit with a "
                    "curve_effect whose Matern has nu, or whose Spline has order, above deriv."
                )

    def check_size(self, values: int) -> None:
        """Refuse an answer of so many values for each curve, if it is too large."""
        if len(self) * values > MOST_PREDICTED:
            name = "new" if isinstance(self.predictor.targets, NewTargets) else "curves"
            raise ValueError(
                f"{len(self):,} curves with {values:,} values each are more than the limit of "
                f"{MOST_PREDICTED:,} values. Pass fewer points as t, or fewer subjects as {name}."
            )
