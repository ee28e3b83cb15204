"""Planning subjects against trials."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm


def levels(subjects, trials, seed=0):
    """Curves that differ by a constant for the subject, its task and the trial."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 8)
    shape = subjects, 2, trials
    effects = [rng.normal(0, 1, (subjects, 1, 1)), rng.normal(0, 0.7, (subjects, 2, 1))]
    level = sum(effects) + rng.normal(0, 2, shape)
    subject, task, trial, time = np.indices((*shape, len(t))).reshape(4, -1)
    y = rng.normal(level[..., None] + t, 0.02).ravel()
    columns = {"subject": subject, "task": task, "trial": trial + trials * task, "t": t[time]}
    return pd.DataFrame(columns).assign(y=y, site=subject // 2), level


def fitted(table, **options):
    return bm.fit(table, **{"t": "t", "y": "y", "curve": "trial", "cluster": "subject"} | options)


@pytest.fixture(scope="module")
def pilot():
    return fitted(levels(30, 3)[0], group="task")


@pytest.mark.parametrize("within", [False, True])
def test_random_levels_give_the_textbook_variance_of_a_two_stage_sample(within):
    table, level = levels(400, 4)
    fit = fitted(table, group="task") if within else fitted(table.query("task == 0"))
    level = level if within else level[:, :1]
    of_trials = level.var(axis=2, ddof=1).mean()
    of_subjects = level.mean(axis=2).var(axis=0, ddof=1).mean() - of_trials / 4
    trials = np.array([1, 5, 50])
    variance, plan = (of_subjects + of_trials / trials) / 12, fit.plan(12, 8, "even", trials=trials)
    assert_allclose(plan["ise"], variance, rtol=0.03)
    assert_allclose(plan["half_width"], stats.t.ppf(0.975, 11) * variance**0.5, rtol=0.03)
    assert fit.plan(12, 8)["trials"] == 4


def test_planning_a_sparse_pilot_again_gives_its_own_band():
    table = bm.simulate(240, 4, seed=0).assign(subject=lambda x: x["curve"] // 4)
    shifts = np.random.default_rng(0).normal(size=(2, 61))[:, table["subject"]]
    table["y"] += shifts[0] + shifts[1] * np.sin(5 * table["t"])
    fit = fitted(table, curve="curve")
    band = fit.band()
    expected = float((band["upper"] - band["estimate"]).mean())
    assert float(fit.plan(60, 4)["half_width"]) == pytest.approx(expected, rel=0.15)


def test_the_cheapest_mix_is_the_one_that_brute_force_finds(pilot):
    trials, costs = [1, 2, 4, 8, 16], {"curve_cost": 1, "reading_cost": 0.5}
    plans = pilot.plan(range(3, 100), 8, "even", trials=trials)
    cost = (plans["n"] * (100 + 2 * plans["trials"] * 5)).where(plans["half_width"] <= 0.6)
    best = pilot.cheapest(0.6, **costs, cluster_cost=100, design="even", trials=trials)
    assert best["cost"] == cost.min() == cost.sel(n=best["n"], trials=best["trials"])
    assert best["trials"] > pilot.cheapest(0.6, **costs, design="even")["trials"] == 1
    assert len(best.to_dataframe()) == 1


def test_the_plot_is_over_trials(pilot):
    ax = pilot.plot_plan(10, design="even", trials=[1, 2, 4])
    expected = pilot.plan(10, 8, "even", trials=[1, 2, 4])["half_width"]
    assert_allclose(ax.lines[0].get_xydata(), np.c_[[1, 2, 4], expected])
    assert ax.get_xlabel() == "curves per subject, trials"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ["site", "subject"]}, "one level of clusters"),
        ({"crossed": "task"}, "no sum over independent units"),
        ({"strata": "site"}, "A survey cannot be planned"),
        ({"cluster": None, "curve": ["subject", "trial"]}, "trials needs a pilot"),
        ({"group": "task"}, "Pass trials=1"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(levels(8, 1)[0], **options).plan(10, 8, trials=3)
