"""Contrasts and tests of groups against textbook tests of the curves' averages."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm
from bayesmean.uncertainty.distributions import Student


def test_a_weighted_contrast_has_satterthwaites_interval(constants):
    fit, groups = constants([8, 12, 20], [1, 0, 0], [2, 1, 0.5])
    weights, sizes = np.array([1, -0.5, -0.5]), np.array([8, 12, 20])
    estimate = weights @ [group.mean() for group in groups]
    shares = (weights * [stats.sem(group) for group in groups]) ** 2
    exact = stats.t(shares.sum() ** 2 / (shares**2 / (sizes - 1)).sum(), 0, shares.sum() ** 0.5)
    found = fit.contrast(dict(zip("abc", weights, strict=True))).average().to_dataframe().iloc[0]
    assert_allclose([found.lower, found.upper], estimate + exact.ppf([0.025, 0.975]), atol=2e-3)
    assert found.p_value == pytest.approx(2 * exact.sf(abs(estimate)), rel=0.01)


def test_the_test_of_constants_is_welchs_anova(constants):
    sizes = np.array([6, 10, 14, 20])
    fit, groups = constants(sizes, [1.5, 0, 0.6, 0], [2, 1, 1, 0.5])
    means, w = np.array([[group.mean(), stats.sem(group) ** -2] for group in groups]).T
    spread = ((1 - w / w.sum()) ** 2 / (sizes - 1)).sum()
    statistic = w @ (means - w @ means / w.sum()) ** 2 / 3 / (1 + 4 / 15 * spread)
    assert_allclose(fit.test(2).loc["group"][:3], [statistic, 3, 5 / spread], rtol=0.05)

    def distribution(query, joint, calibrate):
        shares = query.loadings**2 / w
        freedom = shares.sum(axis=1) ** 2 / (shares**2 @ (1 / (sizes - 1)))
        covariance = np.kron(query.loadings / w @ query.loadings.T, np.ones((len(query.t),) * 2))
        estimate = np.outer(query.loadings @ means, np.ones(len(query.t)))
        return Student(estimate, covariance if joint else covariance.diagonal(), freedom)

    plain = bm.Estimate(
        replace(fit._estimand, estimator=SimpleNamespace(distribution=distribution))
    )
    rng = np.random.default_rng(0)
    drawn = rng.normal(0, w**-0.5, (400_000, 4))
    seen = w * (sizes - 1) / rng.chisquare(sizes - 1, drawn.shape)
    centred = drawn - np.average(drawn, axis=1, weights=seen, keepdims=True)
    exact = np.mean((seen * centred**2).sum(axis=1) > w @ (means - w @ means / w.sum()) ** 2)
    assert exact > 1.5 * stats.f.sf(statistic, 3, 5 / spread)  # Welch's own tail is too thin
    assert plain.test(2).p_value.item() == pytest.approx(exact, rel=0.2)
    assert plain.test().p_value.item() == pytest.approx(exact, rel=0.4)


def test_all_pairs_are_tukeys_and_those_with_a_control_are_dunnetts(constants):
    fit, groups = constants([200] * 4, [0, 0.1, 0.2, 0.3], [1] * 4)
    for control, exact in [(None, stats.tukey_hsd(*groups)), ("a", None)]:
        found = fit.contrasts(control).average()
        multiplier = ((found["upper"] - found["estimate"]) / found["sd"]).mean()
        if exact is None:
            exact = stats.dunnett(*groups[1:], control=groups[0], random_state=0)
            assert_allclose(found["p_value"], exact.pvalue, atol=0.04)
            assert multiplier == pytest.approx(2.35, abs=0.05)
        else:
            assert_allclose(found["p_value"], exact.pvalue[np.triu_indices(4, 1)], atol=0.04)
            assert multiplier == pytest.approx(2.57, abs=0.05)


def test_contrasts_find_the_groups_that_differ_and_where(six):
    pairs = six.contrasts("a")
    table, found = pairs.to_dataframe(), pairs.stretches()
    assert (table.p_value < 0.05).tolist() == [False, False, False, True, True]
    assert found.contrast.tolist() == table.index[-2:].tolist() == ["e − a", "f − a"]  # noqa: RUF001
    assert_allclose(found[["start", "end", "sign"]], [[6, 8, 1]] * 2, atol=0.4)
    alone = six.contrast("b", "a")
    assert_allclose(pairs.band()["upper"][0], alone.band()["upper"])
    assert (
        pairs.band(simultaneous=True)["upper"][0] > alone.band(simultaneous=True)["upper"]
    ).all()
    assert six.test().p_value.item() < 1e-4
    assert six.test(between=(0, 4)).p_value.item() > 0.05


def test_covariates_are_tested_as_whole_terms():
    rng = np.random.default_rng(0)
    data = bm.simulate(60, 6, seed=0).assign(site=lambda d: (d.curve % 3).astype("category"))
    data = data.assign(x=rng.normal(size=60)[data.curve], dose=rng.normal(size=360))
    data["y"] += 1.5 * data.dose * np.sin(2 * np.pi * data.t) + 2 * (data.site == 2)
    fit = bm.fit(data, t="t", y="y", curve="curve", covariates=["x", "site", bm.smooth("dose")])
    found = fit.test()
    assert found.df.to_dict() == {"x": 1, "site": 2, "dose": 1}
    assert (found.p_value < 1e-4).tolist() == [False, True, True]
    assert found.p_value["x"] == pytest.approx(fit.coefficients().to_dataframe().p_value["x"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "two groups, or a dict"),
        (["a", "a"], "two different groups"),
        (["a", "z"], "no group 'z'"),
        ([{"a": 1}, "b"], "whole contrast"),
        ([{"a": 0}], "not zero"),
        ([{"a": np.nan}], "finite number"),
        (["a", "b", "percent"], "scale must be"),
        (["a", "b", "ratio"], "values above 0"),
    ],
)
def test_bad_contrasts_are_named(six, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        six.contrast(*arguments).band()


def test_too_many_groups_are_refused_with_the_limit(six, monkeypatch):
    monkeypatch.setattr("bayesmean.results.comparing.MOST_COMPARED", 5)
    for call in (six.test, six.contrasts):
        with pytest.raises(ValueError, match="at most 5 groups"):
            call()


def test_tables_keep_the_time_zone():
    t = pd.date_range("2024-01-01", periods=9, freq="h", tz="Asia/Tokyo")
    y = -((np.arange(9) - 4) ** 2) + np.random.default_rng(0).normal(0, 0.01, (5, 9))
    fit = bm.fit(y, t=t)
    assert fit.area().to_dataframe().start.item() == t[0]
    assert abs(fit.peak().to_dataframe().time.item() - t[4]) < pd.Timedelta("5min")


def test_every_answer_is_a_tidy_table(six):
    gap = six.contrast("e", "a")
    for answer in (gap.area(), gap.peak(), gap.average(), gap.band(7), six.area().isel(group=0)):
        row = answer.to_dataframe()
        assert len(row) == 1
        assert {name: row[name].item() for name in answer} == {
            k: v.item() for k, v in answer.items()
        }
    assert len(six.peak().to_dataframe()) == 6
    components = six.variance_components
    assert components.to_dataframe().sd.to_dict() == components["sd"].to_series().to_dict()


def test_a_narrow_effect_in_one_group_is_not_smoothed_away():
    rng, t, group = np.random.default_rng(0), np.linspace(0, 1, 41), np.arange(48) // 12
    waves, ratios = np.cos(np.pi * np.outer(np.arange(9), t)) / 2, []
    for _ in range(5):
        y = np.outer(group == 3, 1.6 * np.exp(-(((t - 0.6) / 0.1) ** 2)))
        y += rng.normal(size=(48, 9)) @ waves + rng.normal(0, 0.1, y.shape)
        unsmoothed = stats.f_oneway(*y.reshape(4, 12, -1)).statistic.max()
        ratios.append(bm.fit(y, t=t, group=group).test().statistic.item() / unsmoothed)
    assert min(ratios) > 0.5  # the band's own smoothing leaves 0.06 to 0.43 of it


def test_a_lasting_effect_is_found_where_no_single_time_shows_it():
    rng, t, group = np.random.default_rng(0), np.linspace(0, 1, 41), np.arange(40) // 20
    y = rng.normal(size=(20, 12)) @ np.cos(np.pi * np.outer(np.arange(1, 13), t)) / 2.5
    y = np.tile(y, (2, 1)) + rng.normal(0, 0.1, (40, 41)) + 0.4 * group[:, None]
    fit = bm.fit(y, t=t, group=group)
    assert fit.test().p_value.item() < 0.01 < 0.1 < fit.contrast(1, 0).p_value()


@pytest.mark.parametrize("times", [2, 4, 12])
def test_the_average_is_paid_for_beside_independent_times(constants, times):
    def distribution(query, joint, calibrate):
        estimate = np.outer(query.loadings[:, 0], 2.6 * (query.t[:, 0] == 0))
        return Student(estimate, np.eye(len(query.t)) / 2, np.full(1, np.inf))

    estimand = constants([5, 5], [0, 0], [1, 1])[0]._estimand
    known = bm.Estimate(replace(estimand, estimator=SimpleNamespace(distribution=distribution)))
    z = np.random.default_rng(0).normal(size=(100_000, times))
    exact = np.mean(np.maximum(abs(z).max(axis=1), abs(z.sum(axis=1)) / times**0.5) > 2.6)
    assert known.test(np.linspace(0, 5, times)).p_value.item() == pytest.approx(exact, rel=0.15)
