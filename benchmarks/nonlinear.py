"""The band and the test of a nonlinear covariate, as a Markdown table on standard output.

Each curve has five readings at random times, a random line, and one value x of the covariate.
"""

import argparse

import numpy as np
import pandas as pd

import bayesmean as bm

EFFECTS = {
    "none": np.zeros_like,
    "slight": lambda x: 0.3 * np.sin(5 * x),
    "sine": lambda x: np.sin(7 * x),
    "corner": lambda x: 4 * np.maximum(x - 0.6, 0),
}


def study(effect: str, n: int, seed: int) -> np.ndarray:
    """Whether the test rejects, the simultaneous band holds, and the band does at 21 values."""
    rng, curve, truth = np.random.default_rng(seed), np.arange(n).repeat(5), EFFECTS[effect]
    x, t = rng.random(n)[curve], rng.random(5 * n)
    errors = rng.normal(0, 0.5, n)[curve] + rng.normal(0, 0.3, n)[curve] * t
    y = np.sin(4 * t) + truth(x) + errors + rng.normal(0, 0.3, 5 * n)
    fit = bm.fit(t=t, y=y, curve=curve, covariates={bm.nonlinear("x"): x})
    grid = np.linspace(x.min(), x.max(), 21)
    centred = truth(grid) - truth(x).mean()
    bands = (fit.effect("x").band(grid, simultaneous=whole) for whole in (True, False))
    whole, each = ((band["lower"] <= centred) & (centred <= band["upper"]) for band in bands)
    return np.r_[fit.test()["p_value"].item() < 0.05, whole.all(), each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=100)
    parser.add_argument("--studies", type=int, default=300)
    asked, rows = parser.parse_args(), {}
    bm.show_progress(False)
    for effect in EFFECTS:
        shares = np.mean([study(effect, asked.curves, k) for k in range(asked.studies)], axis=0)
        rows[effect] = shares[2:].mean(), shares[2:].min(), shares[1], shares[0]
    names = ["pointwise", "worst value", "simultaneous", "test rejects"]
    print(pd.DataFrame(rows, names).T.map("{:.0%}".format).to_markdown())


if __name__ == "__main__":
    main()
