"""Counts: a smooth log rate, with a level for each curve and extra variation in each reading."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bayesmean as bm


def build(data: pd.DataFrame, t: str, y: str, curve: str) -> pm.Model:
    """y ~ negative binomial with mean exp(g(t) + u_i).

    On a grid, ``mu`` is the mean count over all curves, and ``typical`` that of a curve with u = 0.
    """
    times, counts, ids = data[t], data[y].to_numpy(), data[curve]
    guide, level = np.log(counts + 0.5), bm.effects.Polynomial(0)
    average = data.groupby(curve)[y].transform("mean").to_numpy() + 0.5
    grid = np.linspace(times.min(), times.max(), 25)
    with pm.Model(coords={t: grid}) as model:
        extra = pm.HalfNormal("extra", 1.0)  # the rate's coefficient of variation
        noise = pm.math.sqrt(1 / average + extra**2)  # about the sd of a log count
        g = bm.pymc.spline_prior("g", times, guide=guide, curve=ids, scale=0.5, polynomial_sd=5.0)
        u = bm.pymc.effect_prior(
            "u", times, ids, level, guide=np.log(average) - g.values, noise=noise, scale=1.0
        )
        pm.NegativeBinomial(
            y, mu=pm.math.exp(g.values + u.values), alpha=extra**-2, observed=counts
        )
        on_grid = g.conditional("log_rate", grid, dims=t)
        pm.Deterministic("typical", pm.math.exp(on_grid), dims=t)
        pm.Deterministic("mu", pm.math.exp(on_grid + model["u_polynomial_00"] ** 2 / 2), dims=t)
    return model


if __name__ == "__main__":
    with build(bm.datasets.epil(), t="period", y="y", curve="subject"):
        print(az.summary(pm.sample(random_seed=1), var_names=["extra", "u_polynomial_00", "mu"]))
