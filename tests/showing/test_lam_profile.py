import numpy as np
import pytest

import bayesmean as bm


def crash(**options):
    return bm.fit(bm.datasets.mcycle(), t="times", y="accel", curve=None, **options)


def test_the_profile_and_its_edf_are_those_of_refits(drawn):
    ax = crash().plot_lam()
    lam, likelihood = drawn(ax, "profile")[0].get_data()
    for k in (0, 130, 399):
        assert likelihood[k] == pytest.approx(crash(lam=lam[k]).log_marginal_likelihood, abs=0.02)
    (top,) = ax.child_axes
    assert len(top.get_xticks()) > 3
    for place, tick in zip(top.get_xticks(), top.get_xticklabels(), strict=True):
        assert float(tick.get_text()) == pytest.approx(crash(lam=place).edf, rel=0.01)


def test_an_adapted_prior_is_profiled_in_its_own_shape(growth, drawn):
    lam, height = drawn(growth.plot_lam(), "fitted")[0].get_xydata()[0]
    assert growth.adapted
    assert lam == growth.lam
    assert height == pytest.approx(growth.log_marginal_likelihood, abs=0.01)


def test_the_fitted_lam_is_marked_at_the_top(drawn):
    fit = bm.fit(bm.simulate(40, 6, seed=0), t="t", y="y", curve="curve", adaptive=False)
    ax = fit.plot_lam()
    lam, height = drawn(ax, "fitted")[0].get_xydata()[0]
    assert lam == fit.lam
    assert height == pytest.approx(fit.log_marginal_likelihood, abs=0.01)
    assert height >= drawn(ax, "profile")[0].get_ydata().max() - 1e-3
    assert not drawn(ax, "highest")


@pytest.mark.parametrize("lam", [0, 1e-14, 1e3])
def test_a_fixed_lam_is_shown_with_the_best(lam, drawn, legend):
    ax = crash(lam=lam).plot_lam()
    assert abs(np.log(drawn(ax, "highest")[0].get_xdata()[0] / crash().lam)) < 0.25
    assert [dot.get_xdata()[0] for dot in drawn(ax, "fitted")] == ([lam] if lam else [])
    assert "fixed" in legend(ax)[0]


def test_a_straight_line_is_explained(legend):
    fit = bm.fit(bm.datasets.sleepstudy(), t="Days", y="Reaction", curve="Subject")
    assert "a larger lam changes nothing" in legend(fit.plot_lam())[0]
