"""What every solver answers."""

from typing import Protocol

from bayesmean._types import Floats
from bayesmean.model.mean import Query


class Posterior(Protocol):
    """The distribution of the mean at given hyperparameters, for standardised y."""

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        """The expectation of the queried values, and their variances or (joint) covariance."""
