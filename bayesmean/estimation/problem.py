"""Data and model made ready for the engine."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesmean.basis.basis import Basis
from bayesmean.basis.knots import Candidates
from bayesmean.data.batches import Batch
from bayesmean.data.partitions import Partitions
from bayesmean.engine.blocks import Blocks, Change, Standard, as_they_are, gather
from bayesmean.engine.layout import Layout
from bayesmean.engine.likelihood import Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.descriptives import Descriptives, describe
from bayesmean.model.hyperparameters import Hyperparameters, Scales
from bayesmean.model.model import Model

#: Knots from which an effect that curves share is interpolated. Each adds a column for each level;
#: finer detail goes to the curves' own effects, and the band does not depend on where it goes.
SHARED_KNOTS = 24
CLOSEST = 0.05  # the share of neighbouring readings that are too few to show a length scale
_ALWAYS_SHORT = 64  # readings in a curve that is quicker to factor than to compress
_CHEAP = 3e7  # multiplications in a pass that takes about as long as its calls in Python
_OF_READING = 10_000  # multiplications that take as long as all else in a pass does for a reading
_AFFORDABLE = 1e10  # multiplications in a pass that takes about a second
#: The least gain in rows that repays compression, and that repays the further rounds which an
#: effect may then need, from the first 20 knots.
_COMPRESSION, _AT_FIRST = 1.5, 8


@dataclass(frozen=True)
class Problem:
    """A model, and batches of curves with what is known of them all.

    Attributes:
        crossed_levels: how many levels a crossed factor has.
        each_curve: keep a column for every curve, for answers that are wanted curve by curve.
    """

    model: Model
    batches: Partitions[Batch]
    descriptives: Descriptives
    standard: Standard
    crossed_levels: int = 0
    each_curve: bool = False

    @staticmethod
    def of(model: Model, batches: Partitions[Batch]) -> "Problem":
        """For independent curves of equal standing, with the weights that they have."""
        found = batches.map(partial(describe, model.mean.groups)).total()
        return Problem(model, batches, found, found.standard(equalise=False))

    @cached_property
    def blocks(self) -> Partitions[Blocks]:
        linear = self.model.family.link == "identity"
        found = self.batches.map(
            partial(gather, standard=self.standard, each_curve=self.each_curve, linear=linear)
        )
        return found if self.each_curve else found.keep()

    @cached_property
    def candidates(self) -> Candidates:
        return candidates_of(self.model, self.descriptives)

    @cached_property
    def _work(self) -> float:
        """About how many multiplications a pass takes if no curve is compressed."""
        return self.blocks.map(_work).total()

    def longest(self, knots: int) -> int:
        """The most readings that a curve can have without being compressed on so many knots."""
        longest = self.descriptives.longest
        if longest <= _ALWAYS_SHORT or self._work <= _CHEAP:
            return longest
        if (
            max(_COMPRESSION * knots, _AT_FIRST * min(knots, 20)) > longest
            and self._work < _AFFORDABLE
            and self.model.describes_curves
        ):
            return longest
        return max(_ALWAYS_SHORT, int(_COMPRESSION * knots))

    def layout(self, basis: Basis) -> Layout:
        return layout_of(
            self.model, self.descriptives, basis, self.longest(len(basis)), self.crossed_levels
        )

    def hyperparameters(self, spread: float) -> Hyperparameters:
        found, prior = self.descriptives, self.model.mean.prior
        waves = max(len(found.points) ** (1 / prior.dims) - prior.order, 1) + 0.5
        frequency = np.pi * waves / max((found.high - found.low).max(), 1e-10)
        return Hyperparameters(self.model, Scales(spread, found.gap(CLOSEST), float(frequency)))

    def laid_out(self, layout: Layout, change: Change = as_they_are) -> Partitions[BatchMatrices]:
        """The model matrices, made anew for each pass."""
        return self.blocks.map(partial(BatchMatrices.of, layout, change=change))

    def likelihood(self, layout: Layout, hyper: Hyperparameters) -> Likelihood:
        return self.changed(layout, hyper, as_they_are)

    def changed(self, layout: Layout, hyper: Hyperparameters, change: Change) -> Likelihood:
        """The likelihood of other readings and weights."""
        blocks = self.blocks
        if layout.longest >= self.descriptives.longest and not self.model.shared:
            # Each batch takes its sparse sums to the basis, which must not be most of its work.
            own = 4 * layout.views * layout.width**2 * len(layout.basis)
            work = self._work + _OF_READING * layout.size
            blocks = blocks.joined(max(int(work / own), 1), Blocks.join)
        batches = self.on(blocks).laid_out(layout, change).keep()
        return Likelihood(layout, hyper, batches, layout.size)

    def on(self, blocks: Partitions[Blocks]) -> "Problem":
        """With other blocks standing in for its own."""
        other = replace(self)
        vars(other)["blocks"] = blocks
        return other


def candidates_of(model: Model, found: Descriptives) -> Candidates:
    prior = model.mean.prior
    points = np.vstack([found.low, found.points, found.high]) if prior.dims == 1 else found.points
    return Candidates(prior, points, found.complete)


def layout_of(
    model: Model, found: Descriptives, basis: Basis, longest: int, crossed_levels: int = 0
) -> Layout:
    """Where the coefficients of a model stand, for data that are so described."""
    shared = None
    if any(level.effect for level in model.shared):
        space = replace(basis.prior, order=2)
        # A compressed curve sees them through the basis, so they can be no finer than that.
        count = min(SHARED_KNOTS, len(basis.knots)) if longest < found.longest else SHARED_KNOTS
        shared = Candidates(space, candidates_of(model, found).points, True).basis(count)
    return Layout(
        model, basis, found.size, separable(model, found), longest, shared, crossed_levels
    )


def separable(model: Model, found: Descriptives) -> bool:
    """Whether there are groups, and nothing random or sampled ties one to another."""
    return model.mean.groups > 1 and not (found.paired or model.crossed or model.design_based)


def _work(blocks: Blocks) -> float:
    return float(blocks.sizes.astype(np.float64) ** 2 @ (blocks.sizes + 4 * blocks.widths))
