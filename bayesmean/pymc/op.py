"""A log density that is computed outside PyTensor, as an Op with a gradient."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify

from bayesmean._types import Floats


class LogDensity(Op):
    """Maps a vector to a function's value and its gradient, which one call computes together.

    The function holds the data, so no two of these Ops are equal and none is cached on disk.
    """

    def __init__(self, function: Callable[[Floats], tuple[float, Floats]]) -> None:
        self.function = function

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

    def make_node(self, x: Any) -> Apply[Any]:
        return Apply(self, [pt.cast(x, "float64")], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0], output_storage[1][0] = self.evaluate(inputs[0])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]

    L_op = pullback  # its name before PyTensor 3


@numba_funcify.register(LogDensity)
def _through_python(op: LogDensity, **_: Any) -> Any:
    evaluate = op.evaluate
    scalar, vector = (numba.types.Array(numba.float64, dims, "C") for dims in (0, 1))

    @numba.njit
    def call(x: Floats) -> tuple[Floats, Floats]:
        with numba.objmode(value=scalar, gradient=vector):
            value, gradient = evaluate(x)
        return value, gradient

    return call
