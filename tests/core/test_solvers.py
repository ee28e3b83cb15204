"""The fast solvers against the dense formula, and the gradient against finite differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.effects import Matern, Polynomial, Spline
from bayesmean.linalg.rows import MappedRows

COLUMNS = {"t": "t", "y": "y", "curve": "id"}
EFFECTS = [
    None,
    "auto",
    Polynomial(0),
    Matern(0.5),
    Polynomial(1) + Spline(2),
    Matern(2.5) + Spline(1),
]
STRUCTURES = {
    "plain": {},
    "weights": {"weights": "w"},
    "periodic": {"period": 1.0},
    "groups": {"group": "arm"},
    "crossover": {"group": "phase"},
    "covariates": {"group": "arm", "covariates": ["dose", "site", bm.smooth("age")]},
}


def study(seed, n=30, most=9, times=None, fewest=1):
    """Curves of unequal length, at random times or on a grid of so many, with ties."""
    rng = np.random.default_rng(seed)
    curve = np.repeat(np.arange(n), rng.integers(fewest, most + 1, n))
    size = len(curve)
    t = (
        rng.random(size)
        if times is None
        else np.sort(rng.random(times))[rng.integers(times, size=size)]
    )
    own = rng.normal(size=(n, 3))[curve]
    y = np.sin(6 * t) + own[:, 0] + 0.5 * own[:, 1] * np.cos(5 * t) + rng.normal(0, 0.3, size)
    return pd.DataFrame(
        {
            "id": curve,
            "t": t,
            "y": y,
            "w": rng.uniform(0.5, 2, size),
            "arm": curve % 2,
            "phase": rng.integers(2, size=size),
            "dose": rng.normal(size=size),
            "site": np.array(["a", "b", "c"])[curve % 3],
            "age": own[:, 2],
        }
    )


def likelihood_of(fit):
    return fit._record.kept("a test").likelihood


def gaps(data, t=None, **options):
    """The worst differences from the dense solver: of means and sds, in sds, and of likelihoods."""
    fits = [bm.fit(data, **COLUMNS | options, solver=solver) for solver in ("auto", "dense")]
    t = np.linspace(-0.2, 1.2, 29) if t is None else t
    fast, dense = (fit.band(t, calibrate=False) for fit in fits)
    worst = np.abs((fast - dense)[["estimate", "sd"]] / dense["sd"]).to_dataarray().max()
    return float(worst), abs(fits[0].log_marginal_likelihood - fits[1].log_marginal_likelihood)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("lam", ["ml", 1e-7, 1e-2, 1e6])
def test_state_space_is_exact(order, lam):
    assert max(gaps(study(order), order=order, lam=lam, curve_effect=None, weights="w")) < 1e-8


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("effect", EFFECTS, ids=str)
def test_knots_at_the_distinct_times_are_exact(effect, structure):
    seed = EFFECTS.index(effect)
    options = {"curve_effect": effect, "order": 1 + seed % 4, **STRUCTURES[structure]}
    assert max(gaps(study(seed, times=14), adaptive=False, **options)) < 1e-8


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("effect", [None, "auto"])
def test_an_adaptive_prior_is_exact_at_the_distinct_times(effect, structure):
    data = study(0, n=60, times=20)
    data["y"] += 8 * (data.t > 0.5)
    options = {"curve_effect": effect, "adaptive": True, **STRUCTURES[structure]}
    assert bm.fit(data, **COLUMNS, **options).adapted
    assert max(gaps(data, **options)) < 1e-6


@pytest.mark.parametrize("seed", range(12))
def test_fewer_knots_are_within_a_hundredth_of_an_sd(seed):
    structure = list(STRUCTURES.values())[seed % 6]
    options = {"order": 1 + seed % 4, "curve_effect": EFFECTS[1 + seed % 5], **structure}
    assert gaps(study(seed, n=80), adaptive=False, **options)[0] < 0.01
    # A smooth part bends right up to the last knot, where a natural spline is straight.
    assert gaps(study(seed, n=80), np.linspace(0.02, 0.98, 25), **options)[0] < 0.03


def test_coefficients_are_exact_when_the_rows_are_sparse():
    data, options = study(7, n=60, most=5, times=30), COLUMNS | STRUCTURES["covariates"]
    fits = [bm.fit(data, **options, solver=solver) for solver in ("auto", "dense")]
    (batch,) = likelihood_of(fits[0]).batches.gather()
    assert isinstance(batch.parts[0].rows, MappedRows)
    bands = [fit.at(dose=2, site="b", age=-1).band(calibrate=False).to_dataarray() for fit in fits]
    assert_allclose(*bands, atol=1e-8)


@pytest.mark.parametrize("structure", ["plain", "weights", "periodic", "crossover"])
@pytest.mark.usefixtures("always_compress")
def test_compressed_curves_are_exact_on_their_knots(structure):
    data = study(1, n=4, fewest=200, most=260, times=12)
    assert max(gaps(data, **STRUCTURES[structure])) < 1e-8


@pytest.mark.usefixtures("always_compress")
def test_compressed_curves_are_within_a_hundredth_of_an_sd():
    assert gaps(study(2, n=5, fewest=200, most=300), t=np.linspace(0, 1, 50))[0] < 0.01


@pytest.mark.parametrize("effect", [None, "auto"])
@pytest.mark.parametrize(("n", "m"), [(6, 12), (40, 12), (130, 5)])
def test_curves_that_share_a_design_are_exact(effect, n, m):
    data = bm.simulate(n, m, "common", seed=n).rename(columns={"curve": "id"})
    assert max(gaps(data.iloc[3:], curve_effect=effect)) < 1e-8


def test_surface_with_an_effect_is_exact():
    rng = np.random.default_rng(0)
    data = study(0, n=25).assign(z=lambda d: rng.random(len(d)))
    fits = [
        bm.fit(data, t=["t", "z"], y="y", curve="id", group="arm", solver=solver)
        for solver in ("auto", "dense")
    ]
    points = rng.uniform(-0.1, 1.1, (20, 2))
    fast, dense = (fit.band(points, calibrate=False) for fit in fits)
    assert_allclose(fast.to_dataarray(), dense.to_dataarray(), atol=1e-8)
    assert_allclose(*(fit.log_marginal_likelihood for fit in fits), atol=1e-8)


@pytest.mark.parametrize("effect", [None, "auto"])
@pytest.mark.parametrize(("order", "deriv"), [(1, 0), (2, 0), (2, 1), (3, 2), (4, 1), (4, 3)])
def test_joint_covariance_and_derivatives_are_exact(effect, order, deriv):
    options = {"order": order, "curve_effect": effect, "lam": 10.0 ** (-2 * order)}
    fits = [bm.fit(study(5, times=12), **COLUMNS, **options, solver=s) for s in ("auto", "dense")]
    t = np.array([[0.7], [-0.3], [0.2], [1.4], [0.2], [1.1], [-0.1], [0.5]])
    fast, dense = (
        fit._estimand.distribution(t, deriv, joint=True, calibrate=False) for fit in fits
    )
    assert_allclose(fast.estimate / dense.sd, dense.estimate / dense.sd, atol=1e-8)
    assert_allclose(*(b.spread / (dense.sd.T * dense.sd) for b in (fast, dense)), atol=1e-8)
    assert fits[0].edf == pytest.approx(fits[1].edf, abs=1e-8)


@pytest.mark.parametrize("kind", ["sparse", "shared", "long"])
@pytest.mark.parametrize("effect", EFFECTS, ids=str)
@pytest.mark.usefixtures("always_compress")
def test_gradient_agrees_with_finite_differences(effect, kind):
    data, options = {
        "sparse": (study(3, n=60), STRUCTURES["covariates"]),
        "shared": (bm.simulate(30, 8, "common", seed=0).rename(columns={"curve": "id"}), {}),
        "long": (study(3, n=4, fewest=200, most=260), STRUCTURES["crossover"]),
    }[kind]
    fit = bm.fit(data, **COLUMNS, curve_effect=effect, **options)
    solution = fit._record.solution
    problem = fit._record.kept("a test").problem
    likelihood = problem.likelihood(problem.layout(problem.candidates.basis(25)), solution.hyper)
    theta = solution.theta + np.random.default_rng(0).normal(0, 0.2, len(solution.theta))
    differences = [
        (likelihood.at(theta + step).deviance - likelihood.at(theta - step).deviance) / 2e-5
        for step in 1e-5 * np.eye(len(theta))
    ]
    assert_allclose(likelihood.at(theta).derivatives().gradient, differences, rtol=1e-5, atol=1e-4)


def test_the_cross_products_give_the_derivative_of_beta():
    fit = bm.fit(study(4, times=10), **COLUMNS, group="arm", covariates=["dose"])
    theta, likelihood = fit._record.solution.theta, likelihood_of(fit)
    differences = [
        (likelihood.at(theta + s).beta - likelihood.at(theta - s).beta) / 2e-6
        for s in 1e-6 * np.eye(len(theta))[1:]
    ]
    here = likelihood.at(theta)
    found = -here.precision.solve(here.derivatives(curvature=True).cross)
    assert_allclose(found, np.concatenate(differences, axis=2), atol=1e-6)


@pytest.mark.parametrize("shape", [{}, {"n": 4, "fewest": 200, "most": 260}], ids=["short", "long"])
@pytest.mark.usefixtures("always_compress")
def test_information_is_the_curvature_of_the_quadratic_form(shape):
    """In log sds, the Hessian of y' Pi y is twice the sum of the information and its gradient."""
    fit = bm.fit(study(4, times=10, **shape), **COLUMNS, curve_effect=Spline(1))
    theta, likelihood = fit._record.solution.theta, likelihood_of(fit)
    steps = 1e-3 * np.eye(3)[1:]  # in log sigma and the log sd

    def rise(x):
        return np.array(
            [likelihood.at(x + s).quadratic - likelihood.at(x - s).quadratic for s in steps]
        )

    hessian = np.array([rise(theta + s) - rise(theta - s) for s in steps]) / 4e-6
    found = likelihood.at(theta).derivatives(curvature=True).information
    assert_allclose(found, hessian / 2 - np.diag(rise(theta)) / 2e-3, rtol=1e-4, atol=1e-4)


def test_a_near_tie_at_the_edge_leaves_the_continuation_exact():
    data = study(6, times=10)
    first = data.index[data.t == data.t.min()]
    data.loc[first[::2], "t"] -= 1e-8
    assert max(gaps(data, order=4, adaptive=False)) < 1e-8
