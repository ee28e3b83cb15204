"""A fit in state space, which moves to a basis only for the answers that need one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data.partitions import InMemory
from bayesmean.engine.blocks import Blocks
from bayesmean.engine.likelihood import Conditional
from bayesmean.engine.posterior import Posterior
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.smoothing import Smoothing
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Stage, solution_of
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.mean import Query
from bayesmean.signals.band import SignalError
from bayesmean.signals.gaps import Gaps, completed
from bayesmean.signals.grid import Grid
from bayesmean.signals.strata import Strata, Stratum
from bayesmean.uncertainty.band import freedom
from bayesmean.uncertainty.distributions import Student


@dataclass(frozen=True, kw_only=True)
class SignalSolution(Solution):
    """Plans and draws from PyMC take the same hyperparameters in knot space.

    Attributes:
        blocks: the readings, for that.
        volatility: as in `Series`, but raised too where the curves vary more.
        unspent: as in `Strata`.
    """

    error: SignalError
    blocks: Blocks
    volatility: Floats
    unspent: Floats

    @property
    def posterior(self) -> Posterior:
        return self.error.posterior

    @property
    def adaptations(self) -> tuple[Adaptation | None, ...]:
        return tuple(prior.adaptation for prior in self.error.posterior.priors[:-1])

    @property
    def knots(self) -> Floats:
        return self.error.posterior.signals.t[:, None]

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        error, count = self.error, len(query.loadings)
        estimate, spread = (error if calibrate else error.posterior).moments(query, joint)
        own = self.freedom(query.loadings) if calibrate else np.full(count, np.inf)
        return Student(estimate.reshape(count, -1), spread, own)

    def undersmoothed(self) -> Solution:
        return replace(self, error=self.error.undersmoothed())

    def freedom(self, loadings: Floats) -> Floats:
        signals = self.error.posterior.signals
        units = signals.support, self.error.sampling, self.descriptives.units
        return freedom(self.model.mean, *units, (loadings @ signals.mixing.T).round(12))

    @cached_property
    def strata(self) -> list[Stratum]:
        """Those of the fit, found again."""
        grid = Grid.of(self.blocks, self.model)
        assert grid
        strata, y = Strata(grid), np.nan_to_num(grid.y)
        if (missing := np.isnan(grid.y)).any():
            for gaps in (None, Gaps(grid.t, grid.weight, missing, self.variances)):
                y = completed(grid, strata.span, gaps, y)
        return strata.of(y)

    @cached_property
    def in_knot_space(self) -> Solution:
        blocks = InMemory[Blocks]([self.blocks])
        problem = Problem(self.model, InMemory([]), self.descriptives, self.standard).on(blocks)

        def on(basis: Basis, _: Conditional | None) -> Conditional:
            likelihood = problem.likelihood(problem.layout(basis), self.hyper)
            return likelihood.at(self.theta, likelihood.penalties(self.adaptations))

        fit = refine(problem, on, lambda found: found)
        found = solution_of(problem, Stage(None, fit.log_tau, Smoothing(fit, fit)), False)
        return replace(
            found, nodes=self.nodes, loose=self.loose, theta_covariance=self.theta_covariance
        )
