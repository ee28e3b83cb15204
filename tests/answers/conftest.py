import numpy as np
import pytest

import bayesmean as bm


@pytest.fixture(scope="session")
def constants():
    """Fit a constant to each group, so that textbook tests of the curves' averages apply."""

    def fit(sizes, means, spreads, seed=0, exponent=False, **options):
        rng = np.random.default_rng(seed)
        group = np.repeat(list("abcdef"[: len(sizes)]), sizes)
        level = rng.normal(np.repeat(means, sizes), np.repeat(spreads, sizes))
        y = level[:, None] + rng.normal(0, 0.1, (len(level), 6))
        options |= {"order": 1, "lam": 1e9, "curve_effect": bm.effects.Polynomial(0)}
        found = bm.fit(np.exp(y) if exponent else y, t=np.arange(6), group=group, **options)
        return found, [y[group == name].mean(axis=1) for name in np.unique(group)]

    return fit


@pytest.fixture(scope="session")
def visits():
    """The (60, 7) readings of two arms whose gap grows from nothing, and their arms."""
    rng, t = np.random.default_rng(3), np.arange(7.0)
    arm = np.repeat(["drug", "placebo"], 30)
    walk = rng.normal(0, 0.3, (60, 7)).cumsum(axis=1)
    y = 10 + 2 * np.sin(t) + np.outer(arm == "drug", 0.3 * t) + rng.normal(0, 1, (60, 1)) + walk
    return y + rng.normal(0, 0.1, y.shape), arm


@pytest.fixture(scope="session")
def trial(visits):
    return bm.fit(visits[0], t=np.arange(7.0), group=visits[1])


@pytest.fixture(scope="session")
def six():
    """Six groups of eight curves, of which the last two have a bump at t = 7."""
    rng, t = np.random.default_rng(1), np.linspace(0, 10, 21)
    group = np.repeat(list("abcdef"), 8)
    y = np.sin(t / 2) + np.outer(group > "d", 2 * np.exp(-((t - 7) ** 2)))
    return bm.fit(y + rng.normal(0, 0.3, (48, 1)) + rng.normal(0, 0.2, y.shape), t=t, group=group)
