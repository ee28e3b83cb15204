"""The spline prior as a latent function, in coordinates that suit NUTS.

A first fit tells how much the data know of each direction of the spline, with any curve effects
integrated out. In the basis where both that information d and the prior are diagonal, a
coefficient with prior N(0, tau^2) is sampled as z, where

    coefficient = v b + sqrt(v) z        v = 1 / (d + 1 / tau^2)

and z has the prior that this implies. So a direction is centred where the data determine it and
non-centred where they do not, at every tau, and the model is the same whatever that fit found.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data import REQUIRED, Axis, ModelFrame, read
from bayesmean.data.batches import batches
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solve import estimate
from bayesmean.model.effects import Polynomial, default_effect
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean
from bayesmean.model.model import Model
from bayesmean.pymc.latent_inputs import (
    check_knots,
    positive,
    read_curves,
    read_numbers,
    read_times,
)
from bayesmean.pymc.whitening import origin

_FEWEST_KNOTS = 30


@dataclass(frozen=True, eq=False, repr=False)
class LatentSpline:
    """A spline in a PyMC model, as `spline_prior` returns it.

    Attributes:
        values: (N,) the spline at the readings, in their order.
        tau: its scale, for time rescaled to [0, 1].
    """

    values: Any
    tau: Any
    _axis: Axis
    _basis: Basis
    _coefficients: Any

    def conditional(self, name: str, t: Any, dims: str | None = None) -> Any:
        """Add the spline at any times to the model, as a deterministic variable.

        What the process does between the knots and beyond them is drawn from its prior, through
        standard normals called ``{name}_between``. Call it before sampling, or afterwards and then
        ask `pymc.sample_posterior_predictive` for ``name``.
        """
        points = self._axis.scale(t)[:, None]
        rows = self._basis.values(points)
        values = pt.dot(rows, self._coefficients)
        variances, vectors = np.linalg.eigh(self._basis.remainder(points, 0, rows, joint=True))
        kept = variances > 1e-10 * variances.max(initial=0.0)
        if kept.any():
            between = pm.Normal(f"{name}_between", shape=int(kept.sum()))
            values += self.tau * pt.dot(vectors[:, kept] * np.sqrt(variances[kept]), between)
        return pm.Deterministic(name, values, dims=dims)


def spline_prior(
    name: str,
    t: Any,
    *,
    guide: Any,
    curve: Any = REQUIRED,
    tau: Any = None,
    scale: Any = None,
    polynomial_sd: Any = None,
    order: int = 2,
    domain: Any = None,
    period: Any = None,
    knots: int | None = None,
) -> LatentSpline:
    """Add g = polynomial + tau * GP(0, K_r) to the PyMC model in context.

    Args:
        name: the prefix of the variables that are added.
        t: (N,) the times of the readings: numbers, dates or time spans.
        guide: (N,) rough readings of g, such as y itself or ``log(count + 0.5)``. They steer the
            sampler and set the default number of knots; they are no part of the posterior.
        curve: (N,) the curve of each reading if the model has curve effects, and None if it has
            not. It too only steers the sampler.
        tau: a number or a variable of the model. `bayesmean.fit` has lam = sigma^2 / (N tau^2).
        scale: in place of ``tau``, how far g may plausibly stray from a polynomial, in its own
            units. ``{name}_tau`` then has a half-Cauchy prior with that as its median.
        polynomial_sd: the sd of normal priors on the polynomial's coefficients (orthonormal
            Legendre; the first is about the average of g). By default they are flat, as in
            `bayesmean.fit`, which rules out prior predictive draws.
        order: r, from 1 to 4.
        domain: (start, end) in the units of ``t``; by default its range.
        period: the length of a cycle, over which g joins smoothly.
        knots: how many knots, by default three for each degree of freedom in the guide and at
            least 30. With one at every distinct time the prior is exact.
    """
    space = SplinePrior(order, periodic=period is not None)
    if (tau is None) == (scale is None):
        found = "neither" if tau is None else "both"
        raise ValueError(f"Give `tau`, or `scale` for a default prior on it, but not {found}.")
    if knots is not None:
        check_knots(knots, order + 1)
    times = read_times(t, period)
    if curve is not None and curve is not REQUIRED:
        curve = read_curves(curve, len(times)).codes
    guide = read_numbers(guide, "guide", len(times))
    sample = read(t=times, y=guide, curve=curve, domain=domain, period=period)
    with task("Fitting the guide"):
        basis, gram, moment = _first_fit(sample, space, knots)
    if tau is None:
        typical = np.sqrt(space.variance(np.linspace(0, 1, 101)[:, None]).mean())
        tau = pm.HalfCauchy(f"{name}_tau", positive(scale, "scale") / typical)
    tau = positive(tau, "tau")
    if polynomial_sd is not None:
        polynomial_sd = positive(polynomial_sd, "polynomial_sd")
    coefficients = _coefficients(name, basis, gram, moment, tau, polynomial_sd)
    axis = sample.schema.axes[0]
    values = pt.dot(basis.values(axis.place(times)[:, None]), coefficients)
    return LatentSpline(values, tau, axis, basis, coefficients)


def _first_fit(
    sample: ModelFrame, space: SplinePrior, knots: int | None
) -> tuple[Basis, Floats, Floats]:
    """A basis B, with B' V^-1 B and B' V^-1 y for the guide y, in its own units."""
    effect = default_effect(1) if 1 < sample.n < sample.size else None
    problem = Problem.of(Model(Mean(space), effect), batches(sample))
    guide, standard = estimate(problem, "ml")[0], problem.standard
    basis = problem.candidates.basis(knots or max(_FEWEST_KNOTS, int(3 * guide.edf)))
    likelihood = problem.likelihood(problem.layout(basis), guide.hyper)
    products = likelihood.factor(guide.variances).products
    gram = products.gram[0] / standard.scale**2
    constant = standard.centre / basis.values(basis.knots[:1])[0, 0]
    return basis, gram, products.moment[0, :, 0] / standard.scale + constant * gram[0]


def _coefficients(
    name: str, basis: Basis, gram: Floats, moment: Floats, tau: Any, polynomial_sd: Any
) -> Any:
    """(K,) the coefficients of the basis, from variables whose posterior is nearly N(0, I)."""
    count, identity = basis.prior.flat_size, np.eye(len(basis))
    legendre = Polynomial(count - 1).features(basis.knots, basis.prior)
    flat = identity[:, :count] @ np.linalg.lstsq(basis.values(basis.knots)[:, :count], legendre)[0]
    known, rotation = np.linalg.eigh(flat.T @ gram @ flat)
    flat = flat @ rotation
    unit = known**-0.5
    centre, coefficients = moment @ flat / known, pt.zeros(len(basis))

    if len(basis) > count:
        wiggly = identity[:, count:] / np.sqrt(basis.precision[count:])
        mimic = flat.T @ gram @ wiggly / known[:, None]  # the polynomial nearest each function
        apart = wiggly - flat @ mimic
        information, rotation = np.linalg.eigh(apart.T @ gram @ apart)
        sd = (information.clip(0) + tau**-2) ** -0.5
        offset = sd * (moment @ apart @ rotation)
        weights = sd * (offset + _normal(f"{name}_z", -offset, tau / sd))
        coefficients = pt.dot(wiggly @ rotation, weights)
        centre = centre - pt.dot(mimic @ rotation, weights)

    if polynomial_sd is None:
        z = pm.Flat(f"{name}_polynomial_z", shape=count)
    else:
        z = _normal(f"{name}_polynomial_z", -centre / unit, polynomial_sd / unit)
    return coefficients + pt.dot(flat, centre + unit * z)


def _normal(name: str, mean: Any, sd: Any) -> Any:
    """A normal variable whose chains start at zero, which is the first fit, and not at its mean."""
    return pm.CustomDist(name, mean, sd, dist=_draw, support_point=origin)


def _draw(mean: Any, sd: Any, size: Any) -> Any:
    return pm.Normal.dist(mean, sd, size=size)
