"""Under a link, a cluster's curve is the mean of its curves, and not its typical one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesmean as bm


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_cluster_has_the_average_of_its_readings(family):
    rng, curve = np.random.default_rng(0), np.arange(240).repeat(4)
    site, t = curve // 60, np.tile(np.arange(4.0), 240)
    eta = -2.5 + 0.1 * t + site / 3 + rng.normal(0, 1, 240)[curve]
    y = rng.poisson(30 * np.exp(eta)) if family == "poisson" else rng.binomial(30, expit(eta))
    table = pd.DataFrame({"t": t, "y": y, "id": curve, "site": site})
    options = {"exposure" if family == "poisson" else "trials": 30, "family": family}
    level = bm.effects.Polynomial(0)
    fit = bm.fit(table, t="t", y="y", curve="id", cluster="site", curve_effect=level, **options)

    found = fit.predict(np.arange(4.0), level="site")["estimate"].mean("t")
    ratios = found.values / (table.groupby("site")["y"].mean() / 30)
    assert ratios.mean() == pytest.approx(1, abs=0.1)  # the typical curves have 0.6 and 0.75
    assert (fit.predict([0, 3])["lower"] > 0).all()
