"""The model of `bayesmean.fit`, with the mean and every curve effect as latent variables."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bayesmean as bm


def build(data: pd.DataFrame, t: str, y: str, curve: str) -> pm.Model:
    """y = g(t) + u_i(t) + Gaussian noise. The variable ``mu`` is g on a grid."""
    times, values, ids = data[t], data[y].to_numpy(float), data[curve]
    scale = np.std(values - bm.fit(data, t=t, y=y, curve=curve).mean(times).to_numpy())
    grid = np.linspace(times.min(), times.max(), 25)
    with pm.Model(coords={t: grid}) as model:
        sigma = pm.HalfNormal("sigma", scale)
        g = bm.pymc.spline_prior("g", times, guide=values, curve=ids, scale=values.std())
        u = bm.pymc.effect_prior("u", times, ids, guide=values - g.values, noise=sigma, scale=scale)
        pm.Normal(y, g.values + u.values, sigma, observed=values)
        g.conditional("mu", grid, dims=t)
    return model


if __name__ == "__main__":
    with build(bm.datasets.growth(), t="age", y="height", curve="child"):
        print(
            az.summary(pm.sample(2000, chains=4, random_seed=1), var_names=["sigma", "g_tau", "mu"])
        )
