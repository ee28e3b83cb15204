"""A first fit that takes all readings as independent. It sets the scale of the weak priors, and a
prior for the mean so loose that no part of the mean is left for the random effects to absorb."""

from dataclasses import replace

import numpy as np

from bayesmean._types import Bools, Floats
from bayesmean.data.partitions import InMemory
from bayesmean.engine.likelihood import Conditional, Factorisation, Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import CrossProducts, by_parent
from bayesmean.estimation.one_lam import middling
from bayesmean.estimation.spectrum import SHIFTS, Spectrum

#: A loose mean takes this share of the degrees of freedom that its basis offers, but leaves the
#: variances all but the second share of the readings.
_OF_BASIS, OF_READINGS = 0.9, 0.2
_COLLINEAR = 1e-11  # an eigenvalue of the unpenalised columns' correlation matrix


class CollinearError(ValueError):
    """The unpenalised parts of some terms of the mean cannot be told apart."""

    def __init__(self, terms: list[int]) -> None:
        super().__init__(terms)
        self.terms = terms


def least_squares(likelihood: Likelihood) -> Conditional:
    """The fit with a noise variance of one and no random effect, under a middling prior."""
    hyper = likelihood.hyper
    products = likelihood.batches.map(_least_squares).total()
    _check_identified(likelihood, products.gram)
    theta = np.zeros(len(hyper.parameters))
    theta[hyper.sigma] = -np.log(hyper.scales.spread)
    sums = Factorisation(InMemory([]), replace(products, logdet=0.0), None)
    theta[: hyper.sigma] = middling(likelihood, sums)
    fit = Conditional(likelihood, theta, hyper.variances(theta), sums, likelihood.plain)
    total = products.logdet
    fit.quadratic = max(total - float(np.vdot(products.moment, fit.beta)), 1e-14 * total, 1e-300)
    return fit


def under_independence(likelihood: Likelihood) -> tuple[float, Floats]:
    """The sd of y about that fit, and (lams,) the loose prior's tau^2."""
    layout, hyper, fit = likelihood.layout, likelihood.hyper, least_squares(likelihood)
    likely, loose = [], []
    for lam in range(hyper.sigma):
        spectrum = Spectrum.of(fit, lam)
        edf, own = (
            spectrum.edf(SHIFTS),
            likelihood.freedom * fit.count(lam) / layout.model.mean.splines,
        )
        leaving = SHIFTS[
            (edf <= own / 2) | (SHIFTS[-1] == SHIFTS)
        ]  # half of the readings for the spread
        likely.append(leaving[spectrum.deviances(leaving, True).argmin()])
        loose.append(min(SHIFTS[edf >= min(_OF_BASIS * edf[0], OF_READINGS * own)][-1], likely[-1]))
    squares = max(fit.with_prior(fit.log_tau - np.array(likely) / 2).quadratic, 0.0)
    spread = max(float(np.sqrt(squares / likelihood.freedom)), hyper.scales.least_noise)
    return spread, spread**2 * fit.variances.tau2 * np.exp(-np.array(loose))


def _least_squares(batch: BatchMatrices) -> CrossProducts:
    """X' W X and X' W y for the mean's columns, with y' W y in the place of log|V|."""
    layout, group, found = batch.layout, np.arange(batch.layout.views), []
    for parents in batch.parents[::-1]:
        group = group[parents]
    nested = sum(layout.shared_widths[: len(batch.parents)])
    for part in batch.parts:
        weight, k = 1 / part.noise, layout.width
        gram = part.least_squares(nested, group, layout.views)[:, -k:, -k:]
        moment = part.collect((part.per_entry(weight) * part.y.data)[:, None])
        leftover = part.compression.squares.sum() if part.compression else 0.0
        moment = by_parent(moment[:, -k:], group, layout.views)
        found.append(
            CrossProducts(gram, moment, float(part.per_entry(weight) @ part.y.data**2 + leftover))
        )
    return sum(found[1:], found[0])


def _check_identified(likelihood: Likelihood, gram: Floats) -> None:
    layout, mean = likelihood.layout, likelihood.layout.model.mean
    if mean.terms == 1:
        return
    flat = ~likelihood.is_penalised
    term = layout.in_view.term_of_coefficient(len(layout.basis))[flat]
    gram, own = gram[:, flat][:, :, flat], int(flat[: layout.inner].sum()) * layout.separate
    blocks = gram[:, :own, :own]  # each group by itself, and then what they leave of the covariates
    if own and len(short := np.flatnonzero(_involved(blocks, blocks).any(axis=1))):
        raise CollinearError(short.tolist())
    edge, corner = gram[:, :own, own:], gram[:, own:, own:].sum(axis=0)
    gain = np.linalg.solve(blocks, edge)
    if corner.size and (involved := _involved(corner - (edge.mT @ gain).sum(axis=0), corner)).any():
        terms = np.unique(term[own:][involved]) + mean.groups - layout.in_view.groups
        alone = not own or _involved(corner, corner).any()
        raise CollinearError([*([] if alone else [0]), *terms.tolist()])


def _involved(gram: Floats, whole: Floats) -> Bools:
    """Which columns are in a combination that is nothing beside their whole sums of squares."""
    scale = np.sqrt(np.diagonal(whole, axis1=-2, axis2=-1).clip(1e-20 * whole.max()))
    values, vectors = np.linalg.eigh(gram / scale[..., None] / scale[..., None, :])
    return np.asarray((np.abs(vectors) * (values < _COLLINEAR)[..., None, :]).max(axis=-1) > 1e-4)
