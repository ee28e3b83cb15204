"""The columns that a call asks for, and the schema that describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesmean._types import Floats
from bayesmean.data.axis import axes_over
from bayesmean.data.coding import Coding
from bayesmean.data.column import Column
from bayesmean.data.frame import Schema
from bayesmean.data.lookup import same_length
from bayesmean.data.table import Conditions


@dataclass(frozen=True)
class Request:
    """What long data and matrices have in common, once their columns are found.

    Attributes:
        t: one column for each axis.
        y_name: the name of the values.
        curve: the curve ids; None for independent rows.
        group: the groups, if any.
        covariates: each covariate, and whether its effect is smooth.
        weights: the weights, if any.
        domain: as the user gave it.
        period: as the user gave it.
        numeric: whether each covariate is a number, where these rows alone cannot tell.
    """

    t: Sequence[Column]
    y_name: str
    curve: Column | None
    group: Column | None
    covariates: Sequence[tuple[Column, bool]]
    weights: Column | None
    domain: Any
    period: Any
    numeric: Sequence[bool] = ()

    def times(self) -> list[pd.Index]:
        """The parsed times on each axis."""
        return [axis.times(cyclic=self.period is not None) for axis in self.t]

    def conditions(self, count: int, of: str) -> Conditions:
        """The parsed group and covariates of ``count`` rows, which errors call ``of``."""
        covariates = [values for values, _ in self.covariates]
        same_length([self.curve, self.group, *covariates], count, of)
        group = None if self.group is None else self.group.factor(sort=True)
        numeric = self.numeric or [values.is_numeric() for values in covariates]
        parsed = [
            values.numbers() if number else values.factor(sort=True)
            for values, number in zip(covariates, numeric, strict=True)
        ]
        return Conditions(count, group, parsed)

    def describe(
        self,
        times: Sequence[pd.Index],
        conditions: Conditions,
        share: Floats | None,
        weight_mean: float,
    ) -> Schema:
        """The schema of the readings in use.

        Args:
            times: their times on each axis.
            conditions: their groups and covariates.
            share: how much each row of ``conditions`` counts; None for equally.
            weight_mean: their average weight.
        """
        if not conditions.count:
            raise ValueError(
                f"There is nothing to fit: no reading of {self.y_name!r} has its value, its time "
                "and all else that was asked for. Look for empty columns."
            )
        group, title = conditions.group, "" if self.group is None else self.group.title
        return Schema(
            axes_over([axis.name for axis in self.t], times, self.domain, self.period),
            self.y_name,
            None if self.curve is None else self.curve.name,
            None if self.group is None else self.group.name,
            None if group is None else group.levels(title),
            Coding.of(self.covariates, conditions.covariates, share),
            None if self.weights is None else self.weights.name,
            weight_mean,
        )
