"""Single curves and clusters of long signals, in state space, against universal kriging."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from test_levels import Textbook, over_time

import bayesmean as bm

GRID, TIMES = np.linspace(0, 10, 150), np.array([7.3, 0.0, 2.01, 10.0])


def study(subjects=3, trials=2, seed=0):
    """Each level has rough detail of its own."""
    rng, trial = np.random.default_rng(seed), np.arange(subjects * trials)
    own, shared = lfilter([0.15], [1, -1.4, 0.49], rng.normal(size=(2, len(trial), len(GRID))))
    y = np.sin(GRID) + own + shared[trial // trials] + rng.normal(0, 0.2, own.shape)
    table = pd.DataFrame({"trial": trial, "subject": trial // trials, "task": trial % 2})
    return table.loc[trial.repeat(len(GRID))].assign(t=np.tile(GRID, len(trial)), y=y.ravel())


@cache
def example(group=None, cluster="subject", gaps=False):
    table = study(*((2, 4) if group and cluster else (3, 2))).reset_index(drop=True)
    table = table.query("trial != 3 or not 1 < t < 4") if gaps else table
    table = pd.concat([table, study(4).query("subject == 3")], ignore_index=True) if gaps else table
    options = {"curve": "trial", "cluster": cluster, "group": group, "adaptive": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayesmean.signals.solve.LONG", 100)
        fit = bm.fit(table, t="t", y="y", **options)
    assert fit._record.long
    return fit, table, Textbook(fit, table)


def assert_close(found, expected, within=1e-6):
    sd = np.sqrt(expected[1].diagonal())
    assert_allclose((np.ravel(found["estimate"]) - expected[0]) / sd, 0, atol=2 * within)
    assert_allclose(np.ravel(found["sd"]), sd, rtol=within)


@pytest.mark.parametrize("design", [(None, "subject"), ("task", "subject"), ("task", None)])
def test_trials_and_their_residuals_are_exact_in_a_balanced_design(design):
    fit, table, joint = example(*design)
    rows = over_time(table.query("trial == 3"), TIMES)
    assert_close(fit.predict(TIMES, curves=3, calibrate=False), joint.at(rows))
    residuals, precision = fit.residuals(), np.linalg.inv(joint.system)[: len(table), : len(table)]
    left_out = precision @ joint.y / np.sqrt(precision.diagonal())
    assert_allclose(residuals["standardised"], left_out, atol=1e-5)


def test_subjects_and_their_conditions_are_exact():
    fit, table, joint = example("task")
    rows = over_time(table.query("trial == 5"), TIMES)
    found = fit.predict(TIMES, curves=[(1, 1)], level="subject:task", calibrate=False)
    assert_close(found, joint.at(rows, ["mean", "subject", "subject:task"]))
    each = [joint.at(over_time(x, TIMES), ["subject"]) for _, x in table.groupby("subject")]
    seen = np.mean([np.outer(mean, mean) + covariance for mean, covariance in each], axis=0)
    assert_allclose(fit.covariance(TIMES, level="subject"), seen, rtol=1e-6, atol=1e-9)
    shares = fit.variance_shares(TIMES)["variance"]
    assert_allclose(shares.sel(level="subject"), seen.diagonal(), rtol=1e-6)


def test_a_saved_fit_answers_the_same(tmp_path):
    fit = example(gaps=True)[0]
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.band(TIMES), fit.band(TIMES))
    xr.testing.assert_allclose(loaded.predict(TIMES), fit.predict(TIMES))


def test_slopes_are_those_of_the_trajectory():
    fit, table, joint = example()
    estimate, covariance = joint.at(over_time(table.query("trial == 3"), [4.9999, 5.0001]))
    weights = np.array([[-5000.0, 5000.0]])
    expected = weights @ estimate, weights @ covariance @ weights.T
    assert_close(fit.predict(5, curves=3, deriv=1, calibrate=False), expected, 0.01)


def test_a_gap_is_bridged_by_the_subject_s_other_trial():
    fit, table, joint = example(gaps=True)
    rows = over_time(table.query("trial == 3"), TIMES)
    assert_close(fit.predict(TIMES, curves=3, calibrate=False), joint.at(rows), 0.25)


@pytest.mark.parametrize("subject", [1, 7])
@pytest.mark.parametrize("read", [slice(0), slice(3, None, 50), slice(75)], ids=str)
def test_new_trials_are_close(subject, read):
    fit, table, _ = example()
    trial = study(seed=1).query("trial == 0").assign(trial=9, subject=subject, t=GRID * 0.999)
    new = trial[read] if len(trial[read]) else {"subject": subject}
    joint = Textbook(fit, pd.concat([table, trial[read]]))
    assert_close(
        fit.predict(TIMES, new=new, calibrate=False), joint.at(over_time(trial, TIMES)), 0.25
    )
