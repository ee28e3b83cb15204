"""Expectation propagation: one loop around the Gaussian engine.

Each reading has a site, a normal reading z with a variance of its own, that stands in for it. A
sweep conditions on all the sites, and then moves each until it has the same effect on the mean and
the variance of its f as the reading itself would have, given all the other sites. At the fixed
point the gradient of the marginal likelihood is the Gaussian one, with the sites held still.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import ranges
from bayesmean.engine.blocks import Blocks
from bayesmean.engine.likelihood import Conditional, Derivatives, Likelihood, Penalties
from bayesmean.latent.cavities import left_out, normal_log_density, reading_order
from bayesmean.latent.emulator import Emulator
from bayesmean.latent.observations import Observations, Tilted

T = TypeVar("T")

#: The sum of the squared moves, in posterior sds, that the sites still ask for. Its root is about
#: the error in the hyperparameters, in their standard errors.
SETTLED = 1e-3
#: The same for NUTS, which is only steered by the gradient: the log density errs by about the sum
#: itself. And for differences of the gradient.
FOR_DRAWS, FOR_DIFFERENCES = 1e-2, 1e-12
#: How many times that sum an emulator may leave: its errors average out over the thetas.
_OF_EMULATOR = 12
_MOST_SWEEPS, _SHORTEST = 200, 0.05
_PATIENCE = 15  # sweeps in which that sum must halve, as it does even by the shortest steps
_NEAR = 1.0  # the same sum, for sites that have no fixed point
#: The least precision of a site, as a share of that of its cavity and the noise. An outlier asks
#: for a negative one, which no normal reading has. It then keeps its pull on the mean alone.
_LEAST = 1e-4


@dataclass(frozen=True)
class FixedPoint(Generic[T]):
    """Settled sites, and what conditioning on them gave.

    Attributes:
        sites, cavity: (2, N) means and variances: of the sites, and of f given all the others.
    """

    result: T
    sites: Floats
    cavity: Floats
    tilted: Tilted

    @cached_property
    def corrections(self) -> Floats:
        """(N,) each reading's log density given the others, less its site's."""
        (z, noise), (mean, variance) = self.sites, self.cavity
        return self.tilted.log_z - normal_log_density(z, mean, variance + noise)


def propagate(
    observations: Observations,
    sigma2: float,
    sites: Floats,
    condition: Callable[[Floats, Floats], tuple[T, Floats]],
    tolerance: float = SETTLED,
) -> FixedPoint[T]:
    """Move all sites at once until they settle, by shorter steps whenever they turn back.

    Two readings that contradict each other, where no others decide, can keep their sites circling
    for ever, and large data have some. The nearest that they came to settling then serves.

    Args:
        condition: takes normal readings and their variances. Returns anything, and `left_out`.
    """
    step, longest, before = 1.0, 1.0, np.zeros_like(sites)
    nearest, least, halved, when = None, _NEAR, np.inf, 0
    for sweep in range(_MOST_SWEEPS):
        z, noise = sites
        result, (mean, total) = condition(z, noise + observations.nugget(sigma2))
        variance = np.maximum(total - noise, 1e-12 * total)
        total, cavity = variance + noise, np.array([mean, variance])
        near = np.array([mean + variance * (z - mean) / total, variance * noise / total])
        tilted = observations.tilted(cavity, near, sigma2)
        wanted = 1 / np.maximum(-tilted.curvature, _LEAST / (variance + sigma2))
        # A quadrature that lies far from its integrand sees too narrow a peak.
        narrow = np.maximum(wanted - variance, near[1] / 100)
        moves = np.array(
            [
                (mean + variance * tilted.slope - near[0]) / np.sqrt(near[1]),
                np.log(narrow / (variance + narrow) * total / noise) / 2**0.5,
            ]
        )
        if not np.isfinite(left := np.vdot(moves, moves)):
            break
        if left < least:
            nearest, least = FixedPoint(result, sites, cavity, tilted), left
        if left < halved / 2:
            halved, when = left, sweep
        if left < tolerance or (nearest and sweep > when + _PATIENCE):
            break
        # The moves that are left say how far the last step should have gone. Sites of outliers
        # can chase each other in a cycle, so each step that made things worse shortens all later.
        if (last := np.vdot(before, before)) > 0:
            longest = max(longest * (0.8 if left > last else 1.0), _SHORTEST)
            step /= max(1 - np.vdot(moves, before) / last, 0.5)
            step = float(np.clip(step, _SHORTEST, longest))
        target = mean + tilted.slope * (variance + narrow)
        precision = (1 - step) / noise + step / narrow
        sites = np.array([(1 - step) * z / noise + step * target / narrow, 1 + 0 * z]) / precision
        before = moves
    if nearest is None:
        raise LinAlgError("expectation propagation did not settle")
    return nearest


@dataclass(frozen=True)
class Propagation(Likelihood):
    """The marginal likelihood of observations, for batches with a block for each curve.

    Attributes:
        starts: the row of each curve's first reading, by id.
        sites: (2, N) from which each propagation starts.
        follows: whether they are overwritten by each result, which saves sweeps in a search.
        emulator: gives a start for each theta, in their place.
    """

    observations: Observations = field(kw_only=True)
    starts: Ints = field(kw_only=True)
    sites: Floats = field(kw_only=True)
    follows: bool = False
    tolerance: float = SETTLED
    emulator: Emulator | None = None

    @cached_property
    def _normal(self) -> Likelihood:
        return Likelihood(self.layout, self.hyper, self.batches, self.size)

    @cached_property
    def _order(self) -> Ints:
        return reading_order(self)

    def given(self, z: Floats, weight: Floats) -> Likelihood:
        """The Gaussian likelihood of (N,) readings with these weights."""
        return self._normal.with_readings(partial(_put, self.starts, z, weight))

    def at(self, theta: Floats, penalties: Penalties | None = None) -> "Propagated":
        sigma2, penalties = self.hyper.variances(theta).sigma2, penalties or self.plain

        def condition(z: Floats, noise: Floats) -> tuple[Conditional, Floats]:
            found = self.given(z, sigma2 / noise).at(theta, penalties)
            return found, left_out(found, self._order)

        start = self.emulator(theta) if self.emulator else self.sites.copy()
        point = propagate(self.observations, sigma2, start, condition, self.tolerance)
        if self.follows:
            self.sites[:] = point.sites
        return Propagated(point)


class Propagated(Conditional):
    """The Gaussian conditional at settled sites, with the observations' own deviance.

    Its ``likelihood`` is that of the sites, so `with_prior` holds them still.
    """

    def __init__(self, point: FixedPoint[Conditional]) -> None:
        vars(self).update(vars(point.result))
        self.point, self.correction = point, -2 * float(point.corrections.sum())
        self.logdets += self.correction

    def derivatives(self, curvature: bool = False) -> Derivatives:
        """Sigma acts through the observations, whose scores' spread is its information."""
        found, at = super().derivatives(curvature), self.likelihood.hyper.sigma
        scores = self.point.tilted.of_sigma
        found.gradient[at] = -2 * scores.sum()
        if curvature:
            ratio = np.sqrt(2 * scores @ scores / found.information[0, 0])
            for sigmas in (found.information[0], found.information[:, 0], found.cross[..., 0]):
                sigmas *= ratio
            found.second[0, 0] = 2 * found.gradient[at]
        return found


def within(likelihood: Likelihood, tolerance: float) -> Likelihood:
    """A likelihood that settles its sites so far, from where they are. A Gaussian one is exact.

    Only results that are settled in full may depend on the ones before them.
    """
    if not isinstance(likelihood, Propagation):
        return likelihood
    sites, follows = likelihood.sites.copy(), tolerance <= FOR_DIFFERENCES
    return replace(likelihood, sites=sites, follows=follows, tolerance=tolerance)


def emulated(likelihood: Likelihood, thetas: Floats, penalties: Penalties | None) -> Likelihood:
    """A likelihood that is quick among such thetas as these, where it has learnt its sites.

    Under heavy tails a site jumps once its reading becomes an outlier, which no quadratic follows.
    """
    if not isinstance(likelihood, Propagation) or likelihood.observations.family.freedom < np.inf:
        return likelihood
    logged = np.array([each.family.startswith("Half") for each in likelihood.hyper.parameters])
    found = Emulator.of(lambda theta: likelihood.at(theta, penalties).point.sites, thetas, logged)
    tolerance = likelihood.tolerance * (_OF_EMULATOR if found else 1)
    return replace(likelihood, emulator=found, tolerance=tolerance)


def _put(starts: Ints, z: Floats, weight: Floats, blocks: Blocks) -> Blocks:
    rows = ranges(starts[blocks.ids], blocks.sizes)
    return replace(blocks, y=z[rows], design=replace(blocks.design, weight=weight[rows]))
