"""Do the models in models/ sample cleanly, and do they recover a known truth?

Each runs on its bundled data and on data simulated from a known truth, with the defaults of
``pm.sample`` but for four chains, and longer ones for the hierarchical model. Name some
models to run only those:

    python benchmarks/own_models.py counts binary
"""

import logging
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit, ndtri

import bayesmean as bm

MODELS = Path(__file__).parents[1] / "models"
DRAWS = ("chain", "draw")


@dataclass(frozen=True)
class Case:
    """A model's bundled data, and a simulation that returns data and the true values."""

    data: Callable[[], pd.DataFrame]
    columns: tuple[str, ...]
    simulate: Callable[[np.random.Generator], tuple[pd.DataFrame, dict]]
    draws: int = 1000


def plain_process(rng):
    t = np.linspace(0, 1, 60)
    covariance = 40**2 * bm.kernel(t, t) + 0.3**2 * np.eye(len(t))
    y = 2 * t + rng.multivariate_normal(0 * t, covariance, method="cholesky")
    return pd.DataFrame({"times": t, "accel": y}), {"sigma": 0.3, "tau": 40}


def papers_curves(rng):
    """The paper's simulation, whose rough curves leave sigma without a true value in this model."""
    data = bm.simulate(50, 5, seed=rng).set_axis(["child", "age", "height"], axis=1)
    return data, {"mu": bm.true_mean}


def lines_with_outliers(rng):
    def mean(day):
        return 300 + 50 * np.tanh((day - 4) / 2)

    data = bm.datasets.sleepstudy()
    level, slope = rng.normal(0, [35, 6], (18, 2))[data.Subject.factorize()[0]].T
    noise = 12 * rng.standard_t(3, len(data))
    data["Reaction"] = mean(data.Days) + level + slope * (data.Days - 4.5) + noise
    return data, {"mu": mean, "sigma": 12, "nu": 3, "u_polynomial_00": 35}


def counts(rng):
    def mean(period):
        return 2 - 0.15 * (period - 2) ** 2

    data = bm.datasets.epil()
    rate = np.exp(mean(data.period) + rng.normal(0, 0.9, 59)[data.subject.factorize()[0]])
    data["y"] = rng.poisson(rate * rng.gamma(0.35**-2, 0.35**2, len(data)))
    return data, {
        "mu": lambda t: np.exp(mean(t) + 0.9**2 / 2),
        "extra": 0.35,
        "u_polynomial_00": 0.9,
    }


def outcomes(rng):
    def mean(week):
        return 2.5 * np.exp(-week / 4) - 0.5

    # Binary readings say little, so this has four times the children of the bundled study.
    study = bm.datasets.bacteria()
    data = pd.concat([study.assign(ID=study.ID.astype(str) + str(k)) for k in range(4)])
    odds = mean(data.week) + rng.normal(0, 1.2, 200)[data.ID.factorize()[0]]
    data["y"] = rng.binomial(1, expit(odds))
    levels = 1.2 * ndtri(np.linspace(0, 1, 2001)[1::2])

    def chance(week):
        return sum(expit(mean(week) + level) for level in levels) / len(levels)

    return data, {"mu": chance, "u_polynomial_00": 1.2}


CASES = {
    "spline_gp": Case(bm.datasets.mcycle, ("times", "accel"), plain_process),
    "hierarchical": Case(bm.datasets.growth, ("age", "height", "child"), papers_curves, 2000),
    "student_t": Case(bm.datasets.sleepstudy, ("Days", "Reaction", "Subject"), lines_with_outliers),
    "counts": Case(bm.datasets.epil, ("period", "y", "subject"), counts),
    "binary": Case(bm.datasets.bacteria, ("week", "y", "ID"), outcomes),
}


def diagnostics(result) -> list[str]:
    """Divergences, then the worst R-hat and bulk ESS of ``mu`` and the hyperparameters."""
    names = [name for name in result.posterior if not name.endswith(("_z", "_between", "__"))]
    rhat, ess = az.rhat(result, var_names=names), az.ess(result, var_names=names)
    return [
        str(int(result.sample_stats["diverging"].sum())),
        f"{max(float(rhat[name].max()) for name in names):.3f}",
        f"{min(float(ess[name].min()) for name in names):.0f}",
    ]


def recovery(result, truths: dict) -> str:
    """Each true value beside its 95% interval; for a curve, how many grid points hold it."""
    found = []
    for name, truth in truths.items():
        lower, upper = result.posterior[name].quantile([0.025, 0.975], DRAWS)
        if callable(truth):
            values = truth(lower[lower.dims[0]].to_numpy())
            held = int(((lower < values) & (values < upper)).sum())
            found.append(f"`{name}` inside at {held} of {len(values)} times")
        else:
            found.append(f"`{name}` {truth:g} ({float(lower):.3g} to {float(upper):.3g})")
    return "; ".join(found)


def main(names: list[str]) -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    bm.show_progress(False)
    print("| Model | Data | Divergences | Largest R-hat | Smallest ESS | Truth (95% interval) |")
    print("|---|---|--:|--:|--:|---|")
    for name in names:
        case, build = CASES[name], runpy.run_path(str(MODELS / f"{name}.py"))["build"]
        runs = {
            case.data.__name__: (case.data(), {}),
            "simulated": case.simulate(np.random.default_rng(0)),
        }
        for title, (data, truths) in runs.items():
            with build(data, *case.columns):
                result = pm.sample(case.draws, chains=4, random_seed=0, progressbar=False)
            cells = [f"`{name}`", title, *diagnostics(result), recovery(result, truths)]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
