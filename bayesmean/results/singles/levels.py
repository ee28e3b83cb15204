"""The levels of a multilevel fit, by the user's names, and the units of each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.curves.levels import second_moments, unit_numbers
from bayesmean.curves.trajectories import conditions
from bayesmean.data import ModelFrame
from bayesmean.engine.sums import by_parent
from bayesmean.results.record import Record


def level_names(fit: Record) -> dict[str, int | None]:
    """Each random effect's position in `Model.shared`, outermost first; None for the curves'."""
    model = fit.solution.model
    order = [*range(len(model.levels))[::-1], *range(len(model.levels), len(model.shared))]
    shared: dict[str, int | None] = {
        model.shared[k].name: k for k in order if model.shared[k].effect
    }
    return shared | ({fit.schema.curve_name or "curve": None} if model.effect else {})


def level_of(fit: Record, name: object) -> int | None:
    """That position, for the argument ``level``."""
    names = level_names(fit)
    if name is None:
        return None
    if not isinstance(name, str) or name not in names:
        survey = " A survey's clusters have no effect." * fit.solution.model.design_based
        raise ValueError(
            f"level must be one of the fit's random effects, {list(names)}, not {name!r}.{survey}"
        )
    return names[name]


def seen_moments(fit: Record) -> list[Floats]:
    """`second_moments`, or none for a fit that does not hold its readings."""
    if "seen" not in fit.memo and isinstance(fit.frame, ModelFrame):
        fit.memo["seen"] = second_moments(fit.states(observed=True)[0], fit.kept("level").problem)
    return list(fit.memo.get("seen", []))


@dataclass(frozen=True)
class LevelUnits:
    """The clusters, or the crossed levels, of a frame's curves.

    Attributes:
        numbers, labels: (u,) as `unit_numbers` has them, and as the user does.
        loadings: (u, J) those of its curves' trajectories, on average.
        pairs: (2, ...) a unit's position and a curve's id, for each curve of each unit.
    """

    level: int
    numbers: Ints
    labels: pd.Index
    loadings: Floats
    pairs: Ints

    @staticmethod
    def of(fit: Record, frame: ModelFrame, level: int) -> "LevelUnits":
        model, schema, ids = fit.solution.model, fit.schema, np.arange(frame.n)
        loadings, groups = conditions(frame, model.mean), model.mean.groups
        if level == len(model.levels):
            curves = frame.curves()
            assert schema.crossed_levels is not None
            assert curves.design.crossed is not None
            each = curves.design.crossed * frame.n + curves.ids.repeat(curves.sizes)
            own, ids = np.divmod(np.unique(each), frame.n)
            numbers, labels = np.unique(own), schema.crossed_levels.rename(schema.crossed_name)
        elif frame.units is None:
            raise ValueError(
                f"level={model.shared[level].name!r} needs the column {schema.cluster_names[0]!r} "
                "in new, to say which curves belong together. Any label that was not fitted is new."
            )
        else:
            group = loadings[:, :groups].argmax(axis=1)
            own = unit_numbers(model, frame.units.clusters, group)[:, level]
            numbers = np.unique(own)
            if model.by_condition and not level:
                assert schema.levels is not None
                cluster = frame.cluster_labels[-1][numbers // groups]
                named = schema.levels.set_names(list(schema.group_names))[numbers % groups]
                columns = [x.to_frame(index=False) for x in (cluster, named)]
                labels = pd.MultiIndex.from_frame(pd.concat(columns, axis=1))
            else:
                labels = frame.cluster_labels[len(model.levels) - 1 - level][numbers]
        unit = np.searchsorted(numbers, own)
        order = np.argsort(unit, kind="stable")
        totals = by_parent(loadings[ids[order]], unit[order], len(numbers))
        averages = totals / np.bincount(unit)[:, None]
        return LevelUnits(level, numbers, labels, averages, np.array([unit, ids])[:, order])

    @property
    def first(self) -> Ints:
        """(u,) the id of a curve of each."""
        return np.asarray(
            self.pairs[1, np.searchsorted(self.pairs[0], np.arange(len(self.numbers)))]
        )

    def members(self, which: Ints) -> Ints:
        """The ids of the curves of some units."""
        return np.unique(self.pairs[1, np.isin(self.pairs[0], which)])
