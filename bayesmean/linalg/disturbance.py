"""The Kalman filter and the disturbance smoother, for many series with one covariance.

Step j moves the state, x <- T_j x + N(0, Q_j), and then reads y_j = z_j' x + N(0, h_j). A step
with infinite noise reads nothing, and serves to ask for z_j' x. What is unknown at the start enters
as regressors, as in de Jong's augmented filter (Durbin and Koopman, 2012, sections 4.5 and 5.7).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit
from scipy.linalg import LinAlgError, qr

from bayesmean._runtime import tick
from bayesmean._types import Bools, Floats, Ints

_NEGLIGIBLE = 1e-150  # below which numbers are dropped, since denormal ones are slow
_RUN = 16
_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@dataclass(frozen=True)
class System:
    """(M, d, d) upper triangular T and Q, (M, d) z and (M,) h. The state starts at zero."""

    transitions: Floats
    shocks: Floats
    loadings: Floats
    noise: Floats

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
        parts = system.transitions, system.shocks, system.loadings, system.noise
        self._gains, variances = _gains(*parts)
        if not (variances > 0).all():
            raise LinAlgError("The filter's variances are lost in rounding.")
        self.precisions = 1 / variances
        self.logdet = float(np.log(variances[np.isfinite(variances)]).sum())
        self._steps = system.transitions, system.loadings, self._gains, self.precisions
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
            _covariance(*self._steps, asked, left, out)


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
    transitions: Floats, shocks: Floats, loadings: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """P z and z' P z + h at each step, for the predicted covariance P."""
    count, d = loadings.shape
    gains, variances = np.empty((count, d)), np.empty(count)
    state, half = np.zeros((d, d)), np.empty((d, d))
    for j in range(count):
        for a in range(d):
            for b in range(d):
                total = 0.0
                for k in range(a, d):
                    total += transitions[j, a, k] * state[b, k]
                half[a, b] = total
        for a in range(d):
            for b in range(a, d):
                total = shocks[j, a, b]
                for k in range(b, d):
                    total += half[a, k] * transitions[j, b, k]
                state[a, b] = state[b, a] = total
        variance = noise[j]
        for a in range(d):
            total = 0.0
            for k in range(d):
                total += state[a, k] * loadings[j, k]
            gains[j, a] = total
            variance += total * loadings[j, a]
        variances[j] = variance
        for a in range(d):
            share = gains[j, a] / variance
            for b in range(d):
                state[a, b] -= share * gains[j, b]
    return gains, variances


@njit(inline="always")
def _move(transition: Floats, state: Floats) -> None:
    """state <- T state."""
    for a in range(len(state)):
        own = transition[a, a]
        for c in range(state.shape[1]):
            state[a, c] = own * state[a, c] if abs(state[a, c]) > _NEGLIGIBLE else 0.0
        for k in range(a + 1, len(state)):
            _add(state, a, transition[a, k], state, k)


@njit(inline="always")
def _add(out: Floats, row: int, factor: float, source: Floats, other: int) -> None:
    if factor != 0.0:
        for c in range(out.shape[1]):
            out[row, c] += factor * source[other, c]


@_kernel
def _forward(
    transitions: Floats, loadings: Floats, gains: Floats, weights: Floats, y: Floats, state: Floats
) -> Floats:
    out = y.copy()
    for j in range(len(y)):
        _move(transitions[j], state)
        for a in range(len(state)):
            _add(out, j, -loadings[j, a], state, a)
        for a in range(len(state)):
            _add(state, a, weights[j] * gains[j, a], out, j)
    return out


@_kernel
def _backward(
    transitions: Floats,
    loadings: Floats,
    gains: Floats,
    weights: Floats,
    innovations: Floats,
    scores: Floats,
) -> Floats:
    out, d = innovations.copy(), loadings.shape[1]
    score = np.zeros((d, out.shape[1]))
    for j in range(len(out) - 1, -1, -1):
        for a in range(d):
            _add(out, j, -gains[j, a], score, a)
        for a in range(d):
            _add(score, a, weights[j] * loadings[j, a], out, j)
        for a in range(d - 1, -1, -1):
            for c in range(out.shape[1] if len(scores) else 0):
                scores[a, j, c] = score[a, c]
            own = transitions[j, a, a]
            for c in range(out.shape[1]):
                score[a, c] = own * score[a, c] if abs(score[a, c]) > _NEGLIGIBLE else 0.0
            for k in range(a):
                _add(score, a, transitions[j, k, a], score, k)
    return out


@_kernel
def _information(transitions: Floats, loadings: Floats, gains: Floats, weights: Floats) -> Floats:
    count, d = loadings.shape
    out, state, half, moved = (
        np.empty((count, d, d)),
        np.zeros((d, d)),
        np.empty((d, d)),
        np.empty(d),
    )
    for j in range(count - 1, -1, -1):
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
            for b in range(d):
                total = 0.0
                for k in range(a + 1):
                    total += transitions[j, k, a] * out[j, b, k]
                half[a, b] = total
        for a in range(d):
            for b in range(a + 1):
                total = 0.0
                for k in range(b + 1):
                    total += half[a, k] * transitions[j, k, b]
                state[a, b] = state[b, a] = total
    return out


@_kernel
def _covariance(
    transitions: Floats,
    loadings: Floats,
    gains: Floats,
    weights: Floats,
    asked: Ints,
    left: Floats,
    out: Floats,
) -> None:
    """Each value's covariance with the error of the prediction is carried along the steps.

    Those of earlier runs of values move only once in each run, by what became of an identity.
    """
    (q, d), j = left.shape, asked[0]
    far, read = np.zeros((d, q)), np.empty((1, d + _RUN))
    for first in range(0, q, _RUN):
        near, last = np.eye(d, d + _RUN), min(first + _RUN, q)
        for i in range(first, last):
            while j < asked[i]:
                read[:] = 0.0
                for a in range(d):
                    _add(read, 0, loadings[j, a], near, a)
                for a in range(d):
                    _add(near, a, -weights[j] * gains[j, a], read, 0)
                j += 1
                _move(transitions[j], near)
            read[:] = 0.0
            for a in range(d):
                near[a, d + i - first] = gains[j, a]
                _add(read, 0, left[i, a], near, a)
            for a in range(d):
                for k in range(first):
                    out[i, k] += read[0, a] * far[a, k]
            for k in range(i + 1 - first):
                out[i, first + k] += read[0, d + k]
        far = np.ascontiguousarray(near[:, :d]) @ far
        for a, k in np.ndindex(d, last):
            value = far[a, k] if k < first else near[a, d + k - first]
            far[a, k] = value if abs(value) > _NEGLIGIBLE else 0.0
