"""Partitions that Dask holds, on a cluster or on its local threads."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, TypeVar

from dask.base import persist
from dask.delayed import delayed

from bayesmean._runtime import tick
from bayesmean.data.partitions import Partitions, in_worker

T = TypeVar("T")
U = TypeVar("U")

_FAN_IN = 8  # results added in one task


class OnDask(Partitions[T]):
    """Delayed pieces. Dask computes a lost one again from its source."""

    def pick(self, tasks: Sequence[tuple[int, Callable[[T], U]]]) -> "OnDask[U]":
        """A piece for each pair of a position here and a function to apply to what is there."""
        pieces = self._delayed(_run)
        return OnDask([_task(_hold)(_opaque((step,)), pieces[k]) for k, step in tasks])

    def keep(self) -> "OnDask[T]":
        held = persist(*self._delayed(_hold), optimize_graph=False)  # type: ignore[no-untyped-call]
        return OnDask(held)

    def gather(self) -> list[T]:
        return list(_computed(_task(_listed)(*self._delayed(_run))))

    def total(self) -> T:
        level = self._delayed(_run)
        while len(level) > 1:
            level = [_task(_sum)(*level[k : k + _FAN_IN]) for k in range(0, len(level), _FAN_IN)]
        result: T = _computed(level[0])
        return result

    def _delayed(self, run: Callable[..., Any]) -> list[Any]:
        """One task for each piece, which share one copy of the steps."""
        steps, task = _opaque(self.steps), _task(run)
        return [task(steps, piece) for piece in self.pieces]


@dataclass(frozen=True)
class _Held:
    """A piece that knows its size, by which Dask decides what to move and what to spill to disk."""

    piece: Any

    def __sizeof__(self) -> int:
        buffers: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.piece, protocol=5, buffer_callback=buffers.append)
        return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)


def _task(function: Callable[..., Any]) -> Any:
    return delayed(function, pure=False)


def _opaque(value: object) -> Any:
    return delayed(value, pure=False, traverse=False)


def _computed(task: Any) -> Any:
    result = task.compute()
    tick()
    return result


def _run(steps: Sequence[Callable[[Any], Any]], piece: Any) -> Any:
    return in_worker(steps, piece.piece if isinstance(piece, _Held) else piece)


def _hold(steps: Sequence[Callable[[Any], Any]], piece: Any) -> _Held:
    return _Held(_run(steps, piece))


def _listed(*results: T) -> Sequence[T]:
    return results


def _sum(*results: T) -> T:
    return reduce(add, results)
