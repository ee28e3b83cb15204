"""A fit as the pilot of a future study."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmean._runtime import task
from bayesmean._types import Ints
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import estimate
from bayesmean.model.effects import default_effect
from bayesmean.results.families import need_gaussian
from bayesmean.results.grid import check_prob
from bayesmean.results.record import Record
from bayesmean.results.subject_level import gaussian
from bayesmean.results.tables import Table
from bayesmean.study.budget import MOST_CURVES, Budget, usual_readings, usual_trials
from bayesmean.study.forecast import Pilot
from bayesmean.study.schedules import Schedule, check_schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Designs = Schedule | Sequence[Schedule]


def plan(
    fit: Record, n: ArrayLike, m: ArrayLike, design: Designs, prob: float, trials: ArrayLike | None
) -> xr.Dataset:
    per_cluster = _future_trials(fit, trials)
    units, readings, designs = _counts("n", n, 2), _future_m(fit, m), _designs(design)
    prob, scale = check_prob(prob), fit.solution.standard.scale
    values = np.full((2, len(designs), len(units), len(per_cluster), len(readings)), np.inf)
    with task("Planning"):
        for d, k, j in np.ndindex(len(designs), len(per_cluster), len(readings)):
            if forecast := _pilot(fit).forecast(int(readings[j]), designs[d], int(per_cluster[k])):
                values[:, d, :, k, j] = np.transpose([forecast.at(int(x), prob) for x in units])
    given: dict[str, Any] = {"design": design, "n": n, "trials": trials, "m": m}
    dims = tuple(given)
    found = xr.Dataset(
        {"ise": (dims, values[0] * scale**2), "half_width": (dims, values[1] * scale)},
        {"design": designs, "n": units, "trials": per_cluster, "m": readings},
        {"long_name": fit.estimand.name, "prob": prob},
    )
    found = Table.of(found.squeeze([dim for dim in dims if np.ndim(given[dim]) == 0]))
    return found if fit.solution.model.levels else found.drop_vars("trials")


def plot_plan(
    fit: Record,
    n: ArrayLike | None,
    m: ArrayLike | None,
    design: Designs,
    prob: float,
    show: Literal["half_width", "ise"],
    ax: "Axes | None",
    trials: ArrayLike | None,
) -> "Axes":
    from bayesmean.plots.plan import plot_plan

    if show not in ("half_width", "ise"):
        raise ValueError(f'show must be "half_width" or "ise", not {show!r}.')
    per_cluster, readings = _future_trials(fit, trials, search=True), _future_m(fit, m)
    if n is None:
        n = max(round(_units_in_a_group(fit)), 2) * np.array([1, 4, 16])
    if not fit.solution.model.levels:
        found = plan(fit, np.atleast_1d(n), readings, _designs(design), prob, None)
        return plot_plan(found, show, ax, "m", "readings", "curve")
    if len(readings) > 1:
        raise ValueError(f"With clusters the plot is over trials, so m must be one number: {m!r}.")
    found = plan(fit, np.atleast_1d(n), readings[0], _designs(design), prob, per_cluster)
    return plot_plan(found, show, ax, "trials", "curves", fit.schema.cluster_names[0])


def cheapest(
    fit: Record,
    half_width: float,
    costs: dict[str, float],
    m: ArrayLike | None,
    design: Designs,
    prob: float,
    trials: ArrayLike | None,
) -> xr.Dataset:
    for name, amount in ({"half_width": half_width} | costs).items():
        if not isinstance(amount, Real) or not 0 <= amount < np.inf:
            raise ValueError(f"{name} must be a finite number, 0 or more, not {amount!r}.")
    if not costs["curve_cost"] + costs["reading_cost"]:
        raise ValueError("curve_cost and reading_cost are both 0. Give one of them a price.")
    per_cluster, readings = _future_trials(fit, trials, search=True), _future_m(fit, m)
    solution, designs, groups = fit.solution, _designs(design), fit.solution.model.mean.groups
    if costs["cluster_cost"] and not solution.model.levels:
        raise ValueError("cluster_cost needs a pilot that was fitted with `cluster`.")
    # A cluster that takes part in every group is paid for once.
    sharing = groups if _groups_within(fit) else 1
    costs = costs | {"cluster_cost": costs["cluster_cost"] / sharing}
    budget = Budget(half_width / solution.standard.scale, check_prob(prob), **costs)
    with task("Planning"):
        best = budget.cheapest(_pilot(fit), per_cluster.tolist(), readings.tolist(), designs)
    nested = bool(solution.model.levels)
    if best is None:
        most = per_cluster.max() if nested else None
        limit = plan(fit, MOST_CURVES, readings.max(), designs, prob, most).min()
        raise ValueError(
            f"No study reaches half_width={half_width:g}. Even n={MOST_CURVES:,} with "
            f"m={readings.max()} gives {float(limit['half_width']):.3g}, with a typical "
            f"error of {float(limit['ise']) ** 0.5:.3g}. Raise half_width, or allow more "
            "readings or another design."
        )
    found = plan(fit, best.n, best.m, best.design, prob, best.trials if nested else None)
    return found.assign(cost=best.cost * groups)


def _future_trials(fit: Record, trials: ArrayLike | None, search: bool = False) -> Ints:
    """The checked curves of a cluster in each group; for None, the pilot's or those to search."""
    model, found, names = fit.solution.model, fit.solution.descriptives, fit.schema.cluster_names
    if model.design_based:
        raise ValueError(
            "A survey cannot be planned from its fit, since its band depends on how the units are "
            "drawn and weighted. For a simple random sample, fit without weights and strata."
        )
    if model.crossed:
        raise ValueError(
            f"A study crossed with {model.crossed.name!r} cannot be planned, since its error is no "
            "sum over independent units. For the same levels again, pass them as a covariate."
        )
    if len(names) > 1:
        raise ValueError(
            f"A plan trades one level of clusters against their curves, and this fit has {names}. "
            f"Fit the pilot with cluster={names[0]!r} alone."
        )
    if not names:
        if trials is not None:
            raise ValueError("trials needs a pilot that was fitted with `cluster`.")
        return np.ones(1, dtype=np.int64)
    usual = max(round(found.group_curves.mean() / _units_in_a_group(fit)), 1)
    repeated = found.n > found.clusters[1, 0]
    if trials is None:
        trials = usual_trials() if search and repeated else usual
    counts = _counts("trials", trials, 1)
    if counts.max() > usual and not repeated:
        raise ValueError(
            f"trials={counts.max()} needs a pilot that tells the variation of {names[0]!r} from "
            "that of its curves, which takes several curves of one in a group. Pass trials=1."
        )
    return counts


def _groups_within(fit: Record) -> bool:
    clusters = fit.solution.descriptives.clusters
    return bool(clusters.size and clusters[1, 0] > clusters[0, 0])


def _units_in_a_group(fit: Record) -> float:
    found = fit.solution.descriptives
    if found.clusters.size:
        return float(found.clusters[1, 0] / len(found.group_curves))
    return float(found.group_curves.mean())


def _pilot(fit: Record) -> Pilot:
    need_gaussian(fit.estimand, "Planning")
    if "pilot" not in fit.memo:
        fit.memo["pilot"] = Pilot(_estimated(fit), fit.noise)
    pilot: Pilot = fit.memo["pilot"]
    return pilot


def _estimated(fit: Record) -> Solution:
    """This fit or, if its options kept it from estimating a variance, one that does."""
    solution = gaussian(fit, "Planning").solution
    model, descriptives = solution.model, solution.descriptives
    if len(solution.basis) <= model.mean.prior.flat_size:
        raise ValueError(
            f"The pilot's {len(descriptives.points)} distinct times say nothing of how the "
            "mean bends between them. Plan from a pilot with more times, or lower order."
        )
    effect = model.effect
    if effect is None and descriptives.size > descriptives.n:
        effect = default_effect(model.mean.prior.dims)
    shared = default_effect(model.mean.prior.dims)
    levels = tuple(replace(level, effect=level.effect or shared) for level in model.levels)
    if effect is not model.effect or levels != model.levels or fit.lam_choice != "ml":
        problem = fit.kept("Planning from a fit with lam or curve_effect set").problem
        standard = replace(solution.standard, mean_size=None)
        model = replace(model, effect=effect, levels=levels, adaptive=bool(effect or levels))
        return estimate(replace(problem, model=model, standard=standard), "ml")[0]
    return solution


def _future_m(fit: Record, m: ArrayLike | None) -> Ints:
    """The checked numbers of readings; for None, the usual ones or a nested pilot's own."""
    solution = fit.solution
    repeated = solution.descriptives.size > solution.descriptives.n
    if m is None and solution.model.levels:
        m = round(solution.descriptives.size / solution.descriptives.n)
    elif m is None:
        m = usual_readings(solution.model.mean.prior.dims) if repeated else 1
    readings = _counts("m", m, 1)
    if readings.max() > 1 and not repeated:
        raise ValueError(
            f"m={readings.max()} needs a pilot that tells the curves' variation from noise, "
            "which takes several curves with several readings. This one can plan only n "
            "independent readings: pass m=1."
        )
    return readings


def _counts(name: str, given: ArrayLike, least: int) -> Ints:
    counts = np.atleast_1d(given)
    numeric = counts.dtype.kind in "iuf" and counts.ndim == 1 and counts.size
    if not numeric or not ((counts >= least) & (counts < 2**53) & (counts == counts.round())).all():
        raise ValueError(
            f"{name} must be a whole number, {least} or more, or a list of them, not {given!r}."
        )
    return counts.astype(np.int64)


def _designs(given: Designs) -> list[Schedule]:
    several = np.ndim(given) == 1 and len(given)
    return [check_schedule(design) for design in (given if several else [given])]
