"""Time bayesmean and its peers on the same data, and write speed.md and scaling.png.

A time covers the fit and the mean, with its uncertainty, at 200 points. Each contestant has a
process of its own, warmed up on a small input. Memory is that process's peak after the warm-up,
interpreter and data included, sampled every 10 ms. `speed.sh` installs the Python peers in an
environment of their own and then runs this; the other peers need R with mgcv and lme4.
"""

import argparse
import platform
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from contestants import IN_PYTHON, IN_R, command, installed
from matplotlib.figure import Figure
from workloads import SUITES, Workload

from bayesmean._types import Floats

OURS = "bayesmean"
Row = dict[str, float | str]


def measure(name: str, folder: Path, truth: Floats, limit: float) -> Row:
    """Run one contestant, stopping it if it overruns or would exhaust the machine's memory."""
    if not installed(name):
        return {"note": "not installed"}
    ready = folder / "ready"
    ready.unlink(missing_ok=True)
    peak, room, note = 0, 0.8 * psutil.virtual_memory().available, ""
    with psutil.Popen(command(name, folder), stdout=sys.stderr) as process:
        while process.poll() is None:
            if ready.exists():
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, process.memory_info().rss)
                if peak > room or time.time() - ready.stat().st_mtime > limit:
                    note = f"over {room / 1e9:.0f} GB" if peak > room else f"over {limit:g} s"
                    process.kill()
            time.sleep(0.01)
    if process.returncode:
        return {"note": note or "failed"}
    result = np.fromfile(folder / "result")
    error = np.sqrt(np.mean((result[1:] - truth) ** 2))
    return {"seconds": result[0], "peak MB": peak / 1e6, "RMSE": error}


def race(workload: Workload, chosen: list[str], limit: float, ours: str = OURS) -> pd.DataFrame:
    """One row for each chosen contestant that takes part in the workload."""
    rows = []
    with TemporaryDirectory() as folder:
        truth = workload.write(Path(folder))
        for name in (ours, *workload.peers):
            if name in chosen:
                row: Row = {"workload": workload.name, "n": workload.n, "m": workload.m}
                rows.append(row | {"contestant": name} | measure(name, Path(folder), truth, limit))
                print(*rows[-1].values(), file=sys.stderr)
    columns = ["workload", "n", "m", "contestant", "seconds", "peak MB", "RMSE", "note"]
    table = pd.DataFrame(rows, columns=columns)
    ratio = table["seconds"] / table["seconds"][table["contestant"] == ours].min()
    table.insert(5, "time / ours", ratio)
    return table


def markdown(suite: str, table: pd.DataFrame, ours: str = OURS) -> str:
    """The suite's table, and each peer's mean ratio over the workloads that both finished."""
    shown = table.drop(columns=["n", "m"])
    text = (
        shown.astype(object)
        .where(shown.notna(), None)
        .to_markdown(index=False, floatfmt=("", "", ".4f", ".1f", ".0f", ".4f"))
    )
    peers = table[table["contestant"] != ours].dropna(subset="time / ours")
    means = [
        f"{name} {np.exp(np.log(ratios).mean()):.1f} ({len(ratios)} finished)"
        for name, ratios in peers.groupby("contestant")["time / ours"]
    ]
    summary = f"\nGeometric mean of time / ours: {', '.join(means)}.\n" if means else ""
    return f"## {suite}\n\n{text}\n{summary}"


def plot_scaling(series: dict[str, pd.DataFrame], path: Path) -> None:
    """Time and memory against n and m, on logarithmic axes."""
    labels = {"n": "curves, of 5 readings each", "m": "readings in each of 50 curves"}
    figure = Figure(figsize=(4.5 * len(series), 6.5), layout="constrained")
    panels = figure.subplots(2, len(series), sharex="col", sharey="row", squeeze=False)
    for (size, table), column in zip(series.items(), panels.T, strict=True):
        for ax, quantity in zip(column, ("seconds", "peak MB"), strict=True):
            for name, rows in table.groupby("contestant"):
                ax.plot(rows[size], rows[quantity], "o-", label=name)
            ax.set(xscale="log", yscale="log", xlabel=labels[size], ylabel=quantity)
            ax.grid(alpha=0.3)
            ax.label_outer()
    panels[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    everyone = [*IN_PYTHON, *IN_R]
    names = [*SUITES, *dict.fromkeys(w.name for suite in SUITES.values() for w in suite)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s"
    )
    parser.add_argument("--contestants", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--limit", type=float, default=180, help="seconds allowed for one run")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="a folder")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    memory = psutil.virtual_memory().total / 1e9
    machine = f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores"
    report = [f"{machine}, {memory:.0f} GB, Python {platform.python_version()}.\n"]
    series = {}
    for suite, workloads in SUITES.items():
        chosen = [w for w in workloads if {suite, w.name} & {*options.workloads}]
        if chosen:
            table = pd.concat(race(w, options.contestants, options.limit) for w in chosen)
            report.append(markdown(suite, table))
            (options.output / "speed.md").write_text("\n".join(report))
            if suite.startswith("scaling-") and table["seconds"].count() > 1:
                series[suite.removeprefix("scaling-")] = table
    if series:
        plot_scaling(series, options.output / "scaling.png")
    print("\n".join(report))


if __name__ == "__main__":
    main()
