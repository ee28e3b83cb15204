import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def table():
    """Sixty curves with all kinds of columns and some gaps, sorted by time."""
    rng = np.random.default_rng(0)
    curve = np.repeat(np.arange(60), rng.integers(1, 9, 60))
    t = rng.random(len(curve))
    age, site = rng.normal(1e6, 5, 60)[curve], rng.choice(["1", "a", "b"], 60)[curve]
    y = np.sin(6 * t) + (age - 1e6) / 9 + rng.normal(0, 0.5, 60)[curve] + rng.normal(0, 0.2, len(t))
    y[::17] = np.nan
    columns = {
        "id": [f"{k:03}" for k in curve],
        "t": t,
        "when": pd.Timestamp("2024-03-20", tz="Europe/Paris") + pd.to_timedelta(t * 20, unit="D"),
        "y": y,
        "arm": np.where(curve % 2, "a", "b"),
        "age": age,
        "site": site,
        "w": rng.uniform(50, 200, len(t)),
    }
    return pd.DataFrame(columns).sort_values("t")


@pytest.fixture(scope="session")
def assert_same():
    """Compare a fit of Dask data with one in memory, to a share of the posterior sd."""

    def objective(fit):
        solution = fit._record.solution
        return fit.log_marginal_likelihood + solution.hyper.log_priors(solution.theta)[0].sum()

    def compare(found, expected, share=0.02, calibrate=True):
        for name in ("n", "size", "dropped"):
            assert getattr(found._record.frame, name) == getattr(expected._record.frame, name)
        ours, theirs = found.band(calibrate=calibrate), expected.band(calibrate=calibrate)
        for name, index in theirs.indexes.items():  # as lists, since Dask retypes text
            assert ours.indexes[name].tolist() == index.tolist()
        for name in ("estimate", "lower", "upper"):
            assert (abs(ours[name] - theirs[name]) / theirs.sd).max() < share
        assert abs(objective(found) - objective(expected)) < share

    return compare
