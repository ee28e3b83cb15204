"""With the hyperparameters fixed a latent model is Gaussian, so it can be checked exactly."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.gradient import verify_grad
from scipy import stats

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline
from bayesmean.pymc.whitening import inverse_root

GRID = np.array([9.0, 12.3, 20.0, 27.7, 31.0])
DOMAIN = (10, 30)
AS_WRITTEN = Mode(linker="py", optimizer="merge")


def readings(common=False):
    """Shuffled rows, in units far from those of the unit scale; unequal curves unless common."""
    data = bm.simulate(6, 4, "common" if common else "independent", seed=3)
    data = data.assign(t=10 + 20 * data.t, y=100 + 7 * data.y, curve=data.curve.map("c{}".format))
    return data.sample(frac=1 if common else 0.8, random_state=0)


def function_of(model, outputs):
    """Outputs as a function of one vector that holds all the value variables, and its size."""
    shapes = [variable.type.shape for variable in model.value_vars]
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    compiled = pytensor.function(
        model.value_vars, outputs, mode=AS_WRITTEN, on_unused_input="ignore"
    )
    return lambda x: compiled(*map(np.reshape, np.split(x, ends[:-1]), shapes)), ends[-1]


def gaussian(model, variable):
    """The exact mean and covariance of a variable, and the sampler's precision matrix."""
    outputs = [model.dlogp(model.free_RVs), model.replace_rvs_by_values([variable])[0].ravel()]
    evaluate, size = function_of(model, outputs)
    slope, value = evaluate(np.zeros(size))
    slopes, values = map(np.array, zip(*map(evaluate, np.eye(size)), strict=True))
    precision, rows = slope - slopes, (values - value).T
    spread = rows @ np.linalg.inv(precision)
    return value + spread @ slope, spread @ rows.T, precision


def fitted_priors(fit):
    """The curve effect's hyperparameters in the user's units."""
    solution = fit._record.solution
    scale, variances, priors = solution.standard.scale, solution.variances.curve, {}
    factor = scale * np.linalg.cholesky(variances.polynomial)
    for i, j in zip(*np.tril_indices_from(factor), strict=True):
        priors[f"polynomial_{i}{j}"] = factor[i, j]
    for process, theta in variances.processes:
        names = [p.name for p in process.parameters(solution.model.mean.prior)]
        priors |= dict(zip(names, np.exp(theta) * [scale, 20][: len(theta)], strict=True))
    return priors


@pytest.mark.parametrize(
    ("common", "effect", "order", "where"),
    [
        (False, Polynomial(3) + Matern(1.5), 2, {"domain": DOMAIN}),
        (True, Polynomial(1), 3, {"domain": DOMAIN}),
        (True, Polynomial(2) + Matern(0.5) + Spline(2), 1, {"period": 20}),
    ],
)
def test_latent_model_is_the_exact_fit(common, effect, order, where):
    data = readings(common)
    t, y, ids = data.t, data.y.to_numpy(), data.curve
    fit = bm.fit(t=t, y=y, curve=ids, curve_effect=effect, order=order, lam=1e-4, **where)
    tau, sigma = fit.sigma / np.sqrt(len(y) * fit.lam), fit.sigma
    with pm.Model() as model:
        g = bm.pymc.spline_prior("g", t, guide=y, curve=ids, tau=tau, order=order, **where)
        steering = {"guide": y - g.values, "noise": sigma}
        u = bm.pymc.effect_prior(
            "u", t, ids, effect, **steering, scale=1, priors=fitted_priors(fit), **where
        )
        pm.Normal("y", g.values + u.values, sigma, observed=y)
        mu = g.conditional("mu", GRID)
    mean, covariance, precision = gaussian(model, mu)
    exact = fit.band(GRID, calibrate=False)
    np.testing.assert_allclose(mean, exact.estimate, rtol=1e-6)
    np.testing.assert_allclose(np.sqrt(covariance.diagonal()), exact.sd, rtol=1e-5)
    # NUTS sees the effects as standard normals with no ridge towards the mean, and sees the mean
    # nearly so where the model has the first fit's curve effect.
    count = np.prod(model["u_z"].type.shape)
    np.testing.assert_allclose(precision[-count:], np.eye(len(precision))[-count:], atol=1e-5)
    if effect == Polynomial(3) + Matern(1.5):
        assert np.linalg.cond(precision) < 5


def line_and_matern(s, t):
    left, right = (np.column_stack([np.ones(len(x)), np.sqrt(3) * (x - 20) / 10]) for x in (s, t))
    factor, x = np.array([[3.0, 0], [-1, 2]]), np.sqrt(3) * abs(np.subtract.outer(s, t)) / 5
    return left @ factor @ factor.T @ right.T + 16 * (1 + x) * np.exp(-x)


FIXED = {
    "effect": Polynomial(1) + Matern(1.5),
    "scale": 1,
    "domain": DOMAIN,
    "priors": {"polynomial_00": 3, "polynomial_10": -1, "polynomial_11": 2}
    | {"matern32_sd": 4, "matern32_length": 5},
}


def test_effects_at_new_times_are_kriging_whatever_the_guide():
    data = readings()
    data = pd.concat([data, data[:2]])  # tied times within a curve
    t, y = data.t.to_numpy(), data.y.to_numpy() - 100
    with pm.Model() as model:
        noise = np.linspace(1, 9, len(t))
        u = bm.pymc.effect_prior("u", t, data.curve, guide=np.cos(t), noise=noise, **FIXED)
        pm.Normal("y", u.values, 2.0, observed=y)
        new = u.conditional("new", GRID, curves=["c4"])
    mean, covariance, _ = gaussian(model, new)
    own = data.curve == "c4"
    cross = line_and_matern(GRID, t[own])
    gain = cross @ np.linalg.inv(line_and_matern(t[own], t[own]) + 4 * np.eye(own.sum()))
    np.testing.assert_allclose(mean, gain @ y[own], atol=1e-5)
    np.testing.assert_allclose(covariance, line_and_matern(GRID, GRID) - gain @ cross.T, atol=1e-5)


def test_long_curves_are_thinned_to_their_knots():
    t = np.linspace(10, 30, 100)
    with pm.Model() as model:
        u = bm.pymc.effect_prior("u", t, np.zeros(100), guide=0, noise=1, **FIXED)
    _, covariance, precision = gaussian(model, u.values)
    assert len(precision) == 32
    np.testing.assert_allclose(covariance, line_and_matern(t, t), atol=0.02)


def test_whitening_leaves_the_marginal_likelihood_of_free_hyperparameters():
    """The Jacobian matters only once they vary. At any z the density is then that of y and z."""
    data = readings()
    t, y = data.t.to_numpy(), data.y.to_numpy() - 100
    with pm.Model() as model:
        sigma = pm.Flat("sigma")
        free = FIXED | {"priors": FIXED["priors"] | {"matern32_length": 5 * pm.Flat("stretch")}}
        u = bm.pymc.effect_prior("u", t, data.curve, guide=y, noise=sigma, **free)
        pm.Normal("y", u.values, sigma, observed=y)
    evaluate, size = function_of(model, [model.logp(), model.dlogp(model.free_RVs)])
    z = np.random.default_rng(0).normal(size=size - 2)
    same = np.equal.outer(data.curve.to_numpy(), data.curve.to_numpy())
    for noise in (0.3, 4.0):
        point = np.r_[noise, 1.0, z]
        density, slope = evaluate(point)
        marginal = stats.multivariate_normal(
            cov=same * line_and_matern(t, t) + noise**2 * np.eye(len(t))
        )
        assert density == pytest.approx(marginal.logpdf(y) + stats.norm.logpdf(z).sum(), abs=1e-4)
        steps = 1e-5 * np.eye(size)[:3]
        numeric = [(evaluate(point + h)[0] - evaluate(point - h)[0]) / 2e-5 for h in steps]
        np.testing.assert_allclose(slope[:3], numeric, rtol=1e-4)


def test_prior_draws_do_not_see_the_guide():
    data = readings()
    t, y = data.t.to_numpy(), data.y.to_numpy()
    with pm.Model():
        g = bm.pymc.spline_prior("g", t, guide=y, curve=data.curve, tau=1e-3, polynomial_sd=2)
        u = bm.pymc.effect_prior("u", t, data.curve, guide=y - g.values, noise=1, **FIXED)
    means, effects = pm.draw([g.values[t.argmax()], u.values[0]], 500, random_seed=0)
    assert stats.kstest(means, stats.norm(0, 2 * np.sqrt(1 + 3)).cdf).pvalue > 0.01
    assert (
        stats.kstest(effects, stats.norm(0, line_and_matern(t, t)[0, 0] ** 0.5).cdf).pvalue > 0.01
    )


def test_default_priors_and_dates_are_in_the_users_units():
    data = readings()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.t, "D")
    with pm.Model() as model:
        bm.pymc.effect_prior("u", dates, data.curve, guide=data.y, noise=1, scale=7)
    gaps = data.sort_values("t").groupby("curve").t.diff()
    close, long = np.quantile(gaps[gaps > 0], 0.05, method="inverted_cdf"), np.ptp(data.t) / 2
    close = 2 * long * np.exp(np.round(20 * np.log(close / (2 * long))) / 20)  # gaps are binned
    sd = max(np.log(long / close) / 5, 0.4)
    expected = {
        "u_matern32_length": stats.lognorm(sd, scale=long * np.exp(-2 * sd)),
        "u_matern32_sd": stats.halfnorm(scale=7),
        "u_polynomial_33": stats.halfnorm(scale=7 / 9),
    }
    for name, prior in expected.items():
        assert pm.logp(model[name], 2.0).eval() == pytest.approx(prior.logpdf(2.0))


def test_inverse_root_and_its_gradient():
    rng = np.random.default_rng(0)
    half = rng.normal(size=(3, 4, 6))
    root = inverse_root(half @ half.mT).eval()
    np.testing.assert_allclose(
        root, np.linalg.inv(np.linalg.cholesky(half @ half.mT)).mT, atol=1e-12
    )
    verify_grad(lambda x: inverse_root(x @ x.mT), [half], rng=rng)
    assert np.isnan(inverse_root(-np.ones((1, 1, 1))).eval()).all()


T, IDS, Y = [0.0, 1, 2, 0, 1, 3], list("aaabbb"), [1.0, 3, 2, 2, 5, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": None}, "but not neither"),
        ({"tau": 1.0}, "but not both"),
        ({"scale": -1}, "`scale` must be a positive number"),
        ({"t": [np.nan, *T[1:]]}, "`t` has a missing value in row 0"),
        ({"guide": Y[1:]}, "`guide` has 5 values"),
        ({"guide": [np.nan, *Y[1:]]}, "`guide` has a missing value"),
        ({"guide": pt.vector()}, "Give fixed numbers"),
        ({"knots": 2}, "`knots` must be a whole number from 3"),
        ({"domain": (1, 2)}, "outside the `domain`"),
    ],
)
def test_spline_refusals(change, message):
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        bm.pymc.spline_prior("g", **{"t": T, "guide": Y, "curve": IDS, "scale": 1} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"priors": {"matern32_len": 1}}, "Did you mean 'matern32_length'"),
        ({"priors": {"matern32_sd": 0}}, "`matern32_sd` must be a positive number"),
        ({"noise": 0}, "Give a positive number"),
        ({"noise": pt.zeros(5)}, "`noise` has the shape"),
        ({"curve": IDS[1:]}, "`curve` has 5 values"),
        ({"curve": [None, *IDS[1:]]}, "`curve` has a missing value"),
        ({"effect": "matern"}, "must be a sum of bm.effects"),
    ],
)
def test_effect_refusals(change, message):
    arguments = {"t": T, "curve": IDS, "guide": Y, "noise": 1, "scale": 1}
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        bm.pymc.effect_prior("u", **arguments | change)
