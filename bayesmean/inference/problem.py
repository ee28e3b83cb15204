"""Data and model made ready for the solvers."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import Batch
from bayesmean.data.partitions import Partitions
from bayesmean.inference.descriptives import Descriptives, describe
from bayesmean.model.model import Model
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.bundles import Bundle, Standard, bundle
from bayesmean.solvers.knot_space import Likelihood
from bayesmean.solvers.stacks import lay_out

ALWAYS_SHORT = 64  # readings in a curve
_CHEAP = 3e7  # the work up to which nothing is compressed


@dataclass(frozen=True)
class Problem:
    """Batches of curves, with what is known of them all.

    Attributes:
        each_curve: keep a column for every curve, for answers that are wanted curve by curve.
        short: curves of up to so many readings are never compressed.
    """

    batches: Partitions[Batch]
    descriptives: Descriptives
    standard: Standard
    each_curve: bool = False
    short: int = ALWAYS_SHORT

    @staticmethod
    def of(batches: Partitions[Batch], groups: int, equalise: bool) -> "Problem":
        """Survey the batches. ``equalise`` weighs each curve the same, as in (16)."""
        found = batches.map(partial(describe, groups)).total()
        return Problem(batches, found, found.standard(equalise))

    @cached_property
    def bundles(self) -> Partitions[Bundle]:
        gather = partial(bundle, standard=self.standard, each_curve=self.each_curve)
        return self.batches.map(gather).keep()

    @cached_property
    def work(self) -> float:
        """About how many multiplications a pass takes if no curve is compressed."""
        return self.bundles.map(_work).total()

    @property
    def schedules(self) -> tuple[Floats, Ints]:
        """The (N, d) times of the first batch's designs, and how many are in each."""
        first = self.bundles.first().gather()[0]
        return first.design.t, first.sizes

    def longest(self, basis: Basis) -> int:
        """The most readings that a curve can have without being compressed."""
        if self.descriptives.longest <= self.short or self.work <= _CHEAP:
            return self.descriptives.longest
        return max(self.short, 3 * len(basis) // 2)

    def likelihood(
        self, model: Model, basis: Basis, bundles: Partitions[Bundle] | None = None
    ) -> Likelihood:
        """The likelihood on a basis: of these data, or of other bundles in their place."""
        longest = self.longest(basis)
        laid_out = partial(lay_out, model=model, basis=basis, longest=longest)
        stacks = (bundles or self.bundles).map(laid_out).keep()
        return Likelihood(model, basis, stacks, self.descriptives.size, longest)


def _work(blocks: Bundle) -> float:
    return float(blocks.sizes.astype(np.float64) ** 2 @ (blocks.sizes + 4 * blocks.widths))
