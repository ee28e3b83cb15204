"""Time default sampling of yes/no readings and counts, and print its diagnostics.

A time covers the fit and its draws. The first includes importing PyMC and, if NUMBA_CACHE_DIR names
an empty folder, compiling. ESS (bulk) and R-hat are the worst over the whole posterior.
"""

import argparse
import time

import bayesmean as bm

CASES = {
    "toenail": ("month", "severe", "patient", "treatment", "binomial"),
    "epil": ("period", "y", "subject", "trt", "poisson"),
    "bacteria": ("week", "y", "ID", None, "binomial"),
}


def row(name: str, seed: int) -> str:
    started, (t, y, curve, group, family) = time.perf_counter(), CASES[name]
    import arviz as az

    fit = bm.fit(getattr(bm.datasets, name)(), t=t, y=y, curve=curve, group=group, family=family)
    idata = fit.sample(seed=seed)
    seconds = time.perf_counter() - started
    r_hat, ess = az.rhat(idata), az.ess(idata)
    cells = (
        f"{seconds:.0f}",
        f"{min(float(ess[x].min()) for x in idata.posterior.data_vars):.0f}",
        f"{max(float(r_hat[x].max()) for x in idata.posterior.data_vars):.3f}",
        f"{int(idata.sample_stats['diverging'].sum())}",
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help=f"some of {list(CASES)}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    bm.show_progress(False)
    print("| Data | Seconds | ESS | R-hat | Divergences |\n|---|--:|--:|--:|--:|")
    for name in options.data or CASES:
        print(row(name, options.seed), flush=True)


if __name__ == "__main__":
    main()
