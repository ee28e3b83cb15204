"""Draws of theta as readable variables in the user's units."""

from itertools import combinations

import numpy as np
import xarray as xr

from bayesmean._types import Floats
from bayesmean.pymc.priors import Priors

_DRAWS = ("chain", "draw")


def variables(priors: Priors, thetas: Floats) -> xr.Dataset:
    """Each lam and tau, sigma and the variance components of (chains, draws, p) thetas.

    Args:
        priors: the default ones, which have an entry for each tau.
    """
    hyper, values, out = priors.hyper, priors.values(thetas), xr.Dataset()
    lams = np.exp(hyper.log_lam(thetas, priors.size))
    for k, suffix in enumerate(priors.suffixes):
        out[f"lam{suffix}"] = _DRAWS, lams[..., k]
    if hyper.model.unequal:
        values[..., hyper.of_ratios] = hyper.ratios(thetas).reshape(*thetas.shape[:-1], -1)
    factor = np.array([entry.parameter.role == "cholesky" for entry in priors.entries])
    for k in np.flatnonzero(~factor).tolist():
        out[priors.entries[k].name] = _DRAWS, values[..., k]
    prefixes = ["", *(f"{level.name}_".replace("/", "_") for level in hyper.model.shared)]
    for prefix, own in zip(prefixes, hyper.of_effects, strict=True):
        if factor[own].any():
            out.update(_polynomial(f"{prefix}polynomial", values[..., own][..., factor[own]]))
    return out.drop_vars(priors.unused)


def _polynomial(name: str, entries: Floats) -> xr.Dataset:
    """The sds and correlations of a random polynomial, from the entries of its Cholesky factor."""
    size = int(np.sqrt(2 * entries.shape[-1]))
    factor = np.zeros((*entries.shape[:2], size, size))
    factor[(..., *np.tril_indices(size))] = entries
    sd = np.linalg.norm(factor, axis=-1)
    out = xr.Dataset({f"{name}_sd": ((*_DRAWS, "term"), sd)}, {"term": np.arange(size)})
    if pairs := list(combinations(range(size), 2)):
        rows = factor / sd[..., None]
        correlations = [(rows[..., a, :] * rows[..., b, :]).sum(axis=-1) for a, b in pairs]
        out[f"{name}_corr"] = (*_DRAWS, "pair"), np.stack(correlations, axis=-1)
        out.coords["pair"] = [f"{a}-{b}" for a, b in pairs]
    return out
