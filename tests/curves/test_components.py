import numpy as np
import pytest
from joint_gaussian import VISITS, JointGaussian, Points, cohort, fitted, tilt
from numpy.testing import assert_allclose

import bayesmean as bm


@pytest.fixture(scope="module")
def fit():
    return fitted(cohort(0, times=VISITS))


def test_the_covariance_and_components_of_a_simulation_are_recovered():
    fit, t = fitted(cohort(0, n=1500, shape=tilt), domain=(0, 10)), np.linspace(0.5, 9.5, 7)
    assert fit.covariance(t).dims == ("t", "t_other")
    expected = 1 + 0.36 * np.outer(tilt(t), tilt(t))
    assert_allclose(fit.covariance(t), expected, atol=0.2)  # three standard errors at the ends
    found = fit.components(2)
    assert_allclose(found["variance"], [1, 0.36], rtol=0.12)
    assert_allclose(abs(found["function"].interp(t=t)), np.abs([t**0, tilt(t)]), atol=0.15)


def test_all_components_rebuild_the_covariance():
    fit = fitted(cohort(0), curve_effect=bm.effects.Polynomial(2))
    found = fit.components(3)
    functions = found["function"].to_numpy()
    assert_allclose(
        functions.T * found["variance"].to_numpy() @ functions, fit.covariance(), atol=1e-9
    )
    assert_allclose(np.trapezoid(functions[:, None] * functions, dx=1 / 200), np.eye(3), atol=1e-9)
    assert_allclose(found["share"].sum(), 1)
    with pytest.raises(ValueError, match="from 1 to 3"):
        fit.components(4)


def test_the_default_number_holds_95_percent(fit):
    shares = fit.components()["share"].to_numpy()
    assert shares[:-1].sum() < 0.95 <= shares.sum()


def test_scores_equal_the_joint_gaussian(fit):
    found, u, joint = fit.components(3), np.linspace(0, 1, 201)[:, None], JointGaussian(fit)
    effect, covariance = joint.at(Points(u, np.zeros((201, 1)), np.full(201, "c5", dtype=object)))
    weights = found["function"].to_numpy() * np.r_[0.5, np.ones(199), 0.5] / 200
    own = found.sel(curve="c5")
    assert_allclose(own["score"], weights @ (effect - joint.standard.centre), atol=1e-7)
    assert_allclose(own["score_sd"] ** 2, np.diag(weights @ covariance @ weights.T), rtol=1e-6)


def test_surfaces_have_a_covariance_and_components():
    fit = fitted(cohort(0, times=VISITS), t=["t", "z"])
    assert fit.covariance([[1, 1], [2, 0]]).dims == ("point", "point_other")
    found = fit.components(1)
    assert found["function"].dims == ("component", "t", "z")
    level = fit.residuals().eval("observed - mean").groupby(fit.residuals()["curve"]).mean()
    assert np.corrcoef(found["score"].sel(curve=level.index.to_numpy())[:, 0], level)[0, 1] > 0.95


@pytest.mark.parametrize("method", ["covariance", "components"])
def test_they_need_a_curve_effect(method):
    with pytest.raises(ValueError, match=f"{method} needs a curve effect"):
        getattr(fitted(cohort(0), curve_effect=None), method)()
