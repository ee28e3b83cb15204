"""A covariate whose effect is a curve in the covariate itself."""

import numpy as np
import pandas as pd
import pytest

import bayesmean as bm

COLUMNS = {"t": "t", "y": "y", "curve": "id"}
AGES = np.linspace(25, 75, 11)


def bend(age):
    return np.sin(age / 10)


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 80
    table = pd.DataFrame({"id": np.arange(n).repeat(4), "t": np.tile([0, 1, 2, 4.0], n)})
    table = table.assign(age=rng.uniform(20, 80, n).repeat(4), arm=table["id"] % 2)
    table["dose"] = rng.uniform(0, 2, len(table))
    noise = rng.normal(0, 0.3, n).repeat(4) + rng.normal(0, 0.2, len(table))
    return table.assign(y=np.sqrt(table["t"]) + bend(table["age"]) + table["dose"] / 2 + noise)


@pytest.fixture(scope="module")
def fit(table):
    return bm.fit(table, **COLUMNS, group="arm", covariates=[bm.nonlinear("age"), "dose"])


def test_the_band_holds_the_centred_truth_and_its_slope(fit, table):
    effect = fit.effect("age")
    for deriv, truth in enumerate([bend(AGES) - bend(table["age"]).mean(), np.cos(AGES / 10) / 10]):
        band = effect.band(AGES, simultaneous=True, deriv=deriv)
        assert ((band["lower"] < truth) & (truth < band["upper"])).all()
        assert band["sd"].max() < np.ptp(truth) / 5
    assert fit.test()["p_value"]["age"] < 1e-6
    assert fit.coefficients()["covariate"].values.tolist() == ["dose"]


def test_means_and_new_subjects_differ_by_the_effect(fit):
    gap = fit.effect("age").change(since=30).mean(60)
    np.testing.assert_allclose(fit.at(age=60).mean(2) - fit.at(age=30).mean(2), gap)
    old, young = (fit.predict([2], new={"arm": 0, "dose": 1, "age": x}) for x in (60, 30))
    np.testing.assert_allclose(old["estimate"].values - young["estimate"].values, gap, rtol=1e-6)


def test_the_dense_formula_agrees(table):
    options = {"covariates": [bm.nonlinear("age"), bm.nonlinear("dose")], "adaptive": False}
    fast, dense = (bm.fit(table, **COLUMNS, **options, solver=x) for x in ("auto", "dense"))
    assert fast.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1e-5)
    assert fast.edf == pytest.approx(dense.edf)
    bands = [x.effect("age").band(AGES, calibrate=False).to_dataframe() for x in (fast, dense)]
    pd.testing.assert_frame_equal(*bands, rtol=1e-4)
    curved, straight = (x.edf for x in fast._record.solution.model.mean.ridges)
    assert curved > 3 > straight


def test_a_saved_fit_keeps_the_effect(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.effect("age").band().equals(fit.effect("age").band())
    np.testing.assert_allclose(loaded.predict([1])["sd"], fit.predict([1])["sd"], rtol=1e-6)


def test_the_two_kinds_of_curve_point_to_each_other(fit, table):
    with pytest.raises(ValueError, match=r"Use effect\('age'\)"):
        fit.coefficient("age")
    with pytest.raises(ValueError, match="use coefficient"):
        fit.effect("dose")
    with pytest.raises(ValueError, match="needs numbers"):
        bm.fit(table.astype({"arm": "category"}), **COLUMNS, covariates=[bm.nonlinear("arm")])


def test_two_distinct_values_are_tested_as_a_line(table):
    curved, straight = (
        bm.fit(table, **COLUMNS, covariates=[arm]).test() for arm in (bm.nonlinear("arm"), "arm")
    )
    pd.testing.assert_frame_equal(curved, straight, rtol=0.03)


def test_single_numbers_and_components_make_tidy_tables(fit):
    row = fit.effect("age").mean(50).to_dataframe()
    assert row.to_dict("records") == [{"t": 50, "estimate": fit.effect("age").mean([50]).item()}]
    assert fit.covariance(2).to_dataframe().shape == (1, 3)
    assert set(fit.components(2).to_dataframe().index.names) == {"component", "t"}
    assert fit.predict(between=(1, 2))["t"].values[[0, -1]].tolist() == [1, 2]


def test_mgcv_agrees():
    """gamm(log(y + 1) ~ period + s(base, k=14), random=list(subject=~1), method="REML")."""
    epil = bm.datasets.epil().assign(y=lambda d: np.log1p(d["y"]))
    options = {"covariates": [bm.nonlinear("base")], "curve_effect": bm.effects.Polynomial(0)}
    fit = bm.fit(epil, t="period", y="y", curve="subject", **options)
    band = fit.effect("base").band([10, 25, 50, 100, 150], calibrate=False)
    estimate, se = np.array(
        [[-0.585, -0.125, 0.573, 1.552, 2.511], [0.071, 0.038, 0.087, 0.208, 0.41]]
    )
    assert (abs(band["estimate"] - estimate) < se).all()
    assert ((se < band["sd"]) & (band["sd"] < 2 * se)).all()  # tau is its median, not its mode


def test_a_surveys_clusters_do_not_pass_for_detail():
    rng, site = np.random.default_rng(0), np.arange(60).repeat(20)
    x, t = rng.random(60)[site], rng.random(1200)
    y = x + rng.normal(0, 1, 60)[site] + rng.normal(0, 0.3, 1200)
    table = pd.DataFrame({"t": t, "y": y, "x": x, "site": site, "stands_for": 1.0})
    survey = {"cluster": "site", "sampling_weights": "stands_for", "covariates": bm.nonlinear("x")}
    fit = bm.fit(table, t="t", y="y", curve=None, **survey)
    assert fit._record.solution.model.mean.ridges[0].edf < 4
