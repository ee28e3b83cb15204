"""The cheapest study whose band is narrow enough."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.special import ndtri

from bayesmean.study.forecast import Forecast, Pilot
from bayesmean.study.schedules import Schedule

MOST_CURVES = 1_000_000
_FEWEST_CURVES = 3  # that a band can be calibrated on
_MOST_EXCESS = 4 / 3  # of the error over what the target half-width stands for


@dataclass(frozen=True)
class Choice:
    """A study and its cost."""

    cost: float
    n: int
    trials: int
    m: int
    design: Schedule


@dataclass(frozen=True)
class Budget:
    """A target half-width, for standardised y, and the costs of reaching it."""

    half_width: float
    prob: float
    curve_cost: float
    reading_cost: float
    cluster_cost: float = 0.0

    def cheapest(
        self,
        pilot: Pilot,
        trials: Sequence[int],
        readings: Sequence[int],
        designs: Sequence[Schedule],
    ) -> Choice | None:
        """The cheapest study among these choices, or None if none is good enough."""
        best = None
        for k, m, design in product(trials, readings, designs):
            each = self.cluster_cost + k * (self.curve_cost + m * self.reading_cost)
            most = min(int(best.cost / each), MOST_CURVES) if best else MOST_CURVES
            forecast = pilot.forecast(m, design, k) if most >= _FEWEST_CURVES else None
            n = forecast and self._curves(forecast, most)
            if n and (best is None or n * each < best.cost):
                best = Choice(n * each, n, k, m, design)
        return best

    def _curves(self, forecast: Forecast, most: int) -> int | None:
        """The fewest units that reach the target, if ``most`` do."""
        if not self._reached(forecast, most):
            return None
        counts = range(_FEWEST_CURVES, most)
        return _FEWEST_CURVES + bisect_left(counts, True, key=partial(self._reached, forecast))

    def _reached(self, forecast: Forecast, n: int) -> bool:
        # A few common times can give a band that is narrow only because they miss what lies
        # between them, so the error has to be small as well.
        error, half_width = forecast.at(n, self.prob)
        needed = ndtri((1 + self.prob) / 2) * np.sqrt(error)
        return bool(max(half_width, needed / _MOST_EXCESS) <= self.half_width)


def usual_readings(dims: int) -> list[int]:
    """The m that are tried by default: up to 256 on a line, and whole lattices on a surface."""
    sides = np.rint(np.geomspace(1, (256, 32, 10)[dims - 1], (64, 14, 14)[dims - 1]))
    return sorted({1, 2, 3, *(int(side) ** dims for side in sides)})


def usual_trials() -> list[int]:
    """The numbers of curves in a cluster that are tried by default."""
    return sorted({int(k) for k in np.rint(np.geomspace(1, 100, 28))})
