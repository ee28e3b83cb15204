"""Phrases that error messages share."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

import pandas as pd


def listing(labels: Iterable[object], limit: int = 20) -> str:
    """The first few labels, for a message."""
    items = labels.tolist() if isinstance(labels, pd.Index) else list(labels)
    shown = [repr(item) if isinstance(item, str) else str(item) for item in items[:limit]]
    return ", ".join(shown) + (f" and {len(items) - limit} more" if len(items) > limit else "")


def not_among(name: str, known: Sequence[object], noun: str) -> str:
    """The end of a message about a name that is not known, with the nearest one that is."""
    keys = {folded(key): key for key in known}
    near = difflib.get_close_matches(folded(name), keys, n=1)
    hint = f" Did you mean {keys[near[0]]!r}?" if near else ""
    return f"which is not among the {noun}: {listing(known) or 'there are none'}.{hint}"


def folded(name: object) -> str:
    """A name without its letter case, its spacing and its choice among Unicode's like forms."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
