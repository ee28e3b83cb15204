"""Working readings: counts and the like, as Gaussian readings of the mean on its link's scale.

About a linear predictor eta with the mean mu, a reading y gives

    z = eta + score / w        score = (y - mu) mu' / v(mu)        w = mu'^2 / v(mu)

with the weight w. As z is linear in y, curves that were condensed stay so. Two things keep it
sound where every count is zero, or every answer the same:

- Each group gets half an event, and half a failure if it can have one, spread evenly over its
  readings. That is Jeffreys' prior for its level, which is otherwise infinite.
- w is averaged over the posterior of eta. Zeros are a wall that eta cannot pass, and the
  curvature at an estimate far from that wall would not show it. The score stays as it is.

No residual can show the variance that goes with those two, so the model has to supply it.
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.blocks import Blocks, Change
from bayesmean.engine.layout import Layout
from bayesmean.engine.likelihood import Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.problem import Problem
from bayesmean.linalg.rows import Rows
from bayesmean.model.families import Family
from bayesmean.model.hyperparameters import NOISE_FLOOR
from bayesmean.model.links import LINKS

_JEFFREYS = 0.5  # events
_NODE = np.sqrt(3.0)  # of Gauss and Hermite's rule of three points, whose weights are 1, 4 and 1


@dataclass(frozen=True)
class Predictor:
    """A posterior of eta: views of the mean's coefficients in a layout, and of their covariance."""

    layout: Layout
    beta: Floats
    covariance: Floats

    def rows(self, blocks: Blocks) -> Rows:
        """The mean's own columns at each reading, for blocks in the order of their views."""
        layout, design = self.layout, blocks.design
        per_view = np.bincount(design.group * layout.separate, minlength=layout.views)
        return layout.independent.rows(design, per_view, 1.0)


@dataclass(frozen=True, kw_only=True)
class WorkingBlocks(Blocks):
    """Blocks of working readings, with the point about which they were made.

    Attributes:
        readings: the blocks that they came from.
        rows: `Predictor.rows` in this layout, once they have been needed.
        eta, widening: for each row; the second is the log of w's average over w.
        shown: the share of each row's weight whose variance the residuals can show.
        step: how far eta was asked to move to get here, at most, in its sds.
    """

    readings: Blocks
    rows: Rows | None
    eta: Floats
    widening: Floats
    shown: Floats
    step: float


@dataclass(frozen=True)
class Progress:
    """The largest step, and the sums over readings of their weights and of the share of those that
    is not shown, with its square."""

    step: float
    weight: float
    unshown: Floats

    def __add__(self, other: "Progress") -> "Progress":
        step = max(self.step, other.step)
        return Progress(step, self.weight + other.weight, self.unshown + other.unshown)

    @staticmethod
    def of(likelihood: Likelihood) -> "Progress":
        """Of a likelihood of working readings."""
        return likelihood.batches.map(_progress).total()


@dataclass(frozen=True)
class Linearisation:
    """How a problem's readings become working readings.

    Attributes:
        added, level: (groups,) Jeffreys' events for each unit of size, and the overall eta.
        mean_size: the trials or the exposure of a reading whose own weight is one.
        unit_weight: the w that counts as a weight of one.
    """

    family: Family
    added: Floats
    level: Floats
    mean_size: float
    unit_weight: float = 1.0

    @staticmethod
    def of(problem: Problem, mean_size: float) -> "Linearisation":
        """For readings of which one with a weight of one has so many trials or so much exposure."""
        family = problem.model.family
        weight, total = problem.blocks.map(partial(_totals, problem.model.mean.groups)).total()
        added = _JEFFREYS * bool(family.size_argument) / (weight * mean_size)
        level = (total / weight + added) / _stretch(family, added)
        return Linearisation(family, added, LINKS[family.link](level), mean_size)

    def least_noise(self, progress: Progress, spread: float) -> float:
        """The least sd of the noise, for working readings whose residuals have this sd in all.

        Where events are too rare to be seen, residuals are all but nothing, and they would drive
        the noise to zero. So it keeps the share of the variance that such readings do not show.
        """
        own = bool(self.family.size_argument) / (self.unit_weight * self.mean_size)
        share = progress.unshown[1] / max(progress.unshown[0], 1e-300)
        least = max(share * max(own, spread**2), self.family.least_dispersion * own)
        return max(float(np.sqrt(least)), NOISE_FLOOR)

    def about(self, predictor: Predictor | None, layout: Layout) -> Change:
        """Gives working readings about a posterior or, at first, about each group's level."""
        own = predictor is not None and predictor.layout.basis is layout.basis
        return partial(self._moved, predictor, own)

    def _moved(self, predictor: Predictor | None, own: bool, blocks: Blocks) -> WorkingBlocks:
        last = blocks if isinstance(blocks, WorkingBlocks) else None
        readings, rows, step = last.readings if last else blocks, None, np.inf
        if predictor is None:
            eta = self.level[blocks.design.group]
            return self._working(
                readings, eta, self._information(eta), 0 * eta, rows=rows, step=step
            )
        rows = (last and last.rows) or predictor.rows(blocks)
        eta = rows.times(predictor.beta)[:, 0]
        variance = rows.blocks(predictor.covariance, np.ones(len(eta), dtype=np.int64)).data
        sd = np.sqrt(variance.clip(1e-300))
        if last:  # a long step along a tangent overshoots a mean that is exponential
            gap = eta - last.eta
            eta, step = last.eta + np.arcsinh(gap), float(np.abs(gap / sd).max())
        information = self._information(eta)
        widening = self._widening(eta, sd, information)
        if last:  # Newton's step, since more weight leaves less sd to average over
            change = (widening - last.widening) / (1 + widening)
            widening, step = last.widening + change, max(step, float(np.abs(change).max()))
        return self._working(
            readings, eta, information, widening, rows=rows if own else None, step=step
        )

    def _information(self, eta: Floats) -> Floats:
        return np.asarray(LINKS[self.family.link].slope(eta) * self.family.gain(eta))

    def _widening(self, eta: Floats, sd: Floats, information: Floats) -> Floats:
        reach = (_NODE * sd).clip(max=30.0)
        sides = self._information(eta - reach) + self._information(eta + reach)
        average = (4 + sides / information.clip(1e-300)) / 6
        return np.asarray(np.log(average.clip(1)))

    def _working(
        self, readings: Blocks, eta: Floats, information: Floats, widening: Floats, **state: Any
    ) -> WorkingBlocks:
        design, family = readings.design, self.family
        added = self.added[design.group]
        stretch = _stretch(family, added)
        weight = np.maximum(information * np.exp(widening), added / stretch)
        factor = family.gain(eta) / weight
        offset = eta + factor * (added / stretch - LINKS[family.link].inverse(eta))
        factor /= stretch
        if len(readings.y) > len(eta):
            factor = factor.repeat(readings.widths.repeat(readings.sizes))
        working = replace(readings, y=readings.y * factor).less(-offset)
        working = replace(
            working, design=replace(design, weight=design.weight * weight / self.unit_weight)
        )
        return WorkingBlocks(
            **{each.name: getattr(working, each.name) for each in fields(working)},
            readings=readings,
            eta=eta,
            widening=widening,
            shown=((information - added) / weight).clip(1e-6),
            **state,
        )


def shown(blocks: Blocks) -> Blocks:
    """Working blocks with only the weight whose variance the residuals can show."""
    assert isinstance(blocks, WorkingBlocks)
    design = replace(blocks.design, weight=blocks.design.weight * blocks.shown)
    return replace(blocks, design=design)


def row_totals(blocks: Blocks) -> Floats:
    """For each row of the design, the sum of its curves' readings."""
    row = np.repeat(np.arange(len(blocks.design)), blocks.widths.repeat(blocks.sizes))
    return np.asarray(np.bincount(row, blocks.y * blocks.entry_multipliers), dtype=np.float64)


def _stretch(family: Family, added: Floats) -> Floats:
    """By how much the added events and failures multiply a number of trials."""
    return np.asarray(1 + 2 * added * np.isfinite(family.bounds[1]))


def _totals(groups: int, blocks: Blocks) -> Floats:
    """(2, groups) the sums of the readings' weights, and of their weighted values."""
    design = blocks.design
    sums = blocks.counts.repeat(blocks.sizes), row_totals(blocks)
    return np.array([np.bincount(design.group, design.weight * x, groups) for x in sums])


def _progress(batch: BatchMatrices) -> Progress:
    total = Progress(0.0, 0.0, np.zeros(2))
    for part in batch.parts:
        blocks = part.blocks
        assert isinstance(blocks, WorkingBlocks)
        counts = blocks.counts.repeat(blocks.sizes)
        unshown = np.array([counts @ (1 - blocks.shown) ** power for power in (1, 2)])
        total += Progress(blocks.step, float(counts @ blocks.design.weight), unshown)
    return total
