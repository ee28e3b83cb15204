"""Reading data that Dask holds. Each chunk is read where it is, by the usual code.

The first pass outlines the chunks, which settles the schema. The second brings the rows of each
curve, and of each outermost cluster, together and codes them, with covariates and weights on
provisional scales that are then put right.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import Batch, find_panels, taken_apart, work
from bayesmean.data.checks.doubts import Doubts
from bayesmean.data.curves import Curves, Panel, Part, Units
from bayesmean.data.dask.chunks import Chunks, chunks_of
from bayesmean.data.dask.cluster import OnDask
from bayesmean.data.dask.outline import Frequencies, Outline
from bayesmean.data.frame import ModelFrame, Schema
from bayesmean.data.partitions import Partitions
from bayesmean.data.readers.long import Long
from bayesmean.data.readers.matrix import Matrix
from bayesmean.data.readers.reading import find
from bayesmean.data.remote import RemoteFrame
from bayesmean.data.transform import Range, transformed

_Part = TypeVar("_Part", Curves, Panel)

_WORK = 3_000_000  # in one task: enough to outweigh scheduling it, and little memory
_KEPT_CURVES = 100
_KEPT_READINGS = 2_000  # of each kept curve, or of curves that have one each


@dataclass(frozen=True)
class Tally:
    """The sums over one chunk.

    Attributes:
        shares: how many tasks its curves are worth.
        weight: the sum of the weights.
        sampling_weight: the sum of the curves' sampling weights, which are one by default.
        moments: (2, p) the sums over curves of each one's average x and x^2, by those weights.
        clusters: the number of clusters at each level.
    """

    n: int
    size: int
    dropped: int
    shares: int
    weight: float
    sampling_weight: float
    moments: Floats
    clusters: tuple[int, ...]
    doubts: Doubts


def read_spread(
    data: Any, arguments: dict[str, Any], transform: str | None = None, family: Range | None = None
) -> tuple[RemoteFrame, Partitions[Batch]]:
    """What `read` and `batches` give, for a Dask DataFrame or a Dask-backed DataArray."""
    chunks = chunks_of(data, arguments)
    found = partial(_find, chunks.arguments, _numeric(chunks))
    provisional = OnDask[Any](chunks.stored).map(found).map(_outline).total().schema()
    provisional = replace(
        provisional, transform=transform, family=family.name if family else provisional.family
    )
    regrouped = chunks.regrouped(provisional.nest)
    held = OnDask[Any](regrouped, (found, partial(_read, provisional, family))).keep()
    frames, tallies = OnDask[ModelFrame](held.pieces, (itemgetter(0),)), held.map(_tally).gather()
    n, size, dropped = np.sum([(t.n, t.size, t.dropped) for t in tallies], axis=0).tolist()
    schema = _settled(provisional, tallies, n, size)
    sum((tally.doubts for tally in tallies), Doubts()).warn(schema, n, size)

    # Each chunk numbers its clusters from where the one before it stops.
    counts = np.array([tally.clusters for tally in tallies], dtype=np.int64)
    settle = [partial(_settle, provisional, schema, first) for first in counts.cumsum(0) - counts]

    wanted = min(n, _KEPT_READINGS if n == size else _KEPT_CURVES)
    quotas = np.diff(np.cumsum([0] + [tally.n for tally in tallies]) * wanted // n)
    few = frames.pick([(k, partial(_few, settle[k], q)) for k, q in enumerate(quotas) if q])
    # The search starts from the first batch, so that must not be a scrap.
    largest_first = sorted(enumerate(tallies), key=lambda pair: -pair[1].n)
    batches = frames.pick(
        [
            (k, partial(_batch, settle[k], n == 1, slice(share, None, tally.shares)))
            for k, tally in largest_first
            for share in range(tally.shares)
        ]
    )
    kept = Curves.join(few.gather())
    remote = RemoteFrame(schema, n, size, dropped, kept, tuple(counts.sum(0).tolist()))
    return remote, batches.keep()


def _find(arguments: dict[str, Any], numeric: list[bool], chunk: Any) -> Long | Matrix:
    found = find(chunk, **arguments)
    return replace(found, request=replace(found.request, numeric=numeric))


def _numeric(chunks: Chunks) -> list[bool]:
    """Whether each covariate is a number. For text, that takes a pass of its own."""
    columns = [column for column, _ in chunks.request.covariates]
    if not any(column.is_text for column in columns):
        return [column.is_numeric() for column in columns]
    found = OnDask[Any](chunks.stored).map(partial(_find, chunks.arguments, []))
    return found.map(_frequencies).total().numeric(columns)


def _frequencies(found: Long | Matrix) -> Frequencies:
    return Frequencies.of(found.request)


def _outline(found: Long | Matrix) -> Outline:
    return Outline.of(found.request, *found.in_use())


def _read(schema: Schema, family: Range | None, found: Long | Matrix) -> tuple[ModelFrame, Doubts]:
    frame, doubts = found.read(schema)
    frame = replace(frame, source_rows=None, row_labels=None)
    return transformed(frame, schema.transform, family), doubts


def _tally(chunk: tuple[ModelFrame, Doubts]) -> Tally:
    frame, doubts = chunk
    weight, moments, shares = 0.0, np.zeros((2, len(frame.schema.coding.centre))), min(frame.n, 1)
    for part in frame.parts:
        if isinstance(part, Curves):  # a panel has neither covariates nor weights
            counted = 1.0 if part.units is None else part.units.weight
            x, share = part.design.x, np.repeat(counted / part.sizes, part.sizes)
            weight += float(part.design.weight.sum())
            moments += [share @ x, share @ x**2]
            apart = [piece for piece in find_panels(part) if isinstance(piece, Curves)]
            shares = min(sum(map(work, apart)) // _WORK + 1, len(part.sizes))
    shares = min([shares, *frame.cluster_counts])
    total = frame.n if frame.units is None else float(frame.units.weight.sum())
    counts = (frame.n, frame.size, frame.dropped, shares)
    return Tally(*counts, weight, total, moments, frame.cluster_counts, doubts)


def _settled(provisional: Schema, tallies: list[Tally], n: int, size: int) -> Schema:
    """The schema with the true centres and scales."""
    coding, total = provisional.coding, sum(t.sampling_weight for t in tallies)
    mean, square = np.sum([t.moments for t in tallies], axis=0) / total
    weight = 1.0 if provisional.weight_name is None else sum(t.weight for t in tallies) / size
    coding = coding.with_moments(
        coding.centre + coding.scale * mean, coding.scale**2 * (square - mean**2)
    )
    return replace(provisional, coding=coding, weight_mean=weight, sampling_weight_mean=total / n)


def _settle(old: Schema, new: Schema, first: Ints, part: _Part) -> _Part:
    """A part on the new schema's scales, with each level's clusters numbered from ``first``."""
    design, units = part.design, part.units
    x = (design.x * old.coding.scale + (old.coding.centre - new.coding.centre)) / new.coding.scale
    if units is not None:
        weight = units.weight / new.sampling_weight_mean
        units = Units(units.clusters + first, weight, units.stratum)
    design = replace(design, x=x, weight=design.weight / new.weight_mean)
    return replace(part, design=design, units=units)


def _in_hash_order(labels: pd.Index) -> Ints:
    """An order of these labels that is the same when Dask shuffles a lost chunk's rows anew."""
    return np.argsort(pd.util.hash_pandas_object(labels).to_numpy())


def _batch(settle: Callable[[Any], Any], lone: bool, share: slice, frame: ModelFrame) -> Batch:
    """One share of a chunk's outermost clusters; or of its curves, with any panels in the first."""
    batch: list[Part] = []
    for part in [frame.curves()] if lone or frame.units else frame.parts:
        if frame.cluster_labels and part.units is not None:
            clusters = _in_hash_order(frame.cluster_labels[0])[share]
            which = np.flatnonzero(np.isin(part.units.clusters[:, 0], clusters))
        elif isinstance(part, Panel):
            which = np.arange(0 if share.start else len(part.ids))
        else:
            which = np.sort(_in_hash_order(frame.labels[part.ids])[share])
        if not len(which):
            continue
        if isinstance(part, Panel):
            batch.append(settle(part))
        else:
            curves = settle(part.take(which))
            batch += find_panels(taken_apart(curves) if lone else curves)
    return batch


def _few(settle: Callable[[Curves], Curves], count: int, frame: ModelFrame) -> Curves:
    curves = frame.curves(_in_hash_order(frame.labels)[:count])
    sizes = curves.sizes.clip(max=_KEPT_READINGS)
    spans = zip(curves.starts, curves.sizes, sizes, strict=False)
    rows = np.concatenate([start + np.arange(kept) * size // kept for start, size, kept in spans])
    return settle(replace(curves, design=curves.design[rows], y=curves.y[rows], sizes=sizes))
