"""The settled sites as a function of the hyperparameters, to start a propagation near its end.

Over a posterior they are close to a quadratic in the effects' standard deviations and Cholesky
factors, as the effects' covariance is. Only the number of sweeps depends on how close.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Bools, Floats, Ints

_FARTHEST = 5.0  # sds from the examples' mean, beyond which the quadratic is not extrapolated


def examples(size: int) -> int:
    """How many thetas an emulator learns from, if so many entries vary: three for each term."""
    return 3 * (size + 1) * (size + 2) // 2


@dataclass(frozen=True)
class Quadratic:
    """The terms of a quadratic in the entries of theta that vary.

    Attributes:
        logged: which entries are logs of standard deviations, which enter without the log.
        centre, gain: what standardises each value.
        pairs: (2, terms) the factors of each term, among a one and the values.
    """

    logged: Bools
    centre: Floats
    gain: Floats
    pairs: Ints

    @staticmethod
    def over(thetas: Floats, logged: Bools) -> "Quadratic":
        values, varies = np.where(logged, np.exp(thetas), thetas), np.ptp(thetas, axis=0) > 0
        factors = np.flatnonzero(np.append(True, varies))
        pairs = factors[np.array(np.triu_indices(len(factors)))]
        return Quadratic(logged, values.mean(axis=0), 1 / np.where(varies, values.std(0), 1), pairs)

    def __call__(self, theta: Floats) -> Floats:
        scores = (np.where(self.logged, np.exp(theta), theta) - self.centre) * self.gain
        return np.asarray(np.append(1.0, scores.clip(-_FARTHEST, _FARTHEST))[self.pairs].prod(0))


@dataclass(frozen=True)
class Emulator:
    """A regression of the sites' means and log variances on a quadratic in theta.

    Attributes:
        coefficients: (terms, 2 N).
    """

    terms: Quadratic
    coefficients: Floats

    @staticmethod
    def of(settle: Callable[[Floats], Floats], thetas: Floats, logged: Bools) -> "Emulator | None":
        """From the (2, N) sites at some of these thetas; None if they are too few."""
        if len(thetas) < (count := examples(int(np.count_nonzero(np.ptp(thetas, axis=0))))):
            return None
        terms, rows, sites = Quadratic.over(thetas, logged), [], []
        for theta in thetas[np.linspace(0, len(thetas) - 1, count).astype(int)]:
            with suppress(LinAlgError):
                z, noise = settle(theta)
                rows.append(terms(theta))
                sites.append(np.append(z, np.log(noise)))
        if len(rows) < count / 2:
            return None
        coefficients = np.linalg.pinv(np.array(rows), rtol=1e-6) @ np.array(sites)
        return Emulator(terms, coefficients)

    def __call__(self, theta: Floats) -> Floats:
        """(2, N) sites."""
        z, log_noise = (self.terms(theta) @ self.coefficients).reshape(2, -1)
        return np.array([z, np.exp(log_noise)])
