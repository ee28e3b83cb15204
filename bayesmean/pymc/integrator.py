"""The steps of NUTS for a density that is close to a standard normal.

Under a standard normal, Hamilton's equations turn position and momentum about the origin. So a
step makes that turn exactly, between two half kicks from the rest of the density (Shahbaba, Lan,
Johnson and Neal, 2014). Only the rest limits its length, where a leapfrog step errs on the whole.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.step_methods.hmc.integration import State
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag

from bayesmean._types import Floats
from bayesmean.pymc.op import LogDensity

#: Three such steps just pass a half turn. Longer ones would bring a chain back to where it was.
LONGEST_STEP = 1.1


def nuts(density: LogDensity, size: int, target_accept: float) -> Any:
    """PyMC's NUTS with these steps, for the model in context, which has this density."""
    step = pm.NUTS(
        potential=QuadPotentialDiag(np.ones(size)),
        target_accept=target_accept,
        step_scale=0.5,
        step_rand=lambda length, rng: min(length, LONGEST_STEP),
    )
    step.integrator = Turning(density)
    return step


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
