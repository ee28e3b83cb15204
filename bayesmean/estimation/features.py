"""The adaptive priors in knot space, where their coefficients are sums of standard normals."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional
from bayesmean.engine.prior import Penalty
from bayesmean.estimation.adaptive import Trial
from bayesmean.estimation.one_lam import best_multiple, profiled
from bayesmean.model.adaptation import Adaptation, Lattice


class Features:
    """The `Solver` for the V of a plain fit, and for c at the nodes of a lattice.

    With ``rescale`` each prior is taken at the best multiple of all the variances.
    """

    def __init__(self, plain: Conditional, lattice: Lattice, rescale: bool, warp: Floats) -> None:
        self._plain, self._rescale, self._basis = plain, rescale, plain.likelihood.layout.basis
        places, noise = self._basis.innovations
        local = lattice.weights(places)
        noise = noise * np.exp(local @ warp)
        parts = [noise, *(noise @ x for x in self._basis.smooth_parts)]
        # The features at unit scale, and the log sd of each as a map of the parts' log sds and h.
        self._matrix = np.hstack(parts)
        self._part = np.repeat(np.eye(len(parts)), [x.shape[1] for x in parts], axis=0)
        self._design = np.hstack([self._part, np.zeros((len(self._part), len(lattice)))])
        self._design[: len(local), len(parts) :] = local
        self._identity = np.eye(len(noise))
        self._is_node = np.arange(self._design.shape[1]) >= len(parts)

    def penalty(self, adaptation: Adaptation) -> tuple[Penalty, Floats, Floats]:
        """With its whitener, and the features at their scale."""
        logs = np.concatenate([[0.0], adaptation.smooth, adaptation.local])
        matrix = self._matrix * np.exp(self._design @ logs)
        return *Penalty.of_features(self._basis, matrix, adaptation), matrix

    def trial(self, log_tau: Floats, adaptations: tuple[Adaptation, ...]) -> Trial[Conditional]:
        found = [self.penalty(adaptation) for adaptation in adaptations]
        fit = self._plain.with_prior(log_tau, tuple(each[0] for each in found))
        multiple = best_multiple(fit) if self._rescale else 1.0
        gradients, average, halves = [], [], []
        for lam, (penalty, whitener, matrix) in enumerate(found):
            (covariance, beta), white = fit.moments(lam), whitener @ matrix
            root = penalty.root / np.sqrt(fit.variances.tau2[lam])
            seen = self._identity - root @ covariance @ root.T / len(beta)
            scores, weighted = beta @ root.T @ white / np.sqrt(multiple), seen @ white
            own = len(beta) * np.einsum("kf,kf->f", white, weighted) - (scores**2).sum(axis=0)
            gradients.append(2 * own @ self._design)
            moves = white @ (scores[:, :, None] * self._design)
            # A stretch that is too rough has little information, and h would swing there.
            swing = np.diag(np.maximum(gradients[-1], 0) * self._is_node)
            average.append(4 * (moves.mT @ seen @ moves).sum(axis=0) + swing)
            halves.append((white, weighted, len(beta)))
        expected = partial(self._expected, halves)
        return Trial(fit, profiled(fit, self._rescale), gradients, expected, average)

    def _expected(self, halves: Sequence[tuple[Floats, Floats, int]]) -> list[Floats]:
        out = []
        for white, weighted, splines in halves:
            seen = white.T @ weighted
            out.append(self._design.T @ np.square(seen, out=seen) @ self._design * (4 * splines))
        return out

    def unit_variances(self) -> Floats:
        splines = self._plain.likelihood.layout.model.mean.splines
        wave = int(np.clip(self._plain.edf / splines / 2, 1, len(self._matrix))) - 1
        return np.asarray(self._matrix[wave] ** 2 @ self._part)
