import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm


def test_each_group_has_its_mean_and_sd(surface, drawn):
    axes, band = surface.plot(), surface.band()
    assert axes.shape == (2, 2)
    for k, row in enumerate(axes):
        for ax, key in zip(row, ["estimate", "sd"], strict=True):
            (image,) = drawn(ax, key)
            assert_allclose(image.get_array(), band[key][k].transpose("z", "x"))
            assert_allclose(image.get_clim(), [band[key].min(), band[key].max()])
            assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("x", "z", f"arm: {k}")


def test_a_contrast_is_hatched_where_it_differs(surface, drawn):
    ax = plt.subplots()[1]
    surface.contrast(1, 0).plot(ax)
    paths = [path for region in drawn(ax, "differs") for path in region.get_paths()]
    assert any(path.contains_point((7, 0.3)) for path in paths)
    assert not any(path.contains_point((1.5, 0.85)) for path in paths)
    assert sum(drawn(ax, "estimate")[0].get_clim()) == 0


def test_a_slice_of_a_surface_is_a_curve(surface, drawn):
    band = surface.band().isel(x=28)
    ax = bm.plot_band(band)
    assert_allclose(drawn(ax, "estimate")[1].get_data(), [band.z, band.estimate[1]])


@pytest.mark.parametrize("option", [{"deriv": 1}, {"t": [[1, 0.5]]}, {"color": "red"}])
def test_options_for_curves_are_refused(surface, option):
    with pytest.raises(ValueError, match=rf"plot\({next(iter(option))}=...\) needs one dimension"):
        surface.plot(**option)


def test_too_few_axes_are_refused(surface):
    with pytest.raises(ValueError, match=r"plt.subplots\(2, 2\)"):
        surface.plot(plt.subplots()[1])


def test_three_dimensions_are_drawn_by_slice(drawn):
    rng = np.random.default_rng(0)
    table = dict(zip("abcy", rng.random((4, 40)), strict=True))
    fit = bm.fit(table, t=["a", "b", "c"], y="y", curve=None)
    with pytest.raises(ValueError, match=r"bm.plot_band\(fit.band\(\).isel\({'c': 5}\)\)"):
        fit.plot()
    band = fit.band().isel({"c": 5})
    assert_allclose(drawn(bm.plot_band(band)[0, 0], "estimate")[0].get_array(), band.estimate.T)
