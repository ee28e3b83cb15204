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
    model, values = priors.model, priors.values(thetas)
    entries = np.arange(len(priors.entries))[model.slices[2]]
    out = xr.Dataset()
    for k, suffix in enumerate(priors.suffixes):
        out[f"lam{suffix}"] = _DRAWS, np.exp(thetas[..., k])
    for k, entry in enumerate(priors.entries):
        if k not in entries:
            out[entry.name] = _DRAWS, values[..., k]
    if model.polynomial is None:
        return out

    size = len(model.polynomial.degrees(model.mean.prior))
    factor = np.zeros((*thetas.shape[:2], size, size))
    factor[(..., *np.tril_indices(size))] = values[..., entries]
    sd = np.linalg.norm(factor, axis=-1)
    out["polynomial_sd"] = (*_DRAWS, "term"), sd
    out.coords["term"] = np.arange(size)
    if pairs := list(combinations(range(size), 2)):
        rows = factor / sd[..., None]
        correlations = [(rows[..., a, :] * rows[..., b, :]).sum(axis=-1) for a, b in pairs]
        out["polynomial_corr"] = (*_DRAWS, "pair"), np.stack(correlations, axis=-1)
        out.coords["pair"] = [f"{a}-{b}" for a, b in pairs]
    return out
