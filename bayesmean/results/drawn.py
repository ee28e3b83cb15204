"""Draws as ArviZ's groups: the curves, the readings, their densities and their replicates."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._types import Floats, Ints
from bayesmean.curves.replicates import replicates
from bayesmean.engine.held_out import held_out_densities
from bayesmean.engine.likelihood import Conditional, Likelihood
from bayesmean.estimation.sampled import Sampled
from bayesmean.latent.cavities import left_out, normal_log_density, reading_order
from bayesmean.latent.marginal_mean import marginal_mean
from bayesmean.latent.propagation import Propagated
from bayesmean.latent.subjects import Subjects
from bayesmean.results.comparing import per_unit
from bayesmean.results.grid import NO_POINTS, Grid
from bayesmean.results.idata import DRAWS
from bayesmean.results.nonlinear import effect
from bayesmean.results.record import Record
from bayesmean.results.subject_level import subjects
from bayesmean.uncertainty.distributions import Draws

Shape = tuple[int, ...]

_ALONG = 51  # values of a nonlinear covariate at which its effect is kept


def curves(fit: Record, sampled: Sampled, shape: Shape, grid: Grid) -> xr.Dataset:
    """The covariates' effects and the mean, over chains and draws."""
    drawn, coding = fit.answered_by(sampled).estimand, fit.schema.coding
    leading = {dim: pd.RangeIndex(size) for dim, size in zip(DRAWS, shape, strict=True)}
    out = xr.Dataset()
    for name, dim, columns, points in (
        ("coefficient", "covariate", coding.single, NO_POINTS),
        ("smooth_coefficient", "smooth_covariate", np.flatnonzero(coding.smooth).tolist(), grid),
    ):
        if columns:
            effects = per_unit(drawn, columns)
            values = _values(effects.distribution(grid.t[: len(points.t)], 0, True, False))
            labels = leading | {dim: pd.Index([coding.columns[k] for k in columns])}
            out.update(points.label({name: effects.scale().inverse(values)}, labels))
    for name in (term.name for term in coding.terms if term.waves):
        curve, safe = effect(drawn, name), name.replace("/", "_")
        points = Grid.regular(curve.schema.axes, np.linspace(0, 1, _ALONG))
        values = curve.scale().inverse(_values(curve.distribution(points.t, 0, True, False)))
        out.update(points.label({f"effect_{safe}": values}, leading).rename(t=f"at_{safe}"))
    linked, link = (
        _values(drawn.distribution(grid.t, 0, True, False)),
        fit.solution.model.family.link,
    )
    found = {"mu": drawn.scale().inverse(linked)}
    if link != "identity":
        own, hyper = subjects(fit), fit.solution.hyper
        spread = np.array([own.variance(hyper.variances(x), grid.t) for x in sampled.thetas])
        found = {"mu": marginal_mean(link, linked, spread[:, None]), "typical": found["mu"]}
    out.update(grid.label(found, leading | drawn.leading))
    out["mu"].attrs["long_name"] = fit.estimand.label
    return out


def observed(fit: Record) -> xr.Dataset:
    y = _as_given(fit, fit.whole("Sampling").curves().y)
    return xr.Dataset({"y": ("reading", y, {"long_name": fit.schema.y_name})}, _coords(fit))


def replicated(fit: Record, sampled: Sampled, shape: Shape, rng: np.random.Generator) -> xr.Dataset:
    """New curves at the observed times."""
    kept = fit.kept("Sampling")
    if not isinstance(kept, Subjects):
        return _readings(fit, replicates(kept.each_curve(), sampled, rng), shape)
    sigma2 = (fit.solution.hyper.variances(theta).sigma2 for theta in sampled.thetas)
    each = zip(replicates(kept.without_noise(), sampled, rng), sigma2, strict=True)
    return _readings(fit, np.array([kept.observations.draw(*own, rng) for own in each]), shape)


@dataclass
class HeldOutUnits:
    """Gathers the density of each curve, or outermost cluster, given all the others."""

    fit: Record
    densities: list[Floats] = field(default_factory=list)

    def __call__(self, conditional: Conditional) -> None:
        found = conditional.over_batches(partial(held_out_densities, self.fit.scale))
        total = np.bincount(*map(np.concatenate, zip(*found, strict=True)))
        if isinstance(conditional, Propagated):
            total = total + np.bincount(self._unit, conditional.point.corrections)
        self.densities.append(total)

    def groups(self, shape: Shape) -> dict[str, xr.Dataset]:
        frame = self.fit.whole("Sampling")
        if frame.cluster_labels:
            dim, labels = "cluster", frame.cluster_labels[0]
        else:
            dim, labels = "curve", frame.labels if frame.n > 1 else pd.RangeIndex(frame.size)
        y = (*DRAWS, dim), np.reshape(self.densities, (*shape, -1))
        return {"log_likelihood": xr.Dataset({"y": y}, {dim: (dim, labels.to_flat_index())})}

    @cached_property
    def _unit(self) -> Ints:
        own = subjects(self.fit).problem.curves
        clustered = own.units and own.units.clusters.size
        return (own.units.clusters[:, 0] if own.units and clustered else own.ids).repeat(own.sizes)


@dataclass
class HeldOutReadings:
    """Gathers each reading's density given all the others and, if asked, a draw from it."""

    fit: Record
    likelihood: Likelihood
    rng: np.random.Generator | None
    densities: list[Floats] = field(default_factory=list)
    draws: list[Floats] = field(default_factory=list)

    def __call__(self, conditional: Conditional) -> None:
        point = conditional.point if isinstance(conditional, Propagated) else None
        mean, variance = point.cavity if point else left_out(conditional, self._order)
        density = point.tilted.log_z if point else normal_log_density(self._y, mean, variance)
        self.densities.append(density - np.log(self.fit.scale))
        if self.rng:
            f, sigma2 = self.rng.normal(mean, np.sqrt(variance)), conditional.variances.sigma2
            self.draws.append(
                subjects(self.fit).observations.draw(f, sigma2, self.rng) if point else f
            )

    def groups(self, shape: Shape) -> dict[str, xr.Dataset]:
        out = {"log_likelihood": _by_reading(self.fit, np.array(self.densities), shape)}
        if self.rng:
            out["posterior_predictive"] = _readings(self.fit, np.array(self.draws), shape)
        return out

    @cached_property
    def _order(self) -> Ints:
        return reading_order(self.likelihood)

    @cached_property
    def _y(self) -> Floats:
        return self.fit.solution.standard.values(self.fit.whole("Sampling").curves().y)


def _values(distribution: object) -> Floats:
    assert isinstance(distribution, Draws)
    return distribution.values


def _as_given(fit: Record, y: Floats) -> Floats | Ints:
    """Shares and rates as the counts that they were."""
    if not fit.solution.model.family.size_argument:
        return y
    return np.asarray(np.rint(y * subjects(fit).observations.size), dtype=np.int64)


def _readings(fit: Record, standardised: Floats, shape: Shape) -> xr.Dataset:
    standard = fit.solution.standard
    return _by_reading(fit, _as_given(fit, standard.centre + standard.scale * standardised), shape)


def _by_reading(fit: Record, values: Floats | Ints, shape: Shape) -> xr.Dataset:
    return xr.Dataset({"y": ((*DRAWS, "reading"), values.reshape(*shape, -1))}, _coords(fit))


def _coords(fit: Record) -> dict[str, Any]:
    """Of the readings, which come by curve and then by time."""
    frame, schema = fit.whole("Sampling"), fit.schema
    own = frame.curves()
    labels: dict[str, Any] = {"curve": frame.labels[np.repeat(own.ids, own.sizes)]}
    for axis, u in zip(schema.axes, own.design.t.T, strict=True):
        labels["t" if len(schema.axes) == 1 else axis.name] = axis.unscale(u)
    if schema.levels is not None:
        labels["group"] = schema.levels[own.design.group]
    if frame.censored is not None:
        labels["censored"] = np.array(["none", "right", "left"])[frame.censored]
    coords = {name: ("reading", index) for name, index in labels.items()}
    return coords | {"reading": np.arange(len(own.y))}
