"""Where to put a given number of knots."""

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.basis.basis import Basis
from bayesmean.basis.bsplines import SplineBasis
from bayesmean.basis.thin_plate import ThinPlateBasis
from bayesmean.model.kernels import TIE, SplinePrior

#: Times closer than this share of their range share a knot. Single precision blurs them as much.
_NEAR = 2e-7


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

    def basis(self, count: int) -> Basis:
        """The basis on about so many knots."""
        return basis_on(self.prior, self.knots(count))

    def knots(self, count: int) -> Floats:
        """(k, d) about so many of the points, spread over them all."""
        points = self.points
        if len(points) == 1:
            return np.vstack([points, points + 0.5])
        if count >= len(points):
            return points
        return _apart(points, count) if self.prior.dims > 1 else _along_line(points, count)

    def between(self, knots: Floats) -> Floats:
        """Points that lie far from some knots: on a line, the middle one after each knot."""
        if self.prior.dims > 1:
            return self.points[:: 1 + len(self.points) // (4 * len(knots))]
        t, edges = self.points[:, 0], np.append(knots, self.points[-1])
        middles = np.interp((edges[1:] + edges[:-1]) / 2, t, np.arange(len(t)))
        first, last = np.searchsorted(t, edges[:-1], "right"), np.searchsorted(t, edges[1:]) - 1
        nearest: Ints = np.rint(middles + 1e-6).astype(np.int64).clip(first, last)
        return self.points[nearest]

    def refined(self, knots: Floats, factors: Floats, count: int) -> Basis:
        """The basis on about so many knots. On a line they are denser than some others, after
        each of those, in proportion to its factor."""
        if self.prior.dims > 1 or count >= len(self.points):
            return self.basis(count)
        position = np.concatenate([[0], np.cumsum(factors[:-1])])
        if self.prior.periodic:
            knots, position = np.append(knots, knots[0] + 1), np.append(position, factors.sum())
        return basis_on(
            self.prior,
            _evenly(self.points, np.interp(self.points[:, 0], knots.ravel(), position), count),
        )


def _sorted(points: Floats, prior: SplinePrior) -> Floats:
    if prior.dims > 1:
        return np.asarray(points[np.lexsort(np.rint(points.T / TIE))])
    t = np.sort(points[:, 0])
    t = t[np.diff(t, prepend=-np.inf) > max(_NEAR * float(np.ptp(t)), 2 * TIE)]
    wraps = prior.periodic and t[-1] - t[0] > 1 - _NEAR
    return t[: -1 if wraps else None, None]


def _along_line(points: Floats, count: int) -> Floats:
    """Knots between evenly spaced and at the quantiles, so that every stretch gets some."""
    steps = np.sqrt(np.diff(points[:, 0]))
    steps += steps.mean() / 2
    for _ in range(3):  # a gap can hold no knot, so it must not claim more than one
        steps = steps.clip(max=steps.sum() / (count - 1))
    return _evenly(points, np.concatenate([[0], np.cumsum(steps)]), count)


def _evenly(points: Floats, position: Floats, count: int) -> Floats:
    """The points nearest to so many even steps in their positions."""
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
