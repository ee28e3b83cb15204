"""The fitted variances, in the user's units."""

import numpy as np
import xarray as xr
from numpy.polynomial import Legendre
from numpy.polynomial import Polynomial as Powers

from bayesmean._types import Floats
from bayesmean.data import Axis
from bayesmean.estimation.solution import Solution
from bayesmean.model.effects import Matern, polynomial_of
from bayesmean.model.kernels import exponents
from bayesmean.results.tables import Table

_SUPERSCRIPTS = ("", "", "²", "³", "⁴", "⁵")


def variance_components(solution: Solution, axes: tuple[Axis, ...]) -> xr.Dataset:
    """See `Fit.variance_components`."""
    variances, polynomial = solution.variances.curve, polynomial_of(solution.model.effect)
    scale = solution.standard.scale
    # The polynomial's features are orthonormal, so the trace is its variance on average.
    sd = {repr(polynomial): np.sqrt(np.trace(variances.polynomial))} if polynomial else {}
    sd |= {repr(process): np.exp(theta[0]) for process, theta in variances.processes}
    sd["noise"] = np.sqrt(solution.variances.sigma2)
    lengths = {repr(p): np.exp(theta[1]) for p, theta in variances.processes if type(p) is Matern}
    reach = np.outer([lengths.get(name, np.nan) for name in sd], [axis.length for axis in axes])
    found = xr.Dataset(
        {
            "sd": ("component", scale * np.array(list(sd.values()))),
            "length_scale": (("component", "axis"), reach),
        },
        {"component": list(sd), "axis": [axis.name for axis in axes]},
    )
    if polynomial:
        if axes[0].periodic:
            terms, change = _harmonics(len(variances.polynomial))
        else:
            terms, change = _monomials(polynomial.degree, axes)
        covariance = scale**2 * change @ variances.polynomial @ change.T
        found["polynomial_covariance"] = (("term", "other_term"), covariance)
        found = found.assign_coords(term=terms, other_term=terms)
    return Table.of(found.squeeze("axis", drop=True) if len(axes) == 1 else found)


def _harmonics(count: int) -> tuple[list[str], Floats]:
    """The names of the Fourier terms, and the map to their coefficients from the features'."""
    waves = [f"{'sin' if k % 2 else 'cos'} {(k + 1) // 2}" for k in range(1, count)]
    return ["intercept", *waves], np.diag(np.sqrt([1.0] + [2.0] * len(waves)))


def _monomials(degree: int, axes: tuple[Axis, ...]) -> tuple[list[str], Floats]:
    """The names of the powers of time, and the map to their coefficients from the features'."""
    powers = np.array(exponents(degree, len(axes)))
    change = np.ones((len(powers), len(powers)))
    for axis, own in zip(axes, powers.T, strict=True):
        start = 0.0 if axis.unit else float(axis.start)
        single = np.zeros((degree + 1, degree + 1))
        for k in range(degree + 1):
            expanded = Legendre.basis(k, [start, start + axis.length]).convert(kind=Powers).coef
            single[: len(expanded), k] = np.sqrt(2 * k + 1) * expanded
        change *= single[np.ix_(own, own)]
    names = [
        " ".join(axis.name + _SUPERSCRIPTS[p] for axis, p in zip(axes, row, strict=True) if p)
        for row in powers[1:]
    ]
    return ["intercept", *names], change
