"""The section of a saved fit that stands for its basis, where it was solved in state space."""

from typing import Any

from bayesmean.signals.band import SignalError
from bayesmean.signals.posterior import SignalPosterior
from bayesmean.signals.readings import Signals
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import Prior
from bayesmean.storage import model as models

_READINGS = ("t", "weight", "counts", "means", "deviations", "read", "volatility")
_BAND = ("dispersion", "sampling", "common")


def write(found: SignalSolution) -> dict[str, Any]:
    error, posterior = found.error, found.error.posterior
    own = {name: getattr(posterior.signals, name) for name in _READINGS}
    own |= {name: getattr(error, name) for name in _BAND}
    return {"signals": own | {"adaptation": models.write_adaptation(posterior.prior.adaptation)}}


def read(stored: dict[str, Any], fields: dict[str, Any]) -> SignalSolution:
    """``fields`` are those that every solution has."""
    hyper, theta = fields["hyper"], fields["theta"]
    adaptation = models.read_adaptation(stored["adaptation"], hyper.model.mean.prior)
    fitted, *nodes = (
        Prior.of(node, hyper.scales.spread) for node in [(theta, (adaptation,)), *fields["nodes"]]
    )
    readings = Signals(*(stored[name] for name in _READINGS))
    posterior = SignalPosterior(readings, hyper.variances(theta), fitted)
    error = SignalError(posterior, tuple(nodes), *(stored[name] for name in _BAND))
    return SignalSolution(knot_space=None, error=error, **fields)
