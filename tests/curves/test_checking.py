import numpy as np
import pandas as pd
import pytest
from joint_gaussian import MODELS, VISITS, JointGaussian, cohort, fitted
from numpy.testing import assert_allclose, assert_array_equal

import bayesmean as bm

INDEPENDENT = {"rows": {"curve": None}, "rows in groups": {"curve": None, "group": "arm"}}


@pytest.mark.parametrize("name", MODELS | INDEPENDENT)
def test_residuals_equal_the_joint_gaussian(name):
    fit = fitted(cohort(0, times=VISITS), **(MODELS | INDEPENDENT)[name])
    found, joint = fit.residuals().iloc[fit._record.frame.source_rows], JointGaussian(fit)
    assert_allclose(found["standardised"], joint.left_out(), atol=1e-6)
    assert_allclose(found["trajectory"], joint.at(joint.read)[0], atol=1e-6)
    assert_allclose(found["trajectory"] + found["residual"], found["observed"])


@pytest.mark.usefixtures("always_compress")
def test_compressed_curves_are_close_to_the_joint_gaussian():
    table = pd.concat([cohort(4, n=4, m=400), cohort(5, n=3).assign(curve=lambda x: x.curve + "s")])
    fit = fitted(table, covariates=["dose"], weights="w")
    assert fit._record.solution.layout.longest < 400
    found = fit.residuals().iloc[fit._record.frame.source_rows]
    assert_allclose(found["standardised"], JointGaussian(fit).left_out(), atol=0.02)


def test_the_table_has_the_callers_rows_and_index():
    table = cohort(0, times=VISITS).iloc[5:].copy()
    table.iloc[[2, 30], table.columns.get_loc("y")] = np.nan
    fit = fitted(table)
    found, used = fit.residuals(), table.dropna()
    assert found.index.equals(table.index)
    assert found.iloc[[2, 30]].isna().all(axis=None)
    assert_array_equal(found.dropna()[["curve", "t", "observed"]], used[["curve", "t", "y"]])
    assert_allclose(found["mean"].dropna(), fit.mean(used["t"]))


@pytest.mark.parametrize(("n", "m"), [(30, 9), (6, 400)])
def test_a_matrix_gives_the_residuals_of_its_long_form(n, m):
    table = cohort(0, n=n, m=m, times=np.linspace(0, 10, m).round(6))
    wide = table.pivot(index="curve", columns="t", values="y").iloc[:, ::-1]
    found, expected = (
        fit.residuals().sort_values(["curve", "t"], ignore_index=True)
        for fit in (bm.fit(wide), fitted(table))
    )
    assert_array_equal(found["observed"], table.sort_values(["curve", "t"])["y"])
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert 0.85 < found["standardised"].std() < 1.15


@pytest.mark.parametrize("m", [6, 150])
def test_a_shifted_curve_and_a_noisy_curve_are_found_and_told_apart(m):
    table = cohort(0, n=60, m=m)
    table.loc[table["curve"] == "c7", "y"] += 9
    table.loc[table["curve"] == "c8", "y"] += np.resize([1.5, -1.5], m)
    found = fitted(table).outliers()
    assert set(found.index[:2]) == set(found.index[found["outlying"]]) == {"c7", "c8"}
    assert found.loc["c7", "scatter"] < 2 < found.loc["c7", "departure"]
    assert found["scatter"].idxmax() == "c8"


def test_p_values_are_conservative_where_the_model_holds():
    found = fitted(cohort(1, n=2000)).outliers()
    assert not found["outlying"].any()
    assert 0.01 < (found["p_value"] < 0.05).mean() < 0.06
    assert_allclose((found[["departure", "scatter"]] ** 2).mean(), 1, atol=0.1)


def test_an_outlying_row_is_found_without_a_curve_effect():
    table = cohort(0, n=200, m=1)
    table.iloc[17, table.columns.get_loc("y")] += 10
    found = fitted(table, curve=None).outliers()
    assert found.index[found["outlying"]].tolist() == [17]
