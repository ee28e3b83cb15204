"""A random effect's covariance in blocks, with its derivatives in the effect's parameters."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged
from bayesmean.model.effects import CurveEffect, EffectCovariance, features_of, processes_of
from bayesmean.model.kernels import SplinePrior


@dataclass(frozen=True)
class EffectDesign:
    """All that the covariance needs and theta leaves alone.

    Attributes:
        features: Z of the random polynomial, in (m, q) blocks.
        sites: the points at which the effect is evaluated.
        compared: for each process, its view of the pairs of sites.
        mapping: (rows, sites) from values at the sites to the rows; None if the rows are the sites.
    """

    features: Ragged
    sites: Floats
    compared: tuple[Floats, ...]
    mapping: Floats | None

    @staticmethod
    def of(
        effect: CurveEffect | None,
        space: SplinePrior,
        sites: Floats,
        sizes: Ints,
        mapping: Floats | None = None,
    ) -> "EffectDesign":
        features, compared = features_of(effect, sites, space), []
        if processes := processes_of(effect):
            pairs = ragged.pairs(sizes if mapping is None else np.array([len(sites)]))
            left, right = (sites.take(index, axis=0) for index in pairs)
            compared = [process.compare(left, right, space) for process in processes]
        features = features if mapping is None else mapping @ features
        return EffectDesign(Ragged.split(features, sizes), sites, tuple(compared), mapping)

    def from_sites(self, values: Floats) -> Floats:
        """A function of the rows, from that function at the sites."""
        return values if self.mapping is None else self.mapping @ values

    def blocks(self, of_pairs: Floats) -> Ragged:
        """The (m, m) blocks of a covariance that is given for the pairs of sites."""
        sizes, count = self.features.rows, len(self.sites)
        if self.mapping is None:
            return Ragged(ragged.symmetric(of_pairs, sizes), sizes, sizes)
        between = ragged.symmetric(of_pairs, np.array([count])).reshape(count, count)
        mapping = Ragged.split(self.mapping, sizes)
        return mapping.holding(self.mapping @ between) @ mapping.T


class EffectBlocks:
    """The blocks Z D Z' + processes at one theta, in ``covariance``, which the caller may keep."""

    def __init__(self, design: EffectDesign, effect: EffectCovariance) -> None:
        self.design, self.effect, z = design, effect, design.features
        self.covariance = Ragged(_of_polynomial(z.data, z.rows, effect.polynomial), z.rows, z.rows)
        self._slopes: list[tuple[float, Ragged]] = []
        for (process, theta), compared in zip(effect.processes, design.compared, strict=True):
            value, *others = map(design.blocks, process.covariance(theta, compared))
            self.covariance.data += value.data
            self._slopes += [(2.0, value), *[(1.0, slope) for slope in others]]

    def gradient(self, w: Floats) -> tuple[Floats, Floats]:
        """<W, dC> for each parameter, and Z' W Z, which is the gradient in D."""
        z, slopes = self.design.features, self.effect.polynomial_slopes
        of_polynomial = _in_polynomial(z.data, z.rows, w, len(self.effect.polynomial))
        of_entries = slopes.reshape(len(slopes), of_polynomial.size).dot(of_polynomial.ravel())
        of_processes = [times * w.dot(slope.data) for times, slope in self._slopes]
        return np.array([*of_entries.tolist(), *of_processes]), of_polynomial

    def moves(self, alpha: Ragged) -> list[Floats]:
        """(entries,) dC @ alpha in each parameter of the processes, for (m, k) blocks alpha."""
        return [times * (slope @ alpha).data for times, slope in self._slopes]

    def slopes(self) -> Floats:
        """(p, m, m) dC in every parameter, where there is a single block."""
        z = self.design.features.stacked()
        own = [times * slope.stacked()[None] for times, slope in self._slopes]
        return np.concatenate([z @ self.effect.polynomial_slopes @ z.T, *own])


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _of_polynomial(z: Floats, sizes: Ints, polynomial: Floats) -> Floats:
    """The blocks Z D Z', for Z given row by row."""
    count = 0
    for size in sizes:
        count += size * size
    out, u = np.empty(count), np.uint64
    q, first, at = u(len(polynomial)), u(0), u(0)
    row = np.empty(q)
    for size in sizes:
        m = u(size)
        for i in range(m):
            for a in range(q):
                row[a] = 0.0
                for b in range(q):
                    row[a] += polynomial[a, b] * z[(first + i) * q + b]
            for j in range(i + u(1)):
                total = 0.0
                for a in range(q):
                    total += row[a] * z[(first + j) * q + a]
                out[at + i * m + j] = out[at + j * m + i] = total
        first, at = first + m, at + m * m
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _in_polynomial(z: Floats, sizes: Ints, w: Floats, count: int) -> Floats:
    """Z' W Z, for so many features."""
    u = np.uint64
    q, first, at = u(count), u(0), u(0)
    out = np.zeros((count, count))
    for size in sizes:
        m = u(size)
        for i in range(m):
            for a in range(q):
                total = 0.0
                for j in range(m):
                    total += w[at + i * m + j] * z[(first + j) * q + a]
                for b in range(q):
                    out[a, b] += total * z[(first + i) * q + b]
        first, at = first + m, at + m * m
    return out
