"""Time the default fit of long signals, with its band at every reading, and the first prediction.

A time is the better of two calls. The folder holds these long tables:
erp.csv.gz          subject, visibility, emotion, direction, ms, uv: from the R package permuco
ecg.csv.gz          group, subject, ms, y: from the R package roahd
nhanes.csv          id, age, gender, index, raw_activity: from the R package registr
eyetracking.csv.gz  infant, item, target, ms, look_animate: from the R package eyetrackingR
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayesmean as bm
from bayesmean._types import Floats


def spectra(rng: np.random.Generator, n: int = 16, m: int = 2174) -> Floats:
    """Sixty narrow peaks, whose heights differ between the curves, on a falling baseline."""
    t = np.arange(m)[:, None]
    peaks = np.exp(-(((t - rng.uniform(20, m - 20, 60)) / rng.uniform(2, 6, 60)) ** 2) / 2)
    heights = rng.lognormal(0, 1, 60) * rng.lognormal(0, 0.4, (n, 60))
    baselines = rng.lognormal(0, 0.2, (n, 1)) * np.exp(-t.T / 600)
    return heights @ peaks.T + baselines + rng.normal(0, 0.03, (n, m))


def drifting(rng: np.random.Generator, m: int, frequency: float) -> Floats:
    drift = lfilter([0.05], [1, -0.995], rng.normal(size=(100, m)))
    return 0.3 * np.sin(frequency * np.arange(m)) + drift + rng.normal(0, 0.3, drift.shape)


def cases(folder: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    rng = np.random.default_rng(0)
    erp, ecg, activity, looks = (
        pd.read_csv(folder / name)
        for name in ("erp.csv.gz", "ecg.csv.gz", "nhanes.csv", "eyetracking.csv.gz")
    )
    own = {"t": "ms", "y": "uv", "curve": ["subject", "visibility", "emotion", "direction"]}
    yield "ERP", erp, own
    yield "ERP, 1% missing", erp[rng.random(len(erp)) > 0.01], own
    own = own | {"curve": own["curve"][1:], "cluster": "subject"}
    yield "ERP by subject", erp, own
    yield "ERP by subject, paired", erp, own | {"group": "visibility"}
    yield "ECG", ecg, {"t": "ms", "y": "y", "curve": ["group", "subject"]}
    own = {"t": "index", "y": "raw_activity", "curve": "id", "period": 1440}
    yield "Activity, a cycle", activity, own
    yield "Activity, covariates", activity, own | {"covariates": [bm.smooth("age"), "gender"]}
    own = {"t": "ms", "y": "look_animate", "curve": ["infant", "item"]}
    yield "Eye tracking", looks, own
    yield (
        "Eye tracking, paired",
        looks,
        own | {"curve": "item", "cluster": "infant", "group": "target"},
    )
    yield "Spectra", spectra(rng), {"t": np.arange(2174)}
    for name, m, frequency in (
        ("2,000", 2000, 0.01),
        ("20,000", 20000, 0.001),
        ("rough", 20000, 0.3),
    ):
        yield f"Simulated, {name}", drifting(rng, m, frequency), {"t": np.arange(m)}


def timed(data: Any, arguments: dict[str, Any]) -> list[float]:
    t = data[arguments["t"]].unique() if isinstance(data, pd.DataFrame) else arguments["t"]
    start = time.perf_counter()
    fit = bm.fit(data, **arguments)
    fit.band(t)
    middle = time.perf_counter()
    curves = fit.predict().sizes["curve"]
    return [curves, len(t), fit.edf, middle - start, time.perf_counter() - middle]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="that folder")
    bm.show_progress(False)
    rows = {
        name: np.min([timed(data, arguments) for _ in range(2)], axis=0)
        for name, data, arguments in cases(parser.parse_args().data)
    }
    table = pd.DataFrame(rows, ["curves", "times", "edf", "fit and band", "predict"]).T
    print(table.to_markdown(floatfmt=("", ".0f", ".0f", ".0f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
