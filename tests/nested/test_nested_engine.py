"""The multilevel likelihood against the textbook formula, finite differences and refitting."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from nested_studies import CASES, NAMES, ONE, TWO, data_and_arguments, fitted, study
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import bayesmean as bm
from bayesmean.data.batches import batches
from bayesmean.data.partitions import InMemory
from bayesmean.engine.dense import random_covariance
from bayesmean.engine.held_out import held_out_densities, held_out_error
from bayesmean.estimation.solve import densely
from bayesmean.uncertainty.sandwich import meat


def assert_as_dense(fit, tolerance):
    solution, frame = fit._record.solution, fit._record.frame
    dense = densely(solution, frame.curves())
    ours = fit.band(calibrate=False)
    theirs = bm.Fit._of(type(fit._record).of(replace(fit._record.parts, solution=dense)))
    theirs = theirs.band(calibrate=False)
    assert abs(solution.deviance - dense.deviance) < 5 * tolerance
    assert (abs(ours.estimate - theirs.estimate) / theirs.sd).max() < tolerance
    assert abs(ours.sd / theirs.sd - 1).max() < tolerance


def assert_gradient(fit):
    likelihood, theta = fit._record.kept("").likelihood, fit._record.solution.theta + 0.1
    steps = 1e-5 * np.eye(len(theta))
    slopes = [likelihood.at(theta + h).deviance - likelihood.at(theta - h).deviance for h in steps]
    found = likelihood.at(theta).derivatives(curvature=True).gradient
    assert_allclose(found, np.array(slopes) / 2e-5, atol=1e-4, rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_the_textbook_one(case):
    fit = fitted(case)
    solution = fit._record.solution
    # With a knot at every time the basis leaves nothing out.
    assert_as_dense(fit, 1e-8 if len(solution.descriptives.points) <= 10 else 0.03)


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_that_of_finite_differences(case):
    assert_gradient(fitted(case))


@pytest.mark.parametrize("case", ["two levels", "crossed", "covariates", "variances within"])
def test_the_mean_moves_with_the_variances_as_foreseen(case):
    likelihood, theta = (
        fitted(case)._record.kept("").likelihood,
        fitted(case)._record.solution.theta,
    )
    here, lams = likelihood.at(theta), likelihood.hyper.sigma
    direction = np.random.default_rng(0).normal(size=len(theta) - lams)
    ahead, behind = (likelihood.at(theta + np.pad(h * direction, (lams, 0))) for h in (1e-5, -1e-5))
    foreseen = -here.precision.solve(here.derivatives(curvature=True).cross) @ direction
    assert_allclose(foreseen, (ahead.beta - behind.beta)[..., 0] / 2e-5, atol=1e-6, rtol=1e-5)


@pytest.mark.usefixtures("always_compress")
@pytest.mark.parametrize(
    "more", [{"crossed": "word"}, {"group": "condition", "variances": "by group"}]
)
def test_long_curves_are_compressed(more):
    fit = bm.fit(study(sites=2, trials=(2, 2), m=100, common=False), **NAMES, **ONE, **more)
    (batch, *_) = fit._record.kept("").likelihood.batches.gather()
    assert any(part.compression for part in batch.parts)
    assert_as_dense(fit, 0.2)
    assert np.std(fit.residuals()["residual"]) == pytest.approx(0.3, rel=0.1)
    assert_gradient(fit)


@pytest.mark.parametrize("case", ["shared designs", "shared times, covariates"])
def test_condensed_clusters_give_the_sums_of_their_curves(case):
    kept, solution = fitted(case)._record.kept(""), fitted(case)._record.solution
    (batch,) = kept.likelihood.batches.gather()
    if case == "shared designs":
        # Subjects have two trials or three, so an arm has three kinds of site, and four of subject.
        assert [len(kinds.counts) for kinds in batch.kinds] == [8, 6]
    else:  # three covariates vary within each of 8 subjects
        assert sum(len(part.sizes) for part in batch.parts) <= 8 * 4 < kept.frame.n / 2
    apart = kept.each_curve().likelihood(solution.layout, solution.hyper)
    ours, theirs = (x.at(solution.theta) for x in (kept.likelihood, apart))
    assert_allclose(meat(ours).views, meat(theirs).views, rtol=1e-7, atol=1e-7)
    assert ours.over_batches(held_out_error) == pytest.approx(theirs.over_batches(held_out_error))
    for name in ("information", "cross", "second"):
        found, expected = (getattr(x.derivatives(curvature=True), name) for x in (ours, theirs))
        assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def test_the_information_is_the_textbook_one():
    record = fitted("crossed alone")._record
    solution, likelihood = record.solution, record.kept("").likelihood
    curves, here = solution.standard.curves(record.frame.curves()), likelihood.at(solution.theta)

    def covariance(step):
        return random_covariance(
            solution.model, solution.hyper.variances(here.theta + step), curves
        )

    rows, precision = solution.layout.mean_rows(curves.design), np.linalg.inv(covariance(0))
    alpha = precision @ (curves.y - rows @ here.beta[0, :, 0])
    steps = 1e-5 * np.eye(len(here.theta))[1:]
    q = np.column_stack([(covariance(h) - covariance(-h)) @ alpha / 2e-5 for h in steps])
    precision -= precision @ rows @ here.precision.inverse_blocks[0] @ rows.T @ precision
    assert_allclose(here.derivatives(True).information, q.T @ precision @ q, rtol=1e-6, atol=1e-6)


def test_a_matrix_is_fitted_as_its_long_table():
    table = data_and_arguments("two levels")[0]
    wide = table.pivot(index=["site", "subject", "trial"], columns="t", values="y")
    ids = {name: wide.index.get_level_values(name).to_numpy() for name in TWO["cluster"]}
    fit = bm.fit(wide.to_numpy(), t=wide.columns.to_numpy(), cluster=list(ids.values()))
    assert_allclose(
        fit.band().to_dataarray(), fitted("two levels").band().to_dataarray(), rtol=1e-6
    )


def test_sharing_out_the_clusters_changes_nothing(monkeypatch):
    expected = fitted("conditions within")
    monkeypatch.setattr("bayesmean.data.batches._WORK", 700)
    table, arguments = data_and_arguments("conditions within")
    fit = bm.fit(table, **arguments)
    assert len(fit._record.kept("").likelihood.batches) > 1
    assert_allclose(fit.band().to_dataarray(), expected.band().to_dataarray(), rtol=1e-6)


@pytest.mark.parametrize("case", ["two levels", "many trials", "covariates", "variances within"])
def test_leaving_out_a_cluster_is_refitting_without_it(case):
    record = fitted(case)._record
    kept, solution = record.kept(""), record.solution
    layout, curves = solution.layout, solution.standard.curves(kept.frame.curves())
    mean, design = solution.model.mean, curves.design
    rows = mean.expand(mean.loadings(design), layout.basis.values(design.t))
    covariance = random_covariance(solution.model, solution.variances, curves)
    outermost, error, densities = curves.units.clusters[:, 0], 0.0, []
    for cluster in np.unique(outermost):
        others = InMemory([[kept.frame.curves().take(np.flatnonzero(outermost != cluster))]])
        problem = replace(kept.problem, batches=others)
        refit = problem.likelihood(layout, solution.hyper).at(solution.theta).posterior
        beta, spread = refit.of_groups(np.arange(mean.groups))
        own = (outermost == cluster).repeat(curves.sizes)
        gap, inner = curves.y[own] - rows[own] @ beta, covariance[np.ix_(own, own)]
        error += gap @ np.linalg.solve(inner, gap)
        total = inner + rows[own] @ spread @ rows[own].T
        densities.append(multivariate_normal(cov=total).logpdf(gap))

    assert kept.likelihood.at(solution.theta).over_batches(held_out_error) == pytest.approx(error)
    each = kept.each_curve().likelihood(layout, solution.hyper).at(solution.theta)
    found = each.over_batches(partial(held_out_densities, 1.0))
    assert_allclose(np.bincount(*map(np.concatenate, zip(*found, strict=True))), densities, 1e-6)


def test_cross_validation_takes_the_lam_that_predicts_clusters_best():
    fit = fitted("one level", lam="cv")
    here = fit._record.kept("").likelihood.at(fit._record.solution.theta)
    errors = [here.with_prior(here.log_tau + h).over_batches(held_out_error) for h in (0, -1, 1)]
    assert errors[0] < min(errors[1:])
    assert "leaving out one person at a time" in repr(fit)


@pytest.mark.usefixtures("always_compress")
@pytest.mark.parametrize(("m", "more"), [(6, {"crossed": "word"}), (90, {"group": "arm"})])
def test_other_readings_need_no_new_layout(m, more):
    table = study(sites=2, trials=(2, 3), m=m, common=False)
    record = bm.fit(table, **NAMES, **ONE, **more, adaptive=False)._record
    kept, solution = record.kept(""), record.solution
    standard, curves = solution.standard, kept.frame.curves()

    def change(blocks):
        t = blocks.design.t[:, 0]
        return replace(blocks, design=replace(blocks.design, weight=1 + t), y=blocks.y**2 + t)

    other = change(replace(curves, y=standard.values(curves.y)))
    frame = replace(
        kept.frame, parts=(replace(other, y=standard.centre + standard.scale * other.y),)
    )
    problem = replace(kept.problem, batches=batches(frame))
    fresh = problem.likelihood(solution.layout, solution.hyper).at(solution.theta)
    changed = kept.likelihood.with_readings(change).at(solution.theta)
    assert changed.deviance == pytest.approx(fresh.deviance, rel=1e-9)
    assert_allclose(changed.beta, fresh.beta, rtol=1e-6, atol=1e-9)
    assert_allclose(changed.derivatives().gradient, fresh.derivatives().gradient, 1e-6, 1e-8)


def test_a_grid_with_gaps_holds_only_its_distinct_rows():
    (batch,) = fitted("grid with gaps")._record.kept("").likelihood.batches.gather()
    assert [len(part.rows.transform) for part in batch.parts] == [8]
