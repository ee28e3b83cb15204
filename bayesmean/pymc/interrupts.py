"""Ctrl-C, which PyMC and nutpie take as a request to return the draws made so far."""

import signal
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
    caught: list[KeyboardInterrupt] = []

    def disguise(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except KeyboardInterrupt as interrupt:
            caught.append(interrupt)
            raise _Interrupt from None

    try:
        signal.signal(signal.SIGINT, disguise)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            raise caught[0] from None
