"""Where to put a given number of knots."""

from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.descriptives import Descriptives
from bayesmean.model.kernels import SplinePrior
from bayesmean.solvers.basis import Basis, ThinPlateBasis
from bayesmean.solvers.bsplines import SplineBasis
from bayesmean.solvers.state_space import TIE


def basis_on(prior: SplinePrior, knots: Floats) -> Basis:
    """The basis of a prior on (K, d) knots."""
    return SplineBasis(prior, knots) if prior.dims == 1 else ThinPlateBasis(prior, knots)


class Candidates:
    """The data's points, from which knots are chosen."""

    def __init__(self, prior: SplinePrior, descriptives: Descriptives) -> None:
        self.prior, self._descriptives = prior, descriptives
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

    @cached_property
    def points(self) -> Floats:
        """(k, d) distinct points, sorted."""
        descriptives = self._descriptives
        if self.prior.dims > 1:
            return np.asarray(descriptives.points[np.lexsort(np.rint(descriptives.points.T / TIE))])
        t = np.sort(
            np.concatenate([descriptives.low, descriptives.points[:, 0], descriptives.high])
        )
        t = t[np.diff(t, prepend=-np.inf) > 2 * TIE]
        wraps = self.prior.periodic and t[-1] - t[0] > 1 - 2 * TIE
        return t[: -1 if wraps else None, None]

    def exhausted(self, count: int) -> bool:
        """Whether so many knots stand at every distinct point, which makes the basis exact."""
        return self._descriptives.complete and count >= len(self.points)

    def rounded(self, count: int, most: int) -> int:
        """So many knots within the limit, or all the points if those are not many more."""
        whole = self.exhausted(min(max(3 * count // 2, 64), most))
        return len(self.points) if whole else count if 3 * count < 2 * most else most

    def basis(self, count: int) -> Basis:
        """The basis on about so many knots."""
        return basis_on(self.prior, self.knots(count))

    def knots(self, count: int) -> Floats:
        """(k, d) about so many of the points, spread over them all."""
        points = self.points
        if len(points) == 1:
            points = np.vstack([points, points + 0.5])
        elif count < len(points):
            points = _along_line(points, count) if self.prior.dims == 1 else _apart(points, count)
        return points


def _along_line(points: Floats, count: int) -> Floats:
    """Knots half-way between evenly spaced and at the quantiles, so that sparse ends get some."""
    steps = np.sqrt(np.diff(points[:, 0]))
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
