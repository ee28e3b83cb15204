"""The trajectory f = g + u of single curves, with the uncertainty of the mean carried in.

Let m and S be the posterior expectation and covariance of g. Write o for a curve's readings and
* for the points that are asked about. A new curve is the process N(m, S + C) given its readings.
An observed curve has already informed m and S, so with W = C_*o V^-1

    E f = m_* + W (y - m_o)        Var f = C_** - W C_o* + S_** - 2 W S_o* + W S_oo W'

The estimate is linear in y, so its error under the covariance that is seen has the same form, with
the `Excess` of that over the model's beside S.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import stdtrit

from bayesmean._types import Floats
from bayesmean.data.curves import Curves, Panel, Part, offsets
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory
from bayesmean.inference.distributions import Student
from bayesmean.inference.singles.excess import Excess, excess_noise
from bayesmean.inference.singles.pieces import pieces, runs, stacks_of
from bayesmean.inference.singles.state import MeanAt, State
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Mean
from bayesmean.solvers import ragged
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import quadratic_form
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.stacks import Stack

#: Expectations and variances, each with a row for every curve.
Moments: TypeAlias = tuple[Floats, Floats]
#: The same, and what the readings' share of the excess adds to the variances.
Answer: TypeAlias = tuple[Floats, Floats, Floats | float]

_ROUNDING = 1e-15  # in a variance of standardised y
_POINTS = 256  # asked about at a time
_NEW_READINGS = 192  # at a time; the remainder's covariance is formed for all their pairs


class Pointwise(Student):
    """Student-t distributions whose ``freedom``, 2 or more, is (L, q): one for each value."""

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        freedoms = 1 / np.linspace(1e-12, 0.5, 500)  # tabulated, as the quantile is slow
        quantiles = np.interp(1 / self.freedom, 1 / freedoms, stdtrit(freedoms, (1 + prob) / 2))
        return self.estimate - quantiles * self.sd, self.estimate + quantiles * self.sd


def conditions(frame: ModelFrame, mean: Mean) -> Floats:
    """(n, J) the loadings of each curve's trajectory: their average over its readings."""
    out = np.empty((frame.n, mean.terms))
    for part in frame.parts:
        loadings = mean.loadings(part.design)
        if isinstance(part, Panel):
            out[part.ids] = loadings.mean(axis=0)
        else:
            out[part.ids] = np.add.reduceat(loadings, part.starts[:-1]) / part.sizes[:, None]
    ids, design = frame.unread
    out[ids] = mean.loadings(design)
    return out


@dataclass(frozen=True)
class Trajectories:
    """Questions about the curves of a frame, answered by the mixture of some states.

    An answer is (3, n, q): expectations, variances and inverse degrees of freedom. Where a method
    takes ``noise``, it is the (q,) multiples of sigma^2 that are added to the variances.

    Attributes:
        variation: what the variances of trajectories are corrected for, given just one state.
    """

    solution: Solution
    states: Sequence[State]
    frame: ModelFrame
    variation: Variation | None = None

    def observed(self, t: Floats, noise: Floats, longest: int) -> Floats:
        """The trajectories of curves that were in the fit, compressed above ``longest``."""
        loadings = conditions(self.frame, self.solution.model.mean)

        def answer(state: State, stack: Stack) -> Floats:
            own = loadings[stack.source.ids[offsets(stack.source.widths)[:-1]]]
            return self._in_slices(
                _Seen(state, stack, self.variation).trajectory, state, own, t, noise
            )

        return self._each_observed(answer, len(t), longest)

    def scores(self, t: Floats, weights: Floats, longest: int) -> Floats:
        """The sums of each observed curve's effect over the points, with (q, k) weights."""
        return self._each_observed(
            lambda state, stack: _allowing(_Seen(state, stack, None).sums(t, weights)),
            weights.shape[1],
            longest,
        )

    def new(self, t: Floats, noise: Floats) -> Floats:
        """The trajectories of curves that were not in the fit, each given its own readings."""
        loadings, unread = conditions(self.frame, self.solution.model.mean), self.frame.unread[0]
        out = np.empty((3, self.frame.n, len(t)))

        def fill(piece: Curves) -> None:
            own, curves = loadings[piece.ids], self.solution.standard.curves(piece)
            out[:, piece.ids] = _mixed(
                self._in_slices(
                    _New(state, curves, self.variation).trajectory, state, own, t, noise
                )
                for state in self.states
            )

        if len(unread):
            own = loadings[unread]
            out[:, unread] = _mixed(self._in_slices(_unread, x, own, t, noise) for x in self.states)
        InMemory[Curves](list(runs(self.frame.curves(), _NEW_READINGS))).map(fill).gather()
        return out

    def _in_slices(
        self,
        trajectory: Callable[[MeanAt, Floats], Iterable[Answer]],
        state: State,
        loadings: Floats,
        t: Floats,
        noise: Floats,
    ) -> Floats:
        """(3, n, q) one state's answer, from a few points at a time."""

        def at(own: slice) -> Iterator[Answer]:
            each = zip(state.versions, trajectory(MeanAt(state, t[own]), loadings), strict=True)
            for version, (estimate, variance, excess) in each:
                yield estimate, variance + version.variances.sigma2 * noise[own], excess

        out = np.concatenate([_allowing(at(own)) for own in _slices(t)], axis=2)
        if self.variation:
            out[1] += self.variation.variance(state, t)
            out[1] += noise * excess_noise(state, self.variation, t)
        return out

    def _each_observed(
        self, answer: Callable[[State, Stack], Floats], width: int, longest: int
    ) -> Floats:
        out = np.empty((3, self.frame.n, width))

        def fill(piece: Part) -> None:
            for stack in stacks_of(piece, self.solution, self.states[0], longest):
                out[:, stack.source.ids] = _mixed(answer(state, stack) for state in self.states)

        InMemory[Part](pieces(self.frame.parts)).map(fill).gather()
        return out


class _Seen:
    """A stack of curves that were in the fit. Answers come for each version of the state."""

    def __init__(self, state: State, stack: Stack, variation: Variation | None) -> None:
        self.versions, self.stack, self.variation = state.versions, stack, variation
        if variation:
            functions = stack.from_sites(variation.functions(state, stack.sites))
            noise = 0.0 if stack.compression else excess_noise(state, variation, stack.sites)
            self.excess = Excess(state, variation, functions, stack.sizes, noise * stack.noise)
        self.whiteners = [Factored(stack, each.variances).whitener for each in self.versions]
        self.residuals = stack.residuals(state.posterior.beta)
        self.leverages = [
            stack.rows.sandwich(x, state.posterior.covariance) for x in self.whiteners
        ]

    def trajectory(self, mean: MeanAt, loadings: Floats) -> Iterator[Answer]:
        """f at the points, for (b, J) loadings."""
        stack = self.stack
        with_mean = _with_mean(mean, stack.rows.times, np.repeat(loadings, stack.sizes, axis=0))
        for k, prior in enumerate(_prior(mean, loadings)):
            with_effect = self.versions[k].effect(stack.sites[:, None], mean.t)
            gain = self._gain(k, with_effect)
            excess = 0.0 if k else self._excess(self.whiteners[0].T @ gain, mean.t)
            yield *self._given_readings(k, prior, gain, with_mean), excess

    def sums(self, t: Floats, weights: Floats) -> Iterator[Answer]:
        """The sums of u over (q, d) points, with (q, k) weights."""
        sites, zeros = self.stack.sites[:, None], np.zeros((self.stack.sizes.sum(), len(weights.T)))
        for k, state in enumerate(self.versions):
            with_effect = sum(state.effect(sites, t[own]) @ weights[own] for own in _slices(t))
            prior = quadratic_form(weights.T, state.effect(t[:, None], t), joint=False)
            gain = self._gain(k, np.asarray(with_effect))
            yield *self._given_readings(k, (zeros[:1], prior), gain, zeros), 0.0

    def _gain(self, version: int, with_effect: Floats) -> Ragged:
        """C from the whitened readings to the points, given C from the sites."""
        cross = Ragged.split(self.stack.from_sites(with_effect), self.stack.sizes)
        return self.whiteners[version] @ cross

    def _excess(self, weights: Ragged, t: Floats) -> Floats | float:
        if not self.variation:
            return 0.0
        out = self.excess(weights, t)
        if self.stack.compression:  # the readings that count are those near each point
            near = excess_noise(self.versions[0], self.variation, t)
            out += near * weights.paired(weights.stacked())
        return np.repeat(out, self.stack.y.columns, axis=0)

    def _given_readings(
        self, version: int, prior: Moments, gain: Ragged, with_mean: Floats
    ) -> Moments:
        """Correct (m_*, C_** + S_**), given S from the rows to the points."""
        sizes, widths, whitener = self.stack.sizes, self.stack.y.columns, self.whiteners[version]
        change = (self.leverages[version] @ gain).stacked() - gain.stacked()
        change -= 2 * (whitener @ Ragged.split(with_mean, sizes)).stacked()
        variance = prior[1] + gain.paired(change)
        estimate = np.repeat(np.broadcast_to(prior[0], variance.shape), widths, axis=0)
        estimate += ((whitener @ self.residuals).T @ gain).stacked()
        return estimate, np.repeat(variance, widths, axis=0)


class _New:
    """Standardised curves that were not in the fit. Their readings may lie anywhere."""

    def __init__(self, state: State, curves: Curves, variation: Variation | None) -> None:
        self.state, self.curves = state, curves
        mean, posterior, sizes, t = state.model.mean, state.posterior, curves.sizes, curves.design.t
        self.loadings = mean.loadings(curves.design)
        self.rows = state.rows(t, self.loadings)
        self.residuals = Ragged.split(curves.y - self.rows @ posterior.beta, sizes)
        of_mean = quadratic_form(self.rows, posterior.covariance, joint=True)
        of_mean += mean.prior_scale(self.loadings, self.loadings, posterior.tau2) * self._between(t)
        left, right = ragged.pairs(sizes)
        self.excess, self.whiteners = None, []
        if variation:
            noise = excess_noise(state, variation, t) / curves.design.weight
            self.excess = Excess(state, variation, variation.functions(state, t), sizes, noise)
        for version in state.versions:
            blocks = ragged.symmetric(
                of_mean[left, right] + version.effect(t[left], t[right]), sizes
            )
            blocks[ragged.diagonal(sizes)] += version.variances.sigma2 / curves.design.weight
            self.whiteners.append(Ragged(blocks, sizes, sizes).whitener()[0])

    def trajectory(self, mean: MeanAt, loadings: Floats) -> Iterator[Answer]:
        """f at the points, for (n, J) loadings and each version of the state."""
        state, sizes, read = self.state, self.curves.sizes, self.curves.design.t
        asked = np.repeat(loadings, sizes, axis=0)
        between = self._between(np.vstack([read, mean.t]))[: len(read), len(read) :]
        with_mean = _with_mean(mean, self.rows.dot, asked)
        with_mean += state.remainder_scale(self.loadings, asked)[:, None] * between
        each = zip(state.versions, self.whiteners, _prior(mean, loadings), strict=True)
        for version, whitener, (estimate, variance) in each:
            gain = whitener @ Ragged.split(with_mean + version.effect(read[:, None], mean.t), sizes)
            shift = ((whitener @ self.residuals).T @ gain).stacked()
            corrected = self.excess if version is state else None
            excess = corrected(whitener.T @ gain, mean.t) if corrected else 0.0
            yield estimate + shift, variance - gain.paired(gain.stacked()), excess

    def _between(self, t: Floats) -> Floats:
        basis = self.state.posterior.basis
        return basis.remainder(t, 0, basis.values(t), joint=True)


def _prior(mean: MeanAt, loadings: Floats) -> Iterator[Moments]:
    """The trajectories of curves without readings, for each version of the state."""
    estimate, variance = mean.moments(loadings)
    return ((estimate, variance + each.effect(mean.t, mean.t)) for each in mean.state.versions)


def _unread(mean: MeanAt, loadings: Floats) -> Iterator[Answer]:
    return ((*moments, 0.0) for moments in _prior(mean, loadings))


def _with_mean(mean: MeanAt, rows_times: Callable[[Floats], Floats], asked: Floats) -> Floats:
    """(N, q) the coefficients' share of S_o*, where row i is asked about loadings ``asked[i]``."""
    terms = np.flatnonzero(asked.any(axis=0)).tolist()
    return np.asarray(sum(asked[:, [j]] * rows_times(mean.with_coefficients(j)) for j in terms))


def _slices(t: Floats) -> list[slice]:
    return [slice(first, first + _POINTS) for first in range(0, len(t), _POINTS)]


def _allowing(versions: Iterator[Answer]) -> Floats:
    """(3, n, q) the first moments, allowing for the error in theta that the others show.

    The estimate's variance over theta counts twice (Prasad and Rao): once for itself, and once
    because the fitted variance is biased down by as much. The degrees of freedom are
    Satterthwaite's, 2 / Var(log variance).
    """
    estimate, variance, excess = next(versions)
    out, variance = np.array([estimate, variance + excess, 0 * variance]), variance.clip(_ROUNDING)
    for moved, other, _ in versions:
        out[1] += 2 * (moved - estimate) ** 2
        out[2] += np.log(other.clip(_ROUNDING) / variance) ** 2 / 2
    return out


def _mixed(answers: Iterator[Floats]) -> Floats:
    """The answer of an equal mixture, by Welford's running update of its moments."""
    out = next(answers)
    for count, (estimate, variance, _) in enumerate(answers, start=2):
        gap = estimate - out[0]
        out[0] += gap / count
        out[1] += (variance + gap * (estimate - out[0]) - out[1]) / count
    return out
