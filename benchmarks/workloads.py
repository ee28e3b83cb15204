"""The data on which the contestants are timed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import multilevel
import numpy as np
import pandas as pd
from studies import Function
from surfaces import lattice, simulate_surfaces, true_surface

from bayesmean._types import Floats
from bayesmean.study.simulation import simulate, true_mean

CURVE_PEERS = ("gpboost", "lme4", "mgcv-fs")
PLAIN_PEERS = ("scatter-smooth", "mgcv-bam", "smooth.spline")


@dataclass(frozen=True)
class Workload:
    """n curves or surfaces of m readings each; `matrix` and `images` come as one array.

    `sharp` is a mean to take the place of the paper's.
    """

    n: int
    m: int
    kind: Literal["independent", "common", "matrix", "plain", "scattered", "images"] = "independent"
    peers: tuple[str, ...] = ()
    sharp: Function | None = None

    @property
    def name(self) -> str:
        return f"{self.n}x{self.m}-{self.sharp.__name__ if self.sharp else self.kind}"

    def write(self, folder: Path) -> Floats:
        """Write the files that a contestant reads, and return the truth on their grid."""
        self._write_readings(folder / "data", self.n, self.m)
        self._write_readings(folder / "warm-up", 300 if self.m == 1 else 30, min(self.m, 25))
        surface = self.kind in ("scattered", "images")
        grid = lattice(20, 10, margin=0.02) if surface else np.linspace(0.02, 0.98, 200)
        grid.tofile(folder / "grid")
        return true_surface(grid) if surface else (self.sharp or true_mean)(grid)

    def _write_readings(self, folder: Path, n: int, m: int) -> None:
        rng = np.random.default_rng(0)
        if self.kind in ("scattered", "images"):
            table = simulate_surfaces(n, m, self.kind == "images", rng)
        elif self.sharp:
            table = multilevel.sharp(rng, self.sharp, n, m).table
        else:
            common = self.kind in ("common", "matrix")
            table = simulate(n, m, "common" if common else "independent", seed=rng)
        as_array = self.kind in ("matrix", "images")
        if as_array or self.kind == "plain":
            del table["curve"]
        folder.mkdir()
        for name in table.columns:
            values = table[name].to_numpy(np.float64)
            (pd.unique(values[:m]) if as_array and name != "y" else values).tofile(folder / name)


SUITES = {
    "everyday": [
        Workload(n, m, peers=CURVE_PEERS)
        for n, m in ((100, 5), (300, 8), (200, 20), (200, 50), (120, 70))
    ],
    "curves": [
        Workload(1_000, 5, peers=CURVE_PEERS),
        Workload(20_000, 5, peers=("gpboost", "lme4")),
        Workload(1_000, 100, "common", peers=("gpboost", "lme4")),
    ],
    "plain": [Workload(n, 1, "plain", PLAIN_PEERS) for n in (10_000, 1_000_000)],
    "sharp": [
        Workload(100, 6, peers=("mgcv-ad",), sharp=shape)
        for shape in (multilevel.spike, multilevel.onset, multilevel.dose)
    ],
    "long": [Workload(100, m, "matrix") for m in (200, 2_000, 20_000)],
    "large": [Workload(1_000_000, 5), Workload(100_000, 1_440, "matrix"), Workload(50, 100_000)],
    "scaling-n": [Workload(10**k, 5, peers=("gpboost", "lme4")) for k in range(2, 7)],
    "scaling-m": [Workload(50, 10**k, peers=("gpboost", "lme4")) for k in range(1, 6)],
    "surfaces": [Workload(200, 64 * 64, "images"), Workload(2_000, 20, "scattered")],
}
