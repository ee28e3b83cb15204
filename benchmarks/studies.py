"""Random studies whose truth is known, for the coverage benchmark.

Each function takes a generator first and returns a `Study`. Simulated curves lie on [0, 1].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.integrate import quad
from surfaces import lattice, simulate_surfaces, true_surface

from bayesmean._types import Floats, Ints
from bayesmean.study.rates import DesignKind
from bayesmean.study.simulation import simulate, true_mean

Function = Callable[[Floats], Floats]
Sampler = Callable[[Generator, tuple[int, ...]], Floats]
GRID = np.linspace(0.05, 0.95, 46)
PEAK_TIME, PEAK_HEIGHT, DOSE_EFFECT = 0.4, 3.0, 0.7


@dataclass(frozen=True)
class Study:
    """A table with the columns curve, t and y, where it is scored, and the right answer there."""

    table: pd.DataFrame
    grid: Floats
    truth: Floats
    new: pd.DataFrame | None = None


def pulse(t: Floats) -> Floats:
    """A mean that rises to `PEAK_HEIGHT` at `PEAK_TIME` and falls more slowly."""
    return PEAK_HEIGHT * (t / PEAK_TIME) ** 3 * np.exp(3 - 3 * t / PEAK_TIME)


def normal(rng: Generator, shape: tuple[int, ...]) -> Floats:
    return rng.standard_normal(shape)


def skewed(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """Exponential, with mean 0 and variance 1."""
    return rng.standard_exponential(shape) - 1


def lognormal(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """With mean 0, variance 1 and skewness 6."""
    return (rng.lognormal(size=shape) - np.e**0.5) / (np.e**2 - np.e) ** 0.5


def heavy(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """Student's t with 3 degrees of freedom, with variance 1."""
    return rng.standard_t(3, shape) / 3**0.5


def outlying(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """Normal, with one row in twenty six times as large."""
    return normal(rng, shape) * np.where(rng.random((shape[0], 1)) < 0.05, 6, 1)


def readings(
    rng: Generator,
    curve: Ints,
    t: Floats,
    *,
    mean: Function = pulse,
    scores: Sampler = normal,
    errors: Sampler = normal,
    spread: float = 1.0,
    periodic: bool = False,
) -> pd.DataFrame:
    """Curves of eight waves of falling size: `signal` without noise, and `y` with it."""
    k = np.arange(8)
    frequency = 2 * ((k + 1) // 2) if periodic else k
    waves = np.cos(np.pi * frequency * t[:, None] + k) * 0.7 / (1 + k)
    amplitudes = spread * scores(rng, (int(curve.max()) + 1, k.size))
    signal = mean(t) + np.einsum("ik,ik->i", amplitudes[curve], waves)
    y = signal + 0.3 * errors(rng, t.shape)
    return pd.DataFrame({"curve": curve, "t": t, "y": y, "signal": signal})


def scattered(rng: Generator, n: int, m: int | Ints) -> tuple[Ints, Floats]:
    curve = np.repeat(np.arange(n), m)
    return curve, rng.random(curve.size)


def paper(rng: Generator, n: int, m: int, design: DesignKind) -> Study:
    table = simulate(n, m, design, seed=rng)
    grid = np.linspace(table["t"].min(), table["t"].max(), 46) if design == "common" else GRID
    return Study(table, grid, true_mean(grid))


def resampled(
    rng: Generator,
    load: Callable[[], pd.DataFrame],
    columns: tuple[str, str, str],
    n: int,
    m: int | None = None,
) -> Study:
    """n draws from a data set's complete curves, each keeping m random readings or all.

    `columns` names the curve, the time and the value. The truth is the complete curves' average.
    """
    curve, t, y = columns
    population = load().pivot(index=curve, columns=t, values=y).dropna()
    times, values = population.columns.to_numpy(np.float64), population.to_numpy(np.float64)
    kept = np.argsort(rng.random((n, times.size)), axis=1)[:, :m]
    values_read = values[rng.integers(len(values), size=(n, 1)), kept]
    ids = np.repeat(np.arange(n), kept.shape[1])
    table = pd.DataFrame({"curve": ids, "t": times[kept].ravel(), "y": values_read.ravel()})
    return Study(table, times, values.mean(axis=0))


def cohort(
    rng: Generator, n: int, m: int | Ints, scores: Sampler = normal, errors: Sampler = normal
) -> Study:
    table = readings(rng, *scattered(rng, n, m), scores=scores, errors=errors)
    return Study(table, GRID, pulse(GRID))


def unequal_counts(rng: Generator, n: int) -> Study:
    """A tenth of the curves have 100 readings, and the others 1 to 4."""
    return cohort(rng, n, np.where(np.arange(n) < n / 10, 100, rng.integers(1, 5, n)))


def dropout(rng: Generator, n: int, m: int) -> Study:
    """Regular visits; the lower a reading lies below the mean, the likelier it is the last."""
    visits = np.linspace(0, 1, m)
    table = readings(rng, np.repeat(np.arange(n), m), np.tile(visits, n))
    deviation = table["y"].to_numpy().reshape(n, m) - pulse(visits)
    leaves = rng.logistic(size=(n, m)) > 2.8 + 2 * deviation
    present = np.cumsum(leaves, axis=1) == leaves
    return Study(table[present.ravel()], visits, pulse(visits))


def unequal_noise(rng: Generator, n: int) -> Study:
    """Independent rows whose noise grows eightfold from the start to the end."""
    t = rng.random(n)
    table = pd.DataFrame({"curve": np.arange(n), "t": t, "y": rng.normal(pulse(t), 0.1 + 0.7 * t)})
    return Study(table, GRID, pulse(GRID))


def periodic(rng: Generator, n: int, m: int) -> Study:
    def cycle(t: Floats) -> Floats:
        return np.exp(np.sin(2 * np.pi * t))

    table = readings(rng, *scattered(rng, n, m), mean=cycle, periodic=True)
    grid = np.linspace(0, 1, 48, endpoint=False)
    return Study(table, grid, cycle(grid))


def two_groups(
    rng: Generator,
    sizes: tuple[int, int],
    m: int,
    spreads: tuple[float, float] = (1, 1),
    bump: float = 0.0,
) -> Study:
    """Groups a and b with the same mean, but for a bump of this height in a's."""

    def difference(t: Floats) -> Floats:
        return bump * np.exp(-(((t - 0.6) / 0.12) ** 2))

    a, b = (
        readings(rng, *scattered(rng, n, m), spread=spread)
        for n, spread in zip(sizes, spreads, strict=True)
    )
    table = pd.concat(
        [
            a.assign(arm="a", y=a["y"] + difference(a["t"].to_numpy())),
            b.assign(arm="b", curve=b["curve"] + sizes[0]),
        ]
    )
    return Study(table.reset_index(drop=True), GRID, difference(GRID))


def crossover(rng: Generator, n: int, m: int) -> Study:
    """Each subject gives m readings under a and m under b, with the same mean.

    A subject's two trajectories share most of their departure from the mean, but not all.
    """
    curve, t = scattered(rng, n, 2 * m)
    second = np.arange(t.size) % 2
    table = readings(rng, curve, t).assign(arm=np.where(second, "b", "a"))
    table["y"] += readings(rng, 2 * curve + second, t, mean=np.zeros_like, spread=0.4)["signal"]
    return Study(table, GRID, np.zeros_like(GRID))


def slope(rng: Generator, n: int, m: int) -> Study:
    return replace(cohort(rng, n, m), truth=pulse(GRID) * (3 / GRID - 3 / PEAK_TIME))


def peak(rng: Generator, n: int, m: int, truth: float) -> Study:
    return replace(cohort(rng, n, m), truth=np.array([truth]))


def area(rng: Generator, n: int, m: int) -> Study:
    truth = quad(lambda t: float(pulse(np.array(t))), GRID[0], GRID[-1])[0]
    return replace(cohort(rng, n, m), truth=np.array([truth]))


def dosed(rng: Generator, n: int, m: int, within: bool) -> Study:
    """A covariate, `dose`, that is constant along each curve or varies within it."""
    table = cohort(rng, n, m).table
    dose = rng.normal(size=n * m) if within else np.repeat(rng.normal(size=n), m)
    table = table.assign(dose=dose, y=table["y"] + DOSE_EFFECT * dose)
    return Study(table, GRID, np.array([DOSE_EFFECT]))


def newcomers(rng: Generator, n: int, m: int, seen: int, target: str) -> Study:
    """20 new curves with `seen` readings each. The truth has shape (20, grid)."""
    grid = GRID[::5]
    t = np.hstack([rng.uniform(GRID[0], GRID[-1], (20, seen)), np.tile(grid, (20, 1))])
    new = readings(rng, np.repeat(np.arange(20), t.shape[1]), t.ravel())
    new["curve"] += n
    known = np.tile(np.arange(t.shape[1]) < seen, 20)
    truth = new["signal" if target == "curve" else "y"].to_numpy()[~known].reshape(20, -1)
    return Study(cohort(rng, n, m).table, grid, truth, new[known].drop(columns="signal"))


def surface(
    rng: Generator, n: int, m: int, gridded: bool = False, mean: Function = true_surface
) -> Study:
    grid = lattice(9, 9, margin=0.07)
    return Study(simulate_surfaces(n, m, gridded, rng, mean), grid, mean(grid))
