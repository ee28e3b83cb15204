"""Fits against numbers from other tools.

reference_splines.json holds fits of criterion (16), with time rescaled to [0, 1]. Those at a fixed
lam are from mgcv's full-rank s(u, bs="tp", m=r). The REML fit is from mgcv's bs="cr" with a knot at
every time, and its sd from gss's ssanova0. reference_splines.R writes the file.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, RBFInterpolator, make_smoothing_spline
from scipy.special import bernoulli, comb, factorial

import bayesmean as bm
from bayesmean.effects import Polynomial

CASES = json.loads(Path(__file__).with_name("reference_splines.json").read_text())
FIXED = [case for case in CASES if case["selected"] == "fixed"]
GROWTH = {"t": "age", "y": "height", "curve": "child"}


@pytest.mark.parametrize("case", FIXED, ids=lambda c: f"{c['data']}-{c['r']}-{c['lam']}")
def test_fixed_lam_is_mgcvs_spline(case):
    data = getattr(bm.datasets, case["data"])()
    fit = bm.fit(data, **case["columns"], order=case["r"], lam=case["lam"], curve_effect=None)
    assert_allclose(fit.mean(case["t"]), case["fit"], rtol=1e-8)
    assert fit.lam == case["lam"]


def test_marginal_likelihood_is_mgcvs_reml():
    (case,) = (case for case in CASES if case["selected"] == "REML")
    fit = bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None)
    band = fit.band(case["t"], calibrate=False)
    assert_allclose(
        [fit.lam, fit.edf, fit.sigma**2], [case["lam"], case["edf"], case["sigma2"]], rtol=1e-4
    )
    assert_allclose(band["estimate"], case["fit"], atol=1e-4)
    assert_allclose(band["sd"], case["se_full_process"], rtol=1e-4)


def test_random_line_is_lme4s():
    """lmer(Reaction ~ Days + (Days | Subject), sleepstudy)."""
    columns = {"t": "Days", "y": "Reaction", "curve": "Subject"}
    fit = bm.fit(bm.datasets.sleepstudy(), **columns, lam=1e9, curve_effect=Polynomial(1))
    intercept, slope = fit.band(0, calibrate=False), fit.band(4, deriv=1, calibrate=False)
    assert_allclose([intercept["estimate"], slope["estimate"]], [251.405, 10.467], atol=1e-3)
    assert_allclose([intercept["sd"], slope["sd"]], [6.825, 1.546], rtol=0.06)
    assert fit.sigma == pytest.approx(25.592, rel=0.01)


def test_random_line_on_a_common_design_gives_equation_7():
    data = bm.datasets.growth()
    fit = bm.fit(data, **GROWTH, lam=1e-5, curve_effect=Polynomial(1))
    means = data.groupby("age")["height"].mean()
    u = (means.index - 1) / 17
    spline = make_smoothing_spline(u, means, lam=1e-5 * len(u))
    grid = np.linspace(0, 1, 50)
    assert_allclose(fit.mean(1 + 17 * grid), spline(grid), rtol=1e-8)


@pytest.mark.parametrize("effect", [None, "auto"])
def test_lam_zero_interpolates_the_means(effect):
    data = bm.datasets.growth()
    band = bm.fit(data, **GROWTH, lam=0, curve_effect=effect).band()
    means = data.groupby("age")["height"].mean()
    assert_allclose(band["estimate"], CubicSpline(means.index, means, bc_type="natural")(band.t))
    assert np.all((band["sd"] > 0.1) & (band["sd"] < 3))


def test_periodic_interpolant_is_scipys():
    data = bm.datasets.gait()
    fit = bm.fit(data, t="time", y="Hip Angle", curve="boy", period=1, lam=0, curve_effect=None)
    means = data.groupby("time")["Hip Angle"].mean()
    closed = np.append(means.index, means.index[0] + 1), np.append(means, means.iloc[0])
    spline, t = CubicSpline(*closed, bc_type="periodic"), np.linspace(-1, 2, 70)
    assert_allclose(fit.mean(t), spline(t), atol=1e-7)
    assert_allclose(fit.mean(t, deriv=1), spline(t, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("dims", "order", "kernel", "constant"),
    [
        (2, 2, "thin_plate_spline", 8 * np.pi),
        (3, 2, "linear", 8 * np.pi),
        (3, 3, "cubic", 96 * np.pi),
    ],
)
def test_surface_is_scipys_thin_plate_spline(dims, order, kernel, constant):
    rng = np.random.default_rng(dims)
    sizes = rng.integers(3, 12, 40)
    curve = np.repeat(np.arange(40), sizes)
    points, new = rng.random((len(curve), dims)), rng.random((30, dims))
    y = np.sin(4 * points).sum(axis=1) + rng.normal(0, 0.3, len(curve))
    options = {"order": order, "lam": 1e-5, "curve_effect": None, "domain": [(0, 1)] * dims}
    fit = bm.fit(t=points, y=y, curve=curve, **options)
    smoothing = constant * 1e-5 * 40 * sizes[curve]
    peer = RBFInterpolator(points, y, kernel=kernel, degree=order - 1, smoothing=smoothing)
    assert_allclose(fit.mean(new), peer(new), atol=1e-8)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_kernel_is_its_fourier_series(order):
    t, k = np.linspace(0, 1, 50), np.arange(1, 20_001)
    waves = np.exp(2j * np.pi * np.outer(t, k)) * (2 * np.pi * k) ** -float(order)
    powers = np.arange(order + 1)
    leading = t[:, None] ** (order - powers) @ (comb(order, powers) * bernoulli(order))
    series = np.outer(leading, leading) / factorial(order) ** 2 + 2 * (waves @ waves.conj().T).real
    kernel = bm.kernel(t, t, order)
    assert_allclose(kernel, series, atol=3e-6 if order == 1 else 1e-14)
    assert np.linalg.eigvalsh(kernel).min() > -1e-14


def test_kernel_refuses_times_off_the_unit_interval():
    with pytest.raises(ValueError, match=r"t must lie in \[0, 1\]"):
        bm.kernel([0.5], [2.0])
