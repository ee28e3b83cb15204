"""A log density that is computed outside PyTensor, as an Op with two derivatives."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify

from bayesmean._types import Floats

#: Of a central difference, as a share of the value. Its square and the gradient's rounding over
#: it are the two errors.
_STEP = 1e-4


class LogDensity(Op):
    """Maps a vector to a function's value and its gradient, which one call computes together.

    The function holds the data, so no two of these Ops are equal and none is cached on disk.

    Args:
        floors: second derivatives are differences of the gradient, over a small share of each
            entry's size or of its floor if that is larger. An entry that may cross zero needs
            its unit here, and one that must stay positive needs zero.
    """

    def __init__(
        self, function: Callable[[Floats], tuple[float, Floats]], floors: Floats | float = 1.0
    ) -> None:
        self.function, self.floors = function, floors

    def evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient. Where the arithmetic breaks down, the density is zero."""
        try:
            with np.errstate(all="ignore"):
                value, gradient = self.function(x)
        except np.linalg.LinAlgError:
            value, gradient = -np.inf, x
        if not math.isfinite(value + sum(gradient.tolist())):
            return np.array(-np.inf), np.zeros(len(x))
        return np.array(value), gradient

    def hessian(self, x: Floats) -> Floats:
        """The second derivatives, from two gradients for each entry."""
        steps = _STEP * np.maximum(np.abs(x), self.floors)
        rises = [self.evaluate(x + h)[1] - self.evaluate(x - h)[1] for h in np.diag(steps)]
        slopes = np.array(rises) / (2 * steps[:, None])
        return np.ascontiguousarray(slopes + slopes.T) / 2

    def make_node(self, x: Any) -> Apply[Any]:
        return Apply(self, [pt.cast(x, "float64")], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0], output_storage[1][0] = self.evaluate(inputs[0])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        of_value, of_gradient = cotangents
        terms = []
        if not isinstance(of_value.type, DisconnectedType):
            terms.append(of_value * outputs[1])
        if not isinstance(of_gradient.type, DisconnectedType):
            terms.append((_Hessian(self)(inputs[0]) * of_gradient).sum(axis=1))
        return [sum(terms[1:], terms[0])]

    L_op = pullback  # its name before PyTensor 3


class _Hessian(Op):
    """Maps a vector to the second derivatives of a `LogDensity`."""

    __props__ = ("density",)  # so that all rows of one Hessian share a node

    def __init__(self, density: LogDensity) -> None:
        self.density = density

    def make_node(self, x: Any) -> Apply[Any]:
        return Apply(self, [x], [pt.dmatrix()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = self.density.hessian(inputs[0])


_SCALAR, _VECTOR, _MATRIX = (numba.types.Array(numba.float64, dims, "C") for dims in range(3))


@numba_funcify.register(LogDensity)
def _density_through_python(op: LogDensity, **_: Any) -> Any:
    evaluate = op.evaluate

    @numba.njit
    def call(x: Floats) -> tuple[Floats, Floats]:
        with numba.objmode(value=_SCALAR, gradient=_VECTOR):
            value, gradient = evaluate(x)
        return value, gradient

    return call


@numba_funcify.register(_Hessian)
def _hessian_through_python(op: _Hessian, **_: Any) -> Any:
    hessian = op.density.hessian

    @numba.njit
    def call(x: Floats) -> Floats:
        with numba.objmode(matrix=_MATRIX):
            matrix = hessian(x)
        return matrix

    return call
