"""The subject-level model of counts and yes/no readings, and its draws."""

import warnings

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial
from bayesmean.latent import propagation
from bayesmean.latent.logistic import above_zero
from bayesmean.latent.observations import Linked, Located
from bayesmean.model.families import FAMILIES
from bayesmean.results import subject_level

NAMES = {"t": "t", "y": "y", "curve": "id", "curve_effect": Polynomial(0)}
SIZES = {"binomial": {"trials": "size"}, "poisson": {"exposure": "size"}}
T = np.linspace(0, 1, 6)


def study(family, n=60, size=5):
    """The table, each subject's curve, and the mean of all such curves."""
    rng = np.random.default_rng(1)
    inverse = {"binomial": special.expit, "student": np.asarray}.get(family, np.exp)
    curves = inverse(T - 0.5 + rng.normal(0, 0.8, (n, 1)))
    y = {
        "binomial": lambda: rng.binomial(size, curves),
        "poisson": lambda: rng.poisson(size * curves),
        "gamma": lambda: rng.gamma(9, curves / 9),
        "student": lambda: curves + 0.3 * rng.standard_t(4, curves.shape),
    }[family]()
    table = pd.DataFrame({"id": np.arange(n).repeat(6), "t": np.tile(T, n), "y": y.ravel()})
    everyone = stats.norm(0, 0.8).ppf(np.linspace(0, 1, 4001)[1::2, None])
    return table.assign(size=size), curves, inverse(T - 0.5 + everyone).mean(axis=0)


def fitted(family, table, **options):
    return bm.fit(table, **NAMES, family=family, **SIZES.get(family, {}), **options)


def briefly(fit, draws=100, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains are too short")
        return fit.sample(draws, tune=30, chains=1, cores=1, seed=0, t=T, **options)


@pytest.mark.parametrize(
    ("family", "y", "size", "density"),
    [
        ("binomial", 1.0, 1, lambda f, _: special.expit(f)),
        ("binomial", 0.25, 8, lambda f, _: stats.binom.pmf(2, 8, special.expit(f))),
        ("poisson", 1.5, 2, lambda f, _: stats.poisson.pmf(3, 2 * np.exp(f))),
        ("gamma", 1.5, 1, lambda f, s: stats.gamma.pdf(1.5, s**-2, scale=np.exp(f) * s**2)),
        ("student", 6.0, 4, lambda f, s: stats.t.pdf(6, 4, f, s / 2)),
        ("gaussian", 1.0, 1, lambda f, s: stats.norm.pdf(1, f, s)),
    ],
)
@pytest.mark.parametrize("variance", [0.1, 4.0])
def test_a_readings_density_is_averaged_as_a_fine_grid_does(family, y, size, density, variance):
    f, own = np.linspace(-20, 20, 8001), (FAMILIES[family], np.array([y]), np.array([1.0 * size]))
    nugget = family in SIZES and size > 1

    def weights(mean=-0.5, sigma=0.5):
        spread = np.sqrt(variance + nugget * (sigma**2 - 0.25))
        return density(f, sigma) * stats.norm.pdf(f, mean, spread) * (f[1] - f[0])

    seen = Located(*own, True, np.zeros(1, int), 1.0)
    seen = seen if own[0].link == "identity" else Linked(*own, nugget or family == "gamma")
    centre = np.average(f, weights=weights())
    near = [[centre], [np.average((f - centre) ** 2, weights=weights())]]
    found = seen.tilted(np.array([[-0.5], [variance]]), np.array(near), 0.25)
    low, log_z, high = (np.log(weights(-0.5 + h).sum()) for h in (-1e-3, 0, 1e-3))
    rise = np.log(weights(sigma=0.5 * np.exp(1e-5)).sum()) - log_z
    expected = log_z, (high - low) / 2e-3, (high - 2 * log_z + low) / 1e-6, rise / 1e-5
    assert_allclose(np.ravel(found), expected, rtol=2e-3, atol=2e-3)


def test_the_likelihood_of_a_random_intercept_is_that_of_quadrature():
    """For single yes/no readings, with the line's coefficients integrated over a grid."""
    table = study("binomial", 150, 1)[0]
    model, y = fitted("binomial", table, lam=1e9).model(), table["y"].to_numpy().reshape(-1, 6)
    (potential,), (log_sd,) = model.replace_rvs_by_values(model.potentials), model.value_vars
    ours = pytensor.function([log_sd], potential, mode="FAST_COMPILE")
    x, w = np.polynomial.hermite_e.hermegauss(30)
    patterns, counts = np.unique(y, axis=0, return_counts=True)
    a, b = np.meshgrid(np.linspace(-1.8, 0.8, 27), np.linspace(-0.4, 2.4, 27))

    def exact(sd):
        f = (a[..., None] + b[..., None] * T)[:, :, None] + sd * x[:, None]
        each = np.exp(f @ patterns.T - np.logaddexp(0, f).sum(axis=-1, keepdims=True))
        return special.logsumexp(np.log(w @ each) @ counts)

    found, expected = np.transpose([[ours(np.log(sd)), exact(sd)] for sd in (0.4, 0.8, 1.2)])
    assert np.ptp(expected) > 2
    assert_allclose(np.diff(found), np.diff(expected), atol=0.2)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_single_curves_are_covered_and_a_newcomer_is_like_a_fitted_twin(family):
    table, curves, _ = study(family)
    fit = fitted(family, table)
    found = fit.predict(T)
    assert 0.89 < float(((found["lower"] < curves) & (curves < found["upper"])).mean()) < 0.99
    twins, own = fit.predict(T, new=table[:18]), found.isel(curve=slice(3))
    assert float((abs(twins["estimate"] - own["estimate"]) / own["sd"]).max()) < 0.3
    residuals = fit.residuals()
    assert_allclose(residuals["trajectory"], found["estimate"].values.ravel(), rtol=0.02)
    assert_allclose(residuals["mean"][:6], fit.mean(T))
    assert residuals["standardised"].std() == pytest.approx(1, abs=0.15)
    with pytest.raises(ValueError, match="not normal"):
        fit.predict(T, target="reading")


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "student"])
def test_mu_is_the_mean_of_the_curves_and_replicates_are_like_the_readings(family):
    table, _, mean = study(family)
    idata = briefly(fitted(family, table), predictive=True)
    band = bm.band(idata)
    assert float((abs(band["estimate"] - mean) / band["sd"]).max()) < 3
    assert ("typical" in idata.posterior) == ("lam" not in idata.posterior) == (family != "student")
    if family in ("poisson", "gamma"):
        variance = idata.posterior["polynomial_sd"][..., 0] ** 2
        variance += (family == "poisson") * idata.posterior["sigma"] ** 2
        assert_allclose(idata.posterior["mu"], idata.posterior["typical"] * np.exp(variance / 2))
    assert_allclose(idata.observed_data["y"], table["y"])
    drawn = idata.posterior_predictive["y"].to_numpy()[0].reshape(-1, 60, 6)
    for statistic in (lambda y: y.mean(axis=(-2, -1)), lambda y: np.abs(np.diff(y)).mean((-2, -1))):
        assert (
            0.02
            < (statistic(drawn) < statistic(table["y"].to_numpy().reshape(60, 6))).mean()
            < 0.98
        )


def test_held_out_densities_are_those_of_quadrature():
    table = study("poisson", 300)[0]
    fit = fitted("poisson", table, lam=1e9)
    priors, y = {"sigma": 1e-3, "polynomial_00": 0.8}, table["y"].to_numpy().reshape(-1, 6)
    idata = briefly(fit, priors=priors)
    typical = idata.posterior["typical"].median(["chain", "draw"]).to_numpy()
    u = stats.norm(0, 0.8).ppf(np.linspace(0, 1, 2001)[1::2, None, None])
    each = stats.poisson.logpmf(y, 5 * typical * np.exp(u))
    whole = special.logsumexp(each.sum(axis=-1), axis=0, b=1 / len(u))
    assert np.median(abs(idata.log_likelihood["y"][0, 0] - whole)) < 0.03
    single = briefly(fit, 4, priors=priors, log_likelihood="reading").log_likelihood["y"][0, 0]
    rest = special.logsumexp(each.sum(axis=-1, keepdims=True) - each, axis=0, b=1 / len(u))
    assert np.median(abs(single - (whole[:, None] - rest).ravel())) < 0.02


def test_a_yes_or_no_has_no_sigma_and_no_lam():
    fit = fitted("binomial", study("binomial", 40, 1)[0])
    assert list(fit.priors().index) == list(fit.model().named_vars)[:-1] == ["tau", "polynomial_00"]
    prior = fit.sample_prior(20, seed=0, t=T)
    assert set(np.unique(prior.prior_predictive["y"])) == {0, 1}
    with pytest.raises(ValueError, match="has only"):
        fit.priors({"sigma": 1})
    with pytest.raises(ValueError, match="no spline"):
        fit.given(prior)


def test_draws_of_a_censored_fit_answer_at_other_times():
    table = study("student")[0]
    fit = bm.fit(table.assign(y=table["y"].clip(-0.5)), **NAMES, censored=table["y"] < -0.5)
    given = fit.given(briefly(fit))
    for ask in (lambda x: x.band([0.1, 0.5]), lambda x: x.predict([0.1, 0.5], curves=[0, 1])):
        ours, exact = ask(given), ask(fit)
        assert float((abs(ours["estimate"] - exact["estimate"]) / exact["sd"]).max()) < 0.4
        assert_allclose(ours["sd"], exact["sd"], rtol=0.3)


def test_a_model_that_misses_the_datas_mean_is_not_sampled():
    """A third of the subjects never count anything, which no normal effect on the log can say."""
    table = study("poisson", 90, 30)[0]
    fit = fitted("poisson", table.assign(y=table["y"] * (table["id"] % 3 > 0)))
    with pytest.raises(ValueError, match="times what the readings show"):
        fit.sample()


def test_toenail_agrees_with_lme4s_adaptive_quadrature():
    """glmer(severe ~ treatment * month + (1 | patient), family = binomial, nAGQ = 50)"""
    names = {"t": "month", "y": "severe", "curve": "patient", "group": "treatment"}
    fit = bm.fit(bm.datasets.toenail(), **NAMES | names, family="binomial", lam=1e9)
    assert fit.priors().loc["polynomial_00", "fitted"] == pytest.approx(4.01, rel=0.1)
    typical = fit.predict([0], new={"treatment": "itraconazole"})["estimate"].item()
    assert special.logit(typical) == pytest.approx(-1.62, abs=0.43 / 2)


def test_mu_has_no_wild_draws_between_few_times():
    names = {"t": "period", "curve": "subject"}
    fit = bm.fit(bm.datasets.epil(), **NAMES | names, family="poisson")
    with pytest.warns(RuntimeWarning, match="too short"):
        idata = fit.sample(300, tune=30, chains=1, seed=0, t=[2, 2.5], log_likelihood=False)
    at, between = bm.band(idata)["sd"].values
    assert between < 1.5 * at


def test_a_subject_without_readings_needs_no_exposure():
    fit = fitted("poisson", study("poisson")[0])
    assert_allclose(np.log(fit.predict(T, new={})["estimate"][0]), T - 0.5, atol=3 * 0.8 / 60**0.5)


def test_an_emulator_saves_sweeps_and_leaves_the_likelihood_as_it_is(monkeypatch):
    fit = fitted("binomial", study("binomial", 150, 1)[0])._record
    kept, rng = subject_level.of(fit, "test").kept("test"), np.random.default_rng(0)
    thetas = kept.solution.theta + rng.normal(0, [0.5, 0, 0.5], (40, 3))
    quick = propagation.emulated(kept.likelihood, thetas[:20], None)
    exact, sweeps, left_out = propagation.within(kept.likelihood, 1e-12), [], propagation.left_out
    expected = [exact.at(theta).deviance for theta in thetas[20:]]
    monkeypatch.setattr(propagation, "left_out", lambda *x: sweeps.append(1) or left_out(*x))
    assert_allclose([quick.at(theta).deviance for theta in thetas[20:]], expected, atol=0.2)
    assert len(sweeps) < 1.3 * len(expected)


def test_the_chance_of_a_yes_is_right_far_into_both_tails():
    mean, f = np.linspace(-40, 40, 17), np.linspace(-150, 150, 3001)[:, None]
    expected = np.log((special.expit(f) * stats.norm.pdf(f, mean, 10)).sum(axis=0) / 10)
    assert_allclose(above_zero(mean, np.full(17, 100.0))[0], expected, rtol=1e-3)
    assert np.isfinite(above_zero(np.array([-1e6, 1e6]), np.ones(2))).all()


def test_a_drawn_share_is_as_uncertain_at_any_scale_of_the_link():
    """Single yes/no readings hardly tell that scale, and the draws roam far from the fitted one."""
    table = study("binomial", 80, 1)[0]
    fit = bm.fit(table, **NAMES | {"curve_effect": Polynomial(0) + Matern(0.5)}, family="binomial")
    priors = {"polynomial_00": 4.0, "matern12_sd": 8.0}
    band = bm.band(briefly(fit, 150, priors=priors, log_likelihood=False))
    assert float((band["sd"] / fit.band(T)["sd"]).mean()) == pytest.approx(1, abs=0.25)


def test_a_difference_of_shares_stays_between_minus_one_and_one():
    y = np.repeat([[0, 0, 0, 0], [0, 1, 1, 1]], 4, axis=0)
    y[0, 2] = 1
    fit = bm.fit(y, t=np.arange(4), group=list("aaaabbbb"), family="binomial")
    assert fit.contrast("b", "a").band(prob=0.999)["upper"].max() == 1
    assert fit.contrasts().band(prob=0.999, simultaneous=True)["upper"].max() == 1
    assert fit.change(since=0).band(prob=0.999)["upper"].max() == 1
    assert 1 < fit.contrast("b", "a").change(since=0).band(prob=0.999)["upper"].max() <= 2
    assert fit.contrast("b", "a", scale="ratio").band(3)["upper"] > 2
