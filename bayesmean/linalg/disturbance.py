"""The Kalman filter and the disturbance smoother, for many series with one covariance.

Step j moves the state, x <- T_j x + N(0, Q_j), and then reads y_j = z_j' x + N(0, h_j). A step
with infinite noise reads nothing, and serves to ask for z_j' x. What is unknown at the start enters
as regressors, as in de Jong's augmented filter (Durbin and Koopman, 2012, sections 4.5 and 5.7).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, qr

from bayesmean._runtime import tick
from bayesmean._types import Bools, Floats, Ints
from bayesmean.linalg.chain import NEGLIGIBLE, add_chain

Ends: TypeAlias = NDArray[np.uint64]  # (d,) where the block of each row of T ends
_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@dataclass(frozen=True)
class System:
    """(M, d, d) T and Q, (M, d) z and (M,) h. The state starts at zero.

    Attributes:
        sizes: of the upper triangular blocks along the diagonal of T, which has no others.
    """

    transitions: Floats
    shocks: Floats
    loadings: Floats
    noise: Floats
    sizes: Sequence[int]

    def without(self, gaps: Bools) -> "System":
        """With nothing read at these steps."""
        return replace(self, noise=np.where(gaps, np.inf, self.noise))


class Filter:
    """The part of the filter that no series changes.

    Attributes:
        precisions: (M,) those of the innovations; zero where nothing is read.
        logdet: of the covariance of the readings.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        # Unsigned indices spare numba its checks for negative ones, which take most of the time.
        ends = np.array(
            [
                x
                for x, size in zip(accumulate(system.sizes), system.sizes, strict=True)
                for _ in range(size)
            ],
            np.uint64,
        )
        parts = system.transitions, ends, system.loadings
        self._gains, variances = _gains(*parts, system.shocks, system.noise)
        if not (variances > 0).all():
            raise LinAlgError("The filter's variances are lost in rounding.")
        self.precisions = 1 / variances
        self.logdet = float(np.log(variances[np.isfinite(variances)]).sum())
        self._steps = *parts, self._gains, self.precisions
        tick()

    def innovations(self, y: Floats, start: Floats | None = None) -> Floats:
        """(M, c) each series less its prediction; from (d, c) states, if not from zero."""
        state = np.zeros((self._gains.shape[1], y.shape[1])) if start is None else start.copy()
        return _forward(*self._steps, np.ascontiguousarray(y), state)

    def residuals(self, innovations: Floats) -> Floats:
        """(M, c) each series less z' x given all of it."""
        return _backward(*self._steps, innovations, np.zeros((0, 0, 0)))

    def scores(self, innovations: Floats) -> Floats:
        """(d, M, c) r, such that the expected shock of each step is Q r."""
        out = np.empty((self._gains.shape[1], *innovations.shape))
        _backward(*self._steps, innovations, out)
        return out

    @cached_property
    def information(self) -> Floats:
        """(M, d, d) N, the covariance of r."""
        return _information(*self._steps)

    def add_covariance(self, asked: Ints, out: Floats) -> None:
        """Add the posterior variances of z' x at increasing steps that read nothing; or, to a
        matrix, the lower triangle of their covariance."""
        gains = self._gains[asked]
        left = self.system.loadings[asked] - np.einsum("qab,qb->qa", self.information[asked], gains)
        if out.ndim == 1:
            out += (left * gains).sum(axis=1)
        else:
            add_chain(_links(*self._steps, asked), left, gains, out)


class Regression:
    """A filter with regressors, of which the first few have flat priors and the rest N(0, 1).

    A regressor is what it takes from the readings, with what it adds to the first state.

    Attributes:
        root: (p, p) a root of the posterior covariance of their coefficients.
    """

    def __init__(self, system: System, taken: Floats, start: Floats, flat: int) -> None:
        self.filter, self._flat = Filter(system), flat
        self._sds = np.sqrt(self.filter.precisions)[:, None]
        regressors = self.filter.innovations(taken, start)
        prior = np.eye(taken.shape[1])[flat:]
        stacked = np.asfortranarray(np.vstack([self._sds * regressors, prior]))
        span, triangle = qr(stacked, overwrite_a=True, mode="economic", check_finite=False)
        self._span = span[: len(taken)]
        self.logdet = self.filter.logdet + 2 * float(np.log(np.abs(triangle.diagonal())).sum())
        self.root = np.linalg.inv(triangle)
        self._orthonormal = regressors @ self.root

    def adjusted(self, innovations: Floats) -> tuple[Floats, Floats]:
        """Innovations at the regressors' best coefficients, and those without a flat prior."""
        along = (self._span * self._sds).T @ innovations
        return innovations - self._orthonormal @ along, -self.root[self._flat :] @ along

    def simulated(self, normal: Floats) -> tuple[Floats, Floats]:
        """`adjusted` for series that follow the model, from (M + p, c) standard normals."""
        own, prior = normal[: len(self._sds)], normal[len(self._sds) + self._flat :]
        along = self._span.T @ own + self.root[self._flat :].T @ prior
        left = own / self._sds.clip(1e-150) - self._orthonormal @ along
        return left * (self._sds > 0), prior - self.root[self._flat :] @ along

    def whitened(self, innovations: Floats) -> Floats:
        """W, with W' W the quadratic form of the series in the restricted likelihood."""
        left, coefficients = self.adjusted(innovations)
        return np.vstack([self._sds * left, coefficients])

    def expectations(self, y: Floats, asked: Ints) -> Floats:
        """(q, c) z' x at steps that read nothing, where the series must be zero."""
        return -self.filter.residuals(self.adjusted(self.filter.innovations(y))[0])[asked]

    def root_of_rest(self, asked: Ints) -> Floats:
        """(q, p) a root of what the regressors add to `Filter.add_covariance`."""
        return self.filter.residuals(self._orthonormal)[asked]

    def lost_scores(self) -> Floats:
        """(d, M, p) a root of the information that the regressors take from adjusted scores."""
        return self.filter.scores(self._orthonormal)


@_kernel
def _gains(
    transitions: Floats, ends: Ends, loadings: Floats, shocks: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """P z and z' P z + h at each step, for the predicted covariance P."""
    gains, variances, d = np.zeros_like(loadings), noise.copy(), np.uint64(len(ends))
    state, half = np.zeros((d, d)), np.empty((d, d))
    for j in range(len(noise)):
        for a in range(d):
            for b in range(a, d):
                total = 0.0
                for k in range(a, ends[a]):
                    total += transitions[j, a, k] * state[b, k]
                half[a, b] = total
        for a in range(d):
            for b in range(a, d):
                total = shocks[j, a, b]
                for k in range(b, ends[b]):
                    total += half[a, k] * transitions[j, b, k]
                state[a, b] = state[b, a] = total
        for k in range(d):
            _add(gains, j, loadings[j, k], state, k)
        for a in range(d):
            variances[j] += gains[j, a] * loadings[j, a]
        for a in range(d):
            _add(state, a, -gains[j, a] / variances[j], gains, j)
    return gains, variances


@njit(inline="always")
def _move(transitions: Floats, j: int, ends: Ends, state: Floats) -> None:
    """state <- T_j state."""
    for a in range(np.uint64(len(state))):
        own = transitions[j, a, a]
        for c in range(state.shape[1]):
            state[a, c] = own * state[a, c] if abs(state[a, c]) > NEGLIGIBLE else 0.0
        for k in range(a + np.uint64(1), ends[a]):
            _add(state, a, transitions[j, a, k], state, k)


@njit(inline="always")
def _add(out: Floats, row: int, factor: float, source: Floats, other: int) -> None:
    if factor != 0.0:
        for c in range(out.shape[1]):
            out[row, c] += factor * source[other, c]


@_kernel
def _forward(
    transitions: Floats,
    ends: Ends,
    loadings: Floats,
    gains: Floats,
    weights: Floats,
    y: Floats,
    state: Floats,
) -> Floats:
    out = y.copy()
    for j in range(len(y)):
        _move(transitions, j, ends, state)
        for a in range(len(state)):
            _add(out, j, -loadings[j, a], state, a)
        for a in range(len(state)):
            _add(state, a, weights[j] * gains[j, a], out, j)
    return out


@_kernel
def _backward(
    transitions: Floats,
    ends: Ends,
    loadings: Floats,
    gains: Floats,
    weights: Floats,
    innovations: Floats,
    scores: Floats,
) -> Floats:
    out, d = innovations.copy(), np.uint64(len(ends))
    score, moved = np.zeros((d, out.shape[1])), np.zeros((d, out.shape[1]))
    for j in np.arange(len(out), dtype=np.uint64)[::-1]:
        for a in range(d):
            _add(out, j, -gains[j, a], moved, a)
        for a in range(d):
            own = weights[j] * loadings[j, a]
            for c in range(out.shape[1]):
                value = moved[a, c] + own * out[j, c]
                score[a, c], moved[a, c] = value if abs(value) > NEGLIGIBLE else 0.0, 0.0
            for c in range(out.shape[1] if len(scores) else 0):
                scores[a, j, c] = score[a, c]
        for a in range(d):
            for k in range(a, ends[a]):
                _add(moved, k, transitions[j, a, k], score, a)
    return out


@_kernel
def _information(
    transitions: Floats, ends: Ends, loadings: Floats, gains: Floats, weights: Floats
) -> Floats:
    out, d = np.empty_like(transitions), np.uint64(len(ends))
    state, half, moved = np.zeros((d, d)), np.empty((d, d)), np.empty(d)
    starts = np.searchsorted(ends, ends).astype(np.uint64)
    for j in np.arange(len(out), dtype=np.uint64)[::-1]:
        own = weights[j]
        for a in range(d):
            total = 0.0
            for k in range(d):
                total += state[a, k] * gains[j, k]
            moved[a] = total * weights[j]
            own += moved[a] * gains[j, a] * weights[j]
        for a in range(d):
            for b in range(d):
                left, right = loadings[j, a], loadings[j, b]
                out[j, a, b] = state[a, b] + left * (own * right - moved[b]) - moved[a] * right
        for a in range(d):
            for b in range(a + np.uint64(1)):
                total = 0.0
                for k in range(starts[a], a + np.uint64(1)):
                    total += transitions[j, k, a] * out[j, b, k]
                half[a, b] = total
        for a in range(d):
            for b in range(a + np.uint64(1)):
                total = 0.0
                for k in range(starts[b], b + np.uint64(1)):
                    total += half[a, k] * transitions[j, k, b]
                state[a, b] = state[b, a] = total
    return out


@_kernel
def _links(
    transitions: Floats, ends: Ends, loadings: Floats, gains: Floats, weights: Floats, asked: Ints
) -> Floats:
    """(q, d, d) what becomes of the error of the prediction, from each asked step to the next."""
    out, read = np.zeros((len(asked), len(ends), len(ends))), np.empty((1, len(ends)))
    for i in range(1, len(asked)):
        link = out[i]
        for a in range(len(ends)):
            link[a, a] = 1.0
        for j in range(asked[i - 1], asked[i]):
            read[:] = 0.0
            for a in range(len(ends)):
                _add(read, 0, loadings[j, a], link, a)
            for a in range(len(ends)):
                _add(link, a, -weights[j] * gains[j, a], read, 0)
            _move(transitions, j + 1, ends, link)
    return out
