"""The smoothing spline as a plain Gaussian process with the kernel (10), on one noisy curve."""

import arviz as az
import pandas as pd
import pymc as pm

import bayesmean as bm


def build(data: pd.DataFrame, t: str, y: str) -> pm.Model:
    """y = line + tau * GP(0, K_2) + noise, with the process integrated out."""
    times, values = data[t].to_numpy(float), data[y].to_numpy(float)
    start, end, scale = times.min(), times.max(), values.std()
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", scale)
        tau = pm.HalfCauchy("tau", 20 * scale)  # K_2 has a standard deviation of about 1 / 20
        level, rise = scale * pm.Flat("level"), scale * pm.Flat("rise")
        slope = rise / (end - start)
        line = pm.gp.mean.Linear(slope[None], values.mean() + level - slope * (start + end) / 2)
        kernel = bm.pymc.SplineKernel(order=2, domain=(start, end))
        gp = pm.gp.Marginal(mean_func=line, cov_func=tau**2 * kernel)
        jitter = 1e-8 * scale**2
        gp.marginal_likelihood(y, times[:, None], values, sigma=sigma, jitter=jitter)
    return model


if __name__ == "__main__":
    with build(bm.datasets.mcycle(), t="times", y="accel"):
        print(az.summary(pm.sample(random_seed=1)))
