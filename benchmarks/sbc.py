"""Simulation-based calibration of `fit.sample`: print how uniform the ranks of the truth are.

Each replicate draws the hyperparameters from their priors, then a mean and curves from the
textbook covariances, and ranks each true value among 19 thinned posterior draws.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import chisquare

import bayesmean as bm

CURVES, READINGS, KEPT, THINNING, BINS = 12, 5, 19, 4, 5
TIMES = np.linspace(0, 1, 9)
ASKED = np.array([0.0, 0.44])  # a time with readings, and one between two of them
MEDIANS = {
    "tau": 10.0,
    "sigma": 0.3,
    "polynomial_00": 0.5,
    "matern32_sd": 0.5,
    "matern32_length": 0.3,
}
LOG_SD = 0.5


def replicate(seed: int) -> dict[str, int]:
    """The rank of each true value, from 0 to 19."""
    rng = np.random.default_rng(seed)
    true = {name: rng.lognormal(np.log(median), LOG_SD) for name, median in MEDIANS.items()}
    everywhere = np.append(TIMES, ASKED[1])
    prior = true["tau"] ** 2 * bm.kernel(everywhere, everywhere)
    mean = 3 - 2 * everywhere + rng.multivariate_normal(np.zeros(len(everywhere)), prior)
    lag = np.sqrt(3) * np.abs(TIMES - TIMES[:, None]) / true["matern32_length"]
    within = true["polynomial_00"] ** 2 + true["matern32_sd"] ** 2 * (1 + lag) * np.exp(-lag)
    within += true["sigma"] ** 2 * np.eye(len(TIMES))
    y = rng.multivariate_normal(mean[:-1], within, CURVES)
    y[rng.random(y.shape).argsort(axis=1) >= READINGS] = np.nan

    bm.show_progress(False)
    effect = bm.effects.Polynomial(0) + bm.effects.Matern(1.5)
    fit = bm.fit(y, t=TIMES, curve_effect=effect)
    priors = {name: pm.LogNormal.dist(np.log(median), LOG_SD) for name, median in MEDIANS.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains are too short")
        idata = fit.sample(
            KEPT * THINNING, tune=40, chains=1, seed=rng, t=ASKED, priors=priors, cores=1
        )
    true["lam"] = true["sigma"] ** 2 / (CURVES * READINGS * true["tau"] ** 2)
    true |= {"polynomial_sd": true.pop("polynomial_00"), "mu": mean[[0, -1]]}
    ranks = {}
    for name, value in true.items():
        below = (idata.posterior[name].to_numpy()[0, ::THINNING] < value).sum(axis=0)
        names = [f"mu({t:g})" for t in ASKED] if name == "mu" else [name]
        ranks |= dict(zip(names, np.ravel(below), strict=True))
    return ranks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        ranks = pd.DataFrame(pool.map(replicate, range(options.replicates)))
    width = (KEPT + 1) // BINS
    counts = ranks.apply(lambda rank: np.bincount(rank // width, minlength=BINS)).T
    counts.columns = [f"{first}-{first + width - 1}" for first in range(0, KEPT, width)]
    counts["chi-squared p"] = chisquare(counts, axis=1).pvalue
    print(f"Ranks of the truth in {options.replicates} replicates:\n")
    print(counts.to_markdown(floatfmt=("", *[".0f"] * BINS, ".2f")))


if __name__ == "__main__":
    main()
