"""The table of a model's hyperparameters, and the variances that a vector theta of them gives."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.effects import CurveEffect, EffectCovariance, effect_parameters
from bayesmean.model.model import Model
from bayesmean.model.parameters import Parameter, log_priors, prior_table

#: The least noise, as a share of the standard deviation of y. Less is lost in rounding.
NOISE_FLOOR = 1e-7
#: The same beside a random effect, as a share of the residual sd. Less leaves V singular.
_LEAST_NOISE = 1e-5
LOG_TAU_BOUNDS = (-40.0, 70.0)
#: A group's multiple of an sd. The prior expects it within a factor of seven of the typical one.
_RATIO = Parameter("ratio", "ratio", "LogNormal", 1.0, 0.0, (-7.0, 7.0))


@dataclass(frozen=True)
class Scales:
    """All that the weak priors know of the data.

    Attributes:
        spread: the sd of standardised y about a fit that takes the readings as independent.
        gap: how close neighbouring readings of a curve come, on the unit scale.
        frequency: about the highest, in radians over the domain, that the distinct times resolve.
        least_noise: the sd below which the noise cannot lie.
    """

    spread: float
    gap: float
    frequency: float
    least_noise: float = NOISE_FLOOR


@dataclass(frozen=True)
class Variances:
    """The model's variances at one theta, for standardised y.

    Attributes:
        sigma2: of the noise, at weight one.
        tau2: (lams,) of the splines. The paper's lambda is sigma^2 / (N tau^2).
        curve: of the curve effect.
        shared: of the effect of each of `Model.shared`.
        ratios: (2, groups) each group's multiple of sigma and of the curve effect's sd, if they
            differ. The geometric mean of either is one.
        curve_ratio: the multiple of the typical sd that ``curve`` has, where it is one group's.
    """

    sigma2: float
    tau2: Floats
    curve: EffectCovariance
    shared: tuple[EffectCovariance, ...] = ()
    ratios: Floats | None = None
    curve_ratio: float = 1.0

    def in_group(self, group: int) -> "Variances":
        """Those that hold for the curves of one group."""
        if self.ratios is None:
            return self
        (of_noise, of_curve), typical = self.ratios[:, group].tolist(), self.curve
        own = EffectCovariance(
            typical.effect, typical.space, typical.theta, typical.unit * of_curve
        )
        return Variances(self.sigma2 * of_noise**2, self.tau2, own, self.shared, None, of_curve)

    def jacobian(self, group: int) -> Floats:
        """How one group's log sigma and curve effect's parameters move with those of all groups."""
        assert self.ratios is not None
        count, scaling = self.ratios.shape[1], self.curve.scaling
        centred = np.eye(count)[group] - 1 / count
        along = np.column_stack([np.append(1.0, 0 * scaling), np.append(0.0, scaling)])
        return np.hstack([np.eye(len(along)), np.kron(along, centred)])


@dataclass(frozen=True)
class Hyperparameters:
    """Theta's entries: each tau, sigma, the curve effect's, any ratios, each shared effect's."""

    model: Model
    scales: Scales

    @cached_property
    def _sections(self) -> list[list[Parameter]]:
        model, spread, space = self.model, self.scales.spread, self.model.mean.prior
        # Flat in tau, until neighbouring times would differ by as much as y itself varies.
        reach = self.scales.frequency**space.order / spread
        names = ["tau", *(f"tau_{k}" for k in range(1, model.mean.lams))]
        taus = [Parameter(name, "tau", "HalfCauchy", reach, 0.0, LOG_TAU_BOUNDS) for name in names]
        least = max(self.scales.least_noise / spread, 0.0 if model.independent else _LEAST_NOISE)
        family = "HalfCauchy" if model.independent else "HalfNormal"
        sigma = Parameter("sigma", "sigma", family, 1.0, np.log(0.4), (np.log(least), 30.0))  # type: ignore[arg-type]
        own = [effect_parameters(effect, space, self.scales.gap) for effect in self._effects]
        shared = [
            [replace(p, name=f"{level.name}_{p.name}") for p in section]
            for level, section in zip(model.shared, own[1:], strict=True)
        ]
        ratios = [
            replace(_RATIO, name=f"{of}_ratio_{group}")
            for of in ("sigma", "curve")
            for group in model.unequal
        ]
        return [taus, [sigma], own[0], ratios, *shared]

    @cached_property
    def _effects(self) -> list[CurveEffect | None]:
        return [self.model.effect, *(level.effect for level in self.model.shared)]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for section in self._sections for parameter in section)

    @cached_property
    def _places(self) -> list[slice]:
        ends = np.cumsum([len(section) for section in self._sections]).tolist()
        return list(map(slice, [0, *ends], ends))

    @property
    def of_effects(self) -> tuple[slice, ...]:
        """Where in theta lie the curve effect and each shared one."""
        return self._places[2], *self._places[4:]

    @property
    def of_ratios(self) -> slice:
        """Where in theta lie the groups' multiples of sigma, and then of the curve effect's sd."""
        return self._places[3]

    def ratios(self, theta: Floats) -> Floats:
        """(..., 2, groups) those multiples, from (..., p) thetas, over their geometric means."""
        logs = theta[..., self.of_ratios].reshape(*theta.shape[:-1], 2, -1)
        return np.asarray(np.exp(logs - logs.mean(axis=-1, keepdims=True)))

    @property
    def sigma(self) -> int:
        """Where in theta log sigma lies. The taus come before it, and the rest of V after."""
        return self.model.mean.lams

    @property
    def start(self) -> Floats:
        return np.array([parameter.start for parameter in self.parameters])

    @cached_property
    def bounds(self) -> Floats:
        """(2, p) lower and upper."""
        return np.array([parameter.bounds for parameter in self.parameters]).T

    @cached_property
    def _priors(self) -> Floats:
        return prior_table(self.parameters)

    def log_priors(self, theta: Floats) -> Floats:
        """(3, p) the log prior density of each entry, and its first two derivatives."""
        return log_priors(theta, self._priors)

    def variances(self, theta: Floats) -> Variances:
        spread, space = self.scales.spread, self.model.mean.prior
        curve, *shared = [
            EffectCovariance(effect, space, theta[where], spread)
            for effect, where in zip(self._effects, self.of_effects, strict=True)
        ]
        sigma2 = math.exp(2 * theta[self.sigma]) * spread**2
        tau2 = np.exp(2 * theta[: self.sigma]) * spread**2
        ratios = self.ratios(theta) if self.model.unequal else None
        return Variances(sigma2, tau2, curve, tuple(shared), ratios)

    def log_lam(self, theta: Floats, size: int) -> Floats:
        """(..., lams) the log of the paper's lambda for N readings, from (..., p) thetas."""
        return 2 * (theta[..., self.sigma, None] - theta[..., : self.sigma]) - math.log(size)

    def with_lam(self, theta: Floats, log_lam: Floats | float, size: int) -> Floats:
        """Theta with the taus that, at its sigma, give these lambdas."""
        out = theta.copy()
        out[: self.sigma] = theta[self.sigma] - (log_lam + math.log(size)) / 2
        return out
