"""Write a fit and its draws as release 0.1 saved them. Only the release may make these files:

git worktree add ../release f96a422
PYTHONPATH=../release python tests/sampling/release/make.py
"""

import lzma
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import bayesmean as bm

TIMES = [11.0, 14.0, 17.5]


def fitted():
    rng, curve = np.random.default_rng(1), np.repeat(np.arange(12), 6)
    t, age = rng.integers(10, 19, len(curve)) * 1.0, rng.normal(40, 8, 12)[curve]
    y = 9 * np.sin(t / 2) + age * np.cos(t / 3) / 4 + rng.normal(0, 2, 12)[curve]
    y += rng.normal(size=len(t))
    data = {"id": curve, "t": t, "y": y, "age": age}
    options = {"covariates": [bm.smooth("age")], "curve_effect": bm.effects.Polynomial(0)}
    return bm.fit(data, t="t", y="y", curve="id", **options)


if __name__ == "__main__":
    fit = fitted()
    idata = fit.sample(100, tune=50, chains=1, seed=0, t=TIMES, log_likelihood=False)
    with TemporaryDirectory() as folder:
        for name, save in {"fit.nc": fit.save, "draws.nc": idata.to_netcdf}.items():
            save(path := Path(folder, name))
            Path(__file__).with_name(f"{name}.xz").write_bytes(lzma.compress(path.read_bytes()))
