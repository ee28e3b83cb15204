"""What a fit keeps of data that stayed with Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from bayesmean._types import Ints
from bayesmean.data.curves import Curves
from bayesmean.data.frame import ModelFrame, Schema


@dataclass(frozen=True, eq=False)
class RemoteFrame:
    """The counts of a `ModelFrame` that was never in one place, and a few of its curves to draw.

    Attributes:
        few: a fair choice of the curves, the long ones thinned.
        cluster_counts: the number of clusters at each level, outermost first.
    """

    schema: Schema
    n: int
    size: int
    dropped: int
    few: Curves
    cluster_counts: tuple[int, ...] = ()

    def curves(self, ids: Ints | Sequence[int]) -> Curves:
        """Stand-ins for these curves: as many of those that were kept, or all of them."""
        kept = len(self.few.sizes)
        count = min(len(ids), kept)
        return self.few.take(np.arange(count) * kept // count)


def whole(frame: ModelFrame | RemoteFrame, purpose: str) -> ModelFrame:
    """The frame, for a purpose that needs all the readings as they were fitted."""
    if isinstance(frame, RemoteFrame):
        refuse_dask(purpose)
    frame.check_unchanged(purpose)
    return frame


def refuse_dask(purpose: str) -> NoReturn:
    """Say that something cannot be done with data that Dask holds, and what can."""
    raise ValueError(
        f"{purpose} needs all the readings in memory, and these data are held by Dask. Call "
        ".compute() on the data, or on a part that fits in memory, and fit that."
    )
