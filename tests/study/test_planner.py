"""The planner against simulated studies, known limits and a search by brute force."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm

GRID = (np.arange(100) + 0.5) / 100
COSTS = {"curve_cost": 30, "reading_cost": 2}


def fit(table, **options):
    return bm.fit(table, **{"t": "t", "y": "y", "curve": "curve", "domain": (0, 1)} | options)


def half_width(fitted):
    band = fitted.band()
    return float((band["upper"] - band["estimate"]).mean())


@pytest.fixture(scope="module")
def table():
    return bm.simulate(300, 10, seed=0)


@pytest.fixture(scope="module")
def pilot(table):
    return fit(table)


@pytest.fixture(scope="module")
def large_pilot():
    """The error of a few common times is bias, which only a precise pilot can measure."""
    return fit(bm.simulate(3000, 10, seed=0))


@pytest.mark.parametrize(
    ("design", "n", "m"),
    [("independent", 300, 1), ("independent", 40, 8), ("common", 1000, 5), ("common", 40, 12)],
)
def test_it_predicts_simulations_on_both_sides_of_the_transition(large_pilot, design, n, m):
    rng, errors, widths = np.random.default_rng(1), [], []
    for _ in range(60):
        band = fit(bm.simulate(n, m, design, seed=rng)).band(GRID)
        errors.append(float(((band["estimate"] - bm.true_mean(GRID)) ** 2).mean()))
        widths.append(float((band["upper"] - band["estimate"]).mean()))
    plan = large_pilot.plan(n, m, design)
    assert float(plan["half_width"]) == pytest.approx(np.mean(widths), rel=0.25)
    assert abs(plan["ise"] - np.mean(errors)) < 0.25 * np.mean(errors) + 2 * stats.sem(errors)


def test_whole_curves_with_random_levels_give_the_t_interval_of_their_mean():
    rng = np.random.default_rng(2)
    levels, t = rng.normal(0, 3, 400), np.linspace(0, 1, 20)
    y = levels[:, None] + np.sin(3 * t) + rng.normal(0, 0.1, (400, 20))
    plan = bm.fit(y, t=t).plan(10, 1000, ["independent", "common", "even"], prob=0.9)
    assert_allclose(plan["ise"], levels.var() / 10, rtol=0.03)
    assert_allclose(plan["half_width"], stats.t.ppf(0.95, 9) * levels.std() / 10**0.5, rtol=0.02)


def test_more_curves_cannot_make_up_for_few_common_times(pilot):
    ise = pilot.plan([10**4, 10**5], 4, ["common", "independent"])["ise"]
    gain = ise.sel(n=10**4) / ise.sel(n=10**5)
    assert gain.sel(design="common") < 1.1
    assert 10 ** (3 / 4) < gain.sel(design="independent") < 10


def test_lists_become_dimensions(pilot):
    plan = pilot.plan([50, 200], [1, 5, 20], ["common", "independent"])
    assert dict(plan.sizes) == {"design": 2, "n": 2, "m": 3}
    assert plan.sel(n=200, m=5, design="common").identical(pilot.plan(200, 5, "common"))
    assert np.isinf(plan["ise"].sel(m=1, design="common")).all()


def test_it_answers_in_the_users_units(table, pilot):
    other = fit(table.assign(t=7 * table["t"], y=1000 + 20 * table["y"]), domain=(0, 7))
    ours, theirs = pilot.plan(80, [2, 9]), other.plan(80, [2, 9])
    assert_allclose(theirs["ise"], 400 * ours["ise"], rtol=1e-3)
    assert_allclose(theirs["half_width"], 20 * ours["half_width"], rtol=1e-3)


@pytest.mark.parametrize("options", [{"curve_effect": None}, {"lam": 1.0}])
def test_a_pilot_that_left_a_variance_out_plans_the_same(table, pilot, options):
    plan = fit(table, **options).plan(80, [2, 50])
    assert_allclose(plan["half_width"], pilot.plan(80, [2, 50])["half_width"], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ({"group": "arm", "covariates": ["z"]}, 50),
        ({"period": 1.0}, 100),
        ({"order": 3}, 100),
        ({"noise": "varying"}, 100),
        ({"y": "line"}, 100),
        ({"t": ["t", "z"], "domain": None}, 100),
    ],
)
def test_planning_the_pilot_again_gives_its_own_band(options, n):
    table = bm.simulate(100, 8, seed=3)
    table["arm"], table["z"] = table["curve"] % 2, np.random.default_rng(3).random(800)
    table["line"] = table["y"] - bm.true_mean(table["t"]) + table["t"]
    fitted = fit(table, **options)
    assert float(fitted.plan(n, 8)["half_width"]) == pytest.approx(half_width(fitted), rel=0.15)


def test_independent_readings_plan_only_more_of_the_same(table):
    fitted = fit(table, curve=None)
    assert float(fitted.plan(3000, 1)["half_width"]) == pytest.approx(half_width(fitted), rel=0.1)
    with pytest.raises(ValueError, match="pass m=1"):
        fitted.plan(100, 5)


def test_two_times_are_too_few_for_a_pilot():
    with pytest.raises(ValueError, match="2 distinct times"):
        fit(bm.simulate(30, 2, "common", seed=4)).plan(100, 5)


def test_the_cheapest_study_is_the_one_that_brute_force_finds(pilot):
    plans = pilot.plan(range(3, 300), [1, 3, 8, 20], ["independent", "even"])
    cost = (plans["n"] * (30 + 2 * plans["m"])).where(plans["half_width"] <= 0.4)
    best = pilot.cheapest(0.4, **COSTS, m=[1, 3, 8, 20], design=["independent", "even"])
    assert best["cost"] == cost.min() == cost.sel(n=best["n"], m=best["m"], design=best["design"])


def test_dear_curves_call_for_more_readings_on_fewer(pilot):
    dear, cheap = (pilot.cheapest(0.3, curve_cost=c, reading_cost=1) for c in (100, 0))
    assert dear["m"] > cheap["m"]
    assert dear["n"] < cheap["n"]


def test_a_design_that_is_blind_to_the_mean_reaches_no_target():
    wave = fit(bm.simulate(300, 10, mean=lambda t: 3 * np.sin(4 * np.pi * t), seed=5))
    plan = wave.plan(10_000, 5, "even")  # every reading falls on a zero of the wave
    assert plan["half_width"] < 1 < plan["ise"]
    with pytest.raises(ValueError, match="No study reaches half_width=1"):
        wave.cheapest(1, **COSTS, m=5, design="even")


def test_the_plot_marks_where_doubling_the_readings_stops_helping(pilot):
    m = 2 ** np.arange(9)
    widths = pilot.plan(100, m)["half_width"].to_numpy()
    ax = pilot.plot_plan(100, m, "independent", ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata(), widths)
    assert ax.lines[-1].get_xdata() == m[np.argmax(widths[1:] > 0.9 * widths[:-1])]


@pytest.mark.parametrize(
    ("name", "value"),
    [("n", 1), ("n", 2.5), ("n", []), ("m", 0), ("m", "5"), ("m", np.nan), ("design", "sparse")],
)
def test_bad_arguments_are_named(pilot, name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        pilot.plan(**{"n": 50, "m": 5} | {name: value})


def test_bad_costs_are_named(pilot):
    with pytest.raises(ValueError, match="curve_cost must"):
        pilot.cheapest(0.3, curve_cost=-1, reading_cost=1)
    with pytest.raises(ValueError, match="both 0"):
        pilot.cheapest(0.3, curve_cost=0, reading_cost=0)
