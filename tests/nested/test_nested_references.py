"""Nested fits against lme4, and surveys against R's survey. references.R made the numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nested_studies import NAMES, TWO, study
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm

HERE = Path(__file__).parent
R = {key: np.array(x) for key, x in json.loads((HERE / "references.json").read_text()).items()}
PEOPLE, TIMES = pd.read_csv(HERE / "survey.csv"), [0, 1, 2, 3]
WEIGHTED = {"t": "t", "y": "y", "curve": "person", "sampling_weights": "weight"}
STRATIFIED = WEIGHTED | {"cluster": "psu", "strata": "stratum"}


def freedom_is(band, freedom):
    assert_allclose((band.upper - band.estimate) / band.sd, stats.t.ppf(0.975, freedom), 1e-6)


def test_pupils_within_schools_are_fitted_as_by_lme4():
    fit = bm.fit(
        pd.read_csv(HERE / "egsingle.csv.gz"),
        t="year",
        y="math",
        curve="childid",
        cluster="schoolid",
        covariates=["lowinc", "black"],
        curve_effect=bm.effects.Polynomial(1),
        lam=1e8,
    )
    at_zero = fit.at(lowinc=0, black=0)
    bands = [at_zero.band([0], deriv=k, calibrate=False) for k in (0, 1)]
    bands += [fit.coefficient(name).band([0], calibrate=False) for name in ("lowinc", "black")]
    estimate, sd = np.array([[band.estimate.item(), band.sd.item()] for band in bands]).T
    # The weak priors move a variance by about the square of its relative standard error.
    assert_allclose((estimate - R["egsingle_fixed"]) / R["egsingle_se"], 0, atol=0.03)
    assert_allclose(sd, R["egsingle_se"], rtol=0.03)
    assert fit.sigma == pytest.approx(R["egsingle_sigma"][0], rel=1e-3)
    for level, tolerance in (("schoolid", 0.07), ("childid", 0.04)):
        theirs = R[f"egsingle_{level}"].reshape(2, 2)
        ours = fit.variance_components["polynomial_covariance"].sel(level=level)
        assert abs((ours - theirs) / np.sqrt(np.outer(*[theirs.diagonal()] * 2))).max() < tolerance


@pytest.mark.parametrize("effect", [bm.effects.Polynomial(1), None])
@pytest.mark.parametrize(("name", "design"), [("stratified", STRATIFIED), ("weighted", WEIGHTED)])
def test_unsmoothed_means_are_those_of_svymean(name, design, effect):
    fit = bm.fit(PEOPLE, **design, lam=1e-11, curve_effect=effect)
    band = fit.band(TIMES)
    assert_allclose(band.estimate, R[f"{name}_mean"], rtol=1e-5)
    assert_allclose(band.sd, R[f"{name}_se"], rtol=1e-4)
    freedom_is(band, R[f"{name}_df"][0])
    assert f"; {R[f'{name}_df'][0]} degrees of freedom" in " ".join(repr(fit).split())


def test_groups_are_domains_of_the_whole_design():
    fit = bm.fit(
        PEOPLE, **STRATIFIED, group="sex", lam=1e-11, curve_effect=bm.effects.Polynomial(1)
    )
    band = fit.band(TIMES)
    assert_allclose(band.estimate.values.ravel(), R["domains_mean"], rtol=1e-5)
    assert_allclose(band.sd.values.ravel(), R["domains_se"], rtol=1e-4)
    for sex, freedom in zip("fm", R["domains_df"], strict=True):
        freedom_is(band.sel(group=sex), freedom)
    difference = fit.contrast("m", "f").band(TIMES)
    assert_allclose(difference.sd, R["difference_se"], rtol=1e-4)
    freedom_is(difference, R["stratified_df"][0])


def test_a_covariate_is_that_of_svyglm():
    fit = bm.fit(PEOPLE, **STRATIFIED, covariates=["age"], lam=1e8, curve_effect=None)
    found = fit.coefficients()
    assert_allclose([found.estimate.item(), found.sd.item()], R["age"], rtol=1e-5)


def test_the_unit_of_the_sampling_weights_does_not_matter():
    one, other = (bm.fit(PEOPLE.assign(weight=PEOPLE.weight * x), **STRATIFIED) for x in (1, 1e5))
    assert_allclose(one.band().to_dataarray(), other.band().to_dataarray(), rtol=1e-6)


def test_a_domain_within_one_sampling_unit_is_warned_of():
    table = PEOPLE.assign(town=(PEOPLE.stratum == 0) & (PEOPLE.psu == 0))
    with pytest.warns(RuntimeWarning, match="fewer than two degrees of freedom"):
        bm.fit(table, **STRATIFIED, group="town")


def test_many_equal_clusters_give_the_standard_error_of_their_averages():
    table = study(sites=200, trials=(2, 2))
    table["y"] *= 1 + 3 * (table["t"] == 0.5)  # a spread that the model cannot express
    fit = bm.fit(table, **NAMES, **TWO, curve_effect=bm.effects.Polynomial(1), lam=1e-11)
    sites = table.pivot_table(index="site", columns="t", values="y")
    band = fit.band(sites.columns)
    assert_allclose(band.estimate, sites.mean(), atol=1e-5)
    assert_allclose(band.sd, sites.sem(), rtol=0.05)
    freedom_is(band, 199)
