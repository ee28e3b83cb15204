"""A fit's posterior made ready for NUTS: on a basis that is fine enough, in good coordinates."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.sampled import of_taus
from bayesmean.latent.emulator import examples
from bayesmean.latent.propagation import FOR_DIFFERENCES, FOR_DRAWS, within
from bayesmean.pymc.chart import Chart, Trade, laplace
from bayesmean.pymc.marginal import Marginal
from bayesmean.pymc.op import LogDensity
from bayesmean.pymc.priors import Priors

_STUCK = 0.4  # a trajectory's acceptance rate
_ENOUGH = 400  # draws from which a chart is fitted
_REJECTED = 0.2  # the rate of rejection beside which the sites' error at FOR_DRAWS is small


@dataclass(frozen=True)
class Geometry:
    """The posterior as a density of z, which is close to a standard normal."""

    marginal: Marginal
    trade: Trade | None
    chart: Chart

    @staticmethod
    def of(kept: Kept, priors: Priors) -> "Geometry":
        """Start from the fit's knots, and add more if the posterior's mode needs them."""
        problem, solution = kept.problem, kept.solution

        def on(basis: Basis, before: Geometry | None) -> Geometry:
            likelihood = (
                problem.likelihood(problem.layout(basis), solution.hyper)
                if basis is not solution.basis
                else kept.likelihood
            )
            likelihood = within(likelihood, FOR_DIFFERENCES)
            fit = likelihood.at(solution.theta, likelihood.penalties(solution.adaptations))
            cut = None if solution.loose is None else (solution.loose, of_taus(fit))
            marginal = Marginal(priors, likelihood, fit.penalties, cut)
            return Geometry._at_mode(marginal, solution.theta, solution.descriptives.gap(0.5))

        return refine(problem, on, Geometry.at_centre, solution.basis)

    @staticmethod
    def _at_mode(marginal: Marginal, theta: Floats, gap: float) -> "Geometry":
        logged, start, trade = marginal.logged, marginal.start(theta), None
        hyper, entries = marginal.priors.hyper, marginal.priors.entries
        own = entries[hyper.of_effects[0]]
        for sd, length in pairwise(own):
            names = [entries[hyper.sigma].name, sd.name, length.name]
            if length.parameter.role == "length" and set(names) <= set(logged):
                trade = Trade(np.array([logged[name] for name in names]), gap)
        sds = [entry.name for entry in entries if entry.parameter.family == "HalfNormal"]
        bent = np.isin(np.arange(len(start)), [logged[name] for name in sds if name in logged])
        if not len(start):
            return Geometry(marginal, None, Chart(bent, start, start, np.eye(0)))
        found = laplace(partial(_traded, marginal, trade), trade.x(start) if trade else start)
        return Geometry(marginal, trade, Chart.at_mode(*found, bent))

    @property
    def size(self) -> int:
        """The number of free hyperparameters."""
        return len(self.chart.centre)

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        return self.chart.pulled_back(partial(_traded, self.marginal, self.trade), z)

    def theta(self, z: Floats) -> Floats:
        x = self.chart.u(z)
        return self.marginal.theta(self.trade.u(x) if self.trade else x)

    def for_steps(self, accept: float) -> "Geometry":
        """With a likelihood that is quick here, and just exact enough for this acceptance rate.

        An error in the gradient lowers that rate by about its own size, however short the steps.
        """
        z = np.random.default_rng(0).standard_normal((examples(self.size), self.size))
        tolerance = FOR_DRAWS * min((1 - accept) / _REJECTED, 1) ** 2
        return replace(self, marginal=self.marginal.among(map(self.theta, z), tolerance))

    def refitted(self, z: Floats, acceptance: Floats) -> tuple["Geometry", Floats]:
        """The geometry that whitens (chains, draws, p) points, and each chain's last in it.

        A chain that sticks in a tail would stretch it, so the least accepted draws are left out.
        """
        some = z[acceptance >= min(_STUCK, float(np.median(acceptance)))]
        some, density = some[:: 1 + len(some) // _ENOUGH], LogDensity(self.log_density)
        chart = self.chart.refitted(some, np.array([density.evaluate(x)[1] for x in some]))
        return replace(self, chart=chart), np.array([chart.z(self.chart.u(x)) for x in z[:, -1]])

    def at_centre(self) -> Conditional:
        return self.marginal.likelihood.at(self.theta(np.zeros(self.size)), self.marginal.penalties)


def _traded(marginal: Marginal, trade: Trade | None, x: Floats) -> tuple[float, Floats]:
    return trade.pulled_back(marginal.log_density, x) if trade else marginal.log_density(x)
