"""The entry point for the two-stage estimate, which the paper sets beside its own."""

from typing import Any

from bayesmean._runtime import task
from bayesmean.data import REQUIRED, ModelFrame, on_dask, refuse_dask
from bayesmean.data.messages import listing
from bayesmean.estimation.solve import Lam
from bayesmean.fitting import fit
from bayesmean.results.two_stage import TwoStage
from bayesmean.study.two_stage import Average

_NOT_TAKEN = {
    "curve_effect": "each curve is smoothed by itself, with no model of how curves vary",
    "adaptive": "all curves are smoothed with one lam",
    "covariates": "a plain average of curves adjusts for nothing",
    "noise": "no model of the noise is fitted",
    "period": "each curve is smoothed on a line, so its ends do not join",
    "transform": "the curves are averaged as they are",
    "family": "the curves are averaged as they are",
    "solver": "each curve is smoothed exactly, in state space",
}


def two_stage(
    data: Any = None,
    *,
    t: Any = None,
    y: Any = None,
    curve: Any = REQUIRED,
    order: int = 2,
    lam: Lam = "ml",
    group: Any = None,
    weights: Any = None,
    domain: Any = None,
    **others: object,
) -> TwoStage:
    """Smooth each curve by itself, then average: (18) and (19) of Cai and Yuan (2011).

    On a common design this is ``fit(..., curve_effect=None)`` at the same lam. On others it needs
    many readings on every curve, and `fit` does not. The arguments that are not described here
    are as in `fit`.

    Args:
        lam: the lambda of (18), or how to choose it: "ml", "cv" or "gcv". It is chosen for the
            pooled readings, not for single curves. That undersmooths each curve, as it must:
            averaging removes the curves' noise, but not their bias.
        others: refused, with the reason.

    Raises:
        ValueError: if a curve has fewer distinct times than ``order``, or only one.
    """
    for name in others:
        reason = _NOT_TAKEN.get(name)
        advice = f": {reason}. Leave it out, or use bm.fit." if reason else "."
        raise TypeError(f"two_stage takes no `{name}`{advice}")
    if curve is None:
        raise ValueError(
            "curve=None leaves one reading in each curve, which is too short to smooth. "
            "Use bm.fit, which pools the readings."
        )
    if on_dask(data):
        refuse_dask("two_stage")
    with task("Fitting"):
        readings = {"t": t, "y": y, "curve": curve, "group": group, "weights": weights}
        pooled = fit(data, **readings, domain=domain, order=order, lam=lam, curve_effect=None)
        record = pooled._record
        record.estimand.axis("two_stage")
        average = Average.of(record.kept("two_stage"), order, pooled.lam)
        _check(record.whole("two_stage"), average)
    return TwoStage._of(record, average)


def _check(frame: ModelFrame, average: Average) -> None:
    """Refuse curves that cannot be smoothed, and too few to have a spread."""
    where = "" if frame.schema.levels is None else " in each of its groups"
    if min(frame.n, int(average.group_curves.min())) < 2:
        raise ValueError(
            f"two_stage needs two or more curves{where}, because its band comes from their "
            "spread, but found only one. Use bm.fit."
        )
    needed, (fewest, counts, ids) = max(average.order, 2), average.fewest_times()
    if (short := fewest < needed).any():
        named = frame.labels[ids[short & (ids >= 0)]]
        raise ValueError(
            f"{counts[short].sum()} of {frame.n} curves are too short to smooth"
            f"{f' ({listing(named)})' if len(named) else ''}: with order={average.order} a curve "
            f"needs readings at {needed} or more distinct times{where}, and the shortest has "
            f"{fewest.min()}. Use bm.fit, which pools the readings and takes curves of any length."
        )
