"""The effects that fitted curves share: those of each cluster, and of each crossed level.

A *level* is a position in `Model.shared`, and its *units* are its clusters or crossed levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.terms import Answer, Terms, between_knots
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import Additive
from bayesmean.estimation.problem import Problem
from bayesmean.linalg.rows import DenseRows
from bayesmean.model.model import Model


def unit_numbers(model: Model, clusters: Ints, groups: Ints) -> Ints:
    """(n, levels of nesting) a number for each curve's unit, innermost first."""
    by_condition = [clusters[:, -1] * model.mean.groups + groups] * model.by_condition
    return np.column_stack([*by_condition, *clusters.T[::-1]])


def units_in(matrices: BatchMatrices, level: int) -> tuple[Ints, Ints]:
    """The id of each column of a batch, and the position of its unit among the batch's."""
    ids = np.concatenate([part.blocks.ids for part in matrices.parts])
    unit = np.concatenate([part.view.repeat(part.blocks.widths) for part in matrices.parts])
    for parents in matrices.parents[:level]:
        unit = parents[unit]
    return ids, unit


def numbers_in(matrices: BatchMatrices, level: int) -> Ints:
    """The number of each of a batch's units."""
    model, numbers = matrices.layout.model, []
    for blocks in (part.blocks for part in matrices.parts):
        assert blocks.units
        own = unit_numbers(model, blocks.units.clusters, blocks.groups)[:, level]
        numbers.append(own.repeat(blocks.widths))
    first = np.unique(units_in(matrices, level)[1], return_index=True)[1]
    return np.asarray(np.concatenate(numbers)[first])


@dataclass(frozen=True)
class Asked:
    """Some units of one level.

    Attributes:
        numbers: (n,) as `unit_numbers` has them, or the positions of crossed levels.
        loadings: (n, J) of their mean curves; None to ask for their own effects alone.
    """

    level: int
    numbers: Ints
    loadings: Floats | None

    def among(self, matrices: BatchMatrices) -> Ints:
        """The position here of each of a batch's units; -1 if it is not asked."""
        found = pd.Index(numbers_in(matrices, self.level))
        return np.asarray(pd.Index(self.numbers).get_indexer(found))


class ObservedUnits:
    """The asked units that lie in a batch or, without one, the asked levels of a crossed factor.

    Attributes:
        ids: their positions among those that were asked.
    """

    def __init__(self, state: State, asked: Asked, matrices: BatchMatrices | None) -> None:
        layout, mean, self.state = state.layout, state.layout.in_view, state
        if matrices:
            ids = asked.among(matrices)
            own, self.ids = np.flatnonzero(ids >= 0), ids[ids >= 0]
            found = (version.posteriors(matrices)[1][asked.level] for version in state.versions)
            depth = 1 if asked.loadings is None else len(layout.model.levels) - asked.level
            used = np.r_[: depth * layout.shared_widths[0], -layout.width : 0]
            self.views = [(x[np.ix_(own, used)], y[np.ix_(own, used, used)]) for x, y in found]
            shared, per_view = np.ones((len(own), depth), bool), np.ones_like(own)
        else:
            assert state.crossed
            self.ids, self.views = np.arange(len(asked.numbers)), [state.crossed]
            shared = asked.numbers[:, None] == np.arange(layout.crossed_levels)
            per_view = np.array([len(shared)])
        of_mean: Floats = np.zeros((len(self.ids), mean.terms))
        if asked.loadings is not None:
            of_mean = asked.loadings[self.ids][:, -mean.terms :]
            of_mean[:, 0] = 1.0 if layout.separate else of_mean[:, 0]
        self.loadings = DenseRows(np.hstack([of_mean, shared]), per_view)

    def answers(self, probe: Probe) -> Iterator[Answer]:
        """For each version of the state; only the first is ever joint."""
        state, mean, loadings = self.state, self.state.layout.in_view, self.loadings.matrix
        between = between_knots(state, mean, probe, loadings[:, : mean.terms])
        for views in self.views:
            terms = Terms.of(state, mean, probe, loadings.shape[1] - mean.terms)
            estimate, variance, _ = terms.moments(*views, self.loadings)
            yield estimate, variance + between, 0.0
            between, probe = probe.diagonal(between), probe.pointwise


@dataclass(frozen=True)
class _Sums(Additive):
    """For each level of nesting, the sum of E v v' over its units, and their number."""

    moments: Floats
    counts: Floats


def second_moments(state: State, problem: Problem) -> list[Floats]:
    """For each level, the average over its units of E v v' at the sites, given all readings.

    That is one step of EM from G towards a free covariance.
    """
    layout, out = state.layout, []
    if layout.model.levels:
        sums = problem.laid_out(layout).map(partial(_sums, state)).total()
        out = list(sums.moments / sums.counts[:, None, None])
    if state.crossed:
        (beta,), (covariance,) = state.crossed
        count, width = layout.crossed_levels, layout.shared_widths[-1]
        whole = (covariance + beta @ beta.T)[:width, :width].reshape((count, width // count) * 2)
        out.append(np.trace(whole, axis1=0, axis2=2) / count)
    return out


def _sums(state: State, matrices: BatchMatrices) -> _Sums:
    q, found = state.layout.shared_widths[0], state.posteriors(matrices)[1][:-1]
    moments = [(cov[:, :q, :q] + beta[:, :q] @ beta[:, :q].mT).sum(axis=0) for beta, cov in found]
    return _Sums(np.array(moments), np.array([len(beta) for beta, _ in found], dtype=np.float64))
