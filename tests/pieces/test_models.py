"""The example models build and sample. benchmarks/own_models.py studies them in full."""

import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesmean as bm

MODELS = Path(__file__).parents[2] / "models"


def build(name, *arguments):
    return runpy.run_path(MODELS / f"{name}.py")["build"](*arguments)


@pytest.mark.parametrize(
    ("name", "data", "columns"),
    [
        ("hierarchical", bm.datasets.growth, ("age", "height", "child")),
        ("student_t", bm.datasets.sleepstudy, ("Days", "Reaction", "Subject")),
        ("binary", bm.datasets.bacteria, ("week", "y", "ID")),
    ],
)
def test_models_start_near_their_data(name, data, columns):
    table = data()
    model = build(name, table, *columns)
    [mu] = model.replace_rvs_by_values([model["mu"]])
    evaluate = model.compile_fn([model.logp(), mu], inputs=model.value_vars)
    density, mu = evaluate(model.initial_point())
    assert np.isfinite(density)
    ends = table.groupby(columns[0])[columns[1]].agg(["mean", "sem"]).iloc[[0, -1]]
    assert (abs(mu[[0, -1]] - ends["mean"]) < 2 * ends["sem"]).all()


def test_plain_process_has_the_gaussian_density():
    data = bm.datasets.mcycle()
    model = build("spline_gp", data, "times", "accel")
    u, y = ((data.times - 2.4) / 55.2).clip(0, 1).to_numpy(), data.accel.to_numpy()
    point = {"sigma_log__": np.log(22), "tau_log__": np.log(2e4), "level": 0.1, "rise": -0.3}
    line = y.mean() + y.std() * (0.1 - 0.3 * (u - 0.5))
    expected = stats.multivariate_normal(line, 4e8 * bm.kernel(u, u) + 22**2 * np.eye(len(y)))
    assert model.compile_logp(model.observed_RVs)(point) == pytest.approx(expected.logpdf(y))


def test_counts_recover_a_known_rate():
    rng = np.random.default_rng(0)
    data = bm.simulate(15, 4, "common", seed=0)
    rate = np.exp(2 + data.t + rng.normal(0, 0.5, 15)[data.curve])
    data["y"] = rng.poisson(rate * rng.gamma(0.3**-2, 0.3**2, len(data)))
    with build("counts", data, "t", "y", "curve"):
        step = pm.NUTS(max_treedepth=3)
        draws = pm.sample(300, tune=150, chains=1, step=step, random_seed=0, progressbar=False)
    assert not draws.sample_stats["diverging"].any()
    ratio = np.exp(draws.posterior["u_polynomial_00"] ** 2 / 2)
    np.testing.assert_allclose(draws.posterior["mu"], np.exp(draws.posterior["log_rate"]) * ratio)
    truths = {"log_rate": 2 + draws.posterior["t"], "extra": 0.3, "u_polynomial_00": 0.5}
    for name, truth in truths.items():
        found = draws.posterior[name]
        sd = found.std(("chain", "draw"))
        assert (abs(found.mean(("chain", "draw")) - truth) < 3 * sd).all()
        assert (sd < 2 * 0.5 / np.sqrt(15)).all()  # twice the error that the levels alone give
