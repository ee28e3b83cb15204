"""Summaries, files, Dask and PyMC on nested, crossed and survey data."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
from nested_studies import NAMES, ONE, data_and_arguments, fitted, study
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.data.dask import spread

KINDS = ["conditions within", "crossed", "single readings", "survey", "variances within"]


def rows(fit):
    return {name: text for section in fit.summary().sections.values() for name, text in section}


def test_the_summary_counts_the_units():
    assert rows(fitted("two levels"))["clusters"] == "4 (site), holding 8 (subject)"
    assert rows(fitted("crossed"))["crossed with"] == "3 (word)"
    assert rows(fitted("survey"))["strata"] == "2 (arm)"
    balanced = bm.fit(study(trials=(3, 3)), **NAMES, **ONE)
    assert rows(balanced)["band"] == "from the spread over person; 7 degrees of freedom"


def test_each_level_has_its_variance_components():
    rng, (site, subject, trial, t) = np.random.default_rng(0), np.indices((150, 3, 3, 4))
    shapes = {2.0: (150, 1, 1, 1), 1.0: (150, 3, 1, 1), 0.5: (150, 3, 3, 1), 0.25: t.shape}
    y = sum(rng.normal(0, sd, shape) for sd, shape in shapes.items())
    columns = {"site": site, "subject": subject, "trial": trial, "t": t, "y": y}
    table = {name: values.ravel() for name, values in columns.items()}
    fit = bm.fit(table, **NAMES, cluster=["site", "subject"], curve_effect=bm.effects.Polynomial(0))
    found = fit.variance_components
    names = [f"{level}: Polynomial(degree=0)" for level in ("site", "subject", "trial")]
    assert found["component"].values.tolist() == [*names, "noise"]
    assert_allclose(found["sd"], list(shapes), rtol=0.12)
    assert_allclose(found["polynomial_covariance"].squeeze(), found["sd"][:3] ** 2)
    assert rows(fit)[names[0]] == f"sd {found['sd'][0].item():.4g}"


@pytest.mark.parametrize("case", [*KINDS, "no effect", "surface"])
def test_a_saved_fit_answers_as_before(case, tmp_path):
    fit = fitted(case)
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    xr.testing.assert_allclose(loaded.band(), fit.band())
    assert_allclose(loaded.residuals()["standardised"], fit.residuals()["standardised"], atol=1e-9)


@pytest.mark.parametrize("case", KINDS)
def test_dask_gives_the_fit_in_memory(case, monkeypatch, tmp_path):
    monkeypatch.setattr(spread, "_WORK", 300)
    # Batches give the search another start, and few units leave the optimum flat.
    monkeypatch.setattr("bayesmean.estimation.search._TOLERANCE", 1e-6)
    table, arguments = data_and_arguments(case)
    with dask.config.set(scheduler="synchronous"):
        lazy = dd.from_pandas(table.sample(frac=1, random_state=0), npartitions=3, sort=False)
        fit = bm.fit(lazy, **arguments)
    fit.save(tmp_path / "fit.nc")
    loaded, expected = bm.load(tmp_path / "fit.nc"), bm.fit(table, **arguments).band()
    assert rows(loaded)["clusters"] == rows(fitted(case))["clusters"]
    for name in ("lower", "upper"):
        assert np.abs((loaded.band()[name].values - expected[name]) / expected.sd).max() < 0.03


@pytest.mark.parametrize("more", [{"crossed": "word"}, {"group": "arm", "variances": "by group"}])
@pytest.mark.filterwarnings("ignore:.*(R-hat|effective sample)")
def test_sampling_agrees_with_the_exact_fit(more):
    table = study(sites=10, trials=(3, 3), m=5)
    fit = bm.fit(table, **NAMES, **ONE, **more, curve_effect=bm.effects.Polynomial(0))
    t = [0.0, 0.4, 0.8]
    idata = fit.sample(120, tune=50, chains=2, cores=1, seed=0, t=t, predictive=True)
    exact = fit.band(t)
    for band in (bm.band(idata), fit.given(idata).band(t)):
        assert (abs(band.estimate - exact.estimate) / exact.sd).max() < 0.35
        assert_allclose(band.upper - band.lower, exact.upper - exact.lower, rtol=0.35)
    assert idata["log_likelihood"]["y"].sizes["cluster"] == 20
    assert idata["posterior"]["person_polynomial_sd"].mean().item() == pytest.approx(
        fit.variance_components["sd"].sel(component="person: Polynomial(degree=0)").item(), rel=0.2
    )

    def between_people(y):
        return y.values.reshape(-1, 20, 15).mean(axis=2).std(axis=1).mean()

    replicated = between_people(idata["posterior_predictive"]["y"])
    assert replicated == pytest.approx(between_people(idata["observed_data"]["y"]), rel=0.25)


def test_a_survey_is_not_sampled():
    with pytest.raises(ValueError, match="pseudo-likelihood"):
        fitted("survey").sample()


@pytest.mark.parametrize("case", KINDS)
def test_the_order_of_the_rows_does_not_matter(case):
    table, arguments = data_and_arguments(case)
    fit = bm.fit(table[::-1], **arguments)
    assert_allclose(fit.band().to_dataarray(), fitted(case).band().to_dataarray(), atol=1e-4)
