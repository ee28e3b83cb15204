"""Reading data that Dask holds. Each chunk is read where it is, by the usual code.

The first pass outlines the chunks, which settles the schema. The second brings each curve's rows
together and codes them, with covariates and weights on provisional scales that are then put right.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import Batch, find_panels, taken_apart, work
from bayesmean.data.curves import Curves, Panel, Part
from bayesmean.data.dask.chunks import Chunks, chunks_of
from bayesmean.data.dask.cluster import OnDask
from bayesmean.data.dask.outline import Frequencies, Outline
from bayesmean.data.frame import ModelFrame, Schema
from bayesmean.data.partitions import Partitions
from bayesmean.data.readers.long import Long
from bayesmean.data.readers.matrix import Matrix
from bayesmean.data.readers.reading import find
from bayesmean.data.remote import RemoteFrame
from bayesmean.data.transform import transformed

_WORK = 3_000_000  # in one task: enough to outweigh scheduling it, and little memory
_KEPT_CURVES = 100
_KEPT_READINGS = 2_000  # of each kept curve, or of curves that have one each


@dataclass(frozen=True)
class Tally:
    """The sums over one chunk.

    Attributes:
        shares: how many tasks its curves are worth.
        weight: the sum of the weights.
        moments: (2, p) the sums over curves of each one's average x and x^2.
    """

    n: int
    size: int
    dropped: int
    shares: int
    weight: float
    moments: Floats


def read_spread(
    data: Any, arguments: dict[str, Any], transform: str | None = None
) -> tuple[RemoteFrame, Partitions[Batch]]:
    """What `read` and `batches` give, for a Dask DataFrame or a Dask-backed DataArray."""
    chunks = chunks_of(data, arguments)
    found = partial(_find, chunks.arguments, _numeric(chunks))
    provisional = OnDask[Any](chunks.stored).map(found).map(_outline).total().schema()
    provisional = replace(provisional, transform=transform)
    frames = OnDask[ModelFrame](chunks.by_curve, (found, partial(_frame, provisional))).keep()
    tallies = frames.map(_tally).gather()
    n, size, dropped = np.sum([(t.n, t.size, t.dropped) for t in tallies], axis=0).tolist()
    schema = _settled(provisional, tallies, n, size)

    wanted = min(n, _KEPT_READINGS if n == size else _KEPT_CURVES)
    quotas = np.diff(np.cumsum([0] + [tally.n for tally in tallies]) * wanted // n)
    few = frames.pick([(k, partial(_few, schema, q)) for k, q in enumerate(quotas) if q]).gather()
    # The search starts from the first batch, so that must not be a scrap.
    largest_first = sorted(enumerate(tallies), key=lambda pair: -pair[1].n)
    batches = frames.pick(
        [
            (k, partial(_batch, schema, n == 1, slice(share, None, tally.shares)))
            for k, tally in largest_first
            for share in range(tally.shares)
        ]
    )
    remote = RemoteFrame(schema, n, size, dropped, Curves.join(few))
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


def _frame(schema: Schema, found: Long | Matrix) -> ModelFrame:
    frame = replace(found.frame(schema), source_rows=None, row_labels=None)
    return transformed(frame, schema.transform)


def _tally(frame: ModelFrame) -> Tally:
    weight, moments, shares = 0.0, np.zeros((2, len(frame.schema.coding.centre))), min(frame.n, 1)
    for part in frame.parts:
        if isinstance(part, Curves):  # a panel has neither covariates nor weights
            x, share = part.design.x, np.repeat(1 / part.sizes, part.sizes)
            weight += float(part.design.weight.sum())
            moments += [share @ x, share @ x**2]
            apart = [piece for piece in find_panels(part) if isinstance(piece, Curves)]
            shares = min(sum(map(work, apart)) // _WORK + 1, len(part.sizes))
    return Tally(frame.n, frame.size, frame.dropped, shares, weight, moments)


def _settled(provisional: Schema, tallies: list[Tally], n: int, size: int) -> Schema:
    """The schema with the true centres and scales."""
    coding, (mean, square) = provisional.coding, np.sum([t.moments for t in tallies], axis=0) / n
    centre, scale = coding.centre + coding.scale * mean, coding.scale * np.sqrt(square - mean**2)
    weight = 1.0 if provisional.weight_name is None else sum(t.weight for t in tallies) / size
    return replace(
        provisional, coding=replace(coding, centre=centre, scale=scale), weight_mean=weight
    )


def _recoded(curves: Curves, old: Schema, new: Schema) -> Curves:
    design, shift = curves.design, old.coding.centre - new.coding.centre
    x = (design.x * old.coding.scale + shift) / new.coding.scale
    return replace(curves, design=replace(design, x=x, weight=design.weight / new.weight_mean))


def _in_hash_order(frame: ModelFrame, ids: Ints | slice) -> Ints:
    """An order of these curves that is the same when Dask shuffles a lost chunk's rows anew."""
    return np.argsort(pd.util.hash_pandas_object(frame.labels[ids]).to_numpy())


def _batch(schema: Schema, lone: bool, share: slice, frame: ModelFrame) -> Batch:
    """One share of a chunk's curves. Its panels go with the first."""
    batch: list[Part] = []
    for part in [frame.curves()] if lone else frame.parts:
        if isinstance(part, Panel):
            batch += [] if share.start else [part]
        else:
            curves = part.take(np.sort(_in_hash_order(frame, part.ids)[share]))
            curves = _recoded(curves, frame.schema, schema)
            batch += find_panels(taken_apart(curves) if lone else curves)
    return batch


def _few(schema: Schema, count: int, frame: ModelFrame) -> Curves:
    curves = frame.curves(_in_hash_order(frame, slice(None))[:count])
    sizes = curves.sizes.clip(max=_KEPT_READINGS)
    spans = zip(curves.starts, curves.sizes, sizes, strict=False)
    rows = np.concatenate([start + np.arange(kept) * size // kept for start, size, kept in spans])
    thinned = Curves(curves.design[rows], curves.y[rows], sizes, curves.ids)
    return _recoded(thinned, frame.schema, schema)
