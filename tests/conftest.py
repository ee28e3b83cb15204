import signal

import matplotlib.pyplot as plt
import pytest
from threadpoolctl import threadpool_limits

import bayesmean as bm


@pytest.fixture(scope="session", autouse=True)
def _quiet_and_on_one_thread():
    """Threaded BLAS stalls when several test processes share the cores."""
    plt.switch_backend("agg")
    bm.show_progress(False)
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell's background job starts with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def always_compress(monkeypatch):
    """Treat long curves as if there were too many to take whole."""
    monkeypatch.setattr("bayesmean.estimation.problem._AFFORDABLE", 0)
    monkeypatch.setattr("bayesmean.estimation.problem._CHEAP", 0)
