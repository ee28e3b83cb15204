"""The planner's predictions over what simulated studies give, as Markdown on standard output.

Each population gives pilots of two sizes, with 10 random readings on a curve. A ratio is the median
over the pilots of their prediction over the simulated average, in bold where it misses by more than
25%, with the lowest and the highest in brackets. The simulated studies are fitted with the
defaults and scored over the whole domain; their averages come with a standard error.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.stats import sem
from studies import pulse

import bayesmean as bm
from bayesmean._types import Floats
from bayesmean.study.rates import DesignKind

GRID = (np.arange(200) + 0.5) / 200
TOLERANCE = 0.25
PILOT_CURVES = (100, 2000)
STUDIES: list[tuple[DesignKind, int, int]] = [
    ("independent", 400, 1),
    ("independent", 50, 2),
    ("independent", 400, 3),
    ("independent", 50, 10),
    ("independent", 100, 15),
    ("common", 400, 3),
    ("common", 400, 4),
    ("common", 400, 6),
    ("common", 50, 10),
    ("common", 100, 15),
]


@dataclass(frozen=True)
class Population:
    """A mean, and readings at (n, m) times from n new curves around it."""

    mean: Callable[[Floats], Floats]
    read: Callable[[Floats, Generator], Floats] | None = None

    def fit(self, design: DesignKind, n: int, m: int, rng: Generator) -> bm.Fit:
        """Draw a study and fit it. Without `read` the curves are the paper's."""
        table = bm.simulate(n, m, design, seed=rng)
        if self.read:
            table["y"] = self.read(table["t"].to_numpy().reshape(n, m), rng).ravel()
        return bm.fit(table, t="t", y="y", curve="curve", domain=(0, 1))


def scaled_pulses(t: Floats, rng: Generator) -> Floats:
    """A very smooth mean, which each curve scales, shifts and bends."""
    size, level, bend = rng.normal(0, [0.2, 0.5, 0.3], (len(t), 1, 3)).transpose(2, 0, 1)
    return (1 + size) * pulse(t) + level + bend * np.sin(7 * t) + rng.normal(0, 0.4, t.shape)


@cache
def children() -> list[CubicSpline]:
    """The height of each Berkeley child, with ages 1 to 18 as 0 to 1."""
    heights = bm.datasets.growth().pivot(index="child", columns="age", values="height")
    ages = (heights.columns.to_numpy(np.float64) - 1) / 17
    return [CubicSpline(ages, row, bc_type="natural") for row in heights.to_numpy()]


def heights(t: Floats, rng: Generator) -> Floats:
    """Children drawn with replacement, and measured with an error of 1 cm."""
    drawn = rng.choice(len(children()), len(t))
    y = rng.normal(0, 1, t.shape)
    for child in np.unique(drawn):
        y[drawn == child] += children()[child](t[drawn == child])
    return y


POPULATIONS = {
    "paper": Population(bm.true_mean),
    "pulse": Population(pulse, scaled_pulses),
    "growth": Population(lambda t: np.mean([child(t) for child in children()], axis=0), heights),
}


def simulated(population: Population, study: tuple[DesignKind, int, int], reps: int) -> Floats:
    """(reps, 2) the squared error and the half-width of each study."""
    rng, truth, scores = np.random.default_rng([3, *study[1:]]), population.mean(GRID), []
    for _ in range(reps):
        band = population.fit(*study, rng).band(GRID)
        estimate, upper = band["estimate"].to_numpy(), band["upper"].to_numpy()
        scores.append([np.mean((estimate - truth) ** 2), np.mean(upper - estimate)])
    return np.array(scores)


def compare(population: Population, pilots: int, reps: int) -> pd.DataFrame:
    """A row for each future study."""
    rng, rows = np.random.default_rng(2), []
    fits = {
        size: [population.fit("independent", size, 10, rng) for _ in range(pilots)]
        for size in PILOT_CURVES
    }
    for design, n, m in STUDIES:
        scores = simulated(population, (design, n, m), reps)
        plans = {size: [fit.plan(n, m, design) for fit in fits[size]] for size in fits}
        side = "sparse" if m < bm.phase_boundary(n) else "dense"
        row = {"design": design, "n": str(n), "m": str(m), "side": side}
        for name, values in zip(("ise", "half_width"), scores.T, strict=True):
            row[name] = f"{values.mean():.3g} ± {sem(values) / values.mean():.0%}"
            for size in PILOT_CURVES:
                ratios = np.array([plan[name].item() for plan in plans[size]]) / values.mean()
                median = np.median(ratios)
                text = f"{median:.2f}" if abs(median - 1) <= TOLERANCE else f"**{median:.2f}**"
                row[f"{name}, pilot {size}"] = f"{text} ({min(ratios):.2f}-{max(ratios):.2f})"
        rows.append(row)
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", choices=POPULATIONS, nargs="+", default=[*POPULATIONS])
    parser.add_argument("--reps", type=int, default=150, help="simulated studies in each row")
    parser.add_argument("--pilots", type=int, default=7, help="pilots of each size")
    options = parser.parse_args()
    bm.show_progress(False)
    for name in options.population:
        table = compare(POPULATIONS[name], options.pilots, options.reps)
        print(f"\n## {name}\n\n{table.to_markdown(index=False, disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
