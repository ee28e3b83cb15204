"""The posterior of the hyperparameters, with the mean and the curve effects integrated out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import njit
from pymc.logprob.transforms import LogTransform
from pytensor.compile.mode import Mode
from pytensor.graph.replace import graph_replace

from bayesmean._types import Bools, Floats
from bayesmean.engine.likelihood import Likelihood, Penalties
from bayesmean.estimation.one_lam import Scan
from bayesmean.latent.propagation import Propagation, emulated, within
from bayesmean.model.parameters import log_priors, prior_table
from bayesmean.pymc.mode import uncompiled
from bayesmean.pymc.op import LogDensity
from bayesmean.pymc.priors import Prior, Priors


@dataclass(frozen=True)
class Marginal:
    """The priors with the likelihood of the exact fit.

    `model` states it in PyMC's terms. `log_density` is the same function of an unconstrained
    vector u, which holds the free values or their logs, and needs nothing compiled.

    Attributes:
        penalties: the shape of the mean's prior, which each tau multiplies.
        cut: the loose log taus under which V has its likelihood, and the likelihood of the taus at
            the fitted V. With them neither can explain away the other, as in the exact fit.
    """

    priors: Priors
    likelihood: Likelihood
    penalties: Penalties
    cut: tuple[Floats, Scan] | None

    def log_likelihood(self, values: Floats) -> tuple[float, Floats]:
        """The log likelihood of standardised y, and its gradient in the values."""
        theta, jacobian = self.priors.theta(values)
        if self.cut is None:
            found = self.likelihood.at(theta, self.penalties).derivatives()
            return -found.deviance / 2, -0.5 * found.gradient.dot(jacobian)
        loose, scan = self.cut
        found = self.likelihood.at(np.concatenate([loose, theta[len(loose) :]])).derivatives()
        deviance, gradient = found.deviance, found.gradient
        for lam, spectrum in enumerate(scan.spectra):
            change, slope = spectrum.with_slope(2 * (scan.origin[lam] - theta[lam]))
            deviance, gradient[lam] = deviance + change, -2 * slope
        return -deviance / 2, -0.5 * gradient.dot(jacobian)

    def among(self, thetas: Iterable[Floats], tolerance: float) -> "Marginal":
        """With any sites settled only so far, and emulated among such thetas as these."""
        if not isinstance(self.likelihood, Propagation):
            return self
        some, penalties = np.array(list(thetas)), None if self.cut else self.penalties
        if self.cut:
            some[:, : len(self.cut[0])] = self.cut[0]
        likelihood = emulated(within(self.likelihood, tolerance), some, penalties)
        return replace(self, likelihood=likelihood)

    def model(self) -> Any:
        """The `pm.Model`, with a variable for each hyperparameter."""
        priors = self.priors
        with pm.Model(model=None) as model:
            values = [
                pt.constant(entry.given, dtype="float64")
                if entry.fixed
                else model.register_rv(entry.distribution(), entry.name, initval=entry.median)
                for entry in priors.entries
            ]
            sigma = values[priors.hyper.sigma] / priors.tau_units[0]
            for k, suffix in enumerate(priors.suffixes):
                if not priors.as_lam[k] and f"lam{suffix}" not in priors.unused:
                    ratio = sigma * priors.tau_units[k] / values[k]
                    pm.Deterministic(f"lam{suffix}", ratio**2 / priors.size)
            floors = np.array([0.0 if entry.positive else entry.unit for entry in priors.entries])
            pm.Potential("y", LogDensity(self.log_likelihood, floors)(pt.stack(values))[0])
        return model

    def log_density(self, u: Floats) -> tuple[float, Floats]:
        """The log posterior density of u up to a constant, and its gradient."""
        values, slopes, log_prior, gradient = self._unpack(u)
        log_likelihood, of_values = self.log_likelihood(values)
        return log_prior + log_likelihood, gradient + of_values[self.free] * slopes

    def theta(self, u: Floats) -> Floats:
        return self.priors.theta(self._unpack(u)[0])[0]

    def start(self, theta: Floats) -> Floats:
        """The u of this theta, but in the middle of each prior of the user's."""
        u = (self.priors.values(theta) / self.priors.units)[self.free]
        np.log(u, out=u, where=self._default.positive)
        u[self._given.places] = self._given.start
        return np.asarray(u)

    @cached_property
    def free(self) -> Bools:
        """Which hyperparameters are not fixed."""
        return np.array([not entry.fixed for entry in self.priors.entries])

    @cached_property
    def logged(self) -> dict[str, int]:
        """The place in u of each hyperparameter whose log is there."""
        logged = self._default.positive.copy()
        logged[self._given.places] = self._given.logged
        return {entry.name: k for k, entry in enumerate(self._entries) if logged[k]}

    @cached_property
    def _entries(self) -> list[Prior]:
        return [entry for entry in self.priors.entries if not entry.fixed]

    @cached_property
    def _default(self) -> "_Default":
        return _Default(self._entries)

    @cached_property
    def _given(self) -> "_Given":
        return _Given(self._entries)

    @cached_property
    def _fixed(self) -> Floats:
        return np.array([entry.given if entry.fixed else np.nan for entry in self.priors.entries])

    def _unpack(self, u: Floats) -> tuple[Floats, Floats, float, Floats]:
        """All values; the free ones' derivatives in u; and the log prior of u with its gradient."""
        terms, given = self._default.terms(u), self._given
        if given.places:
            terms[:, given.places] = given.terms(u[given.places])
        values = self._fixed.copy()
        values[self.free] = terms[0]
        return values, terms[1], sum(terms[2].tolist()), terms[3]


class _Default:
    """The default priors, which need no graph."""

    def __init__(self, entries: list[Prior]) -> None:
        self.positive = np.array([entry.positive for entry in entries], dtype=bool)
        self._units = np.array([entry.unit for entry in entries])
        self._table = prior_table([entry.parameter for entry in entries])

    def terms(self, u: Floats) -> Floats:
        """(4, len(u)) each value, its derivative, its log prior in u, and that one's derivative."""
        return _terms(u, self._units, self.positive, log_priors(u, self._table))


@njit(cache=True)
def _terms(u: Floats, units: Floats, positive: Bools, log_prior: Floats) -> Floats:
    out = np.empty((4, len(u)))
    for k in range(len(u)):  # NumPy's functions of arrays would take seconds to compile
        out[1, k] = units[k] * (np.exp(u[k]) if positive[k] else 1.0)
        out[0, k] = out[1, k] * (1.0 if positive[k] else u[k])
        out[2, k], out[3, k] = log_prior[0, k], log_prior[1, k]
    return out


class _Given:
    """The user's priors, with PyMC's own transforms of their supports.

    Attributes:
        terms: the same function as `_Default.terms`, for the entries of u at ``places``.
    """

    def __init__(self, entries: list[Prior]) -> None:
        self.places = [k for k, entry in enumerate(entries) if entry.given is not None]
        self.start: list[float] = []
        self.logged: list[bool] = []
        if not self.places:
            return
        model = pm.Model(model=None, check_bounds=False)
        with model:
            rvs = [
                model.register_rv(entries[k].distribution(), f"x{k}", initval=entries[k].median)
                for k in self.places
            ]
        transforms = [model.rvs_to_transforms[rv] for rv in rvs]
        self.logged = [isinstance(transform, LogTransform) for transform in transforms]
        # An unbounded variable is sampled as it is, so it needs the scale that the others have.
        units = np.where([t is None for t in transforms], [entries[k].unit for k in self.places], 1)
        with uncompiled():
            self.start = list(np.array(list(model.initial_point().values())) / units)

        u = pt.dvector("u")
        stacked = [pt.stack(x) for x in (model.replace_rvs_by_values(rvs), model.logp(sum=False))]
        inputs = {value: u[k] * units[k] for k, value in enumerate(model.value_vars)}
        values, log_prior = graph_replace(stacked, inputs)
        terms = [values, pt.grad(values.sum(), u), log_prior, pt.grad(log_prior.sum(), u)]
        mode = Mode(linker="py", optimizer="fast_run").excluding("fusion", "BlasOpt")
        with uncompiled():
            self.terms = pm.compile([u], terms, mode=mode)
