"""Every pair of `fit`'s options either finds a known mean, or is refused with the reason."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import bayesmean as bm

#: The arguments of each option. Two that set the same argument are no pair.
OPTIONS = {
    "cluster": {"cluster": "site"},
    "crossed": {"crossed": "item"},
    "binomial": {"family": "binomial", "y": "count", "trials": 60},
    "poisson": {"family": "poisson", "y": "count", "exposure": 60},
    "gamma": {"family": "gamma"},
    "student": {"family": "student"},
    "censored": {"censored": "low"},
    "order": {"order": 3},
    "lam=0": {"lam": 0},
    "lam": {"lam": 1e-6},
    "cv": {"lam": "cv"},
    "gcv": {"lam": "gcv"},
    "no effect": {"curve_effect": None},
    "adaptive": {"adaptive": True},
    "group": {"group": ["arm", "sex"]},
    "covariate": {"covariates": ["dose"]},
    "smooth": {"covariates": [bm.smooth("size")]},
    "nonlinear": {"covariates": [bm.nonlinear("age")]},
    "weights": {"weights": "precision"},
    "sampling_weights": {"sampling_weights": "stands_for"},
    "strata": {"strata": "region"},
    "noise": {"noise": "varying"},
    "variances": {"variances": "by group", "group": "arm"},
    "transform": {"transform": "log"},
    "domain": {"domain": (-1, 7)},
    "period": {"period": 6},
    "dense": {"solver": "dense"},
}
_LINKS, _BY_EP = ["binomial", "poisson", "gamma"], ["student", "censored"]
#: What is refused: each of the first with each of the second.
_RULES = [
    (_LINKS + _BY_EP, ["lam=0", "noise", "dense"]),
    (_LINKS, ["transform", "variances", "censored"]),
    (["binomial", "poisson"], ["weights"]),
    (_BY_EP, ["cv", "gcv", "sampling_weights", "strata"]),
    (["crossed"], ["sampling_weights", "strata"]),
    (["adaptive"], ["lam=0", "lam", "cv", "gcv"]),
    (["smooth"], ["cv", "gcv"]),
    (["noise"], ["lam=0"]),
    (["variances"], ["no effect"]),
]
REFUSED = {frozenset([a, b]) for first, second in _RULES for a in first for b in second}
PAIRS = [
    (a, b)
    for a, b in combinations(OPTIONS, 2)
    if not OPTIONS[a].keys() & OPTIONS[b].keys() - {"covariates"}
]
TIMES = np.array([1.0, 4.0])


def truth(t):
    return 0.5 + 0.15 * np.sin(np.pi * t / 3)


@pytest.fixture(scope="module")
def table():
    rng, curve = np.random.default_rng(0), np.arange(24).repeat(6)
    t = np.tile(np.arange(6.0), 24)
    effects = rng.normal(0, 0.03, 24)[curve] + rng.normal(0, 0.02, 8)[curve // 3]
    y = truth(t) + effects + rng.normal(0, 0.03, len(t))
    columns = {"id": curve, "site": curve // 3, "item": curve % 3, "region": curve // 12}
    columns |= {"arm": curve % 2, "sex": curve // 3 % 2, "t": t, "y": y, "low": y < 0.33}
    columns |= {name: rng.uniform(1, 2, 24)[curve] for name in ("size", "age", "stands_for")}
    columns |= {name: rng.uniform(1, 2, len(t)) for name in ("dose", "precision")}
    return pd.DataFrame(columns | {"count": rng.binomial(60, y)})


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_a_pair_works_or_says_why_not(table, a, b):
    arguments = {"t": "t", "y": "y", "curve": "id", "curve_effect": bm.effects.Polynomial(0)}
    arguments |= OPTIONS[a] | OPTIONS[b]
    covariates = [x for name in (a, b) for x in OPTIONS[name].get("covariates", ())]
    arguments["covariates"] = covariates or None
    if {a, b} in REFUSED:
        named = "|".join(OPTIONS[a] | OPTIONS[b])
        with pytest.raises(ValueError, match=named):
            bm.fit(table, **arguments)
        return
    fit = bm.fit(table, **arguments)
    band = fit.band(TIMES)
    assert ((band["sd"] > 0.003) & (band["sd"] < 0.04)).all()
    assert (abs(band["estimate"] - truth(TIMES)) < 4 * band["sd"]).all()
    assert "Data" in repr(fit)
