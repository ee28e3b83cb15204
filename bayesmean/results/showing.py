"""The methods of a fit for showing."""

from bayesmean.results.fitted import Fitted


class Showing(Fitted):
    """The methods of a fit for showing."""
