"""What every long computation runs under: one BLAS thread, and a progress bar once it is slow."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from threading import Lock, Thread
from typing import Any, ClassVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

_PATIENCE = 2.0  # seconds before a bar appears


@dataclass
class _Task:
    label: str
    started: float
    bar: "tqdm[Any] | None" = None
    shown: ClassVar[bool] = True


@dataclass
class Overlap:
    """The calls, from any thread, that now run under one setting of this process.

    Attributes:
        first: what the earliest of them made the setting with, which alone knows the user's value.
    """

    lock: Lock = field(default_factory=Lock)
    calls: int = 0
    first: Any = None

    @staticmethod
    def of(setting: str) -> "Overlap":
        """This process's own. A fork inherits locks, but not the threads that would free them."""
        return _overlaps.setdefault((os.getpid(), setting), Overlap())


_overlaps: dict[tuple[int, str], Overlap] = {}
_current: ContextVar[_Task | None] = ContextVar("task", default=None)
_controller = cache(ThreadpoolController)


def show_progress(show: bool) -> None:
    """Turn progress bars on or off. When on, one appears after a call has run for two seconds."""
    _Task.shown = show


def progress_shown() -> bool:
    """Whether progress bars are on."""
    return _Task.shown


def usable_cores() -> int:
    """The cores that this process was given, which may be fewer than the machine has."""
    return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)  # type: ignore[attr-defined]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS for this thread's work, however that overlaps with the same in other threads.

    Some libraries keep a limit for each thread, so every call sets and restores its own. Others
    keep one for the process, which has to last from the first call in to the last call out.
    """
    overlap = Overlap.of("blas")
    with overlap.lock:
        own = _limit_blas().__enter__()
        if not overlap.calls:
            overlap.first = own
        overlap.calls += 1
    try:
        yield
    finally:
        with overlap.lock:
            overlap.calls -= 1
            own.__exit__(None, None, None)
            if own is overlap.first and overlap.calls:
                _for_the_process_only(_limit_blas)
            elif own is not overlap.first and not overlap.calls:
                _for_the_process_only(overlap.first.restore_original_limits)


def _limit_blas() -> Any:
    return _controller().limit(limits=1, user_api="blas")


def _for_the_process_only(change: Callable[[], object]) -> None:
    """Change limits from a new thread, with which those that are a thread's own then end."""
    thread = Thread(target=change)
    thread.start()
    thread.join()


@contextmanager
def task(label: str) -> Iterator[None]:
    """Run a public call. Threaded BLAS stalls on small matrices, so we thread over curves."""
    if _current.get() is not None:
        yield
        return
    running = _Task(label, time.monotonic())
    token = _current.set(running)
    # Once glibc has freed one block this large, it keeps smaller ones for reuse. Otherwise every
    # pass pays again for the pages of its temporary arrays. The block itself is never touched.
    np.empty(30_000_000, dtype=np.uint8)
    try:
        with one_blas_thread():
            yield
    finally:
        _current.reset(token)
        if running.bar is not None:
            running.bar.close()


def tick() -> None:
    """Count one step of the current task."""
    running = _current.get()
    if running is None or not _Task.shown:
        return
    if running.bar is None and time.monotonic() - running.started > _PATIENCE:
        running.bar = tqdm(desc=running.label, unit=" steps", leave=False)
    if running.bar is not None:
        running.bar.update()
