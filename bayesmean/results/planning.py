"""The methods of a fit for a future study."""

from bayesmean.results.fitted import Fitted


class Planning(Fitted):
    """The methods of a fit for a future study."""
