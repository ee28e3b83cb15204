"""Whether each group gets its own size of noise and of curve effect."""

from dataclasses import replace

from bayesmean.data import Schema
from bayesmean.estimation.descriptives import Descriptives
from bayesmean.model.model import Model

_MOST_GROUPS = 50  # each adds two hyperparameters, and a part to every batch


def with_variances(model: Model, variances: str, schema: Schema, found: Descriptives) -> Model:
    """The model with the ``variances`` that `bayesmean.fit` was asked for."""
    if variances not in ("equal", "by group"):
        raise ValueError(f'variances must be "equal" or "by group", not {variances!r}.')
    if variances == "equal":
        return model
    if schema.levels is None or not 2 <= len(schema.levels) <= _MOST_GROUPS:
        lack = f"a `group` with 2 to {_MOST_GROUPS} levels"
    elif model.effect is None:
        lack = "a curve effect, and so several curves with several readings"
    elif found.group_curves.sum() > found.n:
        lack = (
            f"each curve to lie in one group. Add {schema.group_name!r} to `curve`, and pass the "
            "subject as `cluster`"
        )
    else:
        return replace(model, unequal=tuple(map(str, schema.levels)))
    raise ValueError(
        f'variances="by group" needs {lack}. Or leave it out: the band allows for groups that '
        "vary unequally without it."
    )
