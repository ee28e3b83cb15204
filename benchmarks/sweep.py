"""Fits over random options and awkward designs. Each must give a finite band of some width, or be
refused with one of the library's own messages.

    python benchmarks/sweep.py [--fits 600] [--first 0]
"""

import argparse
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline

TIMES = {
    "scattered": lambda rng, n, m: rng.random((n, m)),
    "common": lambda rng, n, m: np.tile(np.linspace(0, 1, m), (n, 1)),
    "decades": lambda rng, n, m: 10 ** rng.uniform(-4, 0, (n, m)),
    "long gap": lambda rng, n, m: rng.random((n, m)) / 20 + 0.95 * (rng.random((n, m)) < 0.5),
    "near ties": lambda rng, n, m: rng.integers(6, size=(n, m)) / 6 + 1e-8 * rng.random((n, m)),
    "far time": lambda rng, n, m: np.where(np.arange(n * m), rng.random(n * m), 999).reshape(n, m),
}
MEANS = {
    "wave": lambda t: np.sin(6 * t),
    "line": lambda t: 2 * t.clip(max=2),
    "step": lambda t: 3.0 * (t > 0.5),
    "constant": lambda t: 0 * t + 5,
}
OPTIONS = {
    "order": [1, 2, 2, 3, 4],
    "lam": ["ml"] * 5 + ["cv", "gcv", 0, 1e-5],
    "curve_effect": ["auto"] * 3 + [None, Polynomial(1), Matern(0.5), Polynomial(0) + Spline(2)],
    "adaptive": ["auto"] * 4 + [True, False],
    "group": [None, None, "arm", "phase"],
    "covariates": [None] * 3 + [["x"], [bm.smooth("x")]],
    "weights": [None] * 3 + ["w"],
    "noise": ["constant"] * 7 + ["varying"],
    "period": [None] * 5 + [1.0],
    "cluster": [None] * 4 + ["subject"],
    "crossed": [None] * 9 + ["item"],
    "sampling_weights": [None] * 9 + ["persons"],
}
#: Readings of each family, from Gaussian ones.
FAMILIES = {
    "binomial": lambda y: 1.0 * (y > np.median(y)),
    "poisson": lambda y: np.floor(np.exp(y.clip(max=6))),
    "gamma": lambda y: np.exp(y / 2),
    "student": lambda y: y,
}


def study(seed):
    """A table, the options to fit it with, and a description."""
    rng = np.random.default_rng(seed)

    def pick(choices):
        return list(choices)[rng.integers(len(choices))]

    times, mean, n, m = pick(TIMES), pick(MEANS), pick([4, 12, 40]), pick([2, 5, 12])
    between, noise = pick([0, 1, 1]), pick([0, 0.01, 0.3, 0.3])
    t, curve = TIMES[times](rng, n, m), np.arange(n).repeat(m)
    own = rng.normal(size=(n, 1)) + rng.normal(size=(n, 1)) * np.cos(3 * t)
    y = MEANS[mean](t) + between * own + rng.normal(0, noise, t.shape)
    columns = {"curve": curve, "t": t.ravel(), "y": y.ravel(), "subject": curve // 2}
    columns |= {"arm": curve // 2 % 2, "phase": rng.integers(2, size=n * m), "item": curve % 3}
    columns |= {"x": rng.normal(size=n)[curve], "w": rng.uniform(0.5, 2, n * m)}
    columns |= {"persons": rng.uniform(1, 9, n)[curve]}
    options = {name: pick(choices) for name, choices in OPTIONS.items()}
    options["family"] = pick(["gaussian"] * 8 + list(FAMILIES))
    columns["y"] = FAMILIES.get(options["family"], np.asarray)(columns["y"])
    about = f"{times}, {mean}, {n} x {m}, curves {between}, noise {noise}"
    return pd.DataFrame(columns), options, about


def outcome(seed):
    """ "fitted", "refused", or what went wrong."""
    data, options, _ = study(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            warnings.filterwarnings("error", ".* encountered in ")
            fit = bm.fit(data, t="t", y="y", curve="curve", **options)
            band = fit.band(np.quantile(data["t"], np.linspace(0, 1, 21)), simultaneous=True)
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        ours = Path(bm.__file__).parent in Path(last.filename).parents and "raise" in last.line
        if ours and type(error) in (ValueError, TypeError):
            return "refused for rounding" if error.__cause__ else "refused"
        return f"{type(error).__name__} in {last.name}"
    if not np.isfinite(band.to_dataarray()).all():
        return "not finite"
    # Readings that lie exactly on a polynomial leave nothing to be unsure of.
    exact = fit.sigma < 1e-6 * (data["y"].std() or 1.0)
    return "fitted" if exact or (band["upper"] > band["lower"]).all() else "no width"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=600)
    parser.add_argument("--first", type=int, default=0)
    args = parser.parse_args()
    bm.show_progress(False)
    found = Counter()
    for seed in range(args.first, args.first + args.fits):
        found[result := outcome(seed)] += 1
        if not result.startswith(("fitted", "refused")):
            _, options, about = study(seed)
            given = {k: v for k, v in options.items() if k not in OPTIONS or v != OPTIONS[k][0]}
            print(seed, result, "|", about, given, flush=True)
    print(dict(found))


if __name__ == "__main__":
    main()
