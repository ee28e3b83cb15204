"""How often tests of groups reject at 5%, as a Markdown table on standard output.

With no effect the share is the test's size, and with one its power.

test        fit.test(); for a factorial design, its interaction.
pairs       Any of fit.contrasts().
control     Any of fit.contrasts(first group).
spm1d       spm1d's one-way ANOVA, by random field theory, which assumes equal spread.
spm1d pairs Any of its post hoc t tests, with Bonferroni's correction, as its manual advises.
max F       The largest pointwise F of the usual ANOVA, against permutations of the curves.

The last three need a common design. Where spreads differ they do not keep their size, so their
power there is no fair comparison.
"""

import argparse
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import combinations
from multiprocessing import get_context

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import bayesmean as bm

ALPHA = 0.05
PERMUTATIONS = 199
EFFECTS = {
    "none": np.zeros_like,
    "shift": lambda t: np.full_like(t, 1.0),
    "bump": lambda t: 1.6 * np.exp(-(((t - 0.6) / 0.1) ** 2)),
}


@dataclass(frozen=True)
class Design:
    """Four groups of smooth curves. An effect is added to the last.

    Attributes:
        kept: the share of the readings that is kept, at random.
        cluster: how many curves share a random level. ``sizes`` then counts the clusters.
        real: a bundled data set, whose curves are resampled in place of simulated ones.
    """

    sizes: tuple[int, ...] = (12, 12, 12, 12)
    spreads: tuple[float, ...] = (1, 1, 1, 1)
    times: int = 101
    noise: float = 0.1
    kept: float = 1.0
    factorial: bool = False
    cluster: int = 1
    real: str | None = None
    amplitude: float = 3.0


UNEQUAL = Design((6, 10, 14, 20), (2, 1.5, 1, 0.7))
DESIGNS = {
    "equal": Design(),
    "equal, 6 curves": Design((6, 6, 6, 6)),
    "equal, noisy": Design(noise=0.7),
    "small groups vary most": UNEQUAL,
    "large groups vary most": replace(UNEQUAL, spreads=UNEQUAL.spreads[::-1]),
    "sparse": replace(UNEQUAL, noise=0.3, kept=0.08),
    "factorial": replace(UNEQUAL, times=21, factorial=True),
    "clusters": replace(UNEQUAL, times=21, cluster=3),
    "heights": replace(UNEQUAL, real="growth"),
    "forces": replace(UNEQUAL, real="grf"),
    "equal, noisy, flat": Design(noise=0.7, amplitude=0),
}
REAL = {"growth": (["child"], "age", "height"), "grf": (["subject", "trial"], "percent", "force")}


@cache
def real_curves(name: str) -> pd.DataFrame:
    curve, t, y = REAL[name]
    return getattr(bm.datasets, name)().pivot(index=curve, columns=t, values=y)


def draw(design: Design, effect: str, rng: Generator) -> tuple[NDArray, NDArray, NDArray]:
    """The times, a matrix of curves, and their groups."""
    t = np.linspace(0, 1, design.times)
    group = np.repeat(np.arange(4), np.multiply(design.sizes, design.cluster))
    waves = np.cos(np.pi * np.outer(np.arange(12), t)) * np.exp(
        -((np.arange(12)[:, None] / 6) ** 2)
    )
    errors = rng.normal(size=(len(group), 12)) @ waves / np.sqrt((waves**2).sum(axis=0).mean())
    if design.cluster > 1:
        errors += rng.normal(0, 0.7, (sum(design.sizes), 1)).repeat(design.cluster, axis=0)
    errors += rng.normal(0, design.noise, errors.shape)
    mean = design.amplitude * np.sin(2 * np.pi * t)
    if design.real:
        curves = real_curves(design.real)
        t, values = curves.columns.to_numpy(float), curves.to_numpy() / curves.std().mean()
        mean = values.mean(axis=0)
        errors = rng.choice(values, len(group)) - mean
    y = mean + np.outer(group == 3, EFFECTS[effect]((t - t[0]) / np.ptp(t)))
    return t, y + np.take(design.spreads, group)[:, None] * errors, group


def max_f(y: NDArray, group: NDArray, rng: Generator) -> bool:
    """F rises with the share of the squares that lies between groups, so that stands for it."""
    z = (y - y.mean(axis=0)) / y.std(axis=0)
    member = np.eye(4)[group] / np.sqrt(np.bincount(group))
    orders = [np.arange(len(y)), *(rng.permutation(len(y)) for _ in range(PERMUTATIONS))]
    largest = np.array([((member[order].T @ z) ** 2).sum(axis=0).max() for order in orders])
    return bool((largest >= largest[0]).mean() <= ALPHA)


def spm(y: NDArray, group: NDArray) -> dict[str, bool]:
    from spm1d import stats

    with warnings.catch_warnings(action="ignore"):
        pairs = [
            stats.ttest2(y[group == a], y[group == b], True) for a, b in combinations(range(4), 2)
        ]
        return {
            "spm1d": stats.anova1(y, group, equal_var=True).inference(ALPHA).h0reject,
            "spm1d pairs": any(x.inference(ALPHA / len(pairs)).h0reject for x in pairs),
        }


def rejections(name: str, effect: str, seed: int) -> dict[str, bool]:
    """Whether each test rejects in one study."""
    design, rng = DESIGNS[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    t, y, group = draw(design, effect, rng)
    curve, time = np.nonzero(rng.random(y.shape) < design.kept)
    table = pd.DataFrame({"curve": curve, "t": t[time], "y": y[curve, time], "group": group[curve]})
    table = table.assign(a=table.group // 2, b=table.group % 2, unit=curve // design.cluster)
    options = {"group": ["a", "b"] if design.factorial else "group"}
    options |= {"cluster": "unit"} if design.cluster > 1 else {}
    fit = bm.fit(table, t="t", y="y", curve="curve", **options)
    found = {
        "test": fit.test()["p_value"].iloc[-1] < ALPHA,
        "pairs": fit.contrasts().p_value().min() < ALPHA,
        "control": fit.contrasts((0, 0) if design.factorial else 0).p_value().min() < ALPHA,
    }
    if design.kept == 1 and design.cluster == 1 and not design.factorial:
        found |= spm(y, group) if find_spec("spm1d") else {}
        found["max F"] = max_f(y, group, rng)
    return found


def start() -> None:
    bm.show_progress(False)
    threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--effects", nargs="+", choices=EFFECTS, default=list(EFFECTS))
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    asked, rows = parser.parse_args(), []
    with ProcessPoolExecutor(asked.jobs, get_context("spawn"), start) as pool:
        for name in asked.designs:
            for effect in asked.effects:
                found = pool.map(partial(rejections, name, effect), range(asked.studies))
                shares = pd.DataFrame(found).mean().map("{:.1%}".format)
                rows.append({"design": name, "effect": effect, **shares})
    print(pd.DataFrame(rows).fillna("").to_markdown(index=False))
    error = np.sqrt(ALPHA * (1 - ALPHA) / asked.studies)
    print(f"\n{asked.studies:,} studies a row, so a size has a standard error of {error:.1%}.")


if __name__ == "__main__":
    main()
