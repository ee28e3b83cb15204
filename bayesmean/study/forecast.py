"""The error and the band of a future study, from a pilot's fit and with no simulation.

n independent units, curves or clusters of them, carry the information n A about the mean's
coefficients, where A = E(B' V^-1 B) is one unit's. In coordinates z that make both A and the
penalty diagonal, with diagonals a and s, the future fit is a shrinkage: it keeps the share
h = n a / (n a + s) of each coordinate. So

    error = (1 - h) z + noise of variance h / (n a + s)        posterior variance = 1 / (n a + s)

The true z is drawn from the pilot's posterior: it is the pilot's own mean in what the pilot saw,
and the prior in what it did not. The prior is the one that the future fit is expected to find: the
kernel (10) or, where that fit can adapt, a sum over scales. Its band is then averaged over the
scales' posterior, about the estimate. Where along the curve the mean is rough comes from the pilot.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.special import stdtrit

from bayesmean._runtime import tick
from bayesmean._types import Floats
from bayesmean.basis.knots import basis_on
from bayesmean.data.curves import Curves, Design, Units, lattice
from bayesmean.data.partitions import InMemory
from bayesmean.engine.prior import remainder_sd
from bayesmean.estimation.noise_shape import NoiseShape
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.smoothing import FEWEST_WIGGLES, UNNEEDED
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.spectrum import SHIFTS, Spectrum, lowest
from bayesmean.linalg.ragged import inverse_root, quadratic_form
from bayesmean.model.mean import Mean, Query
from bayesmean.model.model import Model
from bayesmean.study.scales import Scales
from bayesmean.study.schedules import Schedule, scattered, times

#: Knots along each axis, by dimension: the first that the pilot's roughness allows is used.
_SIDES = {1: (64, 128, 256, 512), 2: (14, 20, 28), 3: (7, 9)}
_HEADROOM = 1000  # how many times finer than the pilot's variance the basis should resolve


class Pilot:
    """What a fit says of future studies, for standardised y on a basis that spans the domain.

    Attributes:
        tau2: the likely tau^2 of the roughest part of the prior.
        values: (q, K) the basis at points that fill the domain.
        unresolved: the variance, on average over those points, that the basis leaves out.
        remainder: (q,) the same at each point under the kernel (10) with that tau.
        penalty: (K, K) the precision of that kernel.
    """

    def __init__(self, solution: Solution, noise: NoiseShape | None) -> None:
        self.solution, self._noise, self.space = solution, noise, solution.model.mean.prior
        likely = solution.calibration.error
        self.tau2, adaptation = float(likely.tau2[0]), likely.adaptations[0]
        mean, dims = solution.model.mean, self.space.dims
        self._groups = np.eye(mean.groups, mean.terms)
        points = scattered(1201, dims)
        variance = np.mean(solution.distribution(Query(points, self._groups), False, False).spread)
        for side in _SIDES[dims]:
            axis = np.linspace(0, 1, side, endpoint=not self.space.periodic)
            self.basis = basis_on(self.space, lattice(axis, dims))
            self.values = self.basis.values(points)
            self.remainder = self.basis.remainder(points, 0, self.values, joint=False)
            self.remainder *= self.tau2
            local = remainder_sd(self.basis, adaptation, points) ** 2
            self.unresolved = float(np.mean(self.remainder * local))
            if self.unresolved * _HEADROOM < variance:
                break
        self.penalty = np.diag(self.basis.precision / self.tau2)
        self._adaptation = adaptation

    def scales(self) -> list[Floats]:
        """The (K, ...) features of each part of an adaptive prior, at the pilot's tau."""
        places, noise = self.basis.innovations
        rough, smooth = self._adaptation.factors(places) if self._adaptation else (1.0, 1.0)
        parts = [noise * rough, *(noise * smooth @ x for x in self.basis.smooth_parts)]
        flat = self.space.flat_size
        sd = 1 / np.sqrt(self.penalty.diagonal()[flat:, None])
        return [np.pad(sd * x, ((flat, 0), (0, 0))) for x in parts]

    @cached_property
    def moment(self) -> Floats:
        """(K, K) the second moment of the mean's coefficients, averaged over the groups."""
        knots, total = self.basis.knots, np.zeros(())
        for group in self._groups:
            distribution = self.solution.distribution(
                Query(knots, group[None]), joint=True, calibrate=True
            )
            total = total + distribution.estimate.T @ distribution.estimate + distribution.spread
        interpolate = np.linalg.pinv(self.basis.values(knots))
        return quadratic_form(interpolate, total / len(self._groups), joint=True)

    def information(self, t: Floats, trials: int) -> Floats:
        """(K, K) A, averaged over units of so many curves, which are read at (curves, m, d) times."""
        (count, m, dims), fitted = t.shape, self.solution.model
        points, zeros, ids = t.reshape(-1, dims), np.zeros(count * m), np.arange(count)
        noise = self._noise.variance(points, self.space.periodic) if self._noise else zeros + 1
        units = Units(ids[:, None] // trials, np.ones(count), 0 * ids) if fitted.levels else None
        curves = Curves(Design.plain(points, 1 / noise), zeros, np.full(count, m), ids, units)
        model = Model(Mean(self.space), fitted.effect, fitted.levels, fitted.by_condition)
        problem = Problem.of(model, InMemory([[curves]]))
        likelihood = problem.likelihood(problem.layout(self.basis), self.solution.hyper)
        gram = likelihood.factor(self.solution.variances).products.gram[0]
        return np.asarray(gram * trials / count)

    def forecast(self, m: int, design: Schedule, trials: int = 1) -> "Forecast | None":
        """Studies whose units have so many curves of m readings; None if none could be fitted."""
        tick()
        t, flat = times(m, design, self.space, trials), self.space.flat_size
        if np.linalg.matrix_rank(self.space.polynomials(t.reshape(-1, t.shape[2]))) < flat:
            return None
        n = self.solution.descriptives.units  # any would do; this keeps both terms of like size
        information = n * self.information(t, trials)
        model, seen = self.solution.model, len(np.unique(t.reshape(-1, t.shape[2]), axis=0)) - flat
        adapts = model.adaptive and (m > 1 or bool(model.levels)) and seen >= FEWEST_WIGGLES
        features, penalty = self.scales() if adapts else [], self.penalty
        if features:
            whitener = inverse_root(features[0][flat:] @ features[0][flat:].T)[0]
            penalty = np.pad(whitener @ whitener.T, (flat, 0))
        precision = information + penalty
        share, vectors = eigh(information, precision)
        share = np.where(share > 1e-12, share.clip(max=1 - 1e-15), 0.0)
        share[-flat:] = 1.0
        values = self.values @ vectors
        moment = quadratic_form(vectors.T @ precision, self.moment, joint=True)
        overlap = values.T @ values / len(values)
        signal, bias = moment.diagonal().clip(0), moment * overlap
        parts = [((vectors.T @ precision @ x)[:-flat] ** 2).sum(axis=1) for x in features]
        about = share / n, 1 - share, values**2, signal, bias, np.transpose(parts)
        return Forecast(self, m * trials, design, *about)


@dataclass(frozen=True)
class Forecast:
    """Studies of any number of units, for one design.

    Attributes:
        readings: in each unit.
        information, penalty: (K,) a, and s at the pilot's tau.
        squares: (q, K) the squared function of each coordinate, at points that fill the domain.
        signal: (K,) the expectation of z^2.
        bias: (K, K) the squared bias as a quadratic form in 1 - h.
        parts: (penalised, scales) each scale's prior variance; empty if the fit cannot adapt.
    """

    pilot: Pilot
    readings: int
    design: Schedule
    information: Floats
    penalty: Floats
    squares: Floats
    signal: Floats
    bias: Floats
    parts: Floats

    def at(self, n: int, prob: float) -> tuple[float, float]:
        """The expected squared error and half-width, both averaged over the domain."""
        pilot = self.pilot
        if n * self.readings <= pilot.space.flat_size:
            return np.inf, np.inf
        factor = np.exp(self._shift(n))
        information, penalty = n * self.information, factor * self.penalty
        others, roughness = penalty[None], 1 / factor
        if self.parts.size:
            penalty, others, roughness = self._adapted(n)
        if self.design == "independent":
            # Random times leave gaps, which cost about a reading for each degree of freedom.
            information /= 1 + np.sum(information / (information + penalty)) / (n * self.readings)
        variance, variances = 1 / (information + penalty), 1 / (information + others)
        lost = penalty * variance
        error = lost @ self.bias @ lost + np.mean(self.squares @ ((1 - lost) * variance))
        moves = (variances - variance) ** 2 * information * (1 + information * self.signal)
        sd = np.sqrt(self.squares @ (variances + moves).mean(axis=0) + roughness * pilot.remainder)
        return float(error + pilot.unresolved), float(stdtrit(n - 1, (1 + prob) / 2) * sd.mean())

    def _adapted(self, n: int) -> tuple[Floats, Floats, float]:
        """The estimate's penalty, those that stand for the posterior, and the rough part's size."""
        count, groups = len(self.parts), self.pilot.solution.model.mean.groups
        scales = Scales(self.parts, n * self.information[:count], self.signal[:count], groups)
        best, others = scales.posterior()
        plain = lowest(SHIFTS, self._spectrum(n, 0.0).deviances(SHIFTS, rescale=False))
        variance = np.exp(-plain) / self.penalty[:count]
        if scales.deviance(self.parts @ best) < scales.deviance(variance) + UNNEEDED:
            variance = self.parts @ best
        penalties = np.zeros((1 + len(others), len(self.penalty)))
        penalties[:, :count] = 1 / np.vstack([variance, others @ self.parts.T])
        return penalties[0], penalties[1:], float(best[0])

    def _shift(self, n: int) -> float:
        """The log of the future fit's penalty over the pilot's: the median of its posterior."""
        if not (self.information * self.penalty).any():
            return 0.0
        fitted = lowest(SHIFTS, self._spectrum(n, 0.0).deviances(SHIFTS, rescale=False))
        hyper = self.pilot.solution.hyper
        reach = np.log(self.pilot.tau2 / (hyper.parameters[0].scale * hyper.scales.spread) ** 2)
        return fitted + self._spectrum(n, fitted).posterior(reach - fitted)[0]

    def _spectrum(self, n: int, shift: float) -> Spectrum:
        """The future fit's expected likelihood along lam, from this shift in its log."""
        seen = self.information * self.penalty > 0
        information, penalty = n * self.information[seen], np.exp(shift) * self.penalty[seen]
        kept, lost = information / (information + penalty), penalty / (information + penalty)
        quadratic = lost * (1 + information * self.signal[seen])
        return Spectrum(lost, np.sqrt(kept * quadratic), quadratic.sum(), n * self.readings)
