"""The methods of a fit for storage."""

from bayesmean.results.fitted import Fitted


class Saving(Fitted):
    """The methods of a fit for storage."""
