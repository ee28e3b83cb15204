"""Files that the release wrote, against the answers that it gave. version-1/make.py has both."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm

FOLDER = Path(__file__).with_name("version-1")
RECIPE = SimpleNamespace(**runpy.run_path(str(FOLDER / "make.py")))
KINDS = RECIPE.KINDS
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
WITH_RESIDUALS = [name for name, kind in KINDS.items() if kind.readings and kind.new is not None]


def assert_same(found, expected, rtol):
    """Values near zero are judged on the scale of the largest in their array."""
    assert found.keys() == expected.keys()
    for question, answer in expected.items():
        assert found[question]["labels"] == answer["labels"], question
        for name, values in answer["values"].items():
            scale = np.max(np.abs(values), where=np.isfinite(values), initial=0)
            ours, where = np.array(found[question]["values"][name]), f"{question}: {name}"
            assert_allclose(ours, values, rtol, rtol * scale / 100, err_msg=where, strict=True)


def test_every_file_is_asked_about():
    files = {path.name.removesuffix(".nc.xz") for path in FOLDER.glob("*.nc.xz")}
    assert files == KINDS.keys() == ANSWERS.keys()


@pytest.mark.parametrize("name", KINDS)
def test_the_mean_the_plain_posterior_and_the_numbers_are_the_releases(name, released):
    found, expected = RECIPE.answers(released(name), KINDS[name]), dict(ANSWERS[name])
    del found["default band"], expected["default band"]
    assert_same(found, expected, rtol=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_the_default_band_is_about_as_wide_as_the_releases(name, released):
    fit, theirs = released(name), ANSWERS[name]["default band"]["values"]
    assert np.isfinite(fit.band().to_dataarray()).all()
    ours = fit.band(KINDS[name].time(RECIPE.INSIDE))
    assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-6)
    ratio = (ours["upper"] - ours["lower"]).to_numpy() / np.subtract(
        theirs["upper"], theirs["lower"]
    )
    assert np.all(np.abs(np.log(ratio[..., len(RECIPE.INSIDE) // 2])) < np.log(1.6))


@pytest.mark.parametrize("name", KINDS)
def test_the_summary_and_the_plot_show_the_fit(name, released):
    fit = released(name)
    assert f"{fit.edf:.1f}" in str(fit.summary())
    assert all(ax.has_data() for ax in np.ravel(fit.plot()))
    plt.gcf().canvas.draw()


@pytest.mark.parametrize("name", WITH_RESIDUALS)
def test_the_readings_give_residuals_and_predictions(name, released):
    fit, kind = released(name), KINDS[name]
    data, residuals = kind.data(), fit.residuals().dropna(subset="observed")
    y = np.ravel(data[kind.options["y"]] if "y" in kind.options else data)
    assert_allclose(np.sort(residuals["observed"]), np.sort(y[np.isfinite(y)]))
    assert 0.7 < residuals["standardised"].std(skipna=False) < 1.3
    predicted = fit.predict(kind.time(RECIPE.INSIDE), target="reading")
    assert predicted.sizes["curve"] == residuals["curve"].nunique()
    assert np.isfinite(predicted.to_dataarray()).all()
    assert (predicted["lower"] < predicted["upper"]).all()


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.new is not None])
def test_a_new_subject_has_a_default_interval(name, released):
    fit, kind = released(name), KINDS[name]
    target = "curve" if fit.curve_effect else "reading"
    found = fit.predict(kind.time(RECIPE.INSIDE), RECIPE.new_subject(kind), target)
    assert_allclose(found["estimate"], ANSWERS[name]["new subject"]["values"]["estimate"], 1e-6)
    assert np.isfinite(found.to_dataarray()).all()
    assert (found["lower"] < found["upper"]).all()


@pytest.mark.parametrize("name", KINDS)
def test_saved_again_it_gives_the_same_answers(name, released, tmp_path):
    fit, kind = released(name), KINDS[name]
    fit.save(tmp_path / "again.nc")
    again = bm.load(tmp_path / "again.nc")
    assert_same(RECIPE.answers(again, kind), RECIPE.answers(fit, kind), rtol=1e-9)
    assert str(again.summary()) == str(fit.summary())
