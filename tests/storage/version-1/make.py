"""Write a version-1 file of every kind, and beside them the answers that the release gave.

The files prove that users' files still load, so only the release, commit f96a422, may make them:

    git worktree add ../release f96a422
    PYTHONPATH=../release python tests/storage/version-1/make.py

Each is what `fit.save` wrote, compressed with xz because most of a small file is HDF5's padding.
"""

import json
import lzma
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline

HERE = Path(__file__).parent

#: Shares of the domain. The middle one of those inside is where default bands are compared.
INSIDE, BEYOND = np.array([0.0, 0.23, 0.5, 0.81, 1.0]), np.array([-0.1, 1.15])
SPAN = pd.Timedelta(days=20)
NAIVE, ZONED = pd.Timestamp("2024-03-20"), pd.Timestamp("2024-03-20", tz="Europe/Paris")


@dataclass(frozen=True)
class Kind:
    """A fit, and what to ask of it.

    Attributes:
        data: makes the first argument of `bm.fit`.
        options: its other arguments.
        time: turns shares of the domain into the fit's own times or points.
        new: a new subject's columns besides time and value; None if the fit predicts nothing.
        at: values of the covariates.
        readings: whether the file holds them all.
    """

    data: object
    options: dict
    time: object = lambda share: 10 + 8 * share
    new: dict | None = field(default_factory=dict)
    at: dict = field(default_factory=dict)
    readings: bool = True


def table(curves=16, each=6, steps=20):
    """Curves at times from 10 to 18, with every sort of column. Few steps make a small file."""
    rng, curve = np.random.default_rng(1), np.repeat(np.arange(curves), each)
    u, s = rng.random((2, len(curve)))
    u = (steps * u).round() / steps
    u[:2] = s[2:4] = 0, 1
    age, odd = rng.normal(40, 8, curves)[curve], curve % 2
    effect = rng.normal(0, 0.5, curves)[curve] + rng.normal(0, 0.3, curves)[curve] * np.cos(4 * u)
    y = np.sin(6 * u) + odd * u + (age - 40) * u / 20 + effect + rng.normal(0, 0.1 + 0.2 * u)
    hours = pd.to_timedelta((480 * u).round(), unit="h")
    columns = {
        "id": [f"{k:03}" for k in curve],
        "t": 10 + 8 * u,
        "visit": 10 + (8 * u).round(),
        "x": 10 + 8 * u,
        "z": 100 * s,
        "span": hours,
        "date": NAIVE + hours,
        "zoned": ZONED + hours,
        "y": 50 + 7 * y,
        "hourly": np.sin(2 * np.pi * (hours / pd.Timedelta(days=1))) + y / 3,
        "arm": np.where(odd, "drug", "placebo"),
        "phase": np.where(np.arange(len(curve)) % 2, "on", "off"),
        "site": np.array(["north", "south", "west"])[curve % 3],
        "smoker": curve % 4 == 0,
        "age": age,
        "w": rng.uniform(0.5, 2, len(curve)),
    }
    return pd.DataFrame(columns)


def scattered():
    """More distinct times than a fit takes as knots."""
    return table(steps=480)


def untidy():
    """Rows out of order, with an index of their own and some that are dropped."""
    rows = table()
    return rows.assign(y=rows["y"].where(rows.index % 11 != 5)).set_axis(rows.index * 3)[::-1]


def matrix(times=9):
    rng, u = np.random.default_rng(2), np.linspace(0, 1, times)
    effects = rng.normal(0, 0.5, (20, 1)) + rng.normal(0, 0.3, (20, 1)) * np.cos(4 * u)
    return 50 + 7 * (np.sin(6 * u) + effects + rng.normal(0, 0.2, (20, times)))


def gaps():
    return np.where(np.random.default_rng(3).random((20, 9)) < 0.1, np.nan, matrix())


def data_array():
    return xr.DataArray(matrix(), {"t": np.linspace(10, 18, 9)}, ("day", "t"), name="y")


def images():
    pixels = np.random.default_rng(4).normal(np.outer(np.hanning(6), np.hanning(5)), 0.2, (8, 6, 5))
    axes = {"x": np.linspace(10, 18, 6), "z": np.linspace(0, 100, 5)}
    return xr.DataArray(pixels, axes, ("image", "x", "z"), name="y")


def dask_table():
    import dask.dataframe as dd

    return dd.from_pandas(table(), npartitions=3)


def plane(share):
    return np.column_stack([10 + 8 * share, 100 * (1 - share) ** 2])


def long(data=table, asked=None, **options):
    return Kind(data, {"t": "t", "y": "y", "curve": "id"} | options, **(asked or {}))


def dated(start):
    return {"time": lambda share: start + pd.to_timedelta(share * SPAN).round("h")}


GRID = np.linspace(10, 18, 9)
DRUG, SURFACE, NO_ONE = {"new": {"arm": "drug"}}, {"time": plane}, {"new": None}
OLDER = {"new": {"age": 50.0}, "at": {"age": 50.0}}
OLDER_ON_DRUG = {"new": {"arm": "drug", "age": 50.0}, "at": {"age": 50.0}}
SOUTH = {"site": "south", "smoker": True}
REMOTE = {"readings": False}

KINDS = {
    "default": long(scattered),
    "dropped-rows": long(untidy),
    "domain": long(domain=(8, 21)),
    "groups": long(group="arm", asked=DRUG),
    "groups-no-effect": long(group="arm", curve_effect=None, asked=DRUG),
    "crossover": long(group="phase", asked={"new": {"phase": "on"}}),
    "covariate": long(covariates=["age"], asked=OLDER),
    "categorical": long(covariates=["site", "smoker"], asked={"new": SOUTH, "at": SOUTH}),
    "smooth-covariate": long(group="arm", covariates=[bm.smooth("age")], asked=OLDER_ON_DRUG),
    "state-space": long(scattered, curve_effect=None),
    "state-space-order-3": long(curve_effect=None, order=3),
    "state-space-fixed-lam": long(curve_effect=None, lam=1e-4, weights="w"),
    "independent-rows": long(curve=None),
    "single-curve": long(lambda: table(1, 40, 480)),
    "interpolant": long(t="visit", lam=0, asked=NO_ONE),
    "interpolant-state-space": long(t="visit", lam=0, curve_effect=None, asked=NO_ONE),
    "interpolant-groups": long(t="visit", lam=0, group="arm", asked=NO_ONE),
    "fixed-lam": long(lam=1e-4),
    "cv": long(lam="cv"),
    "gcv": long(lam="gcv", curve_effect=None),
    "dense": long(solver="dense", group="arm", asked=DRUG),
    "dense-no-effect": long(solver="dense", curve_effect=None),
    "dense-interpolant": long(solver="dense", t="visit", lam=0, asked=NO_ONE),
    "dates": long(t="date", asked=dated(NAIVE)),
    "zoned-dates": long(
        t="zoned", group="arm", covariates=["age"], asked=dated(ZONED) | OLDER_ON_DRUG
    ),
    "time-spans": long(t="span", asked=dated(pd.Timedelta(0))),
    "cycle": long(scattered, period=8),
    "cycle-no-effect": long(period=8, curve_effect=None),
    "daily-cycle": long(scattered, t="zoned", y="hourly", period="24h", asked=dated(ZONED)),
    "varying-noise": long(noise="varying"),
    "varying-noise-independent": long(noise="varying", curve=None),
    "weights": long(weights="w"),
    "matrix": Kind(matrix, {"t": GRID}),
    "matrix-groups": Kind(matrix, {"t": GRID, "group": np.arange(20) % 2}, new={"group": 1}),
    "matrix-gaps": Kind(gaps, {"t": GRID}),
    "data-array": Kind(data_array, {"t": "t"}),
    "long-curves": long(lambda: table(5, 1000, 2000).round({"y": 1})),
    "long-matrix": Kind(lambda: matrix(1000)[:8].round(1), {"t": np.linspace(10, 18, 1000)}),
    "surface": long(lambda: table(8), t=["x", "z"], asked=SURFACE),
    "surface-no-effect": long(lambda: table(8), t=["x", "z"], curve_effect=None, asked=SURFACE),
    "images": Kind(images, {"t": ["x", "z"]}, plane),
    "random-intercept-order-1": long(curve_effect=Polynomial(0), order=1),
    "rough-effect-order-3": long(curve_effect=Polynomial(1) + Matern(0.5), order=3),
    "smooth-effect-order-4": long(curve_effect=Matern(2.5), order=4),
    "spline-effect": long(curve_effect=Polynomial(1) + Spline(2)),
    "dask": long(dask_table, group="arm", covariates=["age"], asked=REMOTE | OLDER_ON_DRUG),
    "dask-no-effect": long(dask_table, curve_effect=None, asked=REMOTE),
    "dask-array": Kind(lambda: data_array().chunk(day=7), {"t": "t"}, **REMOTE),
}


def new_subject(kind):
    """Three readings, under the column names of the fit."""
    t, times = kind.options["t"], kind.time(np.array([0.1, 0.4, 0.7]))
    if isinstance(t, list):
        columns = dict(zip(t, times.T, strict=True))
    else:
        columns = {t if isinstance(t, str) else "t": times}
    return pd.DataFrame(columns | {kind.options.get("y", "y"): [55.0, 57.0, 46.0]} | kind.new)


def plain_answers(fit, kind):
    """By name, the answers that follow from the stored model and posterior alone."""
    inside, beyond = kind.time(INSIDE), kind.time(BEYOND)
    numbers = ("lam", "sigma", "edf", "log_marginal_likelihood")
    found = {
        "numbers": xr.Dataset({name: getattr(fit, name) for name in numbers}),
        "variance components": fit.variance_components,
        "mean": fit.mean(inside).to_dataset(name="estimate"),
        "band": fit.band(inside, calibrate=False),
        "band beyond": fit.band(beyond, calibrate=False),
    }
    if kind.time is not plane and kind.options.get("order") != 1:
        found["slope"] = fit.band(inside, deriv=1, calibrate=False)
    if "group" in kind.options:
        contrast = fit.contrast(*found["mean"]["group"].to_numpy().tolist())
        found["contrast"] = contrast.band(inside, calibrate=False)
    if kind.at:
        found["band at"] = fit.at(kind.at).band(inside, calibrate=False)
    if "noise" in kind.options:
        found["noise"] = fit.noise_sd(inside).to_dataset(name="sd")
    if kind.new is not None:
        target = "curve" if fit.curve_effect else "reading"
        found["new subject"] = fit.predict(inside, new_subject(kind), target, calibrate=False)
    return found


def answers(fit, kind):
    """All answers as JSON values: for each, its labels as text and its arrays."""
    found = plain_answers(fit, kind) | {"default band": fit.band(kind.time(INSIDE))}
    return {
        question: {
            "labels": {name: list(map(str, index)) for name, index in answer.indexes.items()},
            "values": {name: array.to_numpy().tolist() for name, array in answer.items()},
        }
        for question, answer in found.items()
    }


def main():
    from bayesmean.storage.netcdf import FORMAT_VERSION

    assert FORMAT_VERSION == 1, "Run this with the release, as the docstring says."
    bm.show_progress(False)
    lines = []
    with TemporaryDirectory() as folder:
        for name, kind in KINDS.items():
            fit, path = bm.fit(kind.data(), **kind.options), Path(folder, "fit.nc")
            if name.startswith("long-"):
                assert fit._record.solution.longest < 1000, "These curves should be compressed."
            fit.save(path)
            (HERE / f"{name}.nc.xz").write_bytes(lzma.compress(path.read_bytes()))
            lines.append(f"{json.dumps(name)}: {json.dumps(answers(fit, kind))}")
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
