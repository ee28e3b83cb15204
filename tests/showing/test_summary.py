from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import hmean

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial


def rows(fit):
    return {name: text for section in fit.summary().sections.values() for name, text in section}


def test_a_common_design(growth):
    found = rows(growth)
    assert found["design"] == "common: every curve is read at the same 31 times"
    assert found["groups"] == "sex: female (n = 54), male (n = 39)"
    assert found["lam"] == f"{growth.lam:.3g}, by marginal likelihood"
    assert found["noise"] == f"sd {growth.sigma:.4g}"
    assert f"above the phase boundary n^(1/4) = {93**0.25:.3g}" in found["dense data"]
    assert repr(growth) == str(growth.summary())
    assert "N = 2,883" in repr(growth)


def test_a_sparse_design_with_missing_readings():
    cd4 = bm.datasets.cd4()
    cd4["cd4"] = cd4.cd4.mask(cd4.index < 2)
    found = rows(bm.fit(cd4, t="month", y="cd4", curve="subject", curve_effect=None, lam=1e-4))
    assert found["design"].startswith("irregular")
    assert found["readings"].startswith("N = 1,886; 2 dropped")
    assert found["per curve"].startswith(f"m = {hmean(cd4.groupby('subject').cd4.count()):.3g}")
    assert found["lam"] == "0.0001, fixed"
    assert "below the phase boundary" in found["sparse data"]


def test_dropout_from_a_common_design():
    fit = bm.fit(bm.datasets.chickweight(), t="Time", y="weight", curve="Chick", curve_effect=None)
    assert rows(fit)["design"].startswith("common, with gaps")


def test_ids_that_stand_in_two_groups_are_pointed_out(growth):
    assert "paired" not in rows(growth)
    data = bm.simulate(n=20, m=6, seed=0)
    data = data.assign(arm=data.curve // 10, curve=data.curve % 10)
    assert "crossover" in rows(bm.fit(data, t="t", y="y", curve="curve", group="arm"))["paired"]


def test_dropout_is_explained_only_where_curves_end_early():
    data = bm.simulate(n=80, m=6, design="independent", seed=0)
    columns = {"t": "t", "y": "y", "curve": "curve"}
    assert "dropout" not in rows(bm.fit(data, **columns))
    cut = data[(data.curve % 2 == 0) | (data.t < 0.5)]
    assert "had they gone on" in rows(bm.fit(cut, **columns))["dropout"]


@pytest.mark.parametrize(("curve", "words"), [(None, "independent readings"), ("one", "one curve")])
def test_the_band_is_explained_without_a_curve_effect(table, curve, words):
    assert words in rows(bm.fit(table.assign(one=1), t="t", y="y", curve=curve))["band"]


def test_covariates(adjusted, table):
    found, x = rows(adjusted), adjusted.coefficients().sel(covariate="x")
    interval = f"{x.estimate:.4g} (95% interval {x.lower:.4g} to {x.upper:.4g})"
    assert found["x"] == f"{interval}, p = {x.p_value:.2g}"
    assert found["dose"].startswith("smooth in time, lam ")
    assert found["mean given at"].startswith(f"x = {table.x.mean():.6g}, arm = 50% a / 50% b")


def test_the_boundary_of_a_surface(surface):
    assert f"n^(1/2) = {20**0.5:.3g}" in rows(surface)["dense data"]


def test_answers_from_another_source_are_flagged(growth):
    other = growth._record.answered_by(replace(growth._record.solution))
    assert "PyMC draws" in rows(bm.Fit._of(other))["PyMC"]
    assert "PyMC" not in repr(growth)


def test_html_shows_labels_as_typed(table, fit_table):
    odd = table.assign(arm=table.arm.map({"a": "<i>a", "b": "$1 & $2"}))
    odd = odd.rename(columns={"y": "<y>", "x": "<x> $"})
    fit = fit_table(odd, y="<y>", group="arm", covariates=["<x> $"])
    pieces = list(ElementTree.fromstring(fit._repr_html_()).itertext())
    for label in ("Mean of <y>", "<i>a", "$1 & $2", "<x> $ = "):
        assert label in "".join(pieces)
    assert all(piece.count("$") < 2 for piece in pieces)


def test_a_random_line_is_near_lme4s():
    # lmer(Reaction ~ Days + (Days | Subject), sleepstudy); the weak priors account for the rest.
    study = bm.datasets.sleepstudy()
    fit = bm.fit(
        study, t="Days", y="Reaction", curve="Subject", curve_effect=Polynomial(1), lam=1e6
    )
    covariance = fit.variance_components.polynomial_covariance
    sd = np.sqrt(np.diag(covariance))
    assert covariance.term.values.tolist() == ["intercept", "Days"]
    assert_allclose([*sd, fit.sigma], [24.741, 5.922, 25.592], rtol=0.06)
    assert covariance[0, 1] / sd.prod() == pytest.approx(0.066, abs=0.1)
    assert f"slope sd {sd[1]:.4g}" in rows(fit)["Polynomial(degree=1)"]


def model_covariance(fit, unit_points):
    solution = fit._record.solution
    pairs = unit_points[:, None], unit_points[None]
    return solution.variances.curve(*pairs) * solution.standard.scale**2


@pytest.mark.parametrize("period", [None, 7])
def test_the_components_rebuild_the_curves_covariance(table, fit_table, period):
    data = table.assign(t=14 + 7 * table.t, y=30 * table.y)
    effect = Polynomial(2) + Matern(0.5)
    fit = fit_table(data, curve_effect=effect, domain=(14, 21), period=period)
    found, u = fit.variance_components, np.array([0.0, 0.15, 0.6, 0.9])
    terms, lag = np.vander(14 + 7 * u, 3, increasing=True), 7 * abs(u[:, None] - u)
    if period:
        terms = np.c_[np.ones(4), np.sin(2 * np.pi * u), np.cos(2 * np.pi * u)]
        lag = 7 * np.sin(np.pi * lag / 7) / np.pi
    matern = found.sel(component="Matern(nu=0.5)")
    rebuilt = terms @ found.polynomial_covariance.values @ terms.T
    rebuilt += matern.sd.item() ** 2 * np.exp(-lag / matern.length_scale.item())
    assert_allclose(rebuilt, model_covariance(fit, u[:, None]), rtol=1e-8)


def test_the_components_of_a_surface(surface):
    found, u = surface.variance_components, np.array([[0.0, 0.2], [0.7, 0.9], [1.0, 0.1]])
    points = pd.DataFrame({"intercept": 1, "x": 10 * u[:, 0], "z": u[:, 1]})
    terms, matern = points[found.term.values].to_numpy(), found.sel(component="Matern(nu=1.5)")
    scaled = points[["x", "z"]].to_numpy() / matern.length_scale.values
    r = np.sqrt(3) * np.linalg.norm(scaled[:, None] - scaled, axis=-1)
    rebuilt = terms @ found.polynomial_covariance.values @ terms.T
    rebuilt += matern.sd.item() ** 2 * (1 + r) * np.exp(-r)
    assert_allclose(rebuilt, model_covariance(surface, u), rtol=1e-8)


@pytest.mark.parametrize(("shift", "design"), [(0.0, "common"), (1e-5, "irregular")])
def test_very_long_curves_share_a_design_only_if_all_do(shift, design):
    rng, curve = np.random.default_rng(0), np.repeat(np.arange(3), 9000)
    t = np.tile(np.linspace(0, 1, 9000), 3) + shift * (curve == 1)
    fit = bm.fit(t=t, y=rng.normal(t), curve=curve, curve_effect=None)
    assert f" {design}: " in repr(fit)
