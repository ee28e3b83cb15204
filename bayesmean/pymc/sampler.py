"""NUTS over the hyperparameters: two short runs that settle the coordinates, then the draws."""

import multiprocessing
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from pymc.sampling.parallel import _initialize_multiprocessing_context
from tqdm import tqdm

from bayesmean._runtime import one_blas_thread, progress_shown, usable_cores
from bayesmean._types import Floats
from bayesmean.pymc.geometry import Geometry
from bayesmean.pymc.integrator import nuts
from bayesmean.pymc.interrupts import interruptible
from bayesmean.pymc.mode import uncompiled
from bayesmean.pymc.op import LogDensity

_ROUNDS = (500, 250, 250, 500, 500)  # draws in each chain between two looks at the diagnostics
_WARM_UP = (10, 15), (15, 60)  # percent of `tune`: two runs, each tuning its step and then drawing
_ACCEPT, _CAREFUL = 0.8, 0.98
_ACCEPTANCE = {"pymc": "acceptance_rate", "nutpie": "mean_tree_accept"}  # the statistic's name
_HIGHEST_R_HAT, _LOWEST_ESS = 1.01, 400


@dataclass(frozen=True)
class Settings:
    """The arguments of `Fit.sample` that steer NUTS."""

    draws: int | None
    tune: int
    chains: int
    cores: int | None
    target_accept: float | None
    nuts_sampler: str

    def __post_init__(self) -> None:
        for name, least in {"draws": 4, "tune": 20, "chains": 1, "cores": 1}.items():
            value = getattr(self, name)
            optional = value is None and name in ("draws", "cores")
            if not optional and (not isinstance(value, Integral) or value < least):
                raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        accept: object = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise ValueError(f"target_accept must lie between 0 and 1, but is {accept!r}.")
        if self.nuts_sampler not in _ACCEPTANCE:
            raise ValueError(f'nuts_sampler must be "pymc" or "nutpie", not {self.nuts_sampler!r}.')

    @property
    def processes(self) -> int:
        """How many chains run at once, which makes no difference to the draws."""
        if multiprocessing.current_process().daemon:  # a pool's worker, which may start no others
            return 1
        # Unless it is forked, a process imports everything anew in each round, which takes
        # longer than most chains do.
        forked = _initialize_multiprocessing_context(None).get_start_method() == "fork"
        return min(self.cores or (usable_cores() if forked else 1), self.chains)


def sample(
    geometry: Geometry,
    settings: Settings,
    readable: Callable[[Floats], xr.Dataset],
    rng: np.random.Generator,
) -> tuple[Floats, xr.Dataset]:
    """Draw thetas, and warn if they are not to be trusted.

    Args:
        readable: makes (chains, draws, p) thetas into the variables whose convergence counts.

    Returns:
        The thetas, and the sampler's statistics over ``chain`` and ``draw``.
    """
    lengths = (settings.draws,) if settings.draws else _ROUNDS
    if not geometry.size:
        shape = settings.chains, lengths[0]
        stats = xr.Dataset({"diverging": (("chain", "draw"), np.zeros(shape, dtype=bool))})
        return np.tile(geometry.theta(np.zeros(0)), (*shape, 1)), stats

    rough, fine = (
        (settings.tune * tuned // 100, max(settings.tune * kept // 100, settings.chains))
        for tuned, kept in _WARM_UP
    )
    accept, step = settings.target_accept or _ACCEPT, None
    bar = tqdm(desc="Sampling", unit=" draws", leave=False, disable=not progress_shown())
    bar.total = settings.chains * (sum(rough + fine) + lengths[0])
    with bar, one_blas_thread():
        chains = _Chains(settings, rng, bar)
        start: Floats = rng.standard_normal((settings.chains, geometry.size))
        geometry = geometry.for_steps(min(accept, _ACCEPT))
        z, stats = chains.run(geometry, start, *rough, min(accept, _ACCEPT))
        rounds: list[tuple[Floats, xr.Dataset]] = []
        while True:
            accepted = stats[_ACCEPTANCE[settings.nuts_sampler]].to_numpy()
            geometry, start = geometry.refitted(z, accepted)
            if step is None:
                geometry = geometry.for_steps(accept)
                z, stats = chains.run(geometry, start, *fine, accept)
                step = _common_step(stats, settings, accept)
                continue
            z, stats = chains.run(geometry, start, 0, lengths[len(rounds)], accept, step)
            if stats["diverging"].any() and settings.target_accept is None and accept < _CAREFUL:
                accept, step = _CAREFUL, None
            else:
                rounds.append((np.apply_along_axis(geometry.theta, 2, z), stats))
                thetas = np.concatenate([part for part, _ in rounds], axis=1)
                unsettled = _unsettled(readable(thetas))
                if not unsettled or len(rounds) == len(lengths):
                    break
            bar.total += settings.chains * (lengths[len(rounds)] + sum(fine) * (step is None))

    stats = xr.concat([part for _, part in rounds], "draw")
    if divergent := int(stats["diverging"].sum()):
        warnings.warn(
            f"{divergent} of {stats['diverging'].size} draws diverged at target_accept={accept}, "
            "so part of the posterior may be missed. Try target_accept=0.995, a simpler "
            "curve_effect or narrower priors.",
            RuntimeWarning,
            stacklevel=3,
        )
    if unsettled:
        warnings.warn(
            f"The chains are too short to trust: {' and '.join(unsettled)}. Try more draws and "
            "tune, with chains=4; if that does not help, a simpler curve_effect or narrower "
            "priors.",
            RuntimeWarning,
            stacklevel=3,
        )
    return thetas, stats.drop_vars(["chain", "draw"]).assign_attrs(target_accept=accept)


def _common_step(stats: xr.Dataset, settings: Settings, accept: float) -> float:
    """The step that would give this acceptance, as rejections grow with its square.

    A chain's own step depends on where it happened to be while it tuned.
    """
    rejected = 1 - stats[_ACCEPTANCE[settings.nuts_sampler]].mean("draw")
    ratio = ((1 - accept) / rejected.clip((1 - accept) / 4)) ** 0.5
    return float((stats["step_size"].mean("draw") * ratio).median())


def _unsettled(variables: xr.Dataset) -> list[str]:
    """What R-hat and the effective sample size have against these draws."""
    moving = variables[[name for name, x in variables.items() if not _constant(x)]]
    found = []
    if moving.sizes["chain"] > 1:
        with np.errstate(divide="ignore", invalid="ignore"):  # stuck chains can give NaN
            worst = az.rhat(moving).max().fillna(np.inf)
        r_hat, name = max((float(x), name) for name, x in worst.items())
        if r_hat > _HIGHEST_R_HAT:
            found.append(f"R-hat is {r_hat:.3f} for {name}, above {_HIGHEST_R_HAT}")
    ess, name = min((float(x.min()), name) for name, x in az.ess(moving).items())
    if ess < _LOWEST_ESS:
        found.append(f"the effective sample size is {ess:.0f} for {name}, below {_LOWEST_ESS}")
    return found


def _constant(variable: xr.DataArray) -> bool:
    return bool(np.allclose(variable, variable[0, 0], rtol=1e-9, atol=0))


@dataclass(frozen=True)
class _Chains:
    settings: Settings
    rng: np.random.Generator
    bar: "tqdm[Any]"

    def run(
        self,
        geometry: Geometry,
        start: Floats,
        tune: int,
        draws: int,
        accept: float,
        step: float | None = None,
    ) -> tuple[Floats, xr.Dataset]:
        """(chains, draws, p) z and the statistics. The graph is one Op, so it runs uncompiled."""
        settings, done = self.settings, self.bar.n
        with interruptible(), uncompiled(), pm.Model(model=None):
            z = pm.Flat("z", shape=geometry.size)
            density = LogDensity(geometry.log_density)
            pm.Potential("posterior", density(z)[0])
            shared: dict[str, Any] = {
                "draws": draws,
                "tune": tune,
                "chains": settings.chains,
                "cores": settings.processes,
                "random_seed": self.rng.spawn(1)[0],  # PyMC copies it, so one would never advance
                "nuts_sampler": settings.nuts_sampler,
                "quiet": True,
                "compute_convergence_checks": False,
            }
            if settings.nuts_sampler == "nutpie":
                shared["tune"] = tune or settings.tune  # it cannot go on from where it stopped
                result = pm.sample(target_accept=accept, **shared)
            else:
                result = pm.sample(
                    step=nuts(density, geometry.size, accept, step),
                    initvals=[{"z": point} for point in start],
                    callback=lambda **_: self.bar.update(),
                    blas_cores=None,
                    **shared,
                )
        self.bar.update(done + settings.chains * (tune + draws) - self.bar.n)
        return result.posterior["z"].to_numpy(), xr.Dataset(dict(result.sample_stats.data_vars))
