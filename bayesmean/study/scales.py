"""The adaptive prior that a future fit is expected to find.

Coordinates z have the diagonal information a and the prior covariance C = sum_j exp(2 x_j) C_j.
With T = I + a^(1/2) C a^(1/2), the expected deviance is

    log|T| + tr T^-1 (I + a^(1/2) E(z z') a^(1/2))

Coordinates far apart in smoothness are taken as independent, so each matrix is a stack of blocks.
"""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import POWERS, skewed_nodes
from bayesmean.estimation.newton import Point, descend

BLOCK = 24  # coordinates
_TOLERANCE = 1e-4  # in deviance; small, so that a forecast is smooth in n
_LONGEST_STEP = 3.0


def blocked(rows: Floats) -> Floats:
    """(blocks, BLOCK, ...) from a row for each coordinate, filled up with zeros."""
    padding = [(0, -len(rows) % BLOCK)] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, padding).reshape(-1, BLOCK, *rows.shape[1:])


@dataclass(frozen=True)
class Scales:
    """One future study.

    Attributes:
        parts: (scales, blocks, BLOCK, BLOCK) C_j.
        information, moment: the blocks of a, and of E(z z').
        groups: how many splines share the prior.
    """

    parts: Floats
    information: Floats
    moment: Floats
    groups: int

    def deviance(self, covariance: Floats) -> float:
        return self._fit(self._whitened(covariance))[0]

    def posterior(self) -> tuple[Floats, Floats]:
        """(scales,) the likeliest multiple of each C_j, and (nodes, scales) others."""
        white = self._whitened(self.parts)
        powers, rough = 2 * np.array(POWERS[: len(white)]), np.arange(len(white)) == 0

        def at(x: Floats) -> Point[None]:
            each = white * np.exp(2 * x)[:, None, None, None]
            deviance, inverse, explained = self._fit(each.sum(axis=0))
            kept = inverse @ each
            flat, turned = kept.reshape(len(x), -1), kept.mT.reshape(len(x), -1)
            gradient = 2 * self.groups * turned @ (np.eye(BLOCK) - explained).ravel()
            curvature = 4 * self.groups * flat @ turned.T + 2 * np.diag(gradient.clip(powers))
            return Point(x, deviance - float(powers @ x), gradient - powers, curvature, None)

        start = at(-np.log(white.max(axis=(1, 2, 3))) / 2)
        limits = np.outer([-np.inf, np.inf], np.ones(len(white)))
        best = descend(at, start, limits, _TOLERANCE, _LONGEST_STEP)
        return np.exp(2 * best.x), np.exp(2 * skewed_nodes(best.x, best.curvature, rough, ~rough))

    def _whitened(self, matrices: Floats) -> Floats:
        return np.asarray(
            matrices * np.sqrt(self.information[:, None] * self.information[..., None])
        )

    def _fit(self, white: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, T^-1, and the matrix of its trace."""
        total = np.eye(BLOCK) + white
        inverse = np.linalg.inv(total)
        explained = inverse @ (np.eye(BLOCK) + self._whitened(self.moment))
        deviance = np.linalg.slogdet(total)[1].sum() + np.einsum("bii->", explained)
        return float(self.groups * deviance), inverse, explained
