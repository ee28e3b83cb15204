"""The columns that a call asks for, and the schema that describes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Floats
from bayesmean.data.axis import axes_over
from bayesmean.data.coding import Coding, Marked
from bayesmean.data.column import Column
from bayesmean.data.factor import Factor, joint_name
from bayesmean.data.frame import Schema
from bayesmean.data.lookup import same_length
from bayesmean.data.nesting import Nesting
from bayesmean.data.table import Conditions, levels_of


@dataclass(frozen=True)
class Request:
    """What long data and matrices have in common, once their columns are found.

    Attributes:
        t: one column for each axis.
        y_name: the name of the values.
        curve: the columns that name a curve; none for independent rows.
        group: the columns that name a group, if any.
        covariates: each covariate, and the kind of its effect.
        weights: the weights, if any.
        domain: as the user gave it.
        period: as the user gave it.
        cluster: the columns of clusters, outermost first.
        crossed, sampling_weights, strata: those columns, if any.
        numeric: whether each covariate is a number, where these rows alone cannot tell.
    """

    t: Sequence[Column]
    y_name: str
    curve: Sequence[Column]
    group: Sequence[Column]
    covariates: Sequence[tuple[Column, Marked]]
    weights: Column | None
    domain: Any
    period: Any
    cluster: Sequence[Column] = ()
    crossed: Column | None = None
    sampling_weights: Column | None = None
    strata: Column | None = None
    numeric: Sequence[bool] = ()

    @property
    def columns(self) -> list[Column]:
        """The columns that describe a row: all but its times, value and precision."""
        given = [*self.curve, *self.group, *(values for values, _ in self.covariates)]
        given += self.cluster
        optional = (self.crossed, self.sampling_weights, self.strata)
        return given + [values for values in optional if values is not None]

    def with_columns(self, columns: Sequence[Column]) -> "Request":
        """The same request of other `columns`, given in the same order."""
        new = iter(columns)
        return replace(
            self,
            curve=[next(new) for _ in self.curve],
            group=[next(new) for _ in self.group],
            covariates=[(next(new), kind) for _, kind in self.covariates],
            cluster=[next(new) for _ in self.cluster],
            crossed=None if self.crossed is None else next(new),
            sampling_weights=None if self.sampling_weights is None else next(new),
            strata=None if self.strata is None else next(new),
        )

    def times(self) -> list[pd.Index]:
        """The parsed times on each axis."""
        return [axis.times(cyclic=self.period is not None) for axis in self.t]

    def conditions(self, count: int, of: str) -> Conditions:
        """The parsed conditions of ``count`` rows, which errors call ``of``."""
        covariates = [values for values, _ in self.covariates]
        same_length(self.columns, count, of)
        numeric = self.numeric or [values.is_numeric() for values in covariates]
        parsed = [
            values.numbers() if number else values.factor(sort=True)
            for values, number in zip(covariates, numeric, strict=True)
        ]
        crossed = None if self.crossed is None else self.crossed.factor(sort=True)
        nesting = Nesting.of(self.cluster, self.strata, self.sampling_weights)
        return Conditions(count, levels_of(self.group), parsed, crossed, nesting)

    def describe(
        self,
        times: Sequence[pd.Index],
        conditions: Conditions,
        share: Floats | None,
        weight_mean: float,
        nest: bool,
    ) -> Schema:
        """The schema of the readings in use.

        Args:
            times: their times on each axis.
            conditions: all else about them.
            share: the share of its curve that each row of ``conditions`` is; None for all of it.
            weight_mean: their average weight.
            nest: see `Schema.nest`.
        """
        if not conditions.count:
            raise ValueError(
                f"There is nothing to fit: no reading of {self.y_name!r} has its value, its time "
                "and all else that was asked for. Look for empty columns."
            )
        nesting, sampling_weight_mean = conditions.nesting, 1.0
        if nesting.weight is not None:
            sampling_weight_mean = float(np.average(nesting.weight, weights=share))
            share = nesting.weight if share is None else nesting.weight * share
        curve, group, cluster = (
            tuple(values.name for values in columns)
            for columns in (self.curve, self.group, self.cluster)
        )
        return Schema(
            axes_over([axis.name for axis in self.t], times, self.domain, self.period),
            self.y_name,
            joint_name(curve),
            joint_name(group),
            _levels(conditions.group),
            Coding.of(self.covariates, conditions.covariates, share),
            _name(self.weights),
            weight_mean,
            curve_names=curve,
            group_names=group,
            cluster_names=cluster,
            crossed_name=_name(self.crossed),
            crossed_levels=_levels(conditions.crossed),
            sampling_weight_name=_name(self.sampling_weights),
            sampling_weight_mean=sampling_weight_mean,
            stratum_name=_name(self.strata),
            strata=_levels(nesting.stratum),
            nest=nest,
        )


def _name(values: Column | None) -> str | None:
    return None if values is None else values.name


def _levels(values: Factor | None) -> pd.Index | None:
    return None if values is None else values.levels()
