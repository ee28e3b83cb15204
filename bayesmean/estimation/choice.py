"""The choice between the kernel (10) and an adaptive prior, with its safeguards, for any solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.restart import Found, restarted
from bayesmean.estimation.risk import F
from bayesmean.estimation.solution import Node

P = TypeVar("P")  # a solver's form of the adaptations

#: Its priors keep each part of an adaptive prior off zero, which costs about 8 in deviance where
#: the mean is straight. It is taken once it has made up for all but this much.
UNNEEDED = 2.5


@dataclass(frozen=True)
class Choice(Generic[F, P]):
    """The fit under the chosen prior, and others of equal weight that stand for its posterior.

    Attributes:
        centre: the fit under the prior in the middle of that posterior.
        others: gives the log taus and the adaptations of each; none where lam was given.
        by_risk: whether the risk has raised tau from the centre's, and so left it no posterior.
    """

    conditional: F
    centre: F
    others: Callable[[], list[tuple[Floats, P]]] = list
    by_risk: bool = False

    @property
    def middle(self) -> F:
        """The fit amid the `others`."""
        return self.conditional if self.by_risk else self.centre

    def raised(self, step: Floats) -> "Choice[F, P]":
        """The fit at the centre, with all the log taus moved."""
        fit = self.centre.with_prior(self.centre.log_tau + step)
        return Choice(fit, fit, lambda: [(x + step, own) for x, own in self.others()])


class Fits(Protocol[F, P]):
    """What the choice asks of a solver."""

    def search(self, start: Node | None = None) -> Found[F] | None:
        """The best adaptive prior, if there may be one."""

    def missed(self, fit: F) -> tuple[Floats, float]:
        """The points at which a fit leaves a gap from the loose mean, and that mean's log tau."""

    def safer(self, found: Found[F]) -> Choice[F, P] | None:
        """The fit with a larger tau, if its risk asks for one."""

    def others(self, found: Found[F]) -> list[tuple[Floats, P]]: ...

    def excess(self, fit: F) -> float:
        """Its deviance, less the least under the kernel (10)."""

    def plain(self) -> F:
        """Under the kernel (10)."""

    def usual(self) -> Choice[F, P]:
        """The same with the posterior of its taus."""

    def apart(self, fit: F, other: F) -> bool: ...


def choose(fits: Fits[F, P], dims: int) -> Choice[F, P]:
    """The band allows for the adaptive priors even where the data ask too faintly for one."""
    found = fits.search()
    if found and not found[0].step:
        found = restarted(found, *fits.missed(found[1].result.fit), fits.search)
    # A sharp point of a surface has too few readings near it to show in the likelihood, and a
    # prior that is smoother everywhere would flatten it unseen.
    if not found or (dims > 1 and not found[0].step):
        wider = fits.usual()
    elif safe := fits.safer(found):
        return safe
    else:
        fit = found[1].result.fit
        wider = Choice(fit, fit, cache(partial(fits.others, found)))
        if found[0].varies or fits.excess(fit) < UNNEEDED:
            return wider
    plain = fits.plain()
    return replace(wider, conditional=wider.centre if fits.apart(plain, wider.centre) else plain)


def apart(gaps: Floats, variances: Floats) -> bool:
    """Whether a fit lies more than an sd from another, which the likelihood cannot tell from it.

    The likelihood in tau can be flat down to zero, where a random effect that has the mean's own
    shape takes that shape over. So its peak is trusted only where the answer does not hang on it.
    """
    return bool(np.mean((gaps**2 / variances).max(axis=1)) > 1)
