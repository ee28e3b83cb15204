"""What `sample` returns, what takes it up, and what is refused."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline
from bayesmean.results.sampling import priors_of

GAP = 40 * np.exp(-3)  # a gap of 2 in 40, whose log is rounded to a twentieth


def test_the_defaults_converge_without_a_warning():
    fit = bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None)
    with np.testing.assert_no_warnings():
        idata = fit.sample(seed=0, t=[10, 20], cores=1, chains=2, log_likelihood=False)
    summary = az.summary(idata, round_to="none")
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 400
    assert summary.loc["sigma", "mean"] == pytest.approx(fit.sigma, rel=0.03)


def test_the_result_has_named_variables_and_arviz_reads_it(idata):
    assert {name: x.dims[2:] for name, x in idata.posterior.data_vars.items()} == {
        "mu": ("group", "t"),
        "coefficient": ("covariate",),
        "lam": (),
        "tau": (),
        "sigma": (),
        "polynomial_sd": ("term",),
        "polynomial_corr": ("pair",),
    }
    assert az.summary(idata, var_names="coefficient")["mean"].item() == pytest.approx(2, abs=1)
    az.plot_trace(idata, var_names=["sigma"])
    az.plot_energy(idata)
    plot = az.plot_ppc if hasattr(az, "plot_ppc") else az.plot_ppc_dist
    plot(idata.isel(draw=slice(25)))
    assert len(plt.get_fignums()) == 3


@pytest.mark.parametrize("simultaneous", [False, True])
def test_the_band_is_laid_out_like_the_exact_one_and_holds_its_share(fit, idata, simultaneous):
    band = bm.band(idata, prob=0.8, simultaneous=simultaneous)
    exact = fit.band(np.linspace(10, 18, 17), prob=0.8, simultaneous=simultaneous)
    xr.testing.assert_identical(xr.zeros_like(band), xr.zeros_like(exact))
    inside = (idata.posterior["mu"] >= band["lower"]) & (idata.posterior["mu"] <= band["upper"])
    share = (inside.all("t") if simultaneous else inside).mean(["chain", "draw"])
    np.testing.assert_allclose(share, 0.8, atol=0.005)


def test_a_fit_given_stored_draws_answers_from_them(fit, idata, tmp_path):
    idata.to_netcdf(tmp_path / "draws.nc")
    stored = az.from_netcdf(tmp_path / "draws.nc")
    xr.testing.assert_identical(bm.band(stored), bm.band(idata))
    given, mu = fit.given(stored), idata.posterior["mu"]
    answers = [
        (given.band(mu["t"].values), mu),
        (given.contrast("b", "a").band(12), mu.sel(t=12).diff("group").squeeze(drop=True)),
        (given.coefficients(), idata.posterior["coefficient"]),
        (given.area(), mu.integrate("t")),
    ]
    for answer, draws in answers:
        mean, sd = draws.mean(["chain", "draw"]), draws.std(["chain", "draw"])
        assert np.abs((answer["estimate"] - mean) / sd).max() < 0.4
        np.testing.assert_allclose(answer["sd"], sd, rtol=0.2)
    slope, exact = given.band(14, deriv=1), fit.band(14, deriv=1, calibrate=False)
    assert np.abs((slope["estimate"] - exact["estimate"]) / exact["sd"]).max() < 0.4
    assert given.draws([11, 12], n=700, seed=0).shape == (700, 2, 2)
    assert given.contrast("b", "a").p_value([12, 14]) >= 1 / 500
    peak, exact = given.peak(between=(12, 18)), fit.peak(between=(12, 18))
    np.testing.assert_allclose(peak["time"], exact["time"], atol=0.2)
    predicted, plain = given.predict([12.5]), fit.predict([12.5])
    assert 0 < np.abs((predicted["estimate"] - plain["estimate"]) / plain["sd"]).max() < 0.5


def test_draws_of_another_fit_are_refused(table, fit, idata):
    options = {"group": "arm", "covariates": ["dose"], "curve_effect": Polynomial(1)}
    with pytest.raises(ValueError, match="another fit"):
        bm.fit(table, t="t", y="y", curve="id", **options).given(idata)
    with pytest.raises(ValueError, match="whole result"):
        fit.given(idata.posterior)


def test_zoned_times_and_mixed_labels_survive_netcdf(table, held, tmp_path):
    table = table.assign(
        t=pd.Timestamp("2024-03-15", tz="Europe/Paris") + pd.to_timedelta(table["t"], "D"),
        id=table["id"].astype(object).replace("c0", 0),
        arm=table["arm"].astype("category"),
    )
    fit = bm.fit(table, t="t", y="y", curve="id", group="arm", curve_effect=Polynomial(0))
    fit.sample(10, chains=1, priors=held(fit)).to_netcdf(tmp_path / "draws.nc")
    band = bm.band(az.from_netcdf(tmp_path / "draws.nc"))
    pd.testing.assert_index_equal(band.get_index("t"), fit.band().get_index("t"), exact=False)
    assert band.get_index("t").tz == table["t"].dt.tz
    one = fit.sample(10, chains=1, priors=held(fit), t=table["t"][0])
    one.to_netcdf(tmp_path / "one.nc")
    assert bm.band(one)["t"].identical(fit.band(table["t"][0])["t"])


@pytest.mark.parametrize("effect", [None, Spline(2) + Polynomial(1), Matern(0.5)])
def test_a_fixed_lam_stays_fixed(table, briefly, effect):
    fit = bm.fit(table, t="t", y="y", curve="id", curve_effect=effect, lam=1e-4)
    posterior = briefly(fit, t=[10]).posterior
    np.testing.assert_allclose(posterior["lam"], 1e-4)
    assert posterior["sigma"].std() > 0


def test_a_smooth_covariate_has_its_own_lam_and_curve(table, held):
    options = {"covariates": [bm.smooth("dose")], "curve_effect": Polynomial(0)}
    fit = bm.fit(table, t="t", y="y", curve="id", **options)
    idata = fit.sample(400, chains=1, seed=0, t=[11, 15], priors=held(fit))
    exact = fit.coefficient("dose").band([11, 15], calibrate=False)
    band = bm.band(idata, var_name="smooth_coefficient").squeeze()
    assert np.abs((band["estimate"] - exact["estimate"]) / exact["sd"]).max() < 4 / 400**0.5
    np.testing.assert_allclose(idata.posterior["tau_dose"], held(fit)["tau_dose"])


def test_a_seed_repeats_in_one_process_and_in_two(fit, briefly):
    runs = [briefly(fit, 5, tune=20, chains=2, cores=cores, t=[10]) for cores in (1, 2)]
    xr.testing.assert_equal(runs[0].posterior["mu"], runs[1].posterior["mu"])


def test_nutpie_finds_the_same_posterior(fit, idata, briefly):
    other = briefly(fit, 250, tune=100, nuts_sampler="nutpie", t=[10], log_likelihood=False)
    ours, theirs = idata.posterior["sigma"], other.posterior["sigma"]
    assert abs(theirs.mean() - ours.mean()) < 0.4 * ours.std()
    assert float(theirs.std() / ours.std()) == pytest.approx(1, abs=0.3)


def test_default_priors_follow_the_units_and_are_printed(table, held, capsys, monkeypatch):
    fit = bm.fit(table, t="t", y="y", curve="id")
    other = bm.fit(table.assign(y=1000 * table["y"], t=table["t"] / 4), t="t", y="y", curve="id")
    for ours, theirs in zip(*(priors_of(x._record).entries for x in (fit, other)), strict=True):
        sizes = [x.unit * x.parameter.scale * x.parameter.median for x in (ours, theirs)]
        if ours.parameter.family == "LogNormal":
            assert sizes[1] == pytest.approx(sizes[0] / 4)
        else:
            assert sizes[1] == pytest.approx(1000 * sizes[0], rel=1e-3)
    assert fit.priors().loc["sigma", "fitted"] == pytest.approx(fit.sigma)
    assert fit.priors({"sigma": pm.Gamma.dist(3, 2)}).loc["sigma", "prior"].startswith("Gamma(3")
    monkeypatch.setattr("bayesmean._runtime._Task.shown", True)
    fit.sample(4, chains=1, priors=held(fit) | {"sigma": 2}, t=[10])
    assert "fixed at 2 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("readings", "degree", "ends"),
    [(21, 2, [GAP, 20]), (21, 1, [GAP, 12 * np.exp(3)]), (5, 3, [20 / np.exp(2), 20])],
)
def test_the_lengths_prior_lies_between_noise_and_the_polynomial(readings, degree, ends):
    y = np.random.default_rng(0).normal(size=(8, readings))
    effect = bm.effects.Polynomial(degree) + bm.effects.Matern(1.5)
    fit = bm.fit(y, t=np.linspace(0, 40, readings), curve_effect=effect)
    length = priors_of(fit._record).entries[-1]
    found = length.unit * length.parameter.median * np.exp(length.parameter.scale * np.r_[-3, 2])
    assert found == pytest.approx(ends)


def test_a_bad_run_says_so(fit, monkeypatch):
    monkeypatch.setattr("bayesmean.pymc.integrator.LONGEST_STEP", np.inf)
    monkeypatch.setattr("bayesmean.pymc.integrator._FIRST_STEP", 10.0)
    with pytest.warns(RuntimeWarning) as caught:
        fit.sample(30, tune=40, chains=2, cores=1, seed=0, t=[10], target_accept=0.01)
    text = " ".join(str(warning.message) for warning in caught)
    for words in ("diverged", "target_accept=0.995", "R-hat", "effective sample size"):
        assert words in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"chains": 1.5}, "chains must be"),
        ({"target_accept": 90}, "target_accept must"),
        ({"nuts_sampler": "stan"}, "nuts_sampler must"),
        ({"t": []}, "t is empty"),
        ({"priors": {"noise": 1}}, "has only .*'sigma'"),
        ({"priors": {"sigma": -1}}, "must be positive"),
        ({"priors": {"sigma": "wide"}}, "PyMC distribution"),
        ({"priors": {"sigma": pm.Poisson.dist(3)}}, "continuous"),
        ({"priors": {"sigma": pm.Normal.dist()}}, "negative values"),
        ({"priors": {"sigma": pm.HalfFlat.dist()}}, "improper"),
        ({"priors": {"lam": 1e-3, "tau": 2}}, "only one of them"),
    ],
)
def test_bad_arguments_are_named(fit, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit.sample(**options)


def test_an_interpolant_has_no_posterior(table):
    with pytest.raises(ValueError, match="lam=0"):
        bm.fit(table, t="t", y="y", curve="id", curve_effect=None, lam=0).sample()
