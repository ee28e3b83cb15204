"""A fit's posterior made ready for NUTS: on a basis that is fine enough, in good coordinates."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.knots import Candidates
from bayesmean.inference.problem import Problem
from bayesmean.inference.refinement import most_knots
from bayesmean.inference.solution import Solution
from bayesmean.pymc.chart import Chart, Trade, laplace
from bayesmean.pymc.lengths import spacing
from bayesmean.pymc.marginal import Marginal
from bayesmean.pymc.priors import Priors

_STUCK = 0.4  # a trajectory's acceptance rate


@dataclass(frozen=True)
class Geometry:
    """The posterior as a density of z, which is close to a standard normal."""

    marginal: Marginal
    trade: Trade | None
    chart: Chart

    @staticmethod
    def of(problem: Problem, solution: Solution, priors: Priors) -> "Geometry":
        """Start from the fit's knots, and add more while the roughest likely mean needs them."""
        model, basis = solution.model, solution.basis
        candidates, most = Candidates(model.mean.prior, problem.descriptives), most_knots(model)
        gap = spacing(*problem.schedules, 0.5)
        count, theta = len(basis.knots), solution.theta
        while True:
            marginal = Marginal(priors, problem.likelihood(model, basis))
            geometry = Geometry._at_mode(marginal, theta, gap)
            theta = geometry.theta(np.zeros(geometry.size))
            edf = geometry._highest_edf(theta) / model.mean.splines
            if candidates.exhausted(count) or count >= 2.5 * edf:
                return geometry
            if count >= most:
                if count < 1.5 * edf:
                    warnings.warn(_UNRESOLVED.format(most), RuntimeWarning, stacklevel=4)
                return geometry
            count = candidates.rounded(max(int(3 * edf), count + 10), most)
            basis = candidates.basis(count)

    @staticmethod
    def _at_mode(marginal: Marginal, theta: Floats, gap: float) -> "Geometry":
        logged, start, trade = marginal.logged, marginal.start(theta), None
        for length in (name for name in logged if name.endswith("_length")):
            names = ["sigma", length.replace("_length", "_sd"), length]
            if set(names) <= set(logged):
                trade = Trade(np.array([logged[name] for name in names]), gap)
        sds = [entry.name for entry in marginal.priors.entries if entry.family == "HalfNormal"]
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

    def refitted(self, z: Floats, acceptance: Floats) -> tuple["Geometry", Floats]:
        """The geometry that whitens (chains, draws, p) points, and each chain's last in it.

        A chain that sticks in a tail would stretch it, so the least accepted draws are left out.
        """
        chart = self.chart.refitted(z[acceptance >= min(_STUCK, float(np.median(acceptance)))])
        return replace(self, chart=chart), np.array([chart.z(self.chart.u(x)) for x in z[:, -1]])

    def _highest_edf(self, mode: Floats) -> float:
        """The edf with each lam three standard deviations below its mode."""
        lams = self.marginal.priors.model.mean.lams
        moves = np.reshape([self.theta(z) - mode for z in np.eye(self.size)], (-1, len(mode)))
        lowest = mode - 3 * np.linalg.norm(moves, axis=0)
        return self.marginal.likelihood.at(mode).with_lam(lowest[:lams]).edf


_UNRESOLVED = (
    "The mean has finer detail than the limit of {} knots can follow, so its draws are too "
    "smooth. Use the exact fit's band and draws, or sample shorter stretches of t."
)


def _traded(marginal: Marginal, trade: Trade | None, x: Floats) -> tuple[float, Floats]:
    return trade.pulled_back(marginal.log_density, x) if trade else marginal.log_density(x)
