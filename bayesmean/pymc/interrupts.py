"""Ctrl-C, which PyMC and nutpie take as a request to return the draws made so far."""

import gc
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from types import FrameType


class _Interrupt(BaseException):
    """A KeyboardInterrupt under a name that the samplers do not catch."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end the block with KeyboardInterrupt, whatever is caught inside it."""
    usual = signal.getsignal(signal.SIGINT)
    if current_thread() is not main_thread() or not callable(usual):
        yield  # Python raises no KeyboardInterrupt here
        return
    caught: list[BaseException] = []

    def disguise(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except KeyboardInterrupt as interrupt:
            caught.extend([interrupt, _Interrupt()])
            raise caught[-1] from None

    try:
        signal.signal(signal.SIGINT, disguise)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            # The tracebacks hold nutpie's sampler. If a forked process were left to collect it,
            # that process would wait for ever for a thread that it does not have.
            for each in caught:
                traceback.clear_frames(each.__traceback__)
            gc.collect()
            raise caught[0] from None
