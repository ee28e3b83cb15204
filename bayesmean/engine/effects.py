"""A random effect's covariance in blocks, with its derivatives in the effect's parameters."""

from dataclasses import dataclass

import numpy as np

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
        self.covariance = z.holding(z.stacked() @ effect.polynomial) @ z.T
        self._slopes: list[tuple[float, Ragged]] = []
        for (process, theta), compared in zip(effect.processes, design.compared, strict=True):
            value, *others = map(design.blocks, process.covariance(theta, compared))
            self.covariance.data += value.data
            self._slopes += [(2.0, value), *[(1.0, slope) for slope in others]]

    def gradient(self, w: Floats) -> tuple[Floats, Floats]:
        """<W, dC> for each parameter, and Z' W Z, which is the gradient in D."""
        z, slopes = self.design.features, self.effect.polynomial_slopes
        of_polynomial = z.stacked().T @ (self.covariance.holding(w) @ z).stacked()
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
