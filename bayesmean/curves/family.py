"""New curves of one outermost cluster, which may be new or may have been in the fit.

All that they share is a + R z with z standard normal: the mean's coefficients and the fitted units'
effects as the fit left them, and a draw from G for each new unit. With F whitening a curve's own
effect and noise, and B = F X R, the readings give z the precision I + sum B' B. From there the
formulas are those of an observed curve, in `trajectories`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bayesmean._types import Floats, Ints
from bayesmean.curves.correction import VarianceCorrection
from bayesmean.curves.levels import Asked, numbers_in
from bayesmean.curves.new import of_groups
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.terms import Answer, among_readings, between_knots, with_readings
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Curves, Design
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.linalg.ragged import Ragged, inverse_root, square_root


@dataclass(frozen=True)
class Members:
    """n new curves, some perhaps without readings.

    Attributes:
        curves: standardised.
        loadings: (n, J) of their trajectories.
        units: (n, levels of nesting) as `unit_numbers` has them. New units have unused numbers.
        crossed: (n, crossed levels + 1) each level's share of a curve's readings. The last
            stands for a new level, which the curve has to itself.
        fitted: the fitted curves of their outermost cluster, if it has any.
    """

    curves: Curves
    loadings: Floats
    units: Ints
    crossed: Floats
    fitted: BatchMatrices | None


class Family:
    """Answers that are given the readings of all the members.

    Args:
        asked: the positions of some members of one group, or some of their units.
        seen: the second moments of each level's effects, where answers are corrected for them.
    """

    def __init__(
        self,
        state: State,
        members: Members,
        asked: Ints | Asked,
        variation: Variation | None,
        seen: Sequence[Floats],
    ) -> None:
        layout, whole, self.members, self.asked = state.layout, state.posterior.mean, members, asked
        self.group = members.loadings[:, : whole.groups].argmax(axis=1).tolist()
        self.state = state if isinstance(asked, Asked) else state.in_group(self.group[asked[0]])
        used = members.loadings[:, : whole.groups].any(axis=0) | (not layout.separate)
        self.view = members.fitted.parents[-1][0] if members.fitted else used.argmax()
        used[self.view] = True
        self.groups = np.flatnonzero(used)
        self.mean, self.terms = of_groups(whole, self.groups)
        self.designs = [members.curves.take(np.array([k])) for k in range(len(members.units))]
        first, *others = state.versions
        self.versions = [_Version(self, first, variation, seen)]
        self.versions += [_Version(self, other, None, ()) for other in others]

    @cached_property
    def top(self) -> Floats:
        """[a, R] of any crossed effects and the mean's coefficients."""
        crossed = self.state.crossed
        beta, covariance = (
            (crossed[0][0, :, 0], crossed[1][0])
            if crossed
            else self.state.posterior.of_groups(self.groups)
        )
        sd = np.sqrt(covariance.diagonal().clip(1e-300))[:, None]
        return np.column_stack([beta, sd * square_root(covariance / sd / sd.T)])

    @cached_property
    def in_view(self) -> Ints:
        """The rows of `top` that the fitted cluster's view holds."""
        if not self.state.layout.separate:
            return np.arange(len(self.top))
        term = self.terms[self.mean.term_of_coefficient(len(self.state.posterior.basis))]
        return np.flatnonzero((term == self.view) | (term >= self.state.posterior.mean.groups))

    def answers(self, probe: Probe) -> Iterator[Answer]:
        """For each version of the state; only the first is ever joint."""
        asked = self.asked
        loadings = asked.loadings if isinstance(asked, Asked) else self.members.loadings[asked]
        assert loadings is not None
        state, mean, loadings = self.state, self.mean, loadings[:, self.terms]
        values = state.posterior.basis.values(probe.t)
        z = probe.of(state.interpolation(probe.t))
        of_mean = [probe.of(mean.expand(row[None], values)) for row in loadings]
        between = between_knots(state, mean, probe, loadings)
        across = {}
        for k, row in zip([] if isinstance(asked, Asked) else asked, loadings, strict=False):
            design = self.designs[k].design
            across[k] = with_readings(state, mean, probe, design.t, self.loadings(design), row)
        for version in self.versions:
            if isinstance(asked, Asked):
                found = version.of_units(probe, of_mean, z, asked)
            else:
                found = version.of_curves(probe, of_mean, z, across)
            estimate, variance, correction = map(np.array, zip(*found, strict=True))
            yield estimate, variance + between, correction
            between, probe = probe.diagonal(between), probe.pointwise

    def loadings(self, design: Design) -> Floats:
        return self.state.posterior.mean.loadings(design)[:, self.terms]

    @cached_property
    def readings(self) -> list[tuple[Floats, Floats, Floats] | None]:
        """For each curve that has any: the rows of the mean, Z, and what the basis leaves out."""
        state = self.state
        out: list[tuple[Floats, Floats, Floats] | None] = []
        for design in (own.design for own in self.designs):
            if not len(design):
                out.append(None)
                continue
            loadings, t = self.loadings(design), design.t
            rows = self.mean.expand(loadings, state.posterior.basis.values(t))
            out.append(
                (rows, state.interpolation(t), among_readings(state, self.mean, t, loadings))
            )
        return out


class _Version:
    """A family at one theta. Whatever depends on z is held as a matrix [a, R]."""

    def __init__(
        self, family: Family, state: State, variation: Variation | None, seen: Sequence[Floats]
    ) -> None:
        self.family, self.state, self.variation = family, state, variation
        members, layout = family.members, state.layout
        keys = [
            (level, int(number))
            for level in range(members.units.shape[1])[::-1]
            for number in np.unique(members.units[:, level])
        ]
        keys += [(-1, int(k)) for k in np.flatnonzero(members.crossed[:, -1])]
        widths = [state.shared[level].sites for level, _ in keys]
        starts = family.top.shape[1] + np.cumsum([0, *widths])
        top = np.pad(family.top, ((0, 0), (0, sum(widths))))
        split = layout.shared_widths[-1] if layout.model.crossed else 0
        self.of_mean, self.of_crossed = top[split:], top[:split]
        self.effects: dict[tuple[int, int], Floats] = {}
        excess = [np.zeros((starts[0] - 1,) * 2)]
        for (level, number), start, q in zip(keys, starts, widths, strict=False):
            own: Floats = np.zeros((q, top.shape[1]))
            root = state.shared[level].root
            excess.append(np.zeros((q, q)))
            if found := self._fitted(level, number):
                offset, gain, root = found
                path = members.units[members.units[:, level] == number][0]
                outer = [self.effects[key] for key in enumerate(path.tolist()) if key[0] > level]
                own = gain @ np.vstack([*outer, top[family.in_view]])
                own[:, 0] += offset
            elif seen and q:
                inverse = np.linalg.pinv(root, rtol=1e-6)
                excess[-1] = inverse @ (seen[level] - root @ root.T) @ inverse.T
            own[:, start : start + q] = root
            self.effects[level, number] = own

        self.whitened = [self._whitened(k) for k in range(len(family.designs))]
        rows = np.vstack([top[:0], *(own[1] for own in self.whitened if own)])
        gram = rows.T @ rows
        self.half = inverse_root(np.eye(len(gram) - 1) + gram[1:, 1:])[0]
        self.z = np.append(1.0, -self.half @ (self.half.T @ gram[1:, 0]))
        self.excess = self.half.T @ block_diag(*excess) @ self.half if seen else None

    def of_units(
        self, probe: Probe, of_mean: list[Floats], z: Floats, asked: Asked
    ) -> Iterator[Answer]:
        units = self.family.members.units
        for rows, number in zip(of_mean, asked.numbers, strict=True):
            member = int(np.argmax(units[:, asked.level] == number))
            yield self._moments(probe, rows @ self.of_mean + z @ self._nested(member, asked.level))

    def of_curves(
        self, probe: Probe, of_mean: list[Floats], z: Floats, across: dict[int, Floats]
    ) -> Iterator[Answer]:
        state = self.state.in_group(self.family.group[next(iter(across))])
        own_variance = probe.variance(state.effect)
        for k, rows in zip(across, of_mean, strict=True):
            shares, whitened = self.family.members.crossed[k, None], self.whitened[k]
            values = rows @ self.of_mean + self._shared(k, z, shares)
            if not whitened:
                estimate, variance, correction = self._moments(probe, values)
                yield estimate, variance + own_variance, correction
                continue
            (whitener, misfit), own = whitened, self.family.designs[k]
            gain = whitener @ (across[k] + probe.cross(state.effect, own.design.t))
            estimate, variance, correction = self._moments(probe, values - gain.T @ misfit)
            if self.variation:
                corrector = VarianceCorrection.of_readings(
                    state, self.variation, own.design, own.sizes
                )
                correction += corrector(Ragged.split(whitener.T @ gain, own.sizes), probe)[0]
            yield estimate, variance + own_variance - probe.product(gain.T, gain.T), correction

    def _moments(self, probe: Probe, values: Floats) -> Answer:
        root = values[:, 1:] @ self.half
        variance = probe.product(root, root)
        correction = (
            0 * variance if self.excess is None else probe.product(root @ self.excess, root)
        )
        return values @ self.z, variance, correction

    def _nested(self, member: int, level: int = 0) -> Floats:
        """The sum of a member's clusters' effects, from one level outwards."""
        path = enumerate(self.family.members.units[member].tolist())
        own = [self.effects[key] for key in path if key[0] >= level and len(self.effects[key])]
        return np.asarray(sum(own, np.zeros((self._sites, self.of_mean.shape[1]))))

    def _shared(self, member: int, z: Floats, shares: Floats) -> Floats:
        """All a member's shared effects through the rows z, with each crossed level's share."""
        out, q = z @ self._nested(member), self._sites
        for level in np.flatnonzero(shares.any(axis=0)):
            known = self.of_crossed[level * q : (level + 1) * q]
            out += shares[:, level, None] * z @ (known if len(known) else self.effects[-1, member])
        return out

    def _whitened(self, member: int) -> tuple[Floats, Floats] | None:
        """F, and F times the shared part less the readings."""
        if not (readings := self.family.readings[member]):
            return None
        (rows, z, between), own = readings, self.family.designs[member]
        design, levels = own.design, self.family.members.crossed.shape[1]
        shares = np.zeros((1, 0)) if design.crossed is None else np.eye(levels)[design.crossed]
        misfit = rows @ self.of_mean + self._shared(member, z, shares)
        misfit[:, 0] -= own.y
        state = self.state.in_group(self.family.group[member])
        noise = np.diag(state.variances.sigma2 / design.weight)
        covariance = state.effect(design.t[:, None], design.t) + between + noise
        whitener = inverse_root(covariance)[0].T
        return whitener, whitener @ misfit

    def _fitted(self, level: int, number: int) -> tuple[Floats, Floats, Floats] | None:
        """A fitted unit's effect as offset + gain @ (all that lies outside it) + root @ noise."""
        if level < 0 or level >= len(self._steps) or number not in self._steps[level][0]:
            return None
        numbers, offset, gain, covariance = self._steps[level]
        at = int(np.argmax(numbers == number))
        return offset[at], gain[at], square_root(covariance[at])

    @cached_property
    def _steps(self) -> list[tuple[Ints, Floats, Floats, Floats]]:
        out: list[tuple[Ints, Floats, Floats, Floats]] = []
        if matrices := self.family.members.fitted:
            for level, step in enumerate(self.state.posteriors(matrices)[0].steps):
                (count, width, _), q = step.products.moment.shape, step.q
                none = np.zeros((1 + step.kinds.parents.max(), width - q, width - q))
                offset, by_kind = step.backward(np.zeros((count, width - q, 1)), none)
                covariance = step.kinds.for_each(by_kind)
                gain = step.forward(np.tile(np.eye(width, q), (count, 1, 1))).mT
                numbers = numbers_in(matrices, level)
                out.append((numbers, offset[:, :q, 0], gain, covariance[:, :q, :q]))
        return out

    @property
    def _sites(self) -> int:
        return self.state.shared[-1].sites
