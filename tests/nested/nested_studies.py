"""Small simulated studies with every kind of nesting, and the arguments that fit them."""

from functools import cache

import numpy as np
import pandas as pd

import bayesmean as bm

NAMES = {"t": "t", "y": "y", "curve": "trial"}


def study(seed=0, sites=4, subjects=2, trials=(1, 5), m=6, common=True, gaps=0.0):
    """Trials within subjects within sites. Inner ids start again, and each trial says a word.

    `arm` is a site's, `condition` a trial's and `phase` a reading's. `dose` varies at all levels.
    """
    rng, rows = np.random.default_rng(seed), []

    def wave(sd):
        size = rng.normal(0, sd, 3)
        return lambda t: np.cos(np.pi * np.outer(t, range(3))) @ size

    words = [wave(0.3) for _ in range(3)]
    for site in range(sites):
        of_site = wave(0.4)
        for subject in range(subjects):
            of_subject, usual = wave(0.4), rng.normal()
            for trial in range(rng.integers(trials[0], trials[1] + 1)):
                t = np.arange(m) / m if common else np.sort(rng.random(rng.integers(m // 2, m + 1)))
                word, dose = (site + subject + trial) % 3, usual + rng.normal()
                own = of_site(t) + of_subject(t) + words[word](t) + wave(0.3)(t)
                y = np.sin(2 * np.pi * t) + 0.5 * dose + own + rng.normal(0, 0.3, len(t))
                ids = {"site": site, "subject": subject, "trial": trial, "word": f"w{word}"}
                groups = {"arm": "ab"[site % 2], "condition": "xy"[trial % 2]}
                rest = {
                    "phase": (np.arange(len(t)) + trial) % 2,
                    "dose": dose,
                    "z": rng.random(len(t)),
                }
                rows.append(pd.DataFrame({"t": t, "y": y, **ids, **groups, **rest}))
    table = pd.concat(rows, ignore_index=True)
    table = table[rng.random(len(table)) >= gaps]
    person = table["site"] * subjects + table["subject"]
    return table.assign(person=person, id=table.groupby([person, "trial"]).ngroup())


ONE, TWO = {"cluster": "person"}, {"cluster": ["site", "subject"]}
MANY = {"sites": 30, "trials": (2, 3), "m": 10}  # enough for clusters to be of one kind
CASES = {
    "one level": ({}, ONE),
    "two levels": ({}, TWO),
    "three levels": ({"trials": (3, 6)}, {"cluster": ["site", "subject", "condition"]}),
    "irregular": ({"common": False}, TWO),
    "many trials": ({"trials": (5, 40), "sites": 2, "m": 10}, ONE),
    "shared designs": (MANY, TWO | {"group": "arm"}),
    "shared and lone designs": (MANY | {"gaps": 0.01}, TWO | {"group": "condition"}),
    "grid with gaps": ({"trials": (4, 9), "m": 8, "gaps": 0.2}, TWO | {"group": "arm"}),
    "shared designs, crossed": (MANY, ONE | {"crossed": "arm"}),
    "shared times, covariates": (
        {"trials": (1, 20), "m": 10},
        TWO | {"covariates": [bm.smooth("dose"), "word", "arm"]},
    ),
    "groups between": ({}, TWO | {"group": "arm"}),
    "conditions within": ({}, TWO | {"group": "condition"}),
    "groups within curves": ({}, ONE | {"group": "phase"}),
    "covariates": ({}, ONE | {"group": "arm", "covariates": ["z", bm.smooth("dose")]}),
    "crossed": ({"common": False}, ONE | {"crossed": "word", "group": "arm"}),
    "crossed within curves": ({}, ONE | {"crossed": "phase"}),
    "crossed alone": ({}, {"curve": "id", "crossed": "word"}),
    "single trials": ({"trials": (1, 1)}, ONE),
    "single readings": ({"common": False}, ONE | {"curve": None}),
    "no effect": ({}, TWO | {"curve_effect": None}),
    "no effect, groups": ({}, TWO | {"curve_effect": None, "group": "arm"}),
    "no effect, crossed": ({}, ONE | {"curve_effect": None, "crossed": "word"}),
    "cycle": ({"common": False}, TWO | {"period": 1.0}),
    "surface": ({"m": 3}, ONE | {"t": ["t", "z"]}),
    "variances": ({"common": False}, {"curve": "id", "group": "arm", "variances": "by group"}),
    "variances within": ({}, ONE | {"group": "condition", "variances": "by group"}),
    "survey": ({}, ONE | {"sampling_weights": "weight", "strata": "arm", "group": "condition"}),
}


def data_and_arguments(case):
    settings, arguments = CASES[case]
    table = study(**settings)
    return table.assign(weight=1 + table["id"] % 3), NAMES | arguments


@cache
def fitted(case, **more):
    table, arguments = data_and_arguments(case)
    return bm.fit(table, **arguments | more)
