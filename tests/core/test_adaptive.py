"""The adaptive prior: its formula, when it is taken, and what it mends."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import null_space
from scipy.ndimage import gaussian_filter1d

import bayesmean as bm
from bayesmean.basis.knots import basis_on
from bayesmean.engine.prior import Penalty
from bayesmean.estimation.adaptive import Search
from bayesmean.estimation.features import Features
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.model.kernels import SplinePrior

DAYS = np.arange(-20.0, 20)


def around(mean, seed=0, n=40, noise=0.5):
    rng = np.random.default_rng(seed)
    return mean + rng.normal(size=(n, 1)) + rng.normal(0, noise, (n, np.size(mean)))


def errors(draw, t, truth, count, **options):
    """Our squared error over that of the column means, and our coverage at each time."""
    ours, theirs, held = [], [], []
    for seed in range(count):
        y = draw(np.random.default_rng(seed))
        band = bm.fit(y, t=t, **options).band(t)
        ours.append((band["estimate"].values - truth) ** 2)
        theirs.append((y.mean(axis=0) - truth) ** 2)
        held.append((band["lower"] <= truth) & (truth <= band["upper"]))
    return np.mean(ours) / np.mean(theirs), np.mean(held, axis=0)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_at_the_knots_the_prior_is_the_integral_of_its_derivative(order):
    knots, x = np.linspace(0, 1, 31) ** 1.5, np.linspace(0, 1, 20001)
    basis, lattice = basis_on(SplinePrior(order), knots[:, None]), Lattice((np.array([0.0, 1.0]),))
    adaptation = Adaptation(
        np.log([3.0, 2.0]), lattice, np.array([0.3, -0.3]), np.array([-0.5, 0.5]), 1.0, 0.0
    )
    found = basis.values(knots[:, None])[:, order:] @ np.linalg.inv(
        Penalty.of(basis, adaptation).root
    )

    green = (x <= knots[:, None]) * 1.0
    for _ in range(order - 1):
        green = cumulative_trapezoid(green[:, ::-1], dx=x[1], initial=0)[:, ::-1]
    waves = np.arange(1, 200)
    smooth = [
        3 * np.cos(np.pi * np.outer(x, waves)) / waves**2,
        2 + 0 * x,
        2 * 3**0.5 * (2 * x - 1),
    ]
    green *= np.exp(0.3 - 0.6 * x)
    features = np.hstack(
        [green * np.exp(x - 0.5) * x[1] ** 0.5, green @ np.column_stack(smooth) * x[1]]
    )
    contrasts = null_space(np.vander(knots, order).T).T
    ours, expected = (contrasts @ f @ f.T @ contrasts.T for f in (found, features))
    assert_allclose(ours, expected, atol=2e-3 * expected.max())


@pytest.mark.parametrize("effect", [None, "auto"])
def test_the_gradient_agrees_with_finite_differences(effect):
    y, x = around(2.0 * (DAYS > 0)), {bm.smooth("x"): np.sin(np.arange(40.0))}
    fit = bm.fit(y, t=DAYS, group=np.arange(40) % 2, covariates=x, curve_effect=effect)
    kept = fit._record.kept("a test")
    plain, lattice = (
        kept.likelihood.at(kept.solution.theta),
        Lattice.among(kept.problem.candidates.points, False),
    )
    warp = np.linspace(-1, 1, len(lattice))
    features = Features(plain, lattice, effect is None, warp)
    search = Search(features, plain.log_tau, lattice, warp, sds=3, step=0.5)
    at = np.random.default_rng(0).normal(size=2 * (2 + len(lattice)))
    differences = [
        (search.at(at + s).value - search.at(at - s).value) / 2e-5 for s in 1e-5 * np.eye(len(at))
    ]
    assert_allclose(search.at(at).gradient, differences, rtol=1e-4, atol=1e-4)


def test_a_step_is_found_where_it_is_and_the_summary_says_so():
    fit = bm.fit(around(2.0 * (DAYS >= 0)), t=DAYS)
    assert abs(fit.roughness().idxmax() + 0.5) < 2
    assert fit.roughness().max() > 20
    assert "along the curve; roughest near" in " ".join(repr(fit).split())
    (line,) = (x for x in fit.plot_roughness().lines if x.get_gid() == "roughness")
    assert_allclose(line.get_ydata(), fit.roughness())


@pytest.mark.parametrize(
    "options", [{"adaptive": False}, {"lam": 1e-6}, {"lam": "cv"}, {"curve_effect": None}]
)
def test_otherwise_the_prior_is_the_papers(options):
    fit = bm.fit(around(2.0 * (DAYS >= 0)), t=DAYS, **options)
    assert not fit.adapted
    assert (fit.roughness() == 1).all()
    assert "the kernel (10)" in repr(fit)


def test_a_straight_mean_does_not_ask_for_it():
    fits = [bm.fit(around(DAYS / 10, seed), t=DAYS) for seed in range(10)]
    assert sum(fit.adapted for fit in fits) <= 2
    assert_allclose(
        fits[0].mean(DAYS), bm.fit(around(DAYS / 10), t=DAYS, adaptive=False).mean(DAYS)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"adaptive": "yes"}, "adaptive must be"), ({"adaptive": True, "lam": 0.1}, "one lam")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(around(DAYS), t=DAYS, **options)


@pytest.mark.parametrize("adaptive", ["auto", False])
def test_curves_that_differ_by_a_factor_keep_their_mean(adaptive):
    t = np.arange(0, 30, 3.0)
    truth = 50 * np.exp(t / 10)

    def draw(rng):
        return truth * rng.lognormal(-0.125, 0.5, (10, 1)) + rng.normal(0, 10, (10, len(t)))

    assert errors(draw, t, truth, 20, adaptive=adaptive)[0] < (1.1 if adaptive else 1.6)


@pytest.mark.parametrize("adaptive", ["auto", False])
def test_curves_without_noise_keep_their_mean(adaptive):
    t = np.linspace(0, 1, 50)
    truth, shapes = np.exp(2 * t), np.array([t, 0.5 * np.cos(2 * t), 0.2 * np.sin(9 * t)])
    ratio, _ = errors(
        lambda rng: truth + rng.normal(size=(20, 3)) @ shapes, t, truth, 8, adaptive=adaptive
    )
    assert ratio < 1.3


def test_a_difference_does_not_leak_to_before_its_event():
    early = 0
    for seed in range(25):
        y = np.vstack(
            [around(2.0 * (DAYS >= 0), seed, 30, 1.0), around(0 * DAYS, 100 + seed, 30, 1.0)]
        )
        gap = bm.fit(y, t=DAYS, group=np.repeat([1, 0], 30)).contrast(1, 0)
        early += (gap.stretches(DAYS)["start"] < 0).any()
    assert early <= 4


def test_an_area_over_sparse_late_times_is_about_as_precise_as_trapezoids():
    t, rng = np.array([0, 0.25, 0.5, 1, 2, 3, 6, 12, 24, 36, 72]), np.random.default_rng(0)
    truth = 9 * (np.exp(-t / 6) - np.exp(-2 * t))
    y = truth * rng.lognormal(-0.045, 0.3, (24, 1)) * rng.normal(1, 0.1, (24, len(t)))
    fit, theirs = bm.fit(y, t=t), stats.ttest_1samp(np.trapezoid(y, t), 0).confidence_interval()
    area, late = fit.area(), fit.band(between=(24, 72))
    assert area["lower"] < 9 * 5.5 < area["upper"] < area["lower"] + 2 * np.ptp(theirs)
    assert (late["upper"] - late["lower"]).max() < 0.2 * truth.max()


def test_a_cycle_adapts_across_its_join():
    t = np.arange(48) / 2
    fit = bm.fit(around(4 * np.exp(-(((t + 12) % 24 - 12) ** 2))), t=t, period=24)
    assert fit.roughness(0) == fit.roughness(24) > 10 * fit.roughness(12)


def test_a_smooth_covariate_adapts_in_its_own_place():
    x = np.random.default_rng(1).normal(size=60)
    y = around(2.0 * (DAYS >= -10), n=60) + 2.0 * np.outer(x, DAYS >= 10)
    effect = bm.fit(y, t=DAYS, covariates={bm.smooth("x"): x}).coefficient("x").mean([9, 10])
    assert effect[1] - effect[0] == pytest.approx(2, abs=0.25)


def test_a_surface_is_rough_at_the_tip_of_a_cone():
    rng, side = np.random.default_rng(0), np.linspace(0, 1, 13)
    points = pd.MultiIndex.from_product([range(30), side, side], names=["id", "x", "z"]).to_frame(
        index=False
    )
    cone = 4 * (0.25 - np.hypot(points.x - 0.5, points.z - 0.5)).clip(0)
    points["y"] = cone + rng.normal(size=30)[points.id] + rng.normal(0, 0.2, len(points))
    fit = bm.fit(points, t=["x", "z"], y="y", curve="id", adaptive=True)
    tip, corner = fit.roughness([[0.5, 0.5], [0.05, 0.05]])
    assert tip > 3 * corner
    assert fit.plot_roughness().has_data()


def test_a_band_in_a_long_gap_allows_for_a_smooth_mean():
    t = np.concatenate([np.linspace(0, 0.3, 20), np.linspace(0.7, 1, 20)])
    band = bm.fit(around(np.sin(10 * t), noise=0.1), t=t).band(np.linspace(0.3, 0.7, 9))
    assert (abs(band["estimate"] - np.sin(10 * band.t)) < 2.5 * band["sd"]).all()


def test_a_small_wave_is_kept_where_the_curves_vary_far_less_than_elsewhere(heartbeats):
    t, y = heartbeats
    band = bm.fit(y, t=t).band(t)
    assert (abs(band["estimate"] - y.mean(axis=0)) / band["sd"]).max() < 1


@pytest.mark.parametrize("m", [100, 200])
def test_a_narrow_spike_is_found_among_curves_that_wander_as_fast(m):
    t, found = np.arange(m), []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        wander = 2.7 * gaussian_filter1d(rng.normal(size=(40, m)), 2, mode="wrap")
        y = np.exp(-(((t - 50) / 1.5) ** 2)) + wander + rng.normal(0, 0.3, wander.shape)
        found.append(float(bm.fit(y, t=t).mean(50)))
    assert min(found) > 0.5


@pytest.mark.parametrize("m", [50, 160])
def test_flat_groups_do_not_flatten_the_one_with_a_feature(m):
    t, group, heights = np.linspace(0, 1, m), np.arange(60) % 10, []
    for seed in range(4):
        y = np.outer(group == 0, np.sin(12 * t)) + around(0 * t, seed, n=60, noise=np.sqrt(m) / 5)
        mean = bm.fit(y, t=t, group=group).mean(t).sel(group=0).values
        heights.append(np.polyfit(np.sin(12 * t), mean, 1)[0])
    assert np.mean(heights) > 0.85
