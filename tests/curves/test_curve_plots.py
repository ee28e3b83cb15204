import pandas as pd
import pytest
from joint_gaussian import VISITS, cohort, fitted
from numpy.testing import assert_allclose, assert_array_equal

PLOTS = ["plot_curves", "plot_covariance", "plot_components", "plot_diagnostics"]


@pytest.fixture(scope="module")
def fit():
    return fitted(cohort(0))


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_curves_are_drawn_as_predicted_with_their_readings(fit):
    drawn = lines(fit.plot_curves(curves=["c3", "c4"]))
    assert_allclose(drawn["c4"].get_ydata(), fit.predict(curves="c4")["estimate"][0])
    ax = fit.plot_curves(new={"t": [2, 12], "y": [50, 52]}, target="reading", prob=0.8)
    assert_allclose(ax.lines[1].get_xydata(), [[2, 50], [12, 52]])
    assert ax.get_title() == "80% pointwise interval for a reading"
    assert len(fit.plot_curves().get_legend().texts) == 3


def test_the_covariance_and_components_are_drawn_as_given(fit):
    assert_array_equal(fit.plot_covariance().collections[0].get_array(), fit.covariance())
    found = fit.components(2).sel(component=2)
    drawn = fit.plot_components(2).lines[-1].get_ydata()
    assert_allclose(drawn, found["function"] * found["variance"] ** 0.5)


def test_diagnostics_name_an_outlier_and_show_missed_spread():
    table = cohort(0, n=100, m=10, noise=lambda t: 0.05 + 0.05 * t)
    table.loc[table["curve"] == "c7", "y"] += 9
    table["curve"] = table["curve"].replace("c7", r"_$\odd$")
    figure = fitted(table).plot_diagnostics()
    figure.canvas.draw()
    assert any("odd" in text.get_text() for text in figure.legends[0].texts)
    seen = lines(figure.axes[2])["±2 sd, data"].get_ydata()
    assert seen[:3].max() < 1.5
    assert seen[-4:].mean() > 2.4


@pytest.mark.parametrize("plot", PLOTS)
def test_dates_are_drawn_as_dates(plot):
    table = cohort(0)
    table["t"] = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(table["t"], "D")
    figure = getattr(fitted(table), plot)().figure
    figure.canvas.draw()
    assert figure.axes[0].get_xlabel() == "t (Asia/Tokyo)"


@pytest.mark.parametrize("plot", PLOTS)
def test_surfaces_are_refused_by_name(plot):
    with pytest.raises(ValueError, match=f"{plot} needs one dimension"):
        getattr(fitted(cohort(0, times=VISITS), t=["t", "z"]), plot)()


@pytest.mark.parametrize("name", ["z", "curve", "group"])
def test_a_surface_is_mapped_whatever_its_axes_are_called(name):
    table = cohort(0, times=VISITS).rename(columns={"curve": "id"}).rename(columns={"z": name})
    fit = fitted(table, t=["t", name], curve="id")
    for ax in (fit.plot()[0, 0], fit.plot_roughness()):
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("t", name)
