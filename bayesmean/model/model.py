"""The whole model, and the vector theta of its hyperparameters.

    y_ij = g(t_ij) + u_i(t_ij) + e_ij,    e_ij ~ N(0, sigma^2 / w_ij),    lam = sigma^2 / (N tau^2)

theta holds log lam (one or more), log sigma, the polynomial's parameters and then those of each
process. Standard deviations in it are multiples of ``spread``, so its priors follow the data.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.effects import CurveEffect, Polynomial, Process
from bayesmean.model.hyperpriors import Hyperprior, Parameter
from bayesmean.model.mean import Mean

#: The least noise, as a share of the standard deviation of y. Less is lost in rounding.
NOISE_FLOOR = 1e-7
LOG_LAM_BOUNDS = (-120.0, 30.0)
_NONE = np.zeros((0, 0)), np.zeros((0, 0, 0))  # in place of a polynomial's covariance


@dataclass(frozen=True)
class Variances:
    """The model's variances at one theta, for standardised y.

    Attributes:
        sigma2: of the noise, at weight one.
        tau2: (lams,) of the splines.
        polynomial: (q, q) covariance D of the random polynomial; q is 0 without one.
        polynomial_slopes: (p, q, q) derivatives of D.
        processes: each process with its parameters.
    """

    sigma2: float
    tau2: Floats
    polynomial: Floats
    polynomial_slopes: Floats
    processes: tuple[tuple[Process, Floats], ...]


@dataclass(frozen=True)
class Model:
    """What is fitted.

    Attributes:
        mean: the terms of the mean and their prior.
        effect: the curve effect, or None for independent readings.
        size: N, the number of readings.
        spread: the standard deviation of standardised y about a pilot mean.
    """

    mean: Mean
    effect: CurveEffect | None
    size: int
    spread: float = 1.0

    @property
    def plain(self) -> bool:
        """Whether this is the paper's estimator: one spline on a line, and no curve effect."""
        prior = self.mean.prior
        return self.effect is None and self.mean.terms == prior.dims == 1 and not prior.periodic

    @cached_property
    def polynomial(self) -> Polynomial | None:
        terms = self.effect.terms if self.effect else ()
        return next((term for term in terms if isinstance(term, Polynomial)), None)

    @cached_property
    def processes(self) -> tuple[Process, ...]:
        terms = self.effect.terms if self.effect else ()
        return tuple(term for term in terms if isinstance(term, Process))

    @cached_property
    def _blocks(self) -> list[list[Parameter]]:
        """The parameters of lam, of sigma, of the polynomial and of each process."""
        space = self.mean.prior
        lams = [Parameter(f"lam_{k}", "flat", -10.0, LOG_LAM_BOUNDS) for k in range(self.mean.lams)]
        # Beside a curve effect, less noise than this leaves a curve's covariance singular.
        least = max(NOISE_FLOOR / self.spread, 1e-5 if self.effect else 0.0)
        sigma = Parameter(
            "sigma", "half-normal" if self.effect else "flat", np.log(0.4), (np.log(least), 30.0)
        )
        polynomial = self.polynomial.parameters(space) if self.polynomial else []
        return [lams, [sigma], polynomial, *(term.parameters(space) for term in self.processes)]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for block in self._blocks for parameter in block)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where in theta lie lam, sigma, the polynomial and each process."""
        ends = np.cumsum([len(block) for block in self._blocks]).tolist()
        return tuple(map(slice, [0, *ends], ends))

    @cached_property
    def hyperprior(self) -> Hyperprior:
        return Hyperprior(self.parameters)

    def variances(self, theta: Floats) -> Variances:
        log_lam, log_sigma, entries, *others = [theta[where] for where in self.slices]
        sigma2 = math.exp(2 * log_sigma[0]) * self.spread**2
        polynomial = self.polynomial
        matrix, slopes = polynomial.covariance(entries, self.spread) if polynomial else _NONE
        processes = []
        for process, own in zip(self.processes, others, strict=True):
            scaled = own.copy()
            scaled[0] += math.log(self.spread)
            processes.append((process, scaled))
        tau2 = sigma2 / self.size * np.exp(-log_lam)
        return Variances(sigma2, tau2, matrix, slopes, tuple(processes))

    def features(self, t: Floats) -> Floats:
        """(N, q) features of the random polynomial."""
        if self.polynomial is None:
            return np.zeros((len(t), 0))
        return self.polynomial.features(t, self.mean.prior)

    def effect_covariance(self, variances: Variances, s: Floats, t: Floats) -> Floats:
        """C(s, t) for points of shapes (..., d) that broadcast against each other."""
        q = len(variances.polynomial)
        left, right = (
            self.features(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], q) for x in (s, t)
        )
        total = np.einsum("...a,...a->...", left @ variances.polynomial, right)
        for process, theta in variances.processes:
            total += process.covariance(theta, process.compare(s, t, self.mean.prior))[0]
        return np.asarray(total)
