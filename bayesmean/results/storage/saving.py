"""Saving a fit, and reading back what it is made of."""

import os
from dataclasses import replace

from bayesmean._runtime import task
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.inference.estimation import Lam, densely
from bayesmean.inference.noise_shape import NoiseShape
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.results.fitted import Fitted
from bayesmean.results.storage import netcdf
from bayesmean.results.storage.records import Packer, Unpacker
from bayesmean.solvers.dense import DensePosterior


class Saving(Fitted):
    """A fit that can be written to a file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its readings, to one netCDF file that `bayesmean.load` reads.

        A file at ``path`` is replaced, and stays whole if saving fails.
        """
        if self._estimand.estimator is not self._solution:
            raise ValueError(
                "This fit answers from PyMC draws, which its file cannot hold. Save the two apart: "
                "the original fit with fit.save(path), and the draws with idata.to_netcdf(path)."
            )
        solution, packer = self._solution, Packer()
        if isinstance(solution.posterior, DensePosterior):  # N x N, and quick to compute again
            solution = replace(solution, posterior=None)  # type: ignore[arg-type]
        readings = self._frame
        if isinstance(readings, ModelFrame):
            readings = replace(self._whole("save"), borrowed=None)
        parts = {
            "readings": readings,
            "solution": solution,
            "lam": self._lam_choice,
            "noise": self._noise,
            "variation": self._variation_on_dask,
        }
        contents = {name: packer.pack(part, f"/{name}") for name, part in parts.items()}
        netcdf.write(path, contents, packer.arrays)


def saved_parts(
    path: str | os.PathLike[str],
) -> tuple[ModelFrame | RemoteFrame, Solution, Lam, NoiseShape | None, Variation | None]:
    """The parts of a fit, in the order in which `Saving.save` writes them."""
    _, contents, arrays = netcdf.read(path)
    unpacker = Unpacker(arrays)
    try:
        parts = {name: unpacker.unpack(part, f"/{name}") for name, part in contents.items()}
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} holds something that this bayesmean does not know: {error}. "
            "Upgrade bayesmean."
        ) from error
    frame, solution = parts["readings"], parts["solution"]
    if solution.posterior is None:
        with task("Loading"):
            solution = densely(solution, frame.curves())
    return frame, solution, parts["lam"], parts.get("noise"), parts.get("variation")
