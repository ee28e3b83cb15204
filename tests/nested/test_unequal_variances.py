"""Variances that differ by group."""

import numpy as np
import pandas as pd
import pytest
from nested_studies import NAMES, ONE, study
from numpy.testing import assert_allclose

import bayesmean as bm

ARGUMENTS = {"t": "t", "y": "y", "curve": "id", "curve_effect": bm.effects.Polynomial(0)}
SDS = {"calm": (0.5, 0.4), "wild": (2.0, 0.1)}  # of the curves, and of the noise
TIMES = [0.0, 2.5, 5.0]


@pytest.fixture(scope="module")
def table():
    rng, (curve, t), parts = np.random.default_rng(0), np.indices((200, 6)), []
    for k, (arm, (curves, noise)) in enumerate(SDS.items()):
        y = t + rng.normal(0, curves, (200, 1)) + rng.normal(0, noise, t.shape)
        own = {"id": 200 * k + curve.ravel(), "t": t.ravel(), "y": y.ravel(), "arm": arm}
        parts.append(pd.DataFrame(own))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def fit(table):
    return bm.fit(table, **ARGUMENTS, group="arm", variances="by group", lam=1e8)


@pytest.mark.parametrize("arm", SDS)
def test_each_group_is_fitted_and_predicted_as_it_is_alone(table, fit, arm):
    own = table[table.arm == arm]
    alone, sds = bm.fit(own, **ARGUMENTS, lam=1e8), fit.variance_components["group_sd"]
    assert_allclose(sds.sel(group=arm), alone.variance_components["sd"], rtol=0.01)
    assert_allclose(sds.sel(group=arm), SDS[arm], rtol=0.12)
    first = own[own.id == own.id.min()]
    unread = first[:1].assign(y=np.nan)
    for asked in ({"curves": [own.id.min()]}, {"new": first[:2]}, {"new": unread}):
        for target in ("curve", "reading"):
            ours, theirs = (x.predict(TIMES, target=target, **asked) for x in (fit, alone))
            assert_allclose(ours.sd, theirs.sd, rtol=0.03)
            assert np.abs((ours.estimate.values - theirs.estimate) / theirs.sd).max() < 0.03
    standardised = fit.residuals()["standardised"][own.index]
    assert_allclose(standardised, alone.residuals()["standardised"], atol=0.03)


def test_the_summary_gives_each_groups_multiples(fit):
    sds = fit.variance_components
    curves, noise = (sds["group_sd"].sel(group="wild") / sds["sd"]).values
    text = dict(fit.summary().sections["Variance components"])["in group wild"]
    assert f"are {curves:.3g} times these, and the noise's {noise:.3g}" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a `group`"),
        ({"group": "phase"}, "each curve to lie in one group"),
        ({"group": "arm", "curve_effect": None}, "needs a curve effect"),
        ({"group": "arm", "variances": "unequal"}, 'must be "equal" or "by group"'),
    ],
)
def test_what_has_no_variances_of_its_own_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(study(), **NAMES | ONE | {"variances": "by group"} | arguments)
