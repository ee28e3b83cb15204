"""The fitted variances, in the user's units."""

import numpy as np
import xarray as xr
from numpy.polynomial import Legendre
from numpy.polynomial import Polynomial as Powers

from bayesmean._types import Floats
from bayesmean.data import Axis, Schema
from bayesmean.estimation.solution import Solution
from bayesmean.model.effects import EffectCovariance, Matern, polynomial_of
from bayesmean.model.kernels import exponents
from bayesmean.results.tables import Table, coordinates

_SUPERSCRIPTS = ("", "", "²", "³", "⁴", "⁵")


def variance_components(solution: Solution, schema: Schema) -> xr.Dataset:
    """See `Fit.variance_components`."""
    model, variances, axes = solution.model, solution.variances, schema.axes
    effects = {
        x.name: own for x, own in zip(model.shared[::-1], variances.shared[::-1], strict=True)
    }
    effects |= {schema.curve_name or "curve": variances.curve} if model.effect else {}
    rows = {
        f"{level}: {name}" if model.shared else name: numbers
        for level, effect in effects.items()
        for name, numbers in _sizes(effect).items()
    } | {"noise": (np.sqrt(variances.sigma2), np.nan)}
    scale, (sd, length) = solution.standard.scale, np.array(list(rows.values())).T
    found = xr.Dataset(
        {
            "sd": ("component", scale * sd),
            "length_scale": (("component", "axis"), np.outer(length, [x.length for x in axes])),
        },
        {"component": list(rows), "axis": [axis.name for axis in axes]},
    )
    if variances.ratios is not None:
        ratios = np.ones((model.mean.groups, len(rows)))
        ratios[:, -1 - len(_sizes(variances.curve)) :] = variances.ratios[1, :, None]
        ratios[:, -1] = variances.ratios[0]
        found["group_sd"] = ("group", "component"), scale * sd * ratios
        found = found.assign_coords(coordinates({"group": schema.levels}))
    if curved := {level: x for level, x in effects.items() if x.polynomial.size}:
        covariance = scale**2 * _polynomial_covariance(curved, axes)
        found["polynomial_covariance"] = (
            covariance if model.shared else covariance.squeeze("level", drop=True)
        )
    return Table.of(found.squeeze("axis", drop=True) if len(axes) == 1 else found)


def _sizes(effect: EffectCovariance) -> dict[str, tuple[float, float]]:
    """The sd and any length scale of each term of an effect."""
    sizes = {}
    if polynomial := polynomial_of(effect.effect):
        # Its features are orthonormal, so the trace is its variance on average.
        sizes[repr(polynomial)] = np.sqrt(np.trace(effect.polynomial)), np.nan
    for process, theta in effect.processes:
        length = np.exp(theta[1]) if type(process) is Matern else np.nan
        sizes[repr(process)] = np.exp(theta[0]), length
    return sizes


def _polynomial_covariance(
    effects: dict[str, EffectCovariance], axes: tuple[Axis, ...]
) -> xr.DataArray:
    """Over the levels, which all have the same polynomial."""
    first = next(iter(effects.values()))
    polynomial = polynomial_of(first.effect)
    assert polynomial
    if axes[0].periodic:
        terms, change = _harmonics(len(first.polynomial))
    else:
        terms, change = _monomials(polynomial.degree, axes)
    matrices = [change @ effect.polynomial @ change.T for effect in effects.values()]
    return xr.DataArray(matrices, {"level": list(effects), "term": terms, "other_term": terms})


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
