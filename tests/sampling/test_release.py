"""Draws that release 0.1 saved. release/make.py made them."""

import lzma
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import bayesmean as bm


def unpacked(name, folder):
    packed = Path(__file__).with_name("release") / f"{name}.xz"
    (folder / name).write_bytes(lzma.decompress(packed.read_bytes()))
    return folder / name


def test_saved_draws_still_answer_for_their_saved_fit(fit, tmp_path):
    idata = az.from_netcdf(unpacked("draws.nc", tmp_path))
    given = bm.load(unpacked("fit.nc", tmp_path)).given(idata)
    thetas, drawn = given._record.estimand.estimator.thetas, idata.posterior
    lams = np.exp(given._record.solution.hyper.log_lam(thetas, 72))
    np.testing.assert_allclose(lams.T, [drawn["lam"][0], drawn["lam_age"][0]])
    then, now = bm.band(idata), given.band(drawn["t"].values)
    assert np.abs((now["estimate"] - then["estimate"]) / then["sd"]).max() < 4 / 100**0.5
    with pytest.raises(ValueError, match="another fit"):
        fit.given(idata)
