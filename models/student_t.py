"""Student-t noise, so that a few wild readings neither move the mean nor widen its band."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bayesmean as bm


def build(data: pd.DataFrame, t: str, y: str, curve: str) -> pm.Model:
    """y = g(t) + a random line + Student-t noise. The variable ``mu`` is g on a grid."""
    times, values, ids = data[t], data[y].to_numpy(float), data[curve]
    line, scale = bm.effects.Polynomial(1), values.std()
    grid = np.linspace(times.min(), times.max(), 25)
    with pm.Model(coords={t: grid}) as model:
        sigma = pm.HalfNormal("sigma", scale)
        nu = pm.Gamma("nu", alpha=2, beta=0.1)
        g = bm.pymc.spline_prior("g", times, guide=values, curve=ids, scale=scale)
        u = bm.pymc.effect_prior(
            "u", times, ids, line, guide=values - g.values, noise=sigma, scale=scale
        )
        pm.StudentT(y, nu=nu, mu=g.values + u.values, sigma=sigma, observed=values)
        g.conditional("mu", grid, dims=t)
    return model


if __name__ == "__main__":
    with build(bm.datasets.sleepstudy(), t="Days", y="Reaction", curve="Subject"):
        print(az.summary(pm.sample(random_seed=1), var_names=["sigma", "nu", "g_tau", "mu"]))
