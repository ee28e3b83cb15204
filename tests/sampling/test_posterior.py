"""The draws against posteriors that are computed another way."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial
from bayesmean.pymc.geometry import Geometry
from bayesmean.results.sampling import priors_of


def restricted(y, flat, covariance):
    """The log density of y with the coefficients of ``flat`` integrated out."""
    precision = np.linalg.inv(covariance)
    gram = flat.T @ precision @ flat
    residual = y - flat @ np.linalg.solve(gram, flat.T @ precision @ y)
    logdets = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(gram)[1]
    constant = (len(y) - flat.shape[1]) * np.log(2 * np.pi)
    return -(residual @ precision @ residual + logdets + constant) / 2


def test_tau_and_sigma_have_the_posterior_that_quadrature_gives(briefly):
    t = np.linspace(0, 1, 15)
    y = 30 * np.sin(5 * t) + 8 * np.random.default_rng(0).normal(size=15)
    fit = bm.fit(t=40 * t, y=y, curve=None)
    priors = {"sigma": pm.Uniform.dist(6, 20), "tau": pm.HalfNormal.dist(400)}
    idata = briefly(fit, 2000, tune=100, priors=priors, t=[0], log_likelihood=False)

    tau, sigma = np.meshgrid(np.linspace(10, 1800, 60), np.linspace(6, 20, 41)[1::2])
    flat, kernel = np.vander(t, 2), bm.kernel(t, t)
    density = np.vectorize(lambda a, b: restricted(y, flat, a**2 * kernel + b**2 * np.eye(15)))
    weights = np.exp(density(tau, sigma)) * stats.halfnorm.pdf(tau, scale=400)
    for name, values in {"tau": tau, "sigma": sigma}.items():
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        draws = idata.posterior[name].to_numpy()
        assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(300))
        assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(2 * 200))
    expected = idata.posterior["sigma"] ** 2 / (15 * idata.posterior["tau"] ** 2)
    np.testing.assert_allclose(idata.posterior["lam"], expected)


@pytest.mark.parametrize("priors", [{}, {"lam": pm.Gamma.dist(2, 1e4), "polynomial_10": 0.3}])
def test_the_sampled_density_is_the_models_own(table, priors):
    """Through all changes of coordinates, whose Jacobian is taken by differences here."""
    fit = bm.fit(table, t="t", y="y", curve="id", curve_effect=Polynomial(1) + Matern(1.5))
    geometry = Geometry.of(fit._record.kept("sample"), priors_of(fit._record, priors))
    assert geometry.trade is not None
    model = fit.model(priors)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        log_density = model.compile_logp(jacobian=False)

    def values(z):
        return geometry.marginal.priors.values(geometry.theta(z))[geometry.marginal.free]

    gaps, steps = [], 1e-5 * np.eye(geometry.size)
    for z in np.random.default_rng(0).normal(size=(4, geometry.size)):
        named = zip(model.value_vars, values(z), strict=True)
        point = {v.name: np.log(x) if v.name.endswith("_log__") else x for v, x in named}
        jacobian = np.linalg.slogdet([values(z + h) - values(z - h) for h in steps])[1]
        value, gradient = geometry.log_density(z)
        gaps.append(log_density(point) + jacobian - value)
        rises = [geometry.log_density(z + h)[0] - geometry.log_density(z - h)[0] for h in steps]
        np.testing.assert_allclose(gradient, np.array(rises) / 2e-5, atol=1e-5)
    assert np.ptp(gaps) < 1e-5


def test_two_data_sets_in_one_process_each_get_their_own_likelihood():
    """In numba, whose compiled graphs are cached, with the gradient that NUTS would use."""
    t, rng = np.linspace(0, 1, 12), np.random.default_rng(1)
    flat, kernel = np.vander(t, 2), bm.kernel(t, t)
    for y in rng.normal(size=(2, 12)):
        model = bm.fit(t=t, y=y, curve=None).model({"tau": 3.0})
        (log_sigma,) = model.value_vars
        (potential,) = model.replace_rvs_by_values(model.potentials)
        slope = pytensor.function([log_sigma], pytensor.grad(potential, log_sigma), mode="NUMBA")
        low, high = (
            restricted(y, flat, 9 * kernel + np.exp(2 * x) * np.eye(12)) for x in (-1e-5, 1e-5)
        )
        assert slope(0.0) == pytest.approx((high - low) / 2e-5, abs=1e-6)


def surface():
    rng = np.random.default_rng(0)
    points = np.tile(rng.random((12, 2)), (5, 1))
    y = np.sin(4 * points).sum(axis=1) + np.repeat(rng.normal(size=5), 12) + rng.normal(0, 0.1, 60)
    return bm.fit(t=points, y=y, curve=np.repeat(np.arange(5), 12)), rng.random((6, 2))


CASES = {
    "groups": lambda table, fit: (fit, [9.0, 10.0, 12.5, 18.0]),
    "plain": lambda table, fit: (
        bm.fit(table, t="t", y="y", curve="id", curve_effect=None, order=1),
        [10.0, 12.5, 12.6, 20.0],
    ),
    "periodic": lambda table, fit: (
        bm.fit(table, t="t", y="y", curve="id", period=12, curve_effect=Polynomial(0)),
        [8.0, 12.5, 20.0],
    ),
    "surface": lambda table, fit: surface(),
}


@pytest.mark.parametrize("case", CASES)
def test_at_fixed_hyperparameters_the_draws_are_the_exact_posterior(case, table, fit, held):
    fit, t = CASES[case](table, fit)
    idata = fit.sample(1000, chains=1, seed=0, t=t, priors=held(fit), log_likelihood=False)
    sampled, exact = bm.band(idata), fit.band(t, calibrate=False)
    assert np.abs((sampled["estimate"] - exact["estimate"]) / exact["sd"]).max() < 4 / 1000**0.5
    np.testing.assert_allclose(sampled["sd"], exact["sd"], rtol=4 / 2000**0.5)


def test_a_curves_log_likelihood_is_its_density_in_the_fit_without_it(table, fit, idata):
    u, arm = (table["t"].to_numpy() - 10) / 8, table["arm"].to_numpy()
    y, curve = table["y"].to_numpy(), table["id"].to_numpy()
    lines = [np.vander(u, 2) * (arm == level)[:, None] for level in "ab"]
    flat = np.column_stack([*lines, table["dose"]])
    drawn = {name: x.to_numpy()[1, 7] for name, x in idata.posterior.data_vars.items()}
    features = np.column_stack([np.ones(len(u)), np.sqrt(3) * (2 * u - 1)]) * drawn["polynomial_sd"]
    correlation = np.where(np.eye(2), 1, drawn["polynomial_corr"])
    covariance = (
        drawn["tau"] ** 2 * bm.kernel(u, u) * (arm == arm[:, None])
        + features @ correlation @ features.T * (curve == curve[:, None])
        + drawn["sigma"] ** 2 * np.diag(table["weight"].mean() / table["weight"])
    )
    for name in np.unique(curve):
        rest = curve != name
        without = restricted(y[rest], flat[rest], covariance[np.ix_(rest, rest)])
        found = idata.log_likelihood["y"].sel(curve=name)[1, 7]
        assert found == pytest.approx(restricted(y, flat, covariance) - without, abs=1e-5)


def test_long_curves_have_the_same_log_likelihood_when_compressed(held, monkeypatch):
    t = np.repeat(np.linspace(0, 1, 7), 10)
    rng = np.random.default_rng(0)
    y = np.sin(5 * t) + rng.normal(size=(6, 1)) + rng.normal(0, 0.3, (6, 70))
    data = {"t": np.tile(t, 6), "y": y.ravel(), "curve": np.repeat(np.arange(6), 70)}
    fit = bm.fit(**data)
    priors = held(fit)
    whole = fit.sample(4, chains=1, priors=priors).log_likelihood["y"]
    monkeypatch.setattr("bayesmean.estimation.problem._CHEAP", 0)
    fit = bm.fit(**data)
    (batch,) = fit._record.kept("sample").likelihood.batches.gather()
    assert batch.parts[0].compression is not None
    compressed = fit.sample(4, chains=1, priors=priors).log_likelihood["y"]
    np.testing.assert_allclose(compressed, whole, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_agrees_with_sampling_again_without_the_curve(briefly):
    t, rng = np.linspace(0, 1, 5), np.random.default_rng(2)
    y = np.sin(4 * t) + rng.normal(size=(12, 1)) + rng.normal(0, 0.3, (12, 5))
    options = {"t": t, "curve_effect": Polynomial(0), "adaptive": False}
    priors = {"tau": 10.0, "sigma": 0.3, "polynomial_00": pm.HalfNormal.dist(2)}
    loo = az.loo(briefly(bm.fit(y, **options), 500, priors=priors, t=[0]), pointwise=True)
    found = (loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i).to_numpy()

    def joint(y):
        u, same = np.tile(t, len(y)), np.kron(np.eye(len(y)), np.ones((5, 5)))
        shared = 100 * bm.kernel(u, u) + 0.09 * np.eye(y.size)
        sds = np.linspace(0.2, 4, 40)
        logs = [restricted(y.ravel(), np.vander(u, 2), shared + sd**2 * same) for sd in sds]
        return np.exp(logs) * stats.halfnorm.pdf(sds, scale=2)

    whole, without = joint(y), np.array([joint(np.delete(y, k, axis=0)) for k in range(12)])
    refitted = np.log(whole.sum() / without.sum(axis=1))
    # The importance weights' true second moment, where ArviZ's estimate of their tail is noisy.
    reliable = (without**2 / whole).sum(axis=1) * whole.sum() / without.sum(axis=1) ** 2 < 3
    assert reliable.sum() >= 10
    np.testing.assert_allclose(found[reliable], refitted[reliable], atol=0.15)


def test_the_truth_ranks_uniformly_among_the_draws(briefly):
    """A small simulation-based calibration; benchmarks/sbc.py has the large one.

    So few ranks say little about width. The truth's squared distance from the posterior mean does:
    in posterior variances it averages one, or four if the posterior is half as wide. Each counts
    for at most nine, as the tails are heavy. The limits then err about once in 100 either way.
    """
    t, rng, ranks, squares = np.linspace(0, 1, 12), np.random.default_rng(0), [], []
    priors = {"tau": pm.LogNormal.dist(np.log(10), 1), "sigma": pm.LogNormal.dist(np.log(0.3), 1)}
    for _ in range(20):
        tau, sigma = rng.lognormal(np.log([10, 0.3]))
        mean = rng.multivariate_normal(t, tau**2 * bm.kernel(t, t))
        fit = bm.fit(t=t, y=rng.normal(mean, sigma), curve=None)
        options = {"priors": priors, "t": t[1::4], "seed": rng, "log_likelihood": False}
        drawn = briefly(fit, 60, tune=20, **options).posterior
        logs = [np.log(drawn[name][0]) for name in ("lam", "tau", "sigma")]
        truth = [*np.log([sigma**2 / (12 * tau**2), tau, sigma]), *mean[1::4]]
        errors = np.column_stack([*logs, drawn["mu"][0]]) - truth
        ranks.append((errors < 0).mean(axis=0))
        squares.append(errors.mean(axis=0) ** 2 / errors.var(axis=0, ddof=1))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.003
    _, of_tau_and_sigma, of_mu = np.split(np.minimum(squares, 9), [1, 3], axis=1)
    assert 0.4 < of_tau_and_sigma.mean() < 1.9
    assert 0.4 < of_mu.mean() < 1.9


def test_predictive_draws_have_the_models_mean_and_covariance(table, fit, held):
    idata = fit.sample(1000, chains=1, seed=0, t=[10], priors=held(fit), predictive=True)
    observed, drawn = idata.observed_data["y"], idata.posterior_predictive["y"].to_numpy()[0]
    np.testing.assert_array_equal(np.sort(observed), np.sort(table["y"]))
    rows = table.set_index(["id", "t"]).loc[
        list(zip(observed["curve"].values, observed["t"].values, strict=True))
    ]
    np.testing.assert_array_equal(rows["y"], observed)

    means = [
        fit.at(dose=row.dose).mean(t).sel(group=row.arm) for (_, t), row in rows[::4].iterrows()
    ]
    errors = (drawn.mean(axis=0)[::4] - means) / drawn.std(axis=0)[::4]
    assert np.abs(errors).max() < 4 / np.sqrt(1000)
    # Two curves of one design differ by their effects and their noise alone.
    first, second = (drawn[:, observed["curve"].values == name] for name in ("c9", "c8"))
    fitted, x = held(fit), np.sqrt(3) * np.linspace(-1, 1, 9)
    factor = [fitted["polynomial_00"] + fitted["polynomial_10"] * x, fitted["polynomial_11"] * x]
    noise = fitted["sigma"] ** 2 * table["weight"].mean() * np.eye(9)
    white = np.linalg.solve(
        np.linalg.cholesky(np.transpose(factor) @ factor + noise), (first - second).T
    )
    np.testing.assert_allclose(np.cov(white) / 2, np.eye(9), atol=4 * np.sqrt(2 / 1000))


def test_prior_draws_follow_the_priors_and_the_kernel(table):
    fit = bm.fit(table, t="t", y="y", curve="id", curve_effect=Polynomial(0), adaptive=False)
    t = np.array([10, 12.5, 15])
    prior = fit.sample_prior(1000, seed=0, t=t, priors={"tau": 5, "sigma": pm.Gamma.dist(3, 2)})
    assert stats.kstest(prior.prior["sigma"][0], stats.gamma(3, scale=0.5).cdf).pvalue > 0.003
    bend, u = np.array([1, -2, 1]), (t - 10) / 8
    expected = 5 * np.sqrt(bend @ bm.kernel(u, u) @ bend)
    assert (prior.prior["mu"].to_numpy() @ bend).std() == pytest.approx(expected, rel=4 / 2000**0.5)
    assert prior.prior_predictive["y"].shape == (1, 1000, len(table))


def test_a_tau_that_overrules_the_likelihoods_is_held(briefly, heartbeats):
    t, y = heartbeats
    fit = bm.fit(y, t=t)
    assert fit.priors().loc["tau", "prior"].startswith("fixed")
    assert fit.priors({"lam": pm.Gamma.dist(2, 1e4)}).loc["lam", "prior"].startswith("Gamma")
    held = fit.priors()["fitted"].drop(["tau", "sigma"]).to_dict()
    band = bm.band(briefly(fit, 100, t=t, priors=held, log_likelihood=False))
    assert (abs(band["estimate"] - y.mean(axis=0)) / band["sd"]).max() < 1
