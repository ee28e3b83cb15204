"""Fits on a cluster of worker processes, on this machine's loopback interface."""

import gc
import itertools
import logging
import os
import signal
import time

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster

import bayesmean as bm
from bayesmean.data.dask import cluster

OPTIONS = {"t": "when", "y": "y", "curve": "id", "group": "arm", "covariates": ["age"]}
LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}


@pytest.fixture(scope="module")
def expected(table):
    return bm.fit(table, **OPTIONS)


@pytest.fixture(scope="module")
def client():
    """Two workers, each of which keeps 20 kB of data in memory and the rest on disk."""
    with (
        dask.config.set({"distributed.worker.memory.target": 1e-5}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **LOCAL) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table.reset_index(drop=True), npartitions=3).to_parquet(folder)
    return dd.read_parquet(folder)


def before_pass(monkeypatch, number, action):
    """Run an action before the fit's pass of this number."""
    passes, computed = itertools.count(), cluster._computed

    def counted(task):
        if next(passes) == number:
            action()
        return computed(task)

    monkeypatch.setattr(cluster, "_computed", counted)


def test_data_beyond_the_memory_target_is_spilled_and_fits(
    client, frame, expected, assert_same, monkeypatch
):
    spilled = {}

    def look():
        spilled.update(client.run(lambda dask_worker: dask_worker.data.spilled_total.memory))

    before_pass(monkeypatch, 12, look)
    assert_same(bm.fit(frame, **OPTIONS), expected)
    assert sum(spilled.values()) > 0


def test_an_interrupt_leaves_no_work_behind(client, frame, monkeypatch):
    before_pass(monkeypatch, 8, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        bm.fit(frame, **OPTIONS)
    gc.collect()
    for _ in range(300):
        if not client.who_has():
            break
        time.sleep(0.1)
    assert not client.who_has()


def test_a_worker_killed_mid_fit_changes_nothing(client, frame, assert_same, monkeypatch):
    undisturbed, pids = bm.fit(frame, **OPTIONS), client.run(os.getpid)

    def kill():
        held = client.has_what()
        os.kill(pids.pop(max(held, key=lambda worker: len(held[worker]))), signal.SIGTERM)

    before_pass(monkeypatch, 12, kill)
    assert_same(bm.fit(frame, **OPTIONS), undisturbed, share=1e-6)
    assert len(pids) == 1
