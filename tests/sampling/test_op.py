"""The Op that carries a log density into PyTensor, against closed forms."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from bayesmean.pymc.op import LogDensity


def test_the_gradient_obeys_the_chain_rule():
    x, at = pt.dvector(), np.array([0.3, -1.2])
    outer = LogDensity(lambda v: (np.sin(v).sum(), np.cos(v)))(2 * x)[0] ** 2
    value, slope = pytensor.function([x], [outer, pt.grad(outer, x)], mode="FAST_COMPILE")(at)
    assert_allclose(value, np.sin(2 * at).sum() ** 2)
    assert_allclose(slope, 4 * np.sin(2 * at).sum() * np.cos(2 * at))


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
