"""Writing a fit to a file."""

import os

from bayesmean.data import ModelFrame
from bayesmean.results.record import Record
from bayesmean.storage import saved


def save(fit: Record, path: str | os.PathLike[str]) -> None:
    if not fit.exact:
        raise ValueError(
            "This fit answers from PyMC draws, which its file cannot hold. Save the two apart: "
            "the original fit with fit.save(path), and the draws with idata.to_netcdf(path)."
        )
    if isinstance(fit.frame, ModelFrame):
        fit.frame.check_unchanged("save")
    saved.write(path, fit.parts)
