"""Write version-1.nc, and beside it the answers that it must go on giving.

Files of a released version are never made again: they prove that users' files still load.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesmean as bm

HERE = Path(__file__).parent


def answers(fit):
    times = pd.date_range("2024-03-25", periods=5, freq="4D", tz="Europe/Paris")
    return fit.at(age=1.0).band(times).to_dataframe()


if __name__ == "__main__":
    rng, curve = np.random.default_rng(1), np.repeat(np.arange(12), 5)
    day, age = rng.integers(0, 10, 60), rng.normal(size=12)[curve]
    table = {
        "when": pd.Timestamp("2024-03-27", tz="Europe/Paris") + pd.to_timedelta(day, unit="D"),
        "level": np.sin(day / 2) + age + rng.normal(0, 0.5, 12)[curve] + rng.normal(0, 0.2, 60),
        "id": [f"{k:03}" for k in curve],
        "arm": np.where(curve % 2, "drug", "placebo"),
        "age": age,
    }
    fit = bm.fit(table, t="when", y="level", curve="id", group="arm", covariates=["age"])
    fit.save(HERE / "version-1.nc")
    answers(fit).to_csv(HERE / "version-1.csv", float_format="%.10g")
