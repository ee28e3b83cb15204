"""Real data sets to try the library on, each a long table with one row for each reading.

Each comes from an R or Python package, and its licence is that package's. SOURCES.md, beside the
files, lists the versions.
"""

from importlib.resources import files

import pandas as pd

__all__ = [
    "bacteria",
    "cd4",
    "chickweight",
    "epil",
    "gait",
    "grf",
    "growth",
    "mcycle",
    "sleepstudy",
    "toenail",
]


def growth() -> pd.DataFrame:
    """The Berkeley growth study: the heights of 93 children at the same 31 ages.

    Columns: ``child``, ``sex``, ``age`` (years) and ``height`` (cm).

    Credit: Tuddenham and Snyder (1954), University of California Publications in Child
    Development 1, 183-364. From the R package fda; GPL (>= 2).
    """
    return _load("growth")


def cd4() -> pd.DataFrame:
    """CD4 cell counts of 366 people with HIV, with 1 to 11 readings each.

    Columns: ``subject``, ``month`` (since seroconversion) and ``cd4``.

    Credit: Goldsmith, Greven and Crainiceanu (2013), Biometrics 69, 41-51. From the R package
    refund; GPL (>= 2).
    """
    return _load("cd4")


def chickweight() -> pd.DataFrame:
    """The weights of 50 chicks on four diets, at up to 12 ages; some drop out.

    Columns: ``weight`` (g), ``Time`` (days since hatching), ``Chick`` and ``Diet``.

    Credit: Crowder and Hand (1990), Analysis of Repeated Measures. From R's datasets package;
    part of R, under its licence (GPL-2 or GPL-3).
    """
    return _load("chickweight")


def gait() -> pd.DataFrame:
    """Joint angles of 39 boys at 20 points of a walking cycle, so with ``period=1``.

    Columns: ``boy``, ``time`` (share of the cycle), ``Hip Angle`` and ``Knee Angle`` (degrees).

    Credit: the R package fda, which names no study; GPL (>= 2).
    """
    return _load("gait")


def mcycle() -> pd.DataFrame:
    """133 readings of head acceleration in a simulated motorcycle crash; use ``curve=None``.

    Columns: ``obs`` (row number), ``times`` (ms after impact) and ``accel`` (g).

    Credit: Silverman (1985), Journal of the Royal Statistical Society B 47, 1-52. From the R
    package MASS; GPL-2 or GPL-3.
    """
    return _load("mcycle")


def sleepstudy() -> pd.DataFrame:
    """Reaction times of 18 people over 10 days of a sleep restriction study.

    Columns: ``Reaction`` (ms), ``Days`` and ``Subject``.

    Credit: Belenky et al. (2003), Journal of Sleep Research 12, 1-12. From the R package lme4;
    GPL (>= 2).
    """
    return _load("sleepstudy")


def epil() -> pd.DataFrame:
    """Seizure counts of 59 people with epilepsy in four two-week periods of a trial.

    Columns: ``y`` (seizures), ``trt`` (placebo or progabide), ``base`` (seizures in the eight
    weeks before), ``age`` (years), ``V4`` (1 in the fourth period), ``subject``, ``period``, and
    the centred logarithms ``lbase`` and ``lage``.

    Credit: Thall and Vail (1990), Biometrics 46, 657-671. From the R package MASS; GPL-2 or GPL-3.
    """
    return _load("epil")


def bacteria() -> pd.DataFrame:
    """220 tests for H. influenzae in 50 children with otitis media, over 11 weeks of a trial.

    Columns: ``y`` (1 if found and 0 if not, where R has "y" and "n"), ``ap`` (active drug or
    placebo), ``hilo`` (compliance), ``week``, ``ID`` and ``trt`` (placebo, drug or drug+).

    Credit: Dr Amanda Leach, via Mr James McBroom; Menzies School of Health Research, 1999-2000
    Annual Report, p. 20. From the R package MASS; GPL-2 or GPL-3.
    """
    table = _load("bacteria")
    return table.assign(y=(table["y"] == "y").astype("int64"))


def grf() -> pd.DataFrame:
    """The vertical ground reaction force in 600 steps: 10 people, 20 times at each of three paces.

    Columns: ``subject``, ``trial`` (which starts again for each), ``condition`` (1 slow, 2 normal,
    3 fast), ``speed``, ``percent`` (of the time that the foot is down) and ``force``.

    Credit: Pataky et al. (2008), Journal of Biomechanics 41, 1987-1994. From the Python package
    spm1d; GPL-3.
    """
    return _load("grf", compressed=True)


def toenail() -> pd.DataFrame:
    """A trial of two drugs against toenail infection in 294 patients, with up to 7 visits each.

    Columns: ``patient``, ``treatment`` (itraconazole or terbinafine), ``visit``, ``month`` and
    ``severe`` (1 if the infection was moderate or severe, and 0 if not).

    Credit: De Backer et al. (1998). From the R package lme4; GPL (>= 2).
    """
    return _load("toenail")


def _load(name: str, compressed: bool = False) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv{'.gz' * compressed}").open("rb") as file:
        return pd.read_csv(file, compression="gzip" if compressed else None)
