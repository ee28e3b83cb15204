"""ArviZ's checks on the draws, and priors that are built from other distributions."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesmean as bm
from bayesmean.effects import Polynomial


@pytest.fixture(scope="module")
def levels():
    t, rng = np.linspace(0, 1, 6), np.random.default_rng(2)
    y = np.sin(4 * t) + rng.normal(size=(12, 1)) + rng.normal(0, 0.3, (12, 6))
    return bm.fit(y, t=t, curve_effect=Polynomial(0), adaptive=False), t, y


def test_the_summary_opens_with_the_hyperparameters(idata):
    rows = [name.split("[")[0] for name in az.summary(idata, kind="stats").index]
    assert list(dict.fromkeys(rows)) == [
        *("lam", "tau", "sigma", "polynomial_sd", "polynomial_corr", "coefficient", "mu")
    ]


def test_single_readings_are_left_out_as_in_the_textbook(levels):
    fit, t, y = levels
    priors = {"tau": 10.0, "sigma": 0.3, "polynomial_00": 0.8}
    options = {"predictive": True, "log_likelihood": "reading", "seed": 0, "t": [0]}
    idata = fit.sample(1000, chains=1, priors=priors, **options)
    u, same = np.tile(t, 12), np.kron(np.eye(12), np.ones((6, 6)))
    line = 1e6 * (1 + np.outer(u, u))
    precision = np.linalg.inv(line + 100 * bm.kernel(u, u) + 0.64 * same + 0.09 * np.eye(72))
    variance = 1 / precision.diagonal()
    others = stats.norm(y.ravel() - precision @ y.ravel() * variance, variance**0.5)
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], others.logpdf(y.ravel()), atol=1e-4)
    below = (idata.posterior_predictive["y"] < idata.observed_data["y"]).mean(["chain", "draw"])
    np.testing.assert_allclose(below, others.cdf(y.ravel()), atol=4 * 0.5 / 1000**0.5)


def test_loo_pit_is_uniform_where_the_model_holds(levels, briefly):
    idata = briefly(levels[0], 200, predictive=True, log_likelihood="reading", t=[0])
    pit = az.loo_pit(idata)["y"] if hasattr(az, "plot_ppc_dist") else az.loo_pit(idata, y="y")
    assert pit.shape == (72,)
    assert stats.kstest(pit, "uniform").pvalue > 0.01


def test_a_prior_in_conflict_with_the_data_shows_in_its_sensitivity(levels, briefly):
    found = []
    for prior in (pm.HalfNormal.dist(5), pm.LogNormal.dist(np.log(0.1), 0.1)):
        idata = briefly(
            levels[0], 200, priors={"sigma": prior, "tau": 10, "polynomial_00": 1}, t=[0]
        )
        sense = az.psense if hasattr(az, "psense") else az.psens
        which = "group" if hasattr(az, "psense") else "component"
        found.append(float(sense(idata, var_names=["sigma", "mu"], **{which: "prior"})["sigma"]))
    assert list(idata.log_prior.data_vars) == ["sigma"]
    expected = stats.lognorm(0.1, scale=0.1).logpdf(idata.posterior["sigma"])
    np.testing.assert_allclose(idata.log_prior["sigma"], expected)
    assert found[0] < 0.05 < found[1]


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (
            pm.Truncated.dist(pm.StudentT.dist(3, mu=0.5, sigma=0.1), lower=0.7, upper=2),
            lambda x: stats.t(3, 0.5, 0.1).pdf(x) * (x > 0.7),
        ),
        (
            pm.Mixture.dist([0.3, 0.7], [pm.Gamma.dist(400, 500), pm.LogNormal.dist(0, 1)]),
            lambda x: 0.3 * stats.gamma(400, scale=0.002).pdf(x) + 0.7 * stats.lognorm(1).pdf(x),
        ),
    ],
    ids=["truncated", "mixture"],
)
def test_built_up_priors_give_the_posterior_that_quadrature_does(levels, briefly, prior, density):
    fit, t, y = levels
    fit = bm.fit(y, t=t, curve_effect=Polynomial(0), lam=1e9)
    priors = {"sigma": prior, "polynomial_00": 1.0}
    drawn = briefly(fit, 300, priors=priors, t=[0], log_likelihood=False).posterior["sigma"]
    assert fit.priors(priors).loc["sigma", "prior"].startswith(("Truncated", "M"))

    u, same = np.tile(t, 12), np.kron(np.eye(12), np.ones((6, 6)))
    shared, sigma = 1e4 * (1 + np.outer(u, u)) + same, np.linspace(0.205, 0.995, 80)
    logs = [
        stats.multivariate_normal(cov=shared + x**2 * np.eye(72)).logpdf(y.ravel()) for x in sigma
    ]
    weights = np.exp(logs - np.max(logs)) * density(sigma)
    mean = np.average(sigma, weights=weights)
    sd = np.sqrt(np.average((sigma - mean) ** 2, weights=weights))
    assert float(drawn.mean()) == pytest.approx(mean, abs=4 * sd / 100**0.5)
