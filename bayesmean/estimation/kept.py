"""A solution with the readings behind it, laid out once for all the answers that need them."""

from dataclasses import dataclass, replace
from functools import cached_property

from bayesmean.data import ModelFrame
from bayesmean.data.batches import batches
from bayesmean.engine.likelihood import Likelihood
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import Solution


@dataclass(frozen=True, eq=False)
class Kept:
    """Each layout is made when it is first needed."""

    frame: ModelFrame
    solution: Solution

    @staticmethod
    def of(
        frame: ModelFrame, problem: Problem, solution: Solution, likelihood: Likelihood | None
    ) -> "Kept":
        """With the problem of the fit, and the likelihood that it ended on if it has one."""
        kept = Kept(frame, solution)
        vars(kept).update({"likelihood": likelihood} if likelihood else {}, problem=problem)
        return kept

    @cached_property
    def problem(self) -> Problem:
        found = self.solution
        described = found.descriptives, found.standard, found.layout.crossed_levels
        return Problem(found.model, batches(self.frame), *described)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood(self.solution.layout, self.solution.hyper)

    def each_curve(self, frame: ModelFrame | None = None) -> Problem:
        """The problem with a column for every curve: of the fit, or of another frame."""
        found = batches(frame or self.frame, each_curve=True, whole=self.frame.n == 1)
        return replace(self.problem, batches=found, each_curve=True)
