"""What every long computation runs under: one BLAS thread, and a progress bar once it is slow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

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


_current: ContextVar[_Task | None] = ContextVar("task", default=None)
_controller = cache(ThreadpoolController)


def show_progress(show: bool) -> None:
    """Turn progress bars on or off. When on, one appears after a call has run for two seconds."""
    _Task.shown = show


def progress_shown() -> bool:
    """Whether progress bars are on."""
    return _Task.shown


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
        with _controller().limit(limits=1, user_api="blas"):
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
