"""Random studies with clusters, sharp means or real dense signals, for the coverage benchmark."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit
from studies import GRID, Function, Study, pulse, readings, scattered

from bayesmean._types import Floats, Ints

TIMES = GRID[::3]


def spike(t: Floats) -> Floats:
    return np.sin(3 * t) + 3 * np.exp(-(((t - 0.41) / 0.025) ** 2))


def onset(t: Floats) -> Floats:
    return 2.5 * expit((t - 0.5) / 0.012)


def dose(t: Floats) -> Floats:
    return 5 * (np.exp(-3 * t) - np.exp(-40 * t))


def step(t: Floats) -> Floats:
    return 2.0 * (t > 0.5)


def _design(rng: Generator, n: int, m: int | None, times: Floats) -> tuple[Ints, Floats]:
    """m scattered readings on each curve or, for None, one at each of the times."""
    return scattered(rng, n, m) if m else (np.arange(n).repeat(len(times)), np.tile(times, n))


def _effect(rng: Generator, level: Ints, t: Floats, spread: float) -> Floats:
    return readings(rng, level, t, mean=np.zeros_like, spread=spread)["signal"].to_numpy()


def sharp(rng: Generator, mean: Function, n: int, m: int | None = None) -> Study:
    grid = np.linspace(0.01, 0.99, 99 if m else 50)
    return Study(readings(rng, *_design(rng, n, m, grid), mean=mean), grid, mean(grid))


def nested(
    rng: Generator, clusters: int, sizes: Sequence[tuple[int, int]], m: int | None = None
) -> Study:
    """Each level holds from so many to so many of the next, and the last level's hold curves.

    The columns are cluster, and then level_1, level_2 and so on.
    """
    ids = [np.arange(clusters)]
    for low, high in sizes:
        counts = rng.integers(low, high + 1, len(ids[-1]))
        ids = [*(outer.repeat(counts) for outer in ids), np.arange(counts.sum())]
    curve, t = _design(rng, len(ids[-1]), m, TIMES)
    table = readings(rng, curve, t)
    for depth, level in enumerate(ids[:-1]):
        table[f"level_{depth}" if depth else "cluster"] = level[curve]
        table["y"] += _effect(rng, level[curve], t, 0.8)
    return Study(table, TIMES, pulse(TIMES))


def conditions(rng: Generator, clusters: int, within: bool) -> Study:
    """Arms of one mean, for whole clusters or for curves. Their effects differ by cluster."""
    table = nested(rng, clusters, [(4, 12)]).table
    cluster, t = table["cluster"].to_numpy(), table["t"].to_numpy()
    second = (table["curve"].to_numpy() if within else cluster) % 2
    table["y"] += _effect(rng, 2 * cluster + second, t, 0.5)
    return Study(table.assign(arm=np.where(second, "b", "a")), TIMES, np.zeros_like(TIMES))


def crossed(rng: Generator, speakers: int, words: int, m: int | None = None) -> Study:
    """Every speaker says every word once. The truth is the mean over all speakers and words."""
    table = nested(rng, speakers, [(words, words)], m).table
    word = table["curve"].to_numpy() % words
    table["y"] += _effect(rng, word, table["t"].to_numpy(), 0.8)
    return Study(table.assign(word=word), TIMES, pulse(TIMES))


def survey(rng: Generator, clusters: int) -> Study:
    """Two clusters in each stratum, whose high curves are sampled four times as often as low."""
    table = nested(rng, clusters, [(10, 20)]).table
    curve = table["curve"].to_numpy()
    level, chance = rng.normal(size=curve.max() + 1)[curve], rng.random(curve.max() + 1)[curve]
    table = table.assign(y=table["y"] + level, weight=np.where(level > 0, 1.25, 5.0))
    table = table.assign(stratum=table["cluster"] // 2)
    return Study(table[chance * table["weight"] < 1], TIMES, pulse(TIMES))


@cache
def _population(path: Path, curve: tuple[str, ...], t: str, y: str, every: int) -> pd.DataFrame:
    return pd.read_csv(path).pivot(index=list(curve), columns=t, values=y).iloc[:, ::every]


def signals(
    rng: Generator,
    path: Path,
    columns: tuple[tuple[str, ...], str, str],
    every: int,
    n: int,
    trials: tuple[int, int] | None = None,
) -> Study:
    """n real curves drawn with replacement; or n subjects, each with so many of their trials.

    `columns` names the curve (the subject first), the time and the value. One time in `every` is
    kept. The truth is the average of all the curves, of which each subject has as many.
    """
    population = _population(path, *columns, every)
    times, values = population.columns.to_numpy(np.float64), population.to_numpy(np.float64)
    cluster, rows = np.arange(n), rng.integers(len(values), size=n)
    if trials:
        each = len(values) // population.index.get_level_values(0).nunique()
        cluster = cluster.repeat(rng.integers(trials[0], trials[1] + 1, n))
        rows = rows[cluster] // each * each + rng.integers(each, size=len(cluster))
    curve, t = _design(rng, len(rows), None, times)
    table = {"curve": curve, "t": t, "y": values[rows].ravel(), "cluster": cluster[curve]}
    return Study(pd.DataFrame(table), times, values.mean(axis=0))


def paired_signals(
    rng: Generator, path: Path, columns: tuple[tuple[str, ...], str, str], n: int
) -> Study:
    """n real subjects with all their curves, in the two arms of the curve's second column."""
    population = _population(path, *columns, 1)
    subjects, times = population.index.levels[0], population.columns.to_numpy(np.float64)
    drawn = pd.concat([population.loc[x] for x in rng.choice(subjects, n)], keys=range(n))
    curve, t = _design(rng, len(drawn), None, times)
    cluster, arm = (codes[curve] for codes in drawn.index.codes[:2])
    table = {"curve": curve, "t": t, "y": drawn.to_numpy().ravel(), "cluster": cluster}
    first, second = population.groupby(level=1).mean().to_numpy()
    return Study(pd.DataFrame(table).assign(arm=np.where(arm, "b", "a")), times, first - second)


def with_gaps(rng: Generator, path: Path, draw: Callable[[Generator, Path], Study]) -> Study:
    """Each curve loses three stretches of 6% of the times, and up to 15% at its end."""
    study = draw(rng, path)
    curve, u = study.table["curve"], study.table["t"].rank(pct=True).to_numpy()[:, None]
    places = rng.random((curve.max() + 1, 4))[curve]
    lost = (np.abs(u - places[:, :3]) < 0.03).any(axis=1) | (u[:, 0] > 1 - 0.15 * places[:, 3] ** 4)
    return Study(study.table[~lost], study.grid, study.truth)
