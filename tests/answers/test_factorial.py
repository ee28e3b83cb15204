"""Groups that are named by several columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.results.anova import undersmoothed

COLUMNS = {"t": "t", "y": "y", "curve": "plot"}
INTERACTION = {("wet", 1): 1, ("wet", 0): -1, ("dry", 1): -1, ("dry", 0): 1}


@pytest.fixture(scope="module")
def field():
    """Water adds a ramp and feed adds nothing, in plots of unequal number."""
    rng = np.random.default_rng(1)
    cells = pd.MultiIndex.from_product([["dry", "wet"], [0, 1]], names=["water", "feed"])
    plots = cells.repeat([8, 10, 12, 9]).to_frame(index=False).reset_index(names="plot")
    data = plots.merge(pd.DataFrame({"t": np.arange(8.0)}), how="cross")
    y = np.sin(data.t / 3) + 0.3 * data.t * (data.water == "wet")
    return data.assign(y=y + rng.normal(0, 0.5, 39)[data["plot"]] + rng.normal(0, 0.2, len(data)))


@pytest.fixture(scope="module")
def fit(field):
    return bm.fit(field, **COLUMNS, group=["water", "feed"])


def as_tested(fit):
    return bm.Estimate(undersmoothed(fit._estimand))


def test_each_term_is_its_contrast_of_equally_weighted_cells(fit):
    found = fit.test()
    assert (found.p_value < 0.05).to_dict() == {"water": True, "feed": False, "water:feed": False}
    feed = {level: 1 if level[1] else -1 for level in INTERACTION}
    expected = [as_tested(fit).contrast(weights).p_value(5) for weights in (feed, INTERACTION)]
    assert_allclose(fit.test(5).p_value[1:], expected)


def test_an_empty_cell_leaves_no_interaction_to_test(field):
    three = field[(field.water == "dry") | (field.feed == 0)]
    fit = bm.fit(three, **COLUMNS, group=["water", "feed"])
    found = fit.test(5)
    assert found.index.tolist() == ["water", "feed"]
    within = as_tested(fit).contrast(("dry", 1), ("dry", 0)).p_value(5)
    assert found.p_value["feed"] == pytest.approx(within)


def test_each_column_labels_the_answers(fit):
    table = fit.band([1, 7]).to_dataframe()
    assert table.index.names == ["water", "feed", "t"]
    assert table.reset_index().shape == (8, 7)
    one = fit.band(7).sel(water="wet", feed=1)["estimate"]
    assert one.item() == pytest.approx(table.estimate["wet", 1, 7], rel=1e-12)
    assert one.item() == pytest.approx(fit.mean(7).sel(group=("wet", 1)).item(), rel=1e-12)
    assert fit.average().to_dataframe().reset_index().water.tolist() == ["dry", "dry", "wet", "wet"]
    assert fit.vcov([1, 7]).sel(group=("wet", 1), group_other=("dry", 0)).shape == (2, 2)
    assert fit.change(since=0).p_value().index.tolist() == sorted(INTERACTION)
    assert set(fit.change(since=0).stretches().group) == set(INTERACTION)
    assert_allclose(bm.band(fit.draws(n=4000, seed=0))["upper"], fit.band()["upper"], atol=0.06)


def test_draws_from_pymc_answer_as_the_fit_does(field):
    options = {"group": ["water", "feed"], "curve_effect": bm.effects.Polynomial(0)}
    fit = bm.fit(field.assign(y=np.exp(field.y)), **COLUMNS, **options, transform="log")
    idata = fit.sample(seed=0, t=[1, 7], cores=1, log_likelihood=False)
    logs = np.log(idata.posterior["mu"]).mean(["chain", "draw"])
    assert_allclose(logs, np.log(fit.mean([1, 7])), atol=0.03)
    assert_allclose(bm.band(idata)["estimate"], idata.posterior["mu"].mean(["chain", "draw"]))
    given = fit.given(idata)
    assert (given.test().p_value < 0.05).tolist() == [True, False, False]
    tables = [
        each.change(since=0, scale="ratio").contrasts().to_dataframe().average_estimate
        for each in (fit, given)
    ]
    assert_allclose(*tables, rtol=0.02)


def test_a_column_may_be_called_group(field):
    fit = bm.fit(field.rename(columns={"water": "group"}), **COLUMNS, group=["group", "feed"])
    assert fit.band(3).sel(group_="wet")["feed"].values.tolist() == [0, 1]
    assert fit.test().index.tolist() == ["group", "feed", "group:feed"]


def test_plots_name_the_cells(fit):
    panels = fit.plot(facet=True, mark=fit.area(between=(2, 4)).sel(group=("wet", 0)))
    assert [ax.get_title() for ax in panels] == [
        f"water, feed: {cell}" for cell in ("dry, 0", "dry, 1", "wet, 0", "wet, 1")
    ]
    assert [sum(c.get_gid() == "area" for c in ax.collections) for ax in panels] == [0, 0, 1, 0]
