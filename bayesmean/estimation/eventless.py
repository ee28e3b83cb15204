"""Stretches of time over which a mean of counts may be exactly 0, or a share exactly 1.

A prior on the link's scale rules that out, though no reading there does. So where a group's
readings all lie at a bound, and somewhere among them the mean cannot be told from that bound, the
band reaches it over the whole stretch.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesmean._types import Bools, Floats, Ints
from bayesmean.engine.likelihood import Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.working import WorkingBlocks, row_totals

_MOST_CELLS = 2048
_ROUNDING = 1e-9  # in a time, or in a share of successes
_UNCERTAIN = 1 / 8  # the widening at which two sds on the data's scale reach the bound


@dataclass(frozen=True)
class Eventless:
    """Cells of time, each from its start to the next one's.

    Attributes:
        starts: (C,) on the unit scale.
        reached: (2, groups, C) whether the band reaches the lower bound there, and the upper.
    """

    starts: Floats
    reached: Bools

    @staticmethod
    def of(likelihood: Likelihood, points: Floats) -> "Eventless | None":
        """From settled working readings with these distinct points; None if there is no stretch."""
        model = likelihood.layout.model
        if not model.family.size_argument or model.mean.prior.dims > 1:
            return None
        starts = np.sort(points[:, 0])[:: 1 + len(points) // _MOST_CELLS]
        events, uncertain = likelihood.batches.map(partial(_by_cell, starts)).total() > 0
        run = np.cumsum(events, axis=-1)
        if model.mean.prior.periodic:  # the last stretch goes on into the first
            run %= run[..., -1:].clip(1)
        run += (len(starts) + 1) * np.arange(2 * model.mean.groups).reshape(2, -1, 1)
        reached = ~events & np.isin(run, run[uncertain & ~events])
        return Eventless(starts, reached) if reached.any() else None

    def at(self, t: Floats) -> Bools:
        """(2, groups, q) at (q,) times."""
        return self.reached[..., _cells(self.starts, t)]


def _cells(starts: Floats, t: Floats) -> Ints:
    return (np.searchsorted(starts, t + _ROUNDING) - 1).clip(0)


def _by_cell(starts: Floats, batch: BatchMatrices) -> Floats:
    """(2, 2, groups, C) for each bound, the rows that leave it and those that are uncertain."""
    model = batch.layout.model
    out = np.zeros((4, model.mean.groups * len(starts)))
    for part in batch.parts:
        blocks = part.blocks
        assert isinstance(blocks, WorkingBlocks)
        design, uncertain = blocks.design, blocks.widening > _UNCERTAIN
        mean = row_totals(blocks.readings) / blocks.counts.repeat(blocks.sizes)
        cell = design.group * len(starts) + _cells(starts, design.t[:, 0])
        flags = mean > 0, mean < model.family.bounds[1] - _ROUNDING, uncertain, uncertain
        out += [np.bincount(cell[flag], minlength=out.shape[1]) for flag in flags]
    return out.reshape(2, 2, model.mean.groups, -1)
