"""The methods of a fit for PyMC."""

from bayesmean.results.fitted import Fitted


class Sampling(Fitted):
    """The methods of a fit for PyMC."""
