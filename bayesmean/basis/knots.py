"""Where to put a given number of knots."""

from collections.abc import Callable

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.basis.bsplines import SplineBasis
from bayesmean.basis.thin_plate import ThinPlateBasis
from bayesmean.model.kernels import TIE, SplinePrior


def basis_on(prior: SplinePrior, knots: Floats) -> Basis:
    """The basis of a prior on (K, d) knots."""
    return SplineBasis(prior, knots) if prior.dims == 1 else ThinPlateBasis(prior, knots)


class Candidates:
    """The data's points, from which knots are chosen.

    Args:
        points: (k, d) the distinct points, or a sample of them that holds the extremes of a line.
        complete: whether they are all there.
    """

    def __init__(self, prior: SplinePrior, points: Floats, complete: bool) -> None:
        self.prior, self.points, self._complete = prior, _sorted(points, prior), complete
        if np.linalg.matrix_rank(prior.polynomials(self.points)) < prior.flat_size:
            if prior.dims == 1:
                raise ValueError(
                    f"order={prior.order} needs at least {prior.order} distinct times, but t has "
                    f"{len(self.points)}. Lower order, or add readings at other times."
                )
            raise ValueError(
                f"The {len(self.points)} distinct points in t do not determine a polynomial of "
                f"degree {prior.order - 1}: they are too few, or lie on a line or a plane. "
                "Lower order, or leave out an axis."
            )

    def exhausted(self, count: int) -> bool:
        """Whether so many knots stand at every distinct point, which makes the basis exact."""
        return self._complete and count >= len(self.points)

    def basis(self, count: int, density: Callable[[Floats], Floats] | None = None) -> Basis:
        """The basis on about so many knots."""
        return basis_on(self.prior, self.knots(count, density))

    def knots(self, count: int, density: Callable[[Floats], Floats] | None = None) -> Floats:
        """(k, d) about so many of the points. On a line they crowd where ``density`` is high."""
        points = self.points
        if len(points) == 1:
            return np.vstack([points, points + 0.5])
        if count >= len(points):
            return points
        if self.prior.dims > 1:
            return _apart(points, count)
        return _along_line(points, count, density(points[1:]) if density else 1.0)


def _sorted(points: Floats, prior: SplinePrior) -> Floats:
    if prior.dims > 1:
        return np.asarray(points[np.lexsort(np.rint(points.T / TIE))])
    t = np.sort(points[:, 0])
    t = t[np.diff(t, prepend=-np.inf) > 2 * TIE]
    wraps = prior.periodic and t[-1] - t[0] > 1 - 2 * TIE
    return t[: -1 if wraps else None, None]


def _along_line(points: Floats, count: int, density: Floats | float) -> Floats:
    """Knots between evenly spaced and at the quantiles, so that every stretch gets some."""
    steps = np.sqrt(np.diff(points[:, 0])) * density
    steps += steps.mean() / 2
    for _ in range(3):  # a gap can hold no knot, so it must not claim more than one
        steps = steps.clip(max=steps.sum() / (count - 1))
    position = np.concatenate([[0], np.cumsum(steps)])
    targets = np.linspace(0, position[-1], count)
    chosen = np.rint(np.interp(targets, position, np.arange(len(points))) + 1e-6)
    return points.take(np.unique(chosen.astype(np.int64)), axis=0)


def _apart(points: Floats, count: int) -> Floats:
    """Each knot is the point farthest from those before it."""
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distance.round(9).argmax()))
    return points.take(np.unique(chosen), axis=0)
