"""Time nested fits against their peers in R, and as the clusters and the trials grow in number.

A time covers the fit and the mean with its band. Ours is the best of three in a warm process of its
own, whose peak memory includes the interpreter and the data. The peers are mgcv's bam, with factor
smooths for the clusters and the curves, and lme4 fitted at each time. Each runs once.

The real data need --data, a folder with these long tables:
lick.csv.gz        mouse, session, trial, sample, photometry: Jeong et al. (2022), from fastFMM
dti_visits.csv.gz  subject, visit, position, fa: from the R package refund. The MRI/DTI data were
                   collected at Johns Hopkins University and the Kennedy-Krieger Institute.
grf.csv.gz         subject, trial, percent, force: Pataky et al. (2008), from spm1d
"""

import argparse
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from contestants import installed

import bayesmean as bm

#: The columns of the clusters and the curve, outermost first, and then the time and the value.
REAL = {
    "lick": (["mouse", "session", "trial"], "sample", "photometry"),
    "dti_visits": (["subject", "visit"], "position", "fa"),
    "grf": (["subject", "trial"], "percent", "force"),
}
PEERS = {"mgcv": "mgcv-fs", "lme4": "lme4"}
#: People, days, and the share of the readings that are missing, which makes the designs differ.
SIZES = [(n, 7, gaps) for gaps in (0.0, 0.1) for n in (875, 1750, 3500, 7000)]
SIZES += [(200, days, gaps) for gaps in (0.0, 0.1) for days in (28, 56, 112, 224)]


def real(folder: Path, name: str) -> pd.DataFrame:
    ids, t, y = REAL[name]
    table = pd.read_csv(folder / f"{name}.csv.gz").dropna(subset=y)
    *levels, curve = (table.groupby(ids[: k + 1]).ngroup() for k in range(len(ids)))
    named = {f"level_{k}": level for k, level in enumerate(levels)}
    return pd.DataFrame({**named, "curve": curve, "t": table[t], "y": table[y]})


def diaries(people: int, days: int, gaps: float) -> pd.DataFrame:
    """Hourly readings, with a smooth effect of each person and of each day."""
    rng, (person, day, hour) = np.random.default_rng(0), np.indices((people, days, 24))
    waves = np.cos(np.pi * np.outer(range(6), range(24)) / 23) / np.arange(1, 7)[:, None]
    sizes = rng.normal(0, 0.6, (people, 1, 6)) + rng.normal(0, 0.4, (people, days, 6))
    y = np.sin(hour / 4) + sizes @ waves + rng.normal(0, 0.5, hour.shape)
    columns = {"level_0": person, "curve": person * days + day, "t": hour, "y": y}
    kept = rng.random(y.shape) >= gaps
    return pd.DataFrame({name: values[kept] for name, values in columns.items()})


def ours(load: partial[pd.DataFrame]) -> dict[str, float]:
    """The best of up to three calls, starting no more once ten seconds are spent."""

    def seconds(table: pd.DataFrame) -> float:
        levels, start = list(table.filter(like="level_")), time.perf_counter()
        bm.fit(table, t="t", y="y", curve="curve", cluster=levels).band()
        return time.perf_counter() - start

    bm.show_progress(False)
    print(*load.args, file=sys.stderr)
    seconds(diaries(50, 7, 0.01))
    table, times = load(), []
    while len(times) < 3 and sum(times) < 10:
        times.append(seconds(table))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return {"readings": len(table), "seconds": round(min(times), 3), "peak MB": round(peak)}


def in_own_process(load: partial[pd.DataFrame]) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(ours, load).result()


def peer(name: str, table: pd.DataFrame, our_seconds: float, limit: float) -> str:
    """Its time, and that as a multiple of ours."""
    if not installed(PEERS[name]):
        return "not installed"
    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "readings.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), name, str(path)]
        try:
            done = subprocess.run(command, stdout=subprocess.PIPE, timeout=limit, check=True)
        except subprocess.TimeoutExpired:
            return f"stopped at {limit:g} s ({limit / our_seconds:.0f} times)"
        except subprocess.CalledProcessError:
            return "failed"
    return f"{float(done.stdout):.3g} s ({float(done.stdout) / our_seconds:.1f} times)"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="of the real data")
    parser.add_argument("--limit", type=float, default=30, help="seconds for a peer")
    parser.add_argument("--most", type=int, default=50_000, help="curves in a simulated study")
    options = parser.parse_args()
    rows: list[dict[str, object]] = []
    for name in REAL if options.data else ():
        found, table = in_own_process(partial(real, options.data, name)), real(options.data, name)
        peers = {each: peer(each, table, found["seconds"], options.limit) for each in PEERS}
        rows.append({"data": name, **found, **peers})
    grown = [
        {"people": n, "days": days, "missing": f"{gaps:.0%}"}
        | in_own_process(partial(diaries, n, days, gaps))
        for n, days, gaps in SIZES
        if n * days <= options.most
    ]
    for each in filter(None, (rows, grown)):
        print(pd.DataFrame(each).to_markdown(index=False, disable_numparse=True), end="\n\n")


if __name__ == "__main__":
    main()
