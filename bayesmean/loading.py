"""The entry point for saved fits."""

import os

from bayesmean.results.fit import Fit
from bayesmean.results.record import Record
from bayesmean.storage import saved


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit from a file that `Fit.save` wrote. Nothing in the file is run as code.

    Raises:
        ValueError: if the file is damaged, is not a saved fit, or is from a newer bayesmean.
    """
    return Fit._of(Record.of(saved.read(path)))
