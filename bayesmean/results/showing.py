"""The methods with which a fit shows itself."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.inference.profile import lam_profile
from bayesmean.results.components import variance_components
from bayesmean.results.fitted import Fitted
from bayesmean.results.summary import Summary, lam_choice, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_EXTENSIONS = 8


class Showing(Fitted):
    """A fit's summary, its variance components and the plot of its likelihood."""

    @property
    def variance_components(self) -> xr.Dataset:
        """The sizes of the curve effects and of the noise, in the units of the data.

        Returns:
            ``sd`` over ``component``, from the variance averaged over the domain;
            ``length_scale``, for Matern processes (over ``axis`` too for a surface); and
            ``polynomial_covariance``, over ``term`` and ``other_term``. The terms are the powers
            of t, so ``Polynomial(1)`` gives the matrix of lme4's ``(t | curve)``. Dates and time
            spans count days from the start of the domain, and on periodic time the terms are
            the sines and cosines of the harmonics.
        """
        return variance_components(self._solution, self._frame.schema.axes)

    def summary(self) -> Summary:
        """The design, the smoothing, the covariates and the variance components, as a table."""
        return summarise(self, self.variance_components)

    def plot_lam(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the log marginal likelihood against lam, with the edf along the top.

        The fit's lam is marked, and the highest point too if that lies elsewhere. The curve
        effect, the noise beside it and any smooth covariate's lam stay as fitted.
        """
        from bayesmean.plots.lam import draw_profile

        with task("Profiling lam"):
            lam, deviance, edf = self._profile()
        caption = f"lam = {self.lam:.3g} ({lam_choice(self)}), edf {self.edf:.1f}"
        if self.edf < self._solution.model.mean.flat_size + 0.05:
            caption += "\nonly the unpenalised part is left:\na larger lam changes nothing"
        return draw_profile(ax, lam, self._log_likelihood(deviance), edf, self.lam, caption)

    def _profile(self) -> Floats:
        """(3, k) lam, deviance and edf, carried on to the top if the fit's lam is far from it."""
        problem, solution = self._problem(purpose="plot_lam"), self._solution
        profile = np.array(lam_profile(problem, solution))
        for _ in range(_MOST_EXTENSIONS):
            lam, deviance, _ = profile
            end, inner = (0, 1) if deviance[0] < deviance[-1] else (-1, -2)
            if deviance[end] > deviance.min() or deviance[end] > deviance[inner] - 0.01:
                break
            moved = replace(solution, theta=np.append(np.log(lam[end]), solution.theta[1:]))
            more = np.array(lam_profile(problem, moved))
            profile = np.hstack([more[:, more[0] < lam[0]], profile, more[:, more[0] > lam[-1]]])
        return profile

    def _data(self) -> ModelFrame | RemoteFrame | None:
        return self._frame

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
