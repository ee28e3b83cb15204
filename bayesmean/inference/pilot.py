"""A first fit that ignores which curve a reading is from. It sets the scale of the weak priors."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.partitions import InMemory
from bayesmean.inference.search import rescan
from bayesmean.model.model import NOISE_FLOOR
from bayesmean.solvers.blocks import Additive, Normal
from bayesmean.solvers.knot_space import Conditional, Likelihood
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.stacks import Stack


class CollinearError(ValueError):
    """The unpenalised parts of some terms of the mean cannot be told apart."""

    def __init__(self, terms: list[int]) -> None:
        super().__init__(terms)
        self.terms = terms


@dataclass(frozen=True)
class _Squares(Additive):
    """X' W X, X' W y and y' W y."""

    gram: Floats
    moment: Floats
    total: float


def pilot(likelihood: Likelihood) -> tuple[float, Floats]:
    """The spread of y about the pilot's mean, and that mean's log tau^2 up to a constant."""
    model = replace(likelihood.model, effect=None, spread=1.0)
    squares = likelihood.stacks.map(_squares).total()
    _check_identified(likelihood, squares.gram)
    theta = np.append(np.full(model.mean.lams, -5.0 * model.mean.prior.order), 0.0)
    normal = Normal(squares.gram, squares.moment, 0.0)
    fit = Conditional(
        replace(likelihood, model=model), theta, model.variances(theta), InMemory([]), normal
    )
    fit.quadratic = max(squares.total - float(squares.moment @ fit.beta), 1e-14 * squares.total)
    theta = rescan(fit, rescale=True)
    spread = max(float(np.exp(theta[-1])), NOISE_FLOOR)
    return spread, 2 * np.log(spread) - theta[:-1]


def _squares(stacks: list[Stack]) -> _Squares:
    return reduce(add, map(_of_stack, stacks))


def _of_stack(stack: Stack) -> _Squares:
    weight, y = 1 / stack.noise, stack.y.data
    counted = weight * np.repeat(stack.source.counts, stack.sizes)
    gram = stack.rows.gram(Ragged.split(counted, np.ones(len(weight), dtype=np.int64)))
    leftover = stack.compression.squares.sum() if stack.compression else 0.0
    total = float(stack.per_entry(weight) @ y**2 + leftover)
    return _Squares(gram, stack.rows.collect(weight * stack.totals.data), total)


def _check_identified(likelihood: Likelihood, gram: Floats) -> None:
    mean = likelihood.model.mean
    if mean.terms == 1:
        return
    flat = np.flatnonzero(likelihood.lam_of_coefficient < 0)
    gram = gram[np.ix_(flat, flat)]
    scale = np.sqrt(gram.diagonal().clip(1e-20 * gram.max()))
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    involved = np.abs(vectors[:, values < 1e-11]).max(axis=1, initial=0.0) > 1e-4
    if involved.any():
        terms = mean.term_of_coefficient(len(likelihood.basis))
        raise CollinearError(np.unique(terms[flat[involved]]).tolist())
