"""The rows of a summary that describe clusters, surveys, and effects that differ by level."""

from collections.abc import Iterator

import numpy as np

from bayesmean.data import RemoteFrame
from bayesmean.results.record import Record
from bayesmean.results.within_between import split, unit_names

_DISAGREE = 0.05  # the p-value below which effects within and between are said to differ


def sampling(fit: Record) -> Iterator[tuple[str, str]]:
    """How the curves were sampled, and what the band rests on."""
    schema, model = fit.schema, fit.solution.model
    if schema.strata is not None:
        yield "strata", f"{len(schema.strata):,} ({schema.stratum_name})"
    if schema.cluster_names:
        levels = zip(fit.frame.cluster_counts, schema.cluster_names, strict=True)
        yield "clusters", ", holding ".join(f"{count:,} ({name})" for count, name in levels)
    if schema.crossed_levels is not None:
        yield "crossed with", f"{len(schema.crossed_levels):,} ({schema.crossed_name})"
    if schema.sampling_weight_name is not None:
        yield "sampling weights", schema.sampling_weight_name
    if not (model.shared or model.design_based):
        return
    freedom = fit.solution.freedom(np.eye(model.mean.groups, model.mean.terms))
    ends = dict.fromkeys(f"{round(x, 1):,g}" for x in (freedom.min(), freedom.max()))
    units = (unit_names(schema) or ["the rows"])[0]
    if model.design_based:
        source = f"the survey's design, with {units} as its sampling units"
    else:
        source = "the spread over " + " and ".join(filter(None, [units, schema.crossed_name]))
    by_group = " in a group" * (model.mean.groups > 1)
    yield "band", f"from {source}; {' to '.join(ends)} degrees of freedom{by_group}"


def disagreements(fit: Record) -> Iterator[tuple[str, str]]:
    """The covariates whose one coefficient mixes two effects that differ."""
    if isinstance(fit.frame, RemoteFrame) or fit.solution.interpolant is not None:
        return
    for by in unit_names(fit.schema):
        if (found := split(fit, by, 0.95)) is None:
            continue
        for name, own in found.groupby("covariate"):
            within, between, _ = own["estimate"].to_numpy().ravel()
            if (p_value := own["p_value"].sel(effect="difference").item()) < _DISAGREE:
                text = (
                    f"Its effect is {within:.3g} within {by} and {between:.3g} between "
                    f"(p = {p_value:.2g} for the difference), and the number above mixes the two. "
                    f"coefficients(by={by!r}) gives each."
                )
                yield f"{name} by {by}", text


def unequal_variances(fit: Record) -> Iterator[tuple[str, str]]:
    """Each group's multiples of the sds that the summary lists."""
    if (ratios := fit.solution.variances.ratios) is not None:
        for group, (noise, curves) in zip(fit.solution.model.unequal, ratios.T, strict=True):
            text = f"the curves' sds are {curves:.3g} times these, and the noise's {noise:.3g}"
            yield f"in group {group}", text
