"""The sampler's own steps, against Hamilton's equations."""

import numpy as np
from numpy.testing import assert_allclose
from pymc.blocking import RaveledVars
from scipy.integrate import solve_ivp

from bayesmean.pymc.integrator import LONGEST_STEP, Capped, Turning
from bayesmean.pymc.op import LogDensity

START, MOMENTUM = np.array([0.4, -1.1]), np.array([0.9, 0.3])


def skewed(z):
    return -z @ z / 2 - np.exp(z[0] - z[1]) / 9, -z - np.exp(z[0] - z[1]) / 9 * np.array([1, -1])


def walk(density, lengths, z=START, p=MOMENTUM):
    integrator = Turning(LogDensity(density))
    states = [integrator.compute_state(RaveledVars(z, ()), p)]
    for length in lengths:
        states.append(integrator.step(length, states[-1]))
    return states


def test_a_standard_normal_keeps_its_energy_over_a_step_of_any_length():
    states = walk(lambda z: (-z @ z / 2, -z), [0.3, 2.0, -7.0])
    assert_allclose([state.energy for state in states], (START @ START + MOMENTUM @ MOMENTUM) / 2)
    assert [state.index_in_trajectory for state in states] == [0, 1, 2, 1]


def test_short_steps_follow_hamiltons_equations():
    flow = solve_ivp(
        lambda _, x: [*x[2:], *skewed(x[:2])[1]], (0, 2), [*START, *MOMENTUM], rtol=1e-9
    )
    end = walk(skewed, [0.01] * 200)[-1]
    assert_allclose([*end.q.data, *end.p], flow.y[:, -1], atol=1e-4)


def test_a_long_step_is_reversible_and_keeps_volume():
    back = walk(skewed, [0.9, -0.9])[-1]
    assert_allclose([back.q.data, back.p], [START, MOMENTUM])

    def moved(x):
        end = walk(skewed, [0.9], x[:2], x[2:])[-1]
        return np.append(end.q.data, end.p)

    x = np.append(START, MOMENTUM)
    jacobian = [(moved(x + h) - moved(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert_allclose(np.linalg.det(jacobian), 1, atol=1e-7)


def test_a_trajectory_that_starts_on_the_last_needs_no_new_evaluation():
    calls = []
    integrator = Turning(LogDensity(lambda z: calls.append(z) or skewed(z)))
    end = integrator.step(0.5, integrator.compute_state(RaveledVars(START, ()), MOMENTUM))
    again = integrator.compute_state(RaveledVars(end.q.data.copy(), ()), end.p)
    assert (len(calls), again.energy) == (2, end.energy)


def test_a_run_of_easy_steps_does_not_hide_later_failures():
    adaptation = Capped(0.4, target=0.8)
    for accepted in [1.0] * 100:
        adaptation.update(accepted, tune=True)
    assert adaptation.current(tune=False) == adaptation.stats()["step_size"] == LONGEST_STEP
    for accepted in [0.3] * 10:
        adaptation.update(accepted, tune=True)
    assert adaptation.current(tune=True) < LONGEST_STEP / 2
