"""The methods of a fit for single curves."""

from bayesmean.results.fitted import Fitted


class Predicting(Fitted):
    """The methods of a fit for single curves."""
