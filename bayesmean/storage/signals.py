"""The section of a saved fit that stands for its basis, where it was solved in state space."""

from dataclasses import fields
from typing import Any

from bayesmean.data.curves import Design, Units
from bayesmean.engine.blocks import Blocks
from bayesmean.signals.band import SignalError
from bayesmean.signals.posterior import SignalPosterior
from bayesmean.signals.readings import Signals
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import priors_of
from bayesmean.storage import model as models

_BAND = ("dispersion", "sampling", "common", "likely")


def write(found: SignalSolution) -> dict[str, Any]:
    error, blocks = found.error, found.blocks
    nested = {"design": _entries(blocks.design), "units": blocks.units and _entries(blocks.units)}
    own = {name: getattr(error, name) for name in _BAND} | {
        "volatility": found.volatility,
        "unspent": found.unspent,
        "series": _entries(error.posterior.signals),
        "blocks": _entries(blocks) | nested,
        "adaptations": list(map(models.write_adaptation, found.adaptations)),
    }
    return {"signals": own}


def read(stored: dict[str, Any], common: dict[str, Any]) -> SignalSolution:
    """``common`` has the fields of every solution."""
    hyper, theta, own = common["hyper"], common["theta"], stored["blocks"]
    like = tuple(models.read_adaptation(x, hyper.model.mean.prior) for x in stored["adaptations"])
    fitted, *nodes = (
        priors_of(node, hyper.scales.spread)
        for node in [(theta[: hyper.sigma], like), *common["nodes"]]
    )
    posterior = SignalPosterior(Signals(**stored["series"]), hyper.variances(theta), fitted)
    error = SignalError(posterior, nodes, *(stored[name] for name in _BAND))
    nested = {"design": Design(**own["design"]), "units": own["units"] and Units(**own["units"])}
    common |= {name: stored[name] for name in ("volatility", "unspent")}
    return SignalSolution(knot_space=None, error=error, blocks=Blocks(**own | nested), **common)


def _entries(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
