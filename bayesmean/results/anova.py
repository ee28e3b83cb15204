"""Tests of whole terms: Welch's F at each time and for the average, judged by the largest."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, combinations

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import fdtrc

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.results import nonlinear
from bayesmean.results.comparing import check_compared, combined, levels, per_unit
from bayesmean.results.estimand import Estimand
from bayesmean.uncertainty.distributions import Distribution, Draws, Student

_DIRECTIONS = 300  # in which degrees of freedom are asked for
_POINTS = 3  # at which each of them is
_ENDLESS = 1e9  # degrees of freedom that stand for infinitely many


def anova(estimand: Estimand, t: Floats, covariates: bool) -> pd.DataFrame:
    """See `Estimate.test`. ``covariates`` says whether they are tested too."""
    coding, rows = estimand.schema.coding, {}
    terms = coding.terms if covariates else ()
    with task("Testing"):
        if estimand.groups is not None or not terms:
            check_compared(estimand, "test")
            for name, weights in _group_terms(estimand):
                rows[name] = _test(undersmoothed(estimand), weights, t)
        for term in terms:
            if term.waves:
                rows[term.name] = nonlinear.test(estimand, term)
                continue
            columns = coding.of_term(term.name)
            effects = per_unit(undersmoothed(estimand) if term.smooth else estimand, columns)
            rows[term.name] = _test(effects, np.eye(len(columns)), t if term.smooth else t[:1])
    names = ["statistic", "df", "df_denominator", "p_value"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), names)


def undersmoothed(estimand: Estimand) -> Estimand:
    """The functions as they are tested. Draws stay as they are."""
    if estimand.estimator is not estimand.solution:
        return estimand
    return replace(estimand, estimator=estimand.solution.undersmoothed())


def _group_terms(estimand: Estimand) -> Iterator[tuple[str, Floats]]:
    """Each factor and interaction, with the (k, groups) contrasts that are zero without it.

    They span what the term adds to all terms that do not contain it, with every group counted
    once. Where all combinations of levels occur, these are the hypotheses of type III.
    """
    cells = levels(estimand).to_frame(index=False)
    names = list(cells) if cells.shape[1] > 1 else [estimand.schema.group_name]
    factors = range(len(names))
    terms = [term for size in factors for term in combinations(factors, size + 1)]
    codes = np.column_stack([pd.factorize(cells.iloc[:, k])[0] for k in factors])

    def same(term: tuple[int, ...]) -> Floats:
        return np.asarray((codes[:, None, term] == codes[:, term]).all(axis=2), dtype=float)

    for term in terms:
        others = [same(other) for other in [(), *terms] if not set(term) <= set(other)]
        basis = orth(np.hstack(others))
        left, sizes, _ = np.linalg.svd(same(term) - basis @ (basis.T @ same(term)))
        if (added := sizes > 1e-8).any():
            yield ":".join(str(names[k]) for k in term), left[:, added].T


def _test(estimand: Estimand, weights: Floats, t: Floats) -> tuple[float, int, float, float]:
    """The largest F of the k sums with these weights, its two freedoms and its p-value."""
    k, sums = len(weights), combined(estimand, weights, estimand.scale())
    stride = 1 if sums.whole(t) else 1 + len(t) // sums.at_once
    some_times = sums.distribution(t[::stride], 0, True, True)
    average = some_times.mapped(lambda values: values.mean(axis=-1, keepdims=True))
    wald, maxima = 0.0, np.zeros(1)
    for found in chain([average], sums.in_parts(t, 0, True) if stride > 1 else [some_times]):
        whitener = _inverse_root(_blocks(found))
        wald = max(wald, _largest(whitener, found.estimate[None]).item())
        if isinstance(found, Draws):
            maxima = np.maximum(maxima, _largest(whitener, found.values - found.estimate))
    if isinstance(some_times, Draws):
        return wald / k, k, np.inf, max(int((maxima >= wald).sum()), 1) / len(maxima)

    def welch(freedom: Floats) -> Floats:
        return np.asarray(wald / (k + 2 * k * (k - 1) / (3 * freedom)))

    # Welch's F has the harmonic mean of these. Far out in the tail, where the largest of many
    # lies, that is several times too bold if spreads differ. A mixture over them is not.
    freedoms = (
        some_times.freedom if k == 1 else _freedoms(estimand, weights, t, _blocks(some_times))
    )
    p_value: Floats = np.asarray(fdtrc(k, freedoms.clip(max=_ENDLESS), welch(freedoms)).mean())
    if len(t) > 1:
        # The times are worth overall / p independent ones. The average is one more, less its
        # share in those: nothing where the curves vary only in their levels.
        overall = sums.largest(t, 0, True, _inverse_root, k).overall(p_value)
        p_value = overall + (1 - overall) * p_value * (1 - p_value / overall)
    freedom = 1 / np.mean(1 / freedoms.clip(max=_ENDLESS))
    return float(welch(np.asarray(freedom))), k, float(freedom), float(p_value)


def _blocks(found: Distribution) -> Floats:
    """(q, k, k) the covariance at each point."""
    return np.asarray(np.einsum("atbt->tab", found.covariance.reshape(found.estimate.shape * 2)))


def _largest(whitener: Floats, values: Floats) -> Floats:
    """(S,) the largest Wald statistic over the points, of (S, k, q) values."""
    return np.asarray(((whitener @ values.T) ** 2).sum(axis=1).max(axis=0))


def _freedoms(estimand: Estimand, weights: Floats, t: Floats, blocks: Floats) -> Floats:
    """The degrees of freedom in directions spread over the sphere of the whitened contrasts.

    They are the estimator's own, and so allow for whatever it does, such as pairing.
    """
    k = len(weights)
    shapes = blocks / np.trace(blocks, axis1=1, axis2=2).clip(1e-300)[:, None, None]
    normal = np.random.default_rng(0).standard_normal((_DIRECTIONS // k, k, k))
    directions = np.linalg.qr(normal)[0].reshape(-1, k) @ _inverse_root(shapes.mean(axis=0))
    some = combined(estimand, directions @ weights, estimand.scale())
    found = some.distribution(t[:: 1 + len(t) // _POINTS], 0, joint=False, calibrate=True)
    assert isinstance(found, Student)
    return found.freedom


def _inverse_root(matrices: Floats) -> Floats:
    """The symmetric roots of their pseudo-inverses."""
    values, vectors = np.linalg.eigh(matrices)
    kept = values > 1e-12 * values[..., -1:].clip(0)
    roots = np.where(kept, 1 / np.sqrt(values.clip(1e-300)), 0)
    return np.asarray((vectors * roots[..., None, :]) @ vectors.swapaxes(-1, -2))
