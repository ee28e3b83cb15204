"""Fit Parquet data that is larger than all the workers' memory, on a local Dask cluster.

    python benchmarks/cluster.py [--curves 700000] [--readings 100] [--memory 800MB]

The files are written to a temporary folder. Each curve's rows are split over two of them.
"""

import argparse
import logging
import resource
import tempfile
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

import bayesmean as bm

WORKERS = 2
ROWS_PER_FILE = 500_000


def truth(t: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * t) + t


def half_of_curves(file: int, readings: int) -> pd.DataFrame:
    """The even or the odd readings of some curves, each a random line about the mean."""
    batch, half = divmod(file, 2)
    count = 2 * ROWS_PER_FILE // readings
    t = np.linspace(0, 1, readings)[half::2]
    level, slope = np.random.default_rng([0, batch]).normal(0, 0.5, (2, count, 1))
    noise = np.random.default_rng([1, file]).normal(0, 0.3, (count, len(t)))
    y = truth(t) + level + slope * (t - 0.5) + noise
    curve = np.repeat(batch * count + np.arange(count), len(t))
    return pd.DataFrame({"curve": curve, "t": np.tile(t, count), "y": y.ravel()})


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=700_000)
    parser.add_argument("--readings", type=int, default=100, help="for each curve")
    parser.add_argument("--memory", default="800MB", help="the limit of each of two workers")
    options = parser.parse_args()
    files = 2 * max(options.curves * options.readings // (2 * ROWS_PER_FILE), 1)
    local = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=options.memory,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with tempfile.TemporaryDirectory() as folder, local, Client(local) as client:
        dd.from_map(half_of_curves, range(files), readings=options.readings).to_parquet(folder)
        frame, workers = dd.read_parquet(folder), set(client.nthreads())
        size = frame.memory_usage().sum().compute()
        started = time.perf_counter()
        band = bm.fit(frame, t="t", y="y", curve="curve").band()
        seconds = time.perf_counter() - started
        errors = np.abs(band.estimate - truth(band.t))
        print(f"data: {len(frame):,} rows, {format_bytes(size)} in memory, in {files} files")
        print(f"limit: {format_bytes(WORKERS * parse_bytes(options.memory))} over all workers")
        print(f"fit and band: {seconds:.0f} s")
        print(f"peak memory of a worker: {format_bytes(max(client.run(peak_bytes).values()))}")
        print(f"peak memory of the client and scheduler: {format_bytes(peak_bytes())}")
        print(f"workers restarted: {len(workers - set(client.nthreads()))}")
        print(f"largest error: {float(errors.max()):.2g}, {float((errors / band.sd).max()):.1f} sd")


if __name__ == "__main__":
    main()
