"""The curves of a prediction, each kind with its way to predict some of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.curves import long
from bayesmean.curves.family import Members
from bayesmean.curves.levels import Asked, unit_numbers
from bayesmean.curves.trajectories import Prediction, Trajectories, conditions
from bayesmean.data import ModelFrame
from bayesmean.data.curves import Curves
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.problem import Problem
from bayesmean.results.record import Record
from bayesmean.results.singles.levels import LevelUnits, level_of, seen_moments
from bayesmean.results.singles.long import LongQuestion
from bayesmean.results.singles.subjects import newcomers, positions, taken

Question: TypeAlias = Trajectories | LongQuestion


class Targets(Protocol):
    """Fitted or new curves, or the mean curves of their clusters."""

    @property
    def level(self) -> int | None:
        """Their position in `Model.shared`; None for curves."""

    @property
    def labels(self) -> pd.Index:
        """(n,) under the name of what they are."""

    @property
    def loadings(self) -> Floats:
        """(n, J) on the terms of the mean."""

    def readings(self, k: int) -> Curves:
        """The curves behind one of them."""

    def prediction(self, question: Question, which: Ints) -> Prediction:
        """About those at some positions."""


def targets_of(fit: Record, new: Any, curves: Any, level: str | None) -> Targets:
    """What the arguments of `Fit.predict` ask about."""
    index = level_of(fit, level)
    if new is None:
        frame = fit.whole("predict without new=")
        if index is None:
            return FittedCurves(fit, positions(frame.labels, curves))
        units = LevelUnits.of(fit, frame, index)
        return FittedUnits(fit, units, positions(units.labels, curves))
    if curves is not None:
        raise ValueError("curves chooses among the fitted curves. With new, leave it out.")
    frame = newcomers(fit.schema, new)
    if index == len(fit.solution.model.levels):
        raise ValueError(f"The crossed level={level!r} has fitted curves only. Leave out new.")
    return NewTargets(fit, frame if fit.noise is None else fit.noise.weigh(frame), index)


@dataclass(frozen=True, eq=False)
class FittedCurves:
    """The fitted curves with these ids."""

    fit: Record
    ids: Ints
    level: None = None

    @property
    def labels(self) -> pd.Index:
        return self.fit.whole("predict").labels[self.ids]

    @property
    def loadings(self) -> Floats:
        return conditions(self.fit.whole("predict"), self.fit.solution.model.mean)[self.ids]

    def readings(self, k: int) -> Curves:
        return self.fit.whole("predict").curves(self.ids[k, None])

    def prediction(self, question: Question, which: Ints) -> Prediction:
        if isinstance(question, LongQuestion):
            return question.fitted(None, self.ids[which], self.loadings[which])
        kept, ids = self.fit.kept("predict without new="), self.ids[which]
        whole, everyone = kept.frame, np.arange(kept.frame.n)
        if np.array_equal(ids, everyone):
            return question.observed(kept.each_curve(), whole.n)
        others = everyone[:0]
        if self.fit.solution.model.levels and whole.units:
            others = np.setdiff1d(_in_clusters(whole, whole.units.clusters[ids, 0]), ids)
        around = taken(whole, np.concatenate([ids, others]))
        asked = around.curves(np.arange(len(ids))) if len(others) else None
        return question.observed(kept.each_curve(around), len(ids), asked)


@dataclass(frozen=True, eq=False)
class FittedUnits:
    """The mean curves of the fitted units at these positions."""

    fit: Record
    units: LevelUnits
    ids: Ints

    @property
    def level(self) -> int:
        return self.units.level

    @property
    def labels(self) -> pd.Index:
        return self.units.labels[self.ids]

    @property
    def loadings(self) -> Floats:
        return self.units.loadings[self.ids]

    def readings(self, k: int) -> Curves:
        return self.fit.whole("predict").curves(self.units.members(self.ids[k, None]))

    def prediction(self, question: Question, which: Ints) -> Prediction:
        units, ids, kept = self.units, self.ids[which], self.fit.kept("predict without new=")
        if isinstance(question, LongQuestion):
            return question.fitted(units.level, units.first[ids], units.loadings[ids])
        problem, whole = kept.each_curve(), kept.frame
        if whole.units and units.level < len(problem.model.levels) and len(ids) < len(units.labels):
            problem = _of_clusters(self.fit, whole.units.clusters[units.members(ids), 0])
        asked = Asked(units.level, units.numbers[ids], units.loadings[ids])
        return replace(question, variation=None).units(problem, asked)


@dataclass(frozen=True, eq=False)
class NewTargets:
    """The curves of a frame that was not fitted or, given a level, their units' mean curves."""

    fit: Record
    frame: ModelFrame
    level: int | None

    @property
    def labels(self) -> pd.Index:
        return self._units.labels if self._units else self.frame.labels

    @property
    def loadings(self) -> Floats:
        return self._units.loadings if self._units else self._loadings

    def readings(self, k: int) -> Curves:
        own = np.array([k])
        return self.frame.curves(self._units.members(own) if self._units else own)

    def prediction(self, question: Question, which: Ints) -> Prediction:
        if isinstance(question, LongQuestion):
            new = long.Members(self._curves, self._loadings, self._numbers, self._curves.ids < 0)
            ids = self._units.first[which] if self._units else which
            return question.new(self.level, new, ids, self.loadings[which])
        if not self.fit.solution.model.shared:
            return question.new(self._curves.take(which), self._loadings[which])
        units, out = self._units, Prediction.empty(len(which), question.probe)
        seen = seen_moments(self.fit) if question.variation else []
        question = replace(question, variation=None) if units else question
        member = units.first[which] if units else which
        outer = self._numbers[:, -1] if self._numbers.size else np.arange(self.frame.n)
        group = self._loadings[member, : self.fit.solution.model.mean.groups].argmax(axis=1)
        keys = np.column_stack([outer[member], group])  # the groups' variances may differ
        for key in np.unique(keys, axis=0):
            cluster, own = key[0], np.flatnonzero((keys == key).all(axis=1))
            ids = np.flatnonzero(outer == cluster)
            asked: Ints | Asked = np.searchsorted(ids, member[own])
            if units:
                numbers = self._numbers[member[own], units.level]
                asked = Asked(units.level, numbers, units.loadings[which[own]])
            about = self._loadings[ids], self._numbers[ids], self._crossed[ids]
            members = Members(self._curves.take(ids), *about, self._fitted(cluster))
            out.fill(own, question.family(members, asked, seen))
        return out

    @cached_property
    def _units(self) -> LevelUnits | None:
        return None if self.level is None else LevelUnits.of(self.fit, self.frame, self.level)

    @cached_property
    def _loadings(self) -> Floats:
        return conditions(self.frame, self.fit.solution.model.mean)

    @cached_property
    def _curves(self) -> Curves:
        """Standardised and by id, those without readings too."""
        read = self.fit.solution.standard.curves(self.fit.as_gaussian(self.frame).curves())
        return Curves(read.design, read.y, self.frame.sizes, np.arange(self.frame.n))

    @cached_property
    def _numbers(self) -> Ints:
        """(n, levels) each curve's units, by the fit's numbers. New ones' are negative."""
        frame, model = self.frame, self.fit.solution.model
        if not model.levels:
            return np.zeros((frame.n, 0), dtype=np.int64)
        clusters = np.tile(~np.arange(frame.n)[:, None], len(self.fit.schema.cluster_names))
        if frame.units:
            fitted = self.fit.whole("A new curve that names its cluster").cluster_labels
            for k, own in enumerate(frame.units.clusters.T):
                known = fitted[k].get_indexer(frame.cluster_labels[k])[own]
                clusters[:, k] = np.where(known < 0, ~own, known)
        return unit_numbers(model, clusters, self._loadings[:, : model.mean.groups].argmax(axis=1))

    @cached_property
    def _crossed(self) -> Floats:
        """Each crossed level's share of each curve. An unknown one, coded -1, comes last."""
        frame, curves = self.frame, self._curves
        shares = np.zeros((frame.n, self.fit.solution.layout.crossed_levels + 1))
        if curves.design.crossed is not None:
            owner = curves.ids.repeat(curves.sizes)
            np.add.at(shares, (owner, curves.design.crossed), 1 / curves.sizes[owner])
            shares[frame.unread[0], frame.unread[1].crossed] = 1.0
        return shares

    def _fitted(self, cluster: int) -> BatchMatrices | None:
        if cluster < 0 or not self._numbers.size:
            return None
        problem = _of_clusters(self.fit, np.array([cluster]))
        (matrices,) = problem.laid_out(self.fit.states()[0].layout).gather()
        return matrices


def _in_clusters(frame: ModelFrame, outermost: Ints) -> Ints:
    assert frame.units
    return np.flatnonzero(np.isin(frame.units.clusters[:, 0], outermost))


def _of_clusters(fit: Record, outermost: Ints) -> Problem:
    kept = fit.kept("predict")
    return kept.each_curve(taken(kept.frame, _in_clusters(kept.frame, outermost)))
