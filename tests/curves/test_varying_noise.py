import numpy as np
import pandas as pd
import pytest
import xarray as xr
from joint_gaussian import JointGaussian, cohort, fitted, tilt
from numpy.testing import assert_allclose

import bayesmean as bm

TIMES = np.linspace(1, 9, 9)


def swelling(t):
    return 0.3 * np.exp(np.sin(t * np.pi / 5))


@pytest.fixture(scope="module")
def table():
    return cohort(0, n=150, m=10, noise=swelling)


@pytest.fixture(scope="module")
def fit(table):
    return fitted(table, noise="varying")


# The standard error of the fitted sd is about 6% with these 1,500 readings.
@pytest.mark.parametrize("options", [{}, {"period": 10}, {"group": "arm"}])
def test_the_noise_is_recovered(table, options):
    found = fitted(table, noise="varying", **options).noise_sd(TIMES)
    assert_allclose(found, swelling(TIMES), rtol=0.2)


def test_the_noise_of_independent_rows_is_recovered(table):
    rows = table.assign(y=np.sin(table["t"]) + table["y"] - table["signal"])
    found = fitted(rows, curve=None, noise="varying").noise_sd(TIMES)
    assert_allclose(found, swelling(TIMES), rtol=0.2)


def test_the_noise_of_a_matrix_is_recovered():
    table = cohort(1, n=400, m=9, times=TIMES, noise=swelling, shape=tilt)
    fit = bm.fit(table.pivot(index="curve", columns="t", values="y"), noise="varying")
    assert_allclose(fit.noise_sd(TIMES), swelling(TIMES), rtol=0.2)


def test_the_noise_of_a_surface_is_recovered():
    table = cohort(1, n=150, m=10, times=TIMES.repeat(2), noise=swelling, shape=tilt)
    fit = fitted(table, t=["t", "z"], noise="varying")
    assert_allclose(fit.noise_sd(np.column_stack([TIMES, TIMES**0])), swelling(TIMES), rtol=0.3)


def test_constant_noise_stays_nearly_constant():
    table = cohort(2, n=150, m=10)
    assert_allclose(fitted(table, noise="varying").noise_sd(TIMES), 0.3, rtol=0.12)
    constant = fitted(table)
    assert_allclose(constant.noise_sd(TIMES), constant.sigma)


def test_fitted_and_new_readings_are_weighed_by_it(fit):
    new = cohort(3, n=1, m=3).assign(curve="new")
    joint = JointGaussian(fit, fit._estimand.schema.encode(new))
    times = fit._estimand.schema.axes[0].unscale(joint.read.t[:, 0])
    joint.solve_with((fit.noise_sd(times).to_numpy() / joint.standard.scale) ** 2)
    estimate, sd = joint.trajectory("new", fit._estimand.grid(TIMES).t)
    found = fit.predict(TIMES, new=new, calibrate=False).sel(curve="new")
    assert_allclose((found["estimate"] - estimate) / sd, 0, atol=0.01)  # the knots are fewer
    assert_allclose(found["sd"], sd, rtol=0.01)


def test_readings_and_residuals_use_it(fit):
    curve, reading = (
        fit.predict(TIMES, target=x, calibrate=False)["sd"][0] for x in ("curve", "reading")
    )
    assert_allclose(reading**2 - curve**2, fit.noise_sd(TIMES) ** 2)
    found = fit.residuals()
    assert_allclose(found["standardised"].groupby(found["t"] // 2.5).std(), 1, atol=0.1)
    assert_allclose((fit.noise_sd(found["t"]) ** 2).mean(), fit.sigma**2)


def test_the_crash_data_are_quiet_before_the_impact():
    fit = bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None, noise="varying")
    early, late = fit.noise_sd([8, 30]).to_numpy()
    assert early < 4
    assert 20 < late < 45


def test_it_survives_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = bm.load(tmp_path / "fit.nc"), {"t": [2, 7], "y": [50, 48]}
    xr.testing.assert_identical(loaded.noise_sd(), fit.noise_sd())
    expected = fit.predict(new=new, target="reading")
    xr.testing.assert_allclose(loaded.predict(new=new, target="reading"), expected, rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.residuals(), fit.residuals())


@pytest.mark.parametrize("options", [{"noise": "changing"}, {"noise": "varying", "lam": 0}])
def test_bad_options_are_refused(table, options):
    with pytest.raises(ValueError, match="noise"):
        fitted(table, **options)
