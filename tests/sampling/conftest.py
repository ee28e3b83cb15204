import warnings

import numpy as np
import pandas as pd
import pytest

import bayesmean as bm


@pytest.fixture(scope="session")
def table():
    """Ten curves in two groups, four of them on one design, with a covariate and weights."""
    rng = np.random.default_rng(3)
    rows = []
    for curve in range(10):
        t = np.arange(10.0, 19.0) if curve < 4 else np.sort(rng.choice(9, 5, replace=False)) + 10.0
        dose, weight = (np.ones(len(t)),) * 2 if curve < 4 else rng.uniform(0.5, 2, (2, len(t)))
        y = 50 + 8 * np.sin(t / 2) + 4 * (curve >= 6) + 2 * dose + 3 * rng.normal()
        y += rng.normal(size=len(t)) / np.sqrt(weight)
        columns = {"t": t, "y": y, "dose": dose, "weight": weight}
        rows.append(pd.DataFrame({"id": f"c{9 - curve}", "arm": "ab"[curve >= 6], **columns}))
    return pd.concat(rows, ignore_index=True)


@pytest.fixture(scope="session")
def fit(table):
    options = {"group": "arm", "covariates": ["dose"], "weights": "weight", "adaptive": False}
    effect = bm.effects.Polynomial(1)
    return bm.fit(table, t="t", y="y", curve="id", curve_effect=effect, **options)


@pytest.fixture(scope="session")
def briefly():
    """Sample one short chain, which is expected to be called too short."""

    def sample(fit, draws=20, **options):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The chains are too short")
            return fit.sample(draws, **{"tune": 30, "chains": 1, "cores": 1, "seed": 0} | options)

    return sample


@pytest.fixture(scope="session")
def idata(fit, briefly):
    return briefly(fit, 250, tune=60, chains=2, t=np.linspace(10, 18, 17), predictive=True)


@pytest.fixture(scope="session")
def held():
    """Priors that fix every hyperparameter where the fit has it."""
    return lambda fit: fit.priors()["fitted"].to_dict()
