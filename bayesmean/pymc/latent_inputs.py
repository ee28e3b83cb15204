"""Reading the arguments that the latent pieces share."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesmean._types import Floats
from bayesmean.data.column import column
from bayesmean.data.factor import Factor


def read_times(t: Any, period: Any) -> pd.Index:
    """The times of the readings. None can be dropped, since the user's rows must line up."""
    given = column(t, "t")
    times = given.times(cyclic=period is not None)
    if not len(times):
        raise ValueError("`t` is empty. Give the time of each reading.")
    if times.hasnans:
        given.refuse(np.asarray(times.isna()), "Drop that row from the model.")
    return times


def read_curves(curve: Any, size: int) -> Factor:
    """The curve of each reading, with labels in order of first appearance or of categories."""
    given = column(curve, "curve")
    if len(given) != size:
        raise ValueError(f"`curve` has {len(given)} values and `t` has {size}. Give one for each.")
    curves = given.factor(sort=False).used()
    if (curves.codes < 0).any():
        given.refuse(curves.codes < 0, "Drop that row from the model.")
    return curves


def read_numbers(values: Any, name: str, size: int, positive: bool = False) -> Floats:
    """(size,) fixed numbers, from one for each reading or one for all."""
    if isinstance(values, Variable):
        raise TypeError(f"`{name}` is a PyTensor variable. Give fixed numbers; rough ones do.")
    given = column(np.full(size, values) if np.ndim(values) == 0 else values, name)
    if len(given) != size:
        raise ValueError(f"`{name}` has {len(given)} values and `t` has {size}. Give one for each.")
    numbers = given.numbers()
    bad = ~(numbers > 0) if positive else np.isnan(numbers)
    if bad.any():
        given.refuse(bad, "Give a positive number." if positive else "Give a rough value.")
    return numbers


def positive(value: Any, name: str) -> Any:
    """A positive number or a scalar variable of the model, as a tensor."""
    if isinstance(value, pt.TensorVariable) and value.ndim == 0:
        return value
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"`{name}` must be a positive number or a scalar variable, not {value!r}.")
    return pt.as_tensor(np.float64(value))


def check_knots(knots: object, fewest: int) -> None:
    """Refuse anything but a whole number of knots, and enough of them."""
    if not isinstance(knots, Integral) or int(knots) < fewest:
        raise ValueError(f"`knots` must be a whole number from {fewest} up, not {knots!r}.")
