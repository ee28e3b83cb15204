"""A covariate's effects within and between units."""

import numpy as np
import pandas as pd
import pytest
from nested_studies import NAMES, ONE, study
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm


@pytest.fixture(scope="module")
def table():
    """A dose whose effect is 0.5 at every level, with each person's average of it."""
    table = study(sites=15, trials=(4, 4))
    return table.assign(usual=table.groupby("person")["dose"].transform("mean"))


def test_the_effects_are_those_of_two_plain_regressions(table):
    table = table.assign(y=table.y - table.usual)
    fit = bm.fit(table, **NAMES, **ONE, covariates=["dose"], curve_effect=bm.effects.Polynomial(0))
    found = fit.coefficients(by="person").sel(covariate="dose")
    people = table.groupby("person")[["dose", "y"]].mean()
    between = stats.linregress(people.dose, people.y)
    within = stats.linregress(table.dose - table.usual, table.y).slope
    assert_allclose(found.estimate, [within, between.slope, between.slope - within], rtol=1e-6)
    assert found.sd.sel(effect="between") == pytest.approx(between.stderr, rel=0.25)
    text = dict(fit.summary().sections["Covariates"])["dose by person"]
    assert f"{within:.3g} within person and {between.slope:.3g} between" in text


def test_effects_that_agree_are_not_mentioned(table):
    fit = bm.fit(table, **NAMES, **ONE, covariates=["dose", "arm"])
    found = fit.coefficients(by="person")
    assert found["covariate"].values.tolist() == ["dose"]
    assert (found.lower[:2] < 0.5).all() & (found.upper[:2] > 0.5).all()
    assert "by person" not in repr(fit)


def test_curves_are_units_too_and_logs_give_ratios():
    rng, (curve, t) = np.random.default_rng(0), np.indices((80, 6))
    x = rng.normal(size=(80, 1)) + rng.normal(size=t.shape)
    y = 0.3 * x - 0.5 * x.mean(axis=1, keepdims=True) + rng.normal(0, 0.05, t.shape)
    age = rng.normal(size=(80, 1)) + t  # within a curve, it is the time
    columns = {"id": curve, "t": t, "x": x, "age": age, "y": np.exp(y)}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    fit = bm.fit(table, t="t", y="y", curve="id", covariates=["age", "x"], transform="log")
    found = fit.coefficients(by="id")
    assert found["covariate"].values.tolist() == ["x"]
    assert_allclose(found.estimate.squeeze(), np.exp([0.3, -0.2, -0.5]), rtol=0.01)


@pytest.mark.parametrize(("by", "message"), [("site", "'person'"), ("trial", "No covariate")])
def test_what_cannot_be_split_is_refused(table, by, message):
    fit = bm.fit(table, **NAMES, **ONE, covariates=["dose"], curve_effect=None)
    with pytest.raises(ValueError, match=message):
        fit.coefficients(by=by)
