"""The Op that carries a log density into PyTensor, against closed forms."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm
from bayesmean.pymc.op import LogDensity


def test_the_gradient_obeys_the_chain_rule():
    x, at = pt.dvector(), np.array([0.3, -1.2])
    outer = LogDensity(lambda v: (np.sin(v).sum(), np.cos(v)))(2 * x)[0] ** 2
    value, slope = pytensor.function([x], [outer, pt.grad(outer, x)], mode="FAST_COMPILE")(at)
    assert_allclose(value, np.sin(2 * at).sum() ** 2)
    assert_allclose(slope, 4 * np.sin(2 * at).sum() * np.cos(2 * at))


@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_second_derivatives_obey_the_chain_rule(mode):
    """For exp(a^2 b), which is the square of the Op's value."""

    def root(v):
        value = np.exp(v[0] ** 2 * v[1] / 2)
        return value, value * np.array([v[0] * v[1], v[0] ** 2 / 2])

    x, (a, b) = pt.dvector(), (0.3, -1.2)
    slope = pt.grad(LogDensity(root)(x)[0] ** 2, x)
    found = pytensor.function([x], [pt.grad(slope[k], x) for k in range(2)], mode=mode)([a, b])
    first, second = np.array([2 * a * b, a**2]), np.array([[2 * b, 2 * a], [2 * a, 0]])
    assert_allclose(found, np.exp(a**2 * b) * (np.outer(first, first) + second), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_models_hessian_is_the_slope_of_its_gradient_in_any_units(table, unit):
    data, effect = table.assign(y=unit * table["y"]), bm.effects.Polynomial(1)
    model = bm.fit(data, t="t", y="y", curve="id", curve_effect=effect).model()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        point, gradient = model.initial_point(), model.compile_dlogp()
        found = model.compile_d2logp(negate_output=False)(point)
    assert point["polynomial_10"] == 0
    units = {name: 1.0 if name.endswith("_log__") else unit for name in point}
    rises = [
        gradient(point | {name: x + 1e-3 * units[name]})
        - gradient(point | {name: x - 1e-3 * units[name]})
        for name, x in point.items()
    ]
    sizes = np.array(list(units.values()))
    assert_allclose(found * np.outer(sizes, sizes), np.array(rises) * sizes / 2e-3, 1e-4, 1e-5)


def test_pymc_can_start_from_the_mode_and_its_curvature(table):
    fit = bm.fit(table, t="t", y="y", curve="id", curve_effect=bm.effects.Polynomial(0))
    options = {"chains": 1, "nuts_sampler": "pymc", "compute_convergence_checks": False}
    with fit.model(), pytensor.config.change_flags(mode="FAST_COMPILE"):
        idata = pm.sample(60, tune=40, init="map", random_seed=0, quiet=True, **options)
    assert float(idata.posterior["sigma"].median()) == pytest.approx(fit.sigma, rel=0.15)
    assert not idata.sample_stats["diverging"].any()


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (np.linalg.cholesky(np.diag(v)).sum(), v),
        lambda v: (np.log(v).sum(), v),
        lambda v: (0.0, np.sqrt(v)),
    ],
    ids=["factorisation", "value", "gradient"],
)
def test_where_the_arithmetic_breaks_down_the_density_is_zero(function):
    value, gradient = LogDensity(function).evaluate(np.array([1.0, -1.0]))
    assert (value, gradient.tolist()) == (-np.inf, [0, 0])
