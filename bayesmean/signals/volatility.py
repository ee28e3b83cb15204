"""How the size of the noise, and of the curve effect's shocks, changes along the curve.

Between the beats of an ECG, or the peaks of a spectrum, curves vary far less than one V for all
times would say. Under that V the likelihood takes a small feature that they all share for their
chance average. So beside an adaptive prior V is lowered there, on the same lattice. It is never
raised: that gains little, and shrinks a feature whose size differs between the curves.
"""

import numpy as np

from bayesmean._types import Floats
from bayesmean.linalg.disturbance import Regression, System
from bayesmean.model.adaptation import Lattice
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.processes import materns, polynomial_root
from bayesmean.signals.readings import Signals

_MOST_ROUNDS = 15
_WIDEST = 14.0  # the log of a multiple of a variance, beyond which the filter would lose digits


def volatility(signals: Signals, variances: Variances, lattice: Lattice) -> Floats:
    """(2, m) the multiples of both variances that make the deviations most likely.

    Their logs are linear between the nodes, and are found by the updates of Fellner and Schall.
    They are ones unless they gain more than Schwarz's criterion asks.
    """
    t, n, columns = signals.t, signals.freedom, np.hstack(signals.deviations)
    moves, shocks, loadings = materns(variances.curve, np.diff(t, prepend=t[0]))
    # The noise is one more state, which forgets its past.
    moves, shocks = (np.pad(x, ((0, 0), (1, 0), (1, 0))) for x in (moves, shocks))
    shocks[:, 0, 0], part = (
        variances.sigma2 / signals.weight,
        np.arange(len(loadings) + 1).clip(max=1),
    )
    steady, hats = (
        (np.tile(np.append(1.0, loadings), (len(t), 1)), 0 * t),
        lattice.weights(t[:, None]),
    )
    polynomial, logs = polynomial_root(variances.curve, t), np.zeros((2, len(lattice)))
    deviances, best = [], logs
    for _ in range(_MOST_ROUNDS):
        scaled = shocks * np.exp(logs @ hats.T)[part].T[..., None]
        start = np.zeros((len(part), polynomial.shape[1]))
        found = Regression(System(moves, scaled, *steady), polynomial, start, 0)
        left, coefficients = found.adjusted(found.filter.innovations(columns))
        squares = found.filter.precisions @ np.einsum("jc,jc->j", left, left)
        deviances.append(n * found.logdet + squares + np.vdot(coefficients, coefficients))
        best = logs if deviances[-1] == min(deviances) else best
        if len(deviances) > 1 and deviances[-2] - deviances[-1] < logs.size:
            break
        scores, lost = (
            x.transpose(1, 0, 2) for x in (found.filter.scores(left), found.lost_scores())
        )
        seen, expected = (
            np.eye(2)[:, part] @ (scaled * x).sum(axis=2).T @ hats
            for x in (scores @ scores.mT, n * (found.filter.information - lost @ lost.mT))
        )
        logs = (logs + np.log((seen + 1) / (expected + 1))).clip(-_WIDEST, _WIDEST)
    needed = deviances[0] - min(deviances) > logs.size * np.log(n * len(t))
    return np.asarray(np.exp(needed * best @ hats.T).clip(max=1))
