"""Print the seconds that each public call takes, on a small and a large study in two groups.

Each time is of a second call, so that nothing is compiled; the imports are in a new process.
"""

import io
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import polars as pl
from matplotlib.figure import Figure

import bayesmean as bm

SIZES = [(60, 8), (20_000, 8)]


def calls(n: int, m: int, folder: Path) -> dict[str, Callable[[], object]]:
    table = bm.simulate(n, m, seed=7).assign(arm=lambda d: d["curve"] % 2)
    wide = bm.simulate(n, m, "common", seed=7).pivot(index="curve", columns="t", values="y")
    shuffled, polars = table.sample(frac=1, random_state=0), pl.DataFrame(table.to_dict("list"))
    array, path = wide.stack().to_xarray(), folder / "fit.nc"

    def fitted(data: object, **options: object) -> bm.Fit:
        return bm.fit(data, t="t", y="y", curve="curve", group="arm", **options)

    def plot() -> None:
        figure = Figure()
        fit.plot(figure.subplots())
        figure.savefig(io.BytesIO())

    fit = fitted(table)
    return {
        "fit, pandas": lambda: fitted(table),
        "fit, shuffled rows": lambda: fitted(shuffled),
        "fit, polars": lambda: fitted(polars),
        "fit, wide frame (one group)": lambda: bm.fit(wide),
        "fit, DataArray (one group)": lambda: bm.fit(array, t="t"),
        'fit, lam="cv"': lambda: fitted(table, lam="cv"),
        'fit, lam="gcv"': lambda: fitted(table, lam="gcv"),
        "band": fit.band,
        "band, simultaneous": lambda: fit.band(simultaneous=True),
        "draws": fit.draws,
        "contrast, stretches": fit.contrast(0, 1).stretches,
        "area": fit.area,
        "predict, every curve": fit.predict,
        "predict, a new curve": lambda: fit.predict(new=table.head(3)),
        "components": fit.components,
        "residuals": fit.residuals,
        "plan, 12 studies": lambda: fit.plan([50, 100, 200], [2, 5, 10, 20]),
        "plot, rendered": plot,
        "summary": lambda: repr(fit),
        "save": lambda: fit.save(path),
        "load": lambda: bm.load(path),
        "import": lambda: subprocess.run([sys.executable, "-c", "import bayesmean"], check=True),
    }


def seconds(call: Callable[[], object]) -> float:
    call()
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main() -> None:
    bm.show_progress(False)
    with TemporaryDirectory() as folder:
        columns = {
            f"{n:,} x {m}": {
                name: seconds(call) for name, call in calls(n, m, Path(folder)).items()
            }
            for n, m in SIZES
        }
    print(pd.DataFrame(columns).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
