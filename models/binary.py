"""Binary outcomes: smooth log odds, with a level for each curve."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bayesmean as bm


def build(data: pd.DataFrame, t: str, y: str, curve: str) -> pm.Model:
    """y ~ Bernoulli with log odds g(t) + u_i.

    On a grid, ``mu`` is the chance over all curves, and ``typical`` that of a curve with u = 0.
    """
    times, outcomes, ids = data[t], data[y].to_numpy(int), data[curve]
    # The working response of a logistic regression, and its standard error.
    share = (outcomes.sum() + 1) / (len(outcomes) + 2)
    variance = share * (1 - share)
    guide, noise = np.log(share / (1 - share)) + (outcomes - share) / variance, variance**-0.5
    level = bm.effects.Polynomial(0)
    grid = np.linspace(times.min(), times.max(), 25)
    with pm.Model(coords={t: grid}) as model:
        g = bm.pymc.spline_prior("g", times, guide=guide, curve=ids, scale=0.5, polynomial_sd=5.0)
        u = bm.pymc.effect_prior(
            "u", times, ids, level, guide=guide - g.values, noise=noise, scale=1.5
        )
        pm.Bernoulli(y, logit_p=g.values + u.values, observed=outcomes)
        on_grid = g.conditional("log_odds", grid, dims=t)
        pm.Deterministic("typical", pm.math.sigmoid(on_grid), dims=t)
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        curves = pm.math.sigmoid(on_grid[:, None] + model["u_polynomial_00"] * nodes)
        pm.Deterministic("mu", (curves * weights).sum(axis=1) / weights.sum(), dims=t)
    return model


if __name__ == "__main__":
    with build(bm.datasets.bacteria(), t="week", y="y", curve="ID"):
        print(az.summary(pm.sample(random_seed=1), var_names=["g_tau", "u_polynomial_00", "mu"]))
