"""How a spline's prior departs from the kernel (10).

Under (10) the r-th derivative of the mean is tau times white noise. Under an adaptive prior it is

    tau * exp(c(t)) * (exp(h(t)) * white noise + exp(a) * a smooth process + exp(b) * a line)

The random walk h lets the roughness change along the curve. The smooth parts let a mean be large
in its broad shape and yet have little detail. The factor c is zero, or else follows how closely
the times lie, as if the prior held on their ranks.
"""

import math
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from bayesmean._types import Floats

_NODES = {1: 24, 2: 6, 3: 3}  # of h on each axis, by dimension; 40 on a line gained nothing


@dataclass(frozen=True)
class Lattice:
    """The nodes of h, which is linear between them along each axis and level beyond them."""

    axes: tuple[Floats, ...]
    periodic: bool = False

    @staticmethod
    def among(points: Floats, periodic: bool) -> "Lattice":
        """Nodes evenly spaced in the rank of (k, d) distinct points."""
        axes = []
        for times in map(np.unique, points.T):
            times = np.append(times, times[0] + 1) if periodic else times
            middles = (times[1:] + times[:-1]) / 2 if len(times) > 1 else times
            count = min(len(middles), _NODES[points.shape[1]])
            ranks = np.linspace(0, len(middles) - 1, count)
            axes.append(np.interp(ranks, np.arange(len(middles)), middles))
        return Lattice(tuple(axes), periodic)

    def __len__(self) -> int:
        return math.prod(map(len, self.axes))

    def weights(self, t: Floats) -> Floats:
        """(q, nodes) the map from h at the nodes to h at (q, d) points."""
        out = np.ones((len(t), 1))
        for x, axis in zip(t.T, self.axes, strict=True):
            if self.periodic:
                x, axis = axis[0] + (x - axis[0]) % 1, np.append(axis, axis[0] + 1)
            apart = np.abs(np.interp(x, axis, np.arange(len(axis)))[:, None] - np.arange(len(axis)))
            hats = (1 - apart).clip(0)
            if self.periodic:
                hats = np.column_stack([hats[:, 0] + hats[:, -1], hats[:, 1:-1]])
            out = (out[:, :, None] * hats[:, None]).reshape(len(t), -1)
        return out

    def crowding(self) -> Floats:
        """(nodes,) how much closer than on average the nodes lie, as a log.

        Times are read closely where the mean moves fast. With c at r - 1/2 times this, the mean is
        equally rough all along the rank of time.
        """
        logs = [-np.log(np.gradient(x)) if len(x) > 1 else np.zeros(1) for x in self.axes]
        total = reduce(lambda a, b: np.add.outer(a, b), logs).ravel() / len(logs)
        return np.asarray(total - total.mean())

    def walk(self) -> Floats:
        """(nodes, nodes - 1) the map from standard normals to an h with steps of one sd."""
        return _walk(tuple(map(len, self.axes)), self.periodic)


@cache
def _walk(shape: tuple[int, ...], periodic: bool) -> Floats:
    eyes, squared_steps = [np.eye(count) for count in shape], np.zeros(())
    for k, eye in enumerate(eyes):
        steps = eye - np.roll(eye, 1, axis=0) if periodic else np.diff(eye, axis=0)
        factors = [*eyes[:k], steps.T @ steps, *eyes[k + 1 :]]
        squared_steps = squared_steps + reduce(lambda a, b: np.kron(a, b), factors)
    values, vectors = np.linalg.eigh(squared_steps)
    return np.asarray(vectors[:, 1:] / np.sqrt(values[1:]))


@dataclass(frozen=True)
class Adaptation:
    """One spline's departure from the kernel (10).

    Attributes:
        smooth: a and b; a cycle has no line.
        lattice: the nodes of c and h.
        warp, local: c and h at those nodes. Each averages zero.
        step: the standard deviation of h's steps.
        beyond: the log multiple of tau that holds beyond the data, where nothing shows how smooth
            the mean is. It restores the tau of the kernel (10).
    """

    smooth: Floats
    lattice: Lattice
    warp: Floats
    local: Floats
    step: float
    beyond: float

    @property
    def varies(self) -> bool:
        """Whether the prior changes along the curve."""
        return bool(self.step or self.warp.any())

    def factors(self, t: Floats) -> Floats:
        """(2, q) exp(c + h) and exp(c) at (q, d) points, for the rough and the smooth parts."""
        if not self.varies:
            return np.ones((2, len(t)))
        return np.exp([self.warp + self.local, self.warp] @ self.lattice.weights(t).T)
