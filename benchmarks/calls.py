"""The CPU time and peak memory of each public call, at one size and at ten times it along an axis.

    python benchmarks/calls.py [AXIS ...] [--calls fit band ...] [--all]

Calls are made once each, in order, on a fresh fit, after a round that compiles. Memory is what a
call allocates, by tracemalloc, in a round of its own; none shows under the 30 MB that it reserves.
A star marks a ratio over 15, and a dash a refusal. Without --all, only the fit and the calls with a
star, or of over a second, are shown.
"""

import argparse
import io
import time
import tracemalloc
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure

import bayesmean as bm

#: The smaller size of each axis, and the study at a size.
AXES = {
    "curves": (2_000, lambda k: study(k, 8)),
    "curves-common": (2_000, lambda k: study(k, 24, "common")),
    "curves-binomial": (2_000, lambda k: study(k, 8, family="binomial")),
    "curves-student": (300, lambda k: study(k, 8, family="student")),
    "readings": (60, lambda k: study(100, k)),
    "readings-few": (6, lambda k: study(300, k)),
    "readings-poisson": (60, lambda k: study(100, k, family="poisson")),
    "clusters": (200, lambda k: study(4 * k, 8, cluster=4)),
    "clusters-gaps": (700, lambda k: study(7 * k, 24, "common", cluster=7, missing=0.1)),
    "trials": (10, lambda k: study(40 * k, 8, cluster=k)),
    "groups": (3, lambda k: study(20 * k, 8, groups=k)),
    "groups-many": (100, lambda k: study(10 * k, 8, groups=k)),
    "groups-paired": (3, lambda k: study(30 * k, 8, groups=k, cluster=k, paired=True)),
    "covariates": (20, lambda k: study(2_000, 8, covariates=[str] * k)),
    "smooth": (2, lambda k: study(500, 8, covariates=[bm.smooth] * k)),
    "nonlinear": (1, lambda k: study(500, 8, covariates=[bm.nonlinear] * k)),
    "crossed": (7, lambda k: study(20 * k, 12, "common", cluster=k, crossed=k)),
    "points": (2_000, lambda k: study(100, 8, points=k)),
    "points-order-1": (2_000, lambda k: study(100, 8, points=k, order=1)),
}
MOST = 15


def study(n, m, design="independent", *, groups=2, cluster=0, crossed=0, **options):
    """A table, the options to fit it with, and the times to ask about."""
    rng, table = np.random.default_rng(7), bm.simulate(n, m, design, seed=7)
    curve, wave = table["curve"].to_numpy(), np.cos(3 * table["t"])
    table["arm"] = curve // (1 if options.pop("paired", False) else cluster or 1) % groups
    shared = {"cluster": cluster and curve // cluster, "crossed": crossed and curve % crossed}
    for name, unit in shared.items():
        if np.ndim(unit):
            level, slope = rng.normal(0, 0.5, (2, n))[:, unit]
            table[name], table["y"], options[name] = unit, table["y"] + level + slope * wave, name
    marks = options.pop("covariates", [])
    for k in range(len(marks)):
        table[f"x{k}"] = rng.normal(size=n)[curve]
        table["y"] += table[f"x{k}"] * wave / (1 + k)
    options["covariates"] = [mark(f"x{k}") for k, mark in enumerate(marks)] or None
    if options.get("family") == "binomial":
        table["y"] = 1.0 * (table["y"] > table["y"].median())
    if options.get("family") == "poisson":
        table["y"] = rng.poisson(np.exp(table["y"] / 8))
    points, kept = options.pop("points", 0), rng.random(n * m) >= options.pop("missing", 0)
    options |= {"t": "t", "y": "y", "curve": "curve", "group": "arm"}
    return table[kept], options, np.linspace(0.05, 0.95, points) if points else None


def calls(table, options, t, path):
    """Each call by its name. The first makes the fit that the others ask."""
    fits = []
    yield "fit", lambda: fits.append(bm.fit(table, **options))
    (fit,), new = fits, table.head(3).assign(curve=-1)
    yield "summary", fit.summary()._repr_html_
    yield "band", lambda: fit.band(t)
    yield "simultaneous", lambda: fit.band(t, simultaneous=True)
    yield "slope", lambda: fit.band(t, simultaneous=True, deriv=1)
    yield "draws", lambda: fit.draws(t, n=200)
    yield "vcov", lambda: fit.vcov(t)
    yield "peak", fit.peak
    yield "area", fit.area
    yield "change", lambda: fit.change(since=0.1).stretches(t)
    yield "contrast", lambda: fit.contrast(0, 1).stretches(t)
    yield "equal_at", lambda: fit.equal_at(0.1).contrast(0, 1).band(t)
    yield "contrasts", lambda: fit.contrasts(0).stretches(t)
    yield "test", lambda: fit.test(t)
    yield "coefficients", fit.coefficients
    yield "effect", lambda: fit.effect("x0").stretches()
    yield "plot", lambda: rendered(lambda ax: fit.plot(ax, t=t))
    yield "predict-new", lambda: fit.predict(t, new=new)
    yield "predict", lambda: fit.predict(t)
    yield "predict-level", lambda: fit.predict(t, level="cluster")
    yield "trajectories", lambda: fit.trajectories().area()
    yield "components", fit.components
    yield "covariance", lambda: fit.covariance(t)
    yield "variance_shares", lambda: fit.variance_shares(t)
    yield "residuals", fit.residuals
    yield "outliers", fit.outliers
    yield "diagnostics", lambda: fit.plot_diagnostics().savefig(io.BytesIO())
    yield "plot_lam", lambda: rendered(fit.plot_lam)
    yield "plan", lambda: fit.plan([50, 100, 200], [2, 5, 10, 20])
    yield "cheapest", lambda: fit.cheapest(0.2, curve_cost=10, reading_cost=1)
    yield "save", lambda: fit.save(path)
    yield "load", lambda: bm.load(path)
    shuffled, polars = table.sample(frac=1, random_state=0), pl.DataFrame(table.to_dict("list"))
    yield "fit-shuffled", lambda: bm.fit(shuffled, **options)
    yield "fit-polars", lambda: bm.fit(polars, **options)
    yield "fit-cv", lambda: bm.fit(table, **options, lam="cv")
    yield "fit-varying", lambda: bm.fit(table, **options, noise="varying")


def rendered(draw):
    figure = Figure()
    draw(figure.subplots())
    figure.savefig(io.BytesIO())


def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measured(measure, case, chosen):
    """One figure for each call that is not refused."""
    found = {}
    with TemporaryDirectory() as folder:
        for name, call in calls(*case, Path(folder) / "fit.nc"):
            if name == "fit" or not chosen or name in chosen:
                try:
                    found[name] = measure(call)
                except ValueError:
                    if name == "fit":
                        raise
    return pd.Series(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", help=", ".join(AXES))
    parser.add_argument("--calls", nargs="+")
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    bm.show_progress(False)
    warnings.simplefilter("ignore")
    for axis in args.axes or AXES:
        size, make = AXES[axis]
        cases = make(size), make(10 * size)
        measured(seconds, cases[0], args.calls)
        found = [measured(x, case, args.calls) for x in (seconds, megabytes) for case in cases]
        print(f"{axis}: {size:,} and {10 * size:,}")
        for name, (s, more_s, mb, more_mb) in pd.concat(found, axis=1).iterrows():
            over = bool(more_s > MOST * s or more_mb > MOST * mb)
            if args.all or over or name == "fit" or not more_s <= 1:
                line = f"{s:7.3f} {more_s:7.3f} s {more_s / s:5.1f}x"
                line += f" {mb:7.1f} {more_mb:7.1f} MB {more_mb / mb:5.1f}x{' *' * over}"
                print(f"  {name:16}{line.replace('nan', '  -')}", flush=True)


if __name__ == "__main__":
    main()
