"""Curve effects as latent functions, in coordinates that suit NUTS.

Each curve's effect is a set of standard normal coefficients, whitened against that curve's own
readings at the current hyperparameters. That centres what the readings determine and leaves the
rest non-centred, on dense and sparse curves alike. Because the readings are taken less the mean,
the effects follow the mean as it moves, and there is no ridge between it and their average.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesmean._types import Floats, Ints
from bayesmean.data import Axis
from bayesmean.data.column import column
from bayesmean.data.messages import not_among
from bayesmean.estimation.descriptives import gap_histogram, gap_quantile
from bayesmean.estimation.problem import CLOSEST
from bayesmean.model.effects import (
    CurveEffect,
    Polynomial,
    Process,
    default_effect,
    effect_parameters,
    polynomial_of,
    processes_of,
)
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.parameters import Parameter
from bayesmean.pymc.latent_inputs import (
    check_knots,
    positive,
    read_curves,
    read_numbers,
    read_times,
)
from bayesmean.pymc.whitening import inverse_root, whitened_normal

_JITTER = 1e-9  # as a share of the variance


@dataclass(frozen=True, eq=False)
class _Covariance:
    """C(s, t) at symbolic hyperparameters. Times are (b, m) arrays on the unit scale.

    Attributes:
        factor: (q, q) the Cholesky factor of the polynomial's covariance, if there is one.
        processes: each process, with the logarithms of its parameters.
    """

    space: SplinePrior
    polynomial: Polynomial | None
    factor: Any
    processes: list[tuple[Process, Any]]

    def features(self, t: Floats) -> Any:
        """(b, m, q) the polynomial's functions, scaled for standard normal coefficients."""
        assert self.polynomial is not None
        rows = self.polynomial.features(t.reshape(-1, 1), self.space)
        return pt.dot(rows, self.factor).reshape((*t.shape, rows.shape[1]))

    def __call__(self, s: Floats, t: Floats) -> Any:
        """(b, m, k) covariances between (b, m) and (b, k) times."""
        total = self.features(s) @ self.features(t).mT if self.polynomial else 0.0
        for process, theta in self.processes:
            compared = process.compare(s[:, :, None, None], t[:, None, :, None], self.space)
            total += process.covariance(theta, pt.as_tensor(compared))[0]
        return total

    def jitter(self) -> Any:
        """The variance that is added to a diagonal, against rounding."""
        variance = sum(pt.exp(2 * theta[0]) for _, theta in self.processes)
        return _JITTER * (variance + ((self.factor**2).sum() if self.polynomial else 0.0))

    def functions(self, t: Floats, knots: Floats) -> Any:
        """(b, m, k) functions whose coefficients are standard normal, for NaN-padded knots.

        They hold all of a polynomial, and the part of a process that its knots determine.
        """
        if not self.processes:
            return self.features(t)
        real, knots = ~np.isnan(knots[:, None]), np.nan_to_num(knots)
        among = self(knots, knots) * real * real.mT + self.jitter() * np.eye(knots.shape[1])
        return (self(t, knots) * real) @ inverse_root(among)


@dataclass(frozen=True, eq=False, repr=False)
class LatentEffect:
    """The effects of n curves in a PyMC model, as `effect_prior` returns them.

    Attributes:
        values: (N,) each reading's curve effect, in the order of the readings.
        curves: (n,) the labels, in the order of their categories or of first appearance.
    """

    values: Any
    curves: pd.Index
    _axis: Axis
    _covariance: _Covariance
    _knots: Floats
    _coefficients: Any

    def conditional(
        self, name: str, t: Any, curves: Any = None, dims: tuple[str, str] | None = None
    ) -> Any:
        """Add the effects of some curves (by default all) at any times, over (curve, time).

        What a process does between a curve's knots is drawn from its prior, through standard
        normals called ``{name}_between``. That is costly inside NUTS, so call this after sampling
        and ask `pymc.sample_posterior_predictive` for ``name``.
        """
        rows = np.arange(len(self.curves))
        if curves is not None:
            rows = read_curves(curves, len(column(curves, "curves"))).among(self.curves, "`curves`")
        points = self._axis.scale(t)
        knots = self._knots[rows] if len(self._knots) > 1 else self._knots
        covariance = self._covariance
        functions = covariance.functions(np.tile(points, (len(knots), 1)), knots)
        values = (functions * self._coefficients[rows][:, None]).sum(axis=-1)
        if covariance.processes:
            rest = covariance(points[None], points[None]) - functions @ functions.mT
            root = pt.linalg.cholesky(rest + covariance.jitter() * np.eye(len(points)))
            between = pm.Normal(f"{name}_between", shape=(len(rows), len(points)))
            values += (root * between[:, None]).sum(axis=-1)
        return pm.Deterministic(name, values, dims=dims)


def effect_prior(
    name: str,
    t: Any,
    curve: Any,
    effect: CurveEffect | None = None,
    *,
    guide: Any,
    noise: Any,
    scale: Any,
    priors: Mapping[str, Any] | None = None,
    domain: Any = None,
    period: Any = None,
    knots: int = 32,
) -> LatentEffect:
    """Add u_i ~ GP(0, C), independent over curves, to the PyMC model in context.

    Args:
        name: the prefix of the variables that are added.
        t: (N,) the times of the readings: numbers, dates or time spans.
        curve: (N,) the curve of each reading.
        effect: a sum of `bayesmean.effects`; by default ``Polynomial(3) + Matern(1.5)``.
        guide: (N,) rough readings of the effects: the data less every other term of the model,
            such as ``y - g.values``. With ``noise`` it steers the sampler, and neither is part
            of the posterior.
        noise: the guide's standard error: a number, one for each reading, or a variable of the
            model, such as sigma.
        scale: how far a curve may plausibly stray from the mean, in the effects' units. The
            default priors are those of `Fit.sample`, in multiples of it.
        priors: numbers or variables of the model that replace hyperparameters, by their names
            without the prefix, as in ``{"matern32_length": 2.0}``. Lengths are in the units of
            ``t``, or days. ``polynomial_ij`` is an entry of the Cholesky factor of the covariance
            of the polynomial's orthonormal coefficients.
        domain: (start, end) in the units of ``t``; by default its range.
        period: the length of a cycle, over which the effects join smoothly.
        knots: the most knots that a process has in one curve. The prior is exact for a curve
            with no more distinct times than this, and smoothed for the others.
    """
    if not isinstance(effect, CurveEffect | None):
        raise TypeError(f"`effect` must be a sum of bm.effects, not {effect!r}.")
    check_knots(knots, 2)
    times = read_times(t, period)
    axis, curves = Axis.over("t", times, domain, period), read_curves(curve, len(times))
    guide, noise = _tensor(guide, "guide", len(times)), _tensor(noise, "noise", len(times))

    points = axis.place(times)
    rows, position = _lay_out(points, curves.codes)
    present, grid = rows >= 0, np.where(rows >= 0, points[rows], 0.0)
    schedules = grid[present][:, None], present.sum(axis=1)
    covariance = _covariance(
        name, effect or default_effect(1), axis, schedules, scale, priors or {}
    )
    weights = present / (noise[rows] if noise.ndim else noise)
    target = (guide + np.zeros(len(times)))[rows] * weights
    if noise.ndim == 0 and present.all() and (grid == grid[0]).all():
        grid, present, weights = grid[:1], present[:1], weights[:1]  # one factorisation for all
    sites = _knots(grid, present, knots)
    functions = covariance.functions(grid, sites)
    target = target.reshape((len(grid), len(rows) // len(grid), rows.shape[1]))
    coefficients = whitened_normal(f"{name}_z", functions * weights[..., None], target)
    values = (coefficients @ functions.mT).ravel()[position]
    by_curve = coefficients.reshape((len(rows), -1))
    return LatentEffect(values, curves.labels, axis, covariance, sites, by_curve)


def _tensor(values: Any, name: str, size: int) -> Any:
    """A scalar or (size,) tensor, from numbers or from a variable of the model."""
    if not isinstance(values, Variable):
        numbers = read_numbers(values, name, size, positive=name == "noise")
        return pt.as_tensor(numbers[0] if np.ptp(numbers) == 0 else numbers)
    if values.type.shape not in [(), (None,), (size,)]:
        raise ValueError(
            f"`{name}` has the shape {values.type.shape} and `t` has {size} values. "
            "Give one for each, or a scalar."
        )
    return values


def _lay_out(points: Floats, codes: Ints) -> tuple[Ints, Ints]:
    """(n, m) each curve's readings by time, padded with -1, and (N,) their flat places there."""
    sizes = np.bincount(codes)
    places = np.flatnonzero(np.arange(sizes.max()) < sizes[:, None])
    rows, position = np.full((len(sizes), sizes.max()), -1), np.empty_like(codes)
    order = np.lexsort((points, codes))
    rows.flat[places], position[order] = order, places
    return rows, position


def _knots(grid: Floats, present: Any, most: int) -> Floats:
    """(b, k) the distinct times of each row, thinned evenly to ``most`` and padded with NaN."""
    distinct = [np.unique(times[kept]) for times, kept in zip(grid, present, strict=True)]
    knots = np.full((len(grid), min(most, max(map(len, distinct)))), np.nan)
    for row, times in zip(knots, distinct, strict=True):
        chosen = np.linspace(0, len(times) - 1, min(most, len(times))).round().astype(int)
        row[: len(chosen)] = times[chosen]
    return knots


def _covariance(
    name: str,
    effect: CurveEffect,
    axis: Axis,
    schedules: tuple[Floats, Ints],
    scale: Any,
    priors: Mapping[str, Any],
) -> _Covariance:
    """Add the hyperparameters to the model, in the user's units."""
    space, scale = SplinePrior(1, periodic=axis.periodic), positive(scale, "scale")
    table = effect_parameters(effect, space, gap_quantile(gap_histogram(*schedules), CLOSEST))
    polynomial, known = polynomial_of(effect), [parameter.name for parameter in table]
    entries = [parameter for parameter in table if parameter.role == "cholesky"]
    rest = iter(table[len(entries) :])
    processes = {term: list(islice(rest, term.count)) for term in processes_of(effect)}
    for key in priors:
        if key not in known:
            raise ValueError(f"`priors` names {key!r}, {not_among(key, known, 'parameters')}")

    def variable(parameter: Parameter, unit: Any) -> Any:
        title, sd = f"{name}_{parameter.name}", parameter.scale
        signed = not parameter.positive
        if parameter.name in priors:
            given = priors[parameter.name]
            return pt.as_tensor(given) if signed else positive(given, parameter.name)
        if signed:
            return pm.Deterministic(title, unit * sd * pm.Normal(f"{title}_z"))
        if parameter.family == "LogNormal":
            return pm.LogNormal(title, np.log(parameter.median * unit), sd)
        return pm.HalfNormal(title, unit * sd)

    factor = None
    if polynomial:
        size = len(polynomial.degrees(space))
        lower = pt.stack([variable(entry, scale) for entry in entries])
        factor = pt.zeros((size, size))[np.tril_indices(size)].set(lower)
    logarithms = []
    for process, (sd, *lengths) in processes.items():
        relative = [variable(length, axis.length) / axis.length for length in lengths]
        logarithms.append((process, [pt.log(x) for x in (variable(sd, scale), *relative)]))
    return _Covariance(space, polynomial, factor, logarithms)
