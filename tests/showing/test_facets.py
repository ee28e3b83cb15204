import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesmean as bm


@pytest.fixture(scope="module")
def five(table, fit_table):
    return fit_table(table.assign(arm=table.id % 5), group="arm")


def test_each_panel_holds_one_group_with_its_curves(five, drawn):
    panels, band = five.plot(facet=True), five.band()
    assert [ax.get_title() for ax in panels] == [f"arm: {k}" for k in range(5)]
    assert_allclose([drawn(ax, "estimate")[0].get_ydata() for ax in panels], band.estimate)
    assert [len(drawn(ax, "curves")[0].get_segments()) for ax in panels] == [5, 5, 5, 5, 4]
    assert len({ax.get_ylim() for ax in panels}) == 1
    assert len(panels[0].figure.axes) == 5


def test_contrasts_get_panels_with_their_familys_band(five, drawn):
    pairs = five.contrasts(0)
    panels, band = pairs.plot(), pairs.band(simultaneous=True)
    tops = [drawn(ax, "simultaneous")[0].get_paths()[0].vertices[:, 1].max() for ax in panels]
    assert_allclose(tops, band.upper.max("t"))
    with pytest.raises(ValueError, match="must hold 4 Axes"):
        pairs.plot(plt.subplots(1, 3)[1])


def test_effects_are_named_for_what_they_are(adjusted, growth, legend, drawn):
    assert legend(adjusted.coefficient("dose").plot())[0] == "effect"
    ax = growth.contrast("male", "female", scale="ratio").plot()
    assert legend(ax)[0] == "ratio"
    assert list(drawn(ax, "zero")[0].get_ydata()) == [1, 1]


def test_a_legend_that_would_hide_a_band_lies_beside_the_axes(growth):
    y = np.random.default_rng(0).normal(size=(5, 1)) + np.random.default_rng(1).normal(size=(5, 9))
    for fit, beside in [(growth, False), (bm.fit(y, t=np.arange(9), lam=1e9, order=1), True)]:
        ax = fit.plot(curves=False)
        ax.figure.canvas.draw()
        assert (ax.get_legend().get_window_extent().x0 >= ax.bbox.x1) == beside
