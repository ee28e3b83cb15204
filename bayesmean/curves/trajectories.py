"""The trajectory f = g + u of single curves, with the uncertainty of the mean carried in.

Let m and S be the posterior expectation and covariance of g, with any effects that a curve shares.
Write o for a curve's readings and * for the points that are asked about. A new curve is the process
N(m, S + C) given its readings. An observed one has already informed m and S, so with W = C_*o V^-1

    E f = m_* + W (y - m_o)        Var f = C_** - W C_o* + S_** - 2 W S_o* + W S_oo W'

The estimate is linear in y, so its error under the empirical covariance has the same form, with
the `VarianceCorrection` beside S.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.curves.correction import extra_noise
from bayesmean.curves.new import Answer, NewCurves
from bayesmean.curves.observed import POINTS, ObservedCurves
from bayesmean.curves.state import State
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Curves, Panel, offsets
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory
from bayesmean.engine.blocks import Standard
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.problem import Problem
from bayesmean.model.mean import Mean

_ROUNDING = 1e-15  # in a variance of standardised y
_NEW_READINGS = 192  # at a time; the remainder's covariance is formed for all their pairs


def conditions(frame: ModelFrame, mean: Mean) -> Floats:
    """(n, J) the loadings of each curve's trajectory: their average over its readings."""
    out = np.empty((frame.n, mean.terms))
    for part in frame.parts:
        loadings = mean.loadings(part.design)
        if isinstance(part, Panel):
            out[part.ids] = loadings.mean(axis=0)
        elif len(part.ids):
            out[part.ids] = np.add.reduceat(loadings, part.starts[:-1]) / part.sizes[:, None]
    ids, design = frame.unread
    out[ids] = mean.loadings(design)
    return out


@dataclass(frozen=True)
class Trajectories:
    """Questions about curves, answered by the mixture of some states.

    An answer is (3, n, q): expectations, variances and inverse degrees of freedom. Where a method
    takes ``noise``, it is the (q,) multiples of sigma^2 that are added to the variances.

    Attributes:
        variation: what the variances of trajectories are corrected for, given just one state.
    """

    states: Sequence[State]
    variation: Variation | None = None

    def observed(self, problem: Problem, n: int, t: Floats, noise: Floats) -> Floats:
        """The trajectories of n curves that were in the fit, whose problem keeps each."""
        return self._each_observed(
            problem, n, len(t), lambda _, own: self._in_slices(own.trajectory, own.state, t, noise)
        )

    def scores(self, problem: Problem, n: int, t: Floats, weights: Floats) -> Floats:
        """The sums of each observed curve's effect over the points, with (q, k) weights."""
        return self._each_observed(
            problem, n, weights.shape[1], lambda _, own: _allowing(own.sums(t, weights))
        )

    def new(self, frame: ModelFrame, standard: Standard, t: Floats, noise: Floats) -> Floats:
        """The trajectories of curves that were not in the fit, each given its own readings."""
        mean, curves, unread = self.states[0].posterior.mean, frame.curves(), frame.unread[0]
        loadings, out = conditions(frame, mean), np.empty((3, frame.n, len(t)))
        none = np.zeros(len(unread), dtype=np.int64)
        unread_curves = Curves(frame.unread[1][:0], np.zeros(0), none, unread)
        curves = Curves.join(
            [Curves(curves.design, curves.y, curves.sizes, curves.ids), unread_curves]
        )

        def fill(which: Ints) -> None:
            own = standard.curves(curves.take(which))
            states = (state.in_group(int(group[which].max(initial=0))) for state in self.states)
            new = (NewCurves(state, own, loadings[own.ids], self.variation) for state in states)
            out[:, own.ids] = _mixed(self._in_slices(x.trajectory, x.state, t, noise) for x in new)

        # A few curves at a time, and of one group, so that their joint posterior stays small.
        group = loadings[curves.ids, : mean.groups].argmax(axis=1)
        order = np.argsort(group, kind="stable")
        run = (offsets(curves.sizes[order].clip(1))[1:] - 1) // _NEW_READINGS
        ends = np.flatnonzero(np.diff(run) | np.diff(group[order])) + 1
        InMemory[Ints](np.split(order, ends)).map(fill).gather()
        return out

    def _in_slices(
        self,
        trajectory: Callable[[Floats], Iterator[Answer]],
        state: State,
        t: Floats,
        noise: Floats,
    ) -> Floats:
        """(3, n, q) one state's answer, from a few points at a time."""

        def at(own: slice) -> Iterator[Answer]:
            each = zip(state.versions, trajectory(t[own]), strict=True)
            for version, (estimate, variance, correction) in each:
                yield estimate, variance + version.variances.sigma2 * noise[own], correction

        slices = (slice(first, first + POINTS) for first in range(0, len(t), POINTS))
        out = np.concatenate([_allowing(at(own)) for own in slices], axis=2)
        if self.variation:
            out[1] += self.variation.variance(state, t)
            out[1] += noise * extra_noise(state, self.variation, t)
        return out

    def _each_observed(
        self,
        problem: Problem,
        n: int,
        width: int,
        answer: Callable[[State, ObservedCurves], Floats],
    ) -> Floats:
        out = np.empty((3, n, width))

        def fill(matrices: BatchMatrices) -> None:
            def answers(state: State) -> Floats:
                parts = ObservedCurves.all_of(state, matrices, self.variation)
                return np.concatenate([answer(state, part) for part in parts], axis=1)

            ids = np.concatenate([part.blocks.ids for part in matrices.parts])
            out[:, ids] = _mixed(map(answers, self.states))

        problem.laid_out(self.states[0].layout).map(fill).gather()
        return out


def _allowing(versions: Iterator[Answer]) -> Floats:
    """(3, n, q) the first moments, allowing for the error in theta that the others show.

    The estimate's variance over theta counts twice (Prasad and Rao): once for itself, and once
    because the fitted variance is biased down by as much. The degrees of freedom are
    Satterthwaite's, 2 / Var(log variance).
    """
    estimate, variance, correction = next(versions)
    out, floor, count = np.zeros((3, *variance.shape)), variance.clip(_ROUNDING), 0
    for moved, other, _ in versions:
        out[1] += 2 * (moved - estimate) ** 2
        out[2] += np.log(other.clip(_ROUNDING) / floor) ** 2 / 2
        count += 1
    out /= max(count, 1)
    out[0], out[1] = estimate, out[1] + variance + correction
    return out


def _mixed(answers: Iterator[Floats]) -> Floats:
    """The answer of an equal mixture, by Welford's running update of its moments."""
    out = next(answers)
    for count, (estimate, variance, _) in enumerate(answers, start=2):
        gap = estimate - out[0]
        out[0] += gap / count
        out[1] += (variance + gap * (estimate - out[0]) - out[1]) / count
    return out
