"""Answers for each level, against the textbook Gaussian of all readings at once."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import bayesmean as bm
from bayesmean.engine.dense import Kernel

VISITS = np.array([0.0, 1, 2.5, 4, 6, 7, 9, 10])
TIMES = VISITS[[0, 2, 5, 7]]
MODELS = {
    "subjects": {"cluster": "subject"},
    "sites": {"cluster": ["site", "subject"], "group": "arm", "covariates": ["dose"]},
    "conditions": {"cluster": "subject", "group": "task"},
    "unequal": {"cluster": "subject", "group": "task", "variances": "by group"},
    "crossed": {"cluster": "subject", "crossed": "word"},
    "only crossed": {"crossed": "word"},
}


def study(seed, subjects=8, trials=4, m=5, times=VISITS):
    """Trials within subjects within sites, crossed with words. Trial ids are unique."""
    rng, trial = np.random.default_rng(seed), np.arange(subjects * trials)
    subject = trial // trials
    t = np.array([rng.choice(times, m, replace=False) for _ in trial])
    columns = {"trial": trial, "subject": subject, "site": subject // 2, "word": trial % 3}
    columns |= {"arm": subject // 2 % 2, "task": trial % 2, "dose": rng.normal(size=len(trial))}
    parts = {
        name: rng.normal(size=(len(trial), 2))[columns[name]] * sd
        for name, sd in {"subject": 1.0, "trial": 0.5, "site": 0.3, "word": 0.3}.items()
    }
    parts = {name: x[:, :1] + x[:, 1:] * np.cos(t / 3) for name, x in parts.items()}
    mean, signal = 20 + 3 * np.sin(t / 2), sum(parts.values())
    table = pd.DataFrame({name: values.repeat(m) for name, values in columns.items()})
    y = rng.normal(mean + signal, 0.3).ravel()
    return table.assign(t=t.ravel(), y=y, signal=(mean + signal).ravel())


def fitted(table, **options):
    return bm.fit(table, t="t", y="y", curve="trial", **options)


@cache
def example(name):
    table = study(0).query("trial not in (1, 2, 3, 9)").sample(frac=1, random_state=0)
    return fitted(table, **MODELS[name]), table


class Textbook:
    """Universal kriging, in which an effect is shared by rows that agree in its columns."""

    def __init__(self, fit, table):
        self.record, self.table, solution = fit._record, table, fit._record.solution
        variances, self.mean = solution.variances, solution.model.mean
        self.spline = Kernel(variances.tau2[0], solution.adaptations[0], solution.basis)
        names = [level.name for level in solution.model.shared]
        self.effects = dict(
            zip([*names, "trial"], [*variances.shared, variances.curve], strict=True)
        )
        self.ratios = np.ones((2, 2)) if variances.ratios is None else variances.ratios
        flat, noise = self.flat(table), variances.sigma2 * self.ratios[0, table["task"]] ** 2
        covariance = self.kernel(table, table, None) + np.diag(noise)
        self.system = block_diag(covariance, np.zeros((flat.shape[1],) * 2))
        self.system[: len(flat), len(flat) :], self.system[len(flat) :, : len(flat)] = flat, flat.T
        self.y = solution.standard.values(table["y"].to_numpy())

    def placed(self, rows):
        schema = self.record.schema
        design = schema.encode(rows.assign(y=0.0, trial=np.arange(len(rows)))).curves().design
        return design.t, self.mean.loadings(design)

    def flat(self, rows):
        t, loadings = self.placed(rows)
        return self.mean.expand(loadings, self.mean.prior.polynomials(t))

    def kernel(self, a, b, parts):
        (s, left), (t, right), total = self.placed(a), self.placed(b), 0.0
        if parts is None or "mean" in parts:
            among = self.spline.among(np.vstack([s, t]), 0, joint=True)[: len(s), len(s) :]
            total = self.mean.shared_by(left, right, 0) * among
        for name in self.effects.keys() & (parts or self.effects):
            columns = name.split(":")
            same = (a[columns].to_numpy()[:, None] == b[columns].to_numpy()).all(axis=2)
            if name == "trial":
                same = same * np.outer(self.ratios[1, a["task"]], self.ratios[1, b["task"]])
            total = total + same * self.effects[name](s[:, None], t)
        return total

    def at(self, rows, parts=None):
        """The expectation and covariance of the sum of some parts, in the units of y."""
        has_mean, standard = parts is None or "mean" in parts, self.record.solution.standard
        right = np.hstack([self.kernel(rows, self.table, parts), has_mean * self.flat(rows)])
        weights = np.linalg.solve(self.system, right.T).T
        estimate = has_mean * standard.centre + standard.scale * weights[:, : len(self.y)] @ self.y
        return estimate, standard.scale**2 * (self.kernel(rows, rows, parts) - weights @ right.T)


def over_time(rows, t=TIMES):
    return rows.iloc[[0] * len(t)].assign(t=t)


def assert_matches(found, expected):
    assert_allclose(found["estimate"], expected[0], atol=1e-5, rtol=0)
    assert_allclose(found["sd"] ** 2, expected[1].diagonal(), rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_fitted_trials_and_their_residuals(name):
    fit, table = example(name)
    joint, found = Textbook(fit, table), fit.predict(TIMES, calibrate=False)
    for trial in (0, 10, 31):
        assert_matches(found.sel(curve=trial), joint.at(over_time(table[table["trial"] == trial])))
    some = fit.predict(TIMES, curves=[31, 10, 11])
    xr.testing.assert_allclose(some, fit.predict(TIMES).sel(curve=[31, 10, 11]))

    residuals, precision = fit.residuals(), np.linalg.inv(joint.system)[: len(table), : len(table)]
    assert_allclose(residuals["trajectory"], joint.at(table)[0], atol=1e-5)
    assert_allclose(residuals["mean"], joint.at(table, ["mean"])[0], atol=1e-5)
    left_out = precision @ joint.y / np.sqrt(precision.diagonal())
    assert_allclose(residuals["standardised"], left_out, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "level", "label", "parts"),
    [
        ("subjects", "subject", 2, ["subject"]),
        ("sites", "site", 1, ["site"]),
        ("sites", "subject", (1, 3), ["site", "subject"]),
        ("conditions", "subject:task", (2, 1), ["subject", "subject:task"]),
        ("crossed", "subject", 5, ["subject"]),
        ("crossed", "word", 1, ["word"]),
    ],
)
def test_the_mean_curve_of_a_unit(name, level, label, parts):
    fit, table = example(name)
    columns = ["site", "subject"] if label == (1, 3) else level.split(":")
    rows = table[(table[columns].to_numpy() == label).all(axis=1)]
    rows = over_time(rows).assign(dose=rows.groupby("trial")["dose"].first().mean())
    expected = Textbook(fit, table).at(rows, ["mean", *parts])
    assert_matches(fit.predict(TIMES, level=level, calibrate=False).sel(curve=label), expected)
    assert_matches(
        fit.predict(TIMES, level=level, curves=label, calibrate=False).squeeze(), expected
    )


@pytest.mark.parametrize("name", list(MODELS)[:5])
@pytest.mark.parametrize(
    "subjects", [[2, 2, 2], [50, 50, 50]], ids=["a known subject", "a new subject"]
)
def test_new_trials_inform_each_other(name, subjects):
    fit, table = example(name)
    new = study(1, subjects=1, trials=3, m=3).assign(
        trial=lambda x: x["trial"] + 100, site=1, arm=1
    )
    new = new.assign(subject=np.repeat(subjects, 3), word=np.repeat([1, 77, 2], 3))
    new.loc[new["trial"] == 102, "y"] = np.nan
    joint = Textbook(fit, pd.concat([table, new.dropna()]))
    found = fit.predict(TIMES, new=new, calibrate=False)
    for trial, rows in new.groupby("trial"):
        assert_matches(found.sel(curve=trial), joint.at(over_time(rows)))
    if name not in ("conditions", "unequal"):
        rows = over_time(new).assign(dose=new["dose"].mean())
        own = fit.predict(TIMES, new=new, level="subject", calibrate=False).squeeze()
        assert_matches(own, joint.at(rows, ["mean", "site", "subject"]))


@pytest.mark.parametrize(
    ("name", "new"),
    [
        ("subjects", {}),
        ("subjects", {"subject": 3}),
        ("sites", {"site": 1, "arm": 1, "dose": 0.5}),
        ("sites", {"site": 1, "subject": 3, "arm": 0, "dose": 0.5}),
        ("conditions", {"subject": 0, "task": 1}),
        ("crossed", {"word": 2}),
        ("only crossed", {"word": 2}),
    ],
)
def test_a_trial_without_readings_has_what_is_known_of_its_units(name, new):
    fit, table = example(name)
    unknown = {"trial": 99, "subject": 99, "site": 99, "word": 99}
    rows = over_time(table).assign(**unknown | new)
    found = fit.predict(TIMES, new=new, calibrate=False).squeeze()
    assert_matches(found, Textbook(fit, table).at(rows))


@pytest.mark.parametrize(("name", "level"), [("sites", "site"), ("crossed", "word")])
def test_a_levels_covariance_is_the_average_second_moment_of_its_effects(name, level):
    fit, table = example(name)
    joint = Textbook(fit, table)
    each = [joint.at(over_time(rows), [level]) for _, rows in table.groupby(level)]
    moments = np.mean([np.outer(x, x) + covariance for x, covariance in each], axis=0)
    assert_allclose(fit.covariance(TIMES, level=level), moments, atol=1e-6)
    rows = over_time(table)
    modelled = joint.kernel(rows, rows, [level]) * fit._record.scale**2
    assert_allclose(fit.covariance(TIMES, calibrate=False, level=level), modelled, atol=1e-8)
    found = fit.components(2, level=level)
    assert sorted(found.indexes["curve"]) == sorted(table[level].unique())
    squares = (found["score"] ** 2 + found["score_sd"] ** 2).mean("curve")
    assert_allclose(squares, found["variance"], rtol=1e-6)


def test_scores_are_the_projections_of_a_subjects_departure():
    fit, _ = example("subjects")
    found = fit.components(2, level="subject")
    gap = fit.predict(found["t"], level="subject")["estimate"] - fit.mean(found["t"])
    expected = (gap * found["function"]).integrate("t") / 10
    assert_allclose(found["score"], expected.transpose("curve", ...), atol=1e-8)


def test_the_shares_of_a_simulation_are_recovered():
    table = study(2, subjects=300, trials=3, m=8)
    found = fitted(table, cluster="subject").variance_shares(TIMES)
    assert found.indexes["level"].tolist() == ["subject", "trial", "noise"]
    signal = table.pivot(index="trial", columns="t", values="signal")[TIMES].to_numpy()
    within = signal.reshape(300, 3, -1).var(axis=1, ddof=1).mean(axis=0)
    between = signal.reshape(300, 3, -1).mean(axis=1).var(axis=0, ddof=1) - within / 3
    assert_allclose(found["variance"], [between, within, [0.09] * 4], rtol=0.1)
    assert_allclose(found["share"].sum("level"), 1)
    assert len(found.to_dataframe()) == 3 * len(TIMES)


def test_a_new_subject_is_as_uncertain_as_subjects_are_seen_to_be():
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 21)
    sd = 0.3 + 3 * np.exp(-((t - 7) ** 2))
    y = (
        rng.normal(size=(80, 1, 1)) * sd
        + rng.normal(0, 0.3, (80, 3, 1))
        + rng.normal(0, 0.1, (80, 3, 21))
    )
    table = pd.DataFrame({"y": y.ravel(), "t": np.tile(t, 240), "trial": np.arange(y.size) // 21})
    fit = fitted(table.assign(subject=table["trial"] // 3), cluster="subject")
    found, plain = (
        fit.predict(t, new={}, target="reading", calibrate=calibrate)["sd"][0] / y.std(axis=(0, 1))
        for calibrate in (True, False)
    )
    assert plain.min() < 0.6 < 1.5 < plain.max()
    assert 0.95 < found.min() < found.max() < 1.25  # one step of EM leaves some of the excess


def test_an_outlying_trial_is_told_from_its_subject():
    table = study(3, subjects=20, trials=6, m=8)
    table.loc[table["subject"] == 4, "y"] += 4
    table.loc[table["trial"] == 70, "y"] += 6
    found = fitted(table, cluster="subject").outliers()
    assert found.index[found["outlying"]].tolist() == [70]


def test_ids_that_start_again_label_the_answers():
    table = study(0).assign(curve=lambda x: x["trial"] % 4)
    fit = bm.fit(table, t="t", y="y", curve="curve", cluster="subject")
    found = fit.predict(TIMES, curves=(3, 1)).to_dataframe()
    expected = fitted(table, cluster="subject").predict(TIMES, curves=13)
    assert_allclose(found["estimate"], expected["estimate"][0], atol=1e-6)
    assert fit.components(1).sizes["curve"] == 32


def test_plots_show_each_subject_among_its_trials():
    fit, table = example("subjects")
    ax = fit.plot_curves(level="subject", curves=[2, 5])
    assert_allclose(ax.lines[1].get_ydata(), fit.predict(level="subject", curves=5)["estimate"][0])
    trials = [x.get_segments() for x in ax.collections if x.get_gid() == "curves"]
    assert [len(x) for x in trials] == [3, 4]
    assert_allclose(sorted(np.vstack(trials[0])[:, 1]), sorted(table.query("subject == 2")["y"]))
    ax = fit.plot_variance_shares(TIMES)
    assert [text.get_text() for text in ax.get_legend().texts] == ["subject", "trial", "noise"]
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(float(fit.variance_shares(TIMES)["share"][0].max()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"level": "mouse"}, r"\['subject', 'word', 'trial'\], not 'mouse'"),
        ({"level": "subject", "target": "reading"}, "A reading belongs to a curve"),
        ({"level": "subject", "new": {}}, "needs the column 'subject'"),
        ({"level": "word", "new": {"word": 1}}, "Leave out new"),
        ({"level": "subject", "curves": 30}, "not among the fitted"),
    ],
)
def test_bad_questions_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        example("crossed")[0].predict(**arguments)


@pytest.mark.usefixtures("always_compress")
def test_compressed_trials_are_close_to_the_textbook():
    table = study(0, subjects=3, trials=2, m=150, times=np.linspace(0, 10, 400))
    fit = fitted(table, cluster="subject")
    assert fit._record.solution.layout.longest < 150
    t = np.array([1.0, 4, 8])
    estimate, covariance = Textbook(fit, table).at(over_time(table.query("trial == 3"), t))
    found, sd = fit.predict(t, curves=3, calibrate=False).squeeze(), covariance.diagonal() ** 0.5
    assert_allclose((found["estimate"] - estimate) / sd, 0, atol=0.05)
    assert_allclose(found["sd"], sd, rtol=0.02)


def test_subjects_that_share_a_design_keep_their_own_curves():
    steps = bm.datasets.grf().query("percent % 10 == 0")
    fit = bm.fit(steps, t="percent", y="force", curve="trial", cluster="subject")
    own = steps.pivot_table("force", "subject", "percent")
    assert_allclose(fit.predict(own.columns, level="subject")["estimate"], own, atol=0.03)
    average = fit.trajectories(level="subject").average((40, 60))["estimate"]
    assert_allclose(average, own[[40, 50, 60]] @ np.array([1, 4, 1]) / 6, atol=0.03)
    found = fit.components(1, level="subject")
    along = (own - own.mean()) @ found["function"].interp(t=own.columns.to_numpy()).to_numpy()[0]
    assert np.corrcoef(found["score"][:, 0], along)[0, 1] > 0.95
