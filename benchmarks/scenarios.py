"""The coverage benchmark's suites: which studies are drawn, how they are fitted, what is asked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import multilevel
import studies
import surfaces
import xarray as xr
from studies import Study

from bayesmean import datasets


def mean(fit: Any, study: Study, **options: bool) -> Any:
    return fit.band(study.grid, **options)


def slope(fit: Any, study: Study, **options: bool) -> Any:
    return fit.band(study.grid, deriv=1, **options)


def contrast(fit: Any, study: Study, **options: bool) -> Any:
    return mean(fit.contrast("a", "b"), study, **options)


def peak(fit: Any, study: Study, feature: str) -> Any:
    names = {feature: "estimate", f"{feature}_lower": "lower", f"{feature}_upper": "upper"}
    return fit.peak().rename(names)


def area(fit: Any, study: Study) -> Any:
    return fit.area(between=(study.grid[0], study.grid[-1]))


def coefficient(fit: Any, study: Study) -> Any:
    return fit.coefficients()


def prediction(fit: Any, study: Study, target: str) -> Any:
    return fit.predict(study.grid, new=study.new, target=target).sortby("curve")


BANDS = (mean, slope, contrast)
"""The questions that also have a simultaneous and an uncalibrated answer."""


@dataclass(frozen=True)
class Scenario:
    """How to draw a study, what to ask of its fit, more arguments to `fit`, and mgcv's model.

    With a `file`, which is not bundled, `draw` also takes its path.
    """

    draw: Callable[..., Study]
    ask: Callable[..., xr.Dataset] = mean
    arguments: Mapping[str, Any] = field(default_factory=dict)
    peer: str | None = None
    file: str | None = None


def _mean_of(draw: Callable[..., Study], **settings: Any) -> Scenario:
    return Scenario(partial(draw, **settings), peer="mgcv-fs")


def _contrast_of(draw: Callable[..., Study], **settings: Any) -> Scenario:
    return Scenario(partial(draw, **settings), contrast, {"group": "arm"})


_growth = partial(studies.resampled, load=datasets.growth, columns=("child", "age", "height"))
_chicks = partial(studies.resampled, load=datasets.chickweight, columns=("Chick", "Time", "weight"))
_gait = partial(studies.resampled, load=datasets.gait, columns=("boy", "time", "Knee Angle"))
_sleep = partial(
    studies.resampled, load=datasets.sleepstudy, columns=("Subject", "Days", "Reaction")
)

MEAN = {
    "paper-independent-100x5": _mean_of(studies.paper, n=100, m=5, design="independent"),
    "paper-independent-30x30": _mean_of(studies.paper, n=30, m=30, design="independent"),
    "paper-common-50x10": _mean_of(studies.paper, n=50, m=10, design="common"),
    "paper-common-30x50": _mean_of(studies.paper, n=30, m=50, design="common"),
    "growth-whole": _mean_of(_growth, n=30),
    "growth-sparse": _mean_of(_growth, n=70, m=5),
    "chickweight-whole": _mean_of(_chicks, n=30),
    "chickweight-sparse": _mean_of(_chicks, n=60, m=4),
    "gait-whole": _mean_of(_gait, n=25),
    "gait-sparse": _mean_of(_gait, n=50, m=6),
    "sleepstudy-whole": _mean_of(_sleep, n=25),
    "dropout": _mean_of(studies.dropout, n=80, m=11),
}

HARD = {
    **{f"{n}-curves": _mean_of(studies.cohort, n=n, m=12) for n in (8, 12, 20)},
    "skewed-curves": _mean_of(studies.cohort, n=30, m=10, scores=studies.skewed),
    "lognormal-curves": _mean_of(studies.cohort, n=15, m=10, scores=studies.lognormal),
    "outlying-curves": _mean_of(studies.cohort, n=40, m=10, scores=studies.outlying),
    "unequal-counts": _mean_of(studies.unequal_counts, n=40),
    "heavy-tailed-noise": _mean_of(studies.cohort, n=40, m=8, errors=studies.heavy),
    "very-sparse": _mean_of(studies.cohort, n=60, m=2),
    "no-curve-effect": Scenario(
        partial(studies.cohort, n=40, m=15), arguments={"curve_effect": None}
    ),
    "unequal-noise-rows": Scenario(
        partial(studies.unequal_noise, n=300), arguments={"curve": None}, peer="mgcv-bam"
    ),
    "periodic": Scenario(partial(studies.periodic, n=40, m=8), arguments={"period": 1.0}),
}


def _questions(n: int, m: int) -> dict[str, Scenario]:
    """Every question, with m readings on each curve."""
    groups = partial(_contrast_of, studies.two_groups, m=m)
    peaks = {"time": studies.PEAK_TIME, "height": studies.PEAK_HEIGHT}
    return {
        "contrast-equal": groups(sizes=(25, 25)),
        "contrast-10-wide-40": groups(sizes=(10, 40), spreads=(2, 1)),
        "contrast-10-40-wide": groups(sizes=(10, 40), spreads=(1, 2)),
        "contrast-small-bump": groups(sizes=(25, 25), bump=0.5),
        "contrast-large-bump": groups(sizes=(25, 25), bump=2.0),
        "contrast-crossover": _contrast_of(studies.crossover, n=25, m=m),
        "derivative": Scenario(partial(studies.slope, n=n, m=m), slope),
        **{
            f"peak-{name}": Scenario(
                partial(studies.peak, n=n, m=m, truth=truth), partial(peak, feature=name)
            )
            for name, truth in peaks.items()
        },
        "area": Scenario(partial(studies.area, n=n, m=m), area),
        **{
            f"covariate-{name}": Scenario(
                partial(studies.dosed, n=n, m=m, within=name == "within"),
                coefficient,
                {"covariates": ["dose"]},
            )
            for name in ("between", "within")
        },
        **{
            f"new-{target}": Scenario(
                partial(studies.newcomers, n=n, m=m, seen=3, target=target),
                partial(prediction, target=target),
            )
            for target in ("curve", "reading")
        },
    }


QUESTIONS = {
    f"{name}-{density}": scenario
    for density, n, m in (("sparse", 80, 5), ("dense", 30, 25))
    for name, scenario in _questions(n, m).items()
}

SURFACES = {
    f"surface-{name}": Scenario(partial(studies.surface, **settings), arguments={"t": ["t", "z"]})
    for name, settings in {
        "sparse": {"n": 100, "m": 10},
        "gridded": {"n": 30, "m": 12 * 12, "gridded": True},
        "franke": {"n": 60, "m": 20, "mean": surfaces.franke},
        "rough": {"n": 100, "m": 10, "mean": surfaces.rough},
        "cone": {"n": 100, "m": 10, "mean": surfaces.cone},
        "spike": {"n": 100, "m": 10, "mean": surfaces.spike},
    }.items()
}

SHARP = {
    f"{shape.__name__}-{density}": Scenario(partial(multilevel.sharp, mean=shape, **size))
    for density, size, shapes in (
        ("sparse", {"n": 100, "m": 6}, (multilevel.spike, multilevel.onset, multilevel.dose)),
        ("dense", {"n": 20}, (multilevel.spike, multilevel.step)),
    )
    for shape in shapes
}


def _nested(clusters: int, *sizes: tuple[int, int], m: int | None = None) -> Scenario:
    levels = ["cluster", *(f"level_{depth}" for depth in range(1, len(sizes)))]
    draw = partial(multilevel.nested, clusters=clusters, sizes=sizes, m=m)
    return Scenario(draw, arguments={"cluster": levels})


_CLUSTERED = {"cluster": "cluster"}

NESTED = {
    "5-clusters": _nested(5, (5, 30)),
    "unequal-clusters": _nested(30, (1, 12)),
    "irregular-clusters": _nested(12, (2, 8), m=5),
    "three-levels": _nested(8, (2, 4), (2, 6)),
    "three-levels-irregular": _nested(8, (2, 4), (2, 4), m=5),
    **{
        f"arms-{name}-clusters": Scenario(
            partial(multilevel.conditions, clusters=12, within=name == "within"),
            contrast,
            _CLUSTERED | {"group": "arm"},
        )
        for name in ("between", "within")
    },
    **{
        name: Scenario(
            partial(multilevel.crossed, speakers=9, words=8, m=m),
            arguments=_CLUSTERED | {"crossed": "word"},
        )
        for name, m in (("crossed", None), ("crossed-irregular", 5))
    },
    "survey": Scenario(
        partial(multilevel.survey, clusters=20),
        arguments=_CLUSTERED | {"strata": "stratum", "sampling_weights": "weight"},
    ),
}

_signals = multilevel.signals
_grf = partial(_signals, columns=(("subject", "trial"), "percent", "force"), every=2)
_erp = partial(
    _signals, columns=(("subject", "visibility", "emotion", "direction"), "ms", "uv"), every=8
)
_ecg = partial(_signals, columns=(("group", "subject"), "ms", "y"), every=8)

SIGNALS = {
    "grf": Scenario(partial(_grf, n=20), file="grf.csv.gz"),
    "grf-walkers": Scenario(
        partial(_grf, n=10, trials=(3, 20)), arguments=_CLUSTERED, file="grf.csv.gz"
    ),
    "erp": Scenario(partial(_erp, n=20), file="erp.csv.gz"),
    "ecg": Scenario(partial(_ecg, n=30), file="ecg.csv.gz"),
    "erp-whole": Scenario(partial(_erp, n=20, every=1), file="erp.csv.gz"),
    "ecg-whole": Scenario(partial(_ecg, n=30, every=1), file="ecg.csv.gz"),
    "erp-gaps": Scenario(
        partial(multilevel.with_gaps, draw=partial(_erp, n=20, every=1)), file="erp.csv.gz"
    ),
    "erp-subjects": Scenario(
        partial(_erp, n=15, every=1, trials=(2, 8)), arguments=_CLUSTERED, file="erp.csv.gz"
    ),
    "erp-paired": Scenario(
        partial(multilevel.paired_signals, columns=_erp.keywords["columns"], n=15),
        contrast,
        _CLUSTERED | {"group": "arm"},
        file="erp.csv.gz",
    ),
}

SUITES = {
    "mean": MEAN,
    "hard": HARD,
    "sharp": SHARP,
    "signals": SIGNALS,
    "nested": NESTED,
    "questions": QUESTIONS,
    "surfaces": SURFACES,
}
SCENARIOS = {name: scenario for suite in SUITES.values() for name, scenario in suite.items()}
