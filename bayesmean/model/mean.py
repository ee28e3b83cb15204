"""The mean as a sum of terms, and the questions that can be put to it.

At a reading the mean is ``sum_j loading_j * f_j(t)``. There is a term for each group, whose
loading is 0 or 1, then one for each coded covariate. A term is a spline or a constant.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.sparse import csr_array

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Design
from bayesmean.data.frame import Schema
from bayesmean.model.kernels import SplinePrior

_SPARSE_FROM = 100  # splines, on few of which a function then draws, as the mean of one group does
_LOOSE = 10.0**2  # a nonlinear effect's tau^2 before the data have chosen it, in variances of y


@dataclass(frozen=True)
class Query:
    """L functions, each a combination of the terms, at q points: L * q values, by function.

    Attributes:
        t: (q, d) points on the unit scale.
        loadings: (L, J) the weight of each term in each function.
        deriv: how many times the functions are differentiated.
    """

    t: Floats
    loadings: Floats
    deriv: int = 0

    def __len__(self) -> int:
        return len(self.t) * len(self.loadings)


@dataclass(frozen=True)
class Ridge:
    """The prior N(0, tau2) of ``count`` constants from the ``first``: a nonlinear effect's waves.

    Attributes:
        edf: the degrees of freedom that they take under it, once the data have chosen it.
    """

    first: int
    count: int
    tau2: float = _LOOSE
    edf: float = 0.0


@dataclass(frozen=True)
class Mean:
    """The terms of the mean. The groups share one lam; each smooth covariate has its own."""

    prior: SplinePrior
    groups: int = 1
    smooth_covariates: tuple[bool, ...] = ()
    ridges: tuple[Ridge, ...] = ()

    @staticmethod
    def of(schema: Schema, order: int) -> "Mean":
        """The mean that some data's groups and covariates make."""
        prior = SplinePrior(order, len(schema.axes), schema.periodic)
        constant = [term for term in schema.coding.terms if not term.smooth]
        ends = accumulate(term.width for term in constant)
        pairs = zip(constant, ends, strict=True)
        ridges = tuple(Ridge(end - term.waves, term.waves) for term, end in pairs if term.waves)
        groups = 1 if schema.levels is None else len(schema.levels)
        return Mean(prior, groups, schema.coding.smooth, ridges)

    @cached_property
    def lam_of_term(self) -> Ints:
        """(J,) which lam governs each term; -1 for a constant."""
        smooth = np.array(self.smooth_covariates, dtype=bool)
        own = np.where(smooth, np.cumsum(smooth), -1)
        return np.concatenate([np.zeros(self.groups, dtype=np.int64), own])

    @cached_property
    def terms(self) -> int:
        return len(self.lam_of_term)

    @cached_property
    def splines(self) -> int:
        """The number of terms that are splines."""
        return self.groups + self.lams - 1

    @cached_property
    def lams(self) -> int:
        return 1 + sum(self.smooth_covariates)

    @property
    def flat_size(self) -> int:
        """The number of coefficients with a flat prior."""
        return self.splines * self.prior.flat_size + int((self.ridge == 0).sum())

    @cached_property
    def ridge(self) -> Floats:
        """The prior precision of each constant, which is zero for a flat prior."""
        out = np.zeros(self.terms - self.splines)
        for each in self.ridges:
            out[each.first : each.first + each.count] = 1 / each.tau2
        return out

    @property
    def adjustments(self) -> int:
        """The degrees of freedom that the covariates take from the units."""
        return self.terms - self.groups - sum(x.count - round(x.edf) for x in self.ridges)

    def loadings(self, design: Design) -> Floats:
        """(N, J) the loading of each term at each reading."""
        return np.hstack([design.group[:, None] == np.arange(self.groups), design.x])

    @cached_property
    def spline_terms(self) -> Ints:
        return np.flatnonzero(self.lam_of_term >= 0)

    @cached_property
    def constant_terms(self) -> Ints:
        return np.flatnonzero(self.lam_of_term < 0)

    def term_of_coefficient(self, basis_size: int) -> Ints:
        """The term of each coefficient. The splines' come first, and then the constants."""
        return np.concatenate([self.spline_terms.repeat(basis_size), self.constant_terms])

    def expand(self, loadings: Floats, values: Floats, constant: Floats | float = 1.0) -> Floats:
        """Rows of the mean's coefficients, from rows of one spline's.

        Args:
            loadings: (N, J), or (1, J) for the same loadings in every row.
            values: (N, K) values of one spline's basis functions.
            constant: (N, 1) or scalar, the same for the function that is one everywhere.
        """
        splines = (loadings[:, self.spline_terms, None] * values[:, None]).reshape(len(values), -1)
        if not len(self.constant_terms):
            return splines
        ones = np.broadcast_to(constant, (len(values), 1))
        return np.hstack([splines, loadings[:, self.constant_terms] * ones])

    def evaluate(self, query: Query, values: Floats, coefficients: Floats) -> Floats:
        """(L, q, c) the queried values, for c columns of coefficients and (q, K) basis values."""
        split, shape = self.splines * values.shape[1], (values.shape[1], coefficients.shape[1])
        of_splines = coefficients[:split].reshape(self.splines, shape[0] * shape[1])
        loadings = query.loadings[:, self.spline_terms]
        combined = (
            csr_array(loadings) if len(of_splines) > _SPARSE_FROM else loadings
        ) @ of_splines
        out = values @ combined.reshape(len(combined), *shape)
        if not query.deriv:
            out += (query.loadings[:, self.constant_terms] @ coefficients[split:])[:, None]
        return np.asarray(out)

    def rows(self, query: Query, values: Floats) -> Floats:
        """(L * q, coefficients) rows for a query, given (q, K) basis values at its points."""
        constant = float(query.deriv == 0)
        return np.vstack([self.expand(row[None], values, constant) for row in query.loadings])

    def shared_by(self, left: Floats, right: Floats, lam: int) -> Floats:
        """The multiple of one lam's kernel that is the covariance between two sets of loadings."""
        own = self.lam_of_term == lam
        return np.asarray(left[:, own] @ right[:, own].T)
