"""From the options of a fit, and what the data allow, to a problem."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np

from bayesmean.data import Schema
from bayesmean.data.batches import Batch
from bayesmean.data.partitions import Partitions
from bayesmean.estimation.descriptives import Descriptives, describe
from bayesmean.estimation.problem import SHARED_KNOTS, Problem, separable
from bayesmean.estimation.solve import Lam
from bayesmean.estimation.unequal import with_variances
from bayesmean.model.effects import CurveEffect, default_effect
from bayesmean.model.families import GAUSSIAN, Family
from bayesmean.model.mean import Mean
from bayesmean.model.model import Level, Model

_MOST_SPLINES = 100  # that are tied to each other, whose cost is cubic
_MOST_CROSSED = 2_000  # coefficients of a crossed factor, likewise


@dataclass(frozen=True)
class Options:
    """The arguments of `bayesmean.fit` that choose the model, checked before any work is done."""

    order: int = 2
    lam: Lam = "ml"
    curve_effect: CurveEffect | Literal["auto"] | None = "auto"
    adaptive: bool | Literal["auto"] = "auto"
    noise: Literal["constant", "varying"] = "constant"
    solver: Literal["auto", "dense"] = "auto"
    transform: Literal["log"] | None = None
    family: Family = GAUSSIAN
    variances: Literal["equal", "by group"] = "equal"

    def __post_init__(self) -> None:
        lam: object = self.lam
        if self.solver not in ("auto", "dense"):
            raise ValueError(f'solver must be "auto" or "dense", not {self.solver!r}.')
        if self.transform not in (None, "log"):
            raise ValueError(f'transform must be None or "log", not {self.transform!r}.')
        if self.noise not in ("constant", "varying"):
            raise ValueError(f'noise must be "constant" or "varying", not {self.noise!r}.')
        if not isinstance(self.curve_effect, CurveEffect | None) and self.curve_effect != "auto":
            raise TypeError(
                'curve_effect must be "auto", None or a sum of effects, such as '
                f"bm.effects.Polynomial(1) + bm.effects.Matern(1.5), not {self.curve_effect!r}."
            )
        if isinstance(lam, Real) and not isinstance(lam, bool) and 0 <= float(lam) < np.inf:
            object.__setattr__(self, "lam", float(lam))
        elif not isinstance(lam, str) or lam not in ("ml", "cv", "gcv"):
            raise ValueError(
                f'lam must be "ml", "cv", "gcv" or a finite number from 0 up, not {lam!r}.'
            )
        if self.noise == "varying" and lam == 0:
            raise ValueError(
                'lam=0 passes through the noise, so noise="varying" needs another lam.'
            )
        if not isinstance(self.adaptive, bool | np.bool_) and self.adaptive != "auto":
            raise ValueError(f'adaptive must be "auto", True or False, not {self.adaptive!r}.')
        if self.adaptive != "auto" and self.adaptive and lam != "ml":
            raise ValueError(
                f"adaptive=True lets the marginal likelihood choose the prior, but lam={lam!r} "
                'is one lam for the kernel (10). Leave out adaptive, or use lam="ml".'
            )


def specify(options: Options, schema: Schema, n: int, batches: Partitions[Batch]) -> Problem:
    """The problem for n curves. A lone one comes in batches as its single readings."""
    mean = Mean.of(schema, options.order)
    found = batches.map(partial(describe, mean.groups)).total()
    if found.size <= mean.flat_size:
        raise ValueError(
            f"There are {found.size} readings, and the unpenalised part of the mean alone "
            f"takes {mean.flat_size}, which leaves none to tell the noise. Lower order, or "
            "add readings at more distinct times."
        )
    model = with_variances(
        _model(options, schema, mean, n, found), options.variances, schema, found
    )
    tied = mean.splines - (mean.groups - 1) * separable(model, found)
    if tied > _MOST_SPLINES:
        raise ValueError(
            f"The smooth covariates, with any groups that share curves or clusters, make {tied} "
            f"splines, and the limit is {_MOST_SPLINES}. Merge levels, or give some covariates a "
            "constant effect."
        )
    standard = found.standard(model.independent, model.design_based)
    if model.family.link != "identity":  # the link takes the readings as they are
        standard = replace(standard, centre=0.0, scale=1.0)
    return Problem(model, batches, found, standard, _crossed_levels(schema, found))


def _model(options: Options, schema: Schema, mean: Mean, n: int, found: Descriptives) -> Model:
    asked = options.curve_effect
    shared = default_effect(mean.prior.dims) if isinstance(asked, str) else asked
    surveyed = schema.surveyed
    _check_units(schema, n, found, surveyed)
    # A survey's clusters shape its band alone. An effect of theirs would change their weights.
    levels = [] if surveyed else [Level(name, shared) for name in schema.cluster_names]
    conditions = bool(levels) and found.clusters[1, -1] > found.clusters[0, -1]
    by_condition = bool(
        conditions and shared and found.group_curves.sum() == n > found.clusters[1, -1]
    )
    levels += [Level(f"{levels[-1].name}:{schema.group_name}", shared)] if by_condition else []
    crossed = (
        None
        if schema.crossed_name is None
        else Level(schema.crossed_name, shared or default_effect(mean.prior.dims))
    )

    # Only several curves with several readings can tell a curve effect from the rest.
    effect = shared if 1 < n < found.size else None
    if isinstance(asked, CurveEffect) and not (effect or levels or crossed):
        cause = "there is one curve" if n == 1 else "no curve has two readings"
        raise ValueError(
            f"curve_effect={asked} cannot be fitted, because {cause}. Leave curve_effect out."
        )
    random = bool(effect or (levels and shared) or crossed)
    suited = random and options.lam == "ml"
    adaptive = suited if options.adaptive == "auto" else bool(options.adaptive)
    return Model(
        mean, effect, tuple(levels), by_condition, crossed, surveyed, adaptive, options.family
    )


def _check_units(schema: Schema, n: int, found: Descriptives, surveyed: bool) -> None:
    if (schema.cluster_names or surveyed) and (n < 2 or found.units < 2):
        what = f"`cluster` ({schema.cluster_names[0]!r})" if schema.cluster_names else "`curve`"
        raise ValueError(
            f"{what} has one level, and a band needs the spread between two or more. To describe "
            "this one alone, leave it out."
        )
    if surveyed and schema.crossed_name is not None:
        raise ValueError(
            "A survey's band comes from its sampling units, which a `crossed` factor ties to each "
            "other. Pass that column in `covariates`, or leave out sampling_weights and strata."
        )


def _crossed_levels(schema: Schema, found: Descriptives) -> int:
    if schema.crossed_levels is None:
        return 0
    count, sites = len(schema.crossed_levels), min(len(found.points), SHARED_KNOTS) + 2
    if not 2 <= count <= _MOST_CROSSED // sites:
        raise ValueError(
            f"`crossed` ({schema.crossed_name!r}) needs from 2 to {_MOST_CROSSED // sites} levels "
            f"here, and has {count:,}. Pass the factor with more levels as `cluster`, "
            "and the other as `crossed`."
        )
    return count
