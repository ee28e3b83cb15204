"""How fast the error of the mean can fall, by Cai and Yuan (2011), sections 2, 3 and 5."""

from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from bayesmean._types import Floats

DesignKind: TypeAlias = Literal["common", "independent"]
"""Whether all curves are read at the same times, or each at its own random times."""


def check_design(design: object) -> DesignKind:
    """Return `design` if it names a kind of design, and raise a `ValueError` otherwise."""
    kinds: tuple[DesignKind, ...] = get_args(DesignKind)
    if isinstance(design, str) and design in kinds:
        return design
    raise ValueError(
        "design must be 'common' (all curves are read at the same times) or 'independent' "
        f"(each at its own random times), got {design!r}."
    )


def minimax_rate(
    n: ArrayLike, m: ArrayLike, design: DesignKind, order: int = 2, dims: int = 1
) -> Floats:
    """The best worst-case rate of the integrated squared error, up to a constant.

        common:       m^(-2r/d)          + 1/n
        independent:  (nm)^(-2r/(2r+d))  + 1/n

    Args:
        n: Numbers of curves.
        m: Readings per curve; their harmonic mean where curves differ.
        design: `"common"` or `"independent"`.
        order: r, how many derivatives the mean has.
        dims: d, the dimension of the domain.

    Returns:
        The rate, in the shape to which `n` and `m` broadcast.
    """
    curves, readings = _positive("n", n), _positive("m", m)
    exponent = _smoothness(order, dims)
    if check_design(design) == "common":
        return readings**-exponent + 1 / curves
    return (curves * readings) ** (-exponent / (exponent + 1)) + 1 / curves


def phase_boundary(n: ArrayLike, order: int = 2, dims: int = 1) -> Floats:
    """The readings per curve, m = n^(d/2r), beyond which only more curves improve the rate.

    The two terms of `minimax_rate` are equal here, under either design. Like the rate, the
    boundary holds up to a constant.

    Args:
        n: Numbers of curves.
        order: r, how many derivatives the mean has.
        dims: d, the dimension of the domain.

    Returns:
        The boundary, in the shape of `n`.
    """
    return _positive("n", n) ** (1 / _smoothness(order, dims))


def _smoothness(order: int, dims: int) -> Floats:
    """2r/d, through which alone the order and the dimension enter the rates."""
    return 2 * _positive("order", order) / _positive("dims", dims)


def _positive(name: str, values: ArrayLike) -> Floats:
    numbers = np.asarray(values, dtype=np.float64)
    wrong = numbers[~(numbers > 0)]
    if wrong.size:
        raise ValueError(f"{name} must be positive, got {wrong[0]:g}.")
    return numbers
