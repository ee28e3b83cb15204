"""What a family changes in a fit's answers."""

from collections.abc import Iterator

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.families import FAMILIES, GAUSSIAN
from bayesmean.model.links import IDENTITY, LOGIT
from bayesmean.results.estimand import Estimand
from bayesmean.uncertainty.distributions import Distribution, Student


def reaching_bounds(
    estimand: Estimand,
    found: Distribution,
    band: dict[str, Floats],
    prob: float,
    simultaneous: bool,
) -> dict[str, Floats]:
    """The band of a mean of counts, widened to hold the one that is symmetric on the data's scale.

    Such a mean can be exactly 0, or 1 for a share, which no interval on the link's scale reaches.
    """
    family, link = estimand.solution.model.family, estimand.link
    counts = family.size_argument and "curve" not in estimand.leading
    if estimand.tested or not counts or not isinstance(found, Student):
        return band
    slope, estimate = link.slope(found.estimate), band["estimate"]
    lower, upper = (
        (estimate + slope * (limit - found.estimate)).clip(*family.bounds)
        for limit in found.interval(prob, simultaneous)
    )
    return band | {
        "lower": np.minimum(band["lower"], lower),
        "upper": np.maximum(band["upper"], upper),
    }


def within_range(estimand: Estimand, band: dict[str, Floats]) -> dict[str, Floats]:
    """The band of differences of shares, cut off at the least and the most that they can be."""
    links = {each.link for each in estimand.comparisons}
    if estimand.link != LOGIT or links != {IDENTITY}:
        return band
    centre, reach = np.full((2, len(estimand.loadings), 1), 0.5)
    for each in estimand.comparisons:
        if each.since is not None:
            centre, reach = 0 * centre, 2 * reach
        elif each.weights is not None:
            centre, reach = each.weights @ centre, np.abs(each.weights) @ reach
    return band | {x: band[x].clip(centre - reach, centre + reach) for x in ("lower", "upper")}


def over_eventless(estimand: Estimand, t: Floats, band: dict[str, Floats]) -> dict[str, Floats]:
    """A mean's band at (q, d) points, reaching its bounds over the stretches without events."""
    solution = estimand.solution
    if estimand.tested or solution.eventless is None or estimand.estimator is not solution:
        return band
    group = estimand.loadings[:, : solution.model.mean.groups].argmax(axis=1)
    reached = solution.eventless.at(t[:, 0] % 1 if estimand.schema.periodic else t[:, 0])[:, group]
    sides = zip(("lower", "upper"), reached, solution.model.family.bounds, strict=True)
    return band | {side: np.where(where, bound, band[side]) for side, where, bound in sides}


def need_gaussian(estimand: Estimand, purpose: str) -> None:
    """Refuse an answer that rests on the readings being Gaussian."""
    if (family := estimand.solution.model.family).link != "identity":
        raise ValueError(
            f'{purpose} rests on a Gaussian likelihood, and a fit with family="{family.name}" '
            "solves estimating equations, which have none. Leave family out for this purpose."
        )


def family_rows(estimand: Estimand, y: Floats) -> Iterator[tuple[str, str]]:
    """For a summary, the family; or one that some of the readings of a Gaussian fit suggest."""
    family = estimand.solution.model.family
    if family.link != "identity":
        yield "family", f"{family.name}: the {family.link} of the mean of the curves is a spline"
    if family != GAUSSIAN or estimand.schema.transform:
        return
    if not FAMILIES["binomial"].outside(y, np.ones(1)).any():
        yield "family", 'The readings are 0 or 1. family="binomial" keeps the band between those.'
    elif not FAMILIES["poisson"].outside(y, np.ones(1)).any():
        text = (
            'The readings are whole numbers. If they are counts, family="poisson" keeps the band '
            'from going below zero; if each is out of some trials, use family="binomial".'
        )
        yield "family", text
