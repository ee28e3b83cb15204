"""The trajectory f = g + u of single curves, with the uncertainty of the mean carried in.

Let m and S be the posterior expectation and covariance of g, with any effects that a curve shares.
Write o for a curve's readings and * for the points that are asked about. A new curve is the process
N(m, S + C) given its readings. An observed one has already informed m and S, so with W = C_*o V^-1

    E f = m_* + W (y - m_o)        Var f = C_** - W C_o* + S_** - 2 W S_o* + W S_oo W'

The estimate is linear in y, so its error under the empirical covariance has the same form, with
the `VarianceCorrection` beside S.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from bayesmean._runtime import tick
from bayesmean._types import Floats, Ints
from bayesmean.curves.correction import extra_noise, extra_variance
from bayesmean.curves.family import Family, Members
from bayesmean.curves.levels import Asked, ObservedUnits, units_in
from bayesmean.curves.new import NewCurves
from bayesmean.curves.observed import ObservedCurves
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.terms import Answer
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Curves, Panel, offsets
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory
from bayesmean.engine.blocks import gather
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
class Prediction:
    """About the k functionals of a probe, for n curves.

    Attributes:
        estimate, inverse_freedom: (n, k).
        variance: (n, k) or, for a joint probe, (n, k * k).
    """

    estimate: Floats
    variance: Floats
    inverse_freedom: Floats

    @staticmethod
    def empty(n: int, probe: Probe) -> "Prediction":
        k = len(probe)
        return Prediction(np.empty((n, k)), np.empty((n, k ** (1 + probe.joint))), np.empty((n, k)))

    def fill(self, where: Ints, part: "Prediction") -> None:
        for name, values in vars(part).items():
            getattr(self, name)[where] = values


class _Answering(Protocol):
    state: State

    def answers(self, probe: Probe) -> Iterator[Answer]: ...


@dataclass(frozen=True)
class Trajectories:
    """A question about curves, answered by the equal mixture of some states.

    Attributes:
        variation: what the variances of curves are corrected for, given just one state.
        noise: the multiples of sigma^2, at some points, that a further reading adds.
    """

    states: Sequence[State]
    probe: Probe
    variation: Variation | None = None
    noise: Callable[[Floats], Floats] | None = None

    def observed(
        self, problem: Problem, n: int, asked: Curves | None = None, effect_only: bool = False
    ) -> Prediction:
        """For n fitted curves, whose problem keeps each.

        If they are ``asked``, it holds the rest of their clusters too, with ids from n on.
        """
        out, layout = Prediction.empty(n, self.probe), self.states[0].layout

        def fill(whole: BatchMatrices) -> None:
            own = whole
            if asked:
                here = asked.take(np.flatnonzero(np.isin(asked.ids, units_in(whole, 0)[0])))
                own = BatchMatrices.of(layout, gather([here], problem.standard, each_curve=True))
            parts = partial(ObservedCurves.all_of, whole=whole, asked=own, variation=self.variation)
            found = self._mixed(partial(parts, effect_only=effect_only))
            out.fill(units_in(own, 0)[0], found)

        problem.laid_out(layout).map(fill).gather()
        return out

    def units(self, problem: Problem, asked: Asked) -> Prediction:
        """For fitted clusters, whose curves the problem keeps each, or for crossed levels."""
        out, layout = Prediction.empty(len(asked.numbers), self.probe), self.states[0].layout
        if asked.level == len(layout.model.levels):
            return self._mixed(lambda state: [ObservedUnits(state, asked, None)])

        def fill(matrices: BatchMatrices) -> None:
            ids = asked.among(matrices)
            found = self._mixed(lambda state: [ObservedUnits(state, asked, matrices)])
            out.fill(ids[ids >= 0], found)

        problem.laid_out(layout).map(fill).gather()
        return out

    def new(self, curves: Curves, loadings: Floats) -> Prediction:
        """For standardised curves that share no effect, each given its own readings."""
        out = Prediction.empty(len(loadings), self.probe)

        def fill(which: Ints) -> None:
            own = curves.take(which), loadings[which], self.variation
            at = int(group[which[0]]) if len(which) else 0
            out.fill(which, self._mixed(lambda state: [NewCurves(state.in_group(at), *own)]))

        # A few curves at a time, and of one group, so that their joint posterior stays small.
        group = loadings[:, : self.states[0].posterior.mean.groups].argmax(axis=1)
        order = np.argsort(group, kind="stable")
        run = (offsets(curves.sizes[order].clip(1))[1:] - 1) // _NEW_READINGS
        ends = np.flatnonzero(np.diff(run) | np.diff(group[order])) + 1
        InMemory[Ints](np.split(order, ends)).map(fill).gather()
        return out

    def family(self, members: Members, asked: Ints | Asked, seen: Sequence[Floats]) -> Prediction:
        """For some new curves of one cluster, or for some of their units, given them all."""
        return self._mixed(lambda state: [Family(state, members, asked, self.variation, seen)])

    def _mixed(self, parts: Callable[[State], Sequence[_Answering]]) -> Prediction:
        """By Welford's running update of the mixture's moments."""
        answers = (_joined([*map(self._in_pieces, parts(state))], 0) for state in self.states)
        out = next(answers)
        for count, other in enumerate(answers, start=2):
            gap = other.estimate - out.estimate
            spread = other.variance + _squares(self.probe, gap[..., None]) * (1 - 1 / count)
            variance = out.variance + (spread - out.variance) / count
            out = replace(out, estimate=out.estimate + gap / count, variance=variance)
        return out

    def _in_pieces(self, part: _Answering) -> Prediction:
        return _joined([self._allowing(part, probe) for probe in self.probe.pieces()], 1)

    def _allowing(self, part: _Answering, probe: Probe) -> Prediction:
        """The first version's answer, allowing for the error in theta that the others show.

        The estimate's variance over theta counts twice (Prasad and Rao): once for itself, and once
        because the fitted variance is biased down by as much. The degrees of freedom are
        Satterthwaite's, 2 / Var(log variance).
        """
        tick()
        state, answers = part.state, part.answers(probe)
        noise = self.noise(probe.t) if self.noise else 0.0
        estimate, variance, correction = next(answers)
        variance = variance + state.variances.sigma2 * noise
        floor, inverse_freedom = probe.diagonal(variance).clip(_ROUNDING), 0 * estimate
        moves = np.zeros((*estimate.shape, len(state.nudged)))
        for k, (moved, other, _) in enumerate(answers):
            other = other + state.nudged[k].sigma2 * noise
            inverse_freedom += np.log(other.clip(_ROUNDING) / floor) ** 2 / 2
            moves[..., k] = moved - estimate
        count = max(len(state.nudged), 1)
        variance = variance + correction + 2 * _squares(probe, moves) / count
        if self.variation:
            variance += extra_variance(state, self.variation, probe)
        if self.variation and self.noise:
            variance += noise * extra_noise(state, self.variation, probe.t)
        return Prediction(estimate, variance, inverse_freedom / count)


def _squares(probe: Probe, values: Floats) -> Floats:
    """The sums of squares of (n, k, r) values, in the form of n variances."""
    if probe.joint:
        return (values @ values.mT).reshape(len(values), -1)
    return np.asarray(np.einsum("nkr,nkr->nk", values, values))


def _joined(parts: list[Prediction], axis: int) -> Prediction:
    if len(parts) == 1:
        return parts[0]
    return Prediction(
        *(np.concatenate(x, axis) for x in zip(*(vars(p).values() for p in parts), strict=True))
    )
