"""A Newton search within bounds, for objectives that bring an estimate of their own curvature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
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
        lowest, highest = x <= low + _TOUCHING, x >= high - _TOUCHING
        free = ~((lowest & (gradient >= 0)) | (highest & (gradient <= 0)))
        step, gain = _step(gradient, point.curvature + correction, free, (reach, longest))
        while (blocked := (lowest & (step < 0)) | (highest & (step > 0))).any():
            free &= ~blocked  # or the step that the bound leaves need not lead downhill
            step, gain = _step(gradient, point.curvature + correction, free, (reach, longest))
        if gain < tolerance or np.abs(gradient[free]).max() < _FLAT / 10:  # or on a plateau
            return point
        cut = (-2 * step * (log_sds & (gradient > 0))).clip(1e-12, _DEEPEST_CUT)
        try:
            trial = objective((x - step * np.log1p(-cut) / cut).clip(low, high))
        except LinAlgError:
            trial = point
        shorter = min(reach, float(np.linalg.norm(step)))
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


def _step(
    gradient: Floats, curvature: Floats, free: Bools, reaches: tuple[float, float]
) -> tuple[Floats, float]:
    """The best step within about the first reach, and what one within the second would gain."""
    values, vectors = np.linalg.eigh(curvature[free][:, free])
    values, slopes = np.abs(values), gradient[free] @ vectors
    # Damping each direction by its slope bounds its step, and leaves short steps nearly whole.
    moves = [-slopes / (np.hypot(values, slopes / r) + _FLAT) for r in reaches]
    step = np.zeros_like(gradient)
    step[free] = vectors @ moves[0]
    return step, float(-slopes @ moves[1] / 2)


def _secant(old: Point[T], new: Point[T], correction: Floats) -> Floats:
    """Amend the curvature so that it explains how the gradient changed over the last step."""
    step, change = new.x - old.x, new.gradient - old.gradient
    if change @ step <= 0 or old.value - new.value > 2.0:
        return 0 * correction  # too far from the optimum for one quadratic to hold
    miss = change - ((old.curvature + new.curvature) / 2 + correction) @ step
    along = change / (change @ step)
    update = np.outer(miss, along)
    return np.asarray(correction + update + update.T - (miss @ step) * np.outer(along, along))


def _failure(reason: str) -> str:
    return (
        f"The search for lam and the variance components {reason}. Check y for stray values such "
        "as missing-value codes, or try a simpler curve_effect, a lower order or a fixed lam."
    )
