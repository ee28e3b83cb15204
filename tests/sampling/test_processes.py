"""The sampler's random numbers, its processes and Ctrl-C."""

import gc
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from threadpoolctl import threadpool_info
from tqdm import tqdm

from bayesmean.pymc import sampler
from bayesmean.pymc.mode import uncompiled

needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)


class Normal:
    """Stands in for a geometry. A standard normal, if BLAS has one thread where it is asked."""

    size = 2

    def __init__(self, check=False):
        # By value, since a spawned process cannot import this file.
        def log_density(z):
            assert not check or {
                x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"
            } == {1}
            return -z @ z / 2, -z

        self.log_density = log_density


def chains(cores):
    settings = sampler.Settings(None, 20, 2, cores, None, "pymc")
    return sampler._Chains(settings, np.random.default_rng(0), tqdm(disable=True))


@pytest.fixture
def start_method(monkeypatch):
    """Set the start method that PyMC finds, on any platform."""
    return lambda name: monkeypatch.setattr(
        multiprocessing, "get_context", lambda _=None, get=multiprocessing.get_context: get(name)
    )


def test_successive_rounds_are_independent():
    runner = chains(cores=1)
    first, second = (runner.run(Normal(), np.zeros((2, 2)), 20, 250, 0.8)[0] for _ in range(2))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.15


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("draw", [1, 12, 45], ids=["first draw", "short run", "last round"])
def test_ctrl_c_stops_the_sampling_at_once(fit, briefly, monkeypatch, cores, draw):
    drawn, handler, mode = count(1), signal.getsignal(signal.SIGINT), pytensor.config.mode

    def update(_, n=None):
        if n is None and next(drawn) == draw:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(tqdm, "update", update)
    with pytest.raises(KeyboardInterrupt):
        briefly(fit, 50, chains=2, cores=cores)
    assert (next(drawn), multiprocessing.active_children()) == (draw + 1, [])
    assert (signal.getsignal(signal.SIGINT), pytensor.config.mode) == (handler, mode)


def test_ctrl_c_stops_nutpie_and_leaves_no_sampler_for_a_fork_to_collect():
    calls, normal = [], Normal()

    def log_density(z):
        calls.append(None)
        if len(calls) == 200:
            signal.raise_signal(signal.SIGINT)
        return -z @ z / 2, -z

    normal.log_density, settings = log_density, sampler.Settings(None, 20, 1, 1, None, "nutpie")
    runner = sampler._Chains(settings, np.random.default_rng(0), tqdm(disable=True))
    with pytest.raises(KeyboardInterrupt) as kept:  # with its traceback, as a notebook keeps it
        runner.run(normal, np.zeros((1, 2)), 20, 100_000, 0.8)
    assert 200 <= len(calls) < 100_000
    assert kept.tb
    assert not [x for x in gc.get_objects() if type(x).__name__ == "_BackgroundSampler"]


def test_a_programs_own_handler_of_ctrl_c_is_obeyed(fit, briefly, monkeypatch):
    heard = []
    monkeypatch.setattr(tqdm, "update", lambda *_: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        idata = briefly(fit, 5)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (idata.posterior.sizes["draw"], set(heard)) == (5, {signal.SIGINT})


@pytest.mark.parametrize(
    ("method", "cores", "expected"),
    [pytest.param("fork", None, 3, marks=needs_fork), ("spawn", None, 1), ("spawn", 2, 2)],
)
def test_by_default_chains_get_processes_only_where_those_are_forked(
    fit, briefly, monkeypatch, start_method, method, cores, expected
):
    asked, sample = [], pm.sample

    def spy(**options):
        asked.append(options["cores"])
        return sample(**options | {"cores": 1})

    start_method(method)
    monkeypatch.setattr(sampler, "usable_cores", lambda: 3)
    monkeypatch.setattr(pm, "sample", spy)
    briefly(fit, 4, chains=4, cores=cores)
    assert set(asked) == {expected}


def test_spawned_chains_have_one_blas_thread_and_the_same_draws(start_method, monkeypatch):
    here = chains(cores=1).run(Normal(), np.zeros((2, 2)), 5, 4, 0.8)[0]
    start_method("spawn")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    spawned = chains(cores=2).run(Normal(check=True), np.zeros((2, 2)), 5, 4, 0.8)[0]
    np.testing.assert_array_equal(spawned, here)


@needs_fork
@pytest.mark.parametrize("cores", [None, 2])
def test_a_pools_worker_can_sample(fit, briefly, cores):
    context = multiprocessing.get_context("fork")
    expected = briefly(fit, 5, chains=2, t=[10]).posterior["mu"]

    def work():
        xr.testing.assert_equal(
            briefly(fit, 5, chains=2, cores=cores, t=[10]).posterior["mu"], expected
        )

    worker = context.Process(target=work, daemon=True)  # as multiprocessing.Pool makes them
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0


def test_the_mode_lasts_until_the_last_of_overlapping_calls_ends():
    mode, first, second = pytensor.config.mode, uncompiled(), uncompiled()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert pytensor.config.mode == "FAST_COMPILE" != mode
    second.__exit__(None, None, None)
    assert pytensor.config.mode == mode


@pytest.mark.filterwarnings("ignore:The chains are too short")
def test_threads_that_sample_at_once_get_their_own_draws_and_leave_the_settings(fit):
    def sample(draws):
        options = {"tune": 20, "chains": 1, "seed": 0, "t": [10]}
        return fit.sample(draws, priors={"sigma": pm.Gamma.dist(2, 1)}, **options).posterior["mu"]

    mode, lengths = pytensor.config.mode, [5, 60, 20]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(sample, lengths))
    assert pytensor.config.mode == mode
    for found, draws in zip(together, lengths, strict=True):
        xr.testing.assert_allclose(found, sample(draws))
