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
from bayesmean.study.budget import MOST_CURVES, Budget, usual_readings
from bayesmean.study.forecast import Pilot
from bayesmean.study.schedules import Schedule, check_schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Designs = Schedule | Sequence[Schedule]


def plan(fit: Record, n: ArrayLike, m: ArrayLike, design: Designs, prob: float) -> xr.Dataset:
    curves, readings, designs = _counts("n", n, 2), _future_m(fit, m), _designs(design)
    prob, scale = check_prob(prob), fit.solution.standard.scale
    values = np.full((2, len(designs), len(curves), len(readings)), np.inf)
    with task("Planning"):
        for d, j in np.ndindex(len(designs), len(readings)):
            if forecast := _pilot(fit).forecast(int(readings[j]), designs[d]):
                values[:, d, :, j] = np.transpose([forecast.at(int(k), prob) for k in curves])
    dims = ("design", "n", "m")
    plan = xr.Dataset(
        {"ise": (dims, values[0] * scale**2), "half_width": (dims, values[1] * scale)},
        {"design": designs, "n": curves, "m": readings},
        {"long_name": fit.estimand.name, "prob": prob},
    )
    given: dict[str, Any] = {"design": design, "n": n, "m": m}
    return plan.squeeze([dim for dim in dims if np.ndim(given[dim]) == 0])


def plot_plan(
    fit: Record,
    n: ArrayLike | None,
    m: ArrayLike | None,
    design: Designs,
    prob: float,
    show: Literal["half_width", "ise"],
    ax: "Axes | None",
) -> "Axes":
    from bayesmean.plots.plan import plot_plan

    if show not in ("half_width", "ise"):
        raise ValueError(f'show must be "half_width" or "ise", not {show!r}.')
    if n is None:
        n = max(round(fit.solution.descriptives.group_curves.mean()), 2) * np.array([1, 4, 16])
    found = plan(fit, np.atleast_1d(n), _future_m(fit, m), _designs(design), prob)
    return plot_plan(found, show, ax)


def cheapest(
    fit: Record,
    half_width: float,
    curve_cost: float,
    reading_cost: float,
    m: ArrayLike | None,
    design: Designs,
    prob: float,
) -> xr.Dataset:
    amounts = {"half_width": half_width, "curve_cost": curve_cost, "reading_cost": reading_cost}
    for name, amount in amounts.items():
        if not isinstance(amount, Real) or not 0 <= amount < np.inf:
            raise ValueError(f"{name} must be a finite number, 0 or more, not {amount!r}.")
    if not curve_cost + reading_cost:
        raise ValueError("curve_cost and reading_cost are both 0. Give one of them a price.")
    readings, designs, solution = _future_m(fit, m), _designs(design), fit.solution
    target = half_width / solution.standard.scale
    budget = Budget(target, check_prob(prob), curve_cost, reading_cost)
    with task("Planning"):
        best = budget.cheapest(_pilot(fit), readings.tolist(), designs)
    if best is None:
        limit = plan(fit, MOST_CURVES, readings.max(), designs, prob).min()
        raise ValueError(
            f"No study reaches half_width={half_width:g}. Even {MOST_CURVES:,} curves of "
            f"{readings.max()} readings give {float(limit['half_width']):.3g}, with a typical "
            f"error of {float(limit['ise']) ** 0.5:.3g}. Raise half_width, or allow more "
            "readings or another design."
        )
    found = plan(fit, best.n, best.m, best.design, prob)
    return found.assign(cost=best.cost * solution.model.mean.groups)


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
    if effect is not model.effect or fit.lam_choice != "ml":
        problem = fit.kept("Planning from a fit with lam or curve_effect set").problem
        standard = replace(solution.standard, mean_size=None)
        model = replace(model, effect=effect, adaptive=bool(effect))
        return estimate(replace(problem, model=model, standard=standard), "ml")[0]
    return solution


def _future_m(fit: Record, m: ArrayLike | None) -> Ints:
    """The checked numbers of readings; for None, the usual ones."""
    solution = fit.solution
    repeated = solution.descriptives.size > solution.descriptives.n
    if m is None:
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
