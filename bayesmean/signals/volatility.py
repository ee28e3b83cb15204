"""How the size of the noise, and of the curve effect's shocks, changes along the curve.

Between the beats of an ECG, or the peaks of a spectrum, curves vary far less than one V for all
times would say. Under that V the likelihood takes a small feature that they all share for their
chance average. So beside an adaptive prior V varies, on the same lattice. For the mean it is never
raised: that gains little, and shrinks a feature whose size differs between the curves.
"""

from dataclasses import replace

import numpy as np

from bayesmean._types import Floats
from bayesmean.linalg.disturbance import System
from bayesmean.model.adaptation import Lattice
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.grid import Grid
from bayesmean.signals.processes import of_a_curve, polynomial_root, with_polynomial
from bayesmean.signals.strata import Stratum

_MOST_ROUNDS = 15
_WIDEST = 14.0  # the log of a multiple of a variance, beyond which the filter would lose digits


def volatility(grid: Grid, stratum: Stratum, variances: Variances) -> Floats:
    """(2, m) the multiples of both variances that make the first stratum most likely.

    Their logs are linear between the nodes, and are found by the updates of Fellner and Schall.
    They are ones unless they gain more than Schwarz's criterion asks.
    """
    t, n, columns, own = grid.t, stratum.freedom, stratum.columns, ([variances.curve], np.ones(1))
    system = _noise_as_a_state(of_a_curve(*own, t, variances.sigma2 / grid.weight))
    part = np.arange(system.loadings.shape[1]).clip(max=1)
    hats = Lattice.among(t[:, None], variances.curve.space.periodic).weights(t[:, None])
    polynomial, logs = polynomial_root(*own, t), np.zeros((2, hats.shape[1]))
    deviances, best = [], logs
    for _ in range(_MOST_ROUNDS):
        scaled = system.shocks * np.exp(logs @ hats.T)[part].T[..., None]
        found = with_polynomial(replace(system, shocks=scaled), polynomial)
        left, coefficients = found.adjusted(found.filter.innovations(columns))
        squares = found.filter.precisions @ np.einsum("jc,jc->j", left, left)
        # A gap that is filled shows no variance.
        logdet = found.logdet + (1 - grid.read) @ np.log(found.filter.precisions)
        deviances.append(n * logdet + squares + np.vdot(coefficients, coefficients))
        best = logs if deviances[-1] == min(deviances) else best
        if len(deviances) > 1 and deviances[-2] - deviances[-1] < logs.size:
            break
        scores, lost = (
            x.transpose(1, 0, 2) for x in (found.filter.scores(left), found.lost_scores())
        )
        information = (n * grid.read)[:, None, None] * (found.filter.information - lost @ lost.mT)
        seen, expected = (
            np.eye(2)[:, part] @ (scaled * x).sum(axis=2).T @ hats
            for x in (scores @ scores.mT, information)
        )
        logs = (logs + np.log((seen + 1) / (expected + 1))).clip(-_WIDEST, _WIDEST)
    needed = deviances[0] - min(deviances) > logs.size * np.log(n * len(t))
    return np.asarray(np.exp(needed * best @ hats.T))


def _noise_as_a_state(system: System) -> System:
    """The first, which forgets its past."""
    moves, shocks = (
        np.pad(x, ((0, 0), (1, 0), (1, 0))) for x in (system.transitions, system.shocks)
    )
    shocks[:, 0, 0], sizes = system.noise, [1, *system.sizes]
    return System(
        moves, shocks, np.insert(system.loadings, 0, 1.0, axis=1), 0 * system.noise, sizes
    )
