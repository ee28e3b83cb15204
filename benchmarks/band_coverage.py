"""How often 95% intervals hold the truth, as Markdown tables on standard output.

pointwise        The share of scored points that the interval covers.
worst            The share of studies that it covers at the point where that is lowest. Chance
                 alone takes it to about 90% in 100 studies.
simultaneous     The share of studies in which the simultaneous band covers every point.
false positives  For a contrast, the share in which it does not.
width / RMSE     The mean half-width over the mean of each point's root mean squared error;
                 about 2 for an interval that is no wider than it has to be.
plain            The same figures with calibrate=False.
t                The same for a t interval about the average at each time, with one average for
                 each curve or outermost cluster, where the curves share the scored times.
MSE / t's        Our squared error over that average's.
MSE / mgcv's     Our squared error over mgcv's, on the studies that both fitted.
failed           Fits that raised an error. They are left out of the other figures.

The suite "signals" needs --data, a folder with these long tables:
grf.csv.gz  subject, trial, percent, force: Pataky et al. (2008), from the package spm1d
erp.csv.gz  subject, visibility, emotion, direction, ms, uv: from the R package permuco
ecg.csv.gz  group, subject, ms, y: from the R package roahd
"""

# This file must not be called coverage.py: numba would import it in place of that package.

import argparse
import subprocess
import sys
import traceback
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from contestants import R_SCRIPT, installed
from scenarios import BANDS, SCENARIOS, SUITES, contrast
from scipy.stats import norm
from studies import Study
from t_interval import t_interval
from threadpoolctl import threadpool_limits

import bayesmean as bm

VARIANTS = {"": {}, "plain ": {"calibrate": False}}
RIVAL = "t "


def draw(name: str, seed: int, data: Path = Path()) -> Study:
    scenario, rng = SCENARIOS[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    return scenario.draw(rng, data / scenario.file) if scenario.file else scenario.draw(rng)


def score(name: str, seed: int, data: Path) -> pd.DataFrame:
    """Fit one study: a row for each variant of the interval and each scored point."""
    scenario, study = SCENARIOS[name], draw(name, seed, data)
    truth, banded = study.truth.ravel(), scenario.ask in BANDS
    fit = bm.fit(study.table, **{"t": "t", "y": "y", "curve": "curve", **scenario.arguments})

    def compare(answer: Any) -> pd.DataFrame:
        estimate, lower, upper = (np.ravel(answer[v]) for v in ("estimate", "lower", "upper"))
        covered = (lower <= truth) & (truth <= upper)
        return pd.DataFrame(
            {"covered": covered, "squared": (estimate - truth) ** 2, "half": (upper - lower) / 2}
        )

    ask = partial(scenario.ask, fit, study)
    frames = [
        compare(ask(**options)).assign(
            variant=variant,
            whole=all(compare(ask(simultaneous=True, **options))["covered"]) if banded else np.nan,
        )
        for variant, options in VARIANTS.items()
        if banded or not options
    ]
    if rival := t_interval(scenario, study):
        frames.append(compare(rival).assign(variant=RIVAL))
    return pd.concat(frames).reset_index(names="point").assign(seed=seed)


def attempt(name: str, seed: int, data: Path) -> pd.DataFrame | None:
    """`score`, reporting a failure so that it is counted and the long run goes on."""
    try:
        return score(name, seed, data)
    except Exception:
        print(f"{name}, seed {seed}:", traceback.format_exc(), file=sys.stderr)
        return None


def score_mgcv(name: str, model: str, seeds: range) -> pd.DataFrame:
    """mgcv on the same studies, in one R process: a row for each point of each finished fit."""
    drawn = [draw(name, seed) for seed in seeds]
    with TemporaryDirectory() as folder:
        tables = [study.table.assign(seed=seed) for seed, study in zip(seeds, drawn, strict=True)]
        pd.concat(tables).to_csv(Path(folder, "readings.csv"), index=False)
        pd.DataFrame({"t": drawn[0].grid}).to_csv(Path(folder, "grid.csv"), index=False)
        subprocess.run(["Rscript", R_SCRIPT, "bands", model, folder], check=True, stdout=sys.stderr)
        bands = pd.read_csv(Path(folder, "bands.csv"))
    error = bands["estimate"] - np.concatenate([study.truth for study in drawn])
    covered = error.abs() <= norm.ppf(0.975) * bands["sd"]
    return bands.assign(covered=covered, squared=error**2).dropna()


def summarise(name: str, seeds: range, mgcv: int, data: Path) -> dict[str, str]:
    """One scenario's row of the table."""
    print(name, file=sys.stderr)
    scenario = SCENARIOS[name]
    bm.show_progress(False)
    with threadpool_limits(1):
        finished = [frame for seed in seeds if (frame := attempt(name, seed, data)) is not None]
    row = {"scenario": name, "failed": str(len(seeds) - len(finished))}
    if not finished:
        return row
    scores = pd.concat(finished)
    for variant, rows in scores.groupby("variant"):
        rmse = np.sqrt(rows.groupby("point")["squared"].mean()).mean()
        row[f"{variant}pointwise"] = f"{rows['covered'].mean():.1%}"
        if rows["point"].any():
            row[f"{variant}worst"] = f"{rows.groupby('point')['covered'].mean().min():.0%}"
        if variant == RIVAL:
            ours = scores[(scores["variant"] == "") & scores["seed"].isin(rows["seed"])]
            row["MSE / t's"] = f"{ours['squared'].mean() / rows['squared'].mean():.2f}"
        elif scenario.ask is contrast:
            row[f"{variant}false positives"] = f"{1 - rows['whole'].mean():.1%}"
        elif scenario.ask in BANDS:
            row[f"{variant}simultaneous"] = f"{rows['whole'].mean():.1%}"
        row[f"{variant}width / RMSE"] = f"{rows['half'].mean() / rmse:.2f}"
    if mgcv and scenario.peer:
        theirs = score_mgcv(name, scenario.peer, seeds[:mgcv])
        our_mse = scores.groupby("seed")["squared"].mean()
        their_mse = theirs.groupby("seed")["squared"].mean()
        both = pd.concat({"ours": our_mse, "mgcv": their_mse}, axis=1, join="inner").mean()
        row["mgcv pointwise"] = f"{theirs['covered'].mean():.1%}"
        row["MSE / mgcv's"] = f"{both['ours'] / both['mgcv']:.2f}"
        row["mgcv failed"] = str(len(seeds[:mgcv]) - len(their_mse))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="\n\n".join(f"{suite}:\n  " + "\n  ".join(SUITES[suite]) for suite in SUITES),
    )
    usual = [suite for suite in SUITES if suite != "surfaces"]
    parser.add_argument("names", nargs="*", default=usual, help="by default all but the surfaces")
    parser.add_argument("--reps", type=int, default=200, help="studies per scenario")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="scenarios to run at once")
    parser.add_argument("--mgcv", type=int, default=0, metavar="N", help="mgcv on the first N")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="of the real signals")
    options = parser.parse_args()
    if unknown := {*options.names} - {*SUITES, *SCENARIOS}:
        parser.error(f"no suite or scenario is called {min(unknown)}; --help lists them")
    if options.mgcv and not installed("mgcv-fs"):
        parser.error("--mgcv needs R with mgcv (Debian: r-cran-mgcv)")

    wanted = {
        suite: [name for name in scenarios if {suite, name} & {*options.names}]
        for suite, scenarios in SUITES.items()
    }
    if not options.data and wanted.pop("signals"):
        print("The real signals are left out, since they need --data.", file=sys.stderr)
    for file in (SCENARIOS[name].file for name in wanted.get("signals", ())):
        if not (options.data / file).is_file():
            parser.error(f"{options.data} has no {file}; --help describes it")

    seeds = range(options.first_seed, options.first_seed + options.reps)
    run = partial(summarise, seeds=seeds, mgcv=options.mgcv, data=options.data)
    print(f"{len(seeds)} studies per scenario, from seed {seeds.start}.")
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        running = {suite: pool.map(run, names) for suite, names in wanted.items() if names}
        for suite, rows in running.items():
            text = pd.DataFrame(rows).fillna("").to_markdown(index=False, disable_numparse=True)
            print(f"\n## {suite}\n\n{text}", flush=True)


if __name__ == "__main__":
    main()
