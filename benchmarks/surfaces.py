"""Random surfaces on the unit square, for both benchmarks."""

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


def simulate_surfaces(n: int, m: int, gridded: bool, rng: np.random.Generator) -> pd.DataFrame:
    """Columns curve, t, z and y for n surfaces, each read at m points (a square, if gridded)."""
    side = round(m**0.5)
    points = np.tile(lattice(side, side), (n, 1, 1)) if gridded else rng.random((n, m, 2))
    t, z = points[..., 0], points[..., 1]
    y = true_surface(points) + rng.normal(0, 0.4, (n, m))
    for j, k in np.ndindex(4, 4):
        score = rng.normal(0, 0.8 / (1 + j + k), (n, 1))
        y += score * np.cos(j * (np.pi * t + 1)) * np.cos(k * (np.pi * z + 1))
    curve = np.repeat(np.arange(n), m)
    return pd.DataFrame({"curve": curve, "t": t.ravel(), "z": z.ravel(), "y": y.ravel()})
