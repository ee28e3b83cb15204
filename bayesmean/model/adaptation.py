"""How a spline's prior departs from the kernel (10).

Under (10) the r-th derivative of the mean is tau times white noise. Under an adaptive prior it is

    tau * (exp(h(t)) * white noise + exp(a) * a smooth process + exp(b) * a line)

where h is a random walk over a few nodes. The first part lets the roughness change along the
curve. The others let a mean be large in its broad shape and yet smooth in its detail.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayesmean._types import Floats

_NODES = {
    1: int(__import__("os").environ.get("NODES", 24)),
    2: 6,
    3: 3,
}  # of h on each axis, by dimension; more gained nothing in simulations


@dataclass(frozen=True)
class Lattice:
    """The nodes of h, which is linear between them along each axis and level beyond them."""

    axes: tuple[Floats, ...]
    periodic: bool = False

    @staticmethod
    def among(points: Floats, periodic: bool) -> "Lattice":
        """Nodes evenly spaced in the rank of (k, d) distinct points, so that they follow the data."""
        axes = []
        for times in map(np.unique, points.T):
            times = np.append(times, times[0] + 1) if periodic else times
            middles = (times[1:] + times[:-1]) / 2 if len(times) > 1 else times
            count = min(len(middles), _NODES[points.shape[1]])
            ranks = np.linspace(0, len(middles) - 1, count)
            axes.append(np.interp(ranks, np.arange(len(middles)), middles))
        return Lattice(tuple(axes), periodic)

    def __len__(self) -> int:
        return int(np.prod([len(axis) for axis in self.axes]))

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

    def roughness(self) -> Floats:
        """(nodes, nodes) the sum of h's squared steps, as a quadratic form."""
        eyes, total = [np.eye(len(axis)) for axis in self.axes], np.zeros((len(self), len(self)))
        for k, eye in enumerate(eyes):
            steps = eye - np.roll(eye, 1, axis=0) if self.periodic else np.diff(eye, axis=0)
            total += reduce(
                lambda a, b: np.kron(a, b), [*eyes[:k], steps.T @ steps, *eyes[k + 1 :]]
            )
        return total


@dataclass(frozen=True)
class Adaptation:
    """One spline's departure from the kernel (10).

    Attributes:
        smooth: a and b; a cycle has no line.
        lattice, local: the nodes of h and its values there, which average zero. A prior that
            adapts across scales alone has one node.
        step: the standard deviation of h's steps.
        beyond: the log multiple of tau that holds beyond the data, where nothing shows how smooth
            the mean is. It restores the tau of the kernel (10).
    """

    smooth: Floats
    lattice: Lattice
    local: Floats
    step: float
    beyond: float

    def local_sd(self, t: Floats) -> Floats:
        """(q,) exp(h) at (q, d) points."""
        return np.exp(self.lattice.weights(t) @ self.local)
