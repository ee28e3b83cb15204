"""PyTensor's default mode while this package builds and runs its small graphs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytensor

from bayesmean._runtime import Overlap


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run graphs in Python, at once and with no compiler, until the last such call has ended.

    The mode belongs to the process, and PyTensor itself swaps it during every compilation. So
    whatever compiles belongs in here even if it names a mode, lest threads restore each other's.
    """
    overlap = Overlap.of("mode")
    with overlap.lock:
        if not overlap.calls:
            overlap.first = ExitStack()
            overlap.first.enter_context(pytensor.config.change_flags(mode="FAST_COMPILE"))
        overlap.calls += 1
    try:
        yield
    finally:
        with overlap.lock:
            overlap.calls -= 1
            if not overlap.calls:
                overlap.first.close()
