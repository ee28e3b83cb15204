"""The result of `bayesmean.two_stage`."""

from dataclasses import dataclass

from bayesmean.data import ModelFrame
from bayesmean.results.estimate import Estimate
from bayesmean.results.record import Record
from bayesmean.study.two_stage import Average


@dataclass(frozen=True, eq=False, repr=False)
class TwoStage(Estimate):
    """The average of curves that were smoothed one by one.

    Its band is the t interval from the spread of the smoothed curves, widened for the bias that
    they share. ``calibrate=False`` gives the spread alone, with normal tails.
    """

    _pooled: Record

    @staticmethod
    def _of(pooled: Record, average: Average) -> "TwoStage":
        return TwoStage(pooled.answered_by(average).estimand, pooled)

    @property
    def lam(self) -> float:
        """The lambda of (18), for time rescaled to [0, 1]. All curves share it."""
        return self._pooled.lam

    def _data(self) -> ModelFrame:
        return self._pooled.whole("two_stage")
