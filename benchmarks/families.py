"""Time fits of counts and yes/no readings against their peers, and write families.md.

The timing is that of `speed.py`. The peers fit a latent model, whose curve is the typical
subject's, so their RMSE from the mean of the curves shows that gap as well as their error.
`--eyetracking` takes eyetrackingR's word recognition data as a CSV file with the columns infant,
item, ms and look_animate.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from speed import markdown, race
from workloads import Workload

from bayesmean._types import Floats

OURS, PEERS = "bayesmean-family", ("gpboost-family", "glmer", "bam-family")
GRID = np.linspace(0.02, 0.98, 200)
#: Each family's inverse link, and the sds of a curve's level and of its wave.
MODELS = {"binomial": (expit, 1.5, 0.7), "poisson": (np.exp, 0.7, 0.35)}


@dataclass(frozen=True)
class Simulated(Workload):
    """The column of readings is named after their family."""

    family: str = "binomial"

    @property
    def name(self) -> str:
        return f"{self.n}x{self.m}-{self.family}"

    def write(self, folder: Path) -> Floats:
        _write(folder, self._table(self.n), self._table(60))
        inverse, level, wave = MODELS[self.family]
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        sd = np.hypot(level, wave * np.cos(np.pi * GRID))
        return np.asarray(
            inverse(_typical(GRID)[:, None] + np.outer(sd, nodes)) @ weights / weights.sum()
        )

    def _table(self, n: int) -> pd.DataFrame:
        rng, (inverse, level, wave) = np.random.default_rng(0), MODELS[self.family]
        t, own = rng.random((n, self.m)), rng.normal(size=(2, n, 1))
        mu = inverse(_typical(t) + level * own[0] + wave * own[1] * np.cos(np.pi * t))
        y = rng.binomial(1, mu) if self.family == "binomial" else rng.poisson(mu)
        return pd.DataFrame(
            {"curve": np.arange(n).repeat(self.m), "t": t.ravel(), self.family: y.ravel()}
        )


@dataclass(frozen=True)
class Eyetracking(Workload):
    """Infants crossed with items. The share of looks at each time stands in for the truth."""

    path: Path = Path()

    @property
    def name(self) -> str:
        return "eyetracking"

    def write(self, folder: Path) -> Floats:
        data = pd.read_csv(self.path).dropna()
        table = pd.DataFrame(
            {
                "curve": data.groupby(["infant", "item"]).ngroup(),
                "cluster": data.groupby("infant").ngroup(),
                "crossed": data.groupby("item").ngroup(),
                "t": (data["ms"] - data["ms"].min()) / np.ptp(data["ms"]),
                "binomial": data["look_animate"],
            }
        )
        _write(folder, table, table[table["cluster"] < 8].iloc[::20])
        shares = table.groupby("t")["binomial"].mean()
        return np.asarray(np.interp(GRID, shares.index, shares))


def _typical(t: Floats) -> Floats:
    return 1.2 * np.sin(5 * t) - 0.5


def _write(folder: Path, data: pd.DataFrame, warm_up: pd.DataFrame) -> None:
    GRID.tofile(folder / "grid")
    for part, table in (("data", data), ("warm-up", warm_up)):
        (folder / part).mkdir()
        for name in table.columns:
            table[name].to_numpy(np.float64).tofile(folder / part / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", nargs="*", type=int, default=[100, 1_000, 20_000])
    parser.add_argument("--eyetracking", type=Path, help="a CSV file")
    parser.add_argument("--contestants", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    parser.add_argument("--limit", type=float, default=180, help="seconds allowed for one run")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="a folder")
    options = parser.parse_args()
    workloads: list[Workload] = [
        Simulated(n, 5, peers=PEERS, family=family) for n in options.curves for family in MODELS
    ]
    if options.eyetracking:
        workloads.append(Eyetracking(0, 0, peers=PEERS, path=options.eyetracking))
    table = pd.concat(race(w, options.contestants, options.limit, OURS) for w in workloads)
    report = markdown("families", table, OURS)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "families.md").write_text(report)
    print(report)


if __name__ == "__main__":
    main()
