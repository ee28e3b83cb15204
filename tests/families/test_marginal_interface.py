"""How a family is asked for, refused, shown, saved and spread over Dask."""

import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesmean as bm
from bayesmean.model.families import FAMILIES

EPIL = {"t": "period", "y": "y", "curve": "subject"}


@pytest.fixture(scope="module")
def epil():
    return bm.datasets.epil().assign(weeks=lambda d: 2 + d["subject"] % 2)


def test_log_densities_are_those_of_scipy():
    y, eta, size = np.array([0.25, 1.0]), np.array([0.3, -1.0]), np.array([4.0, 3.0])
    mu = np.exp(eta)
    expected = {
        "binomial": stats.binom.logpmf(y * size, size, mu / (1 + mu)),
        "poisson": stats.poisson.logpmf(y * size, mu * size),
        "gamma": stats.gamma.logpdf(y, size / 0.5, scale=mu * 0.5 / size),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(FAMILIES[name].log_density(y, eta, size, 0.5), values)


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"family": "poisson"}, -1),
        ({"family": "poisson"}, 2.5),
        ({"family": "gamma"}, 0),
        ({"family": "binomial"}, 2),
        ({"family": "binomial", "trials": "weeks"}, 4),
        ({"family": "binomial", "trials": "weeks"}, 0.5),
    ],
)
def test_a_reading_out_of_range_is_named_by_its_row(epil, options, value):
    data = epil.assign(y=1.0).set_axis(epil.index + 1000).iloc[::-1].copy()
    data.loc[1017, "y"] = value
    with pytest.raises(ValueError, match=rf"'y' is {value}.* in row 1017"):
        bm.fit(data, **EPIL, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "logistic"}, "family must be one of"),
        ({"trials": "weeks"}, '`trials` is for family="binomial"'),
        ({"family": "binomial", "exposure": "weeks"}, '`exposure` is for family="poisson"'),
        ({"family": "poisson", "weights": "weeks"}, "comes from its `exposure`"),
        ({"family": "poisson", "transform": "log"}, "link takes its place"),
        ({"family": "poisson", "noise": "varying"}, "the family itself"),
        ({"family": "poisson", "solver": "dense"}, "textbook"),
        ({"family": "poisson", "group": "trt", "variances": "by group"}, "few events"),
        ({"family": "poisson", "lam": 0}, "no finite log"),
    ],
)
def test_options_that_cannot_go_with_a_family_are_refused(epil, options, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(epil, **EPIL, **options)


def test_answers_that_rest_on_a_gaussian_likelihood_are_refused(epil):
    fit = bm.fit(epil, **EPIL, family="poisson")
    with pytest.raises(ValueError, match="estimating equations"):
        fit.plan(50, 4)
    with pytest.raises(ValueError, match="estimating equations"):
        _ = fit.log_marginal_likelihood


def test_a_gaussian_summary_names_the_family(epil):
    assert 'family="poisson"' in repr(bm.fit(epil, **EPIL))
    assert "are 0 or 1" in repr(bm.fit(epil.assign(y=epil["y"] > 3), **EPIL))
    assert "family" not in repr(bm.fit(epil.assign(y=epil["y"] + 0.5), **EPIL))


def test_a_summary_gives_odds_ratios(epil):
    fit = bm.fit(epil.assign(y=epil["y"] > 3), **EPIL, covariates="trt", family="binomial")
    assert "odds ratio" in repr(fit)
    assert "log likelihood" not in repr(fit)


def test_a_saved_fit_answers_as_before(epil, tmp_path):
    data = epil.assign(y=epil["y"] * (epil["trt"] == "placebo"))
    fit = bm.fit(data, **EPIL, group="trt", family="poisson", exposure="weeks")
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.band(), fit.band())
    assert repr(loaded) == repr(fit)
    profiles = [each.plot_lam().lines[0].get_xydata() for each in (loaded, fit)]
    np.testing.assert_allclose(*profiles)


def test_dask_gives_the_fit_in_memory(epil):
    options = {"group": "trt", "family": "poisson", "exposure": "weeks"}
    spread = bm.fit(dd.from_pandas(epil, npartitions=3), **EPIL, **options)
    xr.testing.assert_allclose(spread.band(), bm.fit(epil, **EPIL, **options).band(), rtol=5e-3)


def test_one_exposure_stands_for_all_rows(epil):
    per_period = bm.fit(epil, **EPIL, family="poisson").band(2)
    per_day = bm.fit(epil, **EPIL, family="poisson", exposure=14).band(2)
    assert 14 * per_day["upper"] == pytest.approx(float(per_period["upper"]), rel=1e-3)


def test_a_count_without_exposure_is_refused(epil):
    with pytest.raises(ValueError, match=r"row 4.*`exposure` is 0"):
        bm.fit(epil, **EPIL, family="poisson", exposure=1.0 * (epil.index != 4))
