"""The scales on which a mean has no bounds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from bayesmean._types import Floats


@dataclass(frozen=True)
class Link:
    """An increasing map from the data's scale to one without bounds.

    Attributes:
        comparison: what a difference on this scale is on the data's.
    """

    name: Literal["identity", "log", "logit"]
    comparison: str

    def __call__(self, values: Floats) -> Floats:
        if self == IDENTITY:
            return values
        if (outside := (values <= 0) | ((values >= 1) & (self == LOGIT))).any():
            raise ValueError(
                f"The {self.comparison} needs values {'above 0' if self == LOG else 'in (0, 1)'}, "
                f'and here one is {values[outside][0]:.4g}. Use scale="difference", or other times.'
            )
        return np.asarray(np.log(values) if self == LOG else logit(values))

    def inverse(self, linked: Floats) -> Floats:
        if self == IDENTITY:
            return linked
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(linked) if self == LOG else expit(linked))

    def slope(self, linked: Floats) -> Floats:
        """The derivative of the inverse."""
        if self == IDENTITY:
            return np.ones_like(linked)
        if self == LOG:
            return self.inverse(linked)
        odds = np.exp(-np.abs(linked))
        return np.asarray(odds / (1 + odds) ** 2)

    @property
    def of_differences(self) -> "Link":
        """The link of a comparison on this scale: a difference of logits is a log odds ratio."""
        return IDENTITY if self == IDENTITY else LOG


IDENTITY = Link("identity", "difference")
LOG = Link("log", "ratio")
LOGIT = Link("logit", "odds ratio")
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT)}
