"""Random surfaces on the unit square, for both benchmarks."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesmean._types import Floats


def lattice(*sides: int, margin: float = 0.0) -> Floats:
    """A regular grid with so many points along each axis: shape (points, 2)."""
    axes = [np.linspace(margin, 1 - margin, side) for side in sides]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)


def true_surface(points: Floats) -> Floats:
    """A hill on a tilted wave, at points of shape (..., 2)."""
    t, z = points[..., 0], points[..., 1]
    return np.asarray(2 * np.exp(-12 * ((t - 0.35) ** 2 + (z - 0.6) ** 2)) + z * np.sin(5 * t))


def franke(points: Floats) -> Floats:
    """Three times Franke's test function: two hills and a small dip."""
    x, y = 9 * points[..., 0], 9 * points[..., 1]
    hills = 3 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4) + 2 * np.exp(
        -((x - 7) ** 2 + (y - 3) ** 2) / 4
    )
    slope, dip = np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10), np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    return np.asarray(0.75 * (hills + 3 * slope) - 0.6 * dip)


def rough(points: Floats) -> Floats:
    """Cosines whose fixed, random sizes fall as the prior of order 2 expects."""
    k = np.arange(25)
    sizes = 2 * np.random.default_rng(5).normal(size=(25, 25)) / (1 + k[:, None] ** 2 + k**2)
    waves = np.cos(np.pi * k * points[..., None])
    return np.asarray((waves[..., 0, :] @ sizes * waves[..., 1, :]).sum(axis=-1))


def cone(points: Floats) -> Floats:
    """Smooth but for its tip, which no smoother follows."""
    return np.asarray(3 - 5 * np.linalg.norm(points - 0.5, axis=-1))


def simulate_surfaces(
    n: int,
    m: int,
    gridded: bool,
    rng: np.random.Generator,
    mean: Callable[[Floats], Floats] = true_surface,
) -> pd.DataFrame:
    """Columns curve, t, z and y for n surfaces, each read at m points (a square, if gridded)."""
    side = round(m**0.5)
    points = np.tile(lattice(side, side), (n, 1, 1)) if gridded else rng.random((n, m, 2))
    t, z = points[..., 0], points[..., 1]
    y = mean(points) + rng.normal(0, 0.4, (n, m))
    for j, k in np.ndindex(4, 4):
        score = rng.normal(0, 0.8 / (1 + j + k), (n, 1))
        y += score * np.cos(j * (np.pi * t + 1)) * np.cos(k * (np.pi * z + 1))
    curve = np.repeat(np.arange(n), m)
    return pd.DataFrame({"curve": curve, "t": t.ravel(), "z": z.ravel(), "y": y.ravel()})


def spike(points: Floats) -> Floats:
    """One narrow hill on a plain."""
    return np.asarray(4 * np.exp(-((points - [0.4, 0.6]) ** 2).sum(axis=-1) / (2 * 0.06**2)))
