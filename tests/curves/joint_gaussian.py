"""Simulated cohorts, and the textbook Gaussian that answers for single curves are held to."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

import bayesmean as bm
from bayesmean.engine.dense import Kernel


def cohort(seed, n=14, m=6, times=None, noise=lambda t: 0.3, shape=lambda t: np.cos(t * np.pi / 5)):
    """Shuffled rows over t in [0, 10]: at m of ``times``, or at m uniform times of their own."""
    rng = np.random.default_rng(seed)
    if times is None:
        t = rng.uniform(0, 10, (n, m))
    else:
        t = np.array([rng.choice(times, m, replace=False) for _ in range(n)])
    level, wave = rng.normal(size=(2, n, 1))
    signal = 50 + 3 * np.sin(t * np.pi / 5) + level + 0.6 * wave * shape(t)
    columns = {
        "curve": np.repeat([f"c{i}" for i in range(n)], m),
        "t": t,
        "signal": signal,
        "y": signal + noise(t) * rng.normal(size=t.shape),
        "arm": np.repeat(np.where(np.arange(n) % 2, "a", "b"), m),
        "phase": rng.choice(["on", "off"], t.shape),
        "dose": rng.normal(size=t.shape),
        "age": np.repeat(rng.normal(size=n), m),
        "w": rng.uniform(0.5, 2, t.shape),
        "z": rng.integers(3, size=t.shape),
    }
    table = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})
    return table.sample(frac=1, random_state=seed)


def tilt(t):
    """A shape that the default curve effect can match exactly, with a mean square of one."""
    return 3**0.5 * (t / 5 - 1)


def fitted(table, **options):
    return bm.fit(table, **{"t": "t", "y": "y", "curve": "curve", **options})


@dataclass
class Points:
    """Values of g + u: unit-scale times, the mean's loadings, and whose they are."""

    t: np.ndarray
    loadings: np.ndarray
    owner: np.ndarray


class JointGaussian:
    """Universal kriging on all readings of some samples at once, at a fit's hyperparameters."""

    def __init__(self, fit, *others, theta=None):
        solution = fit._record.solution
        self.model, self.standard = solution.model, solution.standard
        self.variances = solution.hyper.variances(solution.theta if theta is None else theta)
        self.kernels = [
            Kernel(*x, solution.basis)
            for x in zip(self.variances.tau2, solution.adaptations, strict=True)
        ]
        samples = [fit._record.frame, *others]
        curves = [sample.curves() for sample in samples]
        self.read = Points(
            np.vstack([c.design.t for c in curves]),
            np.vstack([self.model.mean.loadings(c.design) for c in curves]),
            np.concatenate(
                [s.labels[np.repeat(c.ids, c.sizes)] for s, c in zip(samples, curves, strict=True)]
            ),
        )
        self.y = self.standard.values(np.concatenate([c.y for c in curves]))
        self.solve_with(self.variances.sigma2 / np.concatenate([c.design.weight for c in curves]))

    def solve_with(self, noise):
        """Set up the kriging system for these noise variances of standardised y."""
        flat = self.flat(self.read)
        self.system = block_diag(
            self.kernel(self.read, self.read) + np.diag(noise), np.zeros((flat.shape[1],) * 2)
        )
        self.system[: len(flat), len(flat) :], self.system[len(flat) :, : len(flat)] = flat, flat.T

    def flat(self, points):
        return self.model.mean.expand(points.loadings, self.model.mean.prior.polynomials(points.t))

    def kernel(self, a, b):
        mean = self.model.mean
        total = self.variances.curve(a.t[:, None], b.t) * (a.owner[:, None] == b.owner)
        for lam, kernel in enumerate(self.kernels):
            among = kernel.among(np.vstack([a.t, b.t]), 0, joint=True)[: len(a.t), len(a.t) :]
            total += mean.shared_by(a.loadings, b.loadings, lam) * among
        return total

    def at(self, points):
        """The expectation and covariance of g + u, in the units of y."""
        right = np.hstack([self.kernel(points, self.read), self.flat(points)])
        weights = np.linalg.solve(self.system, right.T).T
        estimate = self.standard.centre + self.standard.scale * weights[:, : len(self.y)] @ self.y
        return estimate, self.standard.scale**2 * (self.kernel(points, points) - weights @ right.T)

    def trajectory(self, label, t, loadings=None):
        """The expectation and sd of one curve, by default at the average of its loadings."""
        if loadings is None:
            loadings = self.read.loadings[self.read.owner == label].mean(axis=0)
        owner = np.full(len(t), label, dtype=object)
        estimate, covariance = self.at(Points(t, np.tile(loadings, (len(t), 1)), owner))
        return estimate, np.sqrt(covariance.diagonal())

    def left_out(self):
        """The standardised error of predicting each reading from all the others."""
        precision = np.linalg.inv(self.system)[: len(self.y), : len(self.y)]
        return precision @ self.y / np.sqrt(precision.diagonal())


VISITS = np.array([0.0, 0.7, 2, 3, 4.5, 6, 8, 9, 9.6])

#: Fits with a knot at every distinct time, so that they are exact.
MODELS = {
    "default": {},
    "order 1": {"order": 1},
    "order 3": {"order": 3},
    "groups": {"group": "arm"},
    "crossover": {"group": "phase"},
    "covariates": {"group": "arm", "covariates": ["dose", bm.smooth("age")], "lam": 1e-4},
    "weights": {"weights": "w"},
    "periodic": {"period": 10},
    "surface": {"t": ["t", "z"]},
    "random line": {"curve_effect": bm.effects.Polynomial(1)},
    "dense": {"solver": "dense", "covariates": ["dose"]},
}
