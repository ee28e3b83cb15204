"""Curves within clusters within strata, and the weights with which they were sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.column import Column
from bayesmean.data.curves import Units
from bayesmean.data.factor import Factor, combined, named


@dataclass(frozen=True)
class Nesting:
    """Each row's place in a nested design or a survey.

    Attributes:
        clusters: its own id at each level, outermost first.
        stratum: its stratum, if there are strata.
        weight: its sampling weight as given, if there are any.
        weight_name: the name of those weights.
    """

    clusters: Sequence[Factor] = ()
    stratum: Factor | None = None
    weight: Floats | None = None
    weight_name: str = ""

    @staticmethod
    def of(clusters: Sequence[Column], strata: Column | None, weights: Column | None) -> "Nesting":
        """Parse columns of equal length."""
        ids = [level.factor(sort=False) for level in clusters]
        stratum = None if strata is None else strata.factor(sort=True)
        if weights is None:
            return Nesting(ids, stratum)
        weight = weights.numbers()
        if (weight < 0).any():
            weights.refuse(weight < 0, "Give a positive sampling weight, or zero to drop a curve.")
        return Nesting(ids, stratum, weight, weights.name)

    def __bool__(self) -> bool:
        return bool(self.factors) or self.weight is not None

    def __getitem__(self, rows: Ints) -> "Nesting":
        return Nesting(
            [ids[rows] for ids in self.clusters],
            self.stratum and self.stratum[rows],
            None if self.weight is None else self.weight[rows],
            self.weight_name,
        )

    @property
    def factors(self) -> list[Factor]:
        """The strata, if there are any, and then the clusters."""
        return self.path(nest=True)

    def path(self, nest: bool) -> list[Factor]:
        """The columns that name an innermost cluster. See `Schema.nest`."""
        return [self.stratum, *self.clusters] if nest and self.stratum else list(self.clusters)

    def nests(self) -> bool:
        """Whether the ids of outermost clusters start again in each stratum."""
        if not self.clusters or self.stratum is None:
            return False
        return starts_again(self.clusters[0], self.stratum)

    def identify(self, ids: Factor, nest: bool) -> Factor:
        """Each row's curve: its own id, with those of its clusters if it is not unique without."""
        if not self.clusters:
            return ids
        curves = combined([*self.path(nest), ids])
        own = ids.codes[curves.first_rows()]
        return ids if np.bincount(own).max(initial=0) <= 1 else curves

    def check_constant(self, curve: Factor, read: Bools) -> None:
        """Refuse a curve whose readings have several sampling weights or strata."""
        if self.weight is not None:
            rows = np.flatnonzero(read & (curve.codes >= 0) & ~np.isnan(self.weight))
            if (at := _changes(self.weight[rows], curve[rows])) is not None:
                first, other = self.weight[rows[at]]
                raise ValueError(
                    f"`sampling_weights` ({self.weight_name!r}) is both {first} and {other} in "
                    f"curve {curve.label(rows[at[0]])}. Give each curve one sampling weight; the "
                    "precisions of single readings go in `weights`."
                )
        if self.stratum is not None:
            rows = np.flatnonzero(read & (curve.codes >= 0) & (self.stratum.codes >= 0))
            check_one_stratum(curve[rows], self.stratum[rows], "curve")

    def units(
        self, nest: bool, strata: pd.Index | None, weight_mean: float
    ) -> tuple[Units | None, tuple[pd.Index, ...]]:
        """With a row for each curve: their units, and the labels of each level's clusters."""
        if not self:
            return None, ()
        path, depth = self.path(nest), len(self.clusters)
        levels = [combined(path[: k + 1]).used() for k in range(len(path) - depth, len(path))]
        weight = np.ones(len(self.factors[0].codes)) if self.weight is None else self.weight
        clusters = np.empty((len(weight), depth), dtype=np.int64)
        for k, level in enumerate(levels):
            clusters[:, k] = level.codes
        stratum = np.zeros(len(weight), dtype=np.int64)
        if self.stratum is not None and strata is not None:
            stratum = self.stratum.positions(strata)
            if levels:
                check_one_stratum(levels[0], self.stratum, "cluster")
        units = Units(clusters, weight if self.weight is None else weight / weight_mean, stratum)
        return units, tuple(named(level.levels(), level.name) for level in levels)

    def deepened(self, names: Sequence[str], curve: Factor) -> "Nesting":
        """With further inner levels, at which each curve has a new cluster to itself."""
        labels = pd.Index([f"new {k}" for k in range(len(curve.labels))])
        inner = [Factor(curve.codes, labels, name) for name in names]
        return replace(self, clusters=[*self.clusters, *inner])


def starts_again(ids: Factor, stratum: Factor) -> bool:
    """Whether strata share most of the ids that they could share. A few shared ids are slips."""
    first = combined([stratum, ids]).first_rows()
    shared = len(first) - len(np.unique(ids.codes[first]))
    return bool(2 * shared > len(first) - np.bincount(stratum.codes[first]).max(initial=0))


def check_one_stratum(ids: Factor, stratum: Factor, noun: str) -> None:
    """Refuse a curve or a cluster that lies in several strata."""
    if (at := _changes(stratum.codes, ids)) is not None:
        raise ValueError(
            f"`strata` ({stratum.name!r}) is both {stratum.label(at[0])} and "
            f"{stratum.label(at[1])} in {noun} {ids.label(at[0])} of {ids.name!r}. A {noun} lies "
            f"in one stratum: correct it, or if these are two {noun}s, give them different ids."
        )


def _changes(values: Floats | Ints, within: Factor) -> list[int] | None:
    """Two rows with one label and different values, if there are any."""
    first = within.first_rows()[within.codes]
    differs = np.flatnonzero(values != values[first])
    return [first[differs[0]], differs[0]] if len(differs) else None
