"""The limit on BLAS under threads, and the size of the pool."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations
from types import SimpleNamespace

import pytest

from bayesmean import _runtime
from bayesmean._runtime import one_blas_thread, task
from bayesmean.data.partitions import InMemory

#: In a new process, because the tests' own limit hides from other threads what they would change.
OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from bayesmean._runtime import task

def show():
    print(*{x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"})

with ThreadPoolExecutor(1) as setter:
    setter.submit(threadpool_limits, 3, "blas").result()
a, b, first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1), task("a"), task("b")
a.submit(show).result()
a.submit(first.__enter__).result()
b.submit(second.__enter__).result()
a.submit(first.__exit__, None, None, None).result()
b.submit(show).result()
b.submit(second.__exit__, None, None, None).result()
a.submit(show).result()
b.submit(show).result()
"""

PINNED = """
import os, threading
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from bayesmean.data.partitions import InMemory

def work(_):
    threading.Event().wait(0.01)
    return threading.get_ident()

print(len(set(InMemory(range(8)).map(work).gather())))
"""


def printed(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


class OwnLimit(threading.local):
    threads = 4


class Limit:
    """threadpoolctl's limiter, on a library that is only a count of threads."""

    def __init__(self, library):
        self.library, self.original = library, library.threads
        library.threads = 1

    def restore_original_limits(self):
        self.library.threads = self.original

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.restore_original_limits()


@pytest.fixture(params=["for the process, as in OpenBLAS", "for each thread, as in MKL"])
def blas(request, monkeypatch):
    library = OwnLimit() if "MKL" in request.param else SimpleNamespace(threads=4)
    monkeypatch.setattr(_runtime, "_limit_blas", lambda: Limit(library))
    return library


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_calls_that_end_in_any_order_stay_limited_and_restore_the_limit(blas, order):
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in order]
        running = {k: one_blas_thread() for k in range(3)}

        def limits(which):
            return {threads[k].submit(lambda: blas.threads).result() for k in which}

        for k, call in running.items():
            threads[k].submit(call.__enter__).result()
        for k in order:
            assert limits(running) == {1}
            threads[k].submit(running.pop(k).__exit__, None, None, None).result()
        assert limits(order) == {4}


def test_overlapping_tasks_restore_the_installed_blas():
    before, during, *after = printed(OVERLAPPING)
    assert (during, after) == ("1", [before, before])


def test_the_limit_reaches_the_pools_threads(blas):
    with task("Testing"):
        assert InMemory(range(4)).map(lambda _: blas.threads).gather() == [1] * 4
    assert blas.threads == 4


def test_a_call_that_overlaps_with_none_starts_no_thread(monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", started.append)
    with task("Testing"), one_blas_thread():
        InMemory([0]).gather()
    assert started == []


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_process_that_is_given_one_core_works_in_one_thread():
    assert printed(PINNED) == ["1"]
