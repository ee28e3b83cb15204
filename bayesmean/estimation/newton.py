"""A Newton search within bounds, for objectives that bring an estimate of their own curvature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numba import njit
from scipy.linalg import LinAlgError

from bayesmean._types import Bools, Floats

T = TypeVar("T")

_MOST_STEPS = 200
_LONGEST_STEP = 1.25
_DEEPEST_CUT = 0.95  # the share of a variance, beyond which a step in its log is not stretched more
_FLAT = 1e-4  # added to the curvature, so that the search does not drift along a plateau
_TOUCHING = 1e-6  # a distance from a bound that leaves no room for a step
_NEGLIGIBLE = 0.1  # a gain in deviance that rounding may hide, and that moves no band
_CREEPING = 1.0  # the same at the last step: under a standard error, along a ridge to a bound


class ConvergenceError(RuntimeError):
    """The search for the hyperparameters did not reach an optimum."""

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self._best = best


@dataclass(frozen=True)
class Point(Generic[T]):
    """An objective's value at x, with its gradient, its curvature and whatever else it made."""

    x: Floats
    value: float
    gradient: Floats
    curvature: Floats
    result: T


def minimise(
    objective: Callable[[Floats], Point[T]],
    start: Floats | Point[T],
    bounds: Floats,
    tolerance: float,
    longest: float = _LONGEST_STEP,
    log_sds: Bools | bool = False,
) -> Point[T]:
    """Descend until a full step is expected to gain less than ``tolerance``.

    Args:
        objective: may raise LinAlgError, which marks a step as too long.
        bounds: (2, p) lower and upper. Equal bounds hold a coordinate fixed.
        longest: how far one step may go in any direction.
        log_sds: which coordinates are logs of sds. One that is too large takes Fisher's scoring
            step in its variance, since no such step in its log is longer than a half.
    """
    low, high = bounds
    point = start if isinstance(start, Point) else objective(start.clip(low, high))
    correction, reach = np.zeros_like(point.curvature), longest
    for _ in range(_MOST_STEPS):
        x, gradient = point.x, point.gradient
        held = np.array([x <= low + _TOUCHING, x >= high - _TOUCHING])
        step, gain = _step(gradient, point.curvature + correction, held, reach, longest)
        if gain <= tolerance:
            return point
        cut = (-2 * step * (log_sds & (gradient > 0))).clip(1e-12, _DEEPEST_CUT)
        try:
            trial = objective((x - step * np.log1p(-cut) / cut).clip(low, high))
        except LinAlgError:
            trial = point
        shorter = min(reach, math.sqrt(step @ step))
        if trial.value < point.value:
            as_hoped = trial.value - point.value < 0.15 * gradient @ (trial.x - x)
            correction = _secant(point, trial, correction)
            point, reach = trial, min(2 * reach, longest) if as_hoped else shorter / 2
        elif gain < _NEGLIGIBLE and not correction.any() and reach < longest:
            return point
        elif reach > 1e-7:
            correction, reach = 0 * correction, shorter / 3
        elif np.isfinite(gain):  # not even the shortest step descends, so rounding hides the rest
            return point
        else:
            raise ConvergenceError(_failure("met numbers that are not finite"), point)
    if gain < _CREEPING:
        return point
    raise ConvergenceError(_failure(f"took {_MOST_STEPS} steps without settling"), point)


def descend(objective: Callable[[Floats], Point[T]], start: Point[T], *limits: Any) -> Point[T]:
    """`minimise`, where any gain on the start is welcome even if the search does not settle."""
    try:
        return minimise(objective, start, *limits)
    except ConvergenceError as error:
        best: Point[T] = error._best
        return best


@njit(cache=True, nogil=True, error_model="numpy")
def _step(
    gradient: Floats, curvature: Floats, held: Bools, reach: float, longest: float
) -> tuple[Floats, float]:
    """The best step within about ``reach``, and what one within ``longest`` would gain.

    ``held`` says which coordinates touch their lower bound, and which their upper.
    """
    p = len(gradient)
    free = [i for i in range(p) if not held[int(gradient[i] < 0), i]]
    while True:
        step, gain, own, steepest = np.zeros(p), 0.0, np.empty((len(free), len(free))), 0.0
        for a, i in enumerate(free):
            steepest = max(steepest, abs(gradient[i]))
            for b, j in enumerate(free):
                own[a, b] = curvature[i, j]
        if not math.isfinite(own.sum() + gradient.sum()):
            return np.full(p, np.nan), np.nan
        if steepest < _FLAT / 10:  # on a plateau
            return step, gain
        values, vectors = np.linalg.eigh(own)
        # Damping each direction by its slope bounds its step, and leaves short steps nearly whole.
        for k, value in enumerate(values):
            slope = 0.0
            for a, i in enumerate(free):
                slope += gradient[i] * vectors[a, k]
            gain += slope**2 / (math.hypot(value, slope / longest) + _FLAT) / 2
            move = slope / (math.hypot(value, slope / reach) + _FLAT)
            for a, i in enumerate(free):
                step[i] -= move * vectors[a, k]
        left = [i for i in free if not held[int(step[i] > 0), i]]
        if len(left) == len(free):
            return step, gain
        free = left  # or the step that the bounds leave need not lead downhill


def _secant(old: Point[T], new: Point[T], correction: Floats) -> Floats:
    """Amend the curvature so that it explains how the gradient changed over the last step."""
    step, change = new.x - old.x, new.gradient - old.gradient
    if old.value - new.value > 2.0 or change @ step <= 0:
        return 0 * correction  # too far from the optimum for one quadratic to hold
    miss = change - ((old.curvature + new.curvature) / 2 + correction) @ step
    along = change / (change @ step)
    update = (miss - miss @ step / 2 * along)[:, None] * along
    return np.asarray(correction + update + update.T)


def _failure(reason: str) -> str:
    return (
        f"The search for lam and the variance components {reason}. Check y for stray values such "
        "as missing-value codes, or try a simpler curve_effect, a lower order or a fixed lam."
    )
