"""A fit's file, in the present format or migrated to it."""

import os
from dataclasses import dataclass, replace
from typing import Any

from bayesmean._runtime import task
from bayesmean.curves.variation import Variation
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.engine.dense import DensePosterior
from bayesmean.estimation.noise_shape import NoiseShape
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Lam, densely
from bayesmean.storage import netcdf, readings, solution, version_1
from bayesmean.storage.tree import flatten, unflatten


@dataclass(frozen=True)
class Saved:
    """All that a fit is made of.

    Attributes:
        lam: as it was asked for.
        noise: the shape of varying noise, which is already folded into the frame's weights.
        variation: that of curves which stayed with Dask, found while they were at hand.
    """

    frame: ModelFrame | RemoteFrame
    solution: Solution
    lam: Lam
    noise: NoiseShape | None = None
    variation: Variation | None = None


def write(path: str | os.PathLike[str], fit: Saved) -> None:
    seen, arrays = fit.variation, netcdf.Arrays()
    tree = solution.write(fit.solution) | {
        "readings": readings.write(fit.frame),
        "options": {"lam": fit.lam, "dense": isinstance(fit.solution.exact, DensePosterior)},
        "log_noise_variance": fit.noise and fit.noise.log_variance,
        "variation": seen
        and {
            "sites": seen.sites,
            "directions": seen.directions,
            "excess": seen.excess,
            "log_noise_variance": seen.noise.log_variance,
        },
    }
    netcdf.write(path, flatten(tree, arrays), arrays)


def read(path: str | os.PathLike[str]) -> Saved:
    version, contents, arrays = netcdf.read(path)
    with task("Loading"):
        try:
            tree = unflatten(contents, arrays)
            fit = _built(tree := version_1.migrated(tree) if version == 1 else tree)
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"{os.fspath(path)!r} lacks or holds something that this bayesmean does not "
                f"expect: {error}. Upgrade bayesmean."
            ) from error
        if isinstance(fit.frame, RemoteFrame):
            return fit
        dense = tree["options"]["dense"]
        found = (
            version_1.completed(fit.frame, fit.solution, dense) if version == 1 else fit.solution
        )
        return replace(fit, solution=densely(found, fit.frame.curves()) if dense else found)


def _built(tree: dict[str, Any]) -> Saved:
    frame, noise, seen = (
        readings.read(tree["readings"]),
        tree["log_noise_variance"],
        tree["variation"],
    )
    return Saved(
        frame,
        solution.read(tree, frame.schema),
        tree["options"]["lam"],
        None if noise is None else NoiseShape(noise),
        seen
        and Variation(
            seen["sites"],
            seen["directions"],
            seen["excess"],
            NoiseShape(seen["log_noise_variance"]),
        ),
    )
