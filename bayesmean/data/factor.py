"""Columns of labels as codes, alone or combined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmean._types import Bools, Ints
from bayesmean.data.messages import listing


@dataclass(frozen=True)
class Factor:
    """A column of labels.

    Attributes:
        codes: (N,) position of each row's label, or -1 where it is missing.
        labels: the distinct labels; a MultiIndex for several columns combined.
        name: what results call the column.
    """

    codes: Ints
    labels: pd.Index
    name: str = ""

    def __getitem__(self, rows: Ints | slice) -> "Factor":
        return Factor(self.codes[rows], self.labels, self.name)

    def only(self, keep: Bools) -> "Factor":
        """The same column with all other labels made missing."""
        if keep.all():
            return self
        renumbered = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        return Factor(renumbered[self.codes], self.labels[keep], self.name)

    def used(self) -> "Factor":
        """The same column without the labels that no row has."""
        return self.only(np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:] > 0)

    def first_rows(self) -> Ints:
        """The first row of each label, or -1 if no row has it."""
        first = np.full(len(self.labels) + 1, len(self.codes))
        np.minimum.at(first, self.codes, np.arange(len(self.codes)))
        return np.where(first < len(self.codes), first, -1)[:-1]

    def label(self, row: int) -> str:
        """A row's label, for a message."""
        return listing(self.labels[self.codes[row : row + 1]])

    def levels(self) -> pd.Index:
        """The labels in use, of which no two may differ only by spaces."""
        levels = self.used().labels.copy(deep=True)
        for name, texts in texts_of(levels, self.name).items():
            if pair := twins(texts, [text.strip() for text in texts]):
                raise ValueError(
                    f"Column {name!r} has the levels {pair[0]!r} and {pair[1]!r}, which differ "
                    "only by spaces. If they are one level, use .str.strip(); if not, rename one."
                )
        return levels

    def positions(self, levels: pd.Index) -> Ints:
        """(N,) position of each row's label in ``levels``, or -1 where it is not there."""
        if self.labels is levels:
            return self.codes
        return np.append(levels.get_indexer(self.labels), -1)[self.codes]

    def among(self, levels: pd.Index, title: str) -> Ints:
        """(N,) position of each row's label in ``levels``, or -1 where it is missing."""
        positions = self.positions(levels)
        if (unknown := (positions < 0) & (self.codes >= 0)).any():
            raise ValueError(
                f"{title} has the unknown level {self.label(int(unknown.argmax()))}. "
                f"The fitted levels are {listing(levels)}."
            )
        return positions


def combined(factors: Sequence[Factor]) -> Factor:
    """The combinations that occur, as tuples. The first column changes slowest."""
    if len(factors) == 1:
        return factors[0]
    rows = np.flatnonzero(np.all([factor.codes >= 0 for factor in factors], axis=0))
    keys = factors[0].codes[rows]
    for factor in factors[1:]:
        keys, distinct = pd.factorize(keys * len(factor.labels) + factor.codes[rows], sort=True)
    codes = np.full(len(factors[0].codes), -1)
    codes[rows] = keys
    numbered = Factor(codes, pd.RangeIndex(len(distinct)))
    first, columns = numbered.first_rows(), dict[str, pd.Index]()
    for factor in factors:
        columns |= _columns(factor.labels[factor.codes[first]], factor.name)
    labels = pd.MultiIndex.from_arrays(list(columns.values()), names=list(columns))
    return replace(numbered, labels=labels, name=joint_name(list(columns)) or "")


def joint_name(names: Sequence[str]) -> str | None:
    """What results call these columns together; None if there are none."""
    return ", ".join(names) if names else None


def named(labels: pd.Index, name: str | None) -> pd.Index:
    """Labels under this name, unless they are tuples whose parts have names of their own."""
    return labels if isinstance(labels, pd.MultiIndex) else labels.rename(name)


def texts_of(labels: pd.Index, name: str) -> dict[str, list[str]]:
    """The distinct pieces of text in each column behind these distinct labels."""
    several = isinstance(labels, pd.MultiIndex)
    return {
        key: [x for x in (values.unique() if several else values).tolist() if isinstance(x, str)]
        for key, values in _columns(labels, name).items()
        if values.dtype.kind in "OU"
    }


def twins(texts: Sequence[str], keys: Sequence[str]) -> tuple[str, str] | None:
    """The first two of these distinct texts that have the same key, if any do."""
    if len(set(keys)) == len(keys):
        return None
    seen = dict[str, str]()
    pairs = ((seen.setdefault(key, text), text) for key, text in zip(keys, texts, strict=True))
    return next(pair for pair in pairs if pair[0] != pair[1])


def _columns(labels: pd.Index, name: str) -> dict[str, pd.Index]:
    if not isinstance(labels, pd.MultiIndex):
        return {name: labels}
    return {str(key): labels.get_level_values(k) for k, key in enumerate(labels.names)}
