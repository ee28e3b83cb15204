"""A fit in words and numbers, as text and as HTML."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from html import escape
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._types import Floats
from bayesmean.data import Curves
from bayesmean.results import multilevel_rows
from bayesmean.results.covariates import coefficients
from bayesmean.results.families import family_rows
from bayesmean.results.record import Record
from bayesmean.study.rates import phase_boundary

Rows: TypeAlias = Iterator[tuple[str, str]]

_WIDTH = 88
_ROUGH = 2.0  # times the average tau, from which a stretch is named as rough
_READINGS_SEEN = 100_000  # in looking for dropout, or for counts
_CHOICES = {
    "ml": "by marginal likelihood",
    "cv": "by leaving out one curve at a time",
    "gcv": "by generalised cross-validation",
}


@dataclass(frozen=True, repr=False)
class Summary:
    """A table that shows itself as text in a terminal and as HTML in a notebook.

    Attributes:
        title: what was fitted.
        sections: each heading, with its rows of a name and a text.
    """

    title: str
    sections: dict[str, list[tuple[str, str]]]

    def __repr__(self) -> str:
        indent = 4 + min(max(len(name) for rows in self.sections.values() for name, _ in rows), 36)
        lines = [self.title]
        for heading, rows in self.sections.items():
            lines += ["", heading]
            for name, text in rows:
                lines += textwrap.wrap(
                    text,
                    _WIDTH,
                    initial_indent=f"  {name}  ".ljust(indent),
                    subsequent_indent=" " * indent,
                    break_long_words=False,
                    break_on_hyphens=False,
                )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        cell = "text-align:left;vertical-align:top;padding:0.15em 0.8em"
        lines = [f'<caption style="{cell};caption-side:top"><b>{_html(self.title)}</b></caption>']
        for heading, rows in self.sections.items():
            rule = "padding-top:0.7em;border-bottom:1px solid #8888"
            lines.append(f'<tr><th colspan="2" style="{cell};{rule}">{_html(heading)}</th></tr>')
            lines += [
                f'<tr><td style="{cell};white-space:nowrap">{_html(name)}</td>'
                f'<td style="{cell}">{_html(text)}</td></tr>'
                for name, text in rows
            ]
        look = "max-width:52em;border-collapse:collapse;table-layout:auto"
        body = "\n".join(lines)
        return f'<table class="tex2jax_ignore mathjax_ignore" style="{look}">\n{body}\n</table>'


def _html(text: str) -> str:
    """Text as typed. Notebooks look for mathematics between dollars within one element."""
    return escape(text).replace("$", "<span>$</span>")


def summarise(fit: Record, components: xr.Dataset) -> Summary:
    """The summary of a fit, from numbers that it already holds."""
    schema = fit.frame.schema
    subject = "Geometric mean" if schema.transform == "log" else "Mean"
    title = f"{subject} of {schema.y_name} over {', '.join(axis.name for axis in schema.axes)}"
    logged = f" of {fit.estimand.name}" if fit.estimand.link.name != "identity" else ""
    sections = {
        "Data": _data(fit),
        "Covariates": _covariates(fit),
        "What it means": _meaning(fit),
        f"Variance components{logged}": _components(fit, components),
        "Smoothing": _mean(fit),
        "Planning": _planning(fit),
    }
    filled = {heading: list(rows) for heading, rows in sections.items()}
    return Summary(title, {heading: rows for heading, rows in filled.items() if rows})


def lam_choice(fit: Record) -> str:
    """How lam was chosen."""
    choice = fit.lam_choice
    if choice == "ml" and fit.solution.by_risk:
        return "by Stein's estimate of the risk"
    if isinstance(choice, str):
        return _CHOICES[choice].replace("curve", (*fit.schema.cluster_names, "curve")[0])
    return "fixed" if choice else "fixed: the mean interpolates"


def prior_in_words(fit: Record) -> str:
    """Whether the prior is the paper's, or how it has adapted."""
    adaptation = fit.solution.adaptations[0]
    if adaptation is None:
        return "the kernel (10), with one lam"
    return "adapted across scales" + " and along the curve" * adaptation.varies


def _roughest(fit: Record) -> str:
    adaptation, axes = fit.solution.adaptations[0], fit.schema.axes
    if adaptation is None or (local := adaptation.warp + adaptation.local).max() < np.log(_ROUGH):
        return ""
    nodes = adaptation.lattice.axes
    top = np.unravel_index(local.argmax(), [len(own) for own in nodes])
    times = (own[k] % 1 if axes[0].periodic else own[k] for own, k in zip(nodes, top, strict=True))
    places = [
        f"{axis.name} {_time(axis.unscale([u])[0], axis.length)}"
        for axis, u in zip(axes, times, strict=True)
    ]
    return f"; roughest near {', '.join(places)}. See plot_roughness()."


def _data(fit: Record) -> Rows:
    frame, descriptives = fit.frame, fit.solution.descriptives
    schema = frame.schema
    named = "" if schema.curve_name is None else f" ({schema.curve_name})"
    yield "curves", f"n = {frame.n:,}{named}"
    dropped = f"; {frame.dropped:,} dropped as missing or of zero weight" if frame.dropped else ""
    yield "readings", f"N = {descriptives.size:,}{dropped}"
    if frame.n > 1:
        equal = descriptives.size == descriptives.n * descriptives.longest
        spread = "" if equal else f" (harmonic mean; at most {descriptives.longest:,})"
        yield "per curve", f"m = {_number(descriptives.harmonic_size, 3)}{spread}"
    yield "design", _design(fit)
    yield from multilevel_rows.sampling(fit)
    for axis in schema.axes:
        ends = [_time(end, axis.length) for end in axis.unscale([0, 1])]
        yield "period" if axis.periodic else "domain", f"{axis.name} from {ends[0]} to {ends[1]}"
    if schema.levels is not None:
        symbol = "n" if frame.n > 1 else "N"  # a lone curve counts its readings
        counts = zip(schema.levels, descriptives.group_curves, strict=True)
        listed = ", ".join(f"{level} ({symbol} = {count:,})" for level, count in counts)
        yield "groups", f"{schema.group_name}: {listed}"
        if 1 < frame.n < sum(descriptives.group_curves):
            text = (
                "Some curves are in several groups, as in a crossover study. If the ids only "
                "start again in each group, give each subject its own."
            )
            yield "paired", text
    if schema.weight_name is not None:
        yield fit.solution.model.family.size_argument or "weights", schema.weight_name
    yield from family_rows(fit.estimand, _some_curves(fit).y)
    if (side := getattr(frame, "censored", None)) is not None:
        yield "censored", f"{(side < 0).sum():,} below their limit and {(side > 0).sum():,} above"


def _design(fit: Record) -> str:
    descriptives = fit.solution.descriptives
    times, distinct = (
        "times" if descriptives.points.shape[1] == 1 else "points",
        len(descriptives.points),
    )
    if fit.frame.n == 1:
        return "a single curve"
    if descriptives.kind == "single readings":
        return "single readings"
    if descriptives.kind == "common":
        count = distinct if descriptives.complete else descriptives.longest
        return f"common: every curve is read at the same {count:,} {times}"
    if descriptives.kind == "common with gaps":
        return f"common, with gaps: the curves share {distinct:,} {times}"
    distinct_text = f"{distinct:,}" if descriptives.complete else f"at least {distinct:,}"
    return f"irregular: curves have their own {times} ({distinct_text} distinct)"


def _mean(fit: Record) -> Rows:
    mean = fit.solution.model.mean
    kind = "thin-plate" if mean.prior.dims > 1 else "periodic" if mean.prior.periodic else "natural"
    degree = ("linear", "cubic", "quintic", "septic")[mean.prior.order - 1]
    yield (
        "order",
        f"{mean.prior.order} ({kind} {'' if mean.prior.dims > 1 else degree + ' '}spline)",
    )
    yield "prior", prior_in_words(fit) + _roughest(fit)
    yield "lam", f"{fit.lam:.3g}, {lam_choice(fit)}"
    total = " in all" if mean.terms > 1 else ""
    yield "edf", f"{fit.solution.edf:,.1f} effective degrees of freedom{total}"
    if fit.solution.model.family.link != "identity":  # estimating equations have no likelihood
        return
    yield "log likelihood", f"{fit.log_likelihood(fit.solution.deviance):,.2f} (restricted)"
    if mean.terms > 1:
        yield "", "To ask whether a group or a covariate matters, use test(), not this number."


def _covariates(fit: Record) -> Rows:
    coding = fit.frame.schema.coding
    if not coding.terms:
        return
    if coding.single:
        table = coefficients(fit.estimand, 0.95)
        ratio = f"{fit.estimand.link.comparison} " * bool(table.attrs["null"])
        for name, row in table.to_dataframe().iterrows():
            numbers = map(_number, row[["estimate", "lower", "upper"]])
            text = ratio + "{} (95% interval {} to {})".format(*numbers)
            yield str(name), f"{text}, p = {row['p_value']:.2g}"
    smooth = [name for name, varies in zip(coding.columns, coding.smooth, strict=True) if varies]
    for name, log_lam in zip(smooth, fit.solution.log_lam[1:], strict=False):
        yield (
            name,
            f"smooth in time, lam {np.exp(log_lam) if fit.lam else 0:.3g}, {lam_choice(fit)}",
        )
    curved = (term.name for term in coding.terms if term.waves)
    for name, ridge in zip(curved, fit.solution.model.mean.ridges, strict=True):
        yield name, f"nonlinear, edf {1 + ridge.edf:.1f} of at most {1 + ridge.count}"
    yield from multilevel_rows.disagreements(fit)
    yield "mean given at", coding.describe()


def _components(fit: Record, components: xr.Dataset) -> Rows:
    axes = fit.frame.schema.axes
    lengths = components["length_scale"].to_numpy().reshape(-1, len(axes))
    names, sds = components["component"].to_numpy().tolist(), components["sd"].to_numpy()
    for name, sd, length in zip(names, sds, lengths, strict=True):
        text = f"sd {_number(sd)}"
        if np.isfinite(length).all():
            text += ", length scale " + ", ".join(
                _number(x, 3)
                + (" days" if axis.unit else "")
                + f" in {axis.name}" * (len(axes) > 1)
                for x, axis in zip(length, axes, strict=True)
            )
        elif (parts := name.rpartition(": "))[2].startswith("Polynomial"):
            matrix = components["polynomial_covariance"]
            own = (matrix.sel(level=parts[0]) if parts[1] else matrix).to_numpy()
            text += " on average" * (len(own) > 1) + _line(own)
        elif name == "noise" and np.isfinite(freedom := fit.solution.model.family.freedom):
            text = f"scale {_number(sd)}, Student-t with {freedom:g} degrees of freedom"
        elif name == "noise" and fit.noise is not None:
            text += " on average; it changes with time"
        yield name, text
    yield from multilevel_rows.unequal_variances(fit)


def _line(covariance: Floats) -> str:
    """A random line as mixed-model software reports it; nothing for other polynomials."""
    if len(covariance) != 2:
        return ""
    intercept, slope = np.sqrt(covariance.diagonal())
    return (
        f" (intercept sd {_number(intercept)}, slope sd {_number(slope)}, "
        f"correlation {covariance[0, 1] / (intercept * slope):.2f})"
    )


def _meaning(fit: Record) -> Rows:
    descriptives = fit.solution.descriptives
    if fit.frame.n == 1:
        text = (
            "With one curve, the band is for that curve's own smooth trend under independent "
            "noise. It says nothing of how other curves would differ."
        )
        yield "band", text
    elif descriptives.kind == "single readings" and descriptives.units == descriptives.n:
        text = (
            "With one reading in each curve, the band is for the mean of independent readings. "
            "The noise includes the variation between curves."
        )
        yield "band", text
    elif fit.curve_effect is not None and _many_drop_out(fit):
        text = (
            "Many curves end early. The mean is that of all curves had they gone on, so it "
            "can lie away from the late readings. It assumes that ending depends only on "
            "readings that were seen."
        )
        yield "dropout", text
    if not fit.exact:
        text = (
            "Means, bands and covariate effects come from PyMC draws. lam, edf and the variance "
            "components are those of the fit from which sampling started."
        )
        yield "PyMC", text


def _planning(fit: Record) -> Rows:
    descriptives, prior = fit.solution.descriptives, fit.solution.model.mean.prior
    linked = fit.solution.model.family.link != "identity"
    if fit.frame.n == 1 or descriptives.kind == "single readings" or linked:
        return
    boundary = float(phase_boundary(descriptives.n, prior.order, prior.dims))
    dense, power = descriptives.harmonic_size >= boundary, Fraction(prior.dims, 2 * prior.order)
    advice = "only more curves" if dense else "more readings, like more curves,"
    text = (
        f"m = {_number(descriptives.harmonic_size, 3)} is {'above' if dense else 'below'} the "
        f"phase boundary n^({power}) = {_number(boundary, 3)}, so {advice} improve the error's "
        "rate. That holds up to a constant: plot_plan() shows what each would gain here."
    )
    yield "dense data" if dense else "sparse data", text


def _some_curves(fit: Record) -> Curves:
    count = int(np.clip(_READINGS_SEEN // fit.solution.descriptives.longest, 1, fit.frame.n))
    return fit.frame.curves(np.arange(count) * fit.frame.n // count)


def _many_drop_out(fit: Record) -> bool:
    """Whether far more curves miss the last quarter of the domain than miss the first."""
    axes = fit.frame.schema.axes
    if len(axes) > 1 or axes[0].periodic:
        return False
    curves = _some_curves(fit)
    t, ends = curves.design.t[:, 0], np.cumsum(curves.sizes)
    excess = (t[ends - 1] < 0.75).astype(float) - (t[ends - curves.sizes] > 0.25)
    return bool(excess.mean() > max(0.1, 3 * excess.std() / np.sqrt(len(excess))))


def _time(end: Any, length: float) -> str:
    """An end of the domain, with the digits that a domain of this length calls for."""
    if isinstance(end, pd.Timestamp):
        return end.isoformat(" ", "seconds" if length > 1e-3 else "auto")
    if isinstance(end, pd.Timedelta):
        return str(end)
    return f"{round(end, 4 - int(np.log10(length))):.15g}"


def _number(value: float, digits: int = 4) -> str:
    """So many significant digits, and all those before the point up to a billion."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"
