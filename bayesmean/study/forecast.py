"""The error and the band of a future study, from a pilot's fit and with no simulation.

n independent units, curves or clusters of them, carry the information n A about the mean's
coefficients, where A = E(B' V^-1 B) is one unit's. Take coordinates z in which n A is a diagonal a.
Under a prior with the covariance C the future fit is a shrinkage:

    P = (a + C^-1)^-1        error = (P a - I) z + noise of covariance P a P

The true z is drawn from the pilot's posterior: it is the pilot's own mean in what the pilot saw,
and the prior in what it did not. C is the one that the future fit is expected to find: the kernel
(10) or, where that fit can adapt, a sum over scales. Its band then averages over the posterior of
C, about the estimate. Where along the curve the mean is rough comes from the pilot's posterior.
"""

from dataclasses import dataclass, field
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
from bayesmean.estimation.choice import UNNEEDED
from bayesmean.estimation.noise_shape import NoiseShape
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.smoothing import FEWEST_WIGGLES
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.spectrum import SHIFTS, Spectrum, lowest
from bayesmean.linalg.ragged import inverse_root, quadratic_form
from bayesmean.model.mean import Mean, Query
from bayesmean.model.model import Model
from bayesmean.study.scales import BLOCK, Scales, blocked
from bayesmean.study.schedules import Schedule, scattered, times

#: Knots along each axis, by dimension: the first that the pilot's roughness allows is used.
_SIDES = {1: (64, 128, 256, 512), 2: (14, 20, 28), 3: (7, 9)}
_STEPS = 2  # studies that are worked out for each doubling of n
_HEADROOM = 1000  # how many times finer than the pilot's variance the basis should resolve


class Pilot:
    """What a fit says of future studies, for standardised y on a basis that spans the domain.

    Attributes:
        tau2: the likely tau^2 of the roughest part of the prior.
        values: (q, K) the basis at points that fill the domain.
        remainder: (q,) the variance there that it leaves out of the kernel (10) with that tau.
        local: (q,) the multiple of it that the pilot's own prior leaves out.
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
            self.local = remainder_sd(self.basis, adaptation, points) ** 2
            if np.mean(self.remainder * self.local) * _HEADROOM < variance:
                break

    @cached_property
    def along(self) -> Floats:
        """(priors, 2, F) the rough and the smooth parts' factors: the likely ones, then others."""
        places, solution = self.basis.innovations[0], self.solution
        likely = solution.calibration.error.adaptations[0]
        if likely is None:
            return np.ones((2, 2, len(places)))
        others = [own[0] or likely for _, own in solution.nodes] if likely.step else [likely]
        return np.array([each.factors(places) for each in (likely, *others)])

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
        """(K, K) A, averaged over units of so many curves, read at (curves, m, d) times."""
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
        adapts = adapts and (self.space.dims == 1 or self.solution.adaptations[0] is not None)
        # The innovations make the penalised coefficients, which the coordinates then whiten.
        noise = self.basis.innovations[1] * np.sqrt(self.tau2 / self.basis.precision[flat:, None])
        rough = noise * self.along[0, 0] if adapts else noise
        whitener = inverse_root(rough @ rough.T)[0]
        precision = information + np.pad(whitener @ whitener.T, (flat, 0))
        share, vectors = (x[..., ::-1] for x in eigh(information, precision))
        share = np.where(share > 1e-12, share.clip(max=1 - 1e-15), 0.0)[flat:]
        to_z, values = (vectors.T @ precision)[flat:], self.values @ vectors
        moment = quadratic_form(to_z, self.moment, joint=True)
        parts = others = np.zeros(0)
        if adapts:
            z = blocked(to_z[:, flat:] @ noise)
            smooth = [z * self.along[0, 1] @ x for x in self.basis.smooth_parts]
            roughs = [z * factors[0] for factors in self.along]
            parts, others = (
                np.array([x @ x.mT for x in xs]) for xs in ([roughs[0], *smooth], roughs[1:])
            )
        shapes = n * (values[:, :flat] ** 2).sum(axis=1), values[:, flat:]
        return Forecast(
            self, m * trials, design, share / n, 1 - share, *shapes, moment, parts, others
        )


@dataclass(frozen=True)
class Forecast:
    """Studies of any number of units, for one design.

    Attributes:
        readings: in each unit.
        information, penalty: (k,) one unit's a, and the precision of the rough part at the pilot's
            tau, for the penalised coordinates.
        of_flat: (q,) the variance of the others from one unit, at points that fill the domain.
        values: (q, k) the function of each coordinate there.
        moment: (k, k) E(z z').
        parts, others: `Scales.parts`, and the rough part as it may also lie along the curve. They
            are empty if the fit cannot adapt.
    """

    pilot: Pilot
    readings: int
    design: Schedule
    information: Floats
    penalty: Floats
    of_flat: Floats
    values: Floats
    moment: Floats
    parts: Floats
    others: Floats
    _known: dict[float, Floats] = field(default_factory=dict)

    def at(self, n: int, prob: float) -> tuple[float, float]:
        """The expected squared error and half-width, both averaged over the domain."""
        if n * self.readings <= self.pilot.space.flat_size:
            return np.inf, np.inf
        # Both are close to powers of n, so a search over n interpolates between a few studies.
        step, past = divmod(_STEPS * np.log2(n), 1)
        for own in {step, step + bool(past)} - self._known.keys():
            self._known[own] = np.log(self._moments(2 ** (own / _STEPS)))
        error, sd = np.exp((1 - past) * self._known[step] + past * self._known[step + bool(past)])
        return float(error), float(stdtrit(n - 1, (1 + prob) / 2) * sd)

    def _moments(self, n: float) -> tuple[float, float]:
        """The squared error and the band's sd."""
        pilot, flat, eye = self.pilot, self.pilot.space.flat_size, np.eye(BLOCK)
        priors, between = self._priors(n)
        functions, moments, overlap, moment = self._blocks
        a, units = blocked(n * self.information)[:, None], n
        if self.design == "independent":
            # Random times leave gaps, which cost about a reading for each degree of freedom.
            edf = flat + np.einsum("bii->", np.linalg.solve(eye + priors[0] * a, priors[0] * a))
            gaps = 1 + edf / (n * self.readings)
            a, units = a / gaps, n / gaps
        posteriors = np.linalg.solve(eye + priors * a, priors)
        variance, likely, variances = posteriors[0], posteriors[1], posteriors[2:]
        moves = variances - variance
        band = (variances + moves @ (a.mT * moments * a + eye * a) @ moves).mean(axis=0)
        # What no reading sees lies between the fit's knots, where it has the likely prior alone.
        band = np.where(a * a.mT > 0, band, likely * (a + a.mT == 0))
        spread, noise = (
            ((x @ functions) * functions).sum(axis=(0, 1)) for x in (band, variance * a @ variance)
        )
        lost = eye - variance * a
        left, right = (
            (x @ y).reshape(-1, y.shape[2]) for x, y in ((lost.mT, overlap), (lost, moment))
        )
        error = np.vdot(left.T, right) + np.mean(
            noise + self.of_flat / units + pilot.remainder * pilot.local
        )
        sd = np.sqrt(spread + self.of_flat / units + between)
        return float(error), float(sd.mean())

    @cached_property
    def _blocks(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The functions; E(z z') on its diagonal; the rows of their overlap, and of E(z z')."""
        overlap, moment = (
            blocked(np.pad(x, ((0, 0), (0, -len(x) % BLOCK))))
            for x in (self.values.T @ self.values / len(self.values), self.moment)
        )
        diagonal = np.einsum("bibj->bij", moment.reshape((len(moment), BLOCK) * 2))
        return blocked(self.values.T), diagonal, overlap, moment

    def _priors(self, n: float) -> tuple[Floats, Floats]:
        """C for the estimate, the likely C, then others; and what the basis leaves out."""
        pilot, unit = self.pilot, np.eye(BLOCK) * blocked(1 / self.penalty)[:, None]
        if not self.parts.size:
            multiple = np.exp(-self._shift(n))
            return multiple * np.array([unit] * 3), multiple * pilot.remainder
        groups = pilot.solution.model.mean.groups
        scales = Scales(self.parts, blocked(n * self.information), self._blocks[1], groups)
        best, nodes = scales.posterior()
        plain = unit * np.exp(-lowest(SHIFTS, self._spectrum(n, 0.0).deviances(SHIFTS, False)))
        adapted = np.tensordot(best, self.parts, 1)
        taken = scales.deviance(adapted) < scales.deviance(plain) + UNNEEDED
        nodes = np.resize(nodes, (max(len(nodes), len(self.others)), len(best)))
        others = np.tensordot(nodes[:, 1:], self.parts[1:], 1)
        others += nodes[:, 0, None, None, None] * np.resize(self.others, others.shape)
        priors = np.array([adapted if taken else plain, adapted, *others])
        return priors, best[0] * pilot.remainder * pilot.local

    def _shift(self, n: float) -> float:
        """The log of the future fit's penalty over the pilot's: the median of its posterior."""
        if not (self.information * self.penalty).any():
            return 0.0
        fitted = lowest(SHIFTS, self._spectrum(n, 0.0).deviances(SHIFTS, rescale=False))
        hyper = self.pilot.solution.hyper
        reach = np.log(self.pilot.tau2 / (hyper.parameters[0].scale * hyper.scales.spread) ** 2)
        return fitted + self._spectrum(n, fitted).posterior(reach - fitted)[0]

    def _spectrum(self, n: float, shift: float) -> Spectrum:
        """The future fit's expected likelihood along lam, from this shift in its log."""
        seen = self.information * self.penalty > 0
        information, penalty = n * self.information[seen], np.exp(shift) * self.penalty[seen]
        kept, lost = information / (information + penalty), penalty / (information + penalty)
        quadratic = lost * (1 + information * self.moment.diagonal().clip(0)[seen])
        return Spectrum(lost, np.sqrt(kept * quadratic), quadratic.sum(), n * self.readings)
