"""The kernel (10) as a covariance function for PyMC's Gaussian processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.gp.cov import Covariance
from pytensor.raise_op import CheckAndRaise

from bayesmean.data import Axis
from bayesmean.model.kernels import check_order, spline_kernel


class SplineKernel(Covariance):
    """K_r, whose Gaussian process penalises the integral of the squared r-th derivative.

    ``tau**2 * SplineKernel(order, domain)`` plus a polynomial of degree below ``order`` with
    flat priors is the prior of `bayesmean.fit`, where lam = sigma^2 / (N tau^2). The kernel holds
    no such polynomial, so give one as the mean function; with ``period``, a constant.

    Args:
        order: r, from 1 to 4.
        domain: (start, end) in the units of X. It must hold every time, new ones too, because
            K_r is not a covariance beyond it. By default (0, 1).
        period: the length of a cycle, in place of ``domain``.
        input_dim: the number of columns of X.
        active_dims: the one column that holds time, as a list.
    """

    def __init__(
        self,
        order: int = 2,
        domain: Sequence[float] | None = None,
        period: float | None = None,
        input_dim: int = 1,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(input_dim, active_dims)
        check_order(order)
        if self.n_dims != 1:
            raise ValueError(
                f"SplineKernel takes one column of times, but has {self.n_dims}. "
                "Name it with active_dims, as in active_dims=[0]."
            )
        self.order = order
        ends = pd.Index(np.ravel((0, 1) if domain is None else domain), dtype=float)
        self._axis = Axis.over("X", ends, domain, period)

    def full(self, X: Any, Xs: Any = None) -> Any:
        """(len(X), len(Xs)) covariances; Xs is X by default."""
        X, Xs = self._slice(X, Xs)
        s = self._scaled(X)
        t = s if Xs is None else self._scaled(Xs)
        return spline_kernel(s, t.T, self.order, self._axis.periodic)

    def diag(self, X: Any) -> Any:
        """(len(X),) variances."""
        t = self._scaled(self._slice(X)[0])[:, 0]
        return spline_kernel(t, t, self.order, self._axis.periodic)

    def _scaled(self, X: Any) -> Any:
        axis = self._axis
        t = (pt.cast(X, "float64") - axis.start) / np.float64(axis.span)
        if axis.periodic:
            return t
        refuse = CheckAndRaise(
            ValueError,
            f"X has times outside SplineKernel's domain of {axis.start} to {axis.end}. "
            "Give a domain that holds them all.",
        )
        return refuse(t, pt.all(abs(t - 0.5) <= 0.5 + 1e-6))
