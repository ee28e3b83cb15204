import signal

import matplotlib.pyplot as plt
import numpy as np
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


@pytest.fixture
def heartbeats():
    """Times and curves: a small wave before a spike whose size and time differ, as in an ECG."""
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 64)

    def wave(size, centre, width):
        size, centre = (rng.normal(*x, (100, 1)) for x in (size, centre))
        return size * np.exp(-(((t - centre) / width) ** 2))

    y = wave((-0.5, 0.5), (0.13, 0.01), 0.05) + wave((-10, 7), (0.39, 0.02), 0.04)
    y += wave((1.5, 2), (0.75, 0.04), 0.15) + rng.normal(0, 0.01, y.shape)
    return t, y
