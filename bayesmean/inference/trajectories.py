"""The trajectory f = g + u of single curves, with the uncertainty of the mean carried in.

Let m and S be the posterior expectation and covariance of g. Write o for a curve's readings and
* for the points that are asked about. A new curve is the process N(m, S + C) given its readings.
An observed curve has already informed m and S, so with W = C_*o V^-1

    E f = m_* + W (y - m_o)        Var f = C_** - W C_o* + S_** - 2 W S_o* + W S_oo W'
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Curves, Panel, Part, offsets
from bayesmean.data.partitions import InMemory
from bayesmean.data.sample import Sample
from bayesmean.inference.singles import MeanAt, State, pieces, runs, stacks_of
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Mean
from bayesmean.solvers import ragged
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import quadratic_form
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.stacks import Stack

#: Expectations and variances, each with a row for every curve.
Moments: TypeAlias = tuple[Floats, Floats]

_POINTS = 256  # asked about at a time
_NEW_READINGS = 192  # at a time; the remainder's covariance is formed for all their pairs


def conditions(sample: Sample, mean: Mean) -> Floats:
    """(n, J) the loadings of each curve's trajectory: their average over its readings."""
    out = np.empty((sample.n, mean.terms))
    for part in sample.parts:
        loadings = mean.loadings(part.design)
        if isinstance(part, Panel):
            out[part.ids] = loadings.mean(axis=0)
        else:
            out[part.ids] = np.add.reduceat(loadings, part.starts[:-1]) / part.sizes[:, None]
    ids, design = sample.unread
    out[ids] = mean.loadings(design)
    return out


@dataclass(frozen=True)
class Trajectories:
    """Questions about the curves of a sample, answered by the mixture of some states."""

    solution: Solution
    states: Sequence[State]
    sample: Sample

    def observed(self, t: Floats, longest: int) -> Moments:
        """(n, q) trajectories of curves that were in the fit, compressed above ``longest``."""
        loadings = conditions(self.sample, self.solution.model.mean)

        def answer(seen: _Seen) -> Moments:
            source = seen.stack.source
            own = loadings[source.ids[offsets(source.widths)[:-1]]]
            return _in_slices(partial(seen.trajectory, own), t)

        return self._each_observed(answer, len(t), longest)

    def scores(self, t: Floats, weights: Floats, longest: int) -> Moments:
        """(n, k) sums of each observed curve's effect over the points, with (q, k) weights."""
        return self._each_observed(lambda seen: seen.sums(t, weights), weights.shape[1], longest)

    def new(self, t: Floats) -> Moments:
        """(n, q) trajectories of curves that were not in the fit, each given its own readings."""
        loadings, unread = conditions(self.sample, self.solution.model.mean), self.sample.unread[0]
        estimate, variance = np.empty((2, self.sample.n, len(t)))

        def fill(curves: Curves) -> None:
            own, standard = loadings[curves.ids], self.solution.standard.curves(curves)
            estimate[curves.ids], variance[curves.ids] = _mixed(
                _in_slices(_New(state, standard, own).trajectory, t) for state in self.states
            )

        if len(unread):
            estimate[unread], variance[unread] = _mixed(
                _prior(MeanAt(state, t), loadings[unread]) for state in self.states
            )
        InMemory[Curves](list(runs(self.sample.curves(), _NEW_READINGS))).map(fill).gather()
        return estimate, variance

    def _each_observed(
        self, answer: Callable[["_Seen"], Moments], width: int, longest: int
    ) -> Moments:
        estimate, variance = np.empty((2, self.sample.n, width))

        def fill(piece: Part) -> None:
            for stack in stacks_of(piece, self.solution, self.states[0], longest):
                ids = stack.source.ids
                answers = (answer(_Seen(state, stack)) for state in self.states)
                estimate[ids], variance[ids] = _mixed(answers)

        InMemory[Part](pieces(self.sample.parts)).map(fill).gather()
        return estimate, variance


class _Seen:
    """A stack of curves that were in the fit. Curves of one block share their variances."""

    def __init__(self, state: State, stack: Stack) -> None:
        self.state, self.stack = state, stack
        self.whitener = Factored(stack, state.variances).whitener
        self.residuals = self.whitener @ stack.residuals(state.posterior.beta)
        self.leverage = stack.rows.sandwich(self.whitener, state.posterior.covariance)

    def trajectory(self, loadings: Floats, t: Floats) -> Moments:
        """f at (q, d) points, for (b, J) loadings."""
        stack, mean = self.stack, MeanAt(self.state, t)
        with_mean = _with_mean(mean, stack.rows.times, np.repeat(loadings, stack.sizes, axis=0))
        with_effect = self.state.effect(stack.sites[:, None], t)
        return self._given_readings(_prior(mean, loadings), with_effect, with_mean)

    def sums(self, t: Floats, weights: Floats) -> Moments:
        """The sums of u over (q, d) points, with (q, k) weights."""
        sites, effect = self.stack.sites[:, None], self.state.effect
        with_effect = sum(effect(sites, t[own]) @ weights[own] for own in _slices(t))
        prior = quadratic_form(weights.T, effect(t[:, None], t), joint=False)
        zeros = np.zeros((self.stack.sizes.sum(), len(prior)))
        return self._given_readings((zeros[:1], prior), np.asarray(with_effect), zeros)

    def _given_readings(self, prior: Moments, with_effect: Floats, with_mean: Floats) -> Moments:
        """Correct (m_*, C_** + S_**), given C from the sites and S from the rows to the points."""
        sizes, widths = self.stack.sizes, self.stack.source.widths
        gain = self.whitener @ Ragged.split(self.stack.from_sites(with_effect), sizes)
        change = (self.leverage @ gain).stacked() - gain.stacked()
        change -= 2 * (self.whitener @ Ragged.split(with_mean, sizes)).stacked()
        variance = prior[1] + _block_sums(gain.stacked() * change, sizes)
        start = np.repeat(np.broadcast_to(prior[0], variance.shape), widths, axis=0)
        return start + (self.residuals.T @ gain).stacked(), np.repeat(variance, widths, axis=0)


class _New:
    """Standardised curves that were not in the fit. Their readings may lie anywhere."""

    def __init__(self, state: State, curves: Curves, loadings: Floats) -> None:
        self.state, self.curves, self.loadings = state, curves, loadings
        posterior, sizes, t = state.posterior, curves.sizes, curves.design.t
        self.own = state.model.mean.loadings(curves.design)
        self.rows = state.rows(t, self.own)
        whole = quadratic_form(self.rows, posterior.covariance, joint=True)
        whole += state.model.mean.prior_scale(self.own, self.own, posterior.tau2) * self._between(t)
        whole += state.effect(t[:, None], t)
        whole += np.diag(state.variances.sigma2 / curves.design.weight)
        blocks = ragged.symmetric(whole[ragged.pairs(sizes)], sizes)
        self.whitener = Ragged(blocks, sizes, sizes).whitener()[0]
        self.residuals = self.whitener @ Ragged.split(curves.y - self.rows @ posterior.beta, sizes)

    def trajectory(self, t: Floats) -> Moments:
        """f at (q, d) points."""
        state, sizes, read = self.state, self.curves.sizes, self.curves.design.t
        mean, asked = MeanAt(state, t), np.repeat(self.loadings, sizes, axis=0)
        cross = state.effect(read[:, None], t) + _with_mean(mean, self.rows.dot, asked)
        between = self._between(np.vstack([read, t]))[: len(read), len(read) :]
        cross += state.remainder_scale(self.own, asked)[:, None] * between
        gain = self.whitener @ Ragged.split(cross, sizes)
        estimate, variance = _prior(mean, self.loadings)
        estimate += (self.residuals.T @ gain).stacked()
        return estimate, variance - _block_sums(gain.stacked() ** 2, sizes)

    def _between(self, t: Floats) -> Floats:
        basis = self.state.posterior.basis
        return basis.remainder(t, 0, basis.values(t), joint=True)


def _prior(mean: MeanAt, loadings: Floats) -> Moments:
    """The trajectories of curves without readings."""
    estimate, variance = mean.moments(loadings)
    return estimate, variance + mean.state.effect(mean.t, mean.t)


def _with_mean(mean: MeanAt, rows_times: Callable[[Floats], Floats], asked: Floats) -> Floats:
    """(N, q) the coefficients' share of S_o*, where row i is asked about loadings ``asked[i]``."""
    terms = np.flatnonzero(asked.any(axis=0)).tolist()
    return np.asarray(sum(asked[:, [j]] * rows_times(mean.with_coefficients(j)) for j in terms))


def _block_sums(values: Floats, sizes: Ints) -> Floats:
    return (Ragged.split(np.ones(len(values)), sizes).T @ Ragged.split(values, sizes)).stacked()


def _slices(t: Floats) -> list[slice]:
    return [slice(first, first + _POINTS) for first in range(0, len(t), _POINTS)]


def _in_slices(answer: Callable[[Floats], Moments], t: Floats) -> Moments:
    estimates, variances = zip(*(answer(t[own]) for own in _slices(t)), strict=True)
    return np.hstack(estimates), np.hstack(variances)


def _mixed(components: Iterable[Moments]) -> Moments:
    """The moments of an equal mixture, by Welford's running update."""
    remaining = iter(components)
    estimate, variance = next(remaining)
    for count, (centre, spread) in enumerate(remaining, start=2):
        gap = centre - estimate
        estimate += gap / count
        variance += (spread + gap * (centre - estimate) - variance) / count
    return estimate, variance
