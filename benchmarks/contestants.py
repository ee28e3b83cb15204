"""Who is timed, and the process that times one of those written in Python.

`python contestants.py NAME FOLDER` reads raw doubles from FOLDER: `grid`, and one file per column
in `warm-up/` and `data/`. It creates `ready` once it is warm, and writes the best time in seconds,
followed by the estimate on the grid, to `result`. Each contestant imports its own library only,
so that no other counts towards its memory.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Columns = dict[str, NDArray[Any]]
Grid = NDArray[np.float64]
R_SCRIPT = str(Path(__file__).with_name("peers.R"))


def ours(data: Columns, grid: Grid) -> ArrayLike:
    """The default fit and band, from a table, a matrix or a stack of images."""
    import pandas as pd
    import xarray as xr

    import bayesmean as bm

    t, y = data["t"], data["y"]
    if t.size == y.size:
        axes = ["t", "z"] if "z" in data else "t"
        curve = "curve" if "curve" in data else None
        fit = bm.fit(pd.DataFrame(data, copy=False), t=axes, y="y", curve=curve)
    elif "z" in data:
        images = y.reshape(-1, t.size, data["z"].size)
        stack = xr.DataArray(images, dims=("curve", "t", "z"), coords={"t": t, "z": data["z"]})
        fit = bm.fit(stack, t=["t", "z"])
    else:
        fit = bm.fit(y.reshape(-1, t.size), t=t)
    return np.asarray(fit.band(grid.reshape(-1, 2) if "z" in data else grid)["estimate"])


def gpboost(data: Columns, grid: Grid) -> ArrayLike:
    """13 cubic B-splines and a Matern-3/2 curve effect, with the coefficients' standard errors."""
    from gpboost import GPModel

    model = GPModel(
        gp_coords=data["t"], cov_function="matern", cov_fct_shape=1.5, cluster_ids=data["curve"]
    )
    model.fit(y=data["y"], X=_splines(data["t"]))
    return np.asarray(_splines(grid) @ model.get_coef(std_err=True).to_numpy()[0])


def _splines(t: Grid) -> Grid:
    """The same span as all 13, with the explicit intercept that GPBoost asks for."""
    from scipy.interpolate import BSpline

    splines = BSpline(np.pad(np.linspace(0, 1, 11), 3, mode="edge"), np.eye(13)[:, 1:], 3)
    return np.column_stack([np.ones(t.size), splines(t)])


def ours_family(data: Columns, grid: Grid) -> ArrayLike:
    """The default fit and band, for the family after which the readings are named."""
    import bayesmean as bm

    family: Any = "binomial" if "binomial" in data else "poisson"
    shared: dict[str, Any] = {name: name for name in ("cluster", "crossed") if name in data}
    fit = bm.fit(data, t="t", y=family, curve="curve", family=family, **shared)
    return np.asarray(fit.band(grid)["estimate"])


def gpboost_family(data: Columns, grid: Grid) -> ArrayLike:
    """As `gpboost`, by Laplace's method; where factors cross, with a random level for each."""
    from gpboost import GPModel

    family = "binomial" if "binomial" in data else "poisson"
    effects = {"gp_coords": data["t"], "cov_fct_shape": 1.5, "cluster_ids": data["curve"]}
    if "crossed" in data:
        effects = {"group_data": np.c_[data["cluster"], data["crossed"], data["curve"]]}
    model = GPModel(likelihood="bernoulli_logit" if family == "binomial" else family, **effects)
    model.fit(y=data[family], X=_splines(data["t"]))
    mean = np.exp(_splines(grid) @ model.get_coef(std_err=True).to_numpy()[0])
    return np.asarray(mean / (1 + mean) if family == "binomial" else mean)


def scatter_smooth(data: Columns, grid: Grid) -> ArrayLike:
    """100 knots and GCV. It offers no standard errors, so it is timed without them."""
    from scatter_smooth import SplineSmoother

    smoother = SplineSmoother(data["t"], n_knots=100)
    smoother.solve_gcv(data["y"])
    return np.asarray(smoother.predict(grid))


IN_PYTHON: dict[str, tuple[str, Callable[[Columns, Grid], ArrayLike]]] = {
    "bayesmean": ("bayesmean", ours),
    "gpboost": ("gpboost", gpboost),
    "bayesmean-family": ("bayesmean", ours_family),
    "gpboost-family": ("gpboost", gpboost_family),
    "scatter-smooth": ("scatter_smooth", scatter_smooth),
}
IN_R = {"lme4": "lme4", "mgcv-fs": "mgcv", "mgcv-bam": "mgcv", "smooth.spline": "stats"}
IN_R |= {"mgcv-ad": "mgcv", "glmer": "lme4", "bam-family": "mgcv"}


@cache
def installed(name: str) -> bool:
    """Whether the contestant's package is there."""
    if name in IN_PYTHON:
        return find_spec(IN_PYTHON[name][0]) is not None
    load = ["Rscript", "-e", f"library({IN_R[name]})"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(load, capture_output=True).returncode
    )


def command(name: str, folder: Path) -> list[str]:
    """The command that times a contestant on the data in `folder`."""
    program = [sys.executable, __file__] if name in IN_PYTHON else ["Rscript", R_SCRIPT, "time"]
    return [*program, name, str(folder)]


def _read(folder: Path) -> Columns:
    data: Columns = {path.name: np.fromfile(path) for path in folder.iterdir()}
    return {name: x.astype(np.int64) if name == "curve" else x for name, x in data.items()}


def main(name: str, folder: Path) -> None:
    """Keep the best of up to seven calls, starting no more once three seconds are spent."""
    run, grid = IN_PYTHON[name][1], np.fromfile(folder / "grid")
    run(_read(folder / "warm-up"), grid)
    data = _read(folder / "data")
    (folder / "ready").touch()
    seconds: list[float] = []
    while len(seconds) < 7 and sum(seconds) < 3:
        start = time.perf_counter()
        estimate = run(data, grid)
        seconds.append(time.perf_counter() - start)
    np.append(min(seconds), estimate).tofile(folder / "result")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
