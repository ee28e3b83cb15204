from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from joint_gaussian import MODELS, VISITS, JointGaussian, cohort, fitted
from numpy.testing import assert_allclose
from scipy import stats

import bayesmean as bm

TIMES = np.array([-1.0, 0.0, 1.3, 4.5, 7.1, 11.0])


@pytest.fixture(scope="module", params=MODELS)
def any_fit(request):
    return fitted(cohort(0, times=VISITS), **MODELS[request.param])


@pytest.fixture(scope="module")
def fit():
    return fitted(cohort(0, times=VISITS), group="arm", covariates=["age"])


def points(fit):
    t = TIMES if len(fit._estimand.schema.axes) == 1 else np.column_stack([TIMES, TIMES / 5])
    return t, fit._estimand.grid(t).t


def assert_matches(found, expected, tolerance=1e-6):
    assert_allclose(found["estimate"], expected[0], atol=tolerance, rtol=0)
    assert_allclose(found["sd"], expected[1], rtol=tolerance)


def test_fitted_curves_equal_the_joint_gaussian(any_fit):
    (t, u), joint = points(any_fit), JointGaussian(any_fit)
    found = any_fit.predict(t, calibrate=False)
    assert found.sizes["curve"] == 14
    for label in found.indexes["curve"]:
        assert_matches(found.sel(curve=label), joint.trajectory(label, u))


def test_new_subjects_equal_the_joint_gaussian_between_and_beyond_the_knots(any_fit):
    new = cohort(1, n=3, m=4).assign(curve=lambda x: "new " + x.curve, t=lambda x: 1.5 * x.t - 2)
    new = new.drop(new.index[new["curve"] == "new c0"][1:])
    t, u = points(any_fit)
    found = any_fit.predict(t, new=new, calibrate=False)
    for label, rows in new.groupby("curve"):
        joint = JointGaussian(any_fit, any_fit._estimand.schema.encode(rows))
        assert_matches(found.sel(curve=label), joint.trajectory(label, u))


def test_a_subject_without_readings_is_the_mean_plus_the_curve_effect(any_fit):
    t, _ = points(any_fit)
    found, band = any_fit.predict(t, new={}, calibrate=False), any_fit.band(t, calibrate=False)
    variance = band["sd"].to_numpy() ** 2 + np.diag(any_fit.covariance(t, calibrate=False))
    assert_matches(found.squeeze(), (band["estimate"], np.sqrt(variance)))


def test_subjects_without_readings_can_be_described(fit):
    assert fit.predict(3, new={}).indexes["curve"].tolist() == ["a", "b"]
    expected = fit.at(age=2).mean(TIMES).sel(group="b")
    one = fit.predict(TIMES, new={"arm": "b", "age": 2})
    table = pl.DataFrame({"curve": ["x", "y"], "arm": ["a", "b"], "age": [0, 2]})
    rows = {"curve": ["x", "y"], "arm": ["a", "b"], "age": [0, 2], "t": 1, "y": [50, np.nan]}
    assert_allclose(one["estimate"][0], expected)
    for new in (table, rows):
        assert_matches(fit.predict(TIMES, new=new).sel(curve="y"), (expected, one["sd"][0]))


def test_a_reading_adds_the_noise(fit):
    curve, reading = (
        fit.predict(TIMES, target=target, calibrate=False) for target in ("curve", "reading")
    )
    assert_allclose(reading["estimate"], curve["estimate"])
    assert_allclose(reading["sd"] ** 2 - curve["sd"] ** 2, fit.sigma**2)
    assert (curve.attrs["target"], reading.attrs["target"]) == ("curve", "reading")


def test_chosen_curves_are_those_of_the_whole_answer(fit):
    whole = fit.predict()
    for curves, labels in [("c3", ["c3"]), (["c9", "c1"], ["c9", "c1"])]:
        xr.testing.assert_allclose(fit.predict(curves=curves), whole.sel(curve=labels))


def test_a_matrix_with_unsorted_times_and_gaps():
    wide = cohort(2, n=40, m=9, times=VISITS).pivot(index="curve", columns="t", values="y")
    wide = wide.iloc[:, ::-1].copy()
    wide.iloc[[3, 17], [2, 5]] = np.nan
    fit = bm.fit(wide)
    (t, u), joint = points(fit), JointGaussian(fit)
    for label in wide.index[[0, 3, 39]]:
        assert_matches(fit.predict(t, calibrate=False).sel(curve=label), joint.trajectory(label, u))


def test_many_curves_and_points_do_not_depend_on_how_they_are_divided():
    table = cohort(3, n=2000, m=5)
    fit, t = fitted(table), np.linspace(0, 10, 300)
    last = fit._record.frame.labels[-1]
    for new in (None, table):
        alone = {"curves": last} if new is None else {"new": table[table["curve"] == last]}
        whole = fit.predict(t, new=new).sel(curve=[last]).isel(t=[0, 299])
        xr.testing.assert_allclose(whole, fit.predict(t[[0, 299]], **alone))


@pytest.mark.usefixtures("always_compress")
def test_compressed_curves_are_close_to_the_joint_gaussian():
    fit = fitted(cohort(4, n=4, m=400), covariates=["dose"])
    assert fit._record.solution.layout.longest < 400
    t = np.linspace(0.2, 9.8, 15)
    estimate, sd = JointGaussian(fit).trajectory("c1", fit._estimand.grid(t).t)
    found = fit.predict(t, calibrate=False).sel(curve="c1")
    assert_allclose((found["estimate"] - estimate) / sd, 0, atol=0.05)
    assert_allclose(found["sd"], sd, rtol=0.02)


@dataclass
class Mixture:
    pairs: list

    def states(self):
        return self.pairs


@pytest.mark.parametrize("is_new", [False, True])
def test_several_states_are_mixed(fit, is_new):
    solution, (t, u) = fit._record.solution, points(fit)
    likelihood = fit._record.kept("the test").likelihood
    penalties = likelihood.penalties(solution.adaptations)
    thetas = solution.theta + np.random.default_rng(0).normal(0, 0.3, (3, len(solution.theta)))
    source = Mixture([(theta, likelihood.at(theta, penalties).posterior) for theta in thetas])
    new = cohort(1, n=1, m=2).assign(curve="new") if is_new else None
    others, label = ([fit._estimand.schema.encode(new)], "new") if is_new else ([], "c2")
    estimates, sds = np.swapaxes(
        [JointGaussian(fit, *others, theta=theta).trajectory(label, u) for theta in thetas], 0, 1
    )
    found = bm.Fit._of(fit._record.answered_by(source)).predict(t, new=new)
    sd = np.sqrt((sds**2).mean(axis=0) + estimates.var(axis=0))
    assert_matches(found.sel(curve=label), (estimates.mean(axis=0), sd))


def test_intervals_cover_new_curves():
    covered = []
    for seed in range(25):
        fit, new = fitted(cohort(seed, n=30)), cohort(100 + seed, n=40, m=3).sort_values("curve")
        held = new.groupby("curve").head(1)
        band = fit.predict(held["t"], new=new.drop(held.index))
        lower, upper = (band[name].to_numpy().diagonal() for name in ("lower", "upper"))
        covered.append((lower < held["signal"]) & (held["signal"] < upper))
    assert 0.92 < np.mean(covered) < 0.99  # the standard error is about 0.01


def test_calibration_makes_up_for_poorly_known_variances():
    covered = {True: [], False: []}
    for seed in range(40):
        table = cohort(seed, n=25, m=2)
        fit = fitted(table)
        for calibrate, found in covered.items():
            band = fit.predict(table["t"], calibrate=calibrate).sel(curve=table["curve"].to_numpy())
            lower, upper = (band[name].to_numpy().diagonal() for name in ("lower", "upper"))
            found.append((lower < table["signal"]) & (table["signal"] < upper))
    assert np.mean(covered[False]) < 0.92 < np.mean(covered[True]) < 0.99


def test_tails_are_at_least_those_of_t_for_the_number_of_curves(request):
    fit = fitted(cohort(0, n=11, m=1000))

    def quantile():
        found = fit.predict(TIMES, new={}, prob=0.9)
        return (found["upper"] - found["estimate"]) / found["sd"]

    assert (quantile() > stats.t.ppf(0.95, 10)).all()
    assert (quantile() < stats.t.ppf(0.95, 5)).all()
    request.getfixturevalue("not_nudged")
    assert_allclose(quantile(), stats.t.ppf(0.95, 10), rtol=1e-5)


def test_dates_keep_their_zone():
    start = pd.Timestamp("2024-03-01", tz="Europe/Paris")
    table = cohort(0, times=np.arange(10))
    dated = table.assign(t=start + pd.to_timedelta(table["t"], "D"))
    new = {"t": start + pd.Timedelta("2D"), "y": 55}
    found = fitted(dated).predict([start + pd.Timedelta("36h")], new=new)
    expected = fitted(table).predict([1.5], new={"t": 2, "y": 55})
    assert str(found.indexes["t"].tz) == "Europe/Paris"
    assert_matches(found, (expected["estimate"], expected["sd"]))


@pytest.mark.parametrize("options", [{"curve": None}, {"curve_effect": None, "group": "arm"}])
def test_without_a_curve_effect_a_reading_is_the_band_plus_noise(options):
    fit = fitted(cohort(0), **options)
    found, band = fit.predict(TIMES, new={}, target="reading"), fit.band(TIMES)
    assert_matches(found.squeeze(), (band["estimate"], np.hypot(band["sd"], fit.sigma)))
    with pytest.raises(ValueError, match='target="reading"'):
        fit.predict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "mean"}, "use band"),
        ({"prob": 95}, "prob must lie"),
        ({"t": []}, "t is empty"),
        ({"curves": "nobody"}, "'nobody', which is not among"),
        ({"curves": []}, "curves is empty"),
        ({"curves": "c1", "new": {}}, "leave it out"),
        ({"new": {"time": [1], "value": [2]}}, "column 'time' but no readings"),
        ({"new": {"t": [1], "arm": "a", "age": 0}}, "'y'"),
        ({"new": {"t": 1, "y": 2, "age": 0}}, "'arm'"),
        ({"new": {"arm": "c"}}, "unknown level"),
        ({"new": {"arm": []}}, "no rows"),
        ({"new": {"t": [], "y": [], "arm": [], "age": []}}, "no rows"),
        ({"new": {"t": np.zeros(5001), "y": 0, "arm": "a", "age": 0}}, "limit is 5,000"),
        ({"new": {"arm": ["a"] * 10_000}, "t": np.zeros(10_000)}, "limit of 30,000,000"),
    ],
)
def test_bad_questions_are_refused(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(**arguments)


def test_the_interpolant_has_no_trajectories():
    with pytest.raises(ValueError, match="lam=0"):
        fitted(cohort(0, times=VISITS), lam=0).predict()


def test_a_domain_far_wider_than_the_data_changes_nothing():
    table, new = cohort(0, times=VISITS), cohort(1, n=3, m=8)
    options = {"order": 3, "curve_effect": bm.effects.Polynomial(0)}
    found, expected = (
        fitted(table, domain=domain, **options).predict(TIMES, new=new, calibrate=False)
        for domain in ((-5000, 5000), None)
    )
    xr.testing.assert_allclose(found, expected, rtol=2e-3)
