"""The subject-level model behind a fit whose readings are not Gaussian given their curve."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmean._runtime import task
from bayesmean.curves.variation import Variation
from bayesmean.data import ModelFrame
from bayesmean.latent.options import propagated
from bayesmean.latent.solve import of_subjects
from bayesmean.latent.subjects import Subjects
from bayesmean.model.links import LINKS
from bayesmean.results.record import Record
from bayesmean.results.singles import checking


class _OfSubjects(Record):
    """Its mean is the typical subject's curve, and its single curves are the plain posterior's."""

    def variation_if(self, calibrate: bool) -> Variation | None:
        return None

    def need_likelihood(self, purpose: str) -> None:
        """It has one."""

    def as_gaussian(self, new: ModelFrame) -> ModelFrame:
        return subjects(self).newcomers(new)


def of(fit: Record, purpose: str, target: str = "curve") -> Record:
    """The record that answers for single curves: for Gaussian readings, the fit's own."""
    family = fit.solution.model.family
    if family.link == "identity" and not propagated(fit.schema):
        return fit
    if target == "reading" and family.name != "gaussian":
        raise ValueError(
            f'target="reading" gives a normal interval, and readings of family="{family.name}" '
            'are not normal. Use target="curve", or draw readings with sample(predictive=True).'
        )
    if family.link == "identity":
        return _OfSubjects(fit.parts, fit.estimand, {"kept": fit.kept(purpose)})
    if fit.solution.model.design_based:
        raise ValueError(
            f'With family="{family.name}", {purpose} needs each reading\'s own density, and a '
            "survey's weights make a pseudo-likelihood. Fit without sampling_weights and strata."
        )
    if "subjects" not in fit.memo:
        frame = fit.whole(purpose)
        with task("Fitting single curves"):
            kept = of_subjects(frame, fit.solution, fit.lam_choice != "ml")
        own = Record.of(replace(fit.parts, solution=kept.solution))
        fit.memo["subjects"] = _OfSubjects(own.parts, own.estimand, {"kept": kept})
    found: Record = fit.memo["subjects"]
    return found


def subjects(fit: Record) -> Subjects:
    """The readings and sites of a record that `of` made."""
    kept = fit.kept("The subject-level model")
    assert isinstance(kept, Subjects)
    return kept


def residuals(fit: Record) -> pd.DataFrame:
    """The Gaussian table of the sites, with what it says of them replaced by the readings' own."""
    if (record := of(fit, "residuals")) is fit:
        return checking.residuals(fit)
    own, standard = subjects(record), fit.solution.standard
    frame, curves, link = own.frame, own.frame.curves(), LINKS[fit.solution.model.family.link]
    table = checking.residuals(
        _OfSubjects(
            replace(record.parts, frame=own.working.frame), record.estimand, {"kept": own.working}
        )
    )
    fitted = np.array([own.problem.mean_at_readings(fit.solution.on_basis), own.trajectories()])
    of_mean, trajectory = link.inverse(standard.centre + standard.scale * fitted)
    columns = {
        "observed": curves.y,
        "mean": of_mean,
        "trajectory": trajectory,
        "residual": curves.y - trajectory,
        "standardised": own.standardised(),
    }
    at = np.arange(len(curves.y)) if frame.source_rows is None else frame.source_rows
    table.iloc[at, table.columns.get_indexer(pd.Index(columns))] = np.transpose([*columns.values()])
    return table


def gaussian(fit: Record, purpose: str) -> Record:
    """The fit, for something that takes its noise to be normal and seen in full."""
    if cause := propagated(fit.schema):
        raise ValueError(
            f"{purpose} takes the readings to be Gaussian and uncensored, and this fit has "
            f"{cause}. Its readings can be checked with residuals() and sample(predictive=True)."
        )
    return fit
