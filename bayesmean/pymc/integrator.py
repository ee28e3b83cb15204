"""The steps of NUTS for a density that is close to a standard normal.

Under a standard normal, Hamilton's equations turn position and momentum about the origin. So a
step makes that turn exactly, between two half kicks from the rest of the density. Only the rest
limits its length, where a leapfrog step errs on the whole.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.step_methods.hmc.integration import State
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag
from pymc.step_methods.step_sizes import DualAverageAdaptation

from bayesmean._runtime import one_blas_thread
from bayesmean._types import Floats
from bayesmean.pymc.op import LogDensity

#: Three such steps just pass a half turn. Longer ones would bring a chain back to where it was.
LONGEST_STEP = 1.1
_FIRST_STEP = LONGEST_STEP / 10
_FAR_ENOUGH, _DEEPEST = 2 * math.pi / 3, 10


def nuts(density: LogDensity, size: int, target_accept: float, tuned: float | None) -> Any:
    """PyMC's NUTS with these steps, for the model in context, which has this density."""
    step = _Brief(potential=QuadPotentialDiag(np.ones(size)), target_accept=target_accept)
    step.integrator, step.step_adapt = Turning(density), Capped(tuned or _FIRST_STEP, target_accept)
    return step


class _Brief(pm.NUTS):
    """Doubles no trajectory that has made a third of a turn, since its ends are already unrelated.

    It brings the limit on BLAS along to a spawned process, where PyMC's own would miss SciPy's.
    """

    def step(self, point: Any) -> Any:
        depth = math.ceil(math.log2(1 + _FAR_ENOUGH / self.step_adapt.current(self.tune)))
        self.max_treedepth = self.early_max_treedepth = min(depth, _DEEPEST)
        with one_blas_thread():
            point, stats = super().step(point)
        stats[0]["reached_max_treedepth"] &= depth > _DEEPEST
        return point, stats


class Capped(DualAverageAdaptation):
    """PyMC's adaptation of the step, which goes no further than the longest.

    It is drawn towards ten times the first step, the more firmly the more rejections are allowed.
    PyMC's own wide swings would end so short a tuning on too short a step.
    """

    def __init__(self, first_step: float, target: float) -> None:
        super().__init__(first_step, target, gamma=max(1 - target, 0.05), k=0.75, t0=10)
        self.target = target

    def current(self, tune: bool) -> float:
        return min(float(super().current(tune)), LONGEST_STEP)

    def update(self, accept_stat: float, tune: bool) -> None:
        # Credit for steps that could not be longer would outweigh later failures.
        held = tune and self.current(tune) == LONGEST_STEP
        super().update(min(accept_stat, self.target) if held else accept_stat, tune)

    def stats(self) -> dict[str, float]:
        return {name: min(value, LONGEST_STEP) for name, value in super().stats().items()}


class Turning:
    """Stands in for the leapfrog integrator of a `pm.NUTS` whose mass matrix is the identity."""

    def __init__(self, density: LogDensity) -> None:
        self._evaluate = density.evaluate
        self._visited: dict[bytes, tuple[Floats, Floats]] = {}

    def compute_state(self, q: RaveledVars, p: Floats) -> State:
        """The start of a trajectory, which is a point of the last one unless it is the first."""
        key = q.data.tobytes()
        self._visited = {key: self._visited.get(key) or self._evaluate(q.data)}
        return _state(q, p, *self._visited[key], 0)

    def step(self, epsilon: float, state: State) -> State:
        """Move for a time of epsilon, which is negative to go back."""
        half, cos, sin = float(epsilon) / 2, math.cos(epsilon), math.sin(epsilon)
        z = state.q.data
        p = state.p + half * (state.q_grad + z)
        z, p = cos * z + sin * p, cos * p - sin * z
        value, gradient = self._visited[z.tobytes()] = self._evaluate(z)
        p += half * (gradient + z)
        index = state.index_in_trajectory + (1 if half > 0 else -1)
        return _state(RaveledVars(z, state.q.point_map_info), p, value, gradient, index)


def _state(q: RaveledVars, p: Floats, value: Floats, gradient: Floats, index: int) -> State:
    log_density = float(value)
    return State(q, p, p, gradient, p.dot(p) / 2 - log_density, log_density, index)
