"""Error and coverage with outliers and with censoring, beside a Gaussian fit to the clean data."""

import argparse

import numpy as np
import pandas as pd

import bayesmean as bm

CURVES, READINGS, GRID = 40, 6, np.linspace(0.02, 0.98, 25)


def mean(t: np.ndarray) -> np.ndarray:
    return 2 * np.sin(6 * t)


def replicate(seed: int) -> dict[tuple[str, str], tuple[float, float]]:
    """The squared error and the coverage of each fit to one study."""
    rng, curve = np.random.default_rng(seed), np.arange(CURVES).repeat(READINGS)
    t, own = rng.random(len(curve)), rng.normal(0, [0.5, 0.3], (CURVES, 2))[curve]
    y = mean(t) + own[:, 0] + own[:, 1] * np.cos(np.pi * t) + rng.normal(0, 0.5, len(t))
    wild = y + (rng.random(len(t)) < 0.05) * rng.uniform(5, 20, len(t))
    limit, outliers = np.quantile(y, 0.3), "5% raised by 10 to 40 noise sds"
    cases = {
        ("clean", "Gaussian"): {"y": y},
        ("clean", "Student-t"): {"y": y, "family": "student"},
        (outliers, "Gaussian"): {"y": wild},
        (outliers, "Student-t"): {"y": wild, "family": "student"},
        ("30% below a limit", "Gaussian, at the limit"): {"y": y.clip(limit)},
        ("30% below a limit", "censored"): {"y": y.clip(limit), "censored": y < limit},
    }
    out = {}
    for name, options in cases.items():
        band = bm.fit(t=t, curve=curve, **options).band(GRID)
        held = (band["lower"] < mean(GRID)) & (mean(GRID) < band["upper"])
        out[name] = float(((band["estimate"] - mean(GRID)) ** 2).mean()), float(held.mean())
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    bm.show_progress(False)
    studies = list(map(replicate, range(parser.parse_args().replicates)))
    error, coverage = np.mean([list(study.values()) for study in studies], axis=0).T
    table = pd.DataFrame(list(studies[0]), columns=["Readings", "Fit"])
    table["Relative squared error"], table["Coverage of the 95% band"] = error / error[0], coverage
    print(table.to_markdown(index=False, floatfmt=("", "", ".2f", ".0%")))


if __name__ == "__main__":
    main()
