"""Single curves with their uncertainty: what `Fit.trajectories` returns."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from bayesmean.results import bands, features
from bayesmean.results.singles.estimand import CurveEstimand

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


@dataclass(frozen=True, eq=False, repr=False)
class SingleCurves:
    """Trajectories over the dimension ``curve``, which answer as a mean does, each by itself.

    The arguments are those of `Estimate`'s methods. Each interval holds the uncertainty of the mean
    and of the curve's own effects, and with ``transform="log"`` it is in the units of the data.
    """

    _estimand: CurveEstimand

    def __repr__(self) -> str:
        return f"<SingleCurves: {len(self._estimand):,} of {self._estimand.label}>"

    def band(
        self,
        t: Any = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        deriv: int = 0,
        calibrate: bool = True,
        *,
        between: Any = None,
    ) -> xr.Dataset:
        """Each curve, or its derivative, with a band. The pointwise one is `Fit.predict`."""
        grid = self._estimand.grid(t, between)
        self._estimand.check_size(len(grid.t))
        return self._named(bands.band(self._estimand, grid, prob, simultaneous, deriv, calibrate))

    def draws(
        self,
        t: Any = None,
        n: int = 1000,
        seed: int | np.random.Generator | None = None,
        deriv: int = 0,
        calibrate: bool = True,
        *,
        between: Any = None,
    ) -> xr.DataArray:
        """``n`` draws of each whole curve, over ``draw``, ``curve`` and ``t``.

        Different curves are drawn independently, so their draws do not share the mean's error.
        """
        estimand, rng = self._estimand, np.random.default_rng(seed)
        grid = estimand.grid(t, between)
        estimand.check_size(len(grid.t) * n if isinstance(n, int) else 0)
        each = [bands.draws(one, grid, n, rng, deriv, calibrate) for one in estimand.each()]
        values = {"draws": np.concatenate(each, axis=1)}
        found = grid.label(values, {"draw": each[0].get_index("draw")} | estimand.leading)
        return self._named(found["draws"].assign_attrs(each[0].attrs))

    def peak(
        self, deriv: int = 0, between: Any = None, trough: bool = False, prob: float = 0.95
    ) -> xr.Dataset:
        """The ``time`` and ``height`` of each curve's peak, each with ``_lower`` and ``_upper``."""
        return self._named(features.peak(self._estimand, deriv, between, trough, prob))

    def area(self, between: Any = None, prob: float = 0.95) -> xr.Dataset:
        """Each curve's integral ``between`` (start, end), with its interval."""
        found = features.area(self._estimand, between, prob)
        return self._named(found.drop_vars("p_value", errors="ignore"))

    def average(self, between: Any = None, prob: float = 0.95) -> xr.Dataset:
        """Each curve's average ``between`` (start, end), with its interval."""
        found = features.average(self._estimand, between, prob)
        return self._named(found.drop_vars("p_value", errors="ignore"))

    def _named(self, found: Labelled) -> Labelled:
        names = self._estimand.leading["curve"].names
        found["curve"].attrs["columns"] = ", ".join(str(x) for x in names if x) or "curve"
        return found
