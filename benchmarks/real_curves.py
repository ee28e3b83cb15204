"""Real curves for the benchmarks, as tables with the columns curve, t and y."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd

import bayesmean as bm


def tidy(table: pd.DataFrame, curve: str, t: str, y: str) -> pd.DataFrame:
    return table[[curve, t, y]].dropna().set_axis(["curve", "t", "y"], axis=1)


DATA: dict[str, Callable[[], pd.DataFrame]] = {
    "growth": lambda: tidy(bm.datasets.growth(), "child", "age", "height"),
    "cd4": lambda: tidy(bm.datasets.cd4(), "subject", "month", "cd4"),
    "chickweight": lambda: tidy(bm.datasets.chickweight(), "Chick", "Time", "weight"),
    "gait": lambda: tidy(bm.datasets.gait(), "boy", "time", "Hip Angle"),
    "sleepstudy": lambda: tidy(bm.datasets.sleepstudy(), "Subject", "Days", "Reaction"),
    "paper": lambda: bm.simulate(100, 5, seed=0),
}


def named_tables(names: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables for names in DATA, or of the form path.csv:curve:t:y; by default all in DATA."""
    for name in names or DATA:
        if name in DATA:
            yield name, DATA[name]()
        else:
            path, *columns = name.rsplit(":", 3)
            yield Path(path).stem, tidy(pd.read_csv(path), *columns)
