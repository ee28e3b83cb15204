"""Print the effective samples per second of `fit.sample` and of the usual latent model.

The latent model has an HSGP for the mean and one for each curve, and is sampled by nutpie with
its defaults. A time covers the whole call, from the table to the draws, after a warm-up that
fills the compilers' caches. ESS (bulk) and R-hat are the worst over the hyperparameters and the
mean at 50 times. Each figure is the median over the seeds, with the range in brackets.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from real_curves import named_tables

import bayesmean as bm

POINTS, FUNCTIONS = 50, 20
Method = Callable[[pd.DataFrame, int | None, int], Any]


def integrated(table: pd.DataFrame, draws: int | None, seed: int) -> Any:
    fit = bm.fit(table, t="t", y="y", curve="curve")
    return fit.sample(draws, t=np.linspace(table["t"].min(), table["t"].max(), POINTS), seed=seed)


def latent(table: pd.DataFrame, draws: int | None, seed: int) -> Any:
    t = ((table["t"] - table["t"].min()) / np.ptp(table["t"])).to_numpy()
    y = ((table["y"] - table["y"].mean()) / table["y"].std()).to_numpy()
    curve, ids = pd.factorize(table["curve"])
    x = np.append(t, np.linspace(0, 1, POINTS))[:, None]

    def process(name: str, kernel: Any) -> tuple[np.ndarray, Any]:
        sd, length = pm.HalfNormal(f"{name}_sd", 1), pm.LogNormal(f"{name}_length", np.log(0.3), 1)
        gp = pm.gp.HSGP(m=[FUNCTIONS], c=2.0, cov_func=sd**2 * kernel(1, ls=length))
        basis, scales = gp.prior_linearized(x)
        return basis.eval(), scales

    with pm.Model():
        basis, scales = process("mean", pm.gp.cov.Matern52)
        mean = pm.Normal("level") + basis @ (scales * pm.Normal("beta", shape=FUNCTIONS))
        basis, scales = process("curve", pm.gp.cov.Matern32)
        weights = scales * pm.Normal("z", shape=(len(ids), FUNCTIONS))
        fitted = mean[:-POINTS] + (basis[:-POINTS] * weights[curve]).sum(axis=1)
        pm.Deterministic("mu", mean[-POINTS:])
        pm.Normal("y", fitted, pm.HalfNormal("sigma", 1), observed=y)
        return pm.sample(
            draws or 1000,
            tune=draws or 1000,
            chains=2,
            cores=2,
            nuts_sampler="nutpie",
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        )


def measure(method: Method, table: pd.DataFrame, draws: int | None, seed: int) -> dict[str, float]:
    started = time.perf_counter()
    idata = method(table, draws, seed)
    seconds = time.perf_counter() - started
    names = [name for name in idata.posterior.data_vars if name not in ("level", "beta", "z")]
    posterior = xr.Dataset({name: idata.posterior[name] for name in names})
    ess = min(float(x.min()) for x in az.ess(posterior).values())
    return {
        "seconds": seconds,
        "ESS": ess,
        "R-hat": max(float(x.max()) for x in az.rhat(posterior).values()),
        "divergences": int(idata.sample_stats["diverging"].sum()),
        "ESS/s": ess / seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="bundled names, or path.csv:curve:t:y")
    parser.add_argument("--seeds", type=int, default=5, help="runs of each model")
    parser.add_argument("--draws", type=int, help="in each chain, for a short trial")
    parser.add_argument("--alone", action="store_true", help="leave out the latent model")
    options = parser.parse_args()
    bm.show_progress(False)
    print("| Data | Model | Seconds | ESS | R-hat | Divergences | ESS per second | Gain |")
    print("|---|---|---|---|---|---|---|---|")
    for name, table in named_tables(options.data):
        runs = {}
        for method in (integrated,) if options.alone else (integrated, latent):
            method(table, 20, 0)
            seeds = range(options.seeds)
            runs[method] = pd.DataFrame([measure(method, table, options.draws, k) for k in seeds])
        for method, found in runs.items():
            cells = [name, method.__name__]
            for column, digits in zip(found, (1, 0, 3, 0, 1), strict=True):
                spread = found[column].quantile([0.5, 0, 1])
                cells.append("{} ({} to {})".format(*(f"{x:.{digits}f}" for x in spread)))
            gain = runs[integrated]["ESS/s"].median() / found["ESS/s"].median()
            print("|", " | ".join([*cells, f"{gain:.0f}x" if method is latent else ""]), "|")


if __name__ == "__main__":
    main()
