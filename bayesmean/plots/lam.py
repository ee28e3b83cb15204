"""The marginal likelihood against the smoothing parameter."""

import numpy as np
from matplotlib.axes import Axes
from scipy.interpolate import PchipInterpolator

from bayesmean._types import Floats
from bayesmean.plots import style

_DEPTH = 40.0  # how far below its top the log likelihood is followed
_ROUND = np.outer(10.0 ** np.arange(7), [1, 1.5, 2, 3, 4, 5, 6, 8]).ravel()


def draw_profile(
    ax: Axes | None, lam: Floats, likelihood: Floats, edf: Floats, fitted: float, caption: str
) -> Axes:
    """Draw the log likelihood over increasing ``lam``, with the edf along the top.

    ``fitted`` is marked and given the ``caption``; zero, which a log axis lacks, only the latter.
    """
    ax = style.axes_or_new(ax)
    height = np.interp(np.log(fitted), np.log(lam), likelihood) if fitted else likelihood.max()
    best, top = likelihood.argmax(), float(likelihood.max())
    floor = top - max(_DEPTH, 1.2 * float(top - height))
    high = np.flatnonzero((likelihood >= floor) | (abs(np.log10(lam / lam[best])) < 1))
    near = slice(max(high[0] - 1, 0), high[-1] + 2)
    fine = np.geomspace(lam[near][0], lam[near][-1], 400)
    smooth = PchipInterpolator(np.log(lam), likelihood)(np.log(fine))
    ax.plot(fine, smooth, color=style.colour(0), linewidth=1.8, gid="profile")
    ax.set(xscale="log", xlabel="lam", ylabel="log marginal likelihood")
    if likelihood[near].min() < floor:
        ax.set_ylim(floor, top + 0.08 * (top - floor))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    if fitted:
        ax.axvline(fitted, **style.GUIDE)
        ax.plot(fitted, height, "o", color=style.colour(1), label=caption, gid="fitted")
    else:
        ax.plot([], [], linestyle="", label=caption)
    if top > height + 0.05 or not fitted:
        text = f"highest near lam = {lam[best]:.2g}, edf {edf[best]:.1f}"
        ax.plot(lam[best], likelihood[best], "^", color=style.colour(0), label=text, gid="highest")
    _edf_axis(ax, np.log(lam[near]), edf[near])
    return style.tidy(ax)


def _edf_axis(ax: Axes, log_lam: Floats, edf: Floats) -> None:
    """Tick the top at round values of edf, or at even steps where it passes too few of them."""
    edf = np.minimum.accumulate(edf)
    values = _ROUND[(edf[-1] + 0.01 < _ROUND) & (edf[0] - 0.01 > _ROUND)][::-1]
    places = np.interp(-values, -edf, log_lam)
    kept: list[float] = []
    for place in places:
        if not kept or place - kept[-1] > 0.06 * np.ptp(log_lam):
            kept.append(place)
    ticks = np.array(kept) if len(kept) > 3 else np.linspace(log_lam[0], log_lam[-1], 6)
    top = ax.secondary_xaxis("top")
    top.set_xticks(np.exp(ticks), [f"{x:.4g}" for x in np.interp(ticks, log_lam, edf).round(1)])
    top.minorticks_off()
    top.set_xlabel("effective degrees of freedom")
