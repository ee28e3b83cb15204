"""Print the effective samples per second of `fit.sample` and of the usual latent model.

The latent model has an HSGP for the mean and one for each curve, and is sampled by nutpie with
its defaults. A time covers the whole call, from the table to the draws, after a warm-up that
fills the compilers' caches. ESS (bulk) and R-hat are the worst over the hyperparameters and the
mean at 50 times.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import bayesmean as bm

POINTS, FUNCTIONS = 50, 20


def tidy(table: pd.DataFrame, curve: str, t: str, y: str) -> pd.DataFrame:
    return table[[curve, t, y]].dropna().set_axis(["curve", "t", "y"], axis=1)


DATA: dict[str, Callable[[], pd.DataFrame]] = {
    "growth": lambda: tidy(bm.datasets.growth(), "child", "age", "height"),
    "cd4": lambda: tidy(bm.datasets.cd4(), "subject", "month", "cd4"),
    "chickweight": lambda: tidy(bm.datasets.chickweight(), "Chick", "Time", "weight"),
    "gait": lambda: tidy(bm.datasets.gait(), "boy", "time", "Hip Angle"),
    "sleepstudy": lambda: tidy(bm.datasets.sleepstudy(), "Subject", "Days", "Reaction"),
    "paper": lambda: bm.simulate(100, 5, seed=0),
}


def integrated(table: pd.DataFrame, draws: int | None) -> Any:
    fit = bm.fit(table, t="t", y="y", curve="curve")
    return fit.sample(draws, t=np.linspace(table["t"].min(), table["t"].max(), POINTS), seed=0)


def latent(table: pd.DataFrame, draws: int | None) -> Any:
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
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )


def measure(method: Callable[..., Any], table: pd.DataFrame, draws: int | None) -> dict[str, Any]:
    method(table, 20)
    started = time.perf_counter()
    idata = method(table, draws)
    seconds = time.perf_counter() - started
    names = [name for name in idata.posterior.data_vars if name not in ("level", "beta", "z")]
    posterior = xr.Dataset({name: idata.posterior[name] for name in names})
    ess = min(float(x.min()) for x in az.ess(posterior).values())
    return {
        "seconds": seconds,
        "smallest ESS": ess,
        "R-hat": max(float(x.max()) for x in az.rhat(posterior).values()),
        "divergences": int(idata.sample_stats["diverging"].sum()),
        "ESS/s": ess / seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="*", help=f"of {list(DATA)}, or path.csv:curve:t:y; by default the former"
    )
    parser.add_argument("--draws", type=int, help="in each chain, for a short trial")
    parser.add_argument("--alone", action="store_true", help="leave out the latent model")
    options = parser.parse_args()
    bm.show_progress(False)
    rows = []
    for name in options.data or DATA:
        if name in DATA:
            table = DATA[name]()
        else:
            path, *columns = name.rsplit(":", 3)
            table, name = tidy(pd.read_csv(path), *columns), Path(path).stem
        ours = {"data": name, "model": "bayesmean"} | measure(integrated, table, options.draws)
        rows.append(ours)
        if not options.alone:
            rows.append({"data": name, "model": "latent"} | measure(latent, table, options.draws))
            ours["gain"] = f"{ours['ESS/s'] / rows[-1]['ESS/s']:.0f}x"
    formats = ("", "", ".1f", ".0f", ".3f", "", ".2f", "")
    print(pd.DataFrame(rows).fillna({"gain": ""}).to_markdown(index=False, floatfmt=formats))


if __name__ == "__main__":
    main()
