"""Pieces of a data set that are worked on apart and whose small results are brought together."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import add
from threading import current_thread
from typing import Any, Generic, Self, TypeVar, cast

from bayesmean._runtime import one_blas_thread, tick, usable_cores

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = 8
_WORKER = "bayesmean"


@dataclass(frozen=True)
class Partitions(ABC, Generic[T]):
    """A lazy collection, held in memory or on a cluster: pieces, and the steps to apply to each."""

    pieces: Sequence[Any]
    steps: tuple[Callable[[Any], Any], ...] = ()

    def __len__(self) -> int:
        return len(self.pieces)

    def map(self, function: Callable[[T], U]) -> "Partitions[U]":
        """Apply a function to each piece, anew whenever the result is needed."""
        return cast("Partitions[U]", type(self)(self.pieces, (*self.steps, function)))

    def first(self) -> Self:
        """The first piece alone."""
        return type(self)(self.pieces[:1], self.steps)

    def joined(self, count: int, join: Callable[[Sequence[T]], T]) -> "Partitions[T]":
        """In at most so many pieces, where that moves no data between workers."""
        return self

    @abstractmethod
    def keep(self) -> "Partitions[T]":
        """Compute the pieces once and hold them."""

    @abstractmethod
    def gather(self) -> list[T]:
        """Compute the pieces and bring them here, in order."""

    @abstractmethod
    def total(self) -> T:
        """Compute the pieces and add them up."""


def through(steps: Sequence[Callable[[Any], Any]], piece: Any) -> Any:
    """A piece after these steps."""
    for step in steps:
        piece = step(piece)
    return piece


def in_worker(steps: Sequence[Callable[[Any], Any]], piece: Any) -> Any:
    """The same in another thread, which the caller's limit on BLAS need not reach."""
    with one_blas_thread():
        return through(steps, piece)


class InMemory(Partitions[T]):
    """Partitions in this process, worked on by threads."""

    def joined(self, count: int, join: Callable[[Sequence[T]], T]) -> "Partitions[T]":
        if count >= len(self):
            return self
        pieces = self.gather()
        return InMemory[Sequence[T]]([pieces[k::count] for k in range(count)]).map(join)

    def keep(self) -> "InMemory[T]":
        return InMemory(self.gather())

    def gather(self) -> list[T]:
        return list(self._each())

    def total(self) -> T:
        return reduce(add, self._each())

    def _each(self) -> Iterator[T]:
        # A worker that waited for the pool it is in could wait for ever.
        alone = len(self.pieces) == 1 or current_thread().name.startswith(_WORKER)
        apply, work = (map, through) if alone else (_pool(os.getpid()).map, in_worker)
        return map(_ticked, apply(partial(work, self.steps), self.pieces))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """This process's threads. New ones would cost more than a small pass; a fork has none."""
    return ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS), _WORKER)


def _ticked(result: T) -> T:
    tick()
    return result
