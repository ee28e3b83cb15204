import io

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color
from numpy.testing import assert_allclose

import bayesmean as bm


def limits(shade):
    """The lower and upper edge of a shaded band, in order of time."""
    edges = pd.DataFrame(shade.get_paths()[0].vertices).groupby(0)[1]
    return edges.min(), edges.max()


@pytest.mark.parametrize("deriv", [0, 1])
def test_the_plot_holds_the_bands(growth, drawn, legend, deriv):
    ax = growth.plot(prob=0.9, deriv=deriv)
    for kind in ("pointwise", "simultaneous"):
        band = growth.band(prob=0.9, deriv=deriv, simultaneous=kind == "simultaneous")
        for k in range(2):
            assert_allclose(limits(drawn(ax, kind)[k]), [band.lower[k], band.upper[k]], atol=1e-4)
            assert_allclose(drawn(ax, "estimate")[k].get_data(), [band.t, band.estimate[k]])
    assert legend(ax)[:4] == ["female", "male", "90% pointwise band", "90% simultaneous band"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", band.long_name)
    assert len(drawn(ax, "curves")) == 1 - deriv


def test_each_curve_is_drawn_in_its_groups_colour(growth, drawn):
    ax = growth.plot(color=["red", "green"])
    (curves,) = drawn(ax, "curves")
    lines = zip(curves.get_segments(), curves.get_colors(), strict=True)
    found = {(*line.ravel().round(6), "female" if rgba[0] else "male") for line, rgba in lines}
    children = bm.datasets.growth().groupby(["child", "sex"])[["age", "height"]]
    assert found == {(*rows.to_numpy().ravel(), sex) for (_, sex), rows in children}


def test_parts_can_be_left_out_and_the_callers_settings_stay(growth, drawn, legend):
    before, ax = plt.rcParams.copy(), plt.subplots()[1]
    assert growth.plot(ax, t=[9, 3, 6], bands=None, curves=False, label="US") is ax
    assert legend(ax) == ["US: female", "US: male"]
    assert not ax.collections
    assert_allclose(drawn(ax, "estimate")[0].get_data(), [[3, 6, 9], growth.mean([3, 6, 9])[0]])
    assert plt.rcParams == before


def test_the_view_keeps_to_the_times_asked_for(growth):
    ax = growth.plot(t=np.linspace(2, 5, 20))
    assert_allclose(ax.get_xlim(), [2, 5], atol=0.2)
    assert ax.get_ylim()[1] < 135


def test_more_groups_than_one_joint_band_takes(table, fit_table, drawn, legend):
    fit, t = fit_table(table.assign(arm=table.id % 8), group="arm"), np.linspace(0, 1, 800)
    ax = fit.plot(t=t, bands="pointwise")
    assert_allclose([line.get_ydata() for line in drawn(ax, "estimate")], fit.mean(t))
    assert legend(ax)[:8] == [f"arm: {k}" for k in range(8)]


def test_many_curves_are_sampled_fairly(drawn, legend):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 5)
    matrix = np.linspace(0, 1, 20_000)[:, None] + rng.normal(0, 0.01, (20_000, 5))
    ax = bm.fit(matrix, t=t, curve_effect=None).plot()
    levels = [line[:, 1].mean() for line in drawn(ax, "curves")[0].get_segments()]
    assert "400 of 20,000 curves, at random" in legend(ax)
    assert len(levels) == 400
    assert abs(np.mean(levels) - 0.5) < 4 * np.sqrt(1 / 12 / 400)


def test_long_curves_are_thinned(drawn, legend):
    t = np.linspace(0, 1, 10_000)
    fit = bm.fit(np.random.default_rng(0).normal(t, 1, (3, len(t))), t=t, curve_effect=None)
    ax = fit.plot()
    for line in drawn(ax, "curves")[0].get_segments():
        assert len(line) == 1500
        assert np.ptp(line[:, 0]) > 0.99
    assert "thinned to 1,500" in legend(ax)[-1]
    assert "common: every curve is read at the same 10,000 times" in repr(fit)


def test_independent_rows_are_points(drawn):
    crash = bm.datasets.mcycle()
    ax = bm.fit(crash, t="times", y="accel", curve=None).plot()
    assert_allclose(drawn(ax, "readings")[0].get_data(), [crash.times, crash.accel])
    assert not drawn(ax, "curves")[0].get_segments()


def test_a_curve_with_one_reading_is_a_point(table, fit_table, drawn):
    ax = fit_table(table.drop(range(1, 8))).plot()
    assert_allclose(drawn(ax, "readings")[0].get_xydata(), table.loc[[0], ["t", "y"]])
    assert len(drawn(ax, "curves")[0].get_segments()) == 23


def test_a_curve_in_two_groups_is_two_lines(table, fit_table, drawn):
    ax = fit_table(table.assign(arm=table.index % 2), group="arm").plot()
    assert [len(line) for line in drawn(ax, "curves")[0].get_segments()] == [4] * 48


def test_outliers_do_not_squash_the_mean(legend):
    rng = np.random.default_rng(0)
    t = rng.random(4000)
    y = np.sin(2 * np.pi * t) + rng.standard_t(2, len(t))
    ax = bm.fit(t=t, y=y, curve=None).plot()
    low, high = ax.get_ylim()
    assert high - low < 20 < np.ptp(y) / 3
    assert f"{100 * np.mean((y < low) | (y > high)):.2g}% of readings off" in legend(ax)[-1]


def test_no_line_crosses_the_unseen_part_of_a_cycle(table, fit_table, drawn):
    night = table.assign(t=18 + 2 * (table.index % 8))
    lines = drawn(fit_table(night, period=24).plot(), "curves")[0].get_segments()
    assert {tuple(line[:, 0].round()) for line in lines} == {(0, 2, 4, 6, 8), (18, 20, 22)}


def test_dates_are_ticked_in_their_zone(table, fit_table, drawn):
    start = pd.Timestamp("2024-03-05", tz="Asia/Kolkata")
    times = start + pd.to_timedelta(10 * table.t, "h")
    fit = fit_table(table.assign(t=times))
    ax = fit.plot(mark=[fit.peak(), fit.area((None, start + pd.Timedelta("4h")))])
    ends = drawn(ax, "estimate")[0].get_xdata()[[0, -1]]
    assert_allclose(ends, mdates.date2num([times.min(), times.max()]), atol=1e-8, rtol=0)
    assert ax.get_xlabel() == "t (Asia/Kolkata)"
    for tick in ax.get_xticklabels()[1:]:
        assert tick.get_text() == f"{mdates.num2date(tick.get_position()[0], start.tz):%H:%M}"
    hours = 24 * (drawn(ax, "peak")[0].get_xdata()[0] - mdates.date2num(start))
    assert hours == pytest.approx(2.5, abs=0.5)


def test_time_spans_keep_one_unit_on_shared_axes(table, fit_table, drawn):
    fit = fit_table(table.assign(t=pd.to_timedelta(90 * table.t, "min")))
    ax = bm.plot_band(fit.band(["30s", "1min"]), fit.plot())
    assert ax.get_xlabel() == "t (minutes)"
    assert_allclose(drawn(ax, "estimate")[1].get_xdata(), [0.5, 1])


def test_labels_are_shown_as_typed(table, fit_table):
    names = {"t": "$t$ <s>", "y": r"$\cost & $"}
    odd = table.assign(arm=table.arm.map({"a": "_$1 to $2", "b": "<b>"})).rename(columns=names)
    fit = fit_table(odd, group="arm", **names)
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        fit.plot(mark=fit.area()).figure.savefig(svg, format="svg")
    for text in (">$t$ &lt;s&gt;<", r">$\cost &amp; $<", "_$1 to $2<", ">&lt;b&gt;<"):
        assert text in svg.getvalue()


def test_a_contrast_marks_its_stretches(growth, drawn):
    contrast = growth.contrast("male", "female")
    ax = contrast.plot(bands="pointwise")
    marked = np.concatenate([bar.get_xydata() for bar in drawn(ax, "stretches")])
    t = contrast.mean().t.to_numpy()
    inside = [t[(t >= row.start) & (t <= row.end)] for row in contrast.stretches().itertuples()]
    assert_allclose(np.sort(marked[np.isfinite(marked[:, 1]), 0]), np.concatenate(inside))
    assert list(drawn(ax, "zero")[0].get_ydata()) == [0, 0]


def test_a_contrast_says_when_it_differs_nowhere(table, fit_table, drawn, legend):
    ax = fit_table(table, group="arm").contrast("a", "b").plot(prob=0.999)
    assert not drawn(ax, "stretches")
    assert legend(ax)[-1] == "no difference shown (99.9% simultaneous band)"


def test_peaks_are_marked_with_their_intervals(growth, drawn):
    peak = growth.peak(deriv=1, between=(9, 17))
    ax = growth.plot(deriv=1, mark=peak)
    assert_allclose(
        [dot.get_xydata()[0] for dot in drawn(ax, "peak")], np.c_[peak.time, peak.height]
    )
    x, y = drawn(ax, "peak intervals")[1].get_data()
    assert_allclose(x[:2], [peak.time_lower[1], peak.time_upper[1]])
    assert_allclose(y[3:], [peak.height_lower[1], peak.height_upper[1]])


def test_the_shaded_area_is_the_area(growth, drawn):
    area = growth.area(between=(4, 11)).sel(group="male")
    (shade,) = drawn(growth.plot(mark=area), "area")
    top = limits(shade)[1]
    assert np.trapezoid(top, top.index) == pytest.approx(area.estimate.item(), rel=1e-4)


def test_overlaid_estimates_take_new_colours_and_share_the_key(adjusted, drawn, legend):
    ax = adjusted.at(x=-1).plot(label="low")
    adjusted.at(x=1).plot(ax, label="high")
    low, high = drawn(ax, "estimate")
    assert not same_color(low.get_color(), high.get_color())
    assert sorted(legend(ax)) == ["95% pointwise band", "95% simultaneous band", "high", "low"]
    assert not drawn(ax, "curves")
    assert not drawn(ax, "zero")
    assert drawn(adjusted.coefficient("dose").plot(), "zero")


def test_coefficients_are_dots_on_intervals(adjusted, drawn):
    effects = adjusted.coefficients()
    ax = bm.plot_band(effects)
    bm.plot_band(effects.isel(covariate=[1]), ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["x", "arm[b]"]
    first, second = drawn(ax, "estimate")
    assert_allclose(first.get_data(), [effects.estimate, [0, 1]])
    assert round(second.get_ydata()[0]) == 1
    ends = np.array(drawn(ax, "interval")[0].get_segments())[..., 0]
    assert_allclose(ends, np.c_[effects.lower, effects.upper])


def test_predictions_are_drawn_curve_by_curve(table, fit_table, drawn, legend):
    predicted = fit_table(table).predict().isel(curve=[3, 5])
    ax = bm.plot_band(predicted)
    assert_allclose([line.get_ydata() for line in drawn(ax, "estimate")], predicted.estimate)
    assert legend(ax) == ["3", "5", "95% pointwise band for a curve"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": "all"}, "bands must be one of"),
        ({"color": ["red"]}, "a list of 2"),
        ({"color": "rouge"}, "color must be"),
        ({"prob": 95}, "prob must lie"),
        ({"t": 5}, "several times"),
        ({"t": []}, "t is empty"),
        ({"mark": "peak"}, r"peak\(\) or area\(\)"),
    ],
)
def test_bad_options_are_named(growth, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        growth.plot(**options)


def test_a_mark_from_another_curve_is_refused(growth):
    peak = growth.peak(deriv=1, between=(9, 17))
    with pytest.raises(ValueError, match="same deriv"):
        growth.plot(mark=peak)
    with pytest.raises(TypeError, match=r"mark=fit\.peak"):
        bm.plot_band(peak)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_daily_cycle_is_ticked_by_the_clock(zone):
    data = bm.simulate(n=10, m=12, seed=0)
    data["t"] = pd.Timestamp("2024-03-01", tz=zone) + pd.to_timedelta(data["t"], unit="D")
    ax = bm.fit(data, t="t", y="y", curve="curve", period="24h").plot()
    assert {tick.get_text()[2:] for tick in ax.get_xticklabels()} == {":00"}
