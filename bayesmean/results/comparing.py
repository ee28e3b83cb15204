"""New estimands from old: contrasts of groups, changes from a time, and covariates' effects."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Floats
from bayesmean.results.estimand import MOST_JOINT, Estimand
from bayesmean.results.grid import POINTS_PER_AXIS
from bayesmean.results.links import IDENTITY, LOG, Link, link_of
from bayesmean.results.operations import Baseline, Comparison

#: Groups that are compared all at once, which takes the covariance of them all on a grid.
MOST_COMPARED = MOST_JOINT // POINTS_PER_AXIS[1] + 1
_MINUS = "\N{MINUS SIGN}"


def contrast(estimand: Estimand, a: Any, b: Any, scale: object) -> Estimand:
    """See `Estimate.contrast`."""
    weights = np.zeros(len(levels(estimand)))
    if not isinstance(a, Mapping):
        if b is None:
            raise TypeError("contrast takes two groups, or a dict from groups to their weights.")
        if _position(estimand, a) == _position(estimand, b):
            raise ValueError(f"A contrast needs two different groups, but both are {a!r}.")
        a = {a: 1, b: -1}
    elif b is not None:
        raise TypeError(f"A dict of weights is the whole contrast, so leave out {b!r}.")
    for level, weight in a.items():
        if not isinstance(weight, Real) or not np.isfinite(float(weight)):
            raise ValueError(f"The weight of {level!r} must be a finite number, not {weight!r}.")
        weights[_position(estimand, level)] += float(weight)
    if not weights.any():
        raise ValueError(f"A contrast needs a weight that is not zero, but got {a!r}.")
    link = _link(estimand, scale)
    label = f"{estimand.label}: {_formula(estimand, a, link)}"
    return replace(combined(estimand, weights[None], link), groups=None, label=label)


def contrasts(estimand: Estimand, control: Any, scale: object) -> Estimand:
    """See `Estimate.contrasts`."""
    labels, link = levels(estimand), _link(estimand, scale)
    check_compared(estimand, "contrasts")
    first = 0 if control is None else _position(estimand, control)
    pairs = [(first, other) for other in range(len(labels)) if other != first]
    if control is None:
        pairs = list(combinations(range(len(labels)), 2))
    each = np.eye(len(labels))
    weights = np.array([each[b] - each[a] for a, b in pairs])
    names = [_formula(estimand, {labels[b]: 1, labels[a]: -1}, link) for a, b in pairs]
    return replace(
        combined(estimand, weights, link),
        groups=pd.Index(names),
        label=f"{estimand.label} ({link.comparison})",
        family=np.delete(weights, first, axis=1),
    )


def combined(estimand: Estimand, weights: Floats, link: Link) -> Estimand:
    """Sums of the functions on the scale of a link, with (L, groups) weights."""
    loadings, comparison = estimand.loadings, Comparison(link, weights)
    if estimand.linear and link == estimand.scale():  # the estimator knows their freedom best
        loadings, comparison = weights @ loadings, Comparison(link)
    null_at, balanced = estimand.null_at, np.allclose(weights.sum(axis=1), 0)
    if null_at is None and estimand.baseline is not None and balanced:
        null_at = estimand.baseline.point
    found = replace(
        estimand,
        loadings=loadings,
        groups=pd.RangeIndex(len(weights)),
        comparisons=(*estimand.comparisons, comparison),
        kind=link.comparison if balanced else "estimate",
        null_at=null_at if balanced or link == estimand.scale() else None,
    )
    return found.take(slice(None))


def change(estimand: Estimand, since: Any, scale: object) -> Estimand:
    """See `Estimate.change`."""
    point, shown = _point(estimand, since, "since")
    link = link_of(scale, estimand.scale() if estimand.tested else IDENTITY)
    words = "change since" if link == IDENTITY else f"{link.comparison} to"
    return replace(
        estimand,
        comparisons=(*estimand.comparisons, Comparison(link, since=point)),
        label=f"{estimand.label}, {words} {shown}",
        kind="change",
        null_at=point,
    )


def equal_at(estimand: Estimand, t: Any) -> Estimand:
    """See `Estimate.equal_at`."""
    levels(estimand)
    if estimand.tested or estimand.baseline is not None:
        raise ValueError("equal_at is for the groups' means, so call it first, and once.")
    differences = estimand.loadings[1:] - estimand.loadings[0]
    return replace(estimand, baseline=Baseline(_point(estimand, t, "t")[0], differences))


def per_unit(estimand: Estimand, columns: list[int]) -> Estimand:
    """The effects of one unit of some coded covariates, given the groups' means."""
    mean, coding = estimand.solution.model.mean, estimand.schema.coding
    names = pd.Index([coding.columns[k] for k in columns])
    loadings = np.eye(len(coding.scale), mean.terms, mean.groups) / coding.scale[:, None]
    link = estimand.link
    return replace(
        estimand,
        loadings=loadings[columns],
        groups=names,
        label=estimand.label if link == IDENTITY else f"{estimand.label} ({link.comparison})",
        comparisons=(Comparison(link),),
        kind="effect",
    )


def levels(estimand: Estimand) -> pd.Index:
    """The groups, where there are any to compare."""
    if estimand.schema.levels is None:
        raise ValueError("This fit has no groups. Pass `group` to fit.")
    if estimand.groups is None or estimand.family is not None:
        raise ValueError("This estimate has no groups to compare. Ask the fit itself.")
    if len(estimand.groups) < 2:
        raise ValueError(f"There is only the group {estimand.groups[0]!r}, and none to compare.")
    return estimand.groups


def check_compared(estimand: Estimand, purpose: str) -> None:
    """Refuse to compare too many groups at once."""
    if len(estimand) > MOST_COMPARED:
        raise ValueError(
            f"{purpose} takes at most {MOST_COMPARED} groups, and this fit has {len(estimand):,}. "
            "Test k contrasts one by one, and multiply their p-values by k."
        )


def _link(estimand: Estimand, scale: object) -> Link:
    """Ratios are compared by their ratio, and so are geometric means."""
    if estimand.tested:
        return link_of(scale, estimand.scale())
    return link_of(scale, LOG if estimand.schema.transform == "log" else IDENTITY)


def _position(estimand: Estimand, label: Any) -> int:
    known = levels(estimand)
    wanted = pd.Index([label], tupleize_cols=False)
    position = int(known.to_flat_index().get_indexer(wanted)[0])
    if position < 0:
        raise ValueError(f"There is no group {label!r}. The groups are {known.tolist()}.")
    return position


def _point(estimand: Estimand, t: Any, argument: str) -> tuple[Floats, str]:
    """One point on the unit scale, and in words."""
    if t is None or len(points := estimand.grid(t).t) != 1:
        raise ValueError(f"{argument} must be one time, not {t!r}.")
    return points[0], f"{', '.join(axis.name for axis in estimand.schema.axes)} = {t}"


def _formula(estimand: Estimand, weights: Mapping[Any, Any], link: Link) -> str:
    """A contrast in words, as in "a - b" or "a / b"."""
    signs, parts = ("+", _MINUS) if link == IDENTITY else ("\N{MULTIPLICATION SIGN}", "/"), []
    for level, weight in sorted(weights.items(), key=lambda pair: bool(pair[1] < 0)):
        name = f"({', '.join(map(str, level))})" if isinstance(level, tuple) else level
        if not isinstance(name, str):  # "1 - 0" would read as arithmetic
            name = f"{estimand.schema.group_name} {level}"
        if (size := abs(float(weight))) != 1:
            name = f"{size:.3g} {name}" if link == IDENTITY else f"{name}^{size:.3g}"
        parts += [signs[bool(weight < 0)], name] if weight else []
    formula = " ".join(parts).removeprefix(f"{signs[0]} ")
    return formula if link in (IDENTITY, LOG) else f"odds of {formula}"
