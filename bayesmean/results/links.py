"""The scales on which two means are compared."""

from typing import Literal, TypeAlias

from bayesmean._types import Floats
from bayesmean.model.links import IDENTITY, LOG, LOGIT, Link
from bayesmean.uncertainty.distributions import Distribution

__all__ = ["IDENTITY", "LOG", "Link", "Scale", "link_of", "relinked"]

Scale: TypeAlias = Literal["difference", "ratio", "odds"]

_SCALES = {"difference": IDENTITY, "ratio": LOG, "odds": LOGIT}


def link_of(scale: object, default: Link) -> Link:
    """The link on which a user's ``scale`` is a difference."""
    if scale is None:
        return default
    if not isinstance(scale, str) or scale not in _SCALES:
        raise ValueError(f"scale must be one of {list(_SCALES)}, not {scale!r}.")
    return _SCALES[scale]


def relinked(distribution: Distribution, old: Link, new: Link) -> Distribution:
    """The same distribution on another scale."""
    if old == new:
        return distribution

    def moved(values: Floats) -> Floats:
        return new(old.inverse(values))

    return distribution.transformed(moved, lambda x: old.slope(x) / new.slope(moved(x)))
